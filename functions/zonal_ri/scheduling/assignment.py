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

from zonal_ri.pricing.host_pools import Floats, Ints
from zonal_ri.pricing.money import MICROS
from zonal_ri.scheduling.choices import Choices
from zonal_ri.scheduling.selection import Pairs, select
from zonal_ri.solver import Program

# USD an hour: what a slot is taken to save a NodeClaim with no fallback, or with one of unknown price.
NO_FALLBACK = 10_000
UNPRICED_FALLBACK = 1_000


def match_to_slots(batch: Sequence[Choices], free: Sequence[int], held: Mapping[str, int]) -> dict[str, int]:
    """For each NodeClaim that gets a slot, its pool's position in `free`, which has the smaller RIs first.

    `held` has the pools in which NodeClaims already hold claims. Among equal plans, one that keeps them wins.
    """
    has_room = np.array(free, dtype=int) > 0
    neediest_first = sorted(batch, key=_need, reverse=True)  # ties keep the batch's order
    fits = np.array([choices.pools for choices in neediest_first], dtype=bool).reshape(len(batch), len(free))
    claims, pools = np.nonzero(fits & has_room)
    if not len(claims):
        return {}
    pairs = Pairs(claims, pools, _gains(neediest_first, held, claims, pools))
    program = Program()
    in_pools: list[dict[int, float]] = [{program.row(highest=slots): 1} for slots in free]
    # The linear relaxation of a matching has a whole-number optimum, so no integer search is needed.
    taken = select(program, [1] * len(batch), in_pools, pairs) > 0.5
    matched = zip(claims[taken].tolist(), pools[taken].tolist(), strict=True)
    return {neediest_first[claim].name: pool for claim, pool in matched}


def _gains(neediest_first: Sequence[Choices], held: Mapping[str, int], claims: Ints, pools: Ints) -> Floats:
    """For each pair of a NodeClaim and a pool, which are given by their positions."""
    claim_count, pool_count = len(neediest_first), len(neediest_first[0].pools)
    # One step of rank outweighs keeping every held claim.
    rank_weight = len(held) + 1
    held_pools = np.array([held.get(choices.name, -1) for choices in neediest_first])
    ranks = (claim_count - claims) + (pool_count - pools)
    gains: Floats = (ranks * rank_weight + (held_pools[claims] == pools)).astype(float)
    if all(choices.fees is None for choices in neediest_first):
        return gains
    highest_gain = (claim_count + pool_count + 1) * rank_weight
    savings = np.array([_savings(choices) for choices in neediest_first])
    return np.asarray(np.round(savings[claims, pools] * MICROS) + gains / highest_gain, dtype=float)


def _savings(choices: Choices) -> Floats:
    """What a slot in each pool would save it, in USD an hour."""
    fees = np.zeros(len(choices.pools)) if choices.fees is None else np.nan_to_num(choices.fees)
    if choices.fallback_cost is None:
        return (UNPRICED_FALLBACK if choices.fallback else NO_FALLBACK) - fees
    return choices.fallback_cost - fees


def _need(choices: Choices) -> tuple[bool, bool, float]:
    """Having no fallback outranks having one of unknown price, which outranks any known price."""
    return choices.fallback is None, choices.fallback_cost is None, choices.fallback_cost or 0
