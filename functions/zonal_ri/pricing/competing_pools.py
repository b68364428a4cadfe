"""Pools that compete for discounts, with each other and with usage outside the fleet. Totals are exact.

AWS hands out discounts in a fixed order, which no linear program can follow. The program hands them out
wherever they save most, so its bill is never above the true one. It gives a bound, and proposals that the
caller must price exactly.

    Columns                                Rows
    how much of an item a bucket covers    each item's usage is covered or paid for
    how much of an item is paid for        a bucket covers no more than its units
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from zonal_ri.pricing.buckets import Contest, as_contested
from zonal_ri.pricing.discounts import NOTHING, Item
from zonal_ri.pricing.host_pools import (
    Floats,
    HostPools,
    Ints,
    LinearBill,
    LinearProgram,
    ShadowPrices,
    Tally,
)
from zonal_ri.pricing.money import MICROS, Cost, to_micros

_OUTCOMES_KEPT = 256
# Of two moves that save the same with the Compute plans free, the better saves more with them full.
_PLANS_FULL_WEIGHT = 1e-6


class _Outcome(NamedTuple):
    cost: Cost
    idle: Floats


class _Rows(NamedTuple):
    of_item: dict[Item, int]
    of_bucket: list[int]


class CompetingPools(HostPools):
    rounding = 1

    def tally(self, fixed: int, filled: Ints) -> Tally:
        cost = self._outcome(filled.tobytes()).cost
        return Tally(fixed + to_micros(cost.plans_free), fixed + to_micros(cost.plans_full), fixed, filled)

    def idle(self, tally: Tally) -> Floats:
        return self._outcome(tally.filled.tobytes()).idle

    def share_covered(self, tally: Tally) -> Floats:
        covered: Floats = np.minimum(1, self._instances_a_unit @ self.idle(tally))
        return covered

    def add_to(self, program: LinearProgram, start: Tally, unit: int, *, as_a_change: bool) -> LinearBill:
        """With `as_a_change`, launches must be possible, and may not raise the bill if the plans are full."""
        outside = self.margin.outside
        without_fleet = self.margin.cost_without_fleet
        uncontested = self._contest.uncontested_cost
        weight = MICROS / unit
        plans_free = self._add_rows(program, start, outside.compute_share, weight)
        cases = [plans_free]
        constant = float(start.fixed - to_micros(without_fleet.plans_free - uncontested))
        no_dearer = []
        if as_a_change and outside.plans_may_be_full:
            # The program can only understate what is paid, so this row never rules out a sound move.
            paid_now = start.total_with_plans_full - start.fixed + self.rounding
            most = without_fleet.plans_full - uncontested + paid_now / MICROS
            no_dearer = [program.row(highest=most)]
            cases.append(self._add_rows(program, start, 0, weight * _PLANS_FULL_WEIGHT, no_dearer))
            constant -= (most + start.fixed / MICROS) * MICROS * _PLANS_FULL_WEIGHT

        # A launch that is not for sale needs a slot.
        slot_rows = {}
        for pool in np.unique(self.pool_of[~self.for_sale]).tolist() if as_a_change else ():
            slot_rows[pool] = program.row(highest=max(0, int(self.slots[pool] - start.filled[pool])))

        def entries(host: int) -> dict[int, float]:
            pool = int(self.pool_of[host])
            found: dict[int, float] = {}
            if item := self._contested[pool]:
                found |= {rows.of_item[item]: 1 for rows in cases}
            if self.fixed_price[host]:
                found |= dict.fromkeys(no_dearer, self.fixed_price[host] / MICROS)
            if pool in slot_rows:
                found[slot_rows[pool]] = 1
            return found

        def shadow_prices(duals: Floats) -> ShadowPrices:
            of_pool = [-duals[plans_free.of_item[item]] if item else 0 for item in self._contested]
            return ShadowPrices(np.array(of_pool) * unit, -duals[plans_free.of_bucket] * unit)

        return LinearBill(
            constant=int(constant) - self.rounding,
            is_exact=False,
            shadow_prices=shadow_prices,
            _host_costs=self.fixed_price / unit,
            _host_entries=entries,
        )

    def _add_rows(
        self,
        program: LinearProgram,
        start: Tally,
        compute_share: float,
        weight: float,
        also_in: Sequence[int] = (),
    ) -> _Rows:
        """A dollar that is paid costs `weight` in the program, and counts as 1 in each row of `also_in`.

        An item's row reads: launches - removals - covered - paid <= -(the usage that there is now).
        """
        fleet = Counter[Item | None]()
        for contested, count in zip(self._contested, start.filled.tolist(), strict=True):
            fleet[contested] += count
        rows = _Rows({}, [])
        for item, others in self._contest.others.items():
            rows.of_item[item] = row = program.row(highest=-others - fleet[item])
            price = self.margin.outside.prices.get(item.product, 0)
            program.column(price * weight, {row: -1, **dict.fromkeys(also_in, price)}, whole=False)
        for bucket in self._contest.buckets:
            units = bucket.units(compute_share)
            row = program.row(highest=units)
            rows.of_bucket.append(row)
            for item, rate in bucket.rates.items() if units else ():
                program.column(0, {rows.of_item[item]: -1, row: rate}, whole=False)
        return rows

    @cached_property
    def _outcome(self) -> Callable[[bytes], _Outcome]:
        return lru_cache(_OUTCOMES_KEPT)(self._work_out)

    def _work_out(self, counts: bytes) -> _Outcome:
        filled = np.frombuffer(counts, dtype=self.slots.dtype)
        usage = {item: int(filled[n]) for n in np.flatnonzero(filled).tolist() if (item := self.items[n])}
        effect = self.margin.of(usage)
        used = self.margin.used_without_fleet | effect.units_used
        share = self.margin.outside.sure_compute_share
        idle = [
            bucket.units(share) - sum(used.get(discount, 0) for discount in bucket.discounts)
            for bucket in self._contest.buckets
        ]
        return _Outcome(effect.cost, np.array([units if units > NOTHING else 0 for units in idle]))

    @cached_property
    def _contest(self) -> Contest:
        return Contest.over([item for item in self.items if item], self.margin)

    @cached_property
    def _contested(self) -> list[Item | None]:
        """[pools] each one's item, as the contest knows it."""
        return [as_contested(item, self.margin) if item else None for item in self.items]

    @cached_property
    def _instances_a_unit(self) -> Floats:
        """[pools, buckets] how many instances one unit pays for."""
        matrix = np.zeros((len(self.items), len(self._contest.buckets)))
        for column, bucket in enumerate(self._contest.buckets):
            for row, item in enumerate(self._contested):
                if item and item in bucket.rates:
                    matrix[row, column] = 1 / bucket.rates[item]
        return matrix
