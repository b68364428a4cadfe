"""What must not hold up a refill."""

from dataclasses import replace
from datetime import timedelta

import pytest

from harness.clusters import node, pod
from harness.objects import ON_DEMAND, OPT_IN, nodepool
from harness.standin.scenes import budget, cluster_with, gpu, syncing
from harness.world import G5, A, B
from tests.karpenter.company import M5, Company
from tests.karpenter.refilling import Refilling, events, fleet, gpu_node, paid_gpus
from zonal_ri.accounting.claims import Claim
from zonal_ri.capacity.rooms import claim_id
from zonal_ri.karpenter.moves.loop import MoveLoop
from zonal_ri.karpenter.moves.settings import MoveSettings
from zonal_ri.karpenter.moves.steering import marks
from zonal_ri.kube.lease import MOVES, Lease


def test_new_replicas_are_not_taken_for_a_pod_that_was_just_moved():
    cluster = cluster_with(gpu(disruption=budget("100%")), startup_seconds=10)
    cluster.deploy("serve", 1, 2, "8Gi", gpus=1)
    cluster.run(60)
    cluster.reserve(G5, A, 1)
    refill = Refilling(cluster)
    cluster.run(120, refill)
    cluster.scale("serve", 3)
    cluster.run(90, refill)
    assert fleet(cluster) == {G5: 1, "g4dn.xlarge": 2}
    cluster.reserve(G5, A, 2)
    cluster.run(240, refill)
    assert (fleet(cluster), len(cluster.evictions)) == ({G5: 3}, 3)


def test_a_slot_that_our_own_claim_hid_is_filled_as_soon_as_that_is_released():
    cluster = paid_gpus(gpu_node("old"))
    snapshot = cluster.snapshot()
    (pool,) = snapshot.offerings
    ours = Claim(pool.pool_id, claim_id(cluster.name, "launched"), "token")
    claimed = replace(snapshot, offerings=(replace(pool, claimed=1, available=0),), claims=(ours,))
    syncing(cluster)
    cluster.run(10)
    settings = MoveSettings(cluster=cluster.name, settling_time=timedelta(0))
    loop = MoveLoop(cluster.seen, cluster.clock, settings, stopwatch=cluster.stopwatch)
    loop.step(cluster.catalog, claimed)
    assert events(cluster) == []
    loop.step(cluster.catalog, snapshot)
    assert events(cluster) == ["RefillStarted"]


def test_refill_undoes_an_apply_once_that_has_lost_its_lease():
    cluster = paid_gpus(gpu_node("old"))
    refill = Refilling(cluster)
    Lease(cluster.api, MOVES, cluster.stopwatch).contend()
    marks.change(cluster.api, "Node", "old", marks.closed)
    cluster.run(5, refill)
    assert refill.loop.outlook.notes[0].startswith("refill waits: consolidate --apply is running")
    assert marks.is_marked(cluster.api.get("Node", "old"))
    cluster.run(240, refill)
    assert (fleet(cluster), cluster.bill()) == ({G5: 1}, 0)


@pytest.mark.parametrize(("spare_vcpus", "bill", "evictions"), [(16, 0, 1), (12, 0.192, 1), (6, 0.612, 0)])
def test_a_node_may_overhang_an_allowance_that_covers_most_of_it(spare_vcpus, bill, evictions):
    wide = nodepool("default", ON_DEMAND, metadata=OPT_IN, disruption=budget("1"))
    cluster = cluster_with(wide, node("n", "c6a.4xlarge", B), pod("p", "n", "10", "8Gi"), startup_seconds=10)
    company = Company(cluster, lambda b: b.ri(spare_vcpus // 2, "m5.large"))
    cluster.run(700, company.refill)
    assert (company.bill(), len(cluster.evictions)) == (pytest.approx(bill), evictions)
    assert company.caps() == {M5: str(spare_vcpus)}
