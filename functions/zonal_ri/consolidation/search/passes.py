"""Which moves to make. A small cluster is solved outright, and a larger one in passes.

A pass goes through the candidates once and yields a whole plan. Passes differ by their random draws, which
are seeded, and the cheapest plan is kept.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from random import Random

from zonal_ri.consolidation.search.deadline import Deadline, OutOfTimeError
from zonal_ri.consolidation.search.exact import best_move
from zonal_ri.consolidation.search.fleet import Fleet
from zonal_ri.consolidation.search.problem import Problem
from zonal_ri.consolidation.search.relaxation import relax
from zonal_ri.consolidation.search.removals import Effort, Round, accepted
from zonal_ri.pricing.money import MICROS

_SMALL_CLUSTER = 12  # candidates
# Passes without a gain: so many for each candidate, and at most. Gains seldom come 15 passes apart.
_PATIENCE, _MOST_PATIENCE = 5, 25
_LEAST_GAIN = 0.001  # of the fleet's cost. A smaller gain is kept, but is no reason to search for longer
_MOST_TRIES = 8  # at each move
_KEEP_THRESHOLD = (0.1, 0.9)  # drawn for each node: it goes early if the relaxation keeps less of it

# Shares of the time that is left.
_RELAXATION_SHARE = 1 / 3
_EXACT_SHARE = 1 / 2
_PASS_SHARE = 1 / 2

_SHORTEST_USEFUL_PASS = 1 / 4  # of the time that the first pass took
_LEAST_SECONDS = 1e-3  # keeps a divisor above 0

# It is told the best fleet's cost and the bound, in USD an hour, after each pass.
Progress = Callable[[float, float], None]


class Search:
    """After `run`, `best` is the cheapest fleet found, and no fleet costs less than `bound`."""

    def __init__(
        self, problem: Problem, stopwatch: Callable[[], float], progress: Progress = lambda *_: None
    ) -> None:
        self._problem = problem
        self._progress = progress
        self._rng = Random(0)
        self._deadline = Deadline(stopwatch, problem.settings.time_limit)
        self._guide = relax(problem, self._deadline.share(_RELAXATION_SHARE))
        self.best = Fleet(problem)
        self.bound = self._guide.bound
        self.cut_short = False  # whether time ran out during the first pass

    def run(self) -> None:
        left_at_first = self._deadline.left()
        if not self._problem.candidates:
            self.bound = self.best.cost
            return
        # Moves of the usual size come first, so that there is a whole plan before larger ones are risked.
        self._make_pass(Fleet(self._problem), Effort(tries=1, large_moves=False))
        left = self._deadline.left()
        self.cut_short = left <= 0
        if len(self._problem.candidates) <= _SMALL_CLUSTER:
            with suppress(OutOfTimeError):
                self._solve_outright()
        self._improve(seconds_a_pass=left_at_first - left)

    def _improve(self, seconds_a_pass: float) -> None:
        """Redoes the best plan from some step on, again and again, with as many tries as the time allows."""
        last_gain, cost_at_last_gain = 0, self.best.cost
        for number in count(1):
            out_of_time = self._deadline.left() <= seconds_a_pass * _SHORTEST_USEFUL_PASS
            optimal = not _is_gain(self.best.cost, self.bound)
            stalled = number - last_gain > min(_PATIENCE * len(self._problem.candidates), _MOST_PATIENCE)
            if out_of_time or optimal or stalled:
                return

            steps = self.best.steps
            kept = 0 if number == 1 else self._rng.choice([0, self._rng.randint(0, len(steps))])
            fleet = Fleet(self._problem)
            for step in steps[:kept]:
                fleet.apply(step)

            share_redone = 1 - kept / (len(steps) + 1)
            seconds_a_try = max(seconds_a_pass * share_redone, _LEAST_SECONDS)
            tries = int(min(_MOST_TRIES, max(1, self._deadline.left() * _PASS_SHARE / seconds_a_try)))
            self._make_pass(fleet, Effort(tries, large_moves=number % 2 == 1))
            if _is_gain(cost_at_last_gain, self.best.cost):
                last_gain, cost_at_last_gain = number, self.best.cost

    def _make_pass(self, fleet: Fleet, effort: Effort) -> None:
        """Adds moves to the fleet, and keeps it if it is the best so far."""
        candidates = self._problem.candidates
        kept = self._guide.kept_share
        unwanted = [node for node in candidates if kept[node] < self._rng.uniform(*_KEEP_THRESHOLD)]
        with suppress(OutOfTimeError):  # the moves made so far stand, because each saves money by itself
            self._make_round(fleet, unwanted, effort, expect_all_to_go=True)
            self._make_round(fleet, candidates, effort, expect_all_to_go=False)
        if (fleet.cost, fleet.evictions) < (self.best.cost, self.best.evictions):
            self.best = fleet
        self._progress(self.best.cost / MICROS, self.bound / MICROS)

    def _make_round(self, fleet: Fleet, nodes: list[int], effort: Effort, *, expect_all_to_go: bool) -> None:
        Round(
            fleet, self._guide, nodes, effort, self._rng, self._deadline, expect_all_to_go=expect_all_to_go
        ).run()

    def _solve_outright(self) -> None:
        fleet = Fleet(self._problem)
        options = _distinct_options(self._problem)
        answer = best_move(fleet, self._problem.candidates, options, self._deadline.share(_EXACT_SHARE))
        if answer is None:
            return
        if _one_move_can_do_anything(self._problem):
            self.bound = max(self.bound, answer.least_cost)
        if answer.step and (step := accepted(fleet, answer.step)):
            fleet.apply(step)
            self._make_pass(fleet, Effort(tries=1, large_moves=True))


def _is_gain(cost: float, lower_cost: float) -> bool:
    return cost - lower_cost > max(_LEAST_GAIN * cost, 1)  # costs are rounded to a millionth of a dollar


def _one_move_can_do_anything(problem: Problem) -> bool:
    """If so, what bounds the best single move bounds every plan."""
    max_nodes = problem.settings.max_nodes
    may_remove_all = max_nodes is None or len(problem.candidates) <= max_nodes
    # For a NodePool that is already over a limit, the integer program's rule is not quite a move's.
    return may_remove_all and bool((problem.limits.headroom >= 0).all())


def _distinct_options(problem: Problem) -> list[int]:
    """Of options that differ only in zone, the one in the zone with the most candidates."""
    hosts = problem.hosts
    candidates_in = Counter(hosts.zones[problem.candidates].tolist())
    best_last = sorted(hosts.launchable.tolist(), key=lambda host: (candidates_in[hosts.zones[host]], -host))
    distinct = {}
    for host in best_last:
        traits = (
            problem.tariff.price_class(host),
            hosts.room[host].tobytes(),
            hosts.allowed[host].tobytes(),
            problem.limits.uses[host].tobytes(),
        )
        distinct[traits] = host
    return list(distinct.values())
