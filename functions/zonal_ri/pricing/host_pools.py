"""The part of a `Tariff` that the commitments decide.

Here a *pool* is the hosts that EC2 bills alike, whether or not they have an RI. A *bucket* is the
commitments that cover the same usage at the same rates.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from zonal_ri.pricing.discounts import Item
from zonal_ri.pricing.margin import Margin

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

NO_POOL = 0  # this pool has no slots and no price, and holds the hosts that no commitment can cover


class Tally(NamedTuple):
    """One fleet's bill. Only `total` is for a search to read."""

    total: int  # with the Compute plans free, as `zonal-ri bill` states it
    total_with_plans_full: int
    fixed: int  # the part of both that no commitment can cover
    filled: Ints  # [pools] the fleet's instances in each, which can be more than its slots


class ShadowPrices(NamedTuple):
    """What a commitment would save in its best use, by the duals of a linear program."""

    of_pool: Floats  # [pools] for the discount that one instance takes
    of_unit: Floats  # [buckets]


class LinearProgram(Protocol):
    """Minimises the cost of columns that are at least 0."""

    def row(self, *, highest: float) -> int: ...

    def column(self, cost: float, entries: dict[int, float], *, whole: bool) -> int: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearBill:
    """How to write a host's column, so that the program's least cost, plus `constant`, is the bill."""

    constant: int  # millionths
    is_exact: bool  # otherwise the true bill may be higher
    shadow_prices: Callable[[Floats], ShadowPrices]  # from the dual of each row of the solved program
    _host_costs: Floats  # [hosts]
    _host_entries: Callable[[int], dict[int, float]]

    def cost(self, host: int, change: int = 1) -> float:
        """The cost of a column that launches the host, or with a `change` of -1 removes it."""
        return change * float(self._host_costs[host])

    def entries(self, host: int, change: int = 1) -> dict[int, float]:
        """That column's coefficients, by row."""
        return {row: change * amount for row, amount in self._host_entries(host).items()}


@dataclass(frozen=True, kw_only=True, eq=False)
class HostPools(ABC):
    rounding: ClassVar[int]  # how far apart the totals of two equal bills can be
    margin: Margin
    pool_of: Ints  # [hosts]
    for_sale: Mask  # [hosts]
    fixed_price: Ints  # [hosts] what no commitment covers: the fee for a host in a pool, and else all of it
    slots: Ints  # [pools]
    list_price: Ints  # [pools]
    items: list[Item | None]  # [pools] None where only the pool's own slots can pay for an instance

    @abstractmethod
    def tally(self, fixed: int, filled: Ints) -> Tally: ...

    @abstractmethod
    def idle(self, tally: Tally) -> Floats | Ints:
        """[buckets] the units that are sure to be unused."""

    @abstractmethod
    def share_covered(self, tally: Tally) -> Floats | Mask:
        """[pools] how much of one more instance the idle units would pay for."""

    @abstractmethod
    def add_to(self, program: LinearProgram, start: Tally, unit: int, *, as_a_change: bool) -> LinearBill: ...
