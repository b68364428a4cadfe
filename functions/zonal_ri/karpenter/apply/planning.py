"""A plan that can be carried out, and whether one of its moves still holds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial

from zonal_ri.accounting.not_seen import in_words
from zonal_ri.consolidation.blockers import find_blockers
from zonal_ri.consolidation.checker import Checker, UnsafePlanError
from zonal_ri.consolidation.plan import Launch, Move, Plan, Settings
from zonal_ri.consolidation.planner import make_plan
from zonal_ri.errors import InputError
from zonal_ri.karpenter.apply import marks
from zonal_ri.karpenter.apply.session import ChangedError, StoppedError
from zonal_ri.karpenter.apply.view import View
from zonal_ri.kube.budgets import EMPTY, UNDERUTILIZED
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.labels import INSTANCE_TYPE
from zonal_ri.kube.ours import ORIGINAL, was_generated
from zonal_ri.kube.pods import Pod
from zonal_ri.kube.schema import Taint
from zonal_ri.kube.shared_budgets import SharedBudgets
from zonal_ri.launches.node import NewNode, new_node
from zonal_ri.pricing.worst_case import may_raise

_ROUNDING = 1e-5  # USD an hour


def plan_for(view: View, settings: Settings, stopwatch: Callable[[], float]) -> Plan:
    """Raises StoppedError if there are savings, and the disruption budgets allow none of them."""
    planning = partial(
        make_plan,
        view.cluster,
        view.catalog,
        view.supply,
        settings,
        view.now,
        stopwatch,
        staying=_undrainable(view),
    )
    plan = planning(within_budgets=True)
    if not plan.moves:
        _refuse_if_over_budget(planning())
    return _with_slots_protected(plan, view, settings)


def rechecked(move: Move, planned_on: View, nodes: Mapping[str, str], view: View, settings: Settings) -> Move:
    """The move for the cluster as it is now. Raises ChangedError unless it is as safe and saves as much.

    `nodes` has the real name of each planned node that has been launched. The result launches the rest.
    """
    for name in (*move.remove, *(nodes[new.name] for new in move.launch if new.name in nodes)):
        if name not in view.cluster.nodes:
            raise ChangedError(f"node {name} has gone")
    blockers = (
        _undrainable(view) | find_blockers(view.cluster, view.now, unattended=settings.unattended).nodes
    )
    for name in move.remove:
        if name in blockers:
            raise ChangedError(f"node {name} must stay: {blockers[name]}")
    if over := why_over_budget(move, view.cluster, view.now):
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
    pods = {
        key: nodes.get(node, node) for key, node in _places(move, planned_on.cluster, view.cluster).items()
    }
    current = replace(move, launch=to_launch, pods=pods, hourly_saving=view.bill.excess_over(after) or 0.0)
    if breach := _breach([current], view, settings):
        raise ChangedError(breach)
    return current


def why_over_budget(move: Move, cluster: Cluster, now: datetime) -> str | None:
    """Old nodes that are leaving already have been counted against the budget."""
    reason = UNDERUTILIZED if move.pods else EMPTY
    budgets = SharedBudgets(cluster.manifests.nodepools, cluster.nodes.values(), now, [reason])
    old = [cluster.nodes[name] for name in move.remove if name in cluster.nodes]
    families = Counter(budgets.family(node.nodepool or "") for node in old if not node.leaving)
    for family, needs in sorted(families.items()):
        if needs > (allows := budgets.allows(family)):
            return f"the disruption budget of NodePool {family} allows {allows} nodes at once, not {needs}"
    return None


def shape_of(launch: Launch, view: View) -> NewNode:
    offering = (launch.instance_type, launch.zone, launch.capacity_type)
    try:
        return new_node(view.launches, view.cluster, launch.nodepool, *offering, launch.labels)
    except InputError as error:
        raise ChangedError(str(error)) from None


def workload_of(pod: Pod) -> Hashable:
    """What a pod has in common with the one that replaces it."""
    return pod.metadata.namespace, tuple((owner.kind, owner.name) for owner in pod.metadata.owner_references)


def _undrainable(view: View) -> dict[str, str]:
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


def _refuse_if_over_budget(unbounded: Plan) -> None:
    for move in unbounded.moves:
        for over in move.overruns:
            raise StoppedError(
                f"${unbounded.hourly_saving:,.4f} an hour could be saved, but the disruption budget of "
                f"NodePool {over.nodepool} allows {over.allows} nodes at once, not {over.needs}"
            )


def _with_slots_protected(plan: Plan, view: View, settings: Settings) -> Plan:
    """Discounted launches go to generated NodePools, where Karpenter does not consolidate them away."""
    moves = list(plan.moves)
    for index, move in enumerate(plan.moves):
        protected = replace(move, launch=tuple(_in_generated_nodepool(new, view) for new in move.launch))
        trial = [*moves[:index], protected, *moves[index + 1 :]]
        # The cap may be reached, or a pod may select the original by name.
        if protected != move and not _breach(trial, view, settings):
            moves = trial

    nodepools = view.cluster.manifests.nodepools
    warnings = [
        f"{new.name} fills {'an RI slot' if new.pool_id else 'a commitment'} in NodePool {new.nodepool}, "
        "where Karpenter sees only its list price "
        "and may consolidate it away. A NodePool generated by karpenter sync would protect it"
        for move in moves
        for new in move.launch
        if _is_discounted(new, view) and not was_generated(nodepools[new.nodepool])
    ]
    return replace(plan, moves=tuple(moves), warnings=(*plan.warnings, *warnings))


def _in_generated_nodepool(launch: Launch, view: View) -> Launch:
    if launch.pool_id:
        nodepools = view.generated_for(launch.pool_id)
    else:
        nodepools = view.for_allowances() if _is_discounted(launch, view) else []
    for generated in nodepools:
        takes_the_type = generated.requirements[INSTANCE_TYPE].admits(launch.instance_type)
        if generated.metadata.annotations.get(ORIGINAL) == launch.nodepool and takes_the_type:
            return replace(launch, nodepool=generated.name)
    return launch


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


def _breach(moves: Iterable[Move], view: View, settings: Settings) -> str | None:
    checker = Checker(
        view.cluster,
        view.launches,
        view.supply.snapshot.offerings,
        settings,
        view.now,
        view.supply.commitments,
    )
    try:
        for move in moves:
            checker.replay(move, under_way=True)
    except UnsafePlanError as error:
        return str(error).partition(": ")[2]  # the first part is about a plan that was never shown
    return None
