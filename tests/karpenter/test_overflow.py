"""Under `--consolidate`, GPU pods that find no slot get paid nodes of one GPU each."""

from collections import Counter

import pytest

from harness.objects import ON_DEMAND, need, original
from harness.standin.scenes import CATEGORY, syncing
from tests.karpenter.consolidating import LARGE, PROTECTED, SMALL, at_a_time, consolidating, gpu_cluster
from tests.karpenter.refilling import Refilling
from zonal_ri.karpenter.generated import name_for_overflow
from zonal_ri.karpenter.protection import NO_CONSOLIDATION
from zonal_ri.kube.labels import CAPACITY_TYPE, INSTANCE_TYPE, NODEPOOL
from zonal_ri.service.watchdog import Watchdog

OVERFLOW = name_for_overflow("gpu")
GPUS = need(CATEGORY, "In", "g")


def overflow_of(cluster):
    return cluster.api.get("NodePool", OVERFLOW)


def burst(start):
    """Three notebooks and one slot. The first is too large for it, so a paid node is opened first."""
    cluster = gpu_cluster((SMALL, 1))
    process = start(cluster)
    cluster.run(10, process)
    cluster.job("wide", 1, 7, "40Gi", gpus=1, seconds=100_000, annotations=PROTECTED)
    cluster.job("narrow", 2, 6, "8Gi", gpus=1, seconds=100_000, annotations=PROTECTED)
    cluster.run(150, process)
    return cluster, process


def overflowed():
    cluster = gpu_cluster((SMALL, 1))
    process = consolidating(cluster)
    cluster.run(10, process)
    cluster.job("notebook", 2, 6, "8Gi", gpus=1, seconds=100_000, annotations=PROTECTED)
    cluster.run(100, process)
    assert Counter(node.labels[NODEPOOL] for node in cluster.nodes())[OVERFLOW] == 1
    return cluster, process


@pytest.mark.parametrize(("start", "bill"), [(consolidating, 1.624 + 1.212), (Refilling, 5.672)])
def test_a_paid_node_does_not_grow_while_a_slot_idles(start, bill):
    cluster, _ = burst(start)
    assert (cluster.bill(), cluster.pending(), cluster.evictions) == (pytest.approx(bill), [], [])


def test_a_pod_of_several_gpus_still_gets_the_originals_node():
    cluster, process = overflowed()
    cluster.job("training", 1, 40, "100Gi", gpus=4, seconds=100_000)
    cluster.run(100, process)
    (large,) = (node for node in cluster.nodes() if node.labels[INSTANCE_TYPE] == LARGE)
    assert (large.labels[NODEPOOL], cluster.pending()) == ("gpu", [])


def test_its_nodes_are_paid_for_and_so_are_moved_into_a_slot():
    cluster = gpu_cluster((SMALL, 1))
    process = consolidating(cluster)
    cluster.deploy("serve", 2, 6, "8Gi", gpus=1)
    cluster.run(100, process)
    assert NO_CONSOLIDATION not in overflow_of(cluster)["spec"]["disruption"]["budgets"]
    cluster.reserve(SMALL, "us-east-1b", 1)
    cluster.run(300, process)
    assert (cluster.bill(), len(cluster.evictions)) == (0, 1)


@pytest.mark.parametrize(
    ("nodepool", "why"),
    [
        (original("gpu", ON_DEMAND, GPUS, limits={"cpu": "1000"}), "limits"),
        (original("gpu", need(CAPACITY_TYPE, "In", "spot", "on-demand"), GPUS), "more than On-Demand"),
        (original("gpu-spot", need(CAPACITY_TYPE, "In", "spot"), GPUS), "before NodePool gpu-spot"),
        (original("gpu", ON_DEMAND, need(CATEGORY, "In", "g", "m")), None),
        (original("gpu", ON_DEMAND, need(INSTANCE_TYPE, "In", SMALL)), None),
    ],
)
def test_there_is_none_where_it_could_pass_a_limit_or_cost_more(nodepool, why):
    cluster = gpu_cluster((SMALL, 1))
    cluster.apply(nodepool)
    notes = [note for note in syncing(cluster, overflow=True)().notes if "no overflow" in note]
    assert overflow_of(cluster) is None
    assert [why in note for note in notes] == ([True] if why else [])


def test_without_consolidate_it_is_retired_follows_its_original_and_goes_once_empty():
    cluster, _ = overflowed()
    sync = syncing(cluster)
    cluster.store.patch("NodePool", "gpu", {"spec": {"disruption": at_a_time("0")}})
    cluster.run(100, sync)
    spec = overflow_of(cluster)["spec"]
    assert (spec["limits"], spec["disruption"]["budgets"][0]) == ({"cpu": "0"}, {"nodes": "0"})
    assert (len(cluster.nodes()), cluster.evictions) == (2, [])

    cluster.store.patch("NodePool", "gpu", {"spec": {"disruption": at_a_time("100%")}})
    cluster.clock.advance(100_000)
    cluster.run(200, sync)
    assert overflow_of(cluster) is None


def test_the_watchdog_closes_it_and_leaves_its_nodes_to_karpenter_and_sync_reopens_it():
    cluster, process = overflowed()
    cluster.run(120, Watchdog(cluster.api, 90, cluster.stopwatch).look)
    spec = overflow_of(cluster)["spec"]
    assert spec["limits"] == {"cpu": "8"}
    assert NO_CONSOLIDATION not in spec["disruption"]["budgets"]
    process()
    assert "limits" not in overflow_of(cluster)["spec"]
