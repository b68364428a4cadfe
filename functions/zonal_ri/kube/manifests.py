"""A cluster's Karpenter objects: NodeClaims, NodePools, node classes and NodeOverlays, and its nodes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Self

from zonal_ri.inputs.documents import exports
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.inventory.validation import Document
from zonal_ri.kube.buffers import Buffer, active_buffers
from zonal_ri.kube.node_classes import NodeClass, NodeClassObject
from zonal_ri.kube.nodepools import NodeClaim, NodeOverlay, NodePool
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.schema import read
from zonal_ri.kube.zonal_shifts import shifted_zones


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
        classes = read(found, "EC2NodeClass", NodeClassObject) + read(found, "NodeClass", NodeClassObject)
        nodes = read(found, "Node", Node)
        return cls(
            node_claims=read(found, "NodeClaim", NodeClaim),
            nodepools={nodepool.name: nodepool for nodepool in read(found, "NodePool", NodePool)},
            node_classes={(given.kind, given.name): given.resolve() for given in classes},
            overlays=read(found, "NodeOverlay", NodeOverlay),
            nodes=nodes,
            shifted_zones=shifted_zones(nodes, found),
            buffers=active_buffers(found),
        )

    def class_of(self, nodepool: NodePool) -> NodeClass | None:
        ref = nodepool.spec.template.spec.node_class_ref
        return self.node_classes.get((ref.kind, ref.name)) if ref else None
