"""What `sync --consolidate` leaves alone, and what is left when it is killed or the cluster changes."""

from dataclasses import replace
from datetime import timedelta
from itertools import count

import pytest

from harness.clusters import pod, pod_budget
from harness.objects import node_claim, owned_by
from harness.standin.scenes import gpu, syncing
from harness.world import A
from tests.karpenter.applying import Killed, Watched, evicted, once_at, pod_of
from tests.karpenter.consolidating import (
    PROTECTED,
    SMALL,
    at_a_time,
    cheap_work_in_a_slot,
    consolidating,
    gpu_cluster,
    half_empty_slots,
    marks_in,
    two_for_one,
)
from tests.karpenter.refilling import AT_ONCE, Refilling, events
from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.not_seen import none_seen
from zonal_ri.karpenter.commitments import KnownCommitments
from zonal_ri.karpenter.moves.loop import MoveLoop
from zonal_ri.karpenter.moves.settings import Mode, MoveSettings
from zonal_ri.kube.client import Page
from zonal_ri.kube.state import ClusterState
from zonal_ri.service.watchdog import Watchdog


def watched(cluster, before, **rest):
    """A loop that calls `before` ahead of each of its writes."""
    process = consolidating(cluster)
    settings = MoveSettings(consolidates=True, cluster=cluster.name, settling_time=AT_ONCE)
    state = ClusterState(Watched(cluster.api, before))
    process.loop = MoveLoop(state, cluster.clock, settings, stopwatch=cluster.stopwatch, **rest)
    return process


def edit_original(**changes):
    return lambda cluster: cluster.store.patch("NodePool", "default", changes)


def annotate(app):
    def protect(cluster):
        cluster.store.patch(
            "Pod", pod_of(cluster, app).name, {"metadata": {"annotations": PROTECTED}}, "default"
        )

    return protect


def annotate_node(app):
    def protect(cluster):
        cluster.store.patch("Node", pod_of(cluster, app).node, {"metadata": {"annotations": PROTECTED}})

    return protect


BLOCKERS = {
    "the cheap pod": annotate("cheap"),
    "the dear pod": annotate("dear"),
    "the RI node": annotate_node("cheap"),
    "the paid node": annotate_node("dear"),
    "a pod budget": lambda cluster: cluster.apply(pod_budget("cheap", 0, app="cheap")),
    "a freeze": edit_original(spec={"disruption": at_a_time("0")}),
    "WhenEmpty": edit_original(spec={"disruption": {"consolidationPolicy": "WhenEmpty"}}),
}


@pytest.mark.parametrize("when", ["before", "create"])
@pytest.mark.parametrize("blocker", BLOCKERS)
def test_no_protection_is_overridden_even_if_it_comes_during_the_launch(blocker, when):
    cluster = cheap_work_in_a_slot()

    def protect_at_the_launch(verb, manifest, *_):
        if (verb, when) == ("create", "create") and manifest["kind"] == "NodeClaim":
            BLOCKERS[blocker](cluster)

    if when == "before":
        BLOCKERS[blocker](cluster)
    cluster.run(150, watched(cluster, protect_at_the_launch))
    assert (cluster.evictions, cluster.bill()) == ([], 0.3456)
    assert events(cluster) == ([] if when == "before" else ["RefillStarted", "RefillCancelled"])
    assert len(marks_in(cluster)) == blocker.endswith("node")  # which is the user's


def test_a_pod_that_is_protected_half_way_through_a_swap_stays():
    cluster = cheap_work_in_a_slot()
    cluster.run(150, watched(cluster, once_at("evict", lambda *_: annotate("dear")(cluster))))
    assert (evicted(cluster), events(cluster)[-1], marks_in(cluster)) == (["cheap/0"], "RefillCancelled", [])


def test_a_job_is_not_restarted():
    cluster = cheap_work_in_a_slot(restartPolicy="Never")
    cluster.run(150, consolidating(cluster))
    assert cluster.evictions == []


def test_a_nodepool_that_is_not_opted_in_is_left_alone():
    cluster = two_for_one()
    edit_original(metadata={"labels": {"zonal-ri/enabled": None}})(cluster)
    cluster.run(100, consolidating(cluster))
    assert cluster.api.writes == []


@pytest.mark.parametrize("fault", ["stale", "incomplete"])
def test_nothing_moves_without_a_fresh_ledger(fault):
    cluster = cheap_work_in_a_slot()
    fresh = cluster.snapshot()
    old = (
        fresh.at(cluster.clock() + timedelta(days=1)) if fault == "stale" else replace(fresh, complete=False)
    )
    process = consolidating(cluster)
    cluster.run(60, lambda: process(old))
    assert events(cluster) == []
    assert "without a fresh ledger" in process.loop.outlook.notes[0]


def test_nothing_is_launched_that_unread_commitments_could_make_a_loss():
    cluster = two_for_one()
    known = KnownCommitments(commitments=Commitments.none(none_seen("grant the right", may_exist=True)))
    loop = consolidating(cluster).loop
    cluster.run(60, lambda: loop.step(cluster.catalog, cluster.snapshot(), known))
    assert events(cluster) == []


@pytest.mark.parametrize(("its_cluster", "evictions"), [("prod", 0), ("another", 1)])
def test_an_ri_node_does_not_look_paid_for_because_the_ledger_still_counts_a_node_that_has_gone(
    its_cluster, evictions, only_we_consolidate
):
    cluster = gpu_cluster((SMALL, 1))
    process = consolidating(cluster)
    cluster.deploy("small", 1, 2, "8Gi", gpus=1)
    cluster.run(70, process)
    gone = cluster.cloud.launch(SMALL, A, "on-demand", owned_by("gpu", its_cluster))
    lagging = cluster.snapshot()
    cluster.cloud.terminate(gone)
    cluster.run(100, lambda: process(lagging))
    assert len(cluster.evictions) == evictions


def test_no_pod_is_sent_to_a_reused_node_until_the_old_one_has_ended(monkeypatch):
    cluster = cheap_work_in_a_slot()
    slow = pod_of(cluster, "cheap").name
    remove = cluster.store.remove
    monkeypatch.setattr(
        cluster.store, "remove", lambda each: each["metadata"]["name"] == slow or remove(each)
    )
    process = consolidating(cluster)
    cluster.run(200, process)
    assert (evicted(cluster), cluster.pending()) == (["cheap/0"], [])
    monkeypatch.undo()
    cluster.run(100, process)
    assert (evicted(cluster), cluster.bill()) == (["cheap/0", "dear/0"], 0.0765)


def test_a_swap_is_dropped_if_the_dear_pod_ends_during_the_launch():
    cluster = cheap_work_in_a_slot()
    process = consolidating(cluster)
    process()
    cluster.scale("dear", 0)
    cluster.run(150, process)
    assert (cluster.evictions, cluster.bill(), marks_in(cluster)) == ([], 0, [])


def test_an_unreadable_nodeclaim_stops_no_move_and_leaves_no_mark():
    cluster = two_for_one()
    odd = cluster.store.create(node_claim("odd") | {"spec": {"requirements": "none"}})
    process = consolidating(cluster)
    # The stand-in for Karpenter could not read it either.
    pages = cluster.store.pages
    cluster.store.remove(odd)
    cluster.api.pages = lambda kind: (
        Page([*page.items, *[odd] * (kind == "NodeClaim")], page.version) for page in pages(kind)
    )
    cluster.run(200, process)
    assert (cluster.bill(), marks_in(cluster)) == (0.3825, [])
    assert "odd" in process.loop.outlook.notes[0]


def test_an_unreadable_budget_holds_only_its_own_nodepool():
    cluster = two_for_one()
    cluster.apply(gpu(disruption=at_a_time("100%")))
    cluster.deploy("serve", 1, 2, "8Gi", gpus=1)
    cluster.run(60)
    unreadable = [{"nodes": "0", "schedule": "0 0 31 2 *", "duration": "1h"}]
    cluster.store.patch("NodePool", "gpu", {"spec": {"disruption": {"budgets": unreadable}}})
    process = consolidating(cluster)
    process()
    assert events(cluster) == ["RefillStarted"]


def test_a_pod_that_lands_on_an_old_node_ends_the_move_before_any_eviction():
    cluster = half_empty_slots(slots=2)
    process = consolidating(cluster)
    process()
    cluster.apply(pod("late", pod_of(cluster, "whole-0").node, app="late"))
    process()
    assert (events(cluster), cluster.evictions) == (["RefillStarted", "RefillCancelled"], [])


def test_a_pod_that_is_not_recreated_stops_the_move_within_a_minute():
    cluster = cheap_work_in_a_slot()
    process = watched(cluster, once_at("evict", lambda *_: cluster.scale("cheap", 0)))
    while not cluster.evictions:
        cluster.run(10, process)
    cluster.run(60, process)
    assert (evicted(cluster), events(cluster)[:2]) == (["cheap/0"], ["RefillStarted", "RefillCancelled"])


def test_a_replica_that_starts_during_the_launch_does_not_pass_for_the_moved_one(only_we_consolidate):
    cluster = two_for_one()
    process = consolidating(cluster)
    process()
    cluster.scale("small", 2)
    cluster.run(400, process)
    pods = cluster.seen.cluster().pods
    moved = process.loop.record.history.moved_lately(pods, cluster.clock())
    assert moved == {each.key for each in pods}


def test_a_type_that_launches_but_never_starts_is_paused():
    cluster = cheap_work_in_a_slot()
    cluster.kubelets.startup_seconds_of["c6a.large"] = 10_000
    process = consolidating(cluster)
    cluster.run(30, process)
    cluster.clock.advance(600)
    cluster.run(30, process)
    assert events(cluster) == ["RefillStarted", "RefillMissed"]
    assert process.loop.record.history.paused_offerings(cluster.clock()) == {("c6a.large", A, "on-demand")}


def test_a_sync_that_comes_back_with_moves_off_undoes_the_move_too():
    cluster = killed_after(cheap_work_in_a_slot, 12)
    cluster.run(100, Refilling(cluster, mode=Mode.OFF))
    assert (marks_in(cluster), cluster.bill()) == ([], 0.3456)


def killed_after(scene, writes):
    """The cluster just after the kill, or None if the move takes no more writes than that."""
    cluster = scene()

    def before(*_):
        if len(cluster.api.writes) >= allowed:
            raise Killed

    process = watched(cluster, before)
    allowed = len(cluster.api.writes) + writes
    try:
        cluster.run(120, process)
    except Killed:
        return cluster
    return None


@pytest.mark.parametrize(
    ("scene", "bill"), [(cheap_work_in_a_slot, 0.0765), (lambda: half_empty_slots(slots=2), 0)]
)
def test_a_kill_at_any_write_is_put_right_by_the_next_leader(scene, bill):
    for writes in count(1):
        if (cluster := killed_after(scene, writes)) is None:
            break
        process = consolidating(cluster)
        cluster.run(180, process)
        assert (cluster.bill(), cluster.pending(), marks_in(cluster)) == (bill, [], []), writes
        assert len(evicted(cluster)) == len(set(evicted(cluster))), writes
        assert not process.loop.record.history.under_way, writes
    assert writes > 15


def test_with_no_next_leader_the_watchdog_takes_the_marks_off():
    for writes in (6, 12, 18):
        cluster = killed_after(cheap_work_in_a_slot, writes)
        assert marks_in(cluster)
        cluster.run(200, Watchdog(cluster.api, 90, cluster.stopwatch).look)
        assert (marks_in(cluster), cluster.pending()) == ([], []), writes
        assert {node.name for node in cluster.nodes()} == {pod.node for pod in cluster.pods()}, writes


def test_the_watchdog_leaves_the_marks_of_a_mover_that_is_alive():
    cluster = cheap_work_in_a_slot()
    cluster.kubelets.startup_seconds_of["c6a.large"] = 200
    process = consolidating(cluster)  # it gives no heartbeat, like `consolidate --apply`
    watchdog = Watchdog(cluster.api, 30, cluster.stopwatch)
    cluster.run(150, lambda: (process(), watchdog.look()))
    assert len(marks_in(cluster)) == 3


@pytest.mark.parametrize("seconds", [10, 40, 60])
def test_a_clean_stop_undoes_the_move(seconds):
    cluster = cheap_work_in_a_slot()
    process = consolidating(cluster)
    cluster.run(seconds, process)
    process.loop.hand_over()
    cluster.run(60, syncing(cluster))
    assert (events(cluster), marks_in(cluster)) == (["RefillStarted", "RefillCancelled"], [])


def test_a_replica_that_stops_leading_writes_no_more():
    cluster = cheap_work_in_a_slot()
    leading = [True]
    process = watched(cluster, lambda *_: None, may_write=lambda: leading[0])
    cluster.run(10, process)
    leading[0] = False
    cluster.api.writes.clear()
    cluster.run(100, process)
    assert {kind for _, kind, _ in cluster.api.writes} <= {"Lease", "NodePool"}  # the caps are set apart
