"""The catalog as one cluster sees it: a grid for each node class, tenancy and NodePool."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, cached_property

from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.platforms import WINDOWS
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.kube import labels
from zonal_ri.kube.kubelet import KubeletSettings
from zonal_ri.kube.manifests import Manifests
from zonal_ri.kube.node_classes import FAMILIES, NodeClass
from zonal_ri.kube.nodepools import NodeClassRef, NodeOverlay, NodePool
from zonal_ri.kube.quantities import GIB
from zonal_ri.kube.requirements import Requirements
from zonal_ri.launches import overlays
from zonal_ri.launches.axes import TYPE_AXIS, ZONE_AXIS, Axes, Label
from zonal_ri.launches.grid import Grid, ruling_out
from zonal_ri.launches.observed import LiveNodes, Setup, with_devices
from zonal_ri.launches.obstacles import Obstacles
from zonal_ri.launches.overlays import NodeLabels, OverlayIndex, Scope
from zonal_ri.pricing.auto_mode import ESTIMATED_FEES, fees_are_listed

DEFAULT_CLASS = NodeClass()
_AUTO_MODE_CLASS = NodeClass(auto_mode=True, family=FAMILIES["bottlerocket"], disk=80 * GIB)
# The first is assumed when nothing says which build.
_WINDOWS_CLASSES = [
    NodeClass(family=FAMILIES[f"windows{year}"], platform=WINDOWS) for year in (2022, 2025, 2019)
]


class LaunchModel:
    """Builds each grid once, and collects warnings about what had to be assumed."""

    def __init__(self, catalog: Catalog, manifests: Manifests, pools: Iterable[Offering] = ()) -> None:
        self.manifests = manifests
        self.warnings: dict[str, None] = dict.fromkeys(catalog.warnings)  # an ordered set
        self.axes = Axes(catalog, _zone_ids(catalog, manifests, pools))
        self._live_nodes = LiveNodes(self.axes, manifests)
        self.obstacles = Obstacles(manifests, catalog)
        self._estimated_grid = cache(self._estimate)
        self._corrected_grid = cache(self._live_nodes.corrected)
        self._grid_with_devices = cache(self._add_devices)
        self._overlaid_grids: dict[object, Grid] = {}
        # NodePools that agree on these labels get the same overlays, and so can share a grid.
        self._keys_in_overlays: set[str] = set()
        for overlay in manifests.overlays:
            self._keys_in_overlays.update(overlay.spec.requirements)

    def warn(self, *lines: str) -> None:
        self.warnings |= dict.fromkeys(lines)

    def warn_of_launches_under(self, node_class: NodeClass) -> None:
        if node_class.auto_mode and not self._fees_are_listed:
            self.warn(ESTIMATED_FEES)
        for zone in sorted(self.manifests.shifted_zones):
            self.warn(f"{zone} is under a zonal shift, so nothing is launched there")
        if (group := self.obstacles.group_of(node_class)) and group.warning:
            self.warn(group.warning)

    def grid(
        self,
        ref: NodeClassRef | None,
        requirements: Requirements,
        node_labels: NodeLabels,
        kubelet: KubeletSettings | None = None,
    ) -> Grid:
        """For nodes of this node class and these labels, with the overlays that select them."""
        listed = self.listed_grid(ref, requirements, kubelet)
        self.warn(*listed.node_class.warnings)
        if ref and listed.node_class.name is None:
            self.warn(f"{ref.kind} {ref.name} was not given, so default settings and every zone are assumed")
        selectable = frozenset(label for label in node_labels.items() if label[0] in self._keys_in_overlays)
        key = (listed, selectable)
        if key not in self._overlaid_grids:
            self._overlaid_grids[key] = overlays.apply(self._overlay_index.applying_to(node_labels), listed)
        nodepool = node_labels.get(labels.NODEPOOL, "")
        return self._grid_with_devices(self._overlaid_grids[key], Setup(ref, kubelet), nodepool)

    def grid_of(self, nodepool: NodePool) -> Grid:
        ref = nodepool.spec.template.spec.node_class_ref
        return self.grid(ref, nodepool.requirements, nodepool.node_labels, nodepool.kubelet)

    def unscoped_grid(self, nodepool: NodePool | None = None) -> Grid:
        """With only the overlays that treat all NodePools alike. With no NodePool, a default Linux node."""
        listed = self._listed_grid_of(nodepool) if nodepool else self.listed_grid(None, Requirements())
        key = (listed, None)
        if key not in self._overlaid_grids:
            unscoped = [overlay for overlay in self.overlays if not overlay.scoped]
            self._overlaid_grids[key] = overlays.apply(unscoped, listed)
        return self._overlaid_grids[key]

    def listed_grid(
        self, ref: NodeClassRef | None, requirements: Requirements, kubelet: KubeletSettings | None = None
    ) -> Grid:
        """Before any overlay. `kubelet` is a v1beta1 NodePool's own settings."""
        node_class = self.manifests.node_classes.get((ref.kind, ref.name)) if ref else None
        tenancy = "default" if requirements.admits(labels.TENANCY, "default") else "dedicated"
        estimated = self._estimated_grid(node_class or _assumed_class(ref, requirements), tenancy, kubelet)
        setup = Setup(ref, kubelet)
        return self._corrected_grid(estimated, setup if self._live_nodes.shows(setup) else None)

    @cached_property
    def overlays(self) -> list[NodeOverlay]:
        """Those that Karpenter keeps, heaviest first. A conflict in any NodePool drops one from all."""
        if not self.manifests.overlays:
            return []
        kept, warnings = overlays.without_conflicts(self.manifests.overlays, self._scopes())
        self.warn(*warnings)
        return kept

    @cached_property
    def _fees_are_listed(self) -> bool:
        return fees_are_listed(self.axes.catalog)

    @cached_property
    def _overlay_index(self) -> OverlayIndex:
        return OverlayIndex(self.overlays)

    def _estimate(self, node_class: NodeClass, tenancy: str, kubelet: KubeletSettings | None) -> Grid:
        configured = node_class
        if kubelet:
            configured = node_class.with_kubelet(kubelet, "a v1beta1 NodePool's kubelet")
        by_zone = [self.obstacles.in_zone(node_class, zone) for zone in self.axes.zones]
        by_type = [self.obstacles.for_type(node_class, hardware) for hardware in self.axes.types]
        obstacles = ruling_out(ZONE_AXIS, by_zone) + ruling_out(TYPE_AXIS, by_type)
        grid = replace(Grid.of(self.axes, configured, tenancy), obstacles=obstacles)
        group = self.obstacles.group_of(node_class)
        if group is None:
            return grid
        if group.id is None:
            return replace(grid, undecided_labels=frozenset({labels.PARTITION, labels.PLACEMENT_GROUP}))
        group_label = {labels.PLACEMENT_GROUP: Label.constant(group.id)}
        return replace(
            grid, labels={**grid.labels, **group_label}, undecided_labels=frozenset({labels.PARTITION})
        )

    def _add_devices(self, grid: Grid, setup: Setup, nodepool: str) -> Grid:
        return with_devices(grid, self._live_nodes.devices(setup, nodepool))

    def _listed_grid_of(self, nodepool: NodePool) -> Grid:
        ref = nodepool.spec.template.spec.node_class_ref
        return self.listed_grid(ref, nodepool.requirements, nodepool.kubelet)

    def _scopes(self) -> list[Scope]:
        """Where overlays could conflict. A NodePool that was not given is taken to have default settings."""
        nodepools = self.manifests.nodepools
        scopes = [Scope(self._listed_grid_of(each), each.node_labels) for each in nodepools.values()]
        not_given = {claim.nodepool for claim in self.manifests.node_claims} - nodepools.keys()
        if not scopes and not not_given:
            not_given = {None}
        for name in not_given:
            node_labels = {labels.NODEPOOL: name} if name else {}
            scopes.append(Scope(self.listed_grid(None, Requirements()), node_labels))
        return scopes


def _zone_ids(catalog: Catalog, manifests: Manifests, pools: Iterable[Offering]) -> dict[str, str | None]:
    """Every zone that anything names, with its id where any of them gives one."""
    named: list[tuple[str, str | None]] = []
    for node_class in manifests.node_classes.values():
        named += (node_class.zones or {}).items()
    named += [(pool.zone, pool.zone_id) for pool in pools]
    named += catalog.zone_ids.items()
    return dict(named) | {zone: zone_id for zone, zone_id in named if zone_id}


def _assumed_class(ref: NodeClassRef | None, requirements: Requirements) -> NodeClass:
    """With no node class to go by, a node is Linux unless the requirements rule that out."""
    if ref and ref.kind == "NodeClass":
        return _AUTO_MODE_CLASS
    if requirements.admits(labels.OS, "linux") and requirements.admits(labels.WINDOWS_BUILD, None):
        return DEFAULT_CLASS
    for node_class in _WINDOWS_CLASSES:
        if requirements.admits(labels.WINDOWS_BUILD, node_class.family.windows_build):
            return node_class
    return _WINDOWS_CLASSES[0]
