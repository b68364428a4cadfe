"""The generated NodePools keep within their original's limits and budgets."""

from collections import Counter

import pytest

from harness.objects import GPU
from harness.standin.scenes import budget, cluster_with, gpu, syncing
from harness.world import G5, A, B
from tests.karpenter.contending import caps, edit_the_template, one_pass
from tests.karpenter.refilling import Refilling, fleet, gpu_node, paid_gpus
from zonal_ri.karpenter.moves.mover import Mover
from zonal_ri.kube.labels import DO_NOT_DISRUPT, HASH, NODEPOOL


def test_our_nodepools_together_keep_within_the_originals_limit():
    cluster = cluster_with(gpu(limits={GPU: 2}))
    cluster.reserve(G5, A, 2)
    cluster.reserve(G5, B, 2)
    _, notes = one_pass(cluster)
    assert caps(cluster) == [0, 8]
    assert "it can still launch up to that limit itself" in notes
    cluster.deploy("train", 10, 2, "8Gi", gpus=1)
    cluster.run(200, syncing(cluster))
    assert (fleet(cluster), cluster.evictions) == ({G5: 2, "g4dn.xlarge": 2}, [])


def test_the_originals_own_nodes_leave_ours_less():
    cluster = paid_gpus(gpu_node("a"), gpu_node("b"), slots=4, original=gpu(limits={GPU: 3}))
    one_pass(cluster)
    assert caps(cluster) == [4]


def test_refill_moves_nodes_of_an_original_that_is_at_its_limit():
    full = gpu(limits={GPU: 2}, disruption=budget("1"))
    cluster = paid_gpus(gpu_node("a"), gpu_node("b"), slots=4, original=full)
    cluster.run(400, Refilling(cluster))
    assert (fleet(cluster), len(cluster.evictions), caps(cluster)) == ({G5: 2}, 2, [8])


def test_no_room_is_made_under_a_limit_that_a_pending_pod_is_waiting_for():
    cluster = paid_gpus(gpu_node("a"), slots=4, original=gpu(limits={GPU: 1}, disruption=budget("1")))
    cluster.deploy("more", 3, 2, "8Gi", gpus=1)
    cluster.run(5)
    cluster.run(300, Refilling(cluster))
    assert fleet(cluster) == {"g4dn.xlarge": 1}


def test_a_cap_that_was_raised_for_a_move_that_fails_falls_again(monkeypatch):
    monkeypatch.setattr(Mover, "drift", lambda *_: False)
    cluster = paid_gpus(gpu_node("a"), slots=4, original=gpu(limits={GPU: 1}, disruption=budget("1")))
    refill = Refilling(cluster)
    seen = []
    for _ in range(60):
        cluster.run(5, refill)
        seen += caps(cluster)
    assert (max(seen), set(seen[10:])) == (4, {0})


def most_at_once(cluster, seconds, each):
    most = 0
    for _ in range(seconds // cluster.tick):
        cluster.run(cluster.tick, each)
        most = max(most, sum(each.disrupted for each in cluster.nodes()))
    return most


def spread_over_three_nodepools(disruption):
    cluster = cluster_with(gpu(disruption=disruption), startup_seconds=10)
    cluster.reserve(G5, A, 2)
    cluster.reserve(G5, B, 2)
    sync = syncing(cluster)
    cluster.deploy("train", 6, 2, "8Gi", gpus=1)
    cluster.run(60, sync)
    assert len({each.labels[NODEPOOL] for each in cluster.nodes()}) == 3
    return cluster, sync


@pytest.mark.parametrize(("nodes", "most"), [("1", 1), ("10%", 1), ("3", 3), ("50%", 3)])
def test_an_edited_template_drifts_every_node_within_the_one_budget(nodes, most):
    cluster, sync = spread_over_three_nodepools(budget(nodes))
    edit_the_template(cluster)
    assert most_at_once(cluster, 700, sync) == most
    assert Counter(each.labels.get("image") for each in cluster.nodes()) == {"new": 6}


def test_nodes_that_drifted_during_a_freeze_keep_to_the_budget_when_it_ends():
    cluster, sync = spread_over_three_nodepools(budget("1") | {"budgets": [{"nodes": "1"}, {"nodes": "0"}]})
    edit_the_template(cluster)
    assert most_at_once(cluster, 200, sync) == 0
    cluster.api.patch("NodePool", "gpu", {"spec": {"disruption": budget("1")}})
    assert most_at_once(cluster, 100, sync) == 1


def test_a_node_that_is_not_ready_takes_no_more_of_the_budget_than_it_would_without_us():
    cluster, sync = spread_over_three_nodepools(budget("2"))
    broken, neighbour = [each for each in cluster.nodes() if "-1a-" in each.labels[NODEPOOL]]
    cluster.api.update_status(
        broken.manifest | {"status": broken.status | {"conditions": [{"type": "Ready", "status": "False"}]}}
    )
    cluster.api.patch(
        "NodeClaim",
        neighbour.manifest["metadata"]["ownerReferences"][0]["name"],
        {"metadata": {"annotations": {HASH: "x"}}},
    )
    cluster.run(120, sync)
    assert [each.node for each in cluster.evictions] == [neighbour.name]


@pytest.mark.parametrize("stuck_in", ["gpu", "zonal-ri-"])
def test_a_node_that_cannot_drift_does_not_hold_up_the_other_nodepools(stuck_in):
    cluster, sync = spread_over_three_nodepools(budget("1"))
    stuck = next(each for each in cluster.nodes() if each.labels[NODEPOOL].startswith(stuck_in))
    cluster.api.patch("Node", stuck.name, {"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}})
    edit_the_template(cluster)
    assert most_at_once(cluster, 1000, sync) == 1
    assert [each.name for each in cluster.nodes() if "image" not in each.labels] == [stuck.name]
