"""What a fleet adds to the Organization's bill, in USD an hour, once every commitment is applied.

A commitment is paid for whether or not it is used, so its own cost is no part of a bill. The rest is:

- On-Demand instances that may compete with other usage for a discount. margin.py prices them together.
- All other instances. Each costs nothing in a Zonal RI's slot, and its list price otherwise.
- Auto Mode's fees, which no commitment covers.

If the pools' Zonal RIs are the only commitments, the first part is empty.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import isclose
from typing import NamedTuple, Self

from zonal_ri.accounting.commitments import NOT_GIVEN, Commitments
from zonal_ri.accounting.offerings import Offering
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.pricing.auto_mode import fee_for
from zonal_ri.pricing.discounts import NOTHING, Item
from zonal_ri.pricing.instances import BilledAs, list_price
from zonal_ri.pricing.margin import Margin
from zonal_ri.pricing.money import Cost, total_of
from zonal_ri.pricing.outside import Outside
from zonal_ri.pricing.zonal import SLOT_COST, ZonalRis

_DECIMALS = 8


class Charge(NamedTuple):
    """What one launch adds to the bill, and the pool whose slot it fills."""

    hourly_cost: float | None
    pool_id: str | None


@dataclass(frozen=True)
class Bill:
    """One fleet's bill. `after` gives the bill of a changed fleet, under the same commitments."""

    fleet: Counter[BilledAs]  # as EC2 sees it
    in_auto_mode: Counter[BilledAs]  # the part of the fleet that pays a fee
    zonal_ris: ZonalRis
    margin: Margin

    @classmethod
    def of(
        cls,
        catalog: Catalog,
        pools: Iterable[Offering] = (),
        fleet: Iterable[BilledAs] = (),
        commitments: Commitments = NOT_GIVEN,
    ) -> Self:
        """`fleet` is the instances that the caller may remove. The pools' counts include them.

        Raises UnknownBillError if `commitments` lacks an account that shares discounts with the fleet's.
        """
        pools = list(pools)
        running, in_auto_mode = _split_by_biller(Counter(fleet))
        zonal_ris = ZonalRis.available_to(running, pools)
        outside = Outside.of(commitments, catalog, pools, running)
        return cls(running, in_auto_mode, zonal_ris, Margin(outside, zonal_ris.slots, running))

    # Other bills

    def after(self, launch: Iterable[BilledAs] = (), remove: Iterable[BilledAs] = ()) -> Self:
        launched, launched_in_auto_mode = _split_by_biller(Counter(launch))
        removed, removed_in_auto_mode = _split_by_biller(Counter(remove))
        return replace(
            self,
            fleet=_changed(self.fleet, launched, removed),
            in_auto_mode=_changed(self.in_auto_mode, launched_in_auto_mode, removed_in_auto_mode),
        )

    def with_fleet(self, fleet: Counter[BilledAs]) -> Self:
        running, in_auto_mode = _split_by_biller(fleet)
        return replace(self, fleet=running, in_auto_mode=in_auto_mode)

    def holding_slots_for(self, launches: Iterable[BilledAs]) -> Self:
        """The bill of a scheduler that was granted a free slot for each of these launches, and no other."""
        granted, _ = _split_by_biller(Counter(launches))
        slots = (self.fleet & self.zonal_ris.slots) + granted
        margin = Margin(self.outside, slots, self.fleet)
        return replace(self, zonal_ris=replace(self.zonal_ris, slots=slots), margin=margin)

    def with_plans_full(self) -> Self:
        """The bill if unseen usage takes as much of the Compute plans as it may."""
        return replace(self, margin=Margin(self.outside.with_plans_full(), self.zonal_ris.slots, self.fleet))

    # What the fleet costs. A single figure is for the case that the Compute plans are free.

    @property
    def total(self) -> float | None:
        """It is None if it depends on a price or a rate that is unknown."""
        is_unknown = self.unpriced or self.why_not_comparable(self.with_fleet(Counter()))
        return None if is_unknown else self.priced_total

    @cached_property
    def priced_total(self) -> float:
        """The part of the total that is known."""
        costs = ((self.list_price(each) or 0.0) * count for each, count in self._at_list_price.items())
        fees = ((self.fee(each) or 0.0) * count for each, count in self.in_auto_mode.items())
        return sum(costs, self._competing_cost.plans_free) + sum(fees)

    @property
    def unpriced(self) -> list[BilledAs]:
        without_price = [instance for instance in self._at_list_price if self.list_price(instance) is None]
        return without_price + [instance for instance in self.in_auto_mode if self.fee(instance) is None]

    @property
    def warnings(self) -> list[str]:
        return [
            f"some launches and moves in the {family} family cannot be priced, and are avoided: {reason}"
            for (_, family), reason in sorted(self.margin.unknowns.reasons.items())
        ]

    # What a change costs

    def cost_of(self, launch: Iterable[BilledAs] = (), remove: Iterable[BilledAs] = ()) -> float | None:
        """What the change adds to the bill, which is negative for a saving."""
        return self.after(launch, remove).excess_over(self)

    def excess_over(self, other: "Bill") -> float | None:
        difference = self.minus(other)
        return None if difference is None else difference.plans_free

    def minus(self, other: "Bill") -> Cost | None:
        """The difference is None only if an unknown price weighs more on one bill than on the other."""
        if self.why_not_comparable(other):
            return None
        sure = total_of(
            _priced_difference(self._at_list_price, other._at_list_price, self.list_price),
            _priced_difference(self.in_auto_mode, other.in_auto_mode, self.fee),
        )
        if sure is None:
            return None
        ours, theirs = self._competing_cost, other._competing_cost
        return Cost(sure + ours.plans_free - theirs.plans_free, sure + ours.plans_full - theirs.plans_full)

    def why_not_comparable(self, other: "Bill") -> str | None:
        """Names the unknown price or rate, outside the fleet, on which the two bills' difference depends."""
        reasons = self.margin.unknowns.reasons
        if not reasons:
            return None
        ours = self.margin.unknown_parts(self._competing)
        theirs = self.margin.unknown_parts(other._competing)
        return next((reasons[family] for family in ours if ours[family] != theirs[family]), None)

    def charges_in_turn(self, launches: Iterable[BilledAs]) -> list[Charge]:
        """What each launch adds to the bill that has those before it. The costs add up to `cost_of` all.

        Like launches are priced together, at the place of the first, since a bill for each would be slow.
        """
        launches = list(launches)
        positions = defaultdict(list)
        for position, launch in enumerate(launches):
            positions[launch.to_ec2].append(position)
        charges = {}
        bill = self
        for instance, alike in positions.items():
            free_slots = self.free_slots(instance)
            costs, bill = bill._costs_in_turn(instance, len(alike))
            for turn, cost in enumerate(costs):
                launch = launches[alike[turn]]
                with_fee = total_of(cost, self.fee(launch)) if launch.auto_mode else cost
                charges[alike[turn]] = Charge(
                    with_fee, self.pool_filled_by(launch) if turn < free_slots else None
                )
        return [charges[position] for position in range(len(launches))]

    # One instance

    def list_price(self, instance: BilledAs) -> float | None:
        return list_price(self.outside.catalog, instance)

    def fee(self, instance: BilledAs) -> float | None:
        """Auto Mode's fee, which is due whatever pays for the instance itself."""
        return fee_for(self.outside.catalog, instance.instance_type) if instance.auto_mode else 0.0

    def is_discountable(self, instance: BilledAs) -> bool:
        """Whether an RI or an EC2 Instance plan could pay for it. A Compute plan could for nearly any."""
        item = self.outside.item_of(instance)
        return bool(self.margin.discounts_for(item)) if item else instance.to_ec2 in self.zonal_ris.slots

    def compute_rates(self, instance: BilledAs) -> list[float | None]:
        """Its rate under each Compute plan."""
        item = self.outside.item_of(instance)
        return [plan.rate(item) if item else None for plan in self.margin.compute_plans]

    def free_slots(self, instance: BilledAs) -> int:
        """How many more such instances would fill a Zonal RI, and so also have capacity reserved for them."""
        return max(0, self.zonal_ris.slots[instance.to_ec2] - self.fleet[instance.to_ec2])

    def pool_filled_by(self, instance: BilledAs) -> str | None:
        """The pool in which one more such instance would take a free slot."""
        return self.zonal_ris.pool_ids[instance.to_ec2] if self.free_slots(instance) else None

    @property
    def outside(self) -> Outside:
        return self.margin.outside

    @cached_property
    def _competing(self) -> Counter[Item]:
        return self.outside.usage_of(self.fleet)

    @cached_property
    def _competing_cost(self) -> Cost:
        return self.margin.of(self._competing).cost

    @cached_property
    def _at_list_price(self) -> Counter[BilledAs]:
        item_of = self.outside.item_of
        alone = Counter({each: count for each, count in self.fleet.items() if not item_of(each)})
        return alone - self.margin.priced_slots

    def _costs_in_turn(self, instance: BilledAs, count: int) -> tuple[Sequence[float | None], "Bill"]:
        """What each of `count` such launches adds to the one before it, and the bill for the next kind."""
        if not self.outside.item_of(instance):
            free = min(count, max(0, self.margin.priced_slots[instance] - self.fleet[instance]))
            return [SLOT_COST] * free + [self.list_price(instance)] * (count - free), self

        @cache
        def bill_with(launches: int) -> Bill:
            return self.after([instance] * launches) if launches else self

        known = bisect_left(
            range(1, count + 1), True, key=lambda n: bool(bill_with(n).why_not_comparable(self))
        )
        costs = _steps(lambda n: bill_with(n).priced_total, 0, known) if known else ()
        rounded = [round(cost, _DECIMALS) + 0.0 for cost in costs]
        return [*rounded, *[None] * (count - known)], bill_with(count)


def _steps(total: Callable[[int], float], first: int, last: int) -> Iterator[float]:
    """Each `total(n + 1) - total(n)`. They change only where a discount runs out, so few are worked out."""
    average = (total(last) - total(first)) / (last - first)
    first_and_last = (total(first + 1) - total(first), total(last) - total(last - 1))
    if all(isclose(step, average, abs_tol=NOTHING) for step in first_and_last):
        yield from [average] * (last - first)
    else:
        middle = (first + last) // 2
        yield from _steps(total, first, middle)
        yield from _steps(total, middle, last)


def _changed(
    fleet: Counter[BilledAs], launched: Counter[BilledAs], removed: Counter[BilledAs]
) -> Counter[BilledAs]:
    """`fleet + launched - removed`, which would walk the whole fleet twice for a change of one instance."""
    changed = fleet.copy()
    changed.update(launched)
    return changed - removed if removed else changed


def _split_by_biller(instances: Counter[BilledAs]) -> tuple[Counter[BilledAs], Counter[BilledAs]]:
    """Returns all of them as EC2 sees them, and those that Auto Mode charges for too."""
    in_auto_mode = Counter({each: count for each, count in instances.items() if each.auto_mode})
    if not in_auto_mode:
        return instances, in_auto_mode
    to_ec2 = Counter({each.to_ec2: count for each, count in in_auto_mode.items()})
    return instances - in_auto_mode + to_ec2, in_auto_mode


def _priced_difference(
    ours: Counter[BilledAs], theirs: Counter[BilledAs], price_of: Callable[[BilledAs], float | None]
) -> float | None:
    difference = ours.copy()
    difference.subtract(theirs)
    cost = 0.0
    for instance, count in difference.items():
        if count:
            price = price_of(instance)
            if price is None:
                return None
            cost += price * count
    return cost
