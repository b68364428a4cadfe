"""Where Karpenter would put the pods of nodes that it removes.

It takes the pods largest first. Each goes to the first running node with room, or else to a replacement that
is already planned, or else to a new one from the heaviest NodePool within its limits.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from zonal_ri.accounting.pools import SPOT
from zonal_ri.consolidation.drift_topology import ANYWHERE, Anywhere, Openings
from zonal_ri.consolidation.search.arrays import Floats, Ints, Mask
from zonal_ri.consolidation.search.fleet import Fleet, Load, NewNode, Step
from zonal_ri.consolidation.search.problem import Problem


@dataclass
class PlannedNode:
    """Like a NodeClaim, it keeps every option open that still holds its pods."""

    options: Ints
    requested: Ints  # [resources]
    load: Load


class Simulation:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        hosts = problem.hosts
        # The pods of a node that is draining will need some of the free room, and we cannot tell which.
        self._free_room_is_known = not problem.going
        # Karpenter takes our PreferNoSchedule taint for a rule.
        self._kept_clear = [number for number, node in enumerate(hosts.nodes) if node.kept_clear]
        by_nodepool: dict[str | None, list[int]] = {}
        for host in hosts.launchable.tolist():  # these come heaviest NodePool first
            by_nodepool.setdefault(hosts.nodepools[host], []).append(host)
        self._options = {nodepool: np.array(options) for nodepool, options in by_nodepool.items()}

    def removing(
        self, fleet: Fleet, nodes: list[int], closed: Collection[str] = ()
    ) -> tuple[Step, list[PlannedNode]] | None:
        """None if some pod would have nowhere to go. The `closed` NodePools launch nothing."""
        groups = self._problem.groups
        step = Step(nodes)
        room = fleet.room.copy()
        open_nodes = fleet.running & self._free_room_is_known
        open_nodes[nodes + self._kept_clear] = False
        headroom = fleet.headroom_after(nodes, [])
        planned: list[PlannedNode] = []

        for group in sorted(fleet.load_of(nodes).elements(), key=lambda g: tuple(-groups.requests[g, :2])):
            has_room = open_nodes & fleet.allowed[:, group] & (room >= groups.requests[group]).all(axis=1)
            openings = ANYWHERE
            if group in groups.ties:
                openings = Openings(fleet, self._with_launches(step, planned), groups.ties[group])
            target = self._first_without_conflict(openings.running(has_room), step, group)
            if target is not None:
                room[target] -= groups.requests[group]
                step.onto.setdefault(target, Load())[group] += 1
            elif not self._join(planned, group, openings):
                new = self._open(group, headroom, openings, closed)
                if new is None:
                    return None
                planned.append(new)
                # Karpenter charges a NodePool's limits for the largest type that the new node may become.
                headroom = headroom - self._problem.limits.uses[new.options].max(axis=0)
        return self._with_launches(step, planned), planned

    def _with_launches(self, step: Step, planned: list[PlannedNode]) -> Step:
        return replace(step, launch=[NewNode(self._what_ec2_picks(new.options), new.load) for new in planned])

    def _first_without_conflict(self, nodes: Mask, step: Step, group: int) -> int | None:
        free_of_conflict = (
            n for n in nodes.nonzero()[0].tolist() if not self._conflict(step.onto.get(n), group)
        )
        return next(free_of_conflict, None)

    def _conflict(self, load: Load | None, group: int) -> bool:
        return load is not None and any(other in load for other in self._problem.groups.conflicts[group])

    def _join(self, planned: list[PlannedNode], group: int, openings: Anywhere) -> bool:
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

    def _open(
        self, group: int, headroom: Floats, openings: Anywhere, closed: Collection[str]
    ) -> PlannedNode | None:
        requested = self._problem.groups.requests[group]
        for nodepool, options in self._options.items():
            if nodepool in closed:
                continue
            uses = self._problem.limits.uses[options]
            within_limits = options[((uses == 0) | (uses <= headroom)).all(axis=1)]
            if len(fitting := openings.narrow(self._holding(within_limits, group, requested))):
                return PlannedNode(fitting, requested, Load([group]))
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
