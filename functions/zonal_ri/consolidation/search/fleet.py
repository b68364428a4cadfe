"""The fleet as a plan changes it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from zonal_ri.consolidation.plan import Overrun
from zonal_ri.consolidation.search.arrays import Floats, Ints
from zonal_ri.consolidation.search.drain import Drain, Route
from zonal_ri.consolidation.search.problem import Problem
from zonal_ri.consolidation.search.ties import PodSet
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.host_pools import Tally
from zonal_ri.pricing.money import to_micros
from zonal_ri.pricing.worst_case import may_raise

Load = Counter[int]  # how many pods of each group


class NewNode(NamedTuple):
    host: int  # the option that it is launched as
    load: Load


@dataclass
class Step:
    """A move, in numbers. moves.py gives its nodes and pods their names."""

    remove: list[int]
    onto: dict[int, Load] = field(default_factory=dict)  # the pods that go to each node already running
    launch: list[NewNode] = field(default_factory=list)
    reuses: bool = False  # whether the first node of `remove` stands in for the first launch

    @property
    def launched_hosts(self) -> list[int]:
        return [new.host for new in self.launch]

    @property
    def deleted(self) -> list[int]:
        return self.remove[1:] if self.reuses else self.remove

    def arrivals(self, first_new: int) -> dict[int, Load]:
        """By node, the launches being numbered from `first_new`.

        A reused node comes first, so that as many of its pods as possible stay on it.
        """
        launched = {node: new.load for node, new in enumerate(self.launch, start=first_new)}
        reused = {first_new: launched[first_new]} if self.reuses else {}
        return reused | self.onto | launched


def destinations(arrivals: Mapping[int, Load]) -> dict[int, Iterator[int]]:
    """By group, the node for each of its pods. The removed nodes draw from these in the step's order."""
    places = defaultdict(list)
    for node, load in arrivals.items():
        for group in load.elements():
            places[group].append(node)
    return {group: iter(nodes) for group, nodes in places.items()}


def bill_after(problem: Problem, steps: Iterable[Step]) -> Bill:
    billed_as = problem.hosts.billed_as
    removed = []
    launched = []
    for step in steps:
        removed += [billed_as[node] for node in step.remove]
        launched += [billed_as[host] for host in step.launched_hosts]
    return problem.bill.after(launch=launched, remove=removed)


class Fleet:
    """Nodes are numbered with the cluster's own first, and then those launched, in order.

    Only the cluster's own nodes are ever removed, and for them a node's number is also its number as a host.
    """

    def __init__(self, problem: Problem) -> None:
        count = len(problem.hosts.nodes)
        self.problem = problem
        self.running = np.ones(count, dtype=bool)  # [nodes] False once removed
        self.room = problem.hosts.room[:count].copy()  # [nodes, resources]
        self.allowed = problem.hosts.allowed[:count].copy()  # [nodes, groups]
        self.loads: list[Load] = []  # [nodes] the pods that removing it would evict
        for pods_by_group in problem.groups.on_node:
            self.loads.append(Load({group: len(pods) for group, pods in pods_by_group.items()}))
        self.tally = problem.tariff.tally(range(count))
        self.headroom = problem.limits.headroom  # [limits]
        self.nodepool_sizes = Counter(problem.hosts.nodepools[:count])
        self.steps: list[Step] = []
        self.evictions = 0
        self.pods_moved = 0
        self._hosts = list(range(count))  # [nodes]
        self._arrived: dict[PodSet, Counter[int]] = defaultdict(Counter)  # by node
        self._pods_at_first = [load.total() for load in self.loads]
        self._least_saving = max(1, to_micros(problem.settings.min_saving))

    @property
    def cost(self) -> int:
        return self.tally.total

    def saving(self, remove: list[int], launch: list[int]) -> int | None:
        """The least that it saves. None if a launch passes a limit, is not for sale, or is not worth it."""
        if launch and self._passes_a_limit(remove, launch):
            return None
        after = self.tally_after(remove, launch)
        if not self.problem.tariff.can_launch(after, launch):
            return None
        saving = self.problem.tariff.saving(self.tally, after)
        if going := self.problem.going:  # once those have gone, a commitment may pay for these nodes
            settled = self.tally_after(going, [])
            saving = min(
                saving, self.problem.tariff.saving(settled, self.tally_after(going + remove, launch))
            )
        return None if self.is_not_worth_it(saving, remove, launch) else saving

    def is_not_worth_it(self, saving: int, remove: list[int], launch: list[int]) -> bool:
        """Whether the evictions, the user's NodeOverlays or a NodePool's policy outweigh a saving."""
        if 0 < saving <= self.toll(remove):
            return True
        return self._loses_by_markups(saving, remove, launch) or self.problem.balance.refuses(saving, remove)

    def toll(self, remove: list[int]) -> int:
        return sum(self.problem.tolls.get(node, 0) for node in remove)

    def _loses_by_markups(self, saving: int, remove: list[int], launch: list[int]) -> bool:
        markups = self.problem.markups
        added = sum(markups[host] for host in launch) - sum(markups[node] for node in remove)
        return bool(launch) and 0 < saving <= added

    def money_from(self, remove: list[int]) -> int:
        """What the launches that replace these nodes must cost less than."""
        return self.problem.tariff.money_to_spend(self.tally, self.tally_after(remove, []))

    def saving_of(self, step: Step) -> int | None:
        return self.saving(step.remove, step.launched_hosts)

    def permits(self, step: Step) -> bool:
        """Whether the bill is sure not to rise, the fences hold, and so do spread and pod affinity.

        These are the rules that `room`, `allowed` and the groups' conflicts do not express. The step must
        have a place for every pod that it evicts.
        """
        if self._may_raise_the_bill(step) or not all(map(self._passes_the_gate, step.launch)):
            return False
        ties = self.problem.groups.ties
        if not ties:
            return True
        places = destinations(step.arrivals(len(self.running)))
        routes = [
            Route(ties[group], node, next(places[group]))
            for node in step.remove
            for group in self.loads[node].elements()
            if group in ties
        ]
        return not routes or self.drain(step.remove, step.launched_hosts, launched=True).permits(routes)

    def needs_every_node_at_once(self, load: Iterable[int]) -> bool:
        """Whether a spread may hold only once all the new nodes exist, or all the old ones are tainted."""
        ties = self.problem.groups.ties
        spreads = (spread for group in ties.keys() & load for spread in ties[group].spreads)
        return any(spread.min_domains > 1 or not spread.nodes.includes_draining for spread in spreads)

    def drain(self, remove: list[int], options: list[int], *, launched: bool) -> Drain:
        """The fleet while those nodes are drained. The options are launched, or else only considered."""
        staying = np.append(self.running, np.full(len(options), launched))
        staying[remove] = False
        draining = np.zeros_like(staying)
        draining[remove] = True
        return Drain(
            topology=self.problem.topology,
            hosts=np.array(self._hosts + options),
            staying=staying,
            draining=draining,
            first_new=len(self.running),
            arrived=self._arrived,
        )

    def worthwhile(self, saving: int | None) -> bool:
        return saving is not None and saving >= self._least_saving

    def tally_after(self, remove: list[int], launch: list[int]) -> Tally:
        return self.problem.tariff.after(self.tally, remove, launch)

    def headroom_after(self, remove: list[int], launch: list[int]) -> Floats:
        uses = self.problem.limits.uses
        headroom: Floats = self.headroom + uses[remove].sum(axis=0) - uses[launch].sum(axis=0)
        return headroom

    def overruns(self, remove: list[int], reason: str) -> list[Overrun]:
        """The disruption budgets that removing these nodes at once would exceed."""
        removed = Counter(self.problem.hosts.nodepools[node] or "" for node in remove)
        return self.problem.budgets.overruns(removed, self.nodepool_sizes, reason)

    def host_of(self, node: int) -> int:
        return self._hosts[node]

    def load_of(self, nodes: Iterable[int]) -> Load:
        total = Load()
        for node in nodes:
            total.update(self.loads[node])
        return total

    def room_when_empty(self, node: int) -> Ints:
        room: Ints = self.room[node] + self.requests_of(self.loads[node])
        return room

    def requests_of(self, load: Load) -> Ints:
        requested: Ints = self.problem.groups.requests[list(load.elements())].sum(axis=0)
        return requested

    def first_evictions(self, nodes: Iterable[int]) -> int:
        """The pods on these nodes that no step has moved yet."""
        return sum(self._pods_at_first[node] for node in nodes)

    def apply(self, step: Step) -> None:
        launched = step.launched_hosts
        nodepools = self.problem.hosts.nodepools
        self.tally = self.tally_after(step.remove, launched)
        self.headroom = self.headroom_after(step.remove, launched)
        self.nodepool_sizes.update(nodepools[host] for host in launched)
        self.nodepool_sizes.subtract(nodepools[node] for node in step.remove)
        self.evictions += self.load_of(step.remove).total()
        self.pods_moved += self.first_evictions(step.remove)
        self.running[step.remove] = False

        first_new = len(self.running)
        if launched:
            self._add_nodes(launched)
        for node, load in step.onto.items():
            self._place(node, load)
        for node, new in enumerate(step.launch, start=first_new):
            self._place(node, new.load)
        self.steps.append(step)

    def _may_raise_the_bill(self, step: Step) -> bool:
        if not self.problem.doubts:
            return False
        billed_as = self.problem.hosts.billed_as
        launch = [billed_as[host] for host in step.launched_hosts]
        remove = [billed_as[node] for node in step.remove]
        return may_raise(bill_after(self.problem, self.steps), self.problem.doubts, launch, remove)

    def _passes_the_gate(self, new: NewNode) -> bool:
        return self.problem.gate.admits(self.problem.hosts.option(new.host), self.requests_of(new.load))

    def _passes_a_limit(self, remove: list[int], launch: list[int]) -> bool:
        """A limit that is already passed forbids only the launches that count towards it."""
        added_to = self.problem.limits.uses[launch].any(axis=0)
        passed = self.headroom_after(remove, launch) < 0
        return bool((added_to & passed).any())

    def _add_nodes(self, launched: list[int]) -> None:
        hosts = self.problem.hosts
        self.running = np.append(self.running, np.ones(len(launched), dtype=bool))
        self.room = np.vstack([self.room, hosts.room[launched]])
        self.allowed = np.vstack([self.allowed, hosts.allowed[launched]])
        self._hosts += launched
        self.loads += [Load() for _ in launched]

    def _place(self, node: int, load: Load) -> None:
        groups = self.problem.groups
        self.loads[node].update(load)
        for group, count in load.items():
            self.room[node] -= count * groups.requests[group]
            self.allowed[node, groups.conflicts[group]] = False
            if group in groups.ties:
                for pods in groups.ties[group].member_of:
                    self._arrived[pods][node] += count
