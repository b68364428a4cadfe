"""What a result says, and what an unattended move does, about commitments that were not read."""

import io
import time

import pytest

from harness import objects
from harness.clusters import node, pod
from harness.objects import ON_DEMAND, OPT_IN, node_class, nodepool, types
from harness.standin.memory import PRICES
from harness.standin.scenes import budget, cluster_with
from harness.world import A, B
from tests.cli.scenes import CATALOG, two_c5, web
from tests.exported import ANN, BOB, NOW, account, odcrs, plans, ri, running
from tests.exported import write_folders as write
from tests.inventory.refusals import refusing
from zonal_ri import InputError
from zonal_ri.cli import consolidate as consolidate_command
from zonal_ri.cli import sync as sync_command
from zonal_ri.consolidation import Cluster, consolidate, read_commitments
from zonal_ri.kube.ours import POOL
from zonal_ri.sandbox.account import SIBLING
from zonal_ri.sandbox.ec2 import ACCOUNT
from zonal_ri.sandbox.server import TABLE
from zonal_ri.scheduling import Catalog, Manifests, place

EVERY_KIND = ["Savings Plans", "regional RIs", "Capacity Reservations", "other accounts"]
LARGE = "m5.8xlarge"
SOLD = objects.catalog({name: PRICES[name] for name in ("m5.large", LARGE)})
SYNC = ("karpenter", "sync", "--cluster", "prod", "--once", "--table", TABLE, SOLD)


def kinds(result):
    return [each["kind"] for each in result["not_seen"]]


@pytest.mark.parametrize("command", ["place", "consolidate", "bill"])
def test_each_result_names_the_kinds_that_the_files_lack(cli, tmp_path, command):
    manifests, instances = two_c5()
    loose = [objects.catalog(CATALOG, zones=[A]), *manifests, web()]
    given = write(tmp_path / "exports", loose=loose, ann=account(ANN, instances, ri(1, "r5.large")))
    assert kinds(cli.json(command, *given)) == ["Savings Plans", "Capacity Reservations", "other accounts"]
    assert cli(command, *given).err.count("Savings Plans, Capacity Reservations and other accounts were") == 1
    assert kinds(cli.json(command, *given, plans())) == ["Capacity Reservations", "other accounts"]
    assert "not considered" not in cli(command, *given, plans(), odcrs(), "--no-sharing", ANN).err


def test_python_plans_take_commitments_and_say_when_they_have_none(tmp_path):
    manifests, instances = two_c5()
    owned = account(ANN, instances, ri(8, "c5.xlarge"), ri(1, "m5.large"))
    write(tmp_path / "exports", loose=[objects.catalog(CATALOG, zones=[A])], ann=owned)
    catalog = Catalog.from_files(tmp_path / "exports")
    commitments = read_commitments(tmp_path / "exports", now=NOW)
    cluster, batch = Cluster.parse(manifests), Manifests.parse([web()])

    blind = consolidate(cluster, catalog)
    assert (blind.hourly_saving, [each.kind for each in blind.not_seen]) == (0.136, EVERY_KIND)
    assert consolidate(cluster, catalog, commitments=commitments).moves == ()
    assert (place(batch, catalog).hourly_cost, len(place(batch, catalog).not_seen)) == (0.085, 4)
    assert place(batch, catalog, commitments=commitments).hourly_cost == 0


def test_python_refuses_files_that_hold_no_commitments(cli):
    with pytest.raises(InputError, match="hold no RIs"):
        read_commitments(cli.save(SOLD))


@pytest.mark.parametrize("priced", [True, False])
def test_render_leaves_lent_slots_out_of_the_cap(cli, tmp_path, priced):
    original = nodepool("default", ON_DEMAND, metadata=OPT_IN)
    catalog = objects.catalog({"m5.large": 0.096 if priced else None}, zones=[A])
    accounts = {"ann": account(ANN, [], ri(3, zone=A)), "bob": account(BOB, running(2))}
    given = write(tmp_path / "exports", loose=[catalog, original, node_class(zones=[A])], **accounts)

    def cap(*flags):
        (item,) = cli.json("karpenter", "render", "--cluster", "prod", *given, *flags)["items"]
        return item["spec"]["limits"]["cpu"]

    assert (cap(), cap("--no-sharing", BOB)) == ("2", "6")


@pytest.fixture
def cluster(world, monkeypatch):
    """A small paid node, beside a large idle slot."""
    allowed = types("m5.large", LARGE)
    original = nodepool("default", ON_DEMAND, allowed, metadata=OPT_IN, disruption=budget("100%"))
    cluster = cluster_with(original, node("paid", "m5.large", B), pod("web", "paid", "1", "1Gi"))
    cluster.run(15)
    cluster.reserve(LARGE, A, 1)
    world.reserve(1, LARGE, A)
    for command in (consolidate_command, sync_command):
        monkeypatch.setattr(command, "open_cluster", lambda *_: cluster.api)
    monkeypatch.setattr(time, "sleep", lambda seconds: cluster.run(10 * seconds))
    return cluster


@pytest.fixture
def refills(cli, cluster):
    def dry_run(*flags):
        cli.json(*SYNC, *flags)
        result = cli(*SYNC, *flags, "--refill", "--dry-run", "-o", "json")
        return len(result.json["refills"]), result.json["hourly_saving_waiting"], result.err

    return dry_run


def test_refill_goes_on_in_an_account_that_is_alone(world, refills):
    assert refills()[:2] == (1, 0)
    world.sandbox.organization.before = refusing("AWSOrganizationsNotInUseException", "describe_organization")
    assert refills()[:2] == (1, 0)


@pytest.mark.parametrize("manages", [True, False])
def test_refill_waits_while_another_account_may_be_using_the_slot(world, refills, manages):
    organization = world.sandbox.organization
    sibling = organization.add(SIBLING, "research")
    organization.management = organization.home if manages else sibling
    moves, waiting, said = refills()
    assert (moves, waiting) == (0, 0.096)
    assert "may save $0.0960 an hour wait" in said
    assert f"add --organization, or --no-sharing {ACCOUNT}" in said
    assert refills("--organization")[:2] == refills("--no-sharing", ACCOUNT)[:2] == (1, 0)
    assert refills("--no-sharing", SIBLING)[0] == manages  # a member cannot tell whether there are more

    sibling.ec2.launch(LARGE, A)
    assert refills("--organization")[:2] == (0, 0)


def test_the_right_that_would_release_a_move_is_named(world, refills):
    world.sandbox.organization.before = refusing("AccessDeniedException", "describe_organization")
    moves, waiting, said = refills()
    assert (moves, waiting, "needs organizations:DescribeOrganization" in said) == (0, 0.096, True)


def test_unread_plans_of_its_own_cannot_make_a_slot_dearer(world, refills):
    world.sandbox.organization.before = refusing("AccessDeniedException", "describe_savings_plans")
    moves, waiting, said = refills()
    assert (moves, waiting) == (1, 0)
    assert "Savings Plans were not considered: access denied" in said


def test_its_own_commitments_are_read_with_no_flag(world, cli, refills):
    world.ec2.launch("m5.large", B, tags=objects.owned_by("default"))
    world.ec2.buy("m5.large", None, 1)
    assert refills()[:2] == (0, 0)
    assert cli.json("consolidate", "--table", TABLE, SOLD)["moves"] == []


def test_caps_are_kept_when_nothing_but_the_ledger_can_be_read(world, cli, cluster):
    world.sandbox.organization.before = refusing("AccessDenied", "get_caller_identity")
    result = cli.json(*SYNC)
    assert ([each["cpu"] for each in result["changes"]], kinds(result)) == (["32"], EVERY_KIND)


def test_an_idle_regional_ri_and_overlays_wait_for_the_other_accounts_too(world, cli, cluster):
    world.ec2.buy("m5.large", None, 4)
    world.sandbox.organization.add(SIBLING, "research")

    def made(*flags):
        cli.json(*SYNC, "--overlays", *flags)
        annotations = [each["metadata"].get("annotations", {}) for each in cluster.api.list("NodePool")]
        return sum(POOL in each for each in annotations), len(cluster.api.list("NodeOverlay"))

    assert (made(), made("--organization")) == ((1, 0), (2, 1))


def test_apply_asks_a_person_but_does_not_take_the_chance_alone(world, cli, cluster, monkeypatch):
    world.sandbox.organization.add(SIBLING, "research")
    apply = ("consolidate", "--apply", "--table", TABLE, SOLD)
    alone = cli(*apply, "--yes", "-o", "json")
    assert (alone.json["moves"], alone.json["hourly_saving_waiting"], cluster.evictions) == ([], 0.096, [])
    assert "add --organization" in alone.err

    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    asked = cli(*apply)
    assert (asked.status, len(cluster.evictions)) == (0, 1)
    assert "other accounts were not considered" in asked.err


def test_a_move_that_launches_nothing_needs_no_commitment_read(world, cli, cluster):
    world.sandbox.organization.add(SIBLING, "research")
    cluster.apply(node("spare", "m5.large", B), pod("small", "spare", "100m", "100Mi", app="small"))
    (move,) = cli.json("consolidate", "--apply", "--yes", "--table", TABLE, SOLD)["moves"]
    assert (move["launch"], move["hourly_saving"]) == ([], 0.096)
