"""Which NodeClaims get the free slots: a matching of NodeClaims to pools.

Two things are wanted. Slots should go to the NodeClaims whose fallbacks cost most, and smaller RIs should be
used before larger ones. The two never conflict: in a bipartite graph, the best set on one side and the best
set on the other can be matched at once (the Mendelsohn-Dulmage theorem).

Each best set depends only on an order, so ranks serve as weights, in place of dollars. That makes the optimum
exact, with no tolerance to tune and no price to invent for a NodeClaim that has none.

In Auto Mode a slot costs its fee, so what a pair saves depends on both. Dollars then outweigh the ranks.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from zonal_ri.errors import ZonalRiError
from zonal_ri.pricing.money import to_micros
from zonal_ri.scheduling.choices import Choices
from zonal_ri.solver import Program

# USD an hour: what a slot is taken to save a NodeClaim with no fallback, or with one of unknown price.
NO_FALLBACK = 10_000
UNPRICED_FALLBACK = 1_000


def match_to_slots(batch: Sequence[Choices], free: Sequence[int], held: Mapping[str, int]) -> dict[str, int]:
    """For each NodeClaim that gets a slot, its pool's position in `free`, which has the smaller RIs first.

    `held` has the pools in which NodeClaims already hold claims. Among equal plans, one that keeps them wins.
    """
    has_room = np.array(free, dtype=int) > 0
    # One step of rank outweighs keeping every held claim.
    rank_weight = len(held) + 1
    highest_gain = (len(batch) + len(free) + 1) * rank_weight
    has_fees = any(choices.fees is not None for choices in batch)
    program = Program()
    pool_rows = [program.row(highest=slots) for slots in free]
    pairs = []  # the NodeClaim and pool of each column
    neediest_first = sorted(batch, key=_need, reverse=True)  # ties keep the batch's order
    for position, choices in enumerate(neediest_first):
        pools = np.flatnonzero(choices.pools & has_room).tolist()
        if not pools:
            continue
        claim_row = program.row(highest=1)
        claim_rank = len(batch) - position
        for pool in pools:
            pool_rank = len(free) - pool
            gain: float = (claim_rank + pool_rank) * rank_weight
            if held.get(choices.name) == pool:
                gain += 1
            if has_fees:
                gain = to_micros(_saving(choices, pool)) + gain / highest_gain
            program.column(-gain, {claim_row: 1, pool_rows[pool]: 1})
            pairs.append((choices.name, pool))
    # The linear relaxation of a matching has a whole-number optimum, so no integer search is needed.
    solution = program.solve(relaxed=True)
    if solution.values is None or not solution.optimal:
        raise ZonalRiError("the solver failed to assign the slots")
    return dict(pairs[column] for column in np.flatnonzero(solution.values > 0.5))


def _saving(choices: Choices, pool: int) -> float:
    fee = 0 if choices.fees is None else float(np.nan_to_num(choices.fees[pool]))
    if choices.fallback_cost is None:
        return (UNPRICED_FALLBACK if choices.fallback else NO_FALLBACK) - fee
    return choices.fallback_cost - fee


def _need(choices: Choices) -> tuple[bool, bool, float]:
    """Having no fallback outranks having one of unknown price, which outranks any known price."""
    return choices.fallback is None, choices.fallback_cost is None, choices.fallback_cost or 0
