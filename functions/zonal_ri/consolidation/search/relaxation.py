"""The problem with nodes and pods divisible, as a linear program.

Every real plan is also a solution of it, so its least cost is a lower bound. Its shadow prices say what each
pod and each commitment is worth, which steers the search.

A *bundle* is one pod group or, in a large cluster, several of like shape. A *host class* is one option, or
nodes that would take the same pods. The program minimises the bill.

    Columns                                 Rows
    how much of a node is kept (0 to 1)     every pod is on a node that is kept, or is placed
    how many of an option are launched      a host class's pods fit its room, for each resource
    a bundle's pods placed on a host class  a node that is no candidate is kept whole

The tariff adds the rows and columns of the commitments. Limits and conflicts among the placed pods are left
out, which can only lower the bound.
"""

from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zonal_ri.consolidation.search.arrays import (
    CPU_AND_MEMORY,
    CPU_COLUMN,
    EXTENDED_RESOURCES,
    Floats,
    Ints,
    Mask,
    how_many_fit,
)
from zonal_ri.consolidation.search.deadline import Deadline, OutOfTimeError
from zonal_ri.consolidation.search.fleet import Fleet
from zonal_ri.consolidation.search.problem import Problem
from zonal_ri.pricing.host_pools import ShadowPrices
from zonal_ri.pricing.money import MICROS
from zonal_ri.solver import Program

_MOST_UNBUNDLED_GROUPS = 300
_MOST_BUNDLES = 600
_SHAPE_RESOLUTIONS = (200, 100, 50, 25, 12, 6)  # tried in turn, until there are few enough bundles
_LEAST_POD_SIZE = 1e-6  # keeps a divisor above 0
_KEEP_BONUS = 1e-7  # dollars a pod, so that a node is not replaced by its equal
# Room that is free in fractions is not always usable whole, so a pod is worth this much of its cost alone.
_LEAST_WORTH = 0.3


@dataclass(frozen=True, kw_only=True, eq=False)
class Guide:
    bound: float  # no fleet costs less
    pod_worth: Floats  # [groups] what one more pod would add to the bill of a well-packed fleet
    shadow_prices: ShadowPrices
    kept_share: Floats  # [nodes] how much of each the program keeps


def relax(problem: Problem, deadline: Deadline) -> Guide:
    fits = _where_one_pod_fits(problem)
    cost_alone = _cost_alone(problem, fits)
    with suppress(OutOfTimeError):
        if guide := _Relaxation(problem, fits).solve(cost_alone, deadline):
            return guide
    return _rough_guide(problem, cost_alone)


def _rough_guide(problem: Problem, cost_alone: Floats) -> Guide:
    """For when time runs out. More usage never lowers a bill, so the nodes that must stay give a bound."""
    nodes = len(problem.hosts.nodes)
    staying = sorted(set(range(nodes)).difference(problem.candidates))
    return Guide(
        bound=problem.tariff.tally(staying).total,
        pod_worth=cost_alone,
        shadow_prices=problem.tariff.zero_shadow_prices(),
        kept_share=np.zeros(nodes),
    )


def _where_one_pod_fits(problem: Problem) -> Mask:
    """[hosts, groups]"""
    fits = problem.hosts.allowed.copy()
    for room, requests in zip(problem.hosts.room.T, problem.groups.requests.T, strict=True):
        fits &= room[:, None] >= requests
    return fits


def _cost_alone(problem: Problem, fits: Mask) -> Floats:
    """[groups] a pod's share of the cheapest new node that is full of its own group."""
    tariff = problem.tariff
    launchable = problem.hosts.launchable
    for_sale = launchable[tariff.for_sale[launchable]]
    costs = np.ones(len(problem.groups))
    for group, request in enumerate(problem.groups.requests):
        hosts = for_sale[fits[for_sale, group]]
        if len(hosts):
            cost_a_pod = tariff.list_price[hosts] / how_many_fit(problem.hosts.room[hosts], request)
            costs[group] = max(1, cost_a_pod.min())
    return costs


class _Bundles(NamedTuple):
    of_group: Ints  # [groups] the bundle that each is in
    units: Floats  # [groups] how many units of its bundle one pod is
    requests: Floats  # [bundles, resources] of one unit


def _bundle(problem: Problem, requests: Floats) -> _Bundles:
    """A bundle requests no more than any of its members, so the bound stays valid."""
    if len(requests) <= _MOST_UNBUNDLED_GROUPS:
        return _Bundles(np.arange(len(requests)), np.ones(len(requests)), requests)
    size = np.maximum(requests[:, CPU_AND_MEMORY].sum(axis=1), _LEAST_POD_SIZE)
    cpu_share = requests[:, CPU_COLUMN] / size
    same_hosts = _number_distinct_rows(problem.hosts.compatible.T)[problem.groups.needs_of]
    uses_extended = requests[:, EXTENDED_RESOURCES] > 0
    for resolution in _SHAPE_RESOLUTIONS:
        # Square roots make the steps finer for a pod that is nearly all CPU or all memory.
        cpu_step = np.round(np.sqrt(cpu_share) * resolution)
        memory_step = np.round(np.sqrt(1 - cpu_share) * resolution)
        of_group = _number_distinct_rows(np.column_stack([same_hosts, cpu_step, memory_step, uses_extended]))
        if of_group.max() < _MOST_BUNDLES:
            break
    least_requests = np.full((of_group.max() + 1, requests.shape[1]), np.inf)
    np.minimum.at(least_requests, of_group, requests / size[:, None])
    return _Bundles(of_group, size, least_requests)


def _number_distinct_rows(matrix: Floats | Mask) -> Ints:
    """Equal rows get the same number."""
    _, numbers = np.unique(matrix, axis=0, return_inverse=True)
    return numbers.ravel()


class _Relaxation:
    """Costs are in dollars, and a resource is in units of its largest request, to suit the solver."""

    def __init__(self, problem: Problem, fits: Mask) -> None:
        self._problem = problem
        self._fits = fits
        self._fleet = Fleet(problem)
        self._node_count = len(problem.hosts.nodes)
        self._candidates = set(problem.candidates)
        unit = np.maximum(1, problem.groups.requests.max(axis=0, initial=0)).astype(float)
        self._room = np.where(fits.any(axis=1, keepdims=True), problem.hosts.room / unit, 0)
        self._bundles = _bundle(problem, problem.groups.requests / unit)

        self._program = Program()
        demand = np.zeros(len(self._bundles.requests))
        for group, count in self._fleet.load_of(problem.candidates).items():
            demand[self._bundles.of_group[group]] += count * self._bundles.units[group]
        self._demand_rows = [self._program.row(lowest=units) for units in demand]
        # The program starts from no fleet at all, and pays for each node that it keeps.
        self._bill = problem.tariff.add_to(self._program, problem.tariff.tally(), unit=MICROS)
        self._keep_columns: dict[int, int] = {}

    def solve(self, cost_alone: Floats, deadline: Deadline) -> Guide | None:
        """None if the solver runs out of time."""
        for hosts in self._host_classes():
            deadline.check()
            self._add_host_class(hosts)
        solution = self._program.solve(relaxed=True, seconds=deadline.left())
        if solution.values is None or not solution.optimal:
            return None
        unit_worth = solution.duals[self._demand_rows]
        pod_worth = unit_worth[self._bundles.of_group] * self._bundles.units * MICROS
        return Guide(
            bound=self._bill.constant + solution.bound * MICROS,
            pod_worth=np.maximum(pod_worth, _LEAST_WORTH * cost_alone),
            shadow_prices=self._bill.shadow_prices(solution.duals),
            kept_share=solution.values[[self._keep_columns[node] for node in range(self._node_count)]],
        )

    def _host_classes(self) -> list[list[int]]:
        hosts = self._problem.hosts
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for number, node in enumerate(hosts.nodes):
            alike[hosts.compatible[number].tobytes(), node.instance_type].append(number)
        return [*alike.values(), *([option] for option in self._cost_effective_options())]

    def _cost_effective_options(self) -> list[int]:
        """An option is left out if another takes the same pods, with more of every resource for the money.

        One that an RI or EC2 Instance plan could pay for is always kept, since its list price says little.
        """
        tariff = self._problem.tariff
        launchable = self._problem.hosts.launchable
        kept: list[int] = launchable[tariff.discountable[launchable]].tolist()
        # It is paid for at its list price, or else at the rate of a Compute plan.
        prices = np.maximum(1, np.column_stack([tariff.list_price, np.unique(tariff.compute_rates, axis=1)]))
        room_for_money = np.hstack([self._room / price[:, None] for price in prices.T])
        takes = np.packbits(self._fits, axis=1)  # eight groups a byte, for speed
        left = launchable[~tariff.discountable[launchable]]
        left = left[np.argsort(-room_for_money[left].sum(axis=1), kind="stable")]
        while len(left):
            best = int(left[0])
            kept.append(best)
            better_at_something = (room_for_money[left] > room_for_money[best]).any(axis=1)
            takes_other_pods = (takes[left] & ~takes[best]).any(axis=1)
            left = left[better_at_something | takes_other_pods]
        return kept

    def _add_host_class(self, hosts: list[int]) -> None:
        """For each resource: what the pods placed here request - the hosts' room <= 0."""
        program = self._program
        room_rows = [program.row(highest=0) for _ in self._problem.groups.resources]
        groups_taken = self._fits[hosts].any(axis=0)
        for bundle in np.unique(self._bundles.of_group[groups_taken]).tolist():
            requests = _nonzero_entries(room_rows, self._bundles.requests[bundle])
            program.column(0, {self._demand_rows[bundle]: 1, **requests})
        for host in hosts:
            entries = _nonzero_entries(room_rows, -self._room[host]) | self._bill.entries(host)
            if host < self._node_count:
                self._add_node(host, entries)
            else:
                program.column(self._bill.cost(host), entries)

    def _add_node(self, node: int, entries: dict[int, float]) -> None:
        """Keeping a node gives its free room, and a place to the pods that are on it."""
        load = self._fleet.loads[node]
        for group, count in load.items():
            row = self._demand_rows[self._bundles.of_group[group]]
            entries[row] = entries.get(row, 0) + count * self._bundles.units[group]
        if node not in self._candidates:
            must_stay = self._program.row(lowest=1)
            entries[must_stay] = 1
        cost = self._bill.cost(node) - _KEEP_BONUS * load.total()
        self._keep_columns[node] = self._program.column(cost, entries, most=1)


def _nonzero_entries(rows: list[int], amounts: Floats) -> dict[int, float]:
    return {row: amount for row, amount in zip(rows, amounts, strict=True) if amount}
