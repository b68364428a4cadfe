"""The fences in `render`, `sync` and refill, and the summary of their notes."""

import pytest

from harness.clusters import node, pod
from harness.objects import OPT_IN, catalog, node_class, original, types
from harness.standin.scenes import budget, cluster_with, general, gpu
from harness.world import G5, POOL, A, B
from tests.karpenter.refilling import G4DN, Refilling, gpu_node, paid_gpus
from zonal_ri.kube.ours import POOL as POOL_ANNOTATION

RENDER = ("karpenter", "render", "--cluster", "prod", "-o", "json")


def fenced(globs):
    return OPT_IN | {"annotations": {"zonal-ri/pools": globs}}


def pools_of(result):
    return sorted(each["metadata"]["annotations"][POOL_ANNOTATION] for each in result.json["items"])


@pytest.mark.parametrize("globs", [f"{A}/*", f"*/p5.*, {POOL}"])
def test_only_the_annotations_pools_get_a_nodepool(world, cli, globs):
    for zone in (A, B):
        world.ec2.buy(G5, zone, 1)
    result = cli(*RENDER, catalog(), world.exports(), [original(metadata=fenced(globs)), node_class()])
    assert pools_of(result) == [POOL]
    assert f"{POOL.replace(A, B)} is held back from NodePool gpu: its annotation zonal-ri/pools" in result.err


def test_many_warnings_of_a_kind_become_one_unless_asked_for(world, cli):
    for instance_type in (G5, "g6.xlarge", "m6a.large", "c5.xlarge"):
        world.ec2.buy(instance_type, A, 1)
    originals = [original(f"gpu-{n}", types(G5), weight=10 * n + 1) for n in range(5)]
    given = (*RENDER, catalog(), world.exports(), [*originals, node_class()])
    brief, whole = cli(*given), cli(*given, "--verbose")
    assert brief.json == whole.json
    assert (brief.err.count("is left out of"), whole.err.count("is left out of")) == (1, 15)
    assert "15 pairs do not match, in pools that no NodePool can fill (--verbose lists them)" in brief.err


def test_refill_moves_nothing_into_a_pool_that_the_annotation_leaves_out():
    nodepool = gpu(disruption=budget("100%"))
    nodepool["metadata"] |= fenced(f"{B}/*")
    cluster = paid_gpus(gpu_node("paid"), original=nodepool)
    cluster.run(300, Refilling(cluster))
    assert (cluster.bill(), cluster.evictions) == (G4DN, [])


@pytest.mark.parametrize(("min_fill", "bill"), [(0.1, 0), (0.5, 0.153)])
def test_refill_keeps_small_work_out_of_a_large_slot(min_fill, bill):
    nodepool = general(disruption=budget("100%"))
    cluster = cluster_with(nodepool, node("paid", "c6a.xlarge", B), pod("p", "paid", "3", "2Gi"))
    cluster.reserve("m5.4xlarge", A, 1)
    refilling = Refilling(cluster, min_fill=min_fill)
    cluster.run(300, refilling)
    assert cluster.bill() == bill
    assert any("--min-fill" in note for note in refilling.loop.outlook.notes) == bool(bill)
