"""The stand-in arrives at the bills that were seen on the real controller, the bad ones included."""

from collections import Counter

import pytest

from harness.standin.scenes import budget, cluster_with, general, gpu, syncing
from harness.standin.view import HASH
from harness.world import G5, A
from zonal_ri.capacity.races import Verdicts
from zonal_ri.karpenter import render, turns
from zonal_ri.kube.labels import INSTANCE_TYPE, NODEPOOL


def fleet(cluster):
    return Counter(node.labels[INSTANCE_TYPE] for node in cluster.nodes())


def gpu_cluster(*nodepools, **settings):
    cluster = cluster_with(*nodepools or [gpu(disruption=budget("100%"))], **settings)
    cluster.reserve(G5, A, 4)
    return cluster


@pytest.mark.parametrize(("with_us", "bill"), [(False, 3.156), (True, 1.052)])
def test_six_gpu_pods_on_four_slots(with_us, bill):
    cluster = gpu_cluster()
    sync = syncing(cluster) if with_us else None
    cluster.deploy("train", 6, 2, "8Gi", gpus=1)
    cluster.run(200, sync)
    assert (cluster.bill(), cluster.pending(), cluster.evictions) == (bill, [], [])


def test_a_burst_does_not_overshoot_the_slots():
    cluster = gpu_cluster()
    sync = syncing(cluster)
    cluster.deploy("train", 30, 2, "8Gi", gpus=1)
    cluster.run(100, sync)
    assert fleet(cluster) == {G5: 4, "g4dn.xlarge": 26}


def test_with_no_capacity_in_the_zone_the_pods_run_elsewhere():
    cluster = gpu_cluster()
    cluster.no_capacity(G5, A)
    sync = syncing(cluster)
    cluster.deploy("train", 6, 2, "8Gi", gpus=1)
    cluster.run(120, sync)
    assert (fleet(cluster), cluster.pending()) == ({"g4dn.xlarge": 6}, [])


@pytest.mark.parametrize(
    ("policy", "bills", "idle"),
    [
        ("without us", [1.224, 0.612], 4),
        ("no budget", [1.224, 1.224], 4),
        ("no budget, overlays", [1.224, 1.224], 4),
        ("budget", [0, 0], 0),
    ],
)
def test_scaling_down(policy, bills, idle, monkeypatch):
    if policy.startswith("no budget"):
        monkeypatch.setattr(render, "protected", lambda nodepool: nodepool)
    cluster = cluster_with(general())
    cluster.reserve("m5.2xlarge", A, 4)
    # The large node starts first and takes 56 pods. That leaves the 44 that the real run evicted.
    cluster.kubelets.startup_seconds_of["m5.2xlarge"] = 40
    sync = None if policy == "without us" else syncing(cluster, overlays="overlays" in policy)
    cluster.deploy("web", 100, "500m", "1Gi")
    cluster.run(65, sync)
    if sync:
        assert fleet(cluster) == {"m5.2xlarge": 4, "c6a.8xlarge": 1}

    for replicas, bill in zip((50, 20), bills, strict=True):
        cluster.scale("web", replicas)
        cluster.run(400, sync)
        assert (cluster.bill(), cluster.pending()) == (bill, [])
        if replicas == 50:
            assert cluster.cloud.idle().total() == idle


def test_slots_stay_idle_beside_paid_nodes():
    cluster = gpu_cluster()
    sync = syncing(cluster)
    for name, replicas in (("stays", 2), ("ends", 2), ("late", 2)):
        cluster.deploy(name, replicas, 2, "8Gi", gpus=1)
        cluster.run(70, sync)
    cluster.scale("ends", 0)
    cluster.run(400, sync)
    assert (cluster.bill(), cluster.cloud.idle().total()) == (1.052, 2)


@pytest.mark.parametrize(("with_us", "bill"), [(False, 0.051), (True, 0.306)])
def test_a_free_slot_blocks_a_cheaper_replacement(with_us, bill):
    cluster = cluster_with(general())
    cluster.deploy("web", 12, "500m", "1Gi")
    cluster.run(70)
    assert fleet(cluster) == {"c6a.2xlarge": 1}
    cluster.reserve("m5.4xlarge", A, 1)
    sync = syncing(cluster) if with_us else None
    cluster.scale("web", 1)
    cluster.run(300, sync)
    assert round(cluster.bill(), 3) == bill


# Nodes took 8 s to start in the real run. With slower ones the moves overlap, and no fifth node may go.
@pytest.mark.parametrize(("startup_seconds", "at_once"), [(8, "10%"), (60, "10%"), (60, "100%")])
def test_two_nodepools_that_share_a_pool_overshoot_it_in_one_burst(startup_seconds, at_once, monkeypatch):
    monkeypatch.setattr(Verdicts, "judge", lambda *_: None)  # no launch was called off in the real run
    teams = ("blue", "green")
    nodepools = [gpu(team, labels={"team": team}, disruption=budget(at_once)) for team in teams]
    cluster = gpu_cluster(*nodepools, startup_seconds=startup_seconds)
    sync = syncing(cluster)
    for team in teams:
        cluster.deploy(team, 4, 2, "8Gi", gpus=1, nodeSelector={"team": team})
    cluster.run(startup_seconds + 30, sync)
    assert fleet(cluster) == {G5: 8}
    cluster.run(200 + 4 * startup_seconds, sync)
    assert (fleet(cluster), len(cluster.evictions)) == ({G5: 4, "g4dn.xlarge": 4}, 4)


def test_a_budget_of_one_lets_two_nodes_drift_at_once(monkeypatch):
    monkeypatch.setattr(turns, "sets_a_pace", lambda _: False)  # no turns were taken in the real run
    cluster = gpu_cluster(gpu(disruption=budget("1")))
    sync = syncing(cluster)
    cluster.deploy("train", 6, 2, "8Gi", gpus=1)
    cluster.run(90, sync)
    for claim in cluster.api.list("NodeClaim"):
        cluster.api.patch("NodeClaim", claim["metadata"]["name"], {"metadata": {"annotations": {HASH: "x"}}})
    seen = set()
    for _ in range(40):
        cluster.run(5, sync)
        disrupted = Counter(node.labels[NODEPOOL] for node in cluster.nodes() if node.disrupted)
        seen.add(tuple(disrupted.values()))
    assert seen - {(), (1,)} == {(1, 1)}
