"""A `WholeBill` as arrays. Totals and savings are exact, and the prices of single hosts are estimates.

Here a tally's pools are the kinds of instance that are billed alike, whether or not they have an RI.

Where nobody has said what the Compute plans do elsewhere, a bill has two *ends*: with all of the plans, and
with none. A total is at the first, as `zonal-ri bill` states it. Estimates are at the second, where a launch
is dearest. A saving is the smaller of the two.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from zonal_ri.accounting.pools import SPOT
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.buckets import Contest, as_contested
from zonal_ri.pricing.discounts import NOTHING, Item
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.pricing.margin import Margin
from zonal_ri.pricing.tariff import (
    MICROS,
    NO_POOL,
    NOT_FOR_SALE,
    SLOT_TIE_BREAK,
    CommitmentWorth,
    Floats,
    Ints,
    LinearBill,
    LinearProgram,
    Tally,
    Tariff,
    to_micros,
)
from zonal_ri.pricing.whole_bill import WholeBill
from zonal_ri.pricing.whole_program import Rows, add_rows

_TALLIES_KEPT = 256
# Of two moves that save the same at the first end, the one that saves more at the second is better.
_SECOND_END_WEIGHT = 1e-6


def tariff_of(bill: Bill, hosts: Sequence[BilledAs], for_sale: Sequence[bool]) -> Tariff:
    if isinstance(bill, WholeBill):
        return WholeTariff.of_whole(bill, hosts, for_sale)
    return Tariff.of(bill, hosts, for_sale)


class _State(NamedTuple):
    costs: tuple[int, ...]  # [ends] of the hosts in pools
    idle: Floats  # [buckets] units, at the last end


@dataclass(frozen=True, kw_only=True, eq=False)
class WholeTariff(Tariff):
    _margin: Margin
    _items: list[Item | None]  # [pools] None for hosts with no price, which only a slot can pay for

    @classmethod
    def of_whole(cls, bill: WholeBill, hosts: Sequence[BilledAs], for_sale: Sequence[bool]) -> "WholeTariff":
        plain = Tariff.of(bill, hosts, for_sale)
        instances = [host.to_ec2 for host in hosts]
        in_pools = [host for host in instances if bill.item_of(host) or host in bill.zonal_ris.slots]
        pools = list(dict.fromkeys(in_pools))
        pool_numbers = {instance: number for number, instance in enumerate(pools, start=NO_POOL + 1)}
        pool = np.array([pool_numbers.get(host, NO_POOL) for host in instances], dtype=np.int64)
        items = [bill.item_of(instance) for instance in pools]

        margin = bill.margin
        discountable = [False, *map(bill.is_discountable, pools)]
        by_zone = [False, *(item is None or as_contested(item, margin).zone is not None for item in items)]
        spot = np.array([host.capacity_type == SPOT for host in hosts], dtype=bool)
        rates = [[to_micros(rate) or NOT_FOR_SALE for rate in bill.compute_rates(host)] for host in hosts]
        return cls(
            list_price=plain.list_price,
            compute_rates=np.array(rates, dtype=np.int64).reshape(len(hosts), len(margin.compute_plans))
            + plain._fee[:, np.newaxis],
            for_sale=plain.for_sale,
            discountable=np.array(discountable)[pool],
            priced_by_zone=np.array(by_zone)[pool] | spot,
            _pool=pool,
            _fee=plain._fee,
            _price_outside_pools=np.where(pool == NO_POOL, plain.list_price, plain._fee),
            _slots=np.array([0, *(bill.priced_slots[instance] for instance in pools)]),
            _overflow_price=np.array([0, *(to_micros(bill.list_price(instance)) for instance in pools)]),
            _margin=margin,
            _items=[None, *items],
        )

    # What a fleet costs

    def saving(self, before: Tally, after: Tally) -> int:
        least = min(self._savings(before, after))
        return 0 if abs(least) <= 1 else least  # two equal bills can round apart

    def money_to_spend(self, before: Tally, after: Tally) -> int:
        return self._savings(before, after)[-1]

    def least_cost(self, hosts: list[int]) -> int:
        """More usage never lowers a bill."""
        return self.tally(hosts).total

    def _cost_of_pools(self, filled: Ints) -> int:
        return self._state(filled.tobytes()).costs[0]

    def _savings(self, before: Tally, after: Tally) -> list[int]:
        return [old - new for old, new in zip(self._totals(before), self._totals(after), strict=True)]

    def _totals(self, tally: Tally) -> list[int]:
        return [tally.outside_pools + cost for cost in self._state(tally.filled.tobytes()).costs]

    @cached_property
    def _state(self) -> Callable[[bytes], _State]:
        return lru_cache(_TALLIES_KEPT)(self._work_out_state)

    def _work_out_state(self, counts: bytes) -> _State:
        filled = np.frombuffer(counts, dtype=self._slots.dtype)
        usage = {item: int(filled[n]) for n in np.flatnonzero(filled).tolist() if (item := self._items[n])}
        effect = self._margin.of(usage)
        used = self._margin.used_without_fleet | effect.units_used
        share = self._margin.outside.compute_shares[-1]
        idle = [
            bucket.units(share) - sum(used.get(discount, 0) for discount in bucket.discounts)
            for bucket in self._contest.buckets
        ]
        return _State(tuple(map(to_micros, effect.costs)), np.array([n if n > NOTHING else 0 for n in idle]))

    # What one host costs

    def price_of_one_more(self, tally: Tally, hosts: Ints) -> Ints:
        """The list price of the part that no idle discount would cover."""
        pools = self._pool[hosts]
        estimate = (self._overflow_price * (1 - self._share_covered(tally)))[pools].astype(np.int64)
        launchable = self.for_sale[hosts] | self._has_free_slot(tally, hosts)
        return np.where(launchable & (pools != NO_POOL), estimate + self._fee[hosts], self.list_price[hosts])

    def most_affordable(self, tally: Tally, host: int, money: int, most: int) -> int:
        if not self.for_sale[host]:
            most = super().most_affordable(tally, host, money, most)
        for count in range(most):
            if -self.money_to_spend(tally, self.after(tally, [], [host] * (count + 1))) > money:
                return count
        return most

    def price_class(self, host: int) -> Hashable:
        item = self._items[self._pool[host]]
        if item is None or not self.for_sale[host]:
            return super().price_class(host)
        return as_contested(item, self._margin), int(self._fee[host])

    def _share_covered(self, tally: Tally) -> Floats:
        """[pools] how much of one more instance the idle units would pay for."""
        covered: Floats = np.minimum(1, self._instances_a_unit @ self._state(tally.filled.tobytes()).idle)
        return covered

    # What a host costs once the commitments that it uses up are counted too

    def no_worth(self) -> CommitmentWorth:
        return CommitmentWorth(np.zeros(len(self._slots)), np.zeros(len(self._contest.buckets)))

    def opportunity_cost_of_launching(self, tally: Tally, hosts: Ints, worth: CommitmentWorth) -> Floats:
        covered = self._share_covered(tally)
        if_covered = worth.slot + self._overflow_price / SLOT_TIE_BREAK + 1
        costs = covered * if_covered + (1 - covered) * np.maximum(1, self._overflow_price)
        pools = self._pool[hosts]
        return np.where(pools != NO_POOL, costs[pools] + self._fee[hosts], self.list_price[hosts])

    def opportunity_cost_of_keeping(self, tally: Tally, host: int, worth: CommitmentWorth) -> float:
        saved = self.money_to_spend(tally, self.after(tally, [host], []))
        return max(saved, float(worth.slot[self._pool[host]] + self._fee[host]))

    def worth_used_up(self, before: Tally, after: Tally, worth: CommitmentWorth) -> float:
        taken = self._state(before.filled.tobytes()).idle - self._state(after.filled.tobytes()).idle
        return float(taken @ worth.unit)

    # The bill in a linear program

    def add_to(
        self, program: LinearProgram, start: Tally, unit: int = 1, *, as_a_change: bool = False
    ) -> LinearBill:
        """With `as_a_change`, launches must be possible, and may not raise the bill at the second end."""
        shares = self._margin.outside.compute_shares
        weight = MICROS / unit
        ends = [self._add_end(program, start, shares[0], weight)]
        constant = float(start.outside_pools - to_micros(self._contested_without_fleet(0)))
        no_dearer = []
        if as_a_change and len(shares) > 1:
            # The program can only understate what is paid, so this row never rules out a sound move.
            most = (
                self._contested_without_fleet(1) + (self._state(start.filled.tobytes()).costs[1] + 1) / MICROS
            )
            no_dearer = [program.row(highest=most)]
            ends.append(self._add_end(program, start, shares[1], weight * _SECOND_END_WEIGHT, no_dearer))
            constant -= (most + start.outside_pools / MICROS) * MICROS * _SECOND_END_WEIGHT

        # A launch that is not for sale needs a slot.
        slot_rows = {}
        for pool in np.unique(self._pool[~self.for_sale]).tolist() if as_a_change else ():
            slot_rows[pool] = program.row(highest=max(0, int(self._slots[pool] - start.filled[pool])))

        def entries(host: int) -> dict[int, float]:
            pool = int(self._pool[host])
            found: dict[int, float] = {}
            if item := self._contested[pool]:
                found |= {rows.of_item[item]: 1 for rows in ends}
            if self._price_outside_pools[host]:
                found |= dict.fromkeys(no_dearer, self._price_outside_pools[host] / MICROS)
            if pool in slot_rows:
                found[slot_rows[pool]] = 1
            return found

        def worth(duals: Floats) -> CommitmentWorth:
            of_pool = [-duals[ends[0].of_item[item]] if item else 0 for item in self._contested]
            return CommitmentWorth(np.array(of_pool) * unit, -duals[ends[0].of_bucket] * unit)

        return LinearBill(
            constant=int(constant) - 1,
            is_exact=False,
            commitment_worth=worth,
            _host_costs=self._price_outside_pools / unit,
            _host_entries=entries,
        )

    def _add_end(
        self, program: LinearProgram, start: Tally, share: float, weight: float, also_in: Sequence[int] = ()
    ) -> Rows:
        fleet: dict[Item, float] = defaultdict(float)
        for item, count in zip(self._contested, start.filled.tolist(), strict=True):
            if item:
                fleet[item] += count
        prices = self._margin.outside.prices
        return add_rows(
            program, self._contest, fleet, prices=prices, compute_share=share, weight=weight, also_in=also_in
        )

    def _contested_without_fleet(self, end: int) -> float:
        return self._margin.bills_without_fleet[end] - self._contest.uncontested_cost

    @cached_property
    def _contest(self) -> Contest:
        return Contest.over([item for item in self._items if item], self._margin)

    @cached_property
    def _contested(self) -> list[Item | None]:
        """[pools] as the contest knows them."""
        return [as_contested(item, self._margin) if item else None for item in self._items]

    @cached_property
    def _instances_a_unit(self) -> Floats:
        """[pools, buckets]"""
        matrix = np.zeros((len(self._items), len(self._contest.buckets)))
        for column, bucket in enumerate(self._contest.buckets):
            for row, item in enumerate(self._contested):
                if item and item in bucket.rates:
                    matrix[row, column] = 1 / bucket.rates[item]
        return matrix
