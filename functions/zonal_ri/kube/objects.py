"""Parses objects one at a time. One that cannot be read is set aside, and the rest go on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar, cast

from zonal_ri.errors import InputError
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.inventory.validation import Document, validated
from zonal_ri.kube.buffers import BufferTemplate
from zonal_ri.kube.manifests import MANIFEST_MODELS, ByKind, Manifests
from zonal_ri.kube.node_classes import NodeClassObject
from zonal_ri.kube.nodepools import NodeClaim, NodeOverlay, NodePool
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.ours import ALLOW_ACCELERATED, ALLOW_HIGH_FEES, was_generated
from zonal_ri.kube.pods import DaemonSet, Pod, PodBudget
from zonal_ri.kube.schema import Object, readable
from zonal_ri.kube.volumes import CsiNode, PersistentVolume, PersistentVolumeClaim
from zonal_ri.kube.zonal_shifts import shifted_zones

MODELS = MANIFEST_MODELS | {
    "CSINode": CsiNode,
    "DaemonSet": DaemonSet,
    "PersistentVolume": PersistentVolume,
    "PersistentVolumeClaim": PersistentVolumeClaim,
    "Pod": Pod,
    "PodDisruptionBudget": PodBudget,
    "PodTemplate": BufferTemplate,
}
# The kinds that decide our NodePools.
KARPENTER_KINDS = ("DaemonSet", "EC2NodeClass", "NodeClass", "NodeOverlay", "NodePool", "NodeClaim")

Kind = TypeVar("Kind", bound=Object)


@dataclass(frozen=True)
class Unreadable:
    kind: str
    name: str
    reason: str
    node: str | None  # the one that a pod is on
    # Its name and what little else is sound: enough to count a NodeClaim, or to cap a NodePool.
    outline: Object = field(repr=False)
    # Every key and string in its spec, which tells what it might refer to.
    words: frozenset[str] = field(repr=False)


def parse(document: Document) -> Object | Unreadable:
    """Raises only for an object with no name, which no API server would have stored."""
    kind = document["kind"]
    name = _mapping(document.get("metadata")).get("name")
    try:
        parsed = validated(MODELS[kind], document, f"{kind} {name}" if name else kind)
        _check_annotations(parsed)
    except InputError as error:
        if not isinstance(name, str) or not name:
            raise
        spec = document.get("spec")
        node = _texts(spec).get("nodeName")
        return Unreadable(kind, name, str(error), node, _outline(document), frozenset(_words(spec)))
    return parsed


def or_outline(parsed: Object | Unreadable) -> Object:
    return parsed.outline if isinstance(parsed, Unreadable) else parsed


def parse_node_claim(document: Document) -> NodeClaim:
    """In outline, if it cannot be read."""
    return cast(NodeClaim, or_outline(parse(document)))


@dataclass(frozen=True, kw_only=True)
class Objects:
    """The objects that decide our NodePools, in order of name.

    An unreadable NodePool, NodeClaim or overlay is there too, in outline.
    """

    originals: tuple[NodePool, ...]
    generated: tuple[NodePool, ...]
    node_claims: tuple[NodeClaim, ...]
    node_classes: tuple[NodeClassObject, ...]
    overlays: tuple[NodeOverlay, ...]
    daemonsets: tuple[DaemonSet, ...]
    unreadable: tuple[Unreadable, ...]
    # Only files give these. Live, the NodeClaims show a placement group's members.
    nodes: tuple[Node, ...] = ()
    shifted_zones: frozenset[str] = frozenset()
    pods: tuple[Pod, ...] = ()  # only those that shun a NodePool by name

    @classmethod
    def of(cls, found: Iterable[Object | Unreadable]) -> Self:
        ordered = sorted(found, key=lambda each: (each.name, each.kind))
        usable = list(map(or_outline, ordered))
        nodepools = _only(NodePool, usable)
        return cls(
            originals=tuple(nodepool for nodepool in nodepools if not was_generated(nodepool)),
            generated=tuple(nodepool for nodepool in nodepools if was_generated(nodepool)),
            node_claims=_only(NodeClaim, usable),
            node_classes=_only(NodeClassObject, usable),
            overlays=_only(NodeOverlay, usable),
            daemonsets=_only(DaemonSet, usable),
            unreadable=tuple(each for each in ordered if isinstance(each, Unreadable)),
        )

    @classmethod
    def from_exports(cls, exports: Exports, parsed: ByKind | None = None) -> Self:
        """`parsed` has the same files' nodes and pods, if those have been read already."""
        found: dict[tuple[str, str, str], Object | Unreadable] = {}

        def add(document: Document) -> tuple[()]:
            each = parse(document)
            namespace = or_outline(each).metadata.namespace if each.kind == "DaemonSet" else ""
            if found.setdefault((each.kind, namespace, each.name), each) != each:
                raise InputError(f"{each.kind} {each.name} is given twice, and the two differ")
            return ()

        for kind in KARPENTER_KINDS:
            exports.parse(kind, add)
        parsed = parsed or {kind: readable(exports, kind, MODELS[kind]) for kind in ("Node", "Pod")}
        nodes = tuple(parsed["Node"])
        pods = tuple(pod for pod in parsed["Pod"] if pod.spec.shunned_nodepools)
        return replace(
            cls.of(found.values()), pods=pods, nodes=nodes, shifted_zones=shifted_zones(nodes, exports)
        )

    @cached_property
    def manifests(self) -> Manifests:
        return Manifests(
            node_claims=self.node_claims,
            nodepools={nodepool.name: nodepool for nodepool in self.originals + self.generated},
            node_classes={(given.kind, given.name): given.resolve() for given in self.node_classes},
            overlays=self.overlays,
            nodes=self.nodes,
            shifted_zones=self.shifted_zones,
        )


def _only(model: type[Kind], objects: Iterable[Object]) -> tuple[Kind, ...]:
    return tuple(each for each in objects if isinstance(each, model))


def _check_annotations(parsed: Object) -> None:
    """The API server does not check ours, and a typing error must not be taken for a change of mind."""
    if isinstance(parsed, NodeClassObject):
        parsed.resolve()
    for key in (ALLOW_ACCELERATED, ALLOW_HIGH_FEES):
        allowed = parsed.metadata.annotations.get(key, "false")
        if isinstance(parsed, NodePool) and allowed not in ("true", "false"):
            raise InputError(f'NodePool {parsed.name}: {key} is {allowed!r}, not "true" or "false"')


def _outline(document: Document) -> Object:
    kind = document["kind"]
    given = document["metadata"]
    metadata = {"name": given["name"], "namespace": str(given.get("namespace") or "default")}
    metadata["labels"] = _texts(given.get("labels"))
    # Only ours, because another annotation may be the very thing that cannot be read.
    annotations = _texts(given.get("annotations"))
    metadata["annotations"] = {key: text for key, text in annotations.items() if key.startswith("zonal-ri/")}
    outline = {"kind": kind, "metadata": metadata, "spec": {"template": {"spec": {}}}}
    # A node class or DaemonSet in outline would pass for one with default settings.
    model = MODELS[kind] if kind in ("NodePool", "NodeClaim", "NodeOverlay") else Object
    sound = validated(model, outline, kind)

    spec = _mapping(document.get("spec"))
    for part, source, name in (
        ("metadata", given, "uid"),
        ("metadata", given, "deletionTimestamp"),
        ("spec", spec, "weight"),
        ("spec", spec, "limits"),
    ):
        larger = outline | {part: outline[part] | {name: source.get(name)}}
        try:
            sound = validated(model, larger, kind)
            outline = larger
        except InputError:
            continue
    return sound.model_copy(update={"raw_spec": spec}) if isinstance(sound, NodePool) else sound


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _texts(value: Any) -> dict[str, str]:
    return {key: text for key, text in _mapping(value).items() if isinstance(text, str)}


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _words([*value.keys(), *value.values()])
    elif isinstance(value, list):
        for member in value:
            yield from _words(member)
