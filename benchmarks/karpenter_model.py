"""A model of Karpenter v1.14's consolidation, run until it finds nothing. It is not Karpenter.

It sees list prices, as Karpenter does. It obeys the NodePools' disruption budgets, and the planner's rules
about where a pod may go. One liberty saves time: after a single-node move it goes on down its list, and
starts again from the top only when it reaches the end.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from zonal_ri.kube.budgets import UNDERUTILIZED
from zonal_ri.pricing.money import MICROS

MOST_NODES = 100  # that Karpenter considers for one move


class Move(NamedTuple):
    remove: list[int]
    placements: list[tuple[int, int]]  # a pod's group, and the node that it goes to
    launch: int | None  # an option


class Model:
    """Nodes are numbered with the cluster's own first, and then those launched."""

    def __init__(self, problem):
        hosts = problem.hosts
        count = len(hosts.nodes)
        self.problem = problem
        self.requests = problem.groups.requests
        self.conflicts = problem.groups.conflicts
        self.prices = problem.tariff.list_price
        self.types = np.array([instance.instance_type for instance in hosts.billed_as])
        self.options = hosts.launchable[problem.tariff.for_sale[hosts.launchable]]

        self.host_of = list(range(count))
        self.running = np.ones(count, dtype=bool)
        self.room = hosts.room[:count].copy()
        self.allowed = hosts.allowed[:count].copy()
        self.nodepool_sizes = Counter(hosts.nodepools[:count])
        self.pods = {node: [] for node in problem.candidates}  # of each candidate, as their groups
        for node in problem.candidates:
            for group, pods in problem.groups.on_node[node].items():
                self.pods[node] += [group] * len(pods)

    def run(self):
        """The fleet's real cost at the end, RIs included."""
        failed = set()
        while True:
            ranked = sorted(self.pods, key=self._price_a_pod, reverse=True)
            budgets = self._budgets()
            ranked = [node for node in ranked if budgets[self._nodepool(node)]]
            move = self._longest_prefix(ranked, budgets) or self._first_alone(ranked, failed)
            if not move:
                failed.clear()
                move = self._first_alone(ranked, failed)
            if not move:
                fleet = np.array(self.host_of)[self.running]
                return self.problem.tariff.tally(fleet).total / MICROS
            self._apply(move)

    def _price_a_pod(self, node):
        return self.prices[self.host_of[node]] / (1 + len(self.pods[node]))

    def _nodepool(self, node):
        return self.problem.hosts.nodepools[self.host_of[node]]

    def _budgets(self):
        budgets = self.problem.budgets
        return {name: budgets.allows(name, self.nodepool_sizes, UNDERUTILIZED) for name in budgets.nodepools}

    def _longest_prefix(self, ranked, budgets):
        """Multi-node consolidation: a binary search on how many of the first nodes to remove."""
        taken = Counter()
        nodes = []
        for node in ranked:
            nodepool = self._nodepool(node)
            if taken[nodepool] < budgets[nodepool]:
                taken[nodepool] += 1
                nodes.append(node)
        best = None
        low = 1
        high = min(MOST_NODES, len(nodes) - 1)
        while low <= high:
            middle = (low + high) // 2
            if move := self._simulate(nodes[: middle + 1]):
                best = move
                low = middle + 1
            else:
                high = middle - 1
        return best

    def _first_alone(self, ranked, failed):
        for node in ranked:
            if node not in failed:
                if move := self._simulate([node]):
                    return move
                failed.add(node)
        return None

    def _simulate(self, remove):
        """First fit, largest pod first, on the other nodes and then on one new one."""
        usable = self.running.copy()
        usable[remove] = False
        load = Counter()
        for node in remove:
            load.update(self.pods[node])
        room = self.room.copy()
        allowed = {group: self.allowed[:, group] & usable for group in load}
        options = self.options
        placements = []
        on_new_node = []
        for group in sorted(load, key=self._largest_first):
            placed = self._first_fit(group, load[group], room, allowed)
            placements += [(group, node) for node in placed]
            if len(placed) < load[group]:
                on_new_node += [group] * (load[group] - len(placed))
                options = self._options_that_hold(on_new_node, options)
                if not len(options):
                    return None
        if not on_new_node:
            return Move(remove, placements, None)
        cheapest = options[self.prices[options].argmin()]
        if self.prices[cheapest] >= self._price_to_beat(remove, options):
            return None
        new_node = len(self.host_of)
        return Move(remove, placements + [(group, new_node) for group in on_new_node], cheapest)

    def _largest_first(self, group):
        cpu, memory = self.requests[group, :2]
        return -cpu, -memory, group

    def _first_fit(self, group, count, room, allowed):
        """The node for each pod that finds one. Updates `room` and `allowed`."""
        request = self.requests[group]
        placed = []
        for node in np.flatnonzero(allowed[group] & (room >= request).all(axis=1))[:count].tolist():
            while len(placed) < count and allowed[group][node] and (room[node] >= request).all():
                room[node] -= request
                placed.append(node)
                for other in allowed.keys() & self.conflicts[group]:
                    allowed[other][node] = False
        return placed

    def _options_that_hold(self, pods, options):
        """`options` already suit every group but that of the last pod."""
        *earlier, last = pods
        if set(self.conflicts[last]).intersection(earlier):
            return options[:0]
        hosts = self.problem.hosts
        has_room = (hosts.room[options] >= self.requests[pods].sum(axis=0)).all(axis=1)
        return options[hosts.allowed[options, last] & has_room]

    def _price_to_beat(self, remove, options):
        """With several nodes, a replacement must also undercut any of them whose type it could be."""
        hosts = [self.host_of[node] for node in remove]
        prices = [self.prices[hosts].sum()]
        if len(hosts) > 1:
            types = self.types[options]
            prices += [self.prices[host] for host in hosts if self.types[host] in types]
        return min(prices)

    def _apply(self, move):
        self.running[move.remove] = False
        for node in move.remove:
            self.nodepool_sizes[self._nodepool(node)] -= 1
            del self.pods[node]
        if move.launch is not None:
            self._launch(move.launch)
        for group, node in move.placements:
            self.room[node] -= self.requests[group]
            self.allowed[node, self.conflicts[group]] = False
            if node in self.pods:
                self.pods[node].append(group)

    def _launch(self, option):
        hosts = self.problem.hosts
        self.pods[len(self.host_of)] = []
        self.host_of.append(option)
        self.nodepool_sizes[hosts.nodepools[option]] += 1
        self.running = np.append(self.running, True)
        self.room = np.vstack([self.room, hosts.room[option]])
        self.allowed = np.vstack([self.allowed, hosts.allowed[option]])
