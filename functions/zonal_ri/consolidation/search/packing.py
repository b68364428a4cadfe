"""A quick place for the pods of a few nodes: free room first, and then the launches that waste least."""

from collections import defaultdict
from random import Random
from typing import NamedTuple

import numpy as np

from zonal_ri.consolidation.search.arrays import CPU_AND_MEMORY, Floats, Ints, Mask
from zonal_ri.consolidation.search.batch import Batch, Places
from zonal_ri.consolidation.search.deadline import Deadline
from zonal_ri.consolidation.search.fleet import Fleet, Load, NewNode, Step
from zonal_ri.consolidation.search.relaxation import Guide
from zonal_ri.consolidation.search.steering import Steering
from zonal_ri.pricing.tariff import NOT_FOR_SALE

_ROOMY = 0.15  # a running node with room for this share of the batch is filled like a new one
_MOST_ROOMY_NODES = 3
_SHORTLIST = 12  # the options that are also filled the slow way
_LATER_FILL = 0.98  # the share of the room left on a new node that later moves are expected to fill


class Packing(NamedTuple):
    step: Step
    credit: float  # the worth of the room that it leaves on a new node for later moves


class _Launches(NamedTuple):
    nodes: list[NewNode]
    credit: float


class _Choices(NamedTuple):
    """The options for the next launch."""

    hosts: Ints  # [choices]
    prices: Ints  # [choices] what each adds to the bill, and its surcharge
    opportunity_costs: Floats  # [choices] the same, but counting the commitments that it uses up
    counts: Ints  # [choices, batch] the pods that each would take


class Packer:
    """Packs the pods of the nodes in `remove`, once.

    `worth_to_come` is the worth of the pods that later moves are expected to bring. With some, a move may
    launch a node that is better value than any it can fill by itself.
    """

    def __init__(
        self,
        fleet: Fleet,
        guide: Guide,
        remove: list[int],
        steering: Steering,
        worth_to_come: float,
        rng: Random,
        deadline: Deadline,
    ) -> None:
        self._fleet = fleet
        self._problem = fleet.problem
        self._guide = guide
        self._remove = remove
        self._worth_to_come = worth_to_come
        self._deadline = deadline
        self._batch = Batch(fleet.problem, fleet.load_of(remove), guide.pod_worth, steering, rng)
        self._steered = bool(steering.allowed)
        hosts = fleet.problem.hosts
        launched_so_far = len(fleet.running) - len(hosts.nodes)
        self._nodes = Places(self._batch, steering, fleet.room, fleet.allowed)
        self._options = Places(self._batch, steering, hosts.room, hosts.allowed, shift=launched_so_far)

    def pack(self, targets: Mask) -> Packing | None:
        """`targets` says which running nodes may take pods. None if the pods find no cheaper place.

        Raises OutOfTimeError at the deadline.
        """
        self._deadline.check()
        step = Step(self._remove)
        if self._batch.unplaced.any():
            step.onto = self._use_free_room(targets)
        if not self._batch.unplaced.any():
            return Packing(step, credit=0)
        launches = self._choose_launches()
        if launches is None:
            return None
        step.launch = launches.nodes
        return Packing(self._without_pointless_replacements(step), launches.credit)

    # Nodes that are running

    def _use_free_room(self, targets: Mask) -> dict[int, Load]:
        batch = self._batch
        least_requests = self._problem.groups.requests[batch.groups].min(axis=0)
        could_take_a_pod = (self._fleet.room >= least_requests).all(axis=1)
        nodes = np.flatnonzero(targets & could_take_a_pod)
        free = _FreeRoom(batch, nodes, self._nodes)
        free.fill_roomy_nodes()
        for group in np.flatnonzero(free.allowed.any(axis=0)).tolist():
            while batch.unplaced[group] and len(rows := free.rows_that_fit(group)):
                self._deadline.check()
                free.place_one(group, rows)
        return free.onto

    # New nodes

    def _choose_launches(self) -> _Launches | None:
        """Adds the node of best value, again and again, until every pod has a place.

        That can end on a wasteful last node. So each turn also tries one node for all the remaining pods,
        and the launches continue only while they can still beat the best such ending.
        """
        batch = self._batch
        options = self._options_worth_trying()
        chosen: list[NewNode] = []
        best_ending = None
        money = self._fleet.money_from(self._remove)  # less what the launches so far cost
        money += int(self._problem.surcharges[self._remove].sum())
        to_beat = money  # the same, or the best ending's cost if that is less
        while batch.unplaced.any():
            self._deadline.check()
            choices = self._choices(options, chosen, money)
            if choices is None:
                return best_ending

            if ending := self._one_node_for_the_rest(choices):
                last, credit = ending
                net_price = int(choices.prices[last] - credit)
                if net_price < to_beat:
                    last_node = NewNode(int(choices.hosts[last]), batch.as_load(batch.unplaced))
                    best_ending = _Launches([*chosen, last_node], credit)
                    to_beat = net_price

            self._refill_the_shortlist(choices)
            value = np.where(choices.prices < to_beat, self._value_for_money(choices), 0)
            pick = value.argmax()
            if not value[pick]:
                return best_ending
            chosen.append(NewNode(int(choices.hosts[pick]), batch.as_load(choices.counts[pick])))
            batch.unplaced -= choices.counts[pick]
            money -= int(choices.prices[pick])
            to_beat -= int(choices.prices[pick])
        return _Launches(chosen, credit=0)

    def _options_worth_trying(self) -> Ints:
        """Pods stay in their zones, unless another could be cheaper or a rule sends them away."""
        hosts = self._problem.hosts
        same_zone = np.isin(hosts.zones[hosts.launchable], hosts.zones[self._remove])
        if self._steered:
            has_an_option = self._options.allowed(hosts.launchable[same_zone]).any(axis=0)
            if self._batch.unplaced[~has_an_option].any():
                return hosts.launchable
        return hosts.launchable[same_zone | self._problem.tariff.priced_by_zone[hosts.launchable]]

    def _choices(self, options: Ints, chosen: list[NewNode], money: int) -> _Choices | None:
        problem = self._problem
        launched = [new.host for new in chosen]
        tally = self._fleet.tally_after(self._remove, launched)
        headroom = self._fleet.headroom_after(self._remove, launched)
        prices = problem.tariff.price_of_one_more(tally, options) + problem.surcharges[options]
        uses = problem.limits.uses[options]
        allowed = self._options.allowed(options)

        affordable = prices < min(money, NOT_FOR_SALE)
        within_limits = ((uses == 0) | (uses <= headroom)).all(axis=1)
        takes_a_pod = allowed[:, self._batch.unplaced > 0].any(axis=1)
        usable = affordable & within_limits & takes_a_pod
        if not usable.any():
            return None
        hosts = options[usable]
        costs = problem.tariff.opportunity_cost_of_launching(tally, hosts, self._guide.shadow_prices)
        costs = costs + problem.surcharges[hosts]
        counts = self._batch.fill_in_order(self._options.room(hosts), allowed[usable])
        choices = _Choices(hosts, prices[usable], costs, counts)
        return self._full_enough(choices) if problem.gate.min_fill else choices

    def _full_enough(self, choices: _Choices) -> _Choices | None:
        """Otherwise a free slot would win every time, and the whole step would then be refused."""
        problem = self._problem
        requested = choices.counts @ problem.groups.requests[self._batch.groups]
        options = map(problem.hosts.option, choices.hosts.tolist())
        admitted = np.array(list(map(problem.gate.admits, options, requested)))
        return _Choices(*(column[admitted] for column in choices)) if admitted.any() else None

    def _one_node_for_the_rest(self, choices: _Choices) -> tuple[int, float] | None:
        """The best choice that takes every unplaced pod, and the credit for the room that it leaves."""
        batch = self._batch
        large_enough = np.flatnonzero((choices.counts == batch.unplaced).all(axis=1))
        if not len(large_enough):
            return None
        costs = choices.opportunity_costs[large_enough]
        room_left = self._options.room(choices.hosts[large_enough]) - batch.unplaced @ batch.requests
        worth_of_room = batch.times_it_fits(room_left) * batch.total_worth
        credits = np.minimum(worth_of_room * _LATER_FILL, np.minimum(self._worth_to_come, costs))
        best = (costs - credits).argmin()
        return int(large_enough[best]), float(credits[best])

    def _value_for_money(self, choices: _Choices) -> Floats:
        return choices.counts @ self._batch.pod_worth / choices.opportunity_costs

    def _refill_the_shortlist(self, choices: _Choices) -> None:
        """Fills the most promising choices the slow way, and keeps the result where it is better."""
        batch = self._batch
        shortlist = np.argsort(-self._value_for_money(choices), kind="stable")[:_SHORTLIST]
        options = choices.hosts[shortlist]
        counts = batch.fill_evenly(self._options.room(options), self._options.allowed(options))
        better = counts @ batch.pod_worth > choices.counts[shortlist] @ batch.pod_worth
        choices.counts[shortlist[better]] = counts[better]

    def _without_pointless_replacements(self, step: Step) -> Step:
        """A node stays if the step would only replace it with one no cheaper, holding the same pods."""
        fleet = self._fleet
        launches_by_load = defaultdict(list)
        for new in step.launch:
            launches_by_load[frozenset(new.load.items())].append(new)
        for node in self._remove:
            replacements = launches_by_load[frozenset(fleet.loads[node].items())]
            for new in replacements:
                self._deadline.check()
                smaller = Step(list(step.remove), step.onto, list(step.launch))
                smaller.remove.remove(node)
                smaller.launch.remove(new)
                if (fleet.saving_of(smaller) or 0) >= (fleet.saving_of(step) or 0):
                    step = smaller
                    replacements.remove(new)
                    break
        return step


class _FreeRoom:
    """A scratch copy of some running nodes, one a row, as the batch's pods are placed on them."""

    def __init__(self, batch: Batch, nodes: Ints, places: Places) -> None:
        self._batch = batch
        self._nodes = nodes  # [rows]
        self._room = places.room(nodes)  # [rows, resources]
        self.allowed = places.allowed(nodes)  # [rows, batch]
        self.onto: dict[int, Load] = {}

    def fill_roomy_nodes(self) -> None:
        """The newest first, since an earlier move may have launched it with room to spare."""
        batch = self._batch
        roomy = (batch.times_it_fits(self._room) > _ROOMY) & self.allowed.any(axis=1)
        newest_first = np.flatnonzero(roomy)[::-1]
        for row in newest_first[:_MOST_ROOMY_NODES].tolist():
            (counts,) = batch.fill_evenly(self._room[[row]], self.allowed[[row]])
            if counts.any():
                self.onto[int(self._nodes[row])] = batch.as_load(counts)
                self._room[row] -= counts @ batch.requests
                self.allowed[row] &= ~batch.conflicts[counts > 0].any(axis=0)
                batch.unplaced -= counts

    def rows_that_fit(self, group: int) -> Ints:
        has_room = (self._room >= self._batch.requests[group]).all(axis=1)
        return np.flatnonzero(self.allowed[:, group] & has_room)

    def place_one(self, group: int, rows: Ints) -> None:
        """Where the free room is most nearly the pod's shape, so that no CPU or memory is stranded."""
        batch = self._batch
        request = batch.requests[group]
        copies = (self._room[rows, CPU_AND_MEMORY] + 1) / (request[CPU_AND_MEMORY] + 1)
        imbalance = copies.max(axis=1) / copies.min(axis=1)
        row = rows[imbalance.argmin()]
        self._room[row] -= request
        self.allowed[row] &= ~batch.conflicts[group]
        batch.unplaced[group] -= 1
        self.onto.setdefault(int(self._nodes[row]), Load())[int(batch.groups[group])] += 1
