"""Pools that only their own Zonal RIs cover. Each is its own bucket, so counting gives exact prices."""

import numpy as np

from zonal_ri.pricing.host_pools import HostPools, Ints, LinearBill, LinearProgram, Mask, ShadowPrices, Tally


class ZonalPools(HostPools):
    rounding = 0

    def tally(self, fixed: int, filled: Ints) -> Tally:
        total = fixed + int(np.maximum(0, filled - self.slots) @ self.list_price)
        return Tally(total, total, fixed, filled)

    def idle(self, tally: Tally) -> Ints:
        free_slots: Ints = np.maximum(0, self.slots - tally.filled)
        return free_slots

    def share_covered(self, tally: Tally) -> Mask:
        return tally.filled < self.slots

    def add_to(self, program: LinearProgram, start: Tally, unit: int, *, as_a_change: bool) -> LinearBill:
        """A pool's row reads: launches - removals - overflow <= the slots that `start` leaves free."""
        rows = [program.row(highest=int(free)) for free in self.slots - start.filled]
        for row, price in zip(rows, self.list_price, strict=True):
            # Whole hosts give a whole overflow, and the solver prunes sooner for knowing it.
            program.column(price / unit, {row: -1}, whole=True)
        return LinearBill(
            constant=start.fixed,
            is_exact=True,
            shadow_prices=lambda duals: ShadowPrices(-duals[rows] * unit, -duals[rows] * unit),
            _host_costs=self.fixed_price / unit,
            _host_entries=lambda host: {rows[self.pool_of[host]]: 1},
        )
