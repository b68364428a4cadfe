"""A cluster's Karpenter objects: NodeClaims, NodePools, node classes and NodeOverlays, and its nodes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

from zonal_ri.inputs.documents import exports
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.inventory.validation import Document
from zonal_ri.kube.buffers import Buffer, BufferTemplate, CapacityBuffer, active_buffers
from zonal_ri.kube.node_classes import NodeClass, NodeClassObject
from zonal_ri.kube.nodepools import NodeClaim, NodeOverlay, NodePool
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.schema import Object, read, readable
from zonal_ri.kube.zonal_shifts import shifted_zones

ByKind = Mapping[str, Sequence[Any]]  # typed objects, each of its kind's model

MANIFEST_MODELS: dict[str, type[Object]] = {
    "EC2NodeClass": NodeClassObject,
    "NodeClass": NodeClassObject,
    "Node": Node,
    "NodeClaim": NodeClaim,
    "NodePool": NodePool,
    "NodeOverlay": NodeOverlay,
    "CapacityBuffer": CapacityBuffer,
}


@dataclass(frozen=True, kw_only=True)
class Manifests:
    """Load them with `parse` or `from_files`. The fields are not public."""

    node_claims: Sequence[NodeClaim]
    nodepools: Mapping[str, NodePool]
    node_classes: Mapping[tuple[str, str], NodeClass]  # by kind and name
    overlays: Sequence[NodeOverlay]
    nodes: Sequence[Node] = ()  # they show what a new node of their type will have
    shifted_zones: frozenset[str] = frozenset()
    buffers: Sequence[Buffer] = ()

    @classmethod
    def parse(cls, documents: Iterable[Document]) -> Self:
        """From Kubernetes objects or lists, as dicts. Kinds other than Karpenter's and Node are ignored."""
        return cls.from_exports(exports.of(documents))

    @classmethod
    def from_files(cls, *paths: str | PathLike[str]) -> Self:
        return cls.from_exports(exports.load(map(str, paths)))

    @classmethod
    def from_exports(cls, found: Exports) -> Self:
        return cls.of(read_manifests(found), found)

    @classmethod
    def of(cls, objects: ByKind, files: Exports) -> Self:
        """`files` may hold Karpenter's Events."""
        classes = [*objects["EC2NodeClass"], *objects["NodeClass"]]
        return cls(
            node_claims=objects["NodeClaim"],
            nodepools={nodepool.name: nodepool for nodepool in objects["NodePool"]},
            node_classes={(given.kind, given.name): given.resolve() for given in classes},
            overlays=objects["NodeOverlay"],
            nodes=objects["Node"],
            shifted_zones=shifted_zones(objects["Node"], files),
            buffers=active_buffers(objects["CapacityBuffer"], objects["PodTemplate"]),
        )

    def class_of(self, nodepool: NodePool) -> NodeClass | None:
        ref = nodepool.spec.template.spec.node_class_ref
        return self.node_classes.get((ref.kind, ref.name)) if ref else None


def read_manifests(found: Exports) -> ByKind:
    # A template that cannot be read matters only to a buffer that names it, which then says so.
    templates = readable(found, "PodTemplate", BufferTemplate)
    return {kind: read(found, kind, model) for kind, model in MANIFEST_MODELS.items()} | {
        "PodTemplate": templates
    }
