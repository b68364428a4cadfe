"""`consolidate --apply` on the cluster in memory. tests/system/test_apply.py has the real scheduler."""

from dataclasses import replace
from datetime import timedelta
from itertools import count

import pytest

from harness.objects import ON_DEMAND, need, nodepool
from harness.standin.scenes import cluster_with, gpu, syncing
from harness.world import G5, A
from tests.karpenter.applying import (
    PROTECTED,
    Killed,
    Watched,
    apply,
    disruption,
    evicted,
    fleet,
    idle_slot,
    once_at,
    pod_of,
)
from zonal_ri.errors import KubernetesError
from zonal_ri.karpenter.moves.record import holding
from zonal_ri.karpenter.moves.steering import marks
from zonal_ri.karpenter.moves.steering.session import StoppedError
from zonal_ri.karpenter.moves.steering.undo import undo_leftovers
from zonal_ri.kube.labels import DO_NOT_DISRUPT, INSTANCE_TYPE, NODEPOOL
from zonal_ri.kube.lease import MOVES, Lease


def left_behind(cluster):
    cluster.run(60)
    objects = cluster.api.list("Node") + cluster.api.list("NodeClaim")
    return [
        each["metadata"]["name"]
        for each in objects
        if "zonal-ri/apply" in str(each) or DO_NOT_DISRUPT in marks.annotations_of(each)
    ]


def pod_budget(app, **spec):
    spec["selector"] = {"matchLabels": {"app": app}}
    metadata = {"name": app, "namespace": "default"}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}


def test_it_launches_first_then_evicts_then_removes_and_leaves_no_mark():
    cluster = idle_slot()
    outcome = apply(cluster)
    assert (outcome.hourly_saving_planned, outcome.hourly_saving_reached) == (0.153, 0.153)
    assert (outcome.stopped, cluster.bill(), fleet(cluster)) == (None, 0, ["m5.xlarge"])
    verbs = [verb for verb, _, _ in cluster.api.writes if verb != "patch"]
    assert verbs == ["create", "evict", "evict", "delete", "delete"]
    assert {kind for _, kind, _ in cluster.api.writes} == {"NodeClaim", "Node", "Pod"}
    assert (left_behind(cluster), cluster.pending()) == ([], [])


def test_a_plan_that_is_declined_changes_nothing():
    cluster = idle_slot()
    assert apply(cluster, approve=lambda plan: False).stopped == "the plan was not approved"
    assert cluster.api.writes == []


def test_it_refuses_at_a_budget_of_0():
    cluster = idle_slot("0")
    with pytest.raises(StoppedError, match="budget of NodePool default allows 0"):
        apply(cluster)
    assert cluster.api.writes == []


def test_no_more_nodes_go_at_once_than_the_budget_allows():
    cluster = idle_slot("1")
    going = set()

    def count_going():
        nodes = cluster.api.list("Node")
        going.add(sum(marks.DRAINING in (node["spec"].get("taints") or []) for node in nodes))

    outcome = apply(cluster, sync=count_going)
    assert (outcome.moves_made, cluster.bill(), max(going)) == (2, 0, 1)


@pytest.mark.parametrize("fault", ["stale", "incomplete"])
def test_it_does_not_begin_without_a_fresh_ledger(fault):
    cluster = idle_slot()
    fresh = cluster.snapshot()
    old = (
        fresh.at(cluster.clock() + timedelta(days=1)) if fault == "stale" else replace(fresh, complete=False)
    )
    with pytest.raises(StoppedError, match="fresh ledger"):
        apply(cluster, ledger=lambda: old)
    assert cluster.api.writes == []


def test_it_does_not_begin_beside_a_refill():
    cluster = idle_slot()
    name = cluster.api.list("NodeClaim")[0]["metadata"]["name"]
    cluster.store.patch("NodeClaim", name, {"metadata": {"annotations": {"zonal-ri/refill": "{}"}}})
    with pytest.raises(StoppedError, match=f"a refill is moving NodeClaim {name}"):
        apply(cluster)
    assert cluster.api.writes == []


@pytest.mark.parametrize("alive", [True, False])
def test_the_lease_is_taken_from_a_killed_run_but_not_from_a_live_one(alive):
    cluster = cluster_with()
    other, ours = (Lease(cluster.api, MOVES, cluster.stopwatch) for _ in range(2))
    other.contend()

    def sleep(seconds):
        cluster.clock.advance(seconds)
        if alive:
            other.contend()

    if alive:
        with pytest.raises(StoppedError, match="is moving nodes"), holding(ours, sleep, print):
            pass
    else:
        with holding(ours, sleep, print):
            assert (ours.held, cluster.stopwatch()) == (True, 15)


def test_nothing_is_written_once_the_lease_is_lost():
    cluster = idle_slot()
    outcome = apply(cluster, may_write=lambda: not cluster.api.writes)
    assert "was lost" in outcome.stopped
    assert "was not undone" in outcome.stopped
    assert len(cluster.api.writes) == 1


def killed_after(writes):
    cluster = idle_slot(grace="1m")

    def before(*_):
        if len(cluster.api.writes) >= writes:
            raise Killed

    try:
        apply(cluster, before=before)
    except Killed:
        return cluster
    return None


@pytest.mark.parametrize("then", ["apply", "remove"])
def test_a_kill_at_any_write_is_put_right(then):
    for writes in count(1):
        if (cluster := killed_after(writes)) is None:
            break
        if then == "apply":
            cluster.run(60)
            assert (apply(cluster).stopped, cluster.bill()) == (None, 0), writes
        else:
            assert undo_leftovers(cluster.seen, dry_run=True)
            assert len(cluster.api.writes) == writes
            assert undo_leftovers(cluster.seen, dry_run=False)
        assert (left_behind(cluster), cluster.pending()) == ([], []), writes
        assert len(evicted(cluster)) == len(set(evicted(cluster))), writes
        new_nodes = {node.name for node in cluster.nodes() if node.labels[INSTANCE_TYPE] == "m5.xlarge"}
        assert new_nodes <= {pod.node for pod in cluster.pods()}, writes
    assert writes > 10


def test_ctrl_c_undoes_the_move():
    def interrupt(*_):
        raise KeyboardInterrupt

    cluster = idle_slot()
    with pytest.raises(KeyboardInterrupt):
        apply(cluster, before=once_at("evict", interrupt))
    assert (left_behind(cluster), fleet(cluster), evicted(cluster)) == ([], ["c6a.large"] * 2, [])


def test_with_no_capacity_no_pod_moves():
    cluster = idle_slot()
    cluster.no_capacity("m5.xlarge", A)
    outcome = apply(cluster)
    assert "no capacity" in outcome.stopped
    assert (outcome.hourly_saving_reached, left_behind(cluster), evicted(cluster)) == (0, [], [])


def test_a_node_that_never_starts_is_removed():
    cluster = idle_slot()
    cluster.kubelets.startup_seconds_of["m5.xlarge"] = 10_000
    assert "to be initialized" in apply(cluster).stopped
    assert (left_behind(cluster), len(cluster.api.list("NodeClaim")), evicted(cluster)) == ([], 2, [])


def test_a_slot_that_is_taken_during_the_launch_cancels_the_move():
    cluster = idle_slot()
    take_it = once_at("create", lambda _: cluster.cloud.launch("m5.xlarge", A, "on-demand", {}))
    assert "would now save" in apply(cluster, before=take_it).stopped
    assert (left_behind(cluster), fleet(cluster), evicted(cluster)) == ([], ["c6a.large"] * 2, [])


@pytest.mark.parametrize("grace", [None, "30s"])
@pytest.mark.parametrize("when", ["before", "create", "evict"])
@pytest.mark.parametrize("how", ["pod", "node", "budget"])
def test_a_protected_pod_is_never_evicted(how, when, grace):
    cluster = idle_slot(grace=grace)
    pod = pod_of(cluster, "b")

    def protect(*_):
        if how == "pod":
            cluster.store.patch("Pod", pod.name, PROTECTED, "default")
        elif how == "node":
            cluster.store.patch("Node", pod.node, PROTECTED)
        else:
            cluster.apply(pod_budget("b", minAvailable=1))

    if when == "before":
        protect()
    outcome = apply(cluster, before=once_at(when, protect))
    assert left_behind(cluster) == ([pod.node] if how == "node" else [])
    assert (evicted(cluster), pod_of(cluster, "b").uid, cluster.pending()) == (["a/0"], pod.uid, [])
    if (how, when) == ("budget", "evict"):
        assert "PodDisruptionBudget to allow the eviction" in outcome.stopped


def test_a_pod_budget_slows_a_drain():
    cluster = idle_slot()
    cluster.deploy("web", 4, "100m", "100Mi")
    cluster.apply(pod_budget("web", maxUnavailable=1))
    cluster.run(30)
    assert (apply(cluster).stopped, cluster.bill()) == (None, 0)
    assert len({each.time for each in cluster.evictions if each.replica.startswith("web")}) == 4


def test_a_pod_that_arrives_after_the_question_means_a_new_plan_and_a_new_question():
    cluster = idle_slot()
    asked = []

    def approve(plan):
        asked.append(plan.evictions)
        if len(asked) == 1:
            cluster.deploy("late", 1, "100m", "100Mi")
        cluster.run(20)
        return True

    outcome = apply(cluster, approve=approve)
    assert (asked, outcome.plans, cluster.bill()) == ([2, 3], 2, 0)


def test_a_replaced_pod_needs_no_new_plan():
    cluster = idle_slot()

    def approve(plan):
        cluster.store.remove(pod_of(cluster, "a").manifest)
        cluster.run(20)
        return True

    assert (apply(cluster, approve=approve).plans, cluster.bill()) == (1, 0)


def test_a_pod_that_tolerates_every_taint_keeps_its_node():
    cluster = idle_slot()
    cluster.deploy("anywhere", 1, "100m", "100Mi", tolerations=[{"operator": "Exists"}])
    cluster.run(20)
    plans = []
    apply(cluster, approve=lambda plan: plans.append(plan) or True)
    (node,) = plans[0].left_alone
    assert (node.name, "tolerates every taint" in node.reason) == (pod_of(cluster, "anywhere").node, True)
    assert len(evicted(cluster)) == 1


def test_a_taint_that_someone_adds_meanwhile_is_kept():
    cluster = idle_slot()
    name = cluster.nodes()[0].name
    theirs = {"key": "theirs", "effect": "NoSchedule"}
    racing = once_at("patch", lambda *_: cluster.store.patch("Node", name, {"spec": {"taints": [theirs]}}))
    marks.change(Watched(cluster.api, racing), "Node", name, marks.closed)
    assert cluster.api.get("Node", name)["spec"]["taints"] == [theirs, marks.DRAINING]
    undo_leftovers(cluster.seen, dry_run=False)
    assert cluster.api.get("Node", name)["spec"]["taints"] == [theirs]


@pytest.mark.parametrize("value", ["true", "false"])
def test_a_users_do_not_disrupt_outlasts_our_hold(value):
    node = {"metadata": {"annotations": {DO_NOT_DISRUPT: value}}}
    assert marks.annotations_of(marks.held(node))[DO_NOT_DISRUPT] == "true"
    assert marks.annotations_of(marks.unmarked(marks.held(node))) == {DO_NOT_DISRUPT: value}


def test_a_refused_write_stops_the_run_and_undoes_the_move():
    def refuse(*_):
        raise KubernetesError("cannot evict: forbidden", 403)

    cluster = idle_slot()
    assert apply(cluster, before=once_at("evict", refuse)).stopped == "cannot evict: forbidden"
    assert (left_behind(cluster), fleet(cluster)) == ([], ["c6a.large"] * 2)


def test_a_new_node_has_what_its_nodepool_demands_and_does_not_drift():
    types = need(INSTANCE_TYPE, "In", "c6a.large", "m5.xlarge") | {"minValues": 1}
    pool = nodepool("default", ON_DEMAND, types, need("team", "In", "blue"), disruption=disruption())
    cluster = idle_slot(pool=pool)
    apply(cluster)
    cluster.run(120)
    (claim,) = cluster.api.list("NodeClaim")
    assert (claim["metadata"]["labels"]["team"], len(evicted(cluster))) == ("blue", 2)
    assert (
        claim["metadata"]["ownerReferences"][0]["uid"]
        == cluster.api.get("NodePool", "default")["metadata"]["uid"]
    )
    assert "karpenter.sh/nodepool-hash" in claim["metadata"]["annotations"]
    assert "minValues" not in str(claim["spec"])


def paid_gpus(nodes, slots):
    """With Karpenter's consolidation awake, to which a g5.xlarge looks dearer than a g4dn.xlarge."""
    pool = gpu(disruption={"consolidateAfter": "10s", "budgets": [{"nodes": "100%"}]})
    cluster = cluster_with(pool, tick=10, startup_seconds=10)
    cluster.deploy("train", nodes, 2, "8Gi", gpus=1)
    cluster.run(90)
    cluster.reserve(G5, A, slots)
    return cluster


def test_a_slot_is_filled_in_the_generated_nodepool_and_stays_filled():
    cluster = paid_gpus(3, slots=2)
    sync = syncing(cluster)
    assert apply(cluster, sync=sync).stopped is None
    cluster.run(300, sync)
    assert (fleet(cluster), len(evicted(cluster))) == (["g4dn.xlarge", G5, G5], 2)
    claims = [
        claim for claim in cluster.api.list("NodeClaim") if claim["metadata"]["labels"][NODEPOOL] != "gpu"
    ]
    assert [claim["spec"]["resources"] for claim in claims] == [{"requests": {"nvidia.com/gpu": "1"}}] * 2


def test_a_generated_nodepool_is_not_launched_past_its_cap():
    cluster = paid_gpus(2, slots=1)
    syncing(cluster)
    cluster.reserve(G5, A, 1)  # sync has stopped, so the cap stays at one node
    apply(cluster)
    assert fleet(cluster) == ["g4dn.xlarge", G5]


def test_a_slot_that_no_generated_nodepool_would_protect_is_warned_of():
    plans = []
    apply(paid_gpus(1, slots=1), approve=plans.append)
    assert any("may consolidate it away" in warning for warning in plans[0].warnings)


def test_a_ledger_that_trails_our_launch_does_not_free_the_slot_again():
    cluster = paid_gpus(2, slots=2)
    cluster.apply(gpu(disruption=disruption()))
    cluster.cloud.launch(G5, A, "on-demand", {})
    before_our_launch = cluster.snapshot()
    outcome = apply(cluster, ledger=lambda: before_our_launch)
    assert (outcome.stopped, outcome.hourly_saving_reached) == (None, 0.526)
    assert fleet(cluster) == ["g4dn.xlarge", G5]
