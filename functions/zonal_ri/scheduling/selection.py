"""The cheapest launch for each NodeClaim, as a linear program in which launches compete for the same rows.

A large batch has a hundred thousand pairs of a NodeClaim and a launch, and the answer uses few of them. So a
pair becomes a column only once the rows' shadow prices show that it would lower the cost. This is column
generation. It reaches the same optimum, about three times as fast.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zonal_ri.errors import ZonalRiError
from zonal_ri.pricing.host_pools import Floats, Ints
from zonal_ri.solver import Program

_LEAST_GAIN = 1e-9  # below the solver's own tolerance


class Pairs(NamedTuple):
    """Each position is one launch that one group of interchangeable NodeClaims could take."""

    group: Ints
    launch: Ints
    gain: Floats  # over taking no launch


def select(
    program: Program, group_sizes: Sequence[int], launches: Sequence[dict[int, float]], pairs: Pairs
) -> Floats:
    """How many NodeClaims take each pair. `launches` has each one's coefficients in the program's rows."""
    group_rows = np.array([program.row(highest=size) for size in group_sizes], dtype=np.int64)
    row_of_pair = group_rows[pairs.group]
    columns = np.zeros(len(pairs.gain), dtype=np.int64)
    is_added = np.zeros(len(pairs.gain), dtype=bool)
    rng = np.random.default_rng(0)

    def add_a_pair_to_each_group(duals: Floats) -> None:
        shadow_prices = np.array([-sum(duals[row] * n for row, n in each.items()) for each in launches])
        net_gain = pairs.gain - shadow_prices[pairs.launch] + duals[row_of_pair]
        gaining = np.flatnonzero((net_gain > _LEAST_GAIN) & ~is_added)
        # With no noise, every group would ask for the same launch, and each round would fill only that one.
        best_first = gaining[np.argsort(-net_gain[gaining] * rng.uniform(0.5, 1, len(gaining)))]
        _, first_of_each_group = np.unique(pairs.group[best_first], return_index=True)
        chosen = best_first[first_of_each_group]
        new = zip(*(each[chosen].tolist() for each in (row_of_pair, pairs.launch, pairs.gain)), strict=True)
        columns[chosen] = [program.column(-gain, launches[launch] | {row: 1}) for row, launch, gain in new]
        is_added[chosen] = True

    solution = program.solve_adding_columns(add_a_pair_to_each_group)
    if solution.values is None or not solution.optimal:
        raise ZonalRiError("the solver failed to choose the launches")
    amounts = np.zeros(len(pairs.gain))
    amounts[is_added] = solution.values[columns[is_added]]
    return amounts
