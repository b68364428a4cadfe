"""The search's steps as moves: with names, and in the smallest pieces that each still save money."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from zonal_ri.consolidation.plan import Launch, Move
from zonal_ri.consolidation.search.fleet import Fleet, Load, NewNode, Step, destinations
from zonal_ri.consolidation.search.problem import Problem
from zonal_ri.kube.budgets import EMPTY, UNDERUTILIZED
from zonal_ri.pricing.host_pools import Tally
from zonal_ri.pricing.money import MICROS


class _Pod(NamedTuple):
    key: str
    group: int


class _Eviction(NamedTuple):
    pod: _Pod
    source: int
    destination: int


class MoveBuilder:
    """Nodes are numbered as in the search's `Fleet`. A piece of a step is a set of old and new nodes."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._fleet = Fleet(problem)  # follows only money, limits and budgets; it is told of no pods
        self._names = {number: node.name for number, node in enumerate(problem.hosts.nodes)}
        self._launched_as: dict[int, int] = {}  # the option of each new node
        self._reused: dict[int, int] = {}  # by new node, the old one that stands in for it
        self._pods_on: dict[int, list[_Pod]] = defaultdict(list)
        for node, pods_by_group in enumerate(problem.groups.on_node):
            for group, pods in pods_by_group.items():
                self._pods_on[node] += [_Pod(pod.key, group) for pod in pods]
        new_names = (f"new-{number}" for number in count(1))
        self._unused_names = (name for name in new_names if name not in problem.cluster.nodes)

    def plan(self, steps: list[Step]) -> tuple[Move, ...]:
        moves: list[Move] = []
        for step in steps:
            moves += self._split(step)
        return tuple(moves)

    def _split(self, step: Step) -> Iterator[Move]:
        first_new = len(self._problem.hosts.nodes) + len(self._launched_as)
        launched_as = dict(enumerate(step.launched_hosts, start=first_new))
        self._launched_as |= launched_as
        evictions = self._assign_pods(step.remove, step.arrivals(first_new))
        if step.reuses:
            self._reused[first_new] = step.remove[0]

        pieces = _independent_pieces(step.remove, set(launched_as), evictions)
        rest = set[int]().union(*pieces)
        if step.reuses or self._fleet.needs_every_node_at_once({each.pod.group for each in evictions}):
            pieces = []
        for piece in sorted(pieces, key=lambda piece: -(self._saving(piece) or 0)):
            if piece != rest and self._can_go_first(piece, rest):
                yield self._move(piece, evictions)
                rest -= piece
        yield self._move(rest, evictions)

    def _assign_pods(self, remove: list[int], arrivals: dict[int, Load]) -> list[_Eviction]:
        """The search says how many pods of a group go to each node. This says which."""
        places = destinations(arrivals)
        evictions = []
        for node in remove:
            for pod in self._pods_on.pop(node, []):
                evictions.append(_Eviction(pod, node, next(places[pod.group])))
        return evictions

    def _can_go_first(self, piece: set[int], whole: set[int]) -> bool:
        """Whether the piece saves enough by itself, and leaves enough for the remainder to save."""
        remainder = self._problem.tariff.saving(self._tally_after(piece), self._tally_after(whole))
        old, new = self._old_and_new(whole - piece)
        if self._fleet.is_not_worth_it(remainder, old, [self._launched_as[node] for node in new]):
            return False
        return self._fleet.worthwhile(self._saving(piece)) and self._fleet.worthwhile(remainder)

    def _tally_after(self, piece: set[int]) -> Tally:
        old, new = self._old_and_new(piece)
        return self._fleet.tally_after(old, [self._launched_as[node] for node in new])

    def _old_and_new(self, piece: set[int]) -> tuple[list[int], list[int]]:
        new = {node for node in piece if node in self._launched_as}
        return sorted(piece - new), sorted(new)

    def _saving(self, piece: set[int]) -> int | None:
        old, new = self._old_and_new(piece)
        return self._fleet.saving(old, [self._launched_as[node] for node in new])

    def _move(self, piece: set[int], step_evictions: list[_Eviction]) -> Move:
        old, new = self._old_and_new(piece)
        evictions = [eviction for eviction in step_evictions if eviction.source in piece]
        saving = self._fleet.cost - self._tally_after(piece).total
        deleted = [node for node in old if node not in self._reused.values()]
        overruns = self._fleet.overruns(deleted, UNDERUTILIZED if evictions else EMPTY)
        staying = [each.pod.key for each in evictions if self._reused.get(each.destination) == each.source]
        launches = [self._name_launch(node) for node in new]

        self._fleet.apply(Step(old, launch=[NewNode(self._launched_as[node], Load()) for node in new]))
        for eviction in evictions:
            self._pods_on[eviction.destination].append(eviction.pod)
        return Move(
            remove=tuple(self._names[node] for node in old),
            launch=tuple(launches),
            pods={eviction.pod.key: self._names[eviction.destination] for eviction in sorted(evictions)},
            hourly_saving=saving / MICROS,
            exceeds_budget=bool(overruns),
            overruns=tuple(overruns),
            staying=tuple(sorted(staying)),
        )

    def _name_launch(self, node: int) -> Launch:
        self._names[node] = next(self._unused_names)
        option = self._problem.hosts.option(self._launched_as[node])
        reuses = self._names[self._reused[node]] if node in self._reused else None
        return replace(option.launch, name=self._names[node], reuses=reuses)


def _independent_pieces(remove: list[int], new_nodes: set[int], evictions: list[_Eviction]) -> list[set[int]]:
    """Old nodes are in one piece if they send pods to the same new node."""
    new_nodes_of = defaultdict(set)
    for eviction in evictions:
        if eviction.destination in new_nodes:
            new_nodes_of[eviction.source].add(eviction.destination)
    pieces: list[set[int]] = []
    for node in remove:
        own = {node, *new_nodes_of[node]}
        joined = own.union(*(piece for piece in pieces if piece & own))
        pieces = [piece for piece in pieces if not piece & own]
        pieces.append(joined)
    return pieces
