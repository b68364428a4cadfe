"""A fleet's `Bill` under every commitment of the Organization."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from math import isclose
from typing import Self

from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.pools import ON_DEMAND, PoolKey
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.pricing.bill import Bill, Charge, split_by_biller
from zonal_ri.pricing.discounts import NOTHING, Item
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.pricing.margin import Margin
from zonal_ri.pricing.outside import Outside
from zonal_ri.pricing.usage import item_of

_DECIMALS = 8


def bill_of(
    catalog: Catalog,
    pools: Iterable[Offering],
    fleet: Iterable[BilledAs],
    commitments: Commitments | None,
) -> Bill:
    """Without `commitments`, only the pools' Zonal RIs are known. Raises UnknownBillError."""
    pools = list(pools)
    plain = Bill.of(catalog, pools, fleet)
    if commitments is None or not commitments.reach_beyond_the_pools:
        return plain
    outside = Outside.of(commitments, catalog, pools, _usage(plain, plain.fleet))
    items = cache(lambda instance: _item(instance) if _is_priced_on_demand(plain, instance) else None)
    margin = _margin(outside, plain)
    return WholeBill(catalog, plain.fleet, plain.zonal_ris, margin, items, in_auto_mode=plain.in_auto_mode)


@dataclass(frozen=True)
class WholeBill(Bill):
    """Its total is what the fleet adds to the Organization's bill, which can be more than its list price.

    Spot instances, and those with no known price, are left to `Bill`.
    """

    margin: Margin
    item_of: Callable[[BilledAs], Item | None]  # None for those that are left to `Bill`

    def holding_slots_for(self, launches: Iterable[BilledAs]) -> Self:
        held = super().holding_slots_for(launches)
        return replace(held, margin=_margin(self.margin.outside, held))

    def at_its_dearest(self) -> Self:
        """With no more of the Compute plans than is sure to be there."""
        outside = self.margin.outside
        return replace(
            self, margin=_margin(replace(outside, compute_shares=outside.compute_shares[-1:]), self)
        )

    def with_fleet(self, fleet: Counter[BilledAs]) -> Self:
        running, in_auto_mode = split_by_biller(fleet)
        return replace(self, fleet=running, in_auto_mode=in_auto_mode)

    def borrowers(self, instance: BilledAs) -> int:
        """How many instances of other accounts would take the discount of this pool's idle slots."""
        return self.margin.outside.borrowers[_item(instance)] if instance.capacity_type == ON_DEMAND else 0

    @cached_property
    def uncovered(self) -> Counter[BilledAs]:
        undiscounted = {each: n for each, n in self.fleet.items() if self.item_of(each) is None}
        return Counter(undiscounted) - self.priced_slots

    @cached_property
    def priced_slots(self) -> Counter[BilledAs]:
        """Filling a lent slot costs what the borrower then pays, so that needs a price too."""
        slots = self.zonal_ris.slots
        return slots - Counter({each: self.borrowers(each) for each in slots if self.item_of(each) is None})

    @property
    def warnings(self) -> list[str]:
        return [
            f"some launches and moves in the {family} family cannot be priced, and are avoided: {reason}"
            for (_, family), reason in sorted(self.margin.unknowns.reasons.items())
        ]

    def why_not_comparable(self, other: Bill) -> str | None:
        if not self.margin.unknowns.reasons:
            return None
        ours = self.margin.unknown_parts(self._priced_usage)
        theirs = self.margin.unknown_parts(self.with_fleet(other.fleet)._priced_usage)
        return next((self.margin.unknowns.reasons[each] for each in ours if ours[each] != theirs[each]), None)

    @cached_property
    def discounted_costs(self) -> tuple[float, ...]:
        return self.margin.of(self._priced_usage).costs

    def _ec2_charges_in_turn(self, launches: Sequence[BilledAs]) -> list[Charge]:
        """Like launches are taken together, at the place of the first. The costs add up to `cost_of` all."""
        charges = super()._ec2_charges_in_turn(launches)
        positions = defaultdict(list)
        for position, instance in enumerate(launches):
            positions[instance].append(position)
        bill = self
        for instance, alike in positions.items():
            if self.item_of(instance):
                for position, cost in zip(alike, bill._costs_in_turn(instance, len(alike)), strict=True):
                    charges[position] = charges[position]._replace(hourly_cost=cost)
                bill = bill.after(launch=[instance] * len(alike))
            elif self.list_price(instance) is None:
                for position in alike[max(0, self.priced_slots[instance] - self.fleet[instance]) :]:
                    charges[position] = charges[position]._replace(hourly_cost=None)
        return charges

    def is_discountable(self, instance: BilledAs) -> bool:
        item = self.item_of(instance)
        return bool(self.margin.discounts_for(item)) if item else super().is_discountable(instance)

    def compute_rates(self, instance: BilledAs) -> list[float | None]:
        item = self.item_of(instance)
        return [plan.rate(item) if item else None for plan in self.margin.compute_plans]

    @property
    def _priced_usage(self) -> dict[Item, int]:
        return {item: n for each, n in self.fleet.items() if (item := self.item_of(each))}

    def _costs_in_turn(self, instance: BilledAs, count: int) -> list[float | None]:
        @cache
        def bill_with(launches: int) -> Bill:
            return self.with_fleet(self.fleet + Counter({instance: launches}))

        known = bisect_left(
            range(1, count + 1), True, key=lambda n: bool(bill_with(n).why_not_comparable(self))
        )
        costs = _steps(lambda n: bill_with(n).priced_total, 0, known) if known else ()
        return [*(round(cost, _DECIMALS) + 0.0 for cost in costs), *[None] * (count - known)]


def _steps(total: Callable[[int], float], first: int, last: int) -> Iterator[float]:
    """Each `total(n + 1) - total(n)`. They change only where a discount runs out, so few are worked out."""
    average = (total(last) - total(first)) / (last - first)
    at_the_ends = (total(first + 1) - total(first), total(last) - total(last - 1))
    if all(isclose(step, average, abs_tol=NOTHING) for step in at_the_ends):
        yield from [average] * (last - first)
    else:
        middle = (first + last) // 2
        yield from _steps(total, first, middle)
        yield from _steps(total, middle, last)


def _margin(outside: Outside, bill: Bill) -> Margin:
    return Margin(outside, _usage(bill, bill.zonal_ris.slots), _usage(bill, bill.fleet))


def _usage(bill: Bill, instances: Counter[BilledAs]) -> Counter[Item]:
    return Counter({_item(each): n for each, n in instances.items() if _is_priced_on_demand(bill, each)})


def _is_priced_on_demand(bill: Bill, instance: BilledAs) -> bool:
    return instance.capacity_type == ON_DEMAND and bill.list_price(instance) is not None


@lru_cache(maxsize=2**16)
def _item(instance: BilledAs) -> Item:
    return item_of(PoolKey(instance.zone, instance.instance_type, instance.platform, instance.tenancy))
