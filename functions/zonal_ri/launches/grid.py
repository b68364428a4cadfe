"""The node that each offering would become under one node class, as arrays over the axes of axes.py."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zonal_ri.accounting.platforms import WINDOWS
from zonal_ri.kube import labels
from zonal_ri.kube.node_classes import NodeClass
from zonal_ri.kube.quantities import ONE, Resources, spell
from zonal_ri.kube.requirements import Requirement, Requirements
from zonal_ri.launches import instance_types
from zonal_ri.launches.axes import CAPACITY_TYPES, TYPE_AXIS, ZONE_AXIS, Axes, Cell, Label, Mask, along
from zonal_ri.launches.compatibility import why_incompatible
from zonal_ri.launches.pod_eni import POD_ENI, fewest_branch_interfaces
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.pricing.price_arrays import Prices, fees, list_prices

Amounts = Mapping[str, NDArray[np.int64]]  # for each resource, its amount by instance type

HUGE_PAGES = "hugepages-"  # how the names of those resources begin
LARGEST_AMOUNT = 2**62  # the arrays hold 64-bit integers

_TRUE = np.ones(1, dtype=bool)
_ABSENT = Label.constant(None)
_AMD64 = Requirement.of(labels.ARCH, "In", ["amd64"])


class Check(NamedTuple):
    """One condition on a launch: the offerings that meet it, and why a given one does not."""

    passes: Mask
    why_not: Callable[[Cell], str]


def ruling_out(axis: int, reasons: Sequence[str | None]) -> list[Check]:
    """A check that fails each position on the axis that has a reason, or no check if none has."""
    if not any(reasons):
        return []
    return [Check(along(axis, [not reason for reason in reasons]), lambda cell: reasons[cell[axis]] or "")]


@dataclass(frozen=True, kw_only=True, eq=False)
class Grid:
    axes: Axes
    node_class: NodeClass
    tenancy: str
    labels: Mapping[str, Label]
    reachable: Mask  # the node class has a subnet in the zone
    capacity: Amounts
    allocatable: Amounts
    in_huge_pages: NDArray[np.int64]  # by instance type: memory that `allocatable` already leaves out
    pod_eni_is_lower_bound: Mask  # by instance type: it may have more branch interfaces than we say
    prices: Prices  # list prices
    overlaid_prices: Prices  # after NodeOverlays, which guide choices but are not money
    fees: Prices  # by instance type: Auto Mode's, or else 0
    obstacles: Sequence[Check] = ()  # what stops launches for now. `checks` leaves these out
    undecided_labels: frozenset[str] = frozenset()  # a node will have them, with values that we cannot tell

    @classmethod
    def of(cls, axes: Axes, node_class: NodeClass, tenancy: str) -> "Grid":
        windows_build = node_class.family.windows_build
        is_windows = windows_build or node_class.platform.startswith(WINDOWS)
        class_labels = {
            labels.OS: Label.constant("windows" if is_windows else "linux"),
            labels.WINDOWS_BUILD: Label.constant(windows_build),
            labels.TENANCY: Label.constant(tenancy),
        }
        has_subnet = [node_class.zones is None or zone in node_class.zones for zone in axes.zones]
        capacity = []
        allocatable = []
        for hardware in axes.types:
            total = instance_types.capacity(hardware, node_class)
            capacity.append(total)
            allocatable.append(instance_types.allocatable(hardware, node_class, total))
        branch_interfaces = np.array([fewest_branch_interfaces(each) for each in axes.types], dtype=np.int64)
        pod_eni = {POD_ENI: branch_interfaces * ONE}
        prices = list_prices(
            axes.catalog, CAPACITY_TYPES, axes.zones, list(axes.type_index), node_class.platform, tenancy
        )
        return cls(
            axes=axes,
            node_class=node_class,
            tenancy=tenancy,
            labels=axes.labels | class_labels,
            reachable=along(ZONE_AXIS, has_subnet),
            capacity=_by_resource(capacity) | pod_eni,
            allocatable=_by_resource(allocatable) | pod_eni,
            in_huge_pages=np.zeros(len(axes.types), dtype=np.int64),
            pod_eni_is_lower_bound=branch_interfaces > 0,
            prices=prices,
            overlaid_prices=prices,
            fees=fees(axes.catalog, list(axes.type_index), auto_mode=node_class.auto_mode),
        )

    @property
    def is_windows(self) -> bool:
        return self.label(labels.OS).values == ["windows"]

    @cached_property
    def for_sale(self) -> Mask:
        """What EC2 offers at a price that we know."""
        return self.axes.offered & ~np.isnan(self.prices + self.fees)

    @cached_property
    def bootable(self) -> Mask:
        """What one of the node class's AMIs can boot. If they are not known, that is everything."""
        bootable = np.full(self.axes.shape, not self.node_class.amis)
        for ami in self.node_class.amis:
            bootable |= self.passing(map(self._meets, ami.values()))
        return bootable

    @cached_property
    def _compatible(self) -> list[Check]:
        reasons = (why_incompatible(hardware, self.node_class) for hardware in self.axes.types)
        subject = f"node class {self.node_class.name}" if self.node_class.name else "its node class"
        return ruling_out(TYPE_AXIS, [reason and f"{subject} {reason}" for reason in reasons])

    def label(self, key: str) -> Label:
        return self.labels.get(key, _ABSENT)

    def labels_at(self, cell: Cell) -> dict[str, str]:
        values = {key: label.at(cell) for key, label in sorted(self.labels.items())}
        return {key: value for key, value in values.items() if value is not None}

    def billed_as(self, cell: Cell) -> BilledAs:
        instance_type, zone, capacity_type = self.axes.names(cell)
        node_class = self.node_class
        return BilledAs(
            zone, instance_type, node_class.platform, self.tenancy, capacity_type, node_class.auto_mode
        )

    def billed_at(self, index: int) -> BilledAs:
        """`index` is in the flattened grid."""
        return self.billed_as(Cell(*map(int, np.unravel_index(index, self.axes.shape))))

    def billed_as_all(self) -> Iterator[BilledAs]:
        """As EC2 sees them, in the order of the flattened grid."""
        for capacity_type, zone, name in product(CAPACITY_TYPES, self.axes.zones, self.axes.type_index):
            yield BilledAs(zone, name, self.node_class.platform, self.tenancy, capacity_type)

    def capacity_of(self, resource: str) -> NDArray[np.int64]:
        """By instance type."""
        return self._amount_of(self.capacity, resource)

    def allocatable_of(self, resource: str) -> NDArray[np.int64]:
        """By instance type."""
        return self._amount_of(self.allocatable, resource)

    def checks(self, requirements: Requirements, requests: Resources) -> Iterator[Check]:
        """All that a launch must meet. Whether EC2 lists the offering is left out: an RI reserves it."""
        if self.is_windows:
            yield self._meets(_AMD64, "Windows needs amd64: ")
        for key, requirement in requirements.items():
            # A requirement on a custom label defines that label, and so rules out no offering.
            if not (labels.is_custom(key) and requirement.satisfiable):
                yield self._meets(requirement)
        yield Check(self.reachable, self._no_subnet)
        yield from self._compatible
        if self.node_class.amis:
            yield Check(self.bootable, self._no_ami)
        yield from self.size_checks(requests)

    def size_checks(self, requests: Resources) -> Iterator[Check]:
        for resource, wanted in requests.items():
            if wanted:
                enough = self.allocatable_of(resource) >= wanted
                if resource == POD_ENI:
                    # Karpenter knows the exact number, and lists in a NodeClaim only the types that have it.
                    enough |= self.pod_eni_is_lower_bound
                yield Check(enough, partial(self._too_little, resource, wanted))

    def launch_checks(self, requirements: Requirements, requests: Resources) -> list[Check]:
        """`checks`, for a NodePool or NodeClaim. Unlike a pod, it can ask EC2 for an undecided label."""
        if self.undecided_labels:
            decided = (each for key, each in requirements.items() if key not in self.undecided_labels)
            requirements = Requirements(decided)
        return list(self.checks(requirements, requests))

    def passing(self, checks: Iterable[Check]) -> Mask:
        # Most checks vary along one axis, and are quicker to combine before they are broadcast.
        by_type, others = _TRUE, _TRUE
        for passes, _ in checks:
            if passes.shape[-1] == passes.size:
                by_type = by_type & passes
            else:
                others = others & passes
        return np.logical_and(by_type, others, out=np.empty(self.axes.shape, dtype=bool))

    def meeting(self, requirements: Requirements) -> Mask:
        return self.passing(self.checks(requirements, {}))

    def why_not(self, checks: Iterable[Check], cell: Cell) -> str | None:
        """The reason of the first check that the offering fails."""
        for check in checks:
            if not np.broadcast_to(check.passes, self.axes.shape)[cell]:
                return check.why_not(cell)
        return None

    def _amount_of(self, amounts: Amounts, resource: str) -> NDArray[np.int64]:
        if resource in amounts:
            return amounts[resource]
        return np.zeros(len(self.axes.types), dtype=np.int64)

    def _meets(self, requirement: Requirement, because: str = "") -> Check:
        label = self.label(requirement.key)

        def why_not(cell: Cell) -> str:
            subject = self.axes.types[cell.type].name if label.axis == TYPE_AXIS else "the offering"
            return because + requirement.mismatch(subject, label.at(cell))

        return Check(label.mask(requirement), why_not)

    def _no_subnet(self, cell: Cell) -> str:
        return f"node class {self.node_class.name} has no subnet in {self.axes.zones[cell.zone]}"

    def _no_ami(self, cell: Cell) -> str:
        name = self.axes.types[cell.type].name
        architecture = self.label(labels.ARCH).at(cell)
        return f"node class {self.node_class.name} has no AMI that boots {name} ({architecture})"

    def _too_little(self, resource: str, wanted: int, cell: Cell) -> str:
        name = self.axes.types[cell.type].name
        amount = spell(resource, int(self.allocatable_of(resource)[cell.type]))
        return f"{resource}: wanted {spell(resource, wanted)}, and {name} has {amount} allocatable"


def amounts_at(amounts: Amounts, cell: Cell) -> dict[str, int]:
    return {resource: int(row[cell.type]) for resource, row in sorted(amounts.items()) if row[cell.type]}


def _by_resource(by_type: list[Resources]) -> dict[str, NDArray[np.int64]]:
    amounts = {}
    for resource in set[str]().union(*by_type):
        amounts[resource] = np.array([of_type.get(resource, 0) for of_type in by_type], dtype=np.int64)
    return amounts
