"""`sync --consolidate` on the cluster in memory, and clusters with each kind of move to make."""

from functools import cache

from harness import objects
from harness.standin.memory import PRICES
from harness.standin.scenes import cluster_with, general, gpu, syncing
from harness.world import A
from tests.karpenter.refilling import Refilling
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.inputs.documents import exports
from zonal_ri.kube.labels import DO_NOT_DISRUPT, INSTANCE_TYPE

PROTECTED = {DO_NOT_DISRUPT: "true"}
SMALL, LARGE = "g5.2xlarge", "g5.12xlarge"


def consolidating(cluster, **settings):
    return Refilling(cluster, consolidates=True, cluster=cluster.name, **settings)


def at_a_time(nodes):
    return {"consolidateAfter": "0s", "budgets": [{"nodes": nodes}]}


def _one_by_one(cluster, sync, names, *shape, **rest):
    for name in names:
        cluster.deploy(name, 1, *shape, **rest)
        cluster.run(60, sync)


def half_empty_slots(nodes="1", slots=4):
    """Half-empty RI nodes, beside half as many paid nodes whose pod needs a whole one."""
    cluster = cluster_with(general(disruption=at_a_time(nodes)), tick=10, startup_seconds=10)
    cluster.reserve("m5.2xlarge", A, slots)
    sync = syncing(cluster)
    for number in range(slots):
        cluster.deploy(f"half-{number}", 2, "3500m", "1Gi")
        cluster.run(40, sync)
    _one_by_one(cluster, sync, [f"whole-{number}" for number in range(slots // 2)], 7, "1Gi")
    for number in range(slots):
        cluster.scale(f"half-{number}", 1)
    cluster.run(120, sync)
    assert (cluster.bill(), cluster.evictions) == (slots // 2 * 0.306, [])
    return cluster


def cheap_work_in_a_slot(nodes="1", **cheap):
    """The one slot has a pod that a c6a.large would hold, and a pod that needs such a slot is paid for."""
    cluster = cluster_with(general(disruption=at_a_time(nodes)), tick=10, startup_seconds=10)
    cluster.reserve("m5.2xlarge", A, 1)
    sync = syncing(cluster)
    _one_by_one(cluster, sync, ["cheap"], "1500m", "1Gi", **cheap)
    _one_by_one(cluster, sync, ["dear"], 7, "20Gi")
    assert cluster.bill() == 0.3456
    return cluster


def two_for_one(nodes="100%"):
    """One paid node that two smaller ones would beat. Karpenter replaces a node by one at most."""
    cluster = cluster_with(general(disruption=at_a_time(nodes)), tick=10, startup_seconds=10)
    cluster.deploy("busy", 1, 7, "1Gi")
    cluster.deploy("small", 1, "1500m", "1Gi")
    cluster.run(120)
    assert cluster.bill() == 0.612
    return cluster


@cache
def _gpu_catalog():
    return Catalog.from_exports(exports.of(objects.catalog(PRICES | {"g5.4xlarge": 1.624, LARGE: 5.672})))


def gpu_cluster(*slots):
    """`slots` are pairs of type and count. Its GPUs take a while to show on a new node."""
    cluster = cluster_with(gpu(disruption=at_a_time("100%")), catalog=_gpu_catalog(), startup_seconds=40)
    cluster.kubelets.device_seconds = 20
    for instance_type, count in slots:
        cluster.reserve(instance_type, A, count)
    return cluster


def type_under(cluster, app):
    nodes = {node.name: node for node in cluster.nodes()}
    return [nodes[pod.node].labels[INSTANCE_TYPE] for pod in cluster.pods() if pod.labels["app"] == app]


def marks_in(cluster):
    """The Nodes and NodeClaims with a taint or an annotation of ours."""
    found = []
    for each in cluster.api.list("Node") + cluster.api.list("NodeClaim"):
        keys = [
            *each["metadata"].get("annotations", {}),
            *(t["key"] for t in each["spec"].get("taints") or []),
        ]
        if any(key.startswith("zonal-ri/") or key == DO_NOT_DISRUPT for key in keys):
            found.append(each["metadata"]["name"])
    return found
