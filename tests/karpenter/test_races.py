"""What it costs when a slot that was offered goes to someone else."""

from datetime import timedelta

import pytest

from harness.clusters import pod
from harness.objects import GPU, TAINT
from harness.standin.memory import MemoryCluster
from harness.standin.scenes import cluster_with, syncing
from harness.world import G5, A
from tests.karpenter.contending import P5, caps, one_pass, outsider, team, train
from tests.karpenter.refilling import G4DN, fleet
from zonal_ri.karpenter.moves.steering import marks
from zonal_ri.karpenter.sync import Syncer
from zonal_ri.kube.labels import DO_NOT_DISRUPT, NODEPOOL
from zonal_ri.kube.ours import GENERATED, POOL


def test_of_two_nodepools_that_race_for_a_slot_one_is_called_off():
    cluster = cluster_with(team("blue"), team("green"))
    cluster.reserve(P5, A, 1)
    sync = syncing(cluster)
    train(cluster, "blue")
    train(cluster, "green")
    cluster.run(200, sync)
    assert (cluster.bill(), cluster.evictions, cluster.pending()) == (G4DN, [], [])


def test_eight_pods_that_race_for_four_slots_are_not_evicted():
    cluster = cluster_with(team("blue", G5, "g4dn.xlarge"), team("green", G5, "g4dn.xlarge"))
    cluster.reserve(G5, A, 4)
    sync = syncing(cluster)
    train(cluster, "blue", 4)
    train(cluster, "green", 4)
    cluster.run(200, sync)
    assert (fleet(cluster), cluster.evictions) == ({G5: 4, "g4dn.xlarge": 4}, [])


@pytest.mark.parametrize("alone", ["blue", "green"])
def test_a_lone_job_in_either_nodepool_gets_every_slot(alone):
    cluster = cluster_with(team("blue", G5, "g4dn.xlarge"), team("green", G5, "g4dn.xlarge"))
    cluster.reserve(G5, A, 8)
    sync = syncing(cluster)
    train(cluster, alone, 8)
    cluster.run(60, sync)
    assert (fleet(cluster), cluster.bill()) == ({G5: 8}, 0)


def test_of_two_clusters_that_race_for_a_slot_one_gives_way():
    first = cluster_with(team("blue"))
    second = cluster_with(team("blue"), beside=first, name="staging")
    first.reserve(P5, A, 1)
    syncs = [syncing(first), syncing(second)]
    train(first, "blue")
    train(second, "blue")
    MemoryCluster.run_together([first, second], 200, lambda: [sync() for sync in syncs])
    assert (first.bill(), first.evictions, second.evictions) == (G4DN, [], [])
    assert fleet(first) + fleet(second) == {P5: 1, "g4dn.xlarge": 1}


def test_a_launch_whose_slot_an_outsider_takes_is_called_off():
    cluster = cluster_with(team("blue"))
    cluster.reserve(P5, A, 1)
    sync = syncing(cluster)
    train(cluster, "blue")
    cluster.run(20, sync)
    assert cluster.cloud.on_demand() == {(P5, A): 1}
    outsider(cluster, P5)
    cluster.run(120, sync)
    assert (cluster.bill(), cluster.evictions, cluster.pending()) == (G4DN, [], [])


def test_a_launch_is_kept_if_the_original_has_nothing_cheaper():
    cluster = cluster_with(team("blue", P5))
    cluster.reserve(P5, A, 1)
    sync = syncing(cluster)
    train(cluster, "blue")
    cluster.run(20, sync)
    (launched,) = cluster.api.list("NodeClaim")
    outsider(cluster, P5)
    cluster.run(120, sync)
    assert [claim["metadata"]["uid"] for claim in cluster.api.list("NodeClaim")] == [
        launched["metadata"]["uid"]
    ]


def test_the_slot_goes_to_the_launch_that_has_nothing_cheaper():
    cluster = cluster_with(team("blue"), team("green"))
    cluster.reserve(P5, A, 1)
    sync = syncing(cluster)
    train(cluster, "blue")
    cluster.deploy("green", 1, 2, "8Gi", gpus=8, nodeSelector={"team": "green"})
    cluster.run(200, sync)
    assert (cluster.bill(), cluster.pending()) == (G4DN, [])


def test_a_launch_on_which_a_pod_has_landed_is_kept_and_reported_as_paid_for():
    cluster, _ = a_launch_that_loses_its_slot()
    while not cluster.nodes():
        cluster.run(5)
    cluster.api.patch(
        "Node", cluster.nodes()[0].name, {"spec": {"taints": [{"key": "starting", "effect": "NoSchedule"}]}}
    )
    cluster.apply(pod("early", cluster.nodes()[0].name, "1", "1Gi"))
    syncer = Syncer(cluster.seen, cluster.clock, timedelta(0), dry_run=False)
    for _ in range(2):
        syncer.sync(cluster.name, cluster.catalog, cluster.snapshot, overlays=False)
    assert [each.hourly_cost for each in syncer.survey.paid_for()] == [55.04]
    (claim,) = cluster.api.list("NodeClaim")
    assert "Initialized" not in str(claim["status"])
    assert "deletionTimestamp" not in claim["metadata"]


def test_a_dry_run_names_the_launch_and_leaves_it():
    cluster, _ = a_launch_that_loses_its_slot()
    syncer = Syncer(cluster.seen, cluster.clock, timedelta(0), dry_run=True)
    report = syncer.sync(cluster.name, cluster.catalog, cluster.snapshot, overlays=False)
    assert [change.calls_off_a_launch for change in report.changes] == [False, True]
    assert "deletionTimestamp" not in cluster.api.list("NodeClaim")[0]["metadata"]


def test_no_launch_is_called_off_under_a_mistyped_cluster_name():
    cluster = cluster_with(team("blue", G5, "g4dn.xlarge"), startup_seconds=60)
    cluster.reserve(G5, A, 8)
    cluster.name = "pord"
    sync = syncing(cluster)
    train(cluster, "blue", 8)
    cluster.run(120, sync)
    assert fleet(cluster) == {G5: 8}


def a_launch_that_loses_its_slot():
    cluster = cluster_with(team("blue"))
    cluster.reserve(P5, A, 1)
    sync = syncing(cluster)
    train(cluster, "blue")
    cluster.run(20, sync)
    outsider(cluster, P5)
    (claim,) = cluster.api.list("NodeClaim")
    return cluster, claim["metadata"]


def is_called_off(cluster):
    one_pass(cluster)
    return "deletionTimestamp" in cluster.api.list("NodeClaim")[0]["metadata"]


@pytest.mark.parametrize(
    ("metadata", "called_off"),
    [
        ({}, True),
        ({"ownerReferences": None}, False),  # made by hand, so nothing would make another
        ({"labels": {"karpenter.sh/capacity-type": "reserved"}}, False),
        ({"annotations": {marks.LAUNCHED: "true"}}, False),
    ],
)
def test_only_karpenters_own_paid_launches_are_called_off(metadata, called_off):
    cluster, claim = a_launch_that_loses_its_slot()
    cluster.api.patch("NodeClaim", claim["name"], {"metadata": metadata})
    assert is_called_off(cluster) == called_off


@pytest.mark.parametrize(
    ("taints", "gpus", "called_off"),
    [
        ([], 8, False),
        ([], 0, True),
        ([{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}], 8, True),
    ],
)
def test_a_launch_is_kept_once_a_pod_could_land_at_any_moment(taints, gpus, called_off):
    cluster, _ = a_launch_that_loses_its_slot()
    while not cluster.nodes():
        cluster.run(5)
    starting = cluster.api.patch("Node", cluster.nodes()[0].name, {"spec": {"taints": [TAINT, *taints]}})
    starting["status"]["allocatable"][GPU] = str(gpus)
    cluster.api.update_status(starting)
    assert cluster.pending()
    assert is_called_off(cluster) == called_off


def test_a_launch_is_kept_if_its_cap_cannot_be_lowered():
    cluster, claim = a_launch_that_loses_its_slot()
    cluster.api.patch("NodePool", claim["labels"][NODEPOOL], {"metadata": {"labels": {GENERATED: None}}})
    assert not is_called_off(cluster)


@pytest.mark.parametrize("pool_id", ["", "odd", "any-zone/"])
def test_an_edited_pool_annotation_stops_nothing(pool_id):
    cluster, claim = a_launch_that_loses_its_slot()
    cluster.cloud.reservations.clear()
    cluster.api.patch("NodePool", claim["labels"][NODEPOOL], {"metadata": {"annotations": {POOL: pool_id}}})
    assert (list(one_pass(cluster)[0].paid_for()), caps(cluster)) == ([], [0])


def test_a_node_that_cannot_be_drained_keeps_its_slot():
    cluster = cluster_with(team("blue"))
    cluster.reserve(P5, A, 1)
    sync = syncing(cluster)
    cluster.deploy("job", 1, 2, "8Gi", gpus=1, annotations={DO_NOT_DISRUPT: "true"})
    cluster.run(60, sync)
    cluster.api.delete(cluster.api.list("NodeClaim")[0])
    cluster.run(420, sync)
    train(cluster, "blue")
    cluster.run(120, sync)
    paid_for = [each.hourly_cost for each in one_pass(cluster)[0].paid_for()]
    assert (caps(cluster), sum(paid_for)) == ([0], cluster.cloud.paid()[P5, A] * 55.04)
