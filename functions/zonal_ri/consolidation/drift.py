"""What Karpenter would do with a node that has drifted, and what that would save.

Refill cannot choose a node's replacement. It can only choose the node, so it must foresee Karpenter's answer.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, partial

import numpy as np

from zonal_ri.capacity.races import mostly_covered
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.consolidation.blockers import Ended
from zonal_ri.consolidation.bounds import NO_BOUNDS
from zonal_ri.consolidation.checker import Checker
from zonal_ri.consolidation.plan import Move, Settings
from zonal_ri.consolidation.search.fleet import Fleet, Step
from zonal_ri.consolidation.search.limits import with_launches_under_way
from zonal_ri.consolidation.search.moves import MoveBuilder
from zonal_ri.consolidation.search.problem import build_problem
from zonal_ri.consolidation.simulation import PlannedNode, Simulation
from zonal_ri.consolidation.stuck import Stuck, find_stuck
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.quantities import CPU
from zonal_ri.launches.model import LaunchModel
from zonal_ri.ledger.supply import Supply
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.money import MICROS
from zonal_ri.pricing.spare import is_allowance
from zonal_ri.pricing.worst_case import may_raise

# Karpenter uses whatever a NodePool allows, so none of the limits that `consolidate` sets itself applies.
_AS_KARPENTER = Settings(max_nodes=1, allow_spot=True, allow_accelerated=True, unattended=True)


@dataclass(frozen=True, kw_only=True)
class Replacement:
    node: str
    slots: Counter[str]  # the free slots that it fills, by pool id, and the vCPUs, by allowance id
    launches: list[tuple[str, int]]  # each new node's NodePool, and its slots there
    hourly_saving: float
    evictions: int
    step: Step = field(repr=False, compare=False)


class DriftModel:
    def __init__(
        self,
        cluster: Cluster,
        catalog: Catalog,
        supply: Supply,
        now: datetime,
        allowances: Mapping[str, str],
        min_fill: float = 0.0,
        ended: Ended = Ended.NOTHING,
    ) -> None:
        """`allowances` has the allowance id of each NodePool that fills one."""
        self._cluster = cluster
        self._catalog = catalog
        self._allowances = allowances
        self._commitments = supply.commitments
        self._pools = supply.snapshot.offerings
        self._now = now
        self._launches = LaunchModel(catalog, cluster.manifests, self._pools)
        self._settings = replace(_AS_KARPENTER, min_fill=min_fill)
        self._problem = build_problem(
            cluster, self._launches, supply, self._settings, now, for_karpenter=True, ended=ended
        )
        # `refills` applies the doubts itself, so that it can also say what they hold up.
        self._doubts = self._problem.doubts
        self._problem = replace(
            self._problem, doubts=(), limits=with_launches_under_way(self._problem.limits, cluster)
        )
        self._simulation = Simulation(self._problem)
        # Every call of `refills` starts from the cluster as it is.
        self._first_look = cache(partial(self._replacement, Fleet(self._problem), self._problem.bill))

    @property
    def held_back(self) -> Mapping[str, str]:
        """By pool id, why a fence has refused a replacement that would have gone there."""
        return self._problem.gate.held_back

    def refills(
        self,
        nodes: Collection[str],
        spare: Counter[str],
        least: float,
        *,
        trusting: bool = False,
        lifted: Mapping[str, int] | None = None,
    ) -> Iterator[Replacement]:
        """Replacements of `nodes`, which the caller has found to be movable, that fill some `spare` slots.

        Each is as if those before it had been made, and saves at least `least`.
        The one that saves the most for each disruption comes first.
        `trusting` takes it that the commitments which were not read do not exist.
        `lifted` has some NodePools, and the millicores that each could launch if its cap were raised.
        With it, even if it is empty, a node may overhang an allowance.
        """
        problem = self._problem
        fleet = Fleet(problem)
        bill = problem.bill
        spare = spare.copy()
        if lifted:
            raised = [
                lifted.get(name, 0) if resource == CPU else 0 for name, resource in problem.limits.names
            ]
            fleet.headroom = np.where(raised, np.maximum(fleet.headroom, raised), fleet.headroom)

        def worthwhile(node: int) -> Replacement | None:
            found = self._replacement(fleet, bill, node) if fleet.steps or lifted else self._first_look(node)
            if not (
                found and _fills(found.slots, spare, lifted is not None) and found.hourly_saving >= least
            ):
                return None
            return replace(found, slots=found.slots & spare)

        wanted = [node for node in problem.candidates if problem.hosts.nodes[node].name in nodes]
        paid = [node for node in wanted if fleet.saving([node], [])]
        ranked = sorted(filter(None, map(worthwhile, paid)), key=_saving_per_disruption, reverse=True)
        received_pods: set[int] = set()
        for first_look in ranked:
            (node,) = first_look.step.remove
            if not spare:
                return
            if node in received_pods or not (replacement := worthwhile(node)):
                continue
            step = replacement.step
            launch = [problem.hosts.billed_as[host] for host in step.launched_hosts]
            remove = [problem.hosts.billed_as[node]]
            if not trusting and may_raise(bill, self._doubts, launch, remove):
                continue
            yield replacement
            fleet.apply(step)
            bill = bill.after(launch, remove)
            spare -= replacement.slots
            received_pods.update(step.onto)

    def stuck(self, nodes: Collection[str], closable: Collection[str]) -> Iterator[Stuck]:
        return find_stuck(self._problem, nodes, closable)

    def moves(self, replacements: Iterable[Replacement]) -> tuple[Move, ...]:
        """One for each, of those that one call of `refills` gave. They are not checked."""
        return MoveBuilder(self._problem).plan([each.step for each in replacements])

    def checked(self, replacement: Replacement) -> Move:
        """For the first of `refills`. Raises UnsafePlanError if it breaks a rule."""
        (move,) = self.moves([replacement])
        Checker(
            self._cluster, self._launches, self._pools, self._settings, self._now, self._commitments
        ).replay(move)
        return move

    def _replacement(self, fleet: Fleet, bill: Bill, node: int) -> Replacement | None:
        step = self._simulate(fleet, node)
        if step is None or (saving := fleet.saving_of(step) or 0) <= 0:
            return None
        return Replacement(
            node=self._problem.hosts.nodes[node].name,
            slots=self._slots_filled(bill, step.launched_hosts),
            launches=list(map(self._slots_in_nodepool, step.launched_hosts)),
            hourly_saving=saving / MICROS,
            evictions=fleet.loads[node].total(),
            step=step,
        )

    def _slots_filled(self, bill: Bill, launched: list[int]) -> Counter[str]:
        hosts = self._problem.hosts
        instances = [hosts.billed_as[host] for host in launched]
        slots = Counter[str]()
        for host, instance, charge in zip(launched, instances, bill.charges_in_turn(instances), strict=True):
            if allowance := self._allowances.get(hosts.nodepools[host] or ""):
                slots[allowance] += self._catalog.types[instance.instance_type].vcpus
            elif charge.pool_id:
                slots[charge.pool_id] += 1
        return slots

    def _slots_in_nodepool(self, host: int) -> tuple[str, int]:
        launch = self._problem.hosts.option(host).launch
        in_allowance = launch.nodepool in self._allowances
        return launch.nodepool, self._catalog.types[launch.instance_type].vcpus if in_allowance else 1

    def _simulate(self, fleet: Fleet, node: int) -> Step | None:
        """None if some pod would have nowhere to go, or the move would break one of our rules."""
        found = self._simulation.removing(fleet, [node])
        if found is None:
            return None
        step, planned = found
        # Karpenter's order suits the rules, but the pods may return in another.
        return step if fleet.permits(step) and self._is_within_bounds(fleet, step, planned) else None

    def _is_within_bounds(self, fleet: Fleet, step: Step, planned: list[PlannedNode]) -> bool:
        """EC2 may pick any option that a new node keeps open, so each of them must be."""
        problem = self._problem
        bounds = problem.groups.bounds
        for node, load in step.onto.items():
            host = fleet.host_of(node)
            if problem.hosts.billed_as[host] in problem.gate.ending:
                return False
            if not all(bounds[group].admit(problem.hosts.labels(host)) for group in load):
                return False
        for new in planned:
            for bound in {bounds[group] for group in new.load} - {NO_BOUNDS}:
                for option in map(problem.hosts.option, new.options.tolist()):
                    if not bound.admit_new(
                        option.labels, in_ri_pool=problem.gate.is_a_pool(option.billed_as)
                    ):
                        return False
        return True


def _fills(slots: Counter[str], spare: Counter[str], may_overhang: bool) -> bool:
    overhanging = slots - spare
    return bool(slots) and all(
        may_overhang and is_allowance(id) and mostly_covered(slots[id], spare[id]) for id in overhanging
    )


def _saving_per_disruption(replacement: Replacement) -> float:
    """The node itself counts as one disruption, as it does for Karpenter."""
    return replacement.hourly_saving / (1 + replacement.evictions)
