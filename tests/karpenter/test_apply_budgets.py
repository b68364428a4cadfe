"""The planner's budgets agree with those that our moves are held to."""

from collections import Counter

import pytest

from harness.standin.scenes import budget, cluster_with, general, gpu, syncing
from harness.world import G5, A
from zonal_ri.consolidation import Cluster, Settings, consolidate
from zonal_ri.consolidation.plan import Overrun
from zonal_ri.consolidation.search.problem import build_problem
from zonal_ri.kube.budgets import UNDERUTILIZED
from zonal_ri.kube.cluster import KINDS
from zonal_ri.kube.shared_budgets import SharedBudgets
from zonal_ri.launches.model import LaunchModel
from zonal_ri.ledger.supply import Supply


@pytest.mark.parametrize(("nodes", "allows"), [("1", 1), ("50%", 2)])
def test_an_original_and_its_generated_nodepool_share_one_budget(nodes, allows):
    memory = cluster_with(gpu(disruption=budget(nodes)))
    memory.reserve(G5, A, 2)
    sync = syncing(memory)
    memory.deploy("train", 4, 2, "8Gi", gpus=1)
    memory.run(90, sync)
    cluster = Cluster.of(memory.api.export(*KINDS))
    sizes = Counter(node.nodepool for node in cluster.nodes.values())
    assert list(sizes.values()) == [2, 2]

    launches = LaunchModel(memory.catalog, cluster.manifests)
    planners = build_problem(cluster, launches, Supply(memory.snapshot()), Settings(), memory.clock()).budgets
    shared = SharedBudgets(cluster.manifests.nodepools, cluster.nodes.values(), memory.clock())
    for name in sizes:
        assert planners.allows(name, sizes, UNDERUTILIZED) == shared.allows(name) == allows
    overruns = planners.overruns(sizes, sizes, UNDERUTILIZED)
    assert overruns == [Overrun("gpu", needs=4, allows=allows)]


def test_our_own_budget_on_a_generated_nodepool_does_not_bind_a_move(only_we_consolidate):
    memory = cluster_with(general(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}))
    memory.reserve("m5.xlarge", A, 1)
    sync = syncing(memory)
    memory.deploy("web", 2, "1500m", "1Gi")
    memory.run(60, sync)
    memory.scale("web", 1)
    memory.run(10, sync)
    # With its RI gone and sync stopped, the node is paid for, and its NodePool still has our budget of 0.
    cluster = Cluster.of(memory.api.export(*KINDS))
    (move,) = consolidate(cluster, memory.catalog, now=memory.clock()).moves
    assert cluster.nodes[move.remove[0]].nodepool.startswith("zonal-ri-")
    assert (len(move.pods), move.exceeds_budget) == (1, False)
