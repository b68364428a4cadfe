"""A `Bill` as arrays, for a search that prices thousands of changes a second.

A host is an instance that is running or could be launched, known by its position in a list. Money is whole
millionths of a dollar an hour.

Totals and savings are exact. Where hosts compete for a discount, the price of one host is an estimate, which
takes the Compute plans to be full if they may be.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from zonal_ri.accounting.pools import SPOT
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.buckets import as_contested
from zonal_ri.pricing.competing_pools import CompetingPools
from zonal_ri.pricing.host_pools import (
    NO_POOL,
    Floats,
    HostPools,
    Ints,
    LinearBill,
    LinearProgram,
    Mask,
    ShadowPrices,
    Tally,
)
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.pricing.money import to_micros
from zonal_ri.pricing.zonal_pools import ZonalPools

NOT_FOR_SALE = 10**13  # a price above any saving
_SLOT_TIE_BREAK = 1000  # a free slot counts for one part in this many of its list price


@dataclass(frozen=True, kw_only=True, eq=False)
class Tariff:
    list_price: Ints  # [hosts] with its fee. NOT_FOR_SALE if it can be had only in a free slot
    compute_rates: Ints  # [hosts, Compute plans] with its fee. NOT_FOR_SALE where the plan does not cover it
    for_sale: Mask  # [hosts]
    discountable: Mask  # [hosts] whether an RI or an EC2 Instance plan could pay for it
    priced_by_zone: Mask  # [hosts] whether it could cost less than its twin in another zone
    _pools: HostPools

    @classmethod
    def of(cls, bill: Bill, hosts: Sequence[BilledAs], for_sale: Sequence[bool]) -> Self:
        """`for_sale` is False for a host that EC2 would launch only into a reserved slot."""
        item_of = bill.outside.item_of
        instances = [host.to_ec2 for host in hosts]
        pools = [
            *dict.fromkeys(filter(item_of, instances)),
            *(each for each in bill.zonal_ris.slots if not item_of(each)),
        ]
        numbers = {instance: number for number, instance in enumerate(pools, start=NO_POOL + 1)}
        pool_of = np.array([numbers.get(instance, NO_POOL) for instance in instances], dtype=np.int64)
        items = list(map(item_of, pools))
        by_zone = [item is None or as_contested(item, bill.margin).zone is not None for item in items]
        spot = np.array([host.capacity_type == SPOT for host in hosts], dtype=bool)

        sold = np.array(for_sale, dtype=bool)
        fees = np.array([to_micros(bill.fee(host)) for host in hosts], dtype=np.int64)
        prices = np.array([to_micros(bill.list_price(host)) for host in hosts], dtype=np.int64) + fees
        prices[~sold] = NOT_FOR_SALE
        kind = ZonalPools if bill.outside.is_empty else CompetingPools
        return cls(
            list_price=prices,
            compute_rates=compute_rates(bill, hosts) + fees[:, np.newaxis],
            for_sale=sold,
            discountable=np.array([False, *map(bill.is_discountable, pools)])[pool_of],
            priced_by_zone=np.array([False, *by_zone])[pool_of] | spot,
            _pools=kind(
                margin=bill.margin,
                pool_of=pool_of,
                for_sale=sold,
                fixed_price=np.where(pool_of == NO_POOL, prices, fees),
                slots=np.array([0, *(bill.margin.priced_slots[instance] for instance in pools)]),
                list_price=np.array([0, *(to_micros(bill.list_price(instance)) for instance in pools)]),
                items=[None, *items],
            ),
        )

    # What a fleet costs

    def tally(self, hosts: Sequence[int] | Ints = ()) -> Tally:
        nothing = Tally(total=0, total_with_plans_full=0, fixed=0, filled=np.zeros_like(self._pools.slots))
        return self.after(nothing, remove=[], launch=list(hosts))

    def after(self, tally: Tally, remove: list[int], launch: list[int]) -> Tally:
        pools = self._pools
        filled = tally.filled.copy()
        fixed = tally.fixed
        for host in remove:
            filled[pools.pool_of[host]] -= 1
            fixed -= int(pools.fixed_price[host])
        for host in launch:
            filled[pools.pool_of[host]] += 1
            fixed += int(pools.fixed_price[host])
        return pools.tally(fixed, filled)

    def saving(self, before: Tally, after: Tally) -> int:
        """What the change is sure to save, whether the Compute plans are free or full."""
        least = min(before.total - after.total, self.money_to_spend(before, after))
        return 0 if abs(least) <= self._pools.rounding else least

    def money_to_spend(self, before: Tally, after: Tally) -> int:
        """What the change saves, on the scale of `price_of_one_more`."""
        return before.total_with_plans_full - after.total_with_plans_full

    def can_launch(self, after: Tally, launch: list[int]) -> bool:
        """Whether each launch is for sale or has a slot. `after` already counts them."""
        pools = [self._pools.pool_of[host] for host in launch if not self.for_sale[host]]
        return all(after.filled[pool] <= self._pools.slots[pool] for pool in pools)

    def add_to(
        self, program: LinearProgram, start: Tally, unit: int = 1, *, as_a_change: bool = False
    ) -> LinearBill:
        """Adds the commitments' rows and columns. A cost of 1 in the program is `unit` millionths.

        `as_a_change` says that the columns change the fleet of `start`, and do not describe one afresh.
        """
        return self._pools.add_to(program, start, unit, as_a_change=as_a_change)

    # What one host costs

    def price_of_one_more(self, tally: Tally, hosts: Ints) -> Ints:
        """What each of `hosts`, launched alone, would add to the bill. It may be NOT_FOR_SALE."""
        pools = self._pools
        pool = pools.pool_of[hosts]
        uncovered = (pools.list_price * (1 - pools.share_covered(tally))).astype(np.int64)
        launchable = self.for_sale[hosts] | (tally.filled < pools.slots)[pool]
        return np.where(launchable, uncovered[pool] + pools.fixed_price[hosts], NOT_FOR_SALE)

    def most_affordable(self, tally: Tally, host: int, money: int, most: int) -> int:
        """No more than this many of the host, up to `most`, can be launched for the money."""
        if not self.for_sale[host]:
            pool = self._pools.pool_of[host]
            most = min(most, max(0, int(self._pools.slots[pool] - tally.filled[pool])))
        after = tally
        for count in range(most):
            after = self.after(after, [], [host])
            if -self.money_to_spend(tally, after) > money:
                return count
        return most

    def price_class(self, host: int) -> Hashable:
        """Hosts of one class change any bill by the same amount."""
        pool = int(self._pools.pool_of[host])
        item = self._pools.items[pool]
        fixed_price = int(self._pools.fixed_price[host])
        if item and self.for_sale[host]:
            return as_contested(item, self._pools.margin), fixed_price
        return int(self.list_price[host]), pool, fixed_price

    # What a host costs once the commitments that it uses up are counted too

    def zero_shadow_prices(self) -> ShadowPrices:
        """These stand in until a program has been solved."""
        buckets = len(self._pools.idle(self.tally()))
        return ShadowPrices(np.zeros(len(self._pools.slots)), np.zeros(buckets))

    def opportunity_cost_of_launching(self, tally: Tally, hosts: Ints, shadow: ShadowPrices) -> Floats:
        """As `price_of_one_more`, but an idle discount is charged what it could save in another use.

        That is never 0, so callers may divide by it. Of two slots with no other use, the smaller costs less.
        """
        pools = self._pools
        covered = pools.share_covered(tally)
        if_covered = shadow.of_pool + pools.list_price / _SLOT_TIE_BREAK + 1
        costs: Floats = covered * if_covered + (1 - covered) * np.maximum(1, pools.list_price)
        costs[NO_POOL] = 0
        return costs[pools.pool_of[hosts]] + pools.fixed_price[hosts]

    def opportunity_cost_of_keeping(self, tally: Tally, host: int, shadow: ShadowPrices) -> float:
        """What removing a running host would save or, if that is more, what its discount could elsewhere."""
        saved = self.money_to_spend(tally, self.after(tally, [host], []))
        return max(saved, float(shadow.of_pool[self._pools.pool_of[host]] + self._pools.fixed_price[host]))

    def opportunity_cost_of_change(self, before: Tally, after: Tally, shadow: ShadowPrices) -> float:
        """What the commitments that a change takes could have saved in their best use."""
        return float((self._pools.idle(before) - self._pools.idle(after)) @ shadow.of_unit)


def compute_rates(bill: Bill, instances: Sequence[BilledAs]) -> Ints:
    """[instances, Compute plans] the rates in millionths, or NOT_FOR_SALE where a plan has none."""
    rates = [[to_micros(rate) or NOT_FOR_SALE for rate in bill.compute_rates(each)] for each in instances]
    return np.array(rates, dtype=np.int64).reshape(len(instances), len(bill.margin.compute_plans))
