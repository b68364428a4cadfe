"""`place`, `consolidate` and `sync`, given other commitments in files or live."""

import time

import pytest

from harness import objects
from harness.objects import ON_DEMAND, node_claim, types
from harness.standin.memory import PRICES
from harness.world import G5, POOL
from tests.cli.scenes import CATALOG, two_c5, web
from tests.exported import ANN, BOB, A, account, caller, plan, plans, rate, rates, ri, running
from tests.exported import write_folders as write
from tests.karpenter.company import M5, paid_nodes
from zonal_ri.cli import consolidate, sync
from zonal_ri.sandbox.account import SIBLING, populate
from zonal_ri.sandbox.server import TABLE


@pytest.fixture
def folders(tmp_path):
    def given(*manifests, prices=CATALOG, **accounts):
        loose = [objects.catalog(prices, zones=[A]), *manifests]
        return write(tmp_path / "exports", loose=loose, **accounts)

    return given


def launch(plan):
    (placed,) = plan["placements"]
    return placed["instance_type"], placed["pool_id"], placed["hourly_cost"]


def test_a_move_never_idles_a_regional_ri_for_a_saving_on_paper(cli, folders):
    manifests, instances = two_c5()
    given = folders(*manifests, ann=account(ANN, instances, ri(8, "c5.xlarge")), bob=account(BOB))
    result = cli("consolidate", *given, "-o", "json")
    assert (result.json["moves"], result.json["hourly_cost_before"]) == ([], 0)


def test_a_move_must_save_whatever_else_uses_a_compute_plan(cli, folders):
    manifests, instances = two_c5()
    prices = [rate("0.50", "c5.4xlarge"), rate("0.90", "c6a.8xlarge")]
    given = folders(*manifests, ann=[*account(ANN, instances), plans(plan("2")), rates(*prices)])
    assert cli.json("consolidate", *given)["moves"] == []
    (move,) = cli.json("consolidate", *given, "--compute-plans-elsewhere", "2")["moves"]
    assert move["hourly_saving"] == 0.136


def test_both_ends_of_a_compute_plan_are_shown(cli, folders):
    manifests, instances = two_c5()
    prices = [rate("0.34", "c5.4xlarge"), rate("0.544", "c6a.8xlarge"), rate("0.05", "c5.large")]
    own = [*account(ANN, instances), plans(plan("0.34")), rates(*prices)]
    given = folders(*manifests, ann=own)
    shown = cli("consolidate", *given).out
    assert "Saves $0.2210 an hour" in shown
    assert "If other usage takes all of the Compute plans, it saves $0.1360" in shown


def test_a_launch_fills_an_idle_regional_ri(cli, folders):
    given = folders(web(), ann=account(ANN, [], ri(1, "m5.large")))
    assert launch(cli.json("place", *given)) == ("m5.large", None, 0)
    assert "on-demand, covered" in cli("place", *given).out


def test_a_lent_slot_is_not_free(cli, folders):
    accounts = {"ann": account(ANN, [], ri(1, zone=A)), "bob": account(BOB, running(1))}
    only_m5 = node_claim("web", ON_DEMAND, types("m5.large"))
    given = (*folders(**accounts), "--account", ANN)
    assert launch(cli.json("place", *given, web())) == ("c5.large", None, 0.085)
    assert "lent RI slot  0.0960" in cli("place", *given, only_m5).out
    assert "another account is using" in cli("explain", "web", *given, only_m5).out
    assert launch(cli.json("place", *given, web(), "--no-sharing", BOB))[2] == 0


def test_with_an_unknown_bill_a_launch_goes_on_and_a_move_does_not(cli, folders):
    manifests, instances = two_c5()
    given = folders(*manifests, web(), ann=account(ANN, instances, ri(1, zone=A)), bob=[caller(BOB)])
    cli("consolidate", *given).refused("the bill is unknown", BOB, status=1)
    result = cli("place", *given, "-o", "json")
    assert launch(result.json) == ("m5.large", f"{A}/m5.large/linux-unix/default", None)
    assert BOB in result.err


def test_live_accounts_price_a_launch_with_or_without_a_ledger(world, cli):
    populate(world.sandbox.organization)
    world.sweep()
    claims = [objects.gpu_claim(name, G5) for name in ("a", "b")]
    for ledger in ([], ["--table", TABLE]):
        placed = cli.json("place", claims, "--organization", *ledger)["placements"]
        assert [each["pool_id"] for each in placed] == [POOL, POOL]
        assert [each["hourly_cost"] > 0 for each in placed] == [False, True]


def test_a_launch_goes_on_when_the_organization_cannot_be_listed(world, cli):
    organization = world.sandbox.organization
    populate(organization)
    organization.management = organization.members[SIBLING]
    organization.management.roles = set()
    result = cli("place", objects.gpu_claim("a", G5), "--organization", "-o", "json")
    assert launch(result.json) == (G5, None, None)
    assert "cannot be listed" in result.err


@pytest.fixture
def cluster(monkeypatch):
    cluster = paid_nodes("c6a.xlarge")
    for command in (consolidate, sync):
        monkeypatch.setattr(command, "open_cluster", lambda *_: cluster.api)
    monkeypatch.setattr(time, "sleep", lambda seconds: cluster.run(10 * seconds))
    return cluster


def live_files(**accounts):
    """Commitments that are in force by the real clock, which a live cluster is read by."""
    lasting = ri(2, "m5.large", End="2120-01-01T00:00:00Z")
    catalog = objects.catalog({name: PRICES[name] for name in ("c6a.xlarge", "m5.large", "m5.xlarge")})
    return {"ann": [*account(ANN, [], lasting), catalog], **accounts}


def test_sync_caps_a_nodepool_at_an_idle_regional_ri(cli, cluster, tmp_path):
    given = write(tmp_path / "exports", **live_files())[:2]
    changes = cli.json("karpenter", "sync", "--once", "--cluster", "prod", *given)["changes"]
    assert [(each["action"], each["cpu"]) for each in changes] == [("create", "4")]
    assert M5 in str(cluster.api.list("NodePool"))


def test_sync_offers_no_allowance_while_an_account_is_unread(cli, cluster, tmp_path):
    given = write(tmp_path / "exports", **live_files(bob=[caller(BOB)]))[:2]
    result = cli("karpenter", "sync", "--once", "--cluster", "prod", "--account", ANN, *given)
    assert (result.status, BOB in result.err, cluster.api.writes) == (1, True, [])


def test_apply_moves_work_onto_an_idle_regional_ri(cli, cluster, tmp_path):
    given = write(tmp_path / "exports", **live_files())[:2]
    applied = cli.json("consolidate", "--apply", "--yes", *given)["applied"]
    assert (applied["hourly_saving_reached"], applied["hourly_cost_reached"]) == (PRICES["c6a.xlarge"], 0)
    assert [each.instance_type for each in cluster.cloud.instances.values()] == ["m5.xlarge"]
