"""Refill that is killed at each of its writes, or that meets a protection part-way through a move."""

from itertools import count

import pytest

from harness.clusters import pod_budget
from harness.standin.scenes import budget, gpu
from harness.world import G5
from tests.karpenter.applying import PROTECTED, Killed, Watched
from tests.karpenter.refilling import (
    AT_ONCE,
    Refilling,
    fleet,
    gpu_node,
    marked,
    paid_gpus,
    with_grace_period,
)
from zonal_ri.karpenter.moves.loop import MoveLoop
from zonal_ri.karpenter.moves.settings import Mode, MoveSettings
from zonal_ri.karpenter.sync import Syncer
from zonal_ri.kube.labels import HASH
from zonal_ri.kube.state import ClusterState


def killed_after(writes):
    """The cluster just after the kill, or None if a whole move takes no more writes than that."""
    cluster = paid_gpus(gpu_node("a"))
    refill = Refilling(cluster)
    allowed = len(cluster.api.writes) + writes

    def before(*_):
        if len(cluster.api.writes) >= allowed:
            raise Killed

    settings = MoveSettings(settling_time=AT_ONCE)
    api = Watched(cluster.api, before)
    refill.loop = MoveLoop(ClusterState(api), cluster.clock, settings, stopwatch=cluster.stopwatch)
    try:
        cluster.run(60, refill)
    except Killed:
        return cluster
    assert cluster.bill() == 0
    return None


def has_true_hashes(cluster):
    def hashes(kind):
        return {each["metadata"]["annotations"][HASH] for each in cluster.api.list(kind)}

    return hashes("NodeClaim") <= hashes("NodePool")


@pytest.mark.parametrize("then", ["refill", "sync", "remove"])
def test_a_kill_at_any_write_is_put_right(then):
    for writes in count(1):
        if (cluster := killed_after(writes)) is None:
            break
        if then == "remove":
            Syncer(cluster.seen, cluster.clock, AT_ONCE, dry_run=False).remove()
            cluster.run(120)  # Karpenter may now consolidate the RI node too
        elif then == "sync":
            cluster.run(60, Refilling(cluster, mode=Mode.OFF))
            assert len(cluster.evictions) <= 1, writes
        else:
            refill = Refilling(cluster)
            cluster.run(60, refill)
            if cluster.bill():
                cluster.clock.advance(15 * 60)  # a move that was cancelled pauses its node
                cluster.run(60, refill)
            assert (fleet(cluster), len(cluster.evictions)) == ({G5: 1}, 1), writes
            assert not refill.loop.record.history.under_way, writes
        assert (marked(cluster), cluster.pending(), has_true_hashes(cluster)) == ([], [], True), writes
        assert len(cluster.api.list("NodeClaim")) == 1, writes
    assert writes > 8


def protect(cluster, how):
    if how == "pod":
        cluster.api.patch("Pod", "on-a", PROTECTED)
    elif how == "node":
        cluster.api.patch("Node", "a", PROTECTED)
    else:
        cluster.apply(pod_budget("none", 0, app="a"))


@pytest.mark.parametrize("grace", [False, True])
@pytest.mark.parametrize("when", ["before", "once marked"])
@pytest.mark.parametrize("how", ["pod", "node", "budget"])
def test_a_protected_pod_is_never_evicted(how, when, grace):
    original = gpu(disruption=budget("100%"))
    original = with_grace_period(original) if grace else original
    cluster = paid_gpus(gpu_node("a"), gpu_node("b"), slots=2, original=original)
    refill = Refilling(cluster)
    if when == "once marked":
        refill()
        assert marked(cluster) == ["a"]
    protect(cluster, how)
    cluster.run(90, refill)
    assert [eviction.node for eviction in cluster.evictions] == ["b"]
