"""The launches that the search considers: all that launches/ allows, less those that another beats."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from zonal_ri.accounting.pools import ON_DEMAND, PoolKey
from zonal_ri.consolidation.bounds import NO_BOUNDS, Bounds
from zonal_ri.consolidation.plan import Launch, Settings
from zonal_ri.consolidation.search.arrays import resource_matrix
from zonal_ri.consolidation.search.attachments import Attachments
from zonal_ri.consolidation.search.fences import Gate
from zonal_ri.consolidation.search.pod_groups import Needs
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.labels import ARCH, ZONE
from zonal_ri.kube.requirements import Requirement, Requirements
from zonal_ri.kube.schema import Taint
from zonal_ri.launches.axes import CAPACITY_TYPE_AXIS, CAPACITY_TYPES, TYPE_AXIS, ZONE_AXIS, Cell, Mask, along
from zonal_ri.launches.fit import keeps_to_plain_types
from zonal_ri.launches.grid import Grid, amounts_at
from zonal_ri.launches.model import LaunchModel
from zonal_ri.launches.template import NodeTemplate, node_templates
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.discount_arrays import DiscountArrays, discount_arrays
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.pricing.money import MICROS


@dataclass(frozen=True, kw_only=True)
class Option:
    launch: Launch
    billed_as: BilledAs
    price: float | None  # None if it can be launched only into a free RI slot
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    capacity: Mapping[str, int]
    allocatable: Mapping[str, int]
    room: NDArray[np.int64]  # by resource: allocatable, less the DaemonSets' requests
    compatible: Mask  # by position in the finder's `needs`: whether such a pod may run on it
    daemons: list[int]  # positions in `Cluster.daemons`


@dataclass(frozen=True, kw_only=True)
class OptionFinder:
    cluster: Cluster
    launches: LaunchModel
    in_stock: Mask  # the offerings that are not marked as out of capacity
    pools: Collection[PoolKey]
    gate: Gate | None
    bill: Bill
    needs: Sequence[Needs]
    resources: Sequence[str]
    attachments: Attachments
    topology_keys: Collection[str]
    settings: Settings

    def find(self) -> list[Option]:
        """A heavier NodePool's options come first, as Karpenter would try them."""
        pod_terms: list[Requirements] = []
        for needs in self.needs:
            pod_terms += needs.terms
        # So that a value is chosen for each custom label that pods are spread over.
        pod_terms += [Requirements([Requirement.of(key, "Exists")]) for key in self.topology_keys]
        options: list[Option] = []
        for template in node_templates(self.launches, self.cluster, pod_terms):
            options += self._options_of(template)
        if gate := self.gate:
            options = [option for option in options if gate.is_open(option.billed_as, option.launch.nodepool)]
        return [option for option in self._sparing_accelerated(options) if option.compatible.any()]

    def _options_of(self, template: NodeTemplate) -> Iterator[Option]:
        grid = template.grid
        in_pool = self._in_pool(grid)
        for_sale = grid.for_sale & self.in_stock
        # From here on, arrays have a row for each of these candidates.
        candidates = template.launchable & self._small_enough() & (for_sale | in_pool) & ~np.isnan(grid.fees)
        if self.gate:
            for cell in grid.axes.cells(candidates & in_pool):
                candidates[cell] = self.gate.is_open(grid.billed_as(cell), template.nodepool.name)
        positions = np.argwhere(candidates)
        types = positions[:, TYPE_AXIS]

        daemons = template.daemons(self.cluster)
        runs = daemons.runs[candidates]
        room = template.room(daemons, self.resources)[candidates] + self._attach_limits[types]
        compatible = np.zeros((len(positions), len(self.needs)), dtype=bool)
        for column, needs in enumerate(self.needs):
            if needs.tolerates(template.taints):
                compatible[:, column] = self._compatible(template, needs, in_pool)[candidates]
        prices = np.where(for_sale, grid.prices, np.inf)[candidates]
        useful = compatible.any(axis=1) & (room >= 0).all(axis=1)

        # In each column more is better, so the use of a NodePool's limit is negated.
        limit_use = [-grid.capacity_of(resource)[types] for resource in template.nodepool.spec.limits]
        domains = [inside[candidates] for inside in self._domains(template)]
        discounts = self._discounts(grid)
        low_rates = [-rates[candidates] for rates in discounts.compute_rates]
        low_fee = -np.round(grid.fees[types] * MICROS).astype(np.int64)
        merits = np.column_stack(
            [room, compatible, ~runs, grid.axes.plain[types], *limit_use, *domains, *low_rates, low_fee]
        )
        # A launch that a commitment may pay for could cost nothing, so its list price does not rule it out.
        kept = set(np.flatnonzero(useful & (in_pool | discounts.contested)[candidates]).tolist())
        # If it takes the discount from other usage it can also cost more, and so it rules out no other.
        at_list_price = useful & np.isfinite(prices) & ~discounts.contested[candidates]
        if self.gate and self.gate.min_fill:  # nor does one that may be refused for a small load
            at_list_price &= ~in_pool[candidates]
        # Each zone keeps its own best, so that pods need not all go to one zone.
        for zone in range(len(grid.axes.zones)):
            rivals = np.flatnonzero(at_list_price & (positions[:, ZONE_AXIS] == zone))
            kept.update(_unbeaten(rivals, prices, merits))

        for row in sorted(kept):
            cell = Cell(*positions[row].tolist())
            billed = grid.billed_as(cell)
            yield Option(
                launch=Launch(
                    name="",
                    nodepool=template.nodepool.name,
                    instance_type=billed.instance_type,
                    zone=billed.zone,
                    capacity_type=billed.capacity_type,
                    labels=dict(template.custom_labels),
                ),
                billed_as=billed,
                price=float(prices[row]) if np.isfinite(prices[row]) else None,
                labels=grid.labels_at(cell) | template.labels,
                taints=template.taints,
                capacity=amounts_at(grid.capacity, cell),
                allocatable=amounts_at(grid.allocatable, cell),
                room=room[row],
                compatible=compatible[row].copy(),
                daemons=np.flatnonzero(runs[row]).tolist(),
            )

    @cached_property
    def _attach_limits(self) -> NDArray[np.int64]:
        """[instance types, resources], and 0 for every resource but attachments."""
        limits = (self.attachments.of_new_node(each.name) for each in self.launches.axes.types)
        return resource_matrix(limits, self.resources)

    def _domains(self, template: NodeTemplate) -> Iterator[Mask]:
        """The offerings inside each domain that has a node, and those outside it. A pod may need either."""
        for key in sorted(set(self.topology_keys) - {ZONE}):
            for value in {node.labels[key] for node in self.cluster.nodes.values() if key in node.labels}:
                inside = template.selected_by([Requirements.from_labels({key: value})])
                yield from (inside, ~inside)

    def _in_pool(self, grid: Grid) -> Mask:
        """The offerings whose node would count against one of the RI pools."""
        return grid.axes.only(
            (pool.instance_type, pool.zone, ON_DEMAND)
            for pool in self.pools
            if pool.platform == grid.node_class.platform and pool.tenancy == grid.tenancy
        )

    @cached_property
    def _discounts(self) -> Callable[[Grid], DiscountArrays]:
        return cache(lambda grid: discount_arrays(self.bill, grid.axes.shape, grid.billed_as_all()))

    def _small_enough(self) -> Mask:
        most = self.settings.max_vcpus
        return along(TYPE_AXIS, [not most or each.vcpus <= most for each in self.launches.axes.types])

    def _compatible(self, template: NodeTemplate, needs: Needs, in_pool: Mask) -> Mask:
        offerings = template.selected_by(needs.terms)
        if needs.bounds != NO_BOUNDS:
            offerings &= self._within(needs.bounds, template, in_pool)
        if needs.zone is not None:
            offerings &= along(ZONE_AXIS, [zone == needs.zone for zone in self.launches.axes.zones])
        if not needs.spot:
            offerings &= along(CAPACITY_TYPE_AXIS, [each == ON_DEMAND for each in CAPACITY_TYPES])
        return offerings

    def _within(self, bounds: Bounds, template: NodeTemplate, in_pool: Mask) -> Mask:
        """`Bounds.admit_new`, for every offering at once."""
        nodepool = template.nodepool.name
        wanted = {ZONE: bounds.zone} if bounds.zone else {}
        if bounds.arch and nodepool in bounds.later:
            wanted[ARCH] = bounds.arch
        offerings = template.selected_by([Requirements.from_labels(wanted)])
        if nodepool in bounds.shunned:
            return np.zeros_like(offerings)
        return offerings & in_pool if nodepool in bounds.lighter else offerings

    def _sparing_accelerated(self, options: list[Option]) -> list[Option]:
        """Close accelerated and metal types to the pods that can do without them."""
        has_plain_option = np.zeros(len(self.needs), dtype=bool)
        for option in filter(self._is_plain, options):
            has_plain_option |= option.compatible
        plain_only = np.zeros(len(self.needs), dtype=bool)
        for position, needs in enumerate(self.needs):
            plain_only[position] = keeps_to_plain_types(
                plain_type_fits=bool(has_plain_option[position]),
                wants_device=needs.device,
                allow_accelerated=self.settings.allow_accelerated,
            )
        return [
            option if self._is_plain(option) else replace(option, compatible=option.compatible & ~plain_only)
            for option in options
        ]

    def _is_plain(self, option: Option) -> bool:
        return self.launches.axes.catalog.types[option.launch.instance_type].plain


def _unbeaten(
    rows: NDArray[np.intp], prices: NDArray[np.float64], merits: NDArray[np.int64]
) -> Iterator[int]:
    """The rows that have, against each cheaper one, some merit in which they are better."""
    left = rows[np.argsort(prices[rows], kind="stable")]
    while len(left):
        cheapest = left[0]
        yield int(cheapest)
        left = left[(merits[left] > merits[cheapest]).any(axis=1)]
