"""Who uses the slots and what they saved, from real sweeps to `report`, `offerings` and `history`."""

import csv
import io
import random
from html.parser import HTMLParser

import pytest

from harness.world import G5, POOL, A, B
from tests.damage import GONE, OTHER, PUBLIC, packed
from tests.slot_hours import FIRST_DAY, Books, refused
from zonal_ri.accounting.instances import CLAIM_TAG
from zonal_ri.accounting.users import Work
from zonal_ri.catalog import download
from zonal_ri.errors import AwsError
from zonal_ri.ledger import users
from zonal_ri.sandbox.catalog import ON_DEMAND, product

LIST_PRICE = ON_DEMAND[G5]
GROUP = "aws:autoscaling:groupName"
GENERATED = {"karpenter.sh/nodepool": "zonal-ri-gpu-1", "eks:eks-cluster-name": "prod"}
PUBLISHED = ("elsewhere", "prod")
EVERY_KIND = [
    {"karpenter.sh/nodepool": "gpu", "eks:eks-cluster-name": "prod", "team": "ml"},
    {
        "eks:nodegroup-name": "render",
        GROUP: "eks-render",
        "kubernetes.io/cluster/prod": "owned",
        "team": "ml",
    },
    {"parallelcluster:cluster-name": "folding", "team": "bio"},
    {GROUP: "web", "team": ""},
    {},
]
OWNERS = [
    ("auto-scaling-group", "web", None, None),
    ("node-group", "render", "prod", "ml"),
    ("nodepool", "gpu", "prod", "ml"),
    ("parallelcluster", "folding", None, "bio"),
    ("unowned", None, None, None),
]


@pytest.fixture
def books(monkeypatch):
    books = Books().for_commands(monkeypatch)
    books.name_the_tag("team")
    return books


def fill(books, *instances, slots=8):
    books.ec2.buy(G5, A, slots)
    return [books.ec2.launch(G5, A, tags=tags) for tags in instances]


def an_hour(books, work=None):
    """Of sweeps, with what `sync` says before each."""
    for minutes in [0] + [5] * 12:
        books.clock.advance(60 * minutes)
        if work:
            books.ledger.publish_costs_elsewhere("prod", {(POOL, "zonal-ri-gpu-1"): work})
        assert books.sweep().logged == []


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def owners(pool):
    return columns(pool["owners"], "kind", "name", "cluster", "value")


def test_report_names_every_kind_of_owner_from_files_and_from_ec2(world, cli):
    fill(world, *EVERY_KIND)
    world.ec2.launch(G5, A, tags={GROUP: "cheap"}, InstanceLifecycle="spot")
    for source in ([], ["--organization"], world.exports()):
        assert owners(cli.json("report", "--owner-tag", "team", *source)["pools"][0]) == OWNERS
    shown = " ".join(cli("report", "--owner-tag", "team", *world.exports()).out.split())
    assert all(words in shown for words in ("Node group render in prod 1 ml", "team=ml 2", "No team tag 2"))
    assert len(cli.json("offerings", *world.exports())["pools"][0]["owners"]) == 5


def test_a_tag_that_no_instance_has_is_questioned(world, cli):
    fill(world, *EVERY_KIND)
    assert "did you mean team?" in cli("report", "--owner-tag", "Team=ml", *world.exports()).err
    for key in (" ", "k" * 129):
        cli("report", "--owner-tag", key).refused("--owner-tag", "128")


def test_offerings_has_the_last_sweeps_owners_and_usage_is_still_karpenters(books, cli):
    fill(books, *EVERY_KIND)
    books.ec2.buy(G5, B, 1)
    books.sweep()
    used, idle = cli.json("offerings")["pools"]
    assert (owners(used), idle["owners"]) == (OWNERS, [])
    assert (
        used["usage"]
        == books.read(PUBLIC)["usage"]
        == [{"cluster": "prod", "nodepool": "gpu", "instances": 1}]
    )
    assert "ParallelCluster folding" in cli("offerings").out


def test_offerings_gives_the_counts_when_the_owners_are_unknown(books, cli):
    fill(books, {})
    books.sweep()
    books.next_call["query"] = refused
    result = cli("offerings", "-o", "json")
    assert columns(result.json["pools"], "used", "owners") == [(1, None)]
    assert "the owners were not read" in result.err
    books.edit(FIRST_DAY, users=GONE)
    assert "The owners are not known in 1" in cli("offerings").out


def test_the_history_splits_the_same_hours_by_owner_and_by_tag(books, cli):
    books.go_to(days=1, minutes=-32)
    fill(books, *EVERY_KIND)
    an_hour(books)
    found = cli.json("history")
    assert columns(found["owners"], "kind", "used_hours", "saving") == [
        (kind, 1, LIST_PRICE) for kind, *_ in OWNERS
    ]
    assert set(columns(found["tags"], "tag", "value", "used_hours")) == {
        ("team", "ml", 2),
        ("team", "bio", 1),
        ("team", None, 2),
    }
    assert (found["saving"], found["list_price_hours"], found["idle_cost"]) == (5.03, 5, 1.5)
    for split in ("pool", "owner", "tag"):
        rows = list(csv.DictReader(io.StringIO(cli("history", "-o", "csv", "--by", split).out)))
        assert sum(float(row["saving"]) for row in rows) == pytest.approx(5.03)


def test_more_instances_than_slots_share_them_and_save_no_more(books, cli):
    fill(books, {GROUP: "a"}, {GROUP: "a"}, *[{GROUP: "b"}] * 5, slots=2)
    an_hour(books)
    found = cli.json("history")
    assert [each["used_hours"] for each in found["owners"]] == pytest.approx([10 / 7, 4 / 7], abs=1e-5)
    assert found["saving"] == 2 * LIST_PRICE


def test_steered_work_saves_its_cost_elsewhere_and_not_the_slots_list_price(books, cli):
    fill(books, GENERATED, GENERATED, {GROUP: "web"})
    an_hour(books, Work("gpu", 2, 0.25))
    found = cli.json("history")
    assert columns([found], "saving", "elsewhere_hours", "elsewhere_saving", "list_price_saving") == [
        (0.25 + LIST_PRICE, 2, 0.25, LIST_PRICE)
    ]
    assert columns(found["owners"], "name", "saving") == [("web", LIST_PRICE), ("gpu", 0.25)]


@pytest.mark.parametrize(
    ("tags", "work", "priced", "unpriced_hours"),
    [
        (GENERATED, None, 0, 2),
        (GENERATED, Work("gpu", 1, 0.25), 0.25, 1),
        (GENERATED, Work("gpu", 0, 0), 0, 2),
        (GENERATED | {"eks:eks-cluster-name": "another"}, Work("gpu", 2, 0.25), 0, 2),
        ({CLAIM_TAG: "token"}, None, 0, 2),
    ],
)
def test_steered_work_that_sync_has_not_priced_has_only_a_bound(
    books, cli, tags, work, priced, unpriced_hours
):
    fill(books, tags, tags)
    an_hour(books, work)
    found = cli.json("history")
    assert (found["saving"], found["priced_saving"], found["unpriced_hours"]) == (
        None,
        priced,
        unpriced_hours,
    )
    assert found["unpriced_at_most"] == unpriced_hours * LIST_PRICE
    assert f"saved: {'at least $0.25' if priced else 'unknown'}" in cli("history").out


def test_nodes_that_have_left_the_pool_save_nothing(books, cli):
    fill(books, GENERATED)
    an_hour(books, Work("gpu", 4, 2))
    assert cli.json("history")["saving"] == 0.5


def test_a_figure_lapses_ten_minutes_after_sync_has_gone(books, cli):
    fill(books, GENERATED)
    books.ledger.publish_costs_elsewhere("prod", {(POOL, "zonal-ri-gpu-1"): Work("gpu", 1, 0.6)})
    an_hour(books)
    assert columns([cli.json("history")], "priced_saving", "unpriced_hours") == [(0.1, round(5 / 6, 6))]


@pytest.mark.parametrize(
    "edit",
    [
        {"rows": b"junk"},
        {"rows": packed([[POOL, "zonal-ri-gpu-1", "gpu", 1, -1]])},
        {"rows": packed([[POOL, "zonal-ri-gpu-1", "gpu", 1, 1e15]])},
        {"valid_until": 10**14},
        {"format": 2},
    ],
)
def test_a_damaged_figure_costs_only_its_own_saving(books, cli, edit):
    fill(books, GENERATED, GENERATED | {"eks:eks-cluster-name": "test"})
    for cluster in ("prod", "test"):
        books.ledger.publish_costs_elsewhere(cluster, {(POOL, "zonal-ri-gpu-1"): Work("gpu", 1, 0.6)})
    books.edit(PUBLISHED, **edit)
    assert "elsewhere/prod is left out" in books.sweep().warnings[0]
    books.sweep(after=60)
    assert (books.pool().available, cli.json("history")["priced_saving"]) == (6, 0.01)


def test_figures_that_cannot_be_read_cost_the_history_no_hours(books):
    fill(books, GENERATED)
    books.sweep()
    books.next_call["query"] = refused
    assert "what the slots saved" in books.sweep(after=60).warnings[0]
    assert books.minutes(POOL) == {1: (1, 7, 0)}


def test_without_list_prices_the_rest_is_given_and_a_file_can_supply_them(books, cli, monkeypatch):
    def denied(*_, **__):
        raise AwsError("ec2:DescribeAvailabilityZones was denied")

    fill(books, GENERATED, {})
    an_hour(books, Work("gpu", 1, 0.25))
    monkeypatch.setattr(download, "complete", denied)
    result = cli("history", "-o", "json")
    assert "the list prices were not read" in result.err
    assert columns([result.json], "saving", "priced_saving", "unpriced_at_most", "idle_cost") == [
        (None, 0.25, None, 3)
    ]
    assert cli("history", "-o", "csv").err == ""
    assert cli.json("history", {"PriceList": [product(G5, 2)]})["saving"] == 2.25
    assert f"no price for {POOL}" in cli("history", {"PriceList": [product("t3.small", 2)]}).err


@pytest.mark.parametrize("stored", [GONE, b"junk", "text"])
def test_a_day_without_usable_owners_opens_whole(books, cli, stored):
    fill(books, {GROUP: "web"})
    an_hour(books)
    whole = cli.json("history")["days"]
    books.edit(FIRST_DAY, users=stored)
    found = cli.json("history")
    assert (found["days"], len(found["damage"])) == (whole, int(stored is not GONE))
    assert columns(found["owners"], "kind", "used_hours", "saving") == [("not-recorded", 1, None)]

    assert len(books.sweep().logged) == int(stored is not GONE)
    an_hour(books)
    assert columns(cli.json("history")["owners"], "name", "used_hours") == [("web", 1), (None, 1)]


def test_a_change_of_tag_does_not_mix_their_values(books, cli):
    fill(books, {"team": "a", "project": "a"})
    an_hour(books)
    books.name_the_tag("project")
    an_hour(books)
    assert columns(cli.json("history")["tags"], "tag", "used_hours") == [("project", 1), ("team", 1)]


def test_long_tags_cannot_bloat_the_day_or_crowd_out_other_owners(books, cli):
    rng = random.Random(0)

    def noise():
        return "".join(chr(rng.randrange(0x10000, 0x20000)) for _ in range(256))

    fill(books, {GROUP: "web", "team": "ml"}, slots=200)
    for _ in range(2):
        for _ in range(40):
            books.ec2.launch(G5, A, tags={"eks:nodegroup-name": noise(), "team": noise()})
        swept = books.sweep(after=60)
        assert (swept.logged, swept.warnings, books.pool().stale) == ([], [], False)
    books.sweep(after=60)
    assert len(bytes(books.read(FIRST_DAY)["users"])) <= users.MAX_BYTES
    found = cli.json("history")
    assert found["saving"] == pytest.approx((41 + 81) / 60 * LIST_PRICE, abs=1e-6)
    assert ("auto-scaling-group", "web") in columns(found["owners"], "kind", "name")
    assert (found["owners"][0]["kind"], ("team", "ml") in columns(found["tags"], "tag", "value")) == (
        "others",
        True,
    )


def test_a_tag_that_differs_for_every_instance_costs_no_owner_its_name(books, cli, monkeypatch):
    monkeypatch.setattr(users, "MAX_BYTES", 600)
    rng = random.Random(0)
    fill(books, *({GROUP: f"group-{n % 2}", "team": rng.randbytes(16).hex()} for n in range(60)), slots=60)
    books.sweep()
    books.sweep(after=60)
    assert columns(cli.json("history")["owners"], "name", "used_hours") == [
        ("group-0", 0.5),
        ("group-1", 0.5),
    ]


def test_the_lambdas_hold_no_tag_but_the_named_one(books):
    (instance_id,) = fill(books, {"team": "ml", "Name": "x"})
    assert books.runtime.reconciler.ec2.look_up([instance_id])[instance_id].tags == {"team": "ml"}


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


def test_the_page_needs_nothing_else_and_users_text_stays_text(books, cli):
    name, team = '</th><script src="x">&amp;', '=1+1"><img onerror=x>équipe'
    fill(books, {GROUP: name, "team": team}, GENERATED)
    books.ec2.buy(G5, B, 1)
    an_hour(books, Work("<a href=x>", 1, 0.25))
    source = cli("history", "-o", "html").out
    page = Page(source)
    assert source.isascii()
    assert all(words in page.text for words in (name, team, "<a href=x>", "$1.26", "$3.50", OTHER[:10]))
    assert "svg" in page.tags
    assert not page.tags & {"script", "img", "a", "link"}
    assert not page.attributes & {"src", "href", "onerror", "style"}
    assert not any(words in source for words in ("url(", "@import", "//"))
    assert f"'{team}" in [
        row[1] for row in csv.reader(io.StringIO(cli("history", "-o", "csv", "--by", "tag").out))
    ]


def test_the_page_says_what_it_could_not_see(books, cli):
    books.sweep()
    assert "found no Zonal RI" in Page(cli("history", "-o", "html").out).text
    fill(books, GENERATED)
    books.sweep(after=1)
    books.clock.advance(3600)
    text = Page(cli("history", "-o", "html").out).text
    assert "No sweep has counted every pool lately" in text
    assert "Idle slots costunknown" in text
    assert "Used slots savedunknown" in text
