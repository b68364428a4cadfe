"""The measures of the day benchmark can show a miss."""

from datetime import timedelta

import pytest

from harness.clusters import node, pod
from harness.day_judge import fillable_slots
from harness.day_run import Result
from harness.standin.memory import START, Eviction
from harness.standin.scenes import cluster_with, general
from harness.world import A
from zonal_ri.kube.labels import DO_NOT_DISRUPT


@pytest.mark.parametrize(
    ("slot", "fields", "filled", "with_jobs"),
    [
        ("m5.2xlarge", {}, 2, 2),
        ("m5.4xlarge", {}, 1, 1),
        ("m5.xlarge", {}, 0, 0),
        ("g5.2xlarge", {}, 0, 0),
        ("m5.2xlarge", {"owner": "Job"}, 0, 2),
        ("m5.2xlarge", {"annotations": {DO_NOT_DISRUPT: "true"}}, 0, 0),
    ],
)
def test_a_slot_is_fillable_if_a_paid_nodes_movable_pods_all_fit(slot, fields, filled, with_jobs):
    pods = [pod("a", "paid", "6"), pod("b", "paid", "6", **fields)]
    cluster = cluster_with(general(), node("paid", "c6a.4xlarge"), *pods)
    cluster.reserve(slot, A, 3)
    assert fillable_slots(cluster, move_jobs=False) == filled
    assert fillable_slots(cluster, move_jobs=True) == with_jobs


def test_only_our_second_move_of_a_replica_within_an_hour_is_a_repeat():
    moves = [(0, "Drifted"), (10, "Underutilized"), (59, "Drifted"), (120, "Drifted")]
    evictions = [
        Eviction(START + timedelta(minutes=minute), "pod", "node", "web/0", reason, False)
        for minute, reason in moves
    ]
    assert Result(evictions=evictions).moved_twice == [evictions[2]]
