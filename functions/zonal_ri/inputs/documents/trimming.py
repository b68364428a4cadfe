"""What is kept of a live object, or of a large export's pod: the fields that we or the plan's checker read.

The rest is most of its size, and all of its heartbeats. To read another field, name it here.
"""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, TypedDict

import msgspec

Fields = Mapping[str, "Fields | None"]  # None keeps a field whole
Manifest = dict[str, Any]


class Shared(dict[str, Any]):
    """A part that many manifests have in common. It is parsed once, and they all get the same model."""

    __slots__ = ("models",)

    def __init__(self, fields: Manifest, models: dict[type, Any]) -> None:
        super().__init__(fields)
        self.models = models

    def __reduce__(self) -> tuple[type, tuple[Manifest]]:
        """A copy is made to be changed, so it is a plain dict."""
        return dict, (dict(self),)


def _fields(whole: str = "", **trimmed: Fields) -> Fields:
    return {**dict.fromkeys(whole.split()), **trimmed}


_METADATA = _fields(
    "name namespace uid labels annotations creationTimestamp deletionTimestamp",
    ownerReferences=_fields("kind name controller"),
)
_CONDITION = _fields("type status reason")
_CONTAINER = _fields("name resources restartPolicy ports")
_CONTAINER_STATUS = _fields("name resources allocatedResources")
_VOLUME = _fields("name persistentVolumeClaim ephemeral awsElasticBlockStore")
# A pod that selects nodes by name is never moved, so the name, which no other pod shares, is not needed.
_NODE_TERM = _fields("matchExpressions", matchFields=_fields("key operator"))
_NODE_AFFINITY = _fields(
    "preferredDuringSchedulingIgnoredDuringExecution",
    requiredDuringSchedulingIgnoredDuringExecution=_fields(nodeSelectorTerms=_NODE_TERM),
)
_POD_SPEC = _fields(
    "nodeName resources overhead hostNetwork nodeSelector tolerations topologySpreadConstraints "
    "schedulerName resourceClaims restartPolicy workloadRef schedulingGroup",
    affinity=_fields("podAffinity podAntiAffinity", nodeAffinity=_NODE_AFFINITY),
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    volumes=_VOLUME,
)
_STATUS = {
    "CapacityBuffer": _fields("replicas", conditions=_CONDITION),
    "EC2NodeClass": None,
    "Node": _fields("allocatable capacity", conditions=_CONDITION),
    "NodeClaim": _fields(
        "nodeName providerID lastPodEventTime capacity",
        conditions=_fields("type status reason lastTransitionTime"),
    ),
    "NodeClass": None,
    "NodePool": _fields(conditions=_CONDITION),
    "Pod": _fields(
        "phase startTime resources allocatedResources",
        conditions=_CONDITION,
        containerStatuses=_CONTAINER_STATUS,
        initContainerStatuses=_CONTAINER_STATUS,
    ),
    "PodDisruptionBudget": _fields("disruptionsAllowed currentHealthy"),
}
# Of a pod's other annotations only the key is read. Their values can be long, and differ from pod to pod.
_POD_ANNOTATIONS = ("karpenter.sh/", "cluster-autoscaler.kubernetes.io/", "zonal-ri/")
_KINDS_BY_THE_THOUSAND = {"CSINode", "Node", "NodeClaim", "PersistentVolume", "PersistentVolumeClaim", "Pod"}
_SHARED_METADATA = ("namespace", "labels", "annotations", "ownerReferences")


@cache
def fields_of(kind: str) -> Fields:
    return {
        **_fields("apiVersion kind template", metadata=_METADATA),
        "spec": _POD_SPEC if kind == "Pod" else None,
        "status": _STATUS.get(kind, {}),
    }


def type_keeping(fields: Fields | None) -> Any:
    """For msgspec. It is an object with those fields, or a list of such. The models judge any other value."""
    if fields is None:
        return Any
    kept = {name: type_keeping(inner) for name, inner in fields.items()}
    member = TypedDict("Kept", kept, total=False) | str | int | float | bool | None  # type: ignore
    return member | list[member]  # type: ignore[valid-type]


@cache
def type_of(kind: str) -> Any:
    return type_keeping(fields_of(kind))


def trimmed(manifest: Manifest) -> Manifest:
    """It may share parts with other objects, so it must not be changed."""
    return sharing_parts(msgspec.convert(manifest, type_of(manifest["kind"])))


def sharing_parts(document: Manifest) -> Manifest:
    """`document` has only the fields of its kind, and is changed."""
    if document["kind"] == "Pod":
        _trim_pod(document)
    if document["kind"] not in _KINDS_BY_THE_THOUSAND:
        return document
    metadata = document["metadata"]
    metadata |= {name: _shared(metadata[name]) for name in _SHARED_METADATA if name in metadata}
    for part, own in (("spec", "nodeName"), ("status", "startTime")):
        if document.get(part):
            document[part] = _shared_but_for(own, document[part])
    return document


def _trim_pod(pod: Manifest) -> None:
    if annotations := pod["metadata"].get("annotations"):
        pod["metadata"]["annotations"] = {
            key: value if key.startswith(_POD_ANNOTATIONS) else "" for key, value in annotations.items()
        }
    if volumes := pod["spec"].get("volumes"):
        pod["spec"]["volumes"] = [volume for volume in volumes if volume.keys() - {"name"}]


def _shared_but_for(own: str, part: Manifest) -> Shared:
    """A pod's spec and status are those of its replicas, but for one field each, which `Pod` reads itself."""
    common: Shared = _shared({name: value for name, value in part.items() if name != own})
    return Shared(common | {own: part[own]}, common.models) if own in part else common


def _shared(value: Any) -> Any:
    """An equal value that was seen lately, or else a copy whose members are shared in turn."""
    return _unpacked(msgspec.json.encode(value))


@lru_cache(maxsize=8192)  # replicas are listed side by side, so few need be remembered
def _unpacked(packed: bytes) -> Any:
    value = msgspec.json.decode(packed)
    if isinstance(value, dict):
        return Shared({name: _shared(member) for name, member in value.items()}, {})
    return list(map(_shared, value)) if isinstance(value, list) else value
