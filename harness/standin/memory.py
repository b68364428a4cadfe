"""A whole cluster in memory, on a clock that moves only in `run`.

cluster = MemoryCluster()
cluster.apply(node_class(), nodepool("default", ON_DEMAND, metadata=OPT_IN))
cluster.reserve("m5.2xlarge", "us-east-1a", 4)
cluster.deploy("web", 20, "500m", "1Gi")
syncer = Syncer(cluster.seen, cluster.clock, timedelta(minutes=1), dry_run=False)
cluster.run(300, lambda: syncer.sync(cluster.name, cluster.catalog, cluster.snapshot, overlays=False))
"""

from datetime import UTC, datetime, timedelta
from functools import cache
from typing import NamedTuple

from harness import objects
from harness.standin.api import Client, Store
from harness.standin.cloud import Cloud, Instance, Reservation
from harness.standin.karpenter import Karpenter
from harness.standin.kubelets import Kubelets
from harness.standin.pods import Pod
from harness.standin.scheduler import schedule
from harness.standin.view import (
    FINALIZER,
    HASH,
    HASH_VERSION,
    INITIALIZED,
    REGISTERED,
    Reader,
    Record,
    reference_to,
)
from harness.standin.workloads import Workload, Workloads
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.inputs.documents import exports
from zonal_ri.kube.labels import CAPACITY_TYPE, INSTANCE_TYPE, NODEPOOL, ZONE
from zonal_ri.kube.state import ClusterState
from zonal_ri.sandbox.clock import ManualClock

START = datetime(2026, 7, 1, tzinfo=UTC)

# Linux list prices in us-east-1. Within these families, the price is in proportion to the size.
_PRICE_OF_LARGE = {"c6a": 0.0765, "m5": 0.096, "m6a": 0.0864, "r6a": 0.1134}
_SIZES = {"large": 1, "xlarge": 2, "2xlarge": 4, "4xlarge": 8, "8xlarge": 16}
PRICES = {
    f"{family}.{size}": round(price * multiple, 4)
    for family, price in _PRICE_OF_LARGE.items()
    for size, multiple in _SIZES.items()
} | {
    "c7a.medium": 0.05132,
    "g4dn.xlarge": 0.526,
    "g5.xlarge": 1.006,
    "g5.2xlarge": 1.212,
    "g6.xlarge": 0.8048,
    "p5.48xlarge": 55.04,
}

_WATCHED_KINDS = (
    "DaemonSet",
    "EC2NodeClass",
    "Node",
    "NodeClaim",
    "NodeOverlay",
    "NodePool",
    "Pod",
    "PodDisruptionBudget",
)
_LONGEST_REST = timedelta(seconds=30)  # of the controllers, while nothing changes


@cache
def small_catalog():
    """`PRICES`, in us-east-1a and us-east-1b, with no Spot."""
    return Catalog.from_exports(exports.of(objects.catalog(PRICES)))


class Eviction(NamedTuple):
    time: datetime
    pod: str
    node: str | None
    replica: str  # the same for a pod and those that replace it
    reason: str | None  # Karpenter's, if it was disrupting the node: Drifted or Underutilized
    forced: bool  # deleted outright, as at the end of a terminationGracePeriod


class MemoryCluster:
    def __init__(self, catalog=None, *, tick=5, startup_seconds=30, start=START, name="prod", beside=None):
        """`beside` is another cluster, whose account and clock this one shares."""
        self.name = name
        self.catalog = catalog or small_catalog()
        self.clock = beside.clock if beside else ManualClock(start)
        self.tick = tick
        self.evictions = []
        self.store = Store(self.clock, self._note_eviction)
        self.api = Client(self.store)
        self.seen = ClusterState(self.api)  # for the code under test
        self.cloud = beside.cloud if beside else Cloud(self.catalog, self.clock)
        self.snapshot = self.cloud.snapshot
        self.bill = self.cloud.bill
        self.kubelets = Kubelets(self.store, self.cloud, startup_seconds)
        self.workloads = Workloads(self.store)
        self.karpenter = Karpenter(self.store, self.cloud, self.catalog, self.clock, self.name)
        self._start = start
        self._reader = Reader(self.store)
        self._read = {}
        self._stepped_in = None  # the state that the last step began with
        self._stepped_at = start
        self._scheduled_in = None

    def stopwatch(self):
        return (self.clock() - self._start).total_seconds()

    def reserve(self, instance_type, zone, slots, end=None):
        """`end` is a time, or a timedelta from now."""
        if isinstance(end, timedelta):
            end = self.clock() + end
        self.cloud.reservations.append(Reservation(instance_type, zone, slots, end))

    def no_capacity(self, instance_type, zone):
        """Until it is taken out of `cloud.sold_out`."""
        self.cloud.sold_out.add((instance_type, zone))

    def apply(self, *manifests):
        """Creates objects, or merges them into those that exist.

        Given Nodes and Pods come alive: a Node gets an instance and, if a NodePool's, a NodeClaim, and a pod
        with a controller is replaced when it is evicted.
        """
        nodes = []
        for manifest in manifests:
            kind = manifest["kind"]
            metadata = manifest["metadata"]
            if "name" in metadata and self.store.get(kind, metadata["name"], metadata.get("namespace")):
                self.store.patch(kind, metadata["name"], manifest, metadata.get("namespace"))
            elif kind == "Node":
                nodes.append(manifest)
            elif kind == "Pod":
                self.workloads.adopt(self.store.create(manifest))
            else:
                self.store.create(manifest)
        for node in nodes:
            self._adopt_node(node)

    def deploy(self, name, replicas, cpu, memory, *, gpus=0, annotations=None, **pod_spec):
        """Its pods are labelled `app: NAME`. With `gpus`, they tolerate the usual taint of GPU nodes."""
        requests = {"cpu": str(cpu), "memory": memory}
        if gpus:
            requests[objects.GPU] = str(gpus)
            pod_spec.setdefault("tolerations", [{"key": objects.GPU, "operator": "Exists"}])
        spec = {"containers": [{"name": "c", "image": "i", "resources": {"requests": requests}}], **pod_spec}
        metadata = {"namespace": "default", "labels": {"app": name}, "annotations": annotations or {}}
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": True}
        self.workloads.by_name[name] = Workload(owner, metadata, spec, replicas)
        self._stepped_in = None

    def job(self, name, pods, cpu, memory, *, seconds, **rest):
        """Each pod must run for `seconds` without a break."""
        self.deploy(name, pods, cpu, memory, **rest)
        job = self.workloads.by_name[name]
        job.owner |= {"apiVersion": "batch/v1", "kind": "Job"}
        job.run_time = timedelta(seconds=seconds)

    def scale(self, name, replicas):
        self.workloads.by_name[name].replicas = replicas
        self._stepped_in = None

    def pending(self):
        return [pod.name for pod in self.pods() if not pod.node]

    def pods(self):
        return [pod for pod in self._parsed("Pod", Pod) if not pod.ended]

    def nodes(self):
        return self._parsed("Node", Record)

    def run(self, seconds, each=None):
        """`each` is called at every tick, before the cluster's own controllers."""
        self.run_together([self], seconds, each)

    @staticmethod
    def run_together(clusters, seconds, each=None):
        clock, tick = clusters[0].clock, clusters[0].tick
        while seconds > 0:
            clock.advance(min(tick, seconds))
            seconds -= tick
            if each:
                each()
            for cluster in clusters:
                if not cluster.settled or clock() - cluster._stepped_at >= _LONGEST_REST:
                    cluster.step()

    @property
    def settled(self):
        """Whether the last step changed nothing, nothing has changed since, and no short timer is running."""
        completion = self.workloads.next_completion
        waiting = self.karpenter.busy or self.kubelets.booting or (completion and completion <= self.clock())
        return not waiting and self._stepped_in == self.state()

    def step(self):
        now = self.clock()
        self._stepped_in = self.state()
        self._stepped_at = now
        self.kubelets.step(self._parsed("NodeClaim", Record), self.nodes(), self.pods(), now)
        self.workloads.step(self.pods(), now)
        if self._scheduled_in != (state := self.state()):
            self._scheduled_in = state
            schedule(self.store, self.nodes(), self.pods(), now)
            self.workloads.update_budgets(self.pods())
        self.karpenter.step()

    def state(self):
        """It changes with every write that a controller could act on."""
        return [self.store.versions[kind] for kind in _WATCHED_KINDS], len(self.cloud.instances)

    def _parsed(self, kind, parse):
        version = self.store.versions[kind]
        if kind not in self._read or self._read[kind][0] != version:
            self._read[kind] = (version, self._reader.read(kind, parse))
        return self._read[kind][1]

    def _note_eviction(self, pod, how):
        node = pod["spec"].get("nodeName")
        reason = None
        for claim in self._parsed("NodeClaim", Record):
            if claim.status.get("nodeName") == node and "DisruptionReason" in claim.conditions:
                reason = claim.conditions["DisruptionReason"]["reason"]
        replica = self.workloads.replica_of(pod["metadata"]["uid"])
        self.evictions.append(
            Eviction(self.clock(), pod["metadata"]["name"], node, replica, reason, how == "deleted")
        )

    def _adopt_node(self, node):
        metadata = node["metadata"]
        labels = metadata["labels"]
        spec = {"providerID": f"aws:///{labels[ZONE]}/i-{metadata['name']}"} | (node.get("spec") or {})
        tags = {"eks:eks-cluster-name": self.name, NODEPOOL: labels.get(NODEPOOL)}
        instance = Instance(labels[INSTANCE_TYPE], labels[ZONE], labels.get(CAPACITY_TYPE, "on-demand"), tags)
        self.cloud.instances[spec["providerID"].rpartition("/")[2]] = instance

        nodepool = self.store.get("NodePool", labels.get(NODEPOOL))
        claimed = any(claim.provider_id == spec["providerID"] for claim in self._parsed("NodeClaim", Record))
        if nodepool and not claimed:
            claim = self.store.create(self._claim_for(node | {"spec": spec}, nodepool))
            metadata = metadata | {
                "labels": labels | {REGISTERED: "true", INITIALIZED: "true"},
                "finalizers": [FINALIZER],
                "ownerReferences": [reference_to(claim)],
            }
        self.store.create(node | {"metadata": metadata, "spec": spec})

    def _claim_for(self, node, nodepool):
        name = node["metadata"]["name"]
        since = self._start.isoformat()
        conditions = [
            {"type": each, "status": "True", "reason": each, "message": "", "lastTransitionTime": since}
            for each in ("Launched", "Registered", "Initialized", "Ready")
        ]
        return {
            "apiVersion": "karpenter.sh/v1",
            "kind": "NodeClaim",
            "metadata": {
                "name": name,
                "labels": node["metadata"]["labels"],
                "annotations": {HASH: self.karpenter.hash_of(nodepool), HASH_VERSION: "v3"},
                "finalizers": [FINALIZER],
                "ownerReferences": [reference_to(nodepool)],
            },
            "spec": nodepool["spec"]["template"]["spec"],
            "status": {
                "providerID": node["spec"]["providerID"],
                "nodeName": name,
                "capacity": node["status"]["capacity"],
                "allocatable": node["status"]["allocatable"],
                "conditions": conditions,
            },
        }
