"""Which nodes to remove together: the most wasteful first, with the best of a few random sets of others."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from random import Random
from typing import NamedTuple

from zonal_ri.consolidation.search.carrying_out import can_be_carried_out, with_a_node_reused
from zonal_ri.consolidation.search.deadline import Deadline
from zonal_ri.consolidation.search.fleet import Fleet, Step
from zonal_ri.consolidation.search.packing import Packer, Packing
from zonal_ri.consolidation.search.relaxation import Guide
from zonal_ri.consolidation.search.steering import Steering, steerings
from zonal_ri.kube.budgets import UNDERUTILIZED
from zonal_ri.pricing.instances import BilledAs

_MOST_EVICTIONS_A_POD = 1.5  # on average, over the pods that a plan moves
_USUAL_MOVE_SIZE = 8  # nodes. The time to pack a move grows faster than its size
_LOOKAHEAD = 3  # a move's nodes are drawn from this many moves' worth of the queue
_MOST_HOLDERS = 3  # RI nodes that are tried as a swap for one paid node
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


def accepted(fleet: Fleet, step: Step) -> Step | None:
    """The step as it would be made, or None if it may not be."""
    evictions = fleet.evictions + fleet.load_of(step.remove).total()
    pods_moved = fleet.pods_moved + fleet.first_evictions(step.remove)
    if evictions > _MOST_EVICTIONS_A_POD * pods_moved:
        return None
    if fleet.problem.carried_out:
        step = with_a_node_reused(fleet, step)
        if not can_be_carried_out(fleet, step):
            return None
    return step if fleet.worthwhile(fleet.saving_of(step)) and fleet.permits(step) else None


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
    ) -> None:
        self._fleet = fleet
        self._problem = fleet.problem
        self._guide = guide
        self._tries = effort.tries
        self._rng = rng
        self._deadline = deadline
        self._expect_all_to_go = expect_all_to_go

        running = [node for node in nodes if fleet.running[node]]
        self._worth = {node: self._worth_of_pods(node) for node in running}
        self._waste = {node: self._waste_of(node) for node in running}
        self._peer_key = {node: self._peer_key_of(node) for node in running}
        self._queue = sorted(running, key=self._urgency, reverse=True)
        largest = max(len(nodes), _USUAL_MOVE_SIZE) if effort.large_moves else _USUAL_MOVE_SIZE
        self._largest_move = min(self._problem.settings.max_nodes or largest, largest)
        self._optimism = rng.choice(_OPTIMISM_CHOICES) if effort.tries > 1 else _USUAL_OPTIMISM

    def run(self, most_steps: int | None = None) -> None:
        """Raises OutOfTimeError at the deadline."""
        while self._queue and len(self._fleet.steps) != most_steps:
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
        return best or self._best_of(([first, holder] for holder in self._slot_holders(first)), peers)

    def _best_of(self, removals: Iterable[list[int]], peers: list[int]) -> Step | None:
        """The step that saves the most beyond its toll. Of equals, the first."""
        fleet = self._fleet
        steps = [packing.step for remove in removals for packing in self._acceptable_packings(remove, peers)]
        return max(
            steps, key=lambda step: (fleet.saving_of(step) or 0) - fleet.toll(step.remove), default=None
        )

    def _slot_holders(self, first: int) -> list[int]:
        """RI nodes whose slot could take a pod of this paid node. Of each pool, the one with the least work.

        Removing such a node saves nothing by itself, so a random draw seldom finds the pair.
        """
        fleet = self._fleet
        hosts = self._problem.hosts
        price = fleet.money_from([first])
        if self._expect_all_to_go or price <= 0 or not self._in_slots:
            return []
        groups = list(fleet.loads[first])
        requests = self._problem.groups.requests[groups]
        by_pool: dict[BilledAs, int] = {}
        for node in self._in_slots:
            if node == first or not fleet.running[node] or hosts.billed_as[node] in by_pool:
                continue
            fits = (requests <= fleet.room_when_empty(node)).all(axis=1)
            takes = hosts.compatible[node, self._problem.groups.needs_of[groups]]
            if (fits & takes).any() and self._worth_of_pods(node) < price:
                by_pool[hosts.billed_as[node]] = node
        return list(by_pool.values())[:_MOST_HOLDERS]

    @cached_property
    def _in_slots(self) -> list[int]:
        """The candidates in RI pools, those whose pods are cheapest to move first."""
        problem = self._problem
        nodes = [node for node in problem.candidates if problem.gate.is_a_pool(problem.hosts.billed_as[node])]
        return sorted(nodes, key=lambda node: self._worth_of_pods(node) + self._fleet.toll([node]))

    def _most_nodes_with(self, first: int) -> int:
        if not self._problem.carried_out:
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
            if packing and (step := accepted(self._fleet, packing.step)):
                yield packing._replace(step=step)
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

    def _urgency(self, node: int) -> float:
        wasted_share = self._waste[node] / max(1, int(self._problem.tariff.list_price[node]))
        return wasted_share * self._rng.uniform(*_QUEUE_NOISE)

    def _peer_key_of(self, node: int) -> tuple[str | None, str, str]:
        hosts = self._problem.hosts
        return hosts.nodepools[node], hosts.billed_as[node].zone, hosts.billed_as[node].capacity_type
