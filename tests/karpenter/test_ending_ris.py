"""What it costs when a slot ends under its node."""

from datetime import timedelta

import pytest

from harness.standin.scenes import budget, cluster_with, general, gpu, syncing
from harness.world import G5, A
from tests.karpenter.company import M5, Company
from tests.karpenter.contending import WHEN_EMPTY, caps, edit_the_template, one_pass
from tests.karpenter.refilling import fleet
from zonal_ri.kube.labels import DO_NOT_DISRUPT


def test_a_node_in_a_slot_that_is_ending_can_still_drift():
    cluster = cluster_with(gpu(disruption=budget("1")))
    cluster.reserve(G5, A, 1, timedelta(minutes=63))
    sync = syncing(cluster)
    cluster.deploy("train", 1, 2, "8Gi", gpus=1)
    cluster.run(300, sync)
    edit_the_template(cluster)
    cluster.run(120, sync)
    assert [each.labels.get("image") for each in cluster.nodes()] == ["new"]


@pytest.mark.parametrize(
    ("disruption", "slot", "hours_left", "is_open"),
    [
        (budget("1"), "m5.8xlarge", 8, True),
        (budget("1"), "m5.8xlarge", 7, False),
        (WHEN_EMPTY, "m5.8xlarge", 25, True),
        (WHEN_EMPTY, "m5.8xlarge", 23, False),
        (budget("1"), "m5.large", 1.1, True),
        (budget("1"), "m5.large", 0.9, False),
        (WHEN_EMPTY, "c7a.medium", 0.1, True),  # nothing is cheaper, so nothing can be stranded
    ],
)
def test_launches_stop_sooner_the_more_that_stranded_work_would_cost(disruption, slot, hours_left, is_open):
    cluster = cluster_with(general(disruption=disruption))
    cluster.reserve(slot, A, 1, timedelta(hours=hours_left))
    _, notes = one_pass(cluster)
    assert (caps(cluster) != [0], "could be stranded" not in notes) == (is_open, is_open)


def test_only_the_slots_that_end_are_closed_and_running_nodes_stay():
    cluster = cluster_with(gpu(disruption=budget("1")))
    cluster.reserve(G5, A, 2)
    cluster.reserve(G5, A, 3, timedelta(minutes=65))
    sync = syncing(cluster)
    cluster.deploy("train", 1, 2, "8Gi", gpus=1)
    cluster.run(600, sync)
    assert caps(cluster) == [8]
    assert (fleet(cluster), cluster.evictions) == ({G5: 1}, [])


def test_a_regional_ri_that_is_about_to_end_takes_no_more_launches():
    cluster = cluster_with(general())
    end = cluster.clock() + timedelta(minutes=70)
    company = Company(cluster, lambda b: b.ri(2, "m5.large").ri(4, "m5.large", end=end))
    company.sync()
    assert company.caps() == {M5: "12"}
    cluster.run(900, company.sync)
    assert company.caps() == {M5: "4"}


def test_work_that_outlives_its_ri_is_reported_in_dollars():
    cluster = cluster_with(general(disruption=budget("1")))
    cluster.reserve("m5.8xlarge", A, 1)
    sync = syncing(cluster)
    cluster.deploy("db", 1, "500m", "1Gi", annotations={DO_NOT_DISRUPT: "true"})
    cluster.run(90, sync)
    assert list(one_pass(cluster)[0].paid_for()) == []
    cluster.cloud.reservations[0] = cluster.cloud.reservations[0]._replace(end=cluster.clock())
    cluster.run(120, sync)
    (paid,) = one_pass(cluster)[0].paid_for()
    assert (paid.hourly_cost, paid.overhang) == (cluster.bill(), False) == (1.536, False)
