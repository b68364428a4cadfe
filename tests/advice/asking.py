"""Clusters that have never had zonal-ri, and the commands that look at them."""

from harness.clusters import node, pod
from harness.objects import GPU, ON_DEMAND, TAINT, need, nodepool
from harness.standin import exporting
from harness.standin.scenes import CATEGORY, cluster_with
from harness.world import G5, A, B

G4DN = 0.526
POOL = f"{A}/{G5}/linux-unix/default"
ASG = "aws:autoscaling:groupName"


def untouched(*manifests, slots=1, **spec):
    """Its GPU NodePool is not opted in, and only launches in the zone that it happens to try first."""
    gpus = nodepool("gpu", ON_DEMAND, need(CATEGORY, "In", "g"), taints=[TAINT], **spec)
    cluster = cluster_with(gpus, *manifests, startup_seconds=10)
    if slots:
        cluster.reserve(G5, A, slots)
    cluster.clock.advance(3600)
    return cluster


def paid_node(name, cpu="2", **fields):
    fields = {"app": name, "tolerations": [TAINT]} | fields
    return [
        node(name, "g4dn.xlarge", B, nodepool="gpu", taints=[TAINT]),
        pod(f"on-{name}", name, cpu, "8Gi", {GPU: 1}, **fields),
    ]


def launch(cluster, count, instance_type, zone, **tags):
    return [cluster.cloud.launch(instance_type, zone, "on-demand", tags) for _ in range(count)]


def files_of(cluster, *, kubectl=True):
    documents = [*exporting.of_ec2(cluster), *exporting.of_the_catalog(cluster)]
    documents += exporting.of_kubectl(cluster) if kubectl else []
    return documents, "--at", cluster.clock().isoformat()
