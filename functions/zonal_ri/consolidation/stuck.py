"""The cheaper replacements that Karpenter would make, if an open cap did not hide them.

Karpenter tries the heaviest NodePool first, and gives up if that replacement's list price is no lower. So a
large free slot keeps a small pod on the large paid node that it is on.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from zonal_ri.accounting.pools import SPOT
from zonal_ri.consolidation.search.fleet import Fleet, Step
from zonal_ri.consolidation.search.problem import Problem
from zonal_ri.consolidation.simulation import Simulation
from zonal_ri.kube.budgets import UNDERUTILIZED
from zonal_ri.pricing.money import MICROS

# Karpenter also replaces several nodes by one, taking those with the fewest pods. These many are tried.
_GROUP_SIZES = (2, 3, 4, 8, 16)


@dataclass(frozen=True)
class Stuck:
    nodes: tuple[str, ...]
    behind: frozenset[str]  # the NodePools whose caps would have to be closed
    hourly_saving: float


def find_stuck(problem: Problem, nodes: Collection[str], closable: Collection[str]) -> Iterator[Stuck]:
    """Among `nodes`, which Karpenter is free to consolidate."""
    fleet = Fleet(problem)
    simulation = Simulation(problem)
    hosts = problem.hosts
    candidates = [
        node for node in problem.candidates if hosts.nodes[node].name in nodes and fleet.loads[node]
    ]
    candidates.sort(key=lambda node: fleet.loads[node].total())
    groups = [[node] for node in candidates]
    groups += [candidates[:size] for size in _GROUP_SIZES if size <= len(candidates)]

    for group in groups:
        if fleet.overruns(group, UNDERUTILIZED):
            continue
        closed: set[str] = set()
        while found := simulation.removing(fleet, group, closed):
            step, _ = found
            if _karpenter_would_make(problem, step):
                saving = problem.tariff.saving(fleet.tally, fleet.tally_after(group, step.launched_hosts))
                if closed and saving > 0:
                    names = tuple(hosts.nodes[node].name for node in group)
                    yield Stuck(names, frozenset(closed), saving / MICROS)
                break
            in_the_way = {name for host in step.launched_hosts if (name := hosts.nodepools[host]) in closable}
            if not in_the_way:
                break
            closed.update(filter(None, in_the_way))


def _karpenter_would_make(problem: Problem, step: Step) -> bool:
    """It launches one node at most, at a lower price. By default it does not replace Spot with Spot."""
    launched = step.launched_hosts
    if not launched:
        return True
    all_spot = all(problem.hosts.billed_as[host].capacity_type == SPOT for host in [*launched, *step.remove])
    return len(launched) == 1 and not all_spot and _price(problem, launched) < _price(problem, step.remove)


def _price(problem: Problem, hosts: Sequence[int]) -> float:
    """As Karpenter sees it: with the user's overlays, and with no commitment."""
    prices = [problem.bill.list_price(problem.hosts.billed_as[host]) or float("inf") for host in hosts]
    return sum(prices) + sum(problem.markups[host] for host in hosts) / MICROS
