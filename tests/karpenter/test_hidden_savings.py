"""A free slot must not hide the savings that Karpenter would find by itself."""

from datetime import timedelta

import pytest

from harness.clusters import apart, node, pod
from harness.standin.scenes import budget, cluster_with, general, syncing
from harness.world import A
from tests.karpenter.applying import Watched
from tests.karpenter.contending import caps
from tests.karpenter.refilling import Refilling
from zonal_ri.errors import KubernetesError
from zonal_ri.karpenter.commitments import KnownCommitments
from zonal_ri.karpenter.moves.loop import MoveLoop
from zonal_ri.karpenter.moves.settings import Mode, MoveSettings
from zonal_ri.karpenter.moves.steering import marks
from zonal_ri.kube.labels import DO_NOT_DISRUPT
from zonal_ri.kube.state import ClusterState


def shrunk_beside_a_large_slot(**pod_fields):
    manifests = [node("big", "c6a.4xlarge", A), pod("small", "big", "250m", "256Mi", **pod_fields)]
    cluster = cluster_with(general(disruption=budget("1")), startup_seconds=10)
    cluster.reserve("m5.8xlarge", A, 1)
    syncing(cluster)
    cluster.apply(*manifests)
    return cluster


@pytest.mark.parametrize("mode", [Mode.ON, Mode.OFF])
def test_a_job_on_a_large_paid_node_gets_karpenters_cheaper_replacement(mode):
    cluster = shrunk_beside_a_large_slot(owner="Job")
    cluster.run(200, Refilling(cluster, mode=mode))
    assert (cluster.bill(), caps(cluster)) == (0.05132, [32])


@pytest.mark.parametrize(("mode", "bill"), [(Mode.ON, 0), (Mode.OFF, 0.05132), (Mode.DRY_RUN, 0.612)])
def test_so_does_any_pod_that_refill_will_not_move(mode, bill):
    cluster = shrunk_beside_a_large_slot()
    cluster.run(200, Refilling(cluster, mode=mode))
    assert (cluster.bill(), len(cluster.evictions)) == (bill, mode is not Mode.DRY_RUN)


def test_so_does_a_pod_that_refill_could_move_but_for_a_freeze_on_drift():
    cluster = shrunk_beside_a_large_slot()
    cluster.api.patch("NodePool", "default", {"spec": {"disruption": budget("0", reasons=["Drifted"])}})
    cluster.run(200, Refilling(cluster))
    assert cluster.bill() == 0.05132


@pytest.mark.parametrize(("failure", "pauses"), [(None, False), ("access is denied", True)])
def test_no_cap_is_closed_until_the_first_reading_of_the_commitments_has_ended(failure, pauses):
    cluster = shrunk_beside_a_large_slot()
    cluster.run(15)
    loop = Refilling(cluster).loop
    loop.step(cluster.catalog, cluster.snapshot(), KnownCommitments(expired=True, failure=failure))
    assert bool(loop.requests.paused) == pauses


def test_no_pause_delays_a_refill_that_waits_for_its_slot_to_settle():
    cluster = shrunk_beside_a_large_slot(affinity=apart())
    cluster.apply(node("other", "c6a.4xlarge", A), pod("job", "other", owner="Job", affinity=apart()))
    cluster.karpenter.leave_underutilized_nodes()
    refill = Refilling(cluster, settling_time=timedelta(seconds=30))
    for _ in range(8):
        cluster.run(5, refill)
        assert not refill.loop.requests.paused
    assert refill.loop.record.announcer.counts["started"] == 1


def test_no_cap_is_closed_for_a_node_that_karpenter_would_leave():
    cluster = shrunk_beside_a_large_slot(annotations={DO_NOT_DISRUPT: "true"})
    refill = Refilling(cluster, mode=Mode.OFF)
    for _ in range(20):
        cluster.run(5, refill)
        assert caps(cluster) == [32]


def test_caps_stay_open_for_a_running_apply_and_close_again_if_it_was_killed():
    cluster = shrunk_beside_a_large_slot()
    cluster.apply(node("other", "c7a.medium", A), pod("filler", "other", "800m", "256Mi"))
    cluster.karpenter.leave_underutilized_nodes()
    refill = Refilling(cluster, mode=Mode.OFF)

    def with_no_right_to_undo(*_):
        raise KubernetesError("cannot create the Lease: forbidden", 403)

    state = ClusterState(Watched(cluster.api, with_no_right_to_undo))
    refill.loop = MoveLoop(state, cluster.clock, MoveSettings(mode=Mode.OFF), stopwatch=cluster.stopwatch)
    cluster.run(30, refill)
    assert caps(cluster) == [0]

    (other,) = (each for each in cluster.api.list("NodeClaim") if each["status"]["nodeName"] == "other")
    marks.change(cluster.api, "NodeClaim", other["metadata"]["name"], marks.held)
    cluster.run(10, refill)
    cluster.tick = 20

    def seen_for(minutes):
        seen = set()
        for _ in range(3 * minutes):
            cluster.run(20, refill)
            seen.update(caps(cluster))
        return seen

    assert seen_for(14) == {32}
    assert seen_for(7) == {0, 32}


def test_a_pause_that_karpenter_does_not_use_is_repeated_less_and_less():
    cluster = shrunk_beside_a_large_slot(owner="Job")
    cluster.karpenter.leave_underutilized_nodes()
    cluster.tick = 20
    refill = Refilling(cluster, mode=Mode.OFF)
    closed = 0
    for _ in range(180):
        cluster.run(20, refill)
        closed += 20 * (caps(cluster) == [0])
    assert 120 <= closed <= 4 * 60
