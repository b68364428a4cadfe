"""Makes each move on the checker's own copy of the cluster, and applies the rules at each step."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

from zonal_ri.accounting.commitments import NOT_GIVEN, Commitments
from zonal_ri.accounting.offerings import Offering
from zonal_ri.consolidation.checker import eviction, fences, karpenter, policies, scheduler, topology
from zonal_ri.consolidation.checker.daemons import DaemonSets
from zonal_ri.consolidation.checker.nodes import Node
from zonal_ri.consolidation.checker.pods import Pod
from zonal_ri.consolidation.checker.state import State
from zonal_ri.consolidation.markups import markup
from zonal_ri.consolidation.plan import Launch, Move, Settings, Use
from zonal_ri.errors import InputError, ZonalRiError
from zonal_ri.kube.cluster import Cluster
from zonal_ri.launches.model import LaunchModel
from zonal_ri.launches.node import NewNode, new_node
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.instances import BilledAs

_REMOVAL_RULES = karpenter.REMOVAL_RULES + eviction.REMOVAL_RULES + policies.REMOVAL_RULES


class UnsafePlanError(ZonalRiError):
    """The search made a plan that breaks a rule. This is a bug, and the plan is not shown."""


class Checker:
    def __init__(
        self,
        cluster: Cluster,
        launches: LaunchModel,
        pools: Sequence[Offering],
        settings: Settings,
        now: datetime,
        commitments: Commitments = NOT_GIVEN,
    ) -> None:
        self._cluster = cluster
        self._launches = launches
        self._pool_ids = {BilledAs.in_pool(pool): pool.pool_id for pool in pools}
        self._shapes: dict[object, NewNode] = {}
        billed_as = {
            name: BilledAs(*cluster.billing(node), node.capacity_type, cluster.in_auto_mode(node))
            for name, node in cluster.nodes.items()
        }
        self._state = State(
            documents=cluster.documents,
            billed_as=billed_as,
            instances_in_reservations=cluster.reserved_ids,
            ri_ends={BilledAs.in_pool(pool): pool.next_expiry for pool in pools},
            settings=settings,
            now=now,
            preferences_bind=cluster.preferences_bind,
        )
        self._daemon_sets = DaemonSets(self._state, cluster.documents["DaemonSet"])
        self._bill = Bill.of(launches.axes.catalog, pools, billed_as.values(), commitments)

    def cost(self) -> float:
        """Of the nodes whose price is known."""
        return self._bill.priced_total

    def use(self) -> Use:
        return Use(cpu=self._share_requested("cpu"), memory=self._share_requested("memory"))

    def replay(self, move: Move, *, under_way: bool = False) -> None:
        """Raises UnsafePlanError at the first rule that the move breaks.

        As in Karpenter's own simulation, the old nodes go first, so that limits are judged without them.
        """
        old_nodes = self._old_nodes(move)
        this_move = f"the move that removes {move.remove[0]}"
        removal_rules = _REMOVAL_RULES if under_way else _REMOVAL_RULES + karpenter.PLANNING_RULES
        for node in old_nodes:
            self._apply(removal_rules, f"removing {node.name}", node)
        self._apply(karpenter.MOVE_RULES + policies.MOVE_RULES, this_move, move)

        bill_before = self._bill
        evicted = []
        for node in old_nodes:
            evicted += self._remove(node)
        new_nodes = [self._launch(launch) for launch in move.launch]

        if strays := move.pods.keys() - {pod.key for pod in evicted}:
            raise _unsafe(this_move, f"it moves {min(strays)}, which would not be rescheduled")
        sources = {pod: self._state.node_of(pod) for pod in evicted}
        for pod in evicted:
            self._place(pod, move.pods.get(pod.key))
        for node in new_nodes:
            if pool_id := self._pool_ids.get(node.billed_as.to_ec2):
                self._apply(fences.RULES, f"launching {node.name}", node, pool_id)
        drain = topology.Drain(state=self._state, old_nodes=old_nodes, new_nodes=new_nodes, sources=sources)
        for pod in evicted:
            node = self._state.node_of(pod)
            self._apply(topology.RULES, f"moving {pod.key} to {node.name}", drain, pod, node)

        if breach := policies.saving_is_true(move, bill_before.minus(self._bill)):
            raise _unsafe(this_move, f"{breach} (saving_is_true)")
        if breach := policies.saves_with_markups(move, self._markups(new_nodes) - self._markups(old_nodes)):
            raise _unsafe(this_move, f"{breach} (saves_with_markups)")

    def _markups(self, nodes: Iterable[Node]) -> float:
        return sum(markup(self._launches, self._bill, node.nodepool, node.billed_as) for node in nodes)

    def _old_nodes(self, move: Move) -> list[Node]:
        if not move.remove or len(set(move.remove)) < len(move.remove):
            raise _unsafe("a move", "it removes no node, or one twice")
        for name in move.remove:
            if name not in self._state.nodes or not self._state.nodes[name].manifest:
                raise _unsafe(f"removing {name}", "the cluster has no such node")
        return [self._state.nodes[name] for name in move.remove]

    def _remove(self, node: Node) -> list[Pod]:
        """Returns the pods that need a new place."""
        self._state.remove(node)
        self._bill = self._bill.after(remove=[node.billed_as])
        return [pod for pod in node.pods if pod.reschedulable]

    def _launch(self, launch: Launch) -> Node:
        step = f"launching {launch.name}"
        if launch.name in self._state.nodes:
            raise _unsafe(step, "a node has that name")
        try:
            shape = self._shape_of(launch)
        except InputError as error:
            raise _unsafe(step, str(error)) from None
        if not shape.for_sale and not self._bill.free_slots(shape.billed_as):
            raise _unsafe(step, "it is not for sale, and no RI slot is free for it")

        node = Node.planned(launch.name, shape)
        self._apply(karpenter.LAUNCH_RULES + policies.LAUNCH_RULES, step, launch, node)
        self._state.add(node)
        self._bill = self._bill.after(launch=[node.billed_as])
        for pod in self._daemon_sets.pods_for(node):
            self._state.bind(pod, node)
        return node

    def _shape_of(self, launch: Launch) -> NewNode:
        """Remembered, because a large plan repeats a few launches, and each is slow to work out."""
        offering = (launch.nodepool, launch.instance_type, launch.zone, launch.capacity_type)
        key = (offering, frozenset(launch.labels.items()))
        if key not in self._shapes:
            self._shapes[key] = new_node(self._launches, self._cluster, *offering, launch.labels)
        return self._shapes[key]

    def _place(self, pod: Pod, destination: str | None) -> None:
        if destination is None or destination not in self._state.nodes:
            raise _unsafe(f"evicting {pod.key}", "it has no node to go to")
        node = self._state.nodes[destination]
        self._apply(
            scheduler.FILTERS + policies.PLACEMENT_RULES, f"moving {pod.key} to {node.name}", pod, node
        )
        self._state.bind(pod, node)

    def _apply(self, rules: Iterable[Callable[..., str | None]], step: str, *subjects: object) -> None:
        for rule in rules:
            if breach := rule(self._state, *subjects):
                raise _unsafe(step, f"{breach} ({rule.__name__})")

    def _share_requested(self, resource: str) -> float:
        nodes = self._state.nodes.values()
        requested = sum(node.requested[resource] for node in nodes)
        allocatable = sum(node.allocatable.get(resource, 0) for node in nodes)
        return round(requested / max(1, allocatable), 4)


def _unsafe(step: str, breach: str) -> UnsafePlanError:
    return UnsafePlanError(f"the plan failed its check, and is not shown: {step}: {breach}")
