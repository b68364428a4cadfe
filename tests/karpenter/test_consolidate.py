"""`sync --consolidate`: which moves it makes, and how. test_consolidate_safety.py has what it must not do."""

from datetime import timedelta

import pytest

from harness import objects
from harness.standin.memory import PRICES
from harness.standin.scenes import cluster_with, general, syncing
from harness.world import A
from tests.karpenter.applying import RIS, apply, evicted
from tests.karpenter.consolidating import (
    at_a_time,
    cheap_work_in_a_slot,
    consolidating,
    half_empty_slots,
    marks_in,
    two_for_one,
    type_under,
)
from tests.karpenter.refilling import Refilling, events, fleet, gpu_node, marked, paid_gpus
from zonal_ri.cli import sync as sync_command
from zonal_ri.karpenter.moves.settings import Mode
from zonal_ri.karpenter.moves.steering import marks


def writes(cluster, verb, kind):
    return sum(each[:2] == (verb, kind) for each in cluster.api.writes)


@pytest.mark.parametrize("nodes", ["1", "100%"])
def test_half_empty_ri_nodes_are_packed_to_free_a_slot(nodes):
    cluster = half_empty_slots(nodes)
    cluster.run(300, consolidating(cluster))
    assert (cluster.bill(), fleet(cluster), len(set(evicted(cluster)))) == (0, {"m5.2xlarge": 4}, 4)
    assert (len(cluster.evictions), writes(cluster, "create", "NodeClaim")) == (4, 0)
    assert (events(cluster), marks_in(cluster)) == (["RefillStarted", "RefillDone"] * 2, [])


@pytest.mark.parametrize("nodes", ["1", "100%"])
def test_apply_packs_them_too(nodes):
    cluster = half_empty_slots(nodes)
    sync = syncing(cluster)
    outcome = apply(cluster, sync=sync)
    cluster.run(120, sync)
    assert (outcome.stopped, outcome.plans, outcome.hourly_saving_reached) == (None, 1, 0.612)
    assert (cluster.bill(), len(cluster.evictions), marks_in(cluster)) == (0, 4, [])


def test_cheap_work_is_swapped_out_of_a_slot_for_dear_work():
    cluster = cheap_work_in_a_slot()
    cluster.run(300, consolidating(cluster))
    assert (type_under(cluster, "cheap"), type_under(cluster, "dear")) == (["c6a.large"], ["m5.2xlarge"])
    assert (cluster.bill(), evicted(cluster), marks_in(cluster)) == (0.0765, ["cheap/0", "dear/0"], [])


def test_the_pods_that_fit_beside_the_newcomer_stay_on_a_reused_node():
    cluster = cheap_work_in_a_slot()
    cluster.deploy(
        "tiny", 1, "100m", "100Mi", nodeSelector={"node.kubernetes.io/instance-type": "m5.2xlarge"}
    )
    cluster.run(20)
    cluster.run(300, consolidating(cluster))
    assert (cluster.bill(), evicted(cluster)) == (0.0765, ["cheap/0", "dear/0"])


def test_it_picks_the_paid_nodes_itself():
    cluster = two_for_one()
    cluster.run(300, consolidating(cluster))
    assert (fleet(cluster), cluster.bill()) == ({"c6a.2xlarge": 1, "c6a.large": 1}, 0.3825)


def test_several_nodes_are_merged_within_the_budget(only_we_consolidate):
    bills = []
    for nodes in ("2", "3"):
        cluster = cluster_with(general(disruption=at_a_time(nodes)), tick=10, startup_seconds=10)
        for name in "abc":
            cluster.deploy(name, 1, "2100m", "8Gi")
            cluster.run(60)
        before = cluster.bill()
        cluster.run(200, consolidating(cluster))
        bills.append((before, cluster.bill()))
    assert bills == [(0.5184, 0.5184), (0.5184, 0.3456)]


@pytest.mark.parametrize("scene", [half_empty_slots, cheap_work_in_a_slot, two_for_one])
def test_refill_alone_makes_none_of_those_moves(scene):
    cluster = scene()
    bill = cluster.bill()
    cluster.run(200, Refilling(cluster))
    assert (cluster.bill(), cluster.evictions) == (bill, [])


def test_a_move_that_karpenter_would_make_as_well_is_made_by_drift():
    cluster = paid_gpus(gpu_node("a"))
    loop = consolidating(cluster)
    cluster.run(10, loop)
    assert marked(cluster) == ["a"]
    cluster.run(90, loop)
    assert (cluster.bill(), writes(cluster, "evict", "Pod"), writes(cluster, "create", "NodeClaim")) == (
        0,
        0,
        0,
    )


def test_a_freeze_on_drift_leaves_it_to_steer():
    cluster = paid_gpus(gpu_node("a"))
    budgets = [{"nodes": "0", "reasons": ["Drifted"]}]
    cluster.store.patch("NodePool", "gpu", {"spec": {"disruption": {"budgets": budgets}}})
    cluster.run(90, consolidating(cluster))
    assert (cluster.bill(), writes(cluster, "evict", "Pod")) == (0, 1)


def test_it_waits_for_a_slot_to_settle_and_buys_nothing_meanwhile(only_we_consolidate):
    cluster = two_for_one()
    cluster.reserve("m5.4xlarge", A, 1)
    loop = consolidating(cluster, settling_time=timedelta(minutes=2))
    cluster.run(110, loop)
    assert (cluster.bill(), events(cluster)) == (0.612, [])
    cluster.run(120, loop)
    assert (cluster.bill(), len(cluster.evictions)) == (0, 2)


def test_a_small_saving_waits_until_the_pods_have_shown_that_they_last(only_we_consolidate):
    cluster = cluster_with(general(disruption=at_a_time("100%")), tick=10, startup_seconds=10)
    cluster.deploy("web", 15, "500m", "1500Mi")
    cluster.run(40)
    cluster.scale("web", 9)
    loop = consolidating(cluster)
    cluster.run(60, loop)
    assert (cluster.bill(), cluster.evictions) == (0.3456, [])
    cluster.clock.advance(12 * 3600)
    cluster.run(200, loop)
    assert cluster.bill() < 0.3456


def test_no_pod_is_moved_twice_in_an_hour(only_we_consolidate):
    cluster = two_for_one()
    loop = consolidating(cluster)
    cluster.run(120, loop)
    cluster.reserve("m5.4xlarge", A, 1)
    cluster.clock.advance(50 * 60)
    cluster.run(60, loop)
    assert (cluster.bill(), len(cluster.evictions)) == (0.3825, 2)
    cluster.clock.advance(15 * 60)
    cluster.run(200, loop)
    assert cluster.bill() == 0


def test_nor_is_one_that_apply_has_moved(only_we_consolidate):
    cluster = two_for_one()
    apply(cluster)
    assert events(cluster) == ["RefillStarted", "RefillDone"]
    cluster.reserve("m5.4xlarge", A, 1)
    cluster.run(120, consolidating(cluster))
    assert (cluster.bill(), len(cluster.evictions)) == (0.3825, 2)


@pytest.mark.parametrize(
    ("settings", "bill"), [({"max_moves_an_hour": 1}, 0.306), ({"min_saving": 0.31}, 0.612)]
)
def test_it_obeys_refills_settings(settings, bill):
    cluster = half_empty_slots()
    cluster.run(300, consolidating(cluster, **settings))
    assert cluster.bill() == bill


def test_a_launch_that_fails_pauses_its_node_and_its_offering():
    cluster = cheap_work_in_a_slot()
    cluster.no_capacity("c6a.large", A)
    loop = consolidating(cluster)
    cluster.run(120, loop)
    assert (events(cluster), cluster.evictions, marks_in(cluster)) == (
        ["RefillStarted", "RefillMissed"],
        [],
        [],
    )
    assert loop.loop.record.history.paused_offerings(cluster.clock()) == {("c6a.large", A, "on-demand")}
    cluster.cloud.sold_out.clear()
    cluster.clock.advance(15 * 60)
    cluster.run(200, loop)
    assert cluster.bill() == 0.0765


def test_one_node_is_drained_at_a_time_under_a_budget_of_one():
    cluster = half_empty_slots("1")
    loop = consolidating(cluster)
    at_once = set()

    def step():
        loop()
        tainted = [marks.DRAINING in (node["spec"].get("taints") or []) for node in cluster.api.list("Node")]
        at_once.add(sum(tainted))

    cluster.run(300, step)
    assert (cluster.bill(), max(at_once)) == (0, 1)


def test_a_dry_run_lists_every_move_in_turn_and_writes_nothing():
    cluster = half_empty_slots()
    loop = consolidating(cluster, mode=Mode.DRY_RUN)
    cluster.api.writes.clear()
    cluster.run(30, loop)
    moves = loop.loop.outlook.possible
    assert [(len(move.nodes), move.evictions, move.hourly_saving) for move in moves] == [(2, 2, 0.306)] * 2
    assert cluster.api.writes == []


def test_the_command_prints_them(cli, monkeypatch):
    cluster = two_for_one()
    monkeypatch.setattr(sync_command, "open_cluster", lambda *_: cluster.api)
    command = [
        "karpenter",
        "sync",
        "--cluster",
        "prod",
        "--once",
        "--consolidate",
        RIS,
        objects.catalog(PRICES),
    ]
    cli(*command).refused("--dry-run")
    (move,) = cli.json(*command, "--dry-run")["refills"]
    assert move.items() >= {"node": "node-0000", "nodes": ["node-0000"], "evictions": 2}.items()
    assert "Would refill node node-0000: 2 pods move" in cli(*command, "--dry-run").out
