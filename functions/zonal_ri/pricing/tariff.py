"""A `Bill` as arrays, for a search that prices thousands of changes a second.

A host is an instance that is running or could be launched, known by its position in a list. Money is whole
millionths of a dollar an hour, so that sums are exact.

`Tariff` knows only Zonal RIs, and whole_tariff.py adds the other commitments. Callers never look inside a
`Tally` or a `CommitmentWorth`, so a search works with either.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from zonal_ri.accounting.pools import SPOT
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.instances import BilledAs

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
HostNumbers = Sequence[int] | Ints

MICROS = 10**6  # in a dollar
NOT_FOR_SALE = 10**13  # a price above any saving
NO_POOL = 0  # the number of a pool with no slots and no price, which holds the hosts that no RI matches
SLOT_TIE_BREAK = 1000  # a free slot counts for one part in this many of its list price


def to_micros(dollars: float | None) -> int:
    """An unknown price counts as 0. `Bill.unpriced` says when that makes a total unknown."""
    return round((dollars or 0) * MICROS)


class Tally(NamedTuple):
    """One fleet's bill. Only `total` is for callers."""

    total: int
    outside_pools: int  # the part of the total that no RI could cover
    filled: Ints  # [pools] the fleet's instances in each pool, which can be more than its slots


class CommitmentWorth(NamedTuple):
    """What a unit of each commitment saves in its best use: its shadow price in a linear program."""

    slot: Floats  # [pools]
    unit: Floats  # [buckets] of the other commitments


class LinearProgram(Protocol):
    """Minimises the cost of columns that are at least 0."""

    def row(self, *, highest: float) -> int: ...

    def column(self, cost: float, entries: dict[int, float], *, whole: bool) -> int: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class Tariff:
    list_price: Ints  # [hosts] with its fee. NOT_FOR_SALE if it can be had only in a free slot
    compute_rates: Ints  # [hosts, Compute plans] with its fee. NOT_FOR_SALE where the plan does not cover it
    for_sale: Mask  # [hosts]
    discountable: Mask  # [hosts] whether any other commitment could pay for it
    priced_by_zone: Mask  # [hosts] whether it could cost less than its twin in another zone
    _pool: Ints  # [hosts]
    _fee: Ints  # [hosts] Auto Mode's, which no commitment covers
    _price_outside_pools: Ints  # [hosts] only the fee for a host in a pool, whose pool is charged the rest
    _slots: Ints  # [pools]
    _overflow_price: Ints  # [pools] of each instance beyond the slots

    @classmethod
    def of(cls, bill: Bill, hosts: Sequence[BilledAs], for_sale: Sequence[bool]) -> Self:
        """`for_sale` is False for a host that EC2 would launch only into a reserved slot."""
        pools = list(bill.zonal_ris.slots)
        pool_numbers = {instance: number for number, instance in enumerate(pools, start=NO_POOL + 1)}
        pool = np.array([pool_numbers.get(host.to_ec2, NO_POOL) for host in hosts], dtype=np.int64)
        in_pool = pool != NO_POOL
        spot = np.array([host.capacity_type == SPOT for host in hosts], dtype=bool)
        fees = np.array([to_micros(bill.fee(host)) for host in hosts], dtype=np.int64)
        prices = np.array([to_micros(bill.list_price(host)) for host in hosts], dtype=np.int64) + fees
        sold = np.array(for_sale, dtype=bool)
        prices[~sold] = NOT_FOR_SALE
        return cls(
            list_price=prices,
            compute_rates=np.zeros((len(hosts), 0), dtype=np.int64),
            for_sale=sold,
            discountable=in_pool,
            priced_by_zone=in_pool | spot,
            _pool=pool,
            _fee=fees,
            _price_outside_pools=np.where(in_pool, fees, prices),
            _slots=np.array([0, *bill.zonal_ris.slots.values()]),
            _overflow_price=np.array([0, *(to_micros(bill.list_price(instance)) for instance in pools)]),
        )

    # What a fleet costs

    def tally(self, hosts: HostNumbers = ()) -> Tally:
        nothing = Tally(total=0, outside_pools=0, filled=np.zeros_like(self._slots))
        return self.after(nothing, remove=[], launch=list(hosts))

    def after(self, tally: Tally, remove: list[int], launch: list[int]) -> Tally:
        filled = tally.filled.copy()
        outside_pools = tally.outside_pools
        for host in remove:
            filled[self._pool[host]] -= 1
            outside_pools -= int(self._price_outside_pools[host])
        for host in launch:
            filled[self._pool[host]] += 1
            outside_pools += int(self._price_outside_pools[host])
        return Tally(outside_pools + self._cost_of_pools(filled), outside_pools, filled)

    def saving(self, before: Tally, after: Tally) -> int:
        """The least that the change is sure to save."""
        return before.total - after.total

    def money_to_spend(self, before: Tally, after: Tally) -> int:
        """What the change saves, on the scale of `price_of_one_more`."""
        return before.total - after.total

    def can_launch(self, after: Tally, launch: list[int]) -> bool:
        """Whether each launch is for sale or has a slot. `after` already counts them."""
        pools = [self._pool[host] for host in launch if not self.for_sale[host]]
        return all(after.filled[pool] <= self._slots[pool] for pool in pools)

    def least_cost(self, hosts: list[int]) -> int:
        """No fleet that includes these hosts costs less."""
        return int(self._price_outside_pools[hosts].sum())

    # What one host costs

    def price_of_one_more(self, tally: Tally, hosts: Ints) -> Ints:
        """What each of `hosts`, launched alone, would add to the bill. It may be NOT_FOR_SALE."""
        return np.where(self._has_free_slot(tally, hosts), self._fee[hosts], self.list_price[hosts])

    def most_affordable(self, tally: Tally, host: int, money: int, most: int) -> int:
        """No more than this many of the host, up to `most`, can be launched for the money."""
        pool = self._pool[host]
        free_slots = max(0, int(self._slots[pool] - tally.filled[pool]))
        if fee := int(self._fee[host]):
            free_slots = min(free_slots, money // fee)
            money -= free_slots * fee
        if not self.for_sale[host]:
            return min(most, free_slots)
        return min(most, free_slots + money // max(1, int(self.list_price[host])))

    def price_class(self, host: int) -> Hashable:
        """Hosts of one class change any bill by the same amount."""
        return int(self.list_price[host]), int(self._pool[host]), int(self._fee[host])

    # What a host costs once the commitments that it uses up are counted too

    def no_worth(self) -> CommitmentWorth:
        """For when no program has been solved."""
        return CommitmentWorth(np.zeros(len(self._slots)), np.zeros(0))

    def opportunity_cost_of_launching(self, tally: Tally, hosts: Ints, worth: CommitmentWorth) -> Floats:
        """As `price_of_one_more`, but a free slot is charged what it could save in another use.

        That is never 0, so callers may divide by it. Of two slots with no other use, the smaller costs less.
        """
        pools = self._pool[hosts]
        slot_cost = self._fee[hosts] + worth.slot[pools] + self._overflow_price[pools] / SLOT_TIE_BREAK + 1
        return np.where(self._has_free_slot(tally, hosts), slot_cost, self.list_price[hosts])

    def opportunity_cost_of_keeping(self, tally: Tally, host: int, worth: CommitmentWorth) -> float:
        """What a running host adds to the bill or, if it is covered, what its slot could save elsewhere."""
        pool = self._pool[host]
        if pool != NO_POOL and tally.filled[pool] <= self._slots[pool]:
            return float(worth.slot[pool] + self._fee[host])
        return float(self.list_price[host])

    def worth_used_up(self, before: Tally, after: Tally, worth: CommitmentWorth) -> float:
        """What the commitments that a change takes could have saved in their best use."""
        slots_taken = np.minimum(after.filled, self._slots) - np.minimum(before.filled, self._slots)
        return float(slots_taken @ worth.slot)

    # The bill in a linear program

    def add_to(
        self, program: LinearProgram, start: Tally, unit: int = 1, *, as_a_change: bool = False
    ) -> "LinearBill":
        """Adds the commitments' rows and columns. A cost of 1 in the program is `unit` millionths.

        `as_a_change` says that the columns change the fleet of `start`, and do not describe one afresh.

        A pool's row reads: launches - removals - overflow <= the slots that `start` leaves free.
        """
        rows = [program.row(highest=int(free)) for free in self._slots - start.filled]
        for row, price in zip(rows, self._overflow_price, strict=True):
            # Whole hosts give a whole overflow, and the solver prunes sooner for knowing it.
            program.column(price / unit, {row: -1}, whole=True)
        return LinearBill(
            constant=start.outside_pools,
            is_exact=True,
            commitment_worth=lambda duals: CommitmentWorth(-duals[rows] * unit, np.zeros(0)),
            _host_costs=self._price_outside_pools / unit,
            _host_entries=lambda host: {rows[self._pool[host]]: 1},
        )

    def _cost_of_pools(self, filled: Ints) -> int:
        return int(np.maximum(0, filled - self._slots) @ self._overflow_price)

    def _has_free_slot(self, tally: Tally, hosts: Ints) -> Mask:
        return (tally.filled < self._slots)[self._pool[hosts]]


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearBill:
    """How to write a host's column, so that the program's least cost, plus `constant`, is the bill."""

    constant: int  # millionths
    is_exact: bool  # otherwise the true bill may be higher
    commitment_worth: Callable[[Floats], CommitmentWorth]  # from the dual of each row of the solved program
    _host_costs: Floats  # [hosts]
    _host_entries: Callable[[int], dict[int, float]]

    def cost(self, host: int, change: int = 1) -> float:
        """Of a column that launches the host, or with a `change` of -1 removes it."""
        return change * float(self._host_costs[host])

    def entries(self, host: int, change: int = 1) -> dict[int, float]:
        """That column's coefficients, by row."""
        return {row: change * amount for row, amount in self._host_entries(host).items()}
