"""A g5.xlarge lists at $1 an hour here, and its RI costs $0.60."""

import shlex
from datetime import timedelta

import pytest
from botocore import xform_name

from harness.world import G5, POOL, A, B
from tests import exported
from tests.billing.bills import ANN, JULY, PLAN, TERM, ZONAL, bill, ran, saved
from tests.damage import packed
from tests.slot_hours import FIRST_DAY, Books
from zonal_ri.accounting.users import Work
from zonal_ri.sandbox.bill_rows import BillFormat, Bought
from zonal_ri.sandbox.catalog import Stock

FOUR_WEEKS = 28 * 24
YEAR = 8760


def in_slots(count, ri=ZONAL):
    return [ran(min(count, ri.units), under=ri), ran(max(0, count - ri.units))]


def two_always_and_one_by_day(number):
    return in_slots(2 + (number % 24 < 12))


def advice(cli, tmp_path, each_hour, *more, commitments=(ZONAL,), hours=FOUR_WEEKS, style=BillFormat.CUR2):
    return cli.json("renewals", "-f", saved(tmp_path, bill(commitments, each_hour, hours), style), *more)


def rows(found):
    return [
        (row["action"], row["count"], row["zone"], round(row["yearly_saving"] / YEAR, 3))
        for row in found["advice"]
    ]


@pytest.mark.parametrize("style", BillFormat)
def test_each_slot_is_renewed_only_if_it_is_used_enough(cli, tmp_path, style):
    found = advice(cli, tmp_path, two_always_and_one_by_day, style=style)
    assert rows(found) == [("renew", 2, A, 0.8), ("lapse", 2, A, 0.7)]
    renew, lapse = found["advice"]
    assert (renew["pool_id"], renew["use"], renew["break_even_use"], renew["history_days"]) == (
        POOL,
        1,
        0.6,
        28,
    )
    assert "--instance-count 2 --dry-run" in renew["command"]
    assert "gives up the capacity" in lapse["reason"]


def test_an_ri_that_was_never_used_lapses_though_the_bill_has_no_price_for_it(cli, tmp_path):
    assert rows(advice(cli, tmp_path, lambda _: [ran(1, "m5.large")])) == [("lapse", 4, A, 2.4)]


def test_with_too_little_history_it_advises_nothing(cli, tmp_path):
    found = advice(cli, tmp_path, lambda _: in_slots(4), hours=13 * 24)
    assert (found["advice"], [each["pool_id"] for each in found["not_advised"]]) == ([], [POOL])
    assert "13.0 days" in found["not_advised"][0]["reason"]


@pytest.mark.parametrize(
    ("busy", "action"),
    [(range(21 * 24), "lapse"), (range(14 * 24, FOUR_WEEKS), "lapse"), (range(24, FOUR_WEEKS), "renew")],
)
def test_work_that_has_just_stopped_or_just_begun_is_not_counted_on(cli, tmp_path, busy, action):
    found = advice(cli, tmp_path, lambda number: [*in_slots(4 * (number in busy)), ran(1, "m5.large")])
    assert [row[:2] for row in rows(found)] == [(action, 4)]


def test_a_new_pool_is_judged_only_since_it_was_bought(cli, tmp_path):
    ri = ZONAL._replace(start=JULY + timedelta(days=14))
    found = advice(
        cli, tmp_path, lambda n: [*in_slots(4 * (n >= 14 * 24), ri), ran(1, "m5.large")], commitments=[ri]
    )
    assert (rows(found), found["advice"][0]["history_days"]) == ([("renew", 4, A, 1.6)], 14)


def test_an_idle_slot_moves_to_the_zone_where_its_type_is_paid_for(cli, tmp_path, world):
    found = advice(cli, tmp_path, lambda _: [*in_slots(1), ran(2, zone=B)])
    assert rows(found) == [("renew", 1, A, 0.4), ("move", 2, B, 2), ("lapse", 1, A, 0.6)]
    move = found["advice"][1]
    assert "gives up the capacity" in move["reason"]
    words = shlex.split(move["command"])
    assert words[3:6] == ["--reserved-instances-ids", "zonal", "--target-configurations"]
    targets = [dict(pair.split("=") for pair in word.split(",")) for word in words[6:8]]
    assert [(each["AvailabilityZone"], each["InstanceCount"]) for each in targets] == [(B, "2"), (A, "2")]


def test_every_printed_option_is_one_that_ec2_takes(cli, tmp_path, world):
    model = world.sandbox.client("ec2").meta.service_model
    operations = {
        xform_name(name, "-"): model.operation_model(name)
        for name in model.operation_names
        if "Reserved" in name
    }
    found = advice(cli, tmp_path, lambda _: [*in_slots(1), ran(2, zone=B)])
    commands = [
        shlex.split(each) for row in found["advice"] for each in (row["command"] or "").split(" && ") if each
    ]
    assert len(commands) == 3
    for _, _, operation, *words in commands:
        known = {xform_name(name, "-") for name in operations[operation].input_shape.members} | {"region"}
        assert {
            word.removeprefix("--").removeprefix("no-") for word in words if word.startswith("--")
        } <= known


def test_the_ri_that_ends_first_stands_for_the_idle_slots(cli, tmp_path):
    later = ZONAL._replace(id="later", units=2, end=TERM[1] + timedelta(days=30))
    found = advice(
        cli, tmp_path, lambda _: [ran(2, under=later), ran(1, under=ZONAL)], commitments=[ZONAL, later]
    )
    assert [(row["ri_id"], row["action"], row["count"]) for row in found["advice"]] == [
        ("zonal", "renew", 1),
        ("zonal", "lapse", 3),
        ("later", "renew", 2),
    ]


@pytest.mark.parametrize(("ends_in", "renewed"), [(900, 1), (70, 4)])
def test_a_slot_saves_nothing_where_an_idle_regional_ri_would_cover_it(cli, tmp_path, ends_in, renewed):
    regional = Bought("regional", ANN, 3, TERM[0], JULY + timedelta(days=ends_in), G5, unit_cost=0.6)
    found = advice(cli, tmp_path, lambda _: in_slots(4), commitments=[ZONAL, regional])
    assert rows(found)[0] == ("renew", renewed, A, round(0.4 * renewed, 3))


def test_two_pools_do_not_count_on_the_same_idle_plan(cli, tmp_path):
    other = ZONAL._replace(id="other", zone=B, units=1)
    plan = PLAN._replace(units=1.6)
    # The plan has room for one more instance.
    charges = [*in_slots(4), ran(1, zone=B, under=other), ran(1, zone="us-east-1c", under=plan, rate=0.8)]
    found = advice(cli, tmp_path, lambda _: charges, commitments=[ZONAL, other, plan])
    assert sum(row["count"] for row in found["advice"] if row["action"] == "renew") == 4


@pytest.mark.parametrize(("successor", "action"), [("g6.xlarge", "lapse"), (None, "renew")])
def test_a_type_that_another_region_has_replaced_is_not_renewed(cli, tmp_path, successor, action):
    def each_hour(number):
        there = G5 if number < 14 * 24 else successor
        return [*in_slots(4), *([ran(5, there, "us-west-2a")] if there else [])]

    (row,) = advice(cli, tmp_path, each_hour)["advice"]
    assert (row["action"], "us-west-2" in row["reason"]) == (action, action == "lapse")


def test_todays_price_comes_from_ec2_or_from_its_export(cli, tmp_path, world):
    export = {"ReservedInstancesOfferings": Stock().ri_offerings(G5, A)}
    for source in ("--ask-prices", export):
        (row,) = advice(cli, tmp_path, lambda _: in_slots(4), source)["advice"]
        assert (row["slot_cost"], row["price_from"]) == (0.634, "offering")
        assert export["ReservedInstancesOfferings"][0]["ReservedInstancesOfferingId"] in row["command"]


def test_a_type_that_is_no_longer_sold_is_not_renewed(cli, tmp_path, world):
    world.api.stock = Stock(on_demand={"m6a.large": 0.1})
    (row,) = advice(cli, tmp_path, lambda _: in_slots(4), "--ask-prices")["advice"]
    assert (row["action"], row["command"], "no longer sells" in row["reason"]) == ("lapse", None, True)


def test_without_the_right_to_ask_the_ris_own_price_is_used(cli, tmp_path, world):
    world.refuse("UnauthorizedOperation")
    path = saved(tmp_path, bill([ZONAL], lambda _: in_slots(4), FOUR_WEEKS))
    result = cli("renewals", "-f", path, "--ask-prices", "-o", "json")
    assert "ec2:DescribeReservedInstancesOfferings" in result.err
    assert [(row["action"], row["price_from"]) for row in result.json["advice"]] == [("renew", "own")]


def test_the_table_keeps_its_sentences_to_80_columns(cli, tmp_path):
    path = saved(tmp_path, bill([ZONAL], lambda _: [*in_slots(1), ran(2, zone=B)], FOUR_WEEKS))
    lines = cli("renewals", "-f", path).out.splitlines()
    assert "  - Move 2 to us-east-1b: saves $17,520 a year, by 28 days of history." in lines
    assert max(len(line) for line in lines if "aws ec2" not in line) <= 80


@pytest.fixture
def books(monkeypatch):
    """Its sweeps hold for hours, so that two weeks take few."""
    books = Books().for_commands(monkeypatch)
    books.with_settings(max_age_seconds=12 * 3600)
    books.ec2.buy(G5, A, 4, hourly=0.6)
    return books


def from_the_ledger(books, cli, days):
    for _ in range(days):
        for seconds in (1, *[8 * 3600 - 1] * 3, 2):  # the last is just before midnight
            books.sweep(after=seconds)
    ris = exported.ris(exported.ri(4, G5, A, id="zonal", End="2090-01-01T00:00:00Z"))
    return cli.json("renewals", ris, {"ReservedInstancesOfferings": Stock().ri_offerings(G5, A)})


def test_from_the_ledger_alone(books, cli):
    for _ in range(3):
        books.ec2.launch(G5, A)
    assert "too little history" in from_the_ledger(books, cli, 13)["not_advised"][0]["reason"]
    assert rows(from_the_ledger(books, cli, 2)) == [("renew", 3, A, 1.116), ("lapse", 1, A, 0.634)]


def test_steered_work_is_worth_only_what_it_would_cost_elsewhere(books, cli):
    books.ec2.launch(G5, A)
    for _ in range(3):
        books.ec2.launch(
            G5, A, tags={"karpenter.sh/nodepool": "zonal-ri-gpu", "eks:eks-cluster-name": "prod"}
        )
    sweep = books.sweep

    def publish_and_sweep(after):
        books.clock.advance(after)
        books.ledger.publish_costs_elsewhere("prod", {(POOL, "zonal-ri-gpu"): Work("gpu", 3, 3 * 0.526)})
        sweep()

    books.sweep = publish_and_sweep
    found = from_the_ledger(books, cli, 15)
    assert rows(found) == [("renew", 1, A, 0.372), ("lapse", 3, A, 0.324)]
    assert "steered" in found["advice"][1]["reason"]


@pytest.mark.parametrize("damage", [b"junk", packed([1]), packed({"first_at": 0})])
def test_damaged_counts_cost_the_day_nothing_else(damage):
    books = Books()
    books.ec2.buy(G5, A, 2)
    books.sweep_for(minutes=3)
    books.edit(FIRST_DAY, counts=damage)
    books.sweep_for(minutes=2)
    assert books.minutes(POOL) == {1: (0, 8, 0)}
