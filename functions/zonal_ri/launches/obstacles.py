"""What stops a launch for now, though the NodePool and its node class allow it.

An obstacle comes and goes, so it is never a reason to retire a generated NodePool.
"""

from functools import cache

from zonal_ri.catalog.catalog import Catalog
from zonal_ri.catalog.hardware import Hardware
from zonal_ri.kube.manifests import Manifests
from zonal_ri.kube.node_classes import NodeClass
from zonal_ri.launches.placement_groups import PlacementGroup


class Obstacles:
    def __init__(self, manifests: Manifests, catalog: Catalog) -> None:
        self._shifted_zones = manifests.shifted_zones
        self.group_of = cache(lambda node_class: PlacementGroup.of(node_class, manifests, catalog))

    def in_zone(self, node_class: NodeClass, zone: str) -> str | None:
        if zone in self._shifted_zones:
            return f"{zone} is under a zonal shift"
        group = self.group_of(node_class)
        return group.why_not_zone(zone) if group else None

    def for_type(self, node_class: NodeClass, hardware: Hardware) -> str | None:
        group = self.group_of(node_class)
        return group.why_not_type(hardware) if group else None
