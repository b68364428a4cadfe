"""`sync --refill` on the cluster in memory, and clusters for it to refill."""

from collections import Counter
from datetime import timedelta

from harness.clusters import node, pod
from harness.objects import GPU, TAINT
from harness.standin.scenes import budget, cluster_with, gpu, syncing
from harness.world import G5, A
from zonal_ri.karpenter.moves.loop import MoveLoop
from zonal_ri.karpenter.moves.settings import MoveSettings
from zonal_ri.kube.labels import INSTANCE_TYPE
from zonal_ri.kube.ours import REFILL

G4DN = 0.526
AT_ONCE = timedelta(0)


class Refilling:
    """`sync --refill`, as one process. Making another is a restart."""

    def __init__(self, cluster, /, **settings):
        self.cluster = cluster
        self.sync = syncing(cluster, overflow=settings.get("consolidates", False))
        settings = MoveSettings(**{"settling_time": AT_ONCE} | settings)
        self.loop = MoveLoop(cluster.seen, cluster.clock, settings, stopwatch=cluster.stopwatch)

    def __call__(self, snapshot=None):
        self.sync(self.loop.requests)
        self.loop.step(self.cluster.catalog, snapshot or self.cluster.snapshot())


def gpu_node(name, zone=A, capacity_type="on-demand", **pod_fields):
    return [
        node(name, "g4dn.xlarge", zone, capacity_type, nodepool="gpu", taints=[TAINT]),
        pod(f"on-{name}", name, "2", "8Gi", {GPU: 1}, **{"app": name, "tolerations": [TAINT]} | pod_fields),
    ]


def paid_gpus(*nodes, slots=1, original=None):
    """Paid GPU nodes beside idle slots."""
    manifests = [manifest for each in nodes for manifest in each]
    cluster = cluster_with(original or gpu(disruption=budget("100%")), *manifests, startup_seconds=10)
    cluster.reserve(G5, A, slots)
    cluster.run(15)
    return cluster


def with_grace_period(original):
    original["spec"]["template"]["spec"]["terminationGracePeriod"] = "30s"
    return original


def marked(cluster):
    claims = cluster.api.list("NodeClaim")
    return [claim["metadata"]["name"] for claim in claims if REFILL in claim["metadata"]["annotations"]]


def events(cluster):
    return [event["reason"] for event in cluster.api.list("Event")]


def fleet(cluster):
    return Counter(each.labels[INSTANCE_TYPE] for each in cluster.nodes())
