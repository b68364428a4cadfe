"""Whether a move can be carried out, and still holds on the cluster as it is now."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from zonal_ri.accounting.not_seen import in_words
from zonal_ri.consolidation.blockers import find_blockers
from zonal_ri.consolidation.checker import Checker, UnsafePlanError
from zonal_ri.consolidation.plan import Launch, Move, Settings
from zonal_ri.errors import InputError
from zonal_ri.karpenter.moves.steering import marks
from zonal_ri.karpenter.moves.steering.session import ChangedError
from zonal_ri.karpenter.moves.view import View
from zonal_ri.kube.budgets import EMPTY, UNDERUTILIZED
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.ours import is_for_slots
from zonal_ri.kube.pods import Pod
from zonal_ri.kube.schema import Taint
from zonal_ri.kube.shared_budgets import SharedBudgets
from zonal_ri.launches.node import NewNode, new_node
from zonal_ri.pricing.worst_case import may_raise

_ROUNDING = 1e-5  # USD an hour


def rechecked(move: Move, planned_on: View, nodes: Mapping[str, str], view: View, settings: Settings) -> Move:
    """The move for the cluster as it is now. Raises ChangedError unless it is as safe and saves as much.

    `nodes` has the real name of each planned node that has been launched. The result launches the rest.
    """
    for name in (*move.remove, *(nodes[new.name] for new in move.launch if new.name in nodes)):
        if name not in view.cluster.nodes:
            raise ChangedError(f"node {name} has gone")
    blockers = undrainable(view) | find_blockers(view.cluster, view.now, unattended=settings.unattended).nodes
    for name in move.remove:
        if name in blockers:
            raise ChangedError(f"node {name} must stay: {blockers[name]}")
    for nodes_at_once in ([move.reused] if move.reused else [], move.deleted):
        if over := why_over_budget(move, nodes_at_once, view.cluster, view.now):
            raise ChangedError(over)

    to_launch = tuple(new for new in move.launch if new.name not in nodes)
    launched = view.billed_as(nodes[new.name] for new in move.launch if new.name in nodes)
    after = view.bill.after(
        launch=[shape_of(new, view).billed_as for new in to_launch], remove=view.billed_as(move.remove)
    )
    saving = view.bill.after(remove=launched).excess_over(after) or 0.0
    if saving < move.hourly_saving - _ROUNDING:
        raise ChangedError(f"the move would now save ${saving:.4f} an hour, not ${move.hourly_saving:.4f}")

    doubts = view.supply.commitments.doubts if settings.unattended else ()
    new_nodes = [*launched, *(shape_of(new, view).billed_as for new in to_launch)]
    if may_raise(view.bill.after(remove=launched), doubts, new_nodes, view.billed_as(move.remove)):
        raise ChangedError(f"the move could now raise the bill, as {in_words(doubts)[0]}")
    places = _places(move, planned_on.cluster, view.cluster)
    if unneeded := {new.name for new in move.launch if new.name in move.pods.values()} - set(places.values()):
        raise ChangedError(f"the pods that were to go to {min(unneeded)} have ended")
    pods = {key: nodes.get(node, node) for key, node in places.items()}
    current = replace(move, launch=to_launch, pods=pods, hourly_saving=view.bill.excess_over(after) or 0.0)
    if breach := first_breach([current], view, settings):
        raise ChangedError(breach.reason)
    return current


def why_over_budget(move: Move, nodes: Iterable[str], cluster: Cluster, now: datetime) -> str | None:
    """For those of the move's nodes that are drained together. Any that is leaving is counted already."""
    reason = UNDERUTILIZED if move.pods else EMPTY
    budgets = SharedBudgets(cluster.manifests.nodepools, cluster.nodes.values(), now, [reason])
    old = [cluster.nodes[name] for name in nodes if name in cluster.nodes]
    families = Counter(budgets.family(node.nodepool or "") for node in old if not node.leaving)
    for family, needs in sorted(families.items()):
        if needs > (allows := budgets.allows(family)):
            return f"the disruption budget of NodePool {family} allows {allows} nodes at once, not {needs}"
    return None


def shape_of(launch: Launch, view: View) -> NewNode:
    try:
        return new_node(view.launches, view.cluster, launch.nodepool, *launch.offering, launch.labels)
    except InputError as error:
        raise ChangedError(str(error)) from None


def workload_of(pod: Pod) -> Hashable:
    """What a pod has in common with the one that replaces it."""
    return pod.metadata.namespace, tuple((owner.kind, owner.name) for owner in pod.metadata.owner_references)


def undrainable(view: View) -> dict[str, str]:
    """Why we could not empty and remove each node that the planner might want to."""
    claimed = {claim.node_name for claim in view.node_claims}
    closed = (Taint.model_validate(marks.DRAINING),)
    reasons = {}
    for name, node in view.cluster.nodes.items():
        if node.nodepool and name not in claimed:
            reasons[name] = "it has no NodeClaim"
        for pod in view.cluster.pods_on[name]:
            if pod.reschedulable and pod.spec.tolerates(closed):
                reasons[name] = f"pod {pod.key} tolerates every taint, so it could come straight back"
    return reasons


def unprotected_launches(move: Move, view: View) -> list[Launch]:
    """Those that a commitment pays for, in a NodePool where Karpenter sees only their list price."""
    nodepools = view.cluster.manifests.nodepools
    return [
        new
        for new in move.launch
        if not (new.reuses or is_for_slots(nodepools[new.nodepool])) and _is_discounted(new, view)
    ]


def _is_discounted(launch: Launch, view: View) -> bool:
    """Whether an RI or an EC2 Instance plan pays for it, which Karpenter cannot see."""
    if launch.pool_id:
        return True
    instance = shape_of(launch, view).billed_as
    return launch.hourly_cost == view.bill.fee(instance) and view.bill.is_discountable(instance)


def _places(move: Move, planned_on: Cluster, cluster: Cluster) -> dict[str, str]:
    """Where each pod that is on the old nodes now goes. One that has replaced another takes its place."""
    present = {pod.key: pod for name in move.remove for pod in cluster.pods_on[name] if pod.reschedulable}
    vacant = defaultdict(list)
    for pod in planned_on.pods:
        if pod.key in move.pods and pod.key not in present:
            vacant[workload_of(pod)].append(move.pods[pod.key])
    places = {}
    for key, pod in present.items():
        if key in move.pods:
            places[key] = move.pods[key]
        elif vacant[workload_of(pod)]:
            places[key] = vacant[workload_of(pod)].pop()
        else:
            raise ChangedError(f"pod {key} is new on node {pod.node_name}")
    return places


class Breach(NamedTuple):
    position: int  # of the move
    reason: str


def passing(moves: list[Move], view: View, settings: Settings) -> list[Move]:
    """Up to the first that breaks a rule."""
    breach = first_breach(moves, view, settings) if moves else None
    return moves[: breach.position] if breach else moves


def first_breach(moves: Iterable[Move], view: View, settings: Settings) -> Breach | None:
    checker = Checker(
        view.cluster,
        view.launches,
        view.supply.snapshot.offerings,
        settings,
        view.now,
        view.supply.commitments,
    )
    for position, move in enumerate(moves):
        try:
            checker.replay(move, under_way=True)
        except UnsafePlanError as error:
            # The first part is about a plan that was never shown.
            return Breach(position, str(error).partition(": ")[2])
    return None
