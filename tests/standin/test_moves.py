"""Each way of moving a node's pods does here what it did on the real controller."""

import json

import pytest

from harness.clusters import apart, pod_budget
from harness.objects import daemonset, types
from harness.standin.memory import MemoryCluster
from harness.standin.scenes import budget, cluster_with, general, syncing
from harness.standin.view import HASH
from harness.world import DATA, A, needs_data
from zonal_ri.errors import KubernetesError
from zonal_ri.kube.labels import DO_NOT_DISRUPT, HOSTNAME, INSTANCE_TYPE, NODEPOOL, ZONE
from zonal_ri.kube.lease import Lease

ONLY_EMPTY = {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "0s"}


def one_paid_node(nodepool=None, **pod):
    cluster = cluster_with(nodepool or general())
    cluster.deploy("web", 20, "500m", "1Gi", **pod)
    cluster.run(90)
    (claim,) = cluster.api.list("NodeClaim")
    return cluster, claim


def annotate(cluster, kind, name, annotations):
    cluster.api.patch(kind, name, {"metadata": {"annotations": annotations}})


def set_hash(cluster, claim, value="other"):
    annotate(cluster, "NodeClaim", claim["metadata"]["name"], {HASH: value})


def survives(cluster, claim):
    return cluster.api.get("NodeClaim", claim["metadata"]["name"]) is not None


def own_claim(cluster, annotations):
    spec = general()["spec"]["template"]["spec"] | {"requirements": [types("m5.large")]}
    metadata = {"generateName": "ours-", "labels": {NODEPOOL: "default"}, "annotations": annotations}
    manifest = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": spec}
    return cluster.api.create(manifest)


def test_drift_launches_several_nodes_before_it_drains():
    cluster, claim = one_paid_node()
    cluster.reserve("m5.2xlarge", A, 4)
    sync = syncing(cluster)
    set_hash(cluster, claim)
    cluster.run(30, sync)
    assert (len(cluster.cloud.instances), cluster.evictions) == (3, [])
    assert [node.disrupted for node in cluster.nodes()] == [True]
    cluster.run(90, sync)
    assert (cluster.bill(), cluster.pending()) == (0, [])
    assert [each.reason for each in cluster.evictions] == ["Drifted"] * 20


def test_with_no_free_slot_drift_replaces_like_for_like():
    cluster, claim = one_paid_node()
    set_hash(cluster, claim)
    cluster.run(120)
    assert (survives(cluster, claim), cluster.bill()) == (False, 0.612)


@pytest.mark.parametrize(("seconds", "cancelled"), [(5, True), (30, False)])
def test_restoring_the_hash_cancels_drift_until_it_has_begun(seconds, cancelled):
    cluster, claim = one_paid_node()
    set_hash(cluster, claim)
    cluster.run(seconds)
    set_hash(cluster, claim, claim["metadata"]["annotations"][HASH])
    cluster.run(120)
    assert survives(cluster, claim) == cancelled


def test_a_replacement_with_no_capacity_leaves_the_node_as_it_was():
    cluster, claim = one_paid_node()
    cluster.reserve("m5.4xlarge", A, 1)
    cluster.no_capacity("m5.4xlarge", A)
    syncing(cluster)
    set_hash(cluster, claim)
    while not cluster.nodes()[0].disrupted:
        cluster.run(5)
    set_hash(cluster, claim, claim["metadata"]["annotations"][HASH])
    cluster.run(60)
    assert ([node.disrupted for node in cluster.nodes()], cluster.evictions) == ([False], [])


def test_a_budget_holds_drift_but_not_deletion():
    cluster, claim = one_paid_node(general(disruption=budget("0", reasons=["Drifted"])))
    set_hash(cluster, claim)
    cluster.run(120)
    assert cluster.evictions == []
    cluster.api.delete(cluster.api.list("NodeClaim")[0])
    cluster.run(20)
    assert len(cluster.pending()) == 20


@pytest.mark.parametrize("way", ["drift", "delete"])
@pytest.mark.parametrize("protection", ["annotation", "budget"])
@pytest.mark.parametrize("grace", [None, "1m"])
def test_only_a_termination_grace_period_removes_a_protected_pod(way, protection, grace):
    nodepool = general()
    if grace:
        nodepool["spec"]["template"]["spec"]["terminationGracePeriod"] = grace
    annotations = {DO_NOT_DISRUPT: "true"} if protection == "annotation" else {}
    cluster, claim = one_paid_node(nodepool, annotations=annotations)
    if protection == "budget":
        cluster.apply(pod_budget("web", 0))
    if way == "drift":
        set_hash(cluster, claim)
    else:
        cluster.api.delete(claim)
    cluster.run(130)
    assert [each.forced for each in cluster.evictions] == ([True] * 20 if grace else [])


def test_a_pod_budget_paces_a_drain():
    cluster, claim = one_paid_node()
    paced = pod_budget("web", 0)
    paced["spec"]["maxUnavailable"] = 5
    cluster.apply(paced)
    set_hash(cluster, claim)
    cluster.run(150)
    times = [each.time for each in cluster.evictions]
    assert [times.count(time) for time in sorted(set(times))] == [5, 5, 5, 5]


def test_a_created_node_is_removed_as_empty_unless_both_it_and_its_claim_say_otherwise():
    cluster = cluster_with(general(limits={"cpu": "0"}))
    claim = own_claim(cluster, {DO_NOT_DISRUPT: "true"})
    cluster.run(90)
    annotate(cluster, "NodeClaim", claim["metadata"]["name"], {DO_NOT_DISRUPT: None})
    cluster.run(90)
    (node,) = cluster.nodes()
    assert node.labels[INSTANCE_TYPE] == "m5.large"
    annotate(cluster, "Node", node.name, {DO_NOT_DISRUPT: None})
    cluster.run(60)
    assert (cluster.nodes(), cluster.cloud.instances) == ([], {})


def test_a_created_claim_with_no_capacity_is_deleted():
    cluster = cluster_with(general())
    for zone in cluster.catalog.zone_ids:
        cluster.no_capacity("m5.large", zone)
    claim = own_claim(cluster, {})
    cluster.run(15)
    assert not survives(cluster, claim)


def test_pods_spread_unless_they_are_steered():
    cluster = cluster_with(general(), daemonset())
    for _ in range(2):
        own_claim(cluster, {DO_NOT_DISRUPT: "true"})
    cluster.run(60)
    first, second = (node.name for node in cluster.nodes())
    cluster.deploy("free", 2, "100m", "100Mi")
    cluster.run(5)
    cluster.api.patch("Node", first, {"spec": {"taints": [{"key": "steer", "effect": "PreferNoSchedule"}]}})
    cluster.deploy("steered", 4, "100m", "100Mi")
    cluster.run(5)
    hosts = {
        app: {pod.node for pod in cluster.pods() if pod.owner == app} for app in ("agent", "free", "steered")
    }
    assert hosts == {"agent": {first, second}, "free": {first, second}, "steered": {second}}


@pytest.mark.parametrize("key", [HOSTNAME, ZONE])
def test_pods_that_must_be_apart_get_nodes_apart(key):
    spread = {"topologyKey": ZONE, "maxSkew": 1, "labelSelector": {"matchLabels": {"app": "web"}}}
    rule = {"affinity": apart()} if key == HOSTNAME else {"topologySpreadConstraints": [spread]}
    cluster = cluster_with(general())
    cluster.deploy("web", 2, "100m", "100Mi", **rule)
    cluster.run(200)
    assert (len({node.labels[key] for node in cluster.nodes()}), cluster.pending()) == (2, [])


def test_a_job_ends_and_its_node_goes():
    cluster = cluster_with(general(disruption=ONLY_EMPTY))
    cluster.job("batch", 3, 1, "1Gi", seconds=300)
    cluster.run(300)
    assert len(cluster.pods()) == 3
    cluster.run(120)
    assert (cluster.pods(), cluster.bill()) == ([], 0)


def test_a_stale_write_is_refused_and_a_lease_has_one_holder():
    cluster = cluster_with(general())
    stale = cluster.api.get("NodePool", "default")
    annotate(cluster, "NodePool", "default", {"a": "b"})
    with pytest.raises(KubernetesError) as refusal:
        cluster.api.update(stale)
    assert refusal.value.status == 409

    leases = [Lease(cluster.api, "moves", cluster.stopwatch) for _ in range(2)]
    for lease in leases:
        lease.contend()
    assert [lease.held for lease in leases] == [True, False]
    cluster.clock.advance(60)
    leases[1].contend()
    assert [lease.held for lease in leases] == [False, True]


@needs_data
def test_the_recorded_cluster_that_was_stuck_stays_stuck():
    cluster = MemoryCluster()
    cluster.apply(*json.loads((DATA / "karpenter/recorded/stuck/cluster.json").read_text())["items"])
    cluster.reserve("m5.2xlarge", A, 4)
    cluster.run(200, syncing(cluster))
    assert (cluster.bill(), cluster.evictions, len(cluster.pods())) == (1.224, [], 20)
