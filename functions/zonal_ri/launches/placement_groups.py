"""The placement group that a node class selects, as far as its members show it.

No Kubernetes object gives a group's strategy. Unless the node class's annotation does, we take the first of
cluster, spread and partition that the members do not rule out.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from zonal_ri.catalog.catalog import Catalog
from zonal_ri.catalog.hardware import Hardware
from zonal_ri.kube import labels
from zonal_ri.kube.manifests import Manifests
from zonal_ri.kube.node_classes import STRATEGY_ANNOTATION, NodeClass

_MOST_IN_A_SPREAD_ZONE = 7

_Labels = Mapping[str, str]


@dataclass(frozen=True)
class PlacementGroup:
    node_class: NodeClass
    id: str | None  # None if it is selected by name, and no member shows the id
    strategy: str
    members: Counter[str]  # by zone

    @classmethod
    def of(cls, node_class: NodeClass, manifests: Manifests, catalog: Catalog) -> "PlacementGroup | None":
        selector = node_class.placement_group
        if selector is None:
            return None
        machines = list(_machines(manifests))
        own = [each for each in machines if _is_of_class(each, node_class, manifests)]
        ids = {selector.id} if selector.id else {each.get(labels.PLACEMENT_GROUP, "") for each in own} - {""}
        members = [each for each in machines if each.get(labels.PLACEMENT_GROUP) in ids]
        by_zone = Counter(each[labels.ZONE] for each in members)
        strategy = node_class.placement_strategy or _likeliest_strategy(members, by_zone, catalog)
        return cls(node_class, min(ids) if len(ids) == 1 else None, strategy, by_zone)

    def why_not_zone(self, zone: str) -> str | None:
        if self.strategy == "cluster" and self.members and zone not in self.members:
            return self._because(f"has its nodes in {min(self.members)}, and cannot span zones")
        if self.strategy == "spread" and self.members[zone] >= _MOST_IN_A_SPREAD_ZONE:
            return self._because(f"has the most nodes that it can in {zone}")
        return None

    def why_not_type(self, hardware: Hardware) -> str | None:
        if self.strategy in hardware.placement_strategies:
            return None
        return self._because(f"cannot take {hardware.name}")

    @property
    def warning(self) -> str | None:
        if self.node_class.placement_strategy or self.strategy != "cluster":
            return None
        return self._because("keeps its nodes in one zone")

    def _because(self, fact: str) -> str:
        group = f"the placement group of node class {self.node_class.name}"
        if self.node_class.placement_strategy:
            return f"{group} {fact}"
        remedy = f"if it is not one, say so with the annotation {STRATEGY_ANNOTATION}"
        return f"{group} is taken for a {self.strategy} group, which {fact}; {remedy}"


def _machines(manifests: Manifests) -> Iterator[_Labels]:
    """The labels of each node, and of each NodeClaim that has launched and has no node yet."""
    registered = {node.spec.provider_id for node in manifests.nodes}
    claims = [claim for claim in manifests.node_claims if claim.launched]
    for machine in (
        *manifests.nodes,
        *(each for each in claims if each.status.provider_id not in registered),
    ):
        if labels.ZONE in machine.labels:
            yield machine.labels


def _is_of_class(machine: _Labels, node_class: NodeClass, manifests: Manifests) -> bool:
    for key in labels.NODE_CLASS_BY_KIND.values():
        if key in machine:
            return machine[key] == node_class.name
    nodepool = manifests.nodepools.get(machine.get(labels.NODEPOOL, ""))
    return nodepool is not None and manifests.class_of(nodepool) is node_class


def _likeliest_strategy(members: Sequence[_Labels], by_zone: Counter[str], catalog: Catalog) -> str:
    if any(labels.PARTITION in member for member in members):
        return "partition"
    types = filter(None, (catalog.types.get(member.get(labels.INSTANCE_TYPE, "")) for member in members))
    if len(by_zone) <= 1 and all("cluster" in hardware.placement_strategies for hardware in types):
        return "cluster"
    return "spread" if max(by_zone.values()) <= _MOST_IN_A_SPREAD_ZONE else "partition"
