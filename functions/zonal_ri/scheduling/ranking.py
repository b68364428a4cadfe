"""The best offering that a NodeClaim allows, by an order that thousands of NodeClaims share."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from zonal_ri.accounting.pools import ON_DEMAND
from zonal_ri.launches.axes import CAPACITY_TYPES, Mask
from zonal_ri.launches.grid import Grid
from zonal_ri.pricing.host_pools import Ints


class Ranking:
    """An offering is known by its index in the flattened grid."""

    def __init__(self, best_first: NDArray[np.intp]) -> None:
        self.best_first = best_first
        # The worst scores 1, so that multiplying by a mask puts all that it rules out below that.
        self._scores = (len(best_first) - best_first.argsort()).astype(np.min_scalar_type(len(best_first)))

    @classmethod
    def of_karpenter(cls, grid: Grid) -> Self:
        """A known price first, then the lower one, Spot and the smaller type."""
        capacity_types, _, types = np.indices(grid.axes.shape)
        on_demand = capacity_types == CAPACITY_TYPES.index(ON_DEMAND)
        keys = (np.isnan(grid.prices), grid.overlaid_prices, on_demand, types)
        return cls(np.lexsort([key.ravel() for key in reversed(keys)]))  # it sorts by its last key first

    def by(self, values: Ints) -> Self:
        """The lowest value first. This ranking settles the ties."""
        return type(self)(self.best_first[values.take(self.best_first).argsort(kind="stable")])

    def best(self, allowed: Mask) -> int | None:
        if not allowed.any():
            return None
        return int((self._scores * allowed.ravel()).argmax())


class GroupRanking:
    """Finds the best of each group of offerings."""

    def __init__(self, ranking: Ranking, groups: Ints) -> None:
        self._in_order = ranking.by(groups).best_first
        _, self._starts = np.unique(groups.take(self._in_order), return_index=True)
        self._scores = np.arange(groups.size, 0, -1, dtype=np.min_scalar_type(groups.size))

    def best_of_each(self, allowed: Mask) -> list[int]:
        """In the order of the groups' numbers. A group with nothing allowed is left out."""
        scores = np.maximum.reduceat(self._scores * allowed.take(self._in_order), self._starts)
        return list(self._in_order[len(self._scores) - scores[scores > 0]].tolist())
