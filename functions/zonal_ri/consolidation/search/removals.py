"""Which nodes to remove together: the most wasteful first, with the best of a few random sets of others."""

from collections.abc import Iterator
from itertools import islice
from random import Random
from typing import NamedTuple

from zonal_ri.consolidation.search.deadline import Deadline
from zonal_ri.consolidation.search.fleet import Fleet, Step
from zonal_ri.consolidation.search.packing import Packer, Packing
from zonal_ri.consolidation.search.relaxation import Guide
from zonal_ri.consolidation.search.steering import Steering, steerings
from zonal_ri.kube.budgets import EMPTY, UNDERUTILIZED

_MOST_EVICTIONS_A_POD = 1.5  # on average, over the pods that a plan moves
_USUAL_MOVE_SIZE = 8  # nodes. The time to pack a move grows faster than its size
_LOOKAHEAD = 3  # a move's nodes are drawn from this many moves' worth of the queue
_QUEUE_NOISE = (0.8, 1)
_CHANCE_OF_ONLY_PEERS = 0.5  # when there are too few of them to fill a move
_LEAST_WASTE_DIVISOR = 100  # even a full node counts as wasting one part in this many of its cost
_COMMITMENT_CHARGE = 0.95  # below 1, so that a move which puts a commitment to its best use still gains

# The share of the waiting peers' pods that a move counts on to fill its new node later.
_USUAL_OPTIMISM = 0.5
_OPTIMISM_CHOICES = (0, 0.5, 1)


class Effort(NamedTuple):
    tries: int  # sets of nodes to pack for each move
    large_moves: bool  # whether a move may be larger than usual, where the settings allow it


def acceptable(fleet: Fleet, step: Step, *, within_budgets: bool) -> bool:
    evictions = fleet.evictions + fleet.load_of(step.remove).total()
    pods_moved = fleet.pods_moved + fleet.first_evictions(step.remove)
    if evictions > _MOST_EVICTIONS_A_POD * pods_moved:
        return False
    # A step may be split into moves of either reason, so it must fit both budgets.
    if within_budgets and (fleet.overruns(step.remove, UNDERUTILIZED) or fleet.overruns(step.remove, EMPTY)):
        return False
    return fleet.worthwhile(fleet.saving_of(step)) and fleet.permits(step)


class Round:
    """Tries to remove each of `nodes` once, and applies the moves to the fleet.

    With `expect_all_to_go`, no pod goes to a node that is still in the queue, which would evict it twice.
    A move may then also leave room for the later ones, and is charged for the commitments that it takes
    from them.
    """

    def __init__(
        self,
        fleet: Fleet,
        guide: Guide,
        nodes: list[int],
        effort: Effort,
        rng: Random,
        deadline: Deadline,
        *,
        expect_all_to_go: bool,
        within_budgets: bool,
    ) -> None:
        self._fleet = fleet
        self._problem = fleet.problem
        self._guide = guide
        self._tries = effort.tries
        self._rng = rng
        self._deadline = deadline
        self._expect_all_to_go = expect_all_to_go
        self._within_budgets = within_budgets

        running = [node for node in nodes if fleet.running[node]]
        self._worth = {node: self._worth_of_pods(node) for node in running}
        self._waste = {node: self._waste_of(node) for node in running}
        self._peer_key = {node: self._peer_key_of(node) for node in running}
        self._queue = sorted(running, key=lambda node: -self._wasted_share(node) * rng.uniform(*_QUEUE_NOISE))
        largest = max(len(nodes), _USUAL_MOVE_SIZE) if effort.large_moves else _USUAL_MOVE_SIZE
        self._largest_move = min(self._problem.settings.max_nodes or largest, largest)
        self._optimism = rng.choice(_OPTIMISM_CHOICES) if effort.tries > 1 else _USUAL_OPTIMISM

    def run(self) -> None:
        """Raises OutOfTimeError at the deadline."""
        while self._queue:
            self._deadline.check()
            if step := self._best_step_with(self._queue[0]):
                self._fleet.apply(step)
            self._queue = [node for node in self._queue[1:] if self._fleet.running[node]]

    def _best_step_with(self, first: int) -> Step | None:
        most_nodes = self._most_nodes_with(first)
        peers = self._peers_of(first, most_nodes)
        best = None
        best_score = 0.0
        for attempt in range(self._tries + 1):
            last_resort = attempt == self._tries  # the node by itself
            if last_resort and best:
                break
            remove = [first, *self._draw_companions(peers, most_nodes, none=last_resort)]
            for packing in self._acceptable_packings(remove, peers):
                score = self._score(packing)
                if score > best_score:
                    best = packing.step
                    best_score = score
        return best

    def _most_nodes_with(self, first: int) -> int:
        if not self._within_budgets:
            return self._largest_move
        nodepool = self._problem.hosts.nodepools[first] or ""
        allows = self._problem.budgets.allows(nodepool, self._fleet.nodepool_sizes, UNDERUTILIZED)
        return max(1, min(self._largest_move, allows))

    def _peers_of(self, first: int, most_nodes: int) -> list[int]:
        """The next nodes in the queue whose pods can probably share a new node with those of `first`."""
        peers = (node for node in self._queue[1:] if self._peer_key[node] == self._peer_key[first])
        return list(islice(peers, _LOOKAHEAD * max(most_nodes, _USUAL_MOVE_SIZE)))

    def _draw_companions(self, peers: list[int], most_nodes: int, *, none: bool) -> list[int]:
        """Half the time as many as a move can take, and otherwise any number."""
        rng = self._rng
        only_peers = len(peers) >= most_nodes or rng.random() < _CHANCE_OF_ONLY_PEERS
        among = peers if only_peers else self._queue[1 : _LOOKAHEAD * most_nodes]
        size = rng.choice([most_nodes - 1, rng.randrange(most_nodes)])
        return [] if none else rng.sample(among, min(len(among), size))

    def _acceptable_packings(self, remove: list[int], peers: list[int]) -> Iterator[Packing]:
        for steering in steerings(self._fleet, remove):
            packing = self._pack(remove, peers, steering)
            if packing and acceptable(self._fleet, packing.step, within_budgets=self._within_budgets):
                yield packing
                if self._tries == 1:  # a hurried pass takes the first that works
                    return

    def _pack(self, remove: list[int], peers: list[int], steering: Steering) -> Packing | None:
        targets = self._fleet.running.copy()
        targets[remove] = False
        worth_to_come = 0.0
        if self._expect_all_to_go:
            targets[self._queue] = False
            removed = set(remove)
            worth_to_come = self._optimism * sum(self._worth[node] for node in peers if node not in removed)
        packer = Packer(self._fleet, self._guide, remove, steering, worth_to_come, self._rng, self._deadline)
        return packer.pack(targets)

    def _score(self, packing: Packing) -> float:
        """The share of the removed nodes' waste that is recovered. The rest is lost for good."""
        fleet = self._fleet
        step = packing.step
        after = fleet.tally_after(step.remove, step.launched_hosts)
        gain = fleet.cost - after.total + packing.credit
        if self._expect_all_to_go:
            used_up = self._problem.tariff.opportunity_cost_of_change(
                fleet.tally, after, self._guide.shadow_prices
            )
            gain -= _COMMITMENT_CHARGE * used_up
        return gain / max(1, sum(self._waste[node] for node in step.remove))

    def _worth_of_pods(self, node: int) -> float:
        pod_worth = self._guide.pod_worth
        return float(sum(pod_worth[group] * count for group, count in self._fleet.loads[node].items()))

    def _waste_of(self, node: int) -> float:
        """What the node costs beyond what its pods would cost if they were packed well."""
        tariff = self._problem.tariff
        cost = tariff.opportunity_cost_of_keeping(self._fleet.tally, node, self._guide.shadow_prices)
        return max(cost / _LEAST_WASTE_DIVISOR, cost - self._worth[node])

    def _wasted_share(self, node: int) -> float:
        return self._waste[node] / max(1, int(self._problem.tariff.list_price[node]))

    def _peer_key_of(self, node: int) -> tuple[str | None, str, str]:
        hosts = self._problem.hosts
        return hosts.nodepools[node], hosts.billed_as[node].zone, hosts.billed_as[node].capacity_type
