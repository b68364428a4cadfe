"""A fleet's `Bill` under every commitment of the Organization."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from math import isclose
from typing import Self

from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.pools import ON_DEMAND, PoolKey
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.pricing.bill import Bill, Charge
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
    return WholeBill(catalog, plain.fleet, plain.zonal_ris, _margin(outside, plain), items)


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
        return replace(self, fleet=fleet)

    def borrowers(self, instance: BilledAs) -> int:
        """How many instances of other accounts would take the discount of this pool's idle slots."""
        return self.margin.outside.borrowers[_item(instance)] if instance.capacity_type == ON_DEMAND else 0

    @cached_property
    def uncovered(self) -> Counter[BilledAs]:
        undiscounted = {each: n for each, n in self.fleet.items() if self.item_of(each) is None}
        return self.zonal_ris.leave_uncovered(Counter(undiscounted))

    @cached_property
    def discounted_costs(self) -> tuple[float, ...]:
        usage = {item: n for each, n in self.fleet.items() if (item := self.item_of(each))}
        return self.margin.of(usage).costs

    def charges_in_turn(self, launches: Iterable[BilledAs]) -> list[Charge]:
        """Like launches are taken together, at the place of the first. The costs add up to `cost_of` all."""
        launches = list(launches)
        charges = super().charges_in_turn(launches)
        positions = defaultdict(list)
        for position, instance in enumerate(launches):
            if self.item_of(instance):
                positions[instance].append(position)
        bill = self
        for instance, alike in positions.items():
            for position, cost in zip(alike, bill._costs_in_turn(instance, len(alike)), strict=True):
                charges[position] = charges[position]._replace(hourly_cost=round(cost, _DECIMALS) + 0.0)
            bill = bill.after(launch=[instance] * len(alike))
        return charges

    def is_discountable(self, instance: BilledAs) -> bool:
        item = self.item_of(instance)
        return bool(self.margin.discounts_for(item)) if item else super().is_discountable(instance)

    def compute_rates(self, instance: BilledAs) -> list[float | None]:
        item = self.item_of(instance)
        return [plan.rate(item) if item else None for plan in self.margin.compute_plans]

    def _costs_in_turn(self, instance: BilledAs, count: int) -> Iterator[float]:
        @cache
        def total_with(launches: int) -> float:
            return self.with_fleet(self.fleet + Counter({instance: launches})).priced_total

        return _steps(total_with, 0, count)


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
    return Margin(outside, _usage(bill, bill.zonal_ris.slots))


def _usage(bill: Bill, instances: Counter[BilledAs]) -> Counter[Item]:
    return Counter({_item(each): n for each, n in instances.items() if _is_priced_on_demand(bill, each)})


def _is_priced_on_demand(bill: Bill, instance: BilledAs) -> bool:
    return instance.capacity_type == ON_DEMAND and bill.list_price(instance) is not None


@lru_cache(maxsize=2**16)
def _item(instance: BilledAs) -> Item:
    return item_of(PoolKey(instance.zone, instance.instance_type, instance.platform, instance.tenancy))
