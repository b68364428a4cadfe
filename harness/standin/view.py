"""The cluster as one step reads it. An object is parsed again only when its resourceVersion changes."""

from collections import defaultdict
from datetime import datetime
from functools import cached_property

from harness.standin.pods import DISRUPTED, Host, Pod, shape_of, taints_of
from zonal_ri.kube import quantities
from zonal_ri.kube.labels import DO_NOT_DISRUPT, HOSTNAME, NODEPOOL
from zonal_ri.kube.nodepools import NodePool

HASH = "karpenter.sh/nodepool-hash"
HASH_VERSION = "karpenter.sh/nodepool-hash-version"
FINALIZER = "karpenter.sh/termination"
REGISTERED = "karpenter.sh/registered"
INITIALIZED = "karpenter.sh/initialized"
UNREGISTERED = "karpenter.sh/unregistered"


def amounts(listed):
    return {resource: quantities.parse(str(amount)) for resource, amount in (listed or {}).items()}


def spelled(resources):
    return {resource: quantities.spell(resource, amount) for resource, amount in resources.items()}


def reference_to(owner):
    metadata = owner["metadata"]
    identity = {"name": metadata["name"], "uid": metadata["uid"]}
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], **identity, "blockOwnerDeletion": True}


class Record:
    """A Node or a NodeClaim."""

    def __init__(self, manifest):
        metadata = manifest["metadata"]
        self.manifest = manifest
        self.spec = manifest.get("spec") or {}
        self.status = manifest.get("status") or {}
        self.name = metadata["name"]
        self.labels = metadata.get("labels") or {}
        self.annotations = metadata.get("annotations") or {}
        self.finalizers = metadata.get("finalizers") or []
        self.created = datetime.fromisoformat(metadata["creationTimestamp"])
        deleted = metadata.get("deletionTimestamp")
        self.deleted = datetime.fromisoformat(deleted) if deleted else None
        self.provider_id = self.spec.get("providerID") or self.status.get("providerID")
        self.taints = taints_of(self.spec.get("taints"))
        self.capacity = amounts(self.status.get("capacity"))
        self.allocatable = amounts(self.status.get("allocatable"))
        conditions = self.status.get("conditions", [])
        self.conditions = {each["type"]: each for each in conditions if each["status"] == "True"}
        self.disrupted = any(taint.key == DISRUPTED["key"] for taint in self.taints)
        self.compared_with = None  # the NodePool that this version was last checked for drift against

    @property
    def scheduling_taints(self):
        cordon = [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]
        return self.taints + taints_of(cordon) if self.spec.get("unschedulable") else self.taints


class Machine:
    """A NodeClaim with its Node. Either may be missing."""

    def __init__(self, claim, node, pods, daemons):
        self.claim = claim
        self.node = node
        self.pods = pods
        self._daemons = daemons
        self.name = (claim or node).name
        registered = node and (not claim or REGISTERED in node.labels)
        self.labels = node.labels if registered else claim.labels | {HOSTNAME: claim.name}
        self.nodepool = self.labels.get(NODEPOOL)
        self.initialized = bool(node) and (not claim or "Initialized" in claim.conditions)
        self.deleting = bool((claim and claim.deleted) or (node and node.deleted))
        self.movable = [pod for pod in pods if pod.reschedulable]
        self.movable_uids = {pod.uid for pod in self.movable}

    @property
    def do_not_disrupt(self):
        return self.node.annotations.get(DO_NOT_DISRUPT) == "true"

    @property
    def capacity(self):
        return (self.node if self.initialized else self.claim).capacity

    def host(self):
        return Host(self.name, self.labels, self._taints, self._free, self.pods)

    @cached_property
    def _taints(self):
        """Those of a node that is still starting are expected to go, unless they only state a preference.

        Karpenter takes such a preference for a rule. It relaxes the rule for its NodePools' own taints.
        """
        taints = self.node.scheduling_taints if self.initialized else self.claim.taints
        if not (self.claim and self.node):
            return taints
        added = [each for each in self.node.taints if not each.repels and each not in self.claim.taints]
        return taints + taints_of({"key": each.key, "effect": "NoSchedule"} for each in added)

    @cached_property
    def _free(self):
        """Room is kept for the DaemonSets' pods that have not arrived."""
        free = dict((self.node if self.initialized else self.claim).allocatable)
        shapes = [pod.shape for pod in self.pods]
        arrived = {pod.owner for pod in self.pods if pod.tied_to_node}
        for name, shape in self._daemons.items():
            if name not in arrived and shape.accepts(self.labels, self._taints):
                shapes.append(shape)
        for shape in shapes:
            for resource, amount in shape.requests.items():
                free[resource] = free.get(resource, 0) - amount
        return free


class Reader:
    def __init__(self, api):
        self._api = api
        self._listed = {}
        self._parsed = defaultdict(dict)
        self.changes = 0

    def read(self, kind, parse):
        listed = self._api.list(kind)
        if listed != self._listed.get(kind):
            known = self._parsed[kind]
            current = {}
            for manifest in listed:
                metadata = manifest["metadata"]
                key = (metadata["uid"], metadata["resourceVersion"])
                current[key] = known.get(key) or parse(manifest)
            self._listed[kind] = listed
            self._parsed[kind] = current
            self.changes += 1
        return list(self._parsed[kind].values())


def _nodepool(manifest):
    return manifest, NodePool.model_validate(manifest)


def _daemon(manifest):
    return manifest["metadata"]["name"], shape_of(manifest["spec"]["template"]["spec"])


# Pods are read first. One that is bound meanwhile then looks pending beside a node with room for it.
_PARSERS = {
    "Pod": Pod,
    "NodePool": _nodepool,
    "EC2NodeClass": dict,
    "NodeOverlay": dict,
    "PodDisruptionBudget": dict,
    "DaemonSet": _daemon,
    "Node": Record,
    "NodeClaim": Record,
}


def read_view(reader, last):
    """`last` itself, if nothing has changed."""
    found = {kind: reader.read(kind, parse) for kind, parse in _PARSERS.items()}
    return last if last and last.version == reader.changes else View(found, reader.changes)


class View:
    def __init__(self, found, version):
        self.version = version
        self.nodepools = {nodepool.name: nodepool for _, nodepool in found["NodePool"]}
        self.nodepool_manifests = {nodepool.name: manifest for manifest, nodepool in found["NodePool"]}
        self.node_classes = found["EC2NodeClass"]
        self.overlays = found["NodeOverlay"]
        self.pod_budgets = found["PodDisruptionBudget"]
        self.daemons = dict(found["DaemonSet"])

        pods_on = defaultdict(list)
        for pod in found["Pod"]:
            if not pod.ended:
                pods_on[pod.node or None].append(pod)
        self.pending = [pod for pod in pods_on[None] if pod.unschedulable and pod.reschedulable]
        nodes = {node.provider_id or node.name: node for node in found["Node"]}
        pairs = [(claim, nodes.pop(claim.provider_id, None)) for claim in found["NodeClaim"]]
        pairs += [(None, node) for node in nodes.values()]
        machines = [
            Machine(claim, node, pods_on[node.name] if node else [], self.daemons) for claim, node in pairs
        ]
        self.machines = {machine.name: machine for machine in machines}
