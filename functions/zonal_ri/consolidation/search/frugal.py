"""The next few moves, for a loop that plans again after each.

A whole plan may pass through evictions that pay only in the end. Here every move must pay for its own, so
each paid node is tried with a few small sets of others, and nothing is drawn at random but the packing.
"""

from contextlib import suppress
from random import Random

from zonal_ri.consolidation.search.deadline import Deadline, OutOfTimeError
from zonal_ri.consolidation.search.fleet import Fleet, Step
from zonal_ri.consolidation.search.problem import Problem
from zonal_ri.consolidation.search.relaxation import relax
from zonal_ri.consolidation.search.removals import Effort, Round

_RELAXATION_SHARE = 1 / 3
_MERGED = (2, 3, 4, 8)  # how many paid nodes are tried together


def frugal_steps(problem: Problem, deadline: Deadline, most: int | None) -> list[Step]:
    """The most wasteful nodes' steps come first. It stops at `most` of them, or at the deadline."""
    fleet = Fleet(problem)
    paid = [node for node in problem.candidates if fleet.saving([node], [])]
    if paid:
        guide = relax(problem, deadline.share(_RELAXATION_SHARE))
        effort = Effort(tries=1, large_moves=False)
        with suppress(OutOfTimeError):  # the steps so far stand
            _FrugalRound(fleet, guide, paid, effort, Random(0), deadline, expect_all_to_go=False).run(most)
    return fleet.steps


class _FrugalRound(Round):
    def _urgency(self, node: int) -> float:
        """In dollars, since only so many moves are made in an hour."""
        return self._waste[node] - self._fleet.toll([node])

    def _best_step_with(self, first: int) -> Step | None:
        most_nodes = self._most_nodes_with(first)
        peers = self._peers_of(first, most_nodes)
        largest = min(most_nodes, 1 + len(peers))
        sizes = sorted({min(size, largest) for size in _MERGED} - {1})
        removals = [
            [first],
            *([first, holder] for holder in self._slot_holders(first)),
            *([first, *peers[: size - 1]] for size in sizes),
        ]
        return self._best_of(removals, peers)
