"""The cluster's nodes and pods, as Karpenter's simulation sees them.

Each object is kept as JSON with only the fields that scheduling reads, which is a twentieth of the memory.
"""

import json
import re
from collections.abc import Iterable
from threading import Event
from typing import TYPE_CHECKING, Any, NamedTuple

from zonal_ri.errors import InputError
from zonal_ri.inputs.documents import exports
from zonal_ri.inventory.validation import validated
from zonal_ri.kube.cluster import KINDS, Cluster
from zonal_ri.kube.mirror import Mirror
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.objects import MODELS, Unreadable, parse
from zonal_ri.kube.pods import Pod, PodBudget

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube

Manifest = dict[str, Any]

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_CONTAINER_FIELDS = ("name", "resources", "allocatedResources", "ports", "restartPolicy")
_STORAGE_KINDS = ("PersistentVolume", "PersistentVolumeClaim", "CSINode")
_HAS_A_CLAIM = re.compile('"(persistentVolumeClaim|ephemeral)":')
_WORKLOAD_MODELS = {"Node": Node, "Pod": Pod, "PodDisruptionBudget": PodBudget}


class Stored(NamedTuple):
    kind: str
    namespace: str | None
    node: str | None  # the Node itself, or the one that a pod is on
    text: str
    problem: str | None  # why it cannot be read


class Workloads:
    def __init__(self, kube: "Kube") -> None:
        self.mirrors = {kind: Mirror(kube, kind, _store) for kind in KINDS}
        self._kube = kube
        self._stop: Event | None = None
        self._watched: set[str] = set()

    def watch(self, stop: Event) -> None:
        """Each kind is watched from its first use, so a cluster with nothing to refill costs nothing."""
        self._stop = stop
        self._start("NodePool")  # every step reads these

    def generation(self, *kinds: str) -> list[int]:
        """Brings those kinds, or all, up to date. The result changes whenever one of their objects does."""
        for kind in kinds or KINDS:
            self.mirrors[kind].refresh()
            self._start(kind)
        return [self.mirrors[kind].generation for kind in kinds or KINDS]

    def _start(self, kind: str) -> None:
        if self._stop and kind not in self._watched:
            self._watched.add(kind)
            self.mirrors[kind].start(self._stop)

    def nodepools(self) -> dict[str, Manifest]:
        manifests = (json.loads(stored.text) for stored in self.mirrors["NodePool"].parsed())
        return {manifest["metadata"]["name"]: manifest for manifest in manifests}

    def cluster(self) -> tuple[Cluster, list[str]]:
        """With what cannot be read. Such an object keeps whatever it concerns from being moved."""
        everything = self._everything()
        return _cluster(everything), [stored.problem for stored in everything if stored.problem]

    def one_node(self, name: str) -> Cluster:
        """Enough to tell whether its pods may be evicted. A watch can stall, so those are read afresh."""
        # Without their affinities, which the plan has judged against the pods of the other nodes.
        pods = [pod | {"spec": pod["spec"] | {"affinity": {}}} for pod in self._kube.pods_on(name)]
        fresh = [*pods, *self._kube.list("PodDisruptionBudget")]
        rest = [
            stored
            for stored in self._everything()
            if stored.node in (None, name) and stored.kind not in ("Pod", "PodDisruptionBudget")
        ]
        return _cluster([*rest, *map(_store, fresh)])

    def _everything(self) -> list[Stored]:
        return [stored for mirror in self.mirrors.values() for stored in mirror.parsed()]


def _cluster(everything: list[Stored]) -> Cluster:
    unreadable = [stored for stored in everything if stored.problem]
    closed_nodes = {stored.node for stored in unreadable}
    if any(stored.kind in _STORAGE_KINDS for stored in unreadable):
        # We cannot tell which pods it ties to their node, so any pod with a claim may be one.
        closed_nodes.update(stored.node for stored in everything if _HAS_A_CLAIM.search(stored.text))
    documents = [json.loads(stored.text) for stored in everything if not stored.problem]
    for document in documents:
        if document["kind"] == "Node" and document["metadata"]["name"] in closed_nodes:
            document["spec"] = document.get("spec", {}) | {"unschedulable": True}
    documents += [_forbidding_all(stored) for stored in unreadable if stored.kind == "PodDisruptionBudget"]
    if not any(document["kind"] == "Pod" for document in documents):  # then there is nothing to move
        documents = [document for document in documents if document["kind"] != "Node"]
    return Cluster(exports.of(documents))


def _store(manifest: Manifest) -> Stored:
    kind = manifest["kind"]
    metadata = manifest["metadata"]
    # Without the fields that change all the time, so that a heartbeat is no reason to plan again.
    lean = manifest | {
        "metadata": {key: value for key, value in metadata.items() if key != "resourceVersion"}
    }
    node = None
    if kind == "Pod":
        lean = _lean_pod(lean)
        node = lean["spec"].get("nodeName", "")
    elif kind == "Node":
        lean["status"] = _lean_status(manifest, ("capacity", "allocatable"))
        node = metadata["name"]
    elif kind == "NodePool":
        lean["status"] = _lean_status(manifest, ())
    elif kind == "DaemonSet":
        lean.pop("status", None)
    return Stored(kind, metadata.get("namespace"), node, json.dumps(lean), _problem(lean))


def _problem(manifest: Manifest) -> str | None:
    kind = manifest["kind"]
    if kind in MODELS:
        parsed = parse(manifest)
        return parsed.reason if isinstance(parsed, Unreadable) else None
    try:
        if kind in _WORKLOAD_MODELS:
            validated(_WORKLOAD_MODELS[kind], manifest, f"{kind} {manifest['metadata']['name']}")
        elif kind in _STORAGE_KINDS:
            Cluster(exports.of([manifest]))
    except InputError as error:
        return str(error)
    return None


def _lean_pod(pod: Manifest) -> Manifest:
    spec = _with_preferences_required(pod["spec"])
    status = _lean_status(pod, ("phase", "startTime", "resize", "resources", "allocatedResources"))
    for name in ("containers", "initContainers"):
        spec[name] = _lean_containers(spec.get(name) or ())
    for name in ("containerStatuses", "initContainerStatuses"):
        status[name] = _lean_containers(pod.get("status", {}).get(name) or ())
    spec["volumes"] = [volume for volume in spec.get("volumes") or () if "projected" not in volume]
    return pod | {"spec": spec, "status": status}


def _lean_containers(containers: Iterable[Manifest]) -> list[Manifest]:
    return [_only(container, _CONTAINER_FIELDS) for container in containers]


def _lean_status(manifest: Manifest, fields: Iterable[str]) -> Manifest:
    status = manifest.get("status") or {}
    conditions = [_only(each, ("type", "status", "reason")) for each in status.get("conditions") or ()]
    return _only(status, fields) | {"conditions": conditions}


def _only(mapping: Manifest, fields: Iterable[str]) -> Manifest:
    return {field: mapping[field] for field in fields if field in mapping}


def _with_preferences_required(spec: Manifest) -> Manifest:
    """Karpenter would sooner pay for a node that meets a pod's preference than fill a slot that does not."""
    affinity = dict(spec.get("affinity") or {})
    for kind in affinity.keys() & {"podAffinity", "podAntiAffinity"}:
        preferred = [term["podAffinityTerm"] for term in affinity[kind].get(_PREFERRED, ())]
        affinity[kind] = {_REQUIRED: [*affinity[kind].get(_REQUIRED, ()), *preferred]}

    node_affinity = affinity.get("nodeAffinity", {})
    if preferences := node_affinity.get(_PREFERRED):
        # Karpenter tries the heaviest one first, and stops there if some NodePool can meet it.
        wanted = max(preferences, key=lambda term: term["weight"])["preference"].get("matchExpressions", [])
        terms = node_affinity.get(_REQUIRED, {}).get("nodeSelectorTerms", [{}])
        narrowed = [
            term | {"matchExpressions": [*term.get("matchExpressions", ()), *wanted]} for term in terms
        ]
        affinity["nodeAffinity"] = {_REQUIRED: {"nodeSelectorTerms": narrowed}}

    spreads = spec.get("topologySpreadConstraints") or ()
    hard_spreads = [spread | {"whenUnsatisfiable": "DoNotSchedule"} for spread in spreads]
    return spec | {"affinity": affinity, "topologySpreadConstraints": hard_spreads}


def _forbidding_all(budget: Stored) -> Manifest:
    """We cannot tell which of the namespace's pods an unreadable PodDisruptionBudget protects."""
    name = json.loads(budget.text)["metadata"]["name"]
    metadata = {"name": name, "namespace": budget.namespace}
    return {"kind": budget.kind, "metadata": metadata, "spec": {"selector": {}}, "status": {}}
