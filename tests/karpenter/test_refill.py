"""Refill, with the real Syncer, on a cluster in memory."""

from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest

from harness.clusters import node, pod, pod_budget, pod_rule, spreading
from harness.objects import ON_DEMAND, TAINT, need, nodepool
from harness.standin.scenes import budget, cluster_with, general, gpu
from harness.world import G5, A, B
from tests.karpenter.refilling import (
    AT_ONCE,
    G4DN,
    Refilling,
    events,
    fleet,
    gpu_node,
    marked,
    paid_gpus,
    with_grace_period,
)
from zonal_ri.accounting.offerings import UNREAD
from zonal_ri.karpenter.moves.settings import Mode
from zonal_ri.karpenter.moves.settling import Settling
from zonal_ri.karpenter.moves.steering import marks as apply_marks
from zonal_ri.karpenter.sync import Syncer
from zonal_ri.kube.labels import DO_NOT_DISRUPT, HASH, HOSTNAME, INSTANCE_TYPE, ZONE

PROTECTED = {DO_NOT_DISRUPT: "true"}


def test_paid_nodes_move_into_slots_once_those_have_settled():
    cluster = paid_gpus(gpu_node("a"), gpu_node("b", B), gpu_node("c"), slots=2)
    refill = Refilling(cluster, settling_time=timedelta(minutes=1))
    cluster.run(55, refill)
    assert (events(cluster), refill.loop.outlook.hourly_saving) == ([], 2 * G4DN)
    cluster.run(150, refill)
    assert (cluster.bill(), cluster.pending(), len(cluster.evictions)) == (G4DN, [], 2)
    assert Counter(events(cluster)) == {"RefillStarted": 2, "RefillDone": 2}
    assert refill.loop.outlook.hourly_saving == 0


def test_a_slot_settles_only_while_it_stays_free():
    settling = Settling(timedelta(seconds=10))
    start = cluster_with().clock()
    free_at = {0: 1, 5: 3, 10: 3, 12: 2, 15: 3, 16: 0, 30: 1}
    settled = [settling.settled(Counter(p=n), start + timedelta(seconds=s))["p"] for s, n in free_at.items()]
    assert settled == [0, 0, 1, 1, 2, 0, 0]


@pytest.mark.parametrize(
    ("paid", "pods", "slot", "slots", "after"),
    [
        ("c6a.8xlarge", 20, "m5.2xlarge", 4, {"m5.2xlarge": 2}),
        ("c6a.2xlarge", 1, "m5.4xlarge", 1, {"m5.4xlarge": 1}),  # the free slot blocked a cheaper replacement
        ("c6a.8xlarge", 22, "m5.2xlarge", 1, {"m5.2xlarge": 1, "c6a.xlarge": 1}),
    ],
)
def test_one_node_can_become_several(paid, pods, slot, slots, after):
    web = [pod(f"web-{n}", "paid", "500m", "500Mi") for n in range(pods)]
    cluster = cluster_with(general(), node("paid", paid, B), *web, startup_seconds=10)
    cluster.reserve(slot, A, slots)
    before = cluster.bill()
    refill = Refilling(cluster)
    refill()
    foreseen = refill.loop.outlook.hourly_saving
    cluster.run(90, refill)
    assert (fleet(cluster), cluster.pending(), len(cluster.evictions)) == (after, [], pods)
    assert foreseen == pytest.approx(before - cluster.bill())


def test_the_best_saving_for_the_disruption_gets_the_slot():
    crowded = gpu_node("crowded") + [pod(f"p{n}", "crowded", tolerations=[TAINT]) for n in range(3)]
    cluster = paid_gpus(crowded, gpu_node("quiet"))
    Refilling(cluster)()
    assert marked(cluster) == ["quiet"]


PREFERS_B = {"weight": 1, "preference": {"matchExpressions": [need(ZONE, "In", B)]}}
PREFERENCE = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [PREFERS_B]}}
ODD_TERMS = {"nodeSelectorTerms": [{"matchExpressions": [need("cuda", "Lt", "11.8")]}]}
ODD = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ODD_TERMS}}


@pytest.mark.parametrize(
    "stays",
    [
        gpu_node("stays", annotations=PROTECTED),
        [*gpu_node("stays"), pod_budget("none", 0, app="stays")],
        gpu_node("stays", annotations={DO_NOT_DISRUPT: "+.5h"}),
        gpu_node("stays", owner="Job"),
        gpu_node("stays", owner=None),
        gpu_node("stays", B, affinity=PREFERENCE),
        [
            *gpu_node("stays"),
            pod("twin", "stays", app="stays", tolerations=[TAINT]),
            pod_budget("one", 1, "stays"),
        ],
    ],
    ids=["do-not-disrupt", "budget", "for a time", "job", "no owner", "preference", "slow budget"],
)
def test_a_blocker_keeps_its_own_node_and_no_other_even_with_a_grace_period(stays):
    original = with_grace_period(gpu(disruption=budget("100%")))
    cluster = paid_gpus(stays, gpu_node("goes"), slots=2, original=original)
    cluster.run(70, Refilling(cluster))
    assert [eviction.node for eviction in cluster.evictions] == ["goes"]


@pytest.mark.parametrize(
    ("original", "settings"),
    [
        (gpu(disruption=budget("0", reasons=["Underutilized"])), {}),
        (gpu(disruption=budget("0", reasons=["Drifted"])), {}),
        (gpu(disruption={"consolidateAfter": "0s", "consolidationPolicy": "WhenEmpty"}), {}),
        (gpu(disruption={"consolidateAfter": "1h"}), {}),
        (nodepool("gpu", ON_DEMAND, taints=[TAINT]), {}),
        (gpu(), {"min_saving": 0.53}),
        (gpu(), {"mode": Mode.DRY_RUN}),
        (gpu(), {"mode": Mode.OFF}),
    ],
)
def test_nothing_moves_against_a_budget_a_policy_or_a_setting(original, settings):
    cluster = paid_gpus(gpu_node("a"), original=original)
    cluster.run(15, Refilling(cluster, **settings))
    assert {kind for _, kind, _ in cluster.api.writes} <= {"NodePool"}


def test_a_move_starts_as_soon_as_the_node_has_passed_its_consolidate_after():
    cluster = paid_gpus(gpu_node("a"), original=gpu(disruption={"consolidateAfter": "100s"}))
    refill = Refilling(cluster)
    cluster.run(80, refill)
    assert events(cluster) == []
    cluster.run(5, refill)
    assert events(cluster) == ["RefillStarted"]


def test_an_unreadable_pod_keeps_its_own_node_and_no_other():
    cluster = paid_gpus(gpu_node("stays"), gpu_node("goes"), slots=2)
    cluster.api.patch("Pod", "on-stays", {"spec": {"affinity": ODD}})
    refill = Refilling(cluster)
    refill()
    assert [move.node for move in refill.loop.outlook.possible] == marked(cluster) == ["goes"]
    assert "Pod on-stays" in refill.loop.outlook.notes[0]


def test_with_refill_off_the_loss_is_known():
    cluster = paid_gpus(gpu_node("a"), gpu_node("b"), gpu_node("c", annotations=PROTECTED), slots=4)
    refill = Refilling(cluster, mode=Mode.OFF)
    refill()
    assert refill.loop.outlook.hourly_saving == 2 * G4DN


def test_an_ri_in_its_last_hour_and_an_unread_ledger_are_not_filled():
    cluster = paid_gpus(gpu_node("a"))
    refill = Refilling(cluster)
    refill(UNREAD)
    (pool,) = cluster.snapshot().offerings
    ending = replace(pool, next_expiry=cluster.clock() + timedelta(minutes=59))
    refill(replace(cluster.snapshot(), offerings=(ending,)))
    assert marked(cluster) == []
    refill()
    assert marked(cluster) == ["a"]


def test_a_draining_ri_node_uses_up_the_originals_budget():
    cluster = paid_gpus(gpu_node("a"), gpu_node("b"), slots=3, original=gpu(disruption=budget("1")))
    refill = Refilling(cluster, max_moves_an_hour=1)
    cluster.run(70, refill)
    (ri_node,) = (each.name for each in cluster.nodes() if each.labels[INSTANCE_TYPE] == G5)
    cluster.api.patch(
        "Node", ri_node, {"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}}
    )
    Refilling(cluster)()
    assert marked(cluster) == []
    cluster.api.patch("Node", ri_node, {"spec": {"taints": [TAINT]}})
    Refilling(cluster)()
    assert len(marked(cluster)) == 1


def take_the_slot(cluster):
    cluster.cloud.launch(G5, A, "on-demand", {})


def protect_the_pod(cluster):
    cluster.api.patch("Pod", "on-a", {"metadata": {"annotations": PROTECTED}})


def add_a_pod(cluster):
    cluster.apply(pod("newcomer", "a", tolerations=[TAINT]))


def wait_too_long(cluster):
    cluster.clock.advance(300)


@pytest.mark.parametrize("change", [take_the_slot, protect_the_pod, add_a_pod, wait_too_long])
def test_a_move_that_has_not_begun_is_cancelled(change):
    cluster = paid_gpus(gpu_node("a"), original=with_grace_period(gpu()))
    before = cluster.api.get("NodeClaim", "a")["metadata"]["annotations"]
    refill = Refilling(cluster)
    refill()
    assert cluster.api.get("NodeClaim", "a")["metadata"]["annotations"][HASH] != before[HASH]
    change(cluster)
    cluster.run(60, refill)
    assert cluster.api.get("NodeClaim", "a")["metadata"]["annotations"] == before
    assert (events(cluster), cluster.evictions) == (["RefillStarted", "RefillCancelled"], [])


def test_with_no_capacity_the_node_stays_and_each_pause_is_longer():
    cluster = paid_gpus(gpu_node("a"), gpu_node("b"))
    cluster.no_capacity(G5, A)
    tries = []
    for minutes_later in (0, 14, 1, 29, 1, 59, 1):
        cluster.clock.advance(60 * minutes_later)
        refill = Refilling(cluster)  # a restart forgets nothing
        refill()
        tries.append(len(marked(cluster)))
        while marked(cluster):
            cluster.run(5, refill)
    assert (tries, cluster.evictions) == ([1, 0, 1, 0, 1, 0, 1], [])
    assert events(cluster) == ["RefillStarted", "RefillMissed"] * 4


def test_a_move_counts_as_begun_once_karpenter_launches_for_it():
    cluster = paid_gpus(gpu_node("a"))
    refill = Refilling(cluster)
    refill()
    refill()
    assert (marked(cluster), refill.loop.mover.begun()) == (["a"], set())
    while len(cluster.api.list("NodeClaim")) == 1:
        cluster.run(5)
    refill()
    assert refill.loop.mover.begun() == {"a"}


def test_the_hourly_limit_and_a_pods_hour_of_peace():
    cluster = paid_gpus(gpu_node("a"), gpu_node("b"), slots=2)
    cluster.run(90, Refilling(cluster, max_moves_an_hour=1))
    assert len(cluster.evictions) == 1

    # The RIs are sold, so the moved pod is paid for again, and other slots are bought.
    cluster.cloud.reservations.clear()
    cluster.reserve("g5.2xlarge", B, 2)
    refill = Refilling(cluster, mode=Mode.ON)
    cluster.api.patch("NodePool", "gpu", {"spec": {"disruption": {"consolidateAfter": "0s"}}})
    for _ in range(2):
        refill()
        cluster.clock.advance(5)
    assert marked(cluster) == [({"a", "b"} - {cluster.evictions[0].node}).pop()]
    moved = [each for each in refill.loop.outlook.possible if each.node not in "ab"]
    assert [each.hourly_saving for each in moved] == [1.006]


@pytest.mark.parametrize("steps", range(1, 8))
def test_a_kill_at_any_step_is_finished_by_the_next_run(steps):
    cluster = paid_gpus(gpu_node("a"))
    cluster.run(5 * steps, Refilling(cluster))
    cluster.run(60, Refilling(cluster))
    assert (cluster.bill(), marked(cluster), len(cluster.evictions)) == (0, [], 1)
    assert events(cluster) == ["RefillStarted", "RefillDone"]


def test_a_waiting_move_is_undone_by_sync_without_refill_and_by_remove():
    for undo in ("sync", "remove"):
        cluster = paid_gpus(gpu_node("a"))
        Refilling(cluster)()
        assert marked(cluster) == ["a"]
        if undo == "remove":
            Syncer(cluster.seen, cluster.clock, AT_ONCE, dry_run=False).remove()
        else:
            without_refill = Refilling(cluster, mode=Mode.OFF)
            without_refill()
            cluster.clock.advance(15)  # for the dead process's Lease to expire
            without_refill()
        cluster.run(60)
        assert (marked(cluster), cluster.evictions) == ([], [])


def test_bad_settings_are_refused_before_the_cluster_is_opened(cli):
    sync = ("karpenter", "sync", "--cluster=prod", "--table=ledger", "--refill")
    cli(*sync, "--once").refused("--dry-run")
    cli(*sync, "--max-moves=0").refused("1 to 100")
    cli(*sync, "--min-saving=nan").refused("least saving")
    cli(*sync, "--refill-after=soon").refused("not a duration")


def test_remove_takes_off_what_a_killed_apply_has_left(cli, monkeypatch):
    cluster = paid_gpus(gpu_node("a"))
    untouched = cluster.api.get("Node", "a")["spec"]["taints"]
    apply_marks.change(cluster.api, "Node", "a", apply_marks.closed)
    monkeypatch.setattr("zonal_ri.cli.remove.open_cluster", lambda *_: cluster.api)
    assert "would take the marks" in cli("karpenter", "remove", "--dry-run").err
    assert cluster.api.get("Node", "a")["spec"]["taints"] != untouched
    assert cli("karpenter", "remove").status == 0
    assert cluster.api.get("Node", "a")["spec"]["taints"] == untouched


def test_a_pod_whose_affinity_is_met_on_another_node_is_moved():
    near_the_store = gpu_node("a", affinity=pod_rule("podAffinity", ZONE, "store"))
    cluster = paid_gpus(near_the_store, gpu_node("store", annotations=PROTECTED))
    Refilling(cluster)()
    assert marked(cluster) == ["a"]


def spread_web(*zones):
    """One replica on a paid node in each of these zones. Only the last may be moved."""
    *staying, last = zones
    web = {"app": "web", **spreading(ZONE)}
    nodes = [gpu_node(f"stays-{n}", zone, annotations=PROTECTED, **web) for n, zone in enumerate(staying)]
    return paid_gpus(*nodes, gpu_node("goes", last, **web))


@pytest.mark.parametrize("zone", [A, B])
def test_a_spread_pod_takes_the_slot_in_the_zone_that_its_spread_allows(zone):
    cluster = spread_web(({A, B} - {zone}).pop(), zone)
    cluster.reserve(G5, B, 1)
    cluster.run(90, Refilling(cluster))
    assert (events(cluster), cluster.bill()) == (["RefillStarted", "RefillDone"], G4DN)
    assert cluster.cloud.idle().keys() == {(G5, A), (G5, B)} - {(G5, zone)}


@pytest.mark.parametrize("zones", [(A, B), (A, A)], ids=["the skew", "a zone with no node"])
def test_a_spread_pod_stays_if_karpenter_would_buy_a_node_in_another_zone(zones):
    cluster = spread_web(*zones)
    cluster.run(30, Refilling(cluster))
    assert events(cluster) == []


def test_pods_that_are_spread_over_nodes_get_a_slot_each():
    web = [pod(f"web-{n}", "paid", **spreading(HOSTNAME, maxSkew=2)) for n in range(4)]
    cluster = cluster_with(general(), node("paid", "c6a.8xlarge"), *web, startup_seconds=10)
    cluster.reserve("m5.2xlarge", A, 3)
    refill = Refilling(cluster)
    refill()
    assert [sum(move.slots.values()) for move in refill.loop.outlook.possible] == [2]
    cluster.run(90, refill)
    assert (fleet(cluster), cluster.pending()) == ({"m5.2xlarge": 2}, [])


def test_a_launch_that_the_ledger_has_not_seen_takes_its_slot_beside_outsiders():
    cluster = paid_gpus(gpu_node("a"), gpu_node("b"), slots=4)
    for _ in range(3):
        take_the_slot(cluster)
    lagging = cluster.snapshot()
    refill = Refilling(cluster)
    cluster.run(60, lambda: refill(lagging))
    assert (events(cluster).count("RefillStarted"), len(cluster.evictions)) == (1, 1)


def test_a_clean_stop_cancels_a_move_that_has_not_begun():
    cluster = paid_gpus(gpu_node("a"))
    refill = Refilling(cluster)
    refill()
    refill.loop.hand_over()
    assert (marked(cluster), events(cluster)) == ([], ["RefillStarted", "RefillCancelled"])


def test_the_pods_of_a_move_that_karpenter_makes_after_its_cancellation_are_not_moved_again():
    cluster = paid_gpus(slots=0)
    cluster.deploy("web", 1, "2", "8Gi", gpus=1)
    cluster.run(120)
    cluster.reserve(G5, A, 1)
    refill = Refilling(cluster)
    cluster.clock.advance(600)
    refill()
    (name,) = marked(cluster)
    refill.loop.hand_over()

    def moved():
        return refill.loop.record.history.moved_lately(cluster.seen.cluster().pods, cluster.clock())

    assert moved() == set()
    cluster.api.delete(cluster.api.get("NodeClaim", name))
    cluster.run(120)
    assert len(moved()) == 1


def test_an_unreadable_volume_keeps_only_nodes_that_use_volumes():
    with_a_claim = gpu_node("stays", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}])
    cluster = paid_gpus(with_a_claim, gpu_node("goes"), slots=2)
    spec = {"nodeAffinity": {"required": ODD_TERMS}}
    cluster.api.create({"kind": "PersistentVolume", "metadata": {"name": "odd"}, "spec": spec})
    refill = Refilling(cluster)
    refill()
    assert [move.node for move in refill.loop.outlook.possible] == marked(cluster) == ["goes"]


def test_the_checker_catches_a_plan_that_overlooks_a_preference(monkeypatch):
    monkeypatch.setattr("zonal_ri.kube.pod_spec.PodSpec.insisting", property(lambda spec: None))
    cluster = paid_gpus(gpu_node("stays", B, affinity=PREFERENCE))
    refill = Refilling(cluster)
    refill()
    assert marked(cluster) == []
    assert "the plan failed its check" in refill.loop.outlook.notes[-1]


@pytest.mark.parametrize(("affinity", "moves"), [(ODD, ["goes"]), ({}, [])])
def test_no_room_is_counted_on_beside_an_unreadable_pod(affinity, moves):
    roomy = node("roomy", "g4dn.xlarge", nodepool="gpu", taints=[TAINT])
    cluster = paid_gpus([roomy, pod("small", "roomy", annotations=PROTECTED)], gpu_node("goes"))
    cluster.api.patch("Pod", "small", {"spec": {"affinity": affinity}})
    Refilling(cluster)()
    assert marked(cluster) == moves
