"""What Karpenter would do with a node that has drifted, and what that would save.

Refill cannot choose a node's replacement. It can only choose the node, so it must foresee Karpenter's answer.
Karpenter takes the pods largest first. Each goes to the first running node with room, or else to a
replacement that is already planned, or else to a new one from the heaviest NodePool within its limits.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, partial

import numpy as np

from zonal_ri.accounting.pools import SPOT
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.consolidation.bounds import NO_BOUNDS
from zonal_ri.consolidation.checker import Checker
from zonal_ri.consolidation.drift_topology import ANYWHERE, Anywhere, Openings
from zonal_ri.consolidation.plan import Move, Settings
from zonal_ri.consolidation.search.arrays import Floats, Ints, Mask
from zonal_ri.consolidation.search.fleet import Fleet, Load, NewNode, Step
from zonal_ri.consolidation.search.moves import MoveBuilder
from zonal_ri.consolidation.search.problem import build_problem
from zonal_ri.kube.cluster import Cluster
from zonal_ri.launches.model import LaunchModel
from zonal_ri.ledger.supply import Supply
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.money import MICROS
from zonal_ri.pricing.worst_case import may_raise

# Karpenter uses whatever a NodePool allows, so none of the limits that `consolidate` sets itself applies.
_AS_KARPENTER = Settings(max_nodes=1, allow_spot=True, allow_accelerated=True, unattended=True)


@dataclass(frozen=True, kw_only=True)
class Replacement:
    node: str
    slots: Counter[str]  # the free slots that it fills, by pool id, and the vCPUs, by allowance id
    hourly_saving: float
    evictions: int
    step: Step = field(repr=False, compare=False)


@dataclass
class _PlannedNode:
    """Like a NodeClaim, it keeps every option open that still holds its pods."""

    options: Ints
    requested: Ints  # [resources]
    load: Load


class DriftModel:
    def __init__(
        self,
        cluster: Cluster,
        catalog: Catalog,
        supply: Supply,
        now: datetime,
        allowances: Mapping[str, str],
        min_fill: float = 0.0,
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
            cluster, self._launches, supply, self._settings, now, for_karpenter=True
        )
        # `refills` applies the doubts itself, so that it can also say what they hold up.
        self._doubts = self._problem.doubts
        self._problem = replace(self._problem, doubts=())
        hosts = self._problem.hosts
        # The pods of a node that is draining will need some of the free room, and we cannot tell which.
        self._leaving = [number for number, node in enumerate(hosts.nodes) if node.leaving]
        self._free_room_is_known = not self._leaving
        by_nodepool: dict[str | None, list[int]] = {}
        for host in hosts.launchable.tolist():  # these come heaviest NodePool first
            by_nodepool.setdefault(hosts.nodepools[host], []).append(host)
        self._options_by_nodepool = [np.array(options) for options in by_nodepool.values()]
        # Every call of `refills` starts from the cluster as it is.
        self._first_look = cache(partial(self._replacement, Fleet(self._problem), self._problem.bill))

    @property
    def left_alone(self) -> Mapping[str, str]:
        """Why each node that Karpenter itself would not move must stay."""
        return self._problem.left_alone

    @property
    def held_back(self) -> Mapping[str, str]:
        """By pool id, why a fence has refused a replacement that would have gone there."""
        return self._problem.gate.held_back

    def refills(
        self, nodes: Collection[str], spare: Counter[str], least: float, *, trusting: bool = False
    ) -> Iterator[Replacement]:
        """Replacements that fill some of the `spare` slots, each as if those before it had been made.

        The one that saves the most for each disruption comes first. Each saves at least `least`.
        `trusting` takes it that the commitments which were not read do not exist.
        """
        problem = self._problem
        fleet = Fleet(problem)
        bill = problem.bill
        spare = spare.copy()

        def worthwhile(node: int) -> Replacement | None:
            found = self._replacement(fleet, bill, node) if fleet.steps else self._first_look(node)
            fills_spare_slots = found and found.slots and found.slots <= spare
            return found if found and fills_spare_slots and found.hourly_saving >= least else None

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

    def checked(self, replacement: Replacement) -> Move:
        """For the first of `refills`. Raises UnsafePlanError if it breaks a rule."""
        (move,) = MoveBuilder(self._problem).plan([replacement.step])
        Checker(
            self._cluster, self._launches, self._pools, self._settings, self._now, self._commitments
        ).replay(move)
        return move

    def _replacement(self, fleet: Fleet, bill: Bill, node: int) -> Replacement | None:
        step = self._simulate(fleet, node)
        if step is None or (saving := self._sure_saving(fleet, step)) <= 0:
            return None
        return Replacement(
            node=self._problem.hosts.nodes[node].name,
            slots=self._slots_filled(bill, step.launched_hosts),
            hourly_saving=saving / MICROS,
            evictions=fleet.loads[node].total(),
            step=step,
        )

    def _sure_saving(self, fleet: Fleet, step: Step) -> int:
        """Once the nodes that are leaving have gone, a commitment may pay for this one."""
        saving = fleet.saving_of(step) or 0
        if not self._leaving:
            return saving
        settled = fleet.tally_after(self._leaving, [])
        moved = fleet.tally_after(self._leaving + step.remove, step.launched_hosts)
        return min(saving, self._problem.tariff.saving(settled, moved))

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

    def _simulate(self, fleet: Fleet, node: int) -> Step | None:
        """None if some pod would have nowhere to go, or the move would break one of our rules."""
        groups = self._problem.groups
        step = Step([node])
        room = fleet.room.copy()
        open_nodes = fleet.running & self._free_room_is_known
        open_nodes[node] = False
        headroom = fleet.headroom_after([node], [])
        planned: list[_PlannedNode] = []

        for group in sorted(fleet.loads[node].elements(), key=lambda g: tuple(-groups.requests[g, :2])):
            has_room = open_nodes & fleet.allowed[:, group] & (room >= groups.requests[group]).all(axis=1)
            openings = ANYWHERE
            if group in groups.ties:
                openings = Openings(fleet, self._with_launches(step, planned), groups.ties[group])
            target = self._first_without_conflict(openings.running(has_room), step, group)
            if target is not None:
                room[target] -= groups.requests[group]
                step.onto.setdefault(target, Load())[group] += 1
            elif not self._join(planned, group, openings):
                new = self._open(group, headroom, openings)
                if new is None:
                    return None
                planned.append(new)
                # Karpenter charges a NodePool's limits for the largest type that the new node may become.
                headroom = headroom - self._problem.limits.uses[new.options].max(axis=0)
        step = self._with_launches(step, planned)
        # Karpenter's order suits the rules, but the pods may return in another.
        return step if fleet.permits(step) and self._is_within_bounds(fleet, step, planned) else None

    def _is_within_bounds(self, fleet: Fleet, step: Step, planned: list[_PlannedNode]) -> bool:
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

    def _with_launches(self, step: Step, planned: list[_PlannedNode]) -> Step:
        return replace(step, launch=[NewNode(self._what_ec2_picks(new.options), new.load) for new in planned])

    def _first_without_conflict(self, nodes: Mask, step: Step, group: int) -> int | None:
        free_of_conflict = (
            n for n in nodes.nonzero()[0].tolist() if not self._conflict(step.onto.get(n), group)
        )
        return next(free_of_conflict, None)

    def _conflict(self, load: Load | None, group: int) -> bool:
        return load is not None and any(other in load for other in self._problem.groups.conflicts[group])

    def _join(self, planned: list[_PlannedNode], group: int, openings: Anywhere) -> bool:
        for position, new in sorted(enumerate(planned), key=lambda each: each[1].load.total()):
            if self._conflict(new.load, group) or not openings.may_join(position):
                continue
            requested = new.requested + self._problem.groups.requests[group]
            if len(options := openings.narrow(self._holding(new.options, group, requested))):
                new.options = options
                new.requested = requested
                new.load[group] += 1
                return True
        return False

    def _open(self, group: int, headroom: Floats, openings: Anywhere) -> _PlannedNode | None:
        requested = self._problem.groups.requests[group]
        for options in self._options_by_nodepool:
            uses = self._problem.limits.uses[options]
            within_limits = options[((uses == 0) | (uses <= headroom)).all(axis=1)]
            if len(fitting := openings.narrow(self._holding(within_limits, group, requested))):
                return _PlannedNode(fitting, requested, Load([group]))
        return None

    def _holding(self, options: Ints, group: int, requested: Ints) -> Ints:
        """Those that would take a pod of the group, and have room for all that is requested."""
        hosts = self._problem.hosts
        holding: Ints = options[
            hosts.allowed[options, group] & (hosts.room[options] >= requested).all(axis=1)
        ]
        return holding

    def _what_ec2_picks(self, options: Ints) -> int:
        """Spot if the NodePool allows it, and then the lowest list price. Karpenter knows nothing of RIs."""

        def preference(host: int) -> tuple[bool, float]:
            option = self._problem.hosts.option(host)
            return option.launch.capacity_type != SPOT, option.price or float("inf")

        chosen: int = min(options.tolist(), key=preference)
        return chosen


def _saving_per_disruption(replacement: Replacement) -> float:
    """The node itself counts as one disruption, as it does for Karpenter."""
    return replacement.hourly_saving / (1 + replacement.evictions)
