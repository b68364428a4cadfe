"""Karpenter's rules: which nodes it would remove, which it could launch, and how many may go at once."""

import math
from collections import Counter
from datetime import UTC, datetime
from fractions import Fraction

from cronsim import CronSim

from zonal_ri.accounting.times import parse_duration
from zonal_ri.consolidation.checker import fields, labels, scheduler
from zonal_ri.consolidation.checker.fields import Raw, amounts, find, items, text
from zonal_ri.consolidation.checker.nodes import DISRUPTED, Node
from zonal_ri.consolidation.checker.pods import Pod
from zonal_ri.consolidation.checker.state import State
from zonal_ri.consolidation.plan import Launch, Move

_DO_NOT_DISRUPT = ("metadata", "annotations", "karpenter.sh/do-not-disrupt")
_NAMED_SCHEDULES = {
    "0 0 1 1 *": ("@yearly", "@annually"),
    "0 0 1 * *": ("@monthly",),
    "0 0 * * 0": ("@weekly",),
    "0 0 * * *": ("@daily", "@midnight"),
    "0 * * * *": ("@hourly",),
}


# Why a node may not be removed.


def node_disruptable(state: State, node: Node) -> str | None:
    if not node.initialized:
        return "it is not initialized"
    if node.marked_for_deletion:
        return "it is already being removed"
    if text(node.manifest, *_DO_NOT_DISRUPT) == "true":
        return "it is annotated do-not-disrupt"
    return None


def nodepool_consolidates(state: State, node: Node) -> str | None:
    nodepool = state.nodepools.get(node.nodepool)
    if nodepool is None:
        return "it is in no known NodePool"
    if _is_static(nodepool):
        return "its NodePool is static"
    if text(nodepool, "spec", "disruption", "consolidateAfter") == "Never":
        return "its NodePool never consolidates"
    only_empty = text(nodepool, "spec", "disruption", "consolidationPolicy") == "WhenEmpty"
    if only_empty and any(pod.reschedulable for pod in node.pods):
        return "its NodePool consolidates only empty nodes"
    return None


def pods_disruptable(state: State, node: Node) -> str | None:
    for pod in node.pods:
        if not pod.terminating and _do_not_disrupt_is_active(pod, state.now):
            return f"{pod.key} is annotated do-not-disrupt"
    return None


def pod_disruption_budgets(state: State, node: Node) -> str | None:
    for pod in node.pods:
        budgets = [] if _ends_without_eviction(pod) else state.budgets_covering(pod)
        if len(budgets) > 1:
            return f"{pod.key} has more than one PodDisruptionBudget"
        for budget in budgets:
            if pod.unready and text(budget, "spec", "unhealthyPodEvictionPolicy") == "AlwaysAllow":
                continue
            if fields.number(budget, "status", "disruptionsAllowed") <= 0:
                return f"the PodDisruptionBudget of {pod.key} allows no eviction"
    return None


REMOVAL_RULES = (node_disruptable, nodepool_consolidates, pods_disruptable, pod_disruption_budgets)


def consolidate_after(state: State, node: Node) -> str | None:
    wait = parse_duration(text(state.nodepools[node.nodepool], "spec", "disruption", "consolidateAfter"))
    changes = [fields.time(state.node_claims.get(node.name, {}), "status", "lastPodEventTime")]
    for pod in node.pods:
        if "DaemonSet" not in pod.owner_kinds and state.origin(pod) is node:
            changes.append(fields.time(pod.manifest, "status", "startTime"))
    last = max(filter(None, changes), default=None)
    if wait and last and last - wait < state.now < last + wait:
        return "its pods changed within its NodePool's consolidateAfter"
    return None


# These hold before a plan. Once it is under way, its own evictions can break them.
PLANNING_RULES = (consolidate_after,)


# Why a node may not be launched. The move's old nodes have gone, and this one has not been added yet.


def nodepool_provisions(state: State, launch: Launch, node: Node) -> str | None:
    nodepool = state.nodepools[launch.nodepool]
    if _is_static(nodepool):
        return "its NodePool is static"
    if fields.is_being_deleted(nodepool):
        return "its NodePool is being deleted"
    return None


def nodepool_requirements(state: State, launch: Launch, node: Node) -> str | None:
    template = find(state.nodepools[launch.nodepool], "spec", "template")
    requirements = labels.about_nodes(
        labels.expressions(template, "spec", "requirements")
        + labels.equalities(template, "metadata", "labels")
    )
    if undefined := launch.labels.keys() - {requirement.key for requirement in requirements}:
        return f"its NodePool does not define the label {min(undefined)}"

    # A NodePool's own labels do not change what is launched.
    actual = {
        **node.labels,
        labels.INSTANCE_TYPE: launch.instance_type,
        labels.ZONE: launch.zone,
        labels.CAPACITY_TYPE: launch.capacity_type,
    }
    for requirement in requirements:
        # Karpenter picks a value for a custom label that the plan leaves open.
        decided = requirement.key in actual or labels.is_well_known(requirement.key)
        if decided and not requirement.matches(actual):
            return f"its NodePool rules out its {requirement.key}"
    return None


def nodepool_limits(state: State, launch: Launch, node: Node) -> str | None:
    if launch.reuses:  # the NodePool has that node already
        return None
    for resource, limit in amounts(state.nodepools[launch.nodepool], "spec", "limits").items():
        in_use = state.totals[launch.nodepool].in_use[resource]
        added = node.counted_against_limits.get(resource, 0)
        if added and in_use + added > limit:
            return f"its NodePool would pass its limit on {resource}"
    return None


LAUNCH_RULES = (nodepool_provisions, nodepool_requirements, nodepool_limits)


# What is wrong with a move as a whole, before any of it is made.


def disruption_budgets(state: State, move: Move) -> str | None:
    """A move may need more of a NodePool's budget than there is, but then it must say so."""
    reason = "Underutilized" if move.pods else "Empty"
    flagged = {overrun.nodepool for overrun in move.overruns} if move.exceeds_budget else set()
    # A reused node is drained by itself, before the others.
    reused = [launch.reuses for launch in move.launch if launch.reuses]
    first = Counter(family_of(state, state.nodes[name].nodepool) for name in reused)
    then = Counter(family_of(state, state.nodes[name].nodepool) for name in move.remove if name not in reused)
    for nodepool, removed in (first | then).items():
        if nodepool not in flagged and removed > _allowed_disruptions(state, nodepool, reason):
            return f"it exceeds the disruption budget of NodePool {nodepool}, and is not flagged"
    return None


def reused_node_is_alike(state: State, move: Move) -> str | None:
    """It must be what the launch would have been."""
    reusing = [launch for launch in move.launch if launch.reuses]
    if len(reusing) > 1:
        return "it reuses more than one node"
    for launch in reusing:
        if launch.reuses not in move.remove:
            return f"it reuses {launch.reuses}, which it does not empty"
        node = state.nodes[launch.reuses]
        billed = node.billed_as
        wanted = (launch.nodepool, launch.instance_type, launch.zone, launch.capacity_type)
        if wanted != (node.nodepool, billed.instance_type, billed.zone, billed.capacity_type):
            return f"{launch.reuses} is not the node that it would launch"
        if not launch.labels.items() <= node.labels.items():
            return f"{launch.reuses} lacks a label of the node that it would launch"
    return None


MOVE_RULES = (reused_node_is_alike, disruption_budgets)


def _ends_without_eviction(pod: Pod) -> bool:
    """Stricter than Karpenter, which overlooks any pod that tolerates its taint, and not only a daemon."""
    if pod.terminating or "Node" in pod.owner_kinds:
        return True
    return "DaemonSet" in pod.owner_kinds and bool(scheduler.tolerations_of(pod, DISRUPTED))


def _is_static(nodepool: Raw) -> bool:
    return find(nodepool, "spec", "replicas") is not None


def _do_not_disrupt_is_active(pod: Pod, now: datetime) -> bool:
    """The annotation is `true`, or a duration from the pod's start. Any other value protects nothing."""
    value = text(pod.manifest, *_DO_NOT_DISRUPT)
    if value == "true":
        return True
    duration = parse_duration(value)
    if not duration:
        return False
    started = fields.time(pod.manifest, "status", "startTime")
    return started is None or now - started < duration


def family_of(state: State, nodepool: str) -> str:
    """A NodePool that we generated shares the budgets of its original, for as long as that exists."""
    original = text(state.nodepools[nodepool], "metadata", "annotations", "zonal-ri/original")
    return original if nodepool.startswith("zonal-ri-") and original in state.nodepools else nodepool


def _allowed_disruptions(state: State, nodepool: str, reason: str) -> float:
    members = [state.totals[name] for name in state.nodepools if family_of(state, name) == nodepool]
    initialized = sum(totals.initialized for totals in members)
    budgets = find(state.nodepools[nodepool], "spec", "disruption", "budgets")
    if budgets is None:
        budgets = [{"nodes": "10%"}]

    allowed = math.inf
    for budget in budgets:
        reasons = items(budget, "reasons")
        if (reasons and reason not in reasons) or not _budget_is_active(budget, state.now):
            continue
        size = text(budget, "nodes") or "10%"
        if size.endswith("%"):
            allowed = min(allowed, math.ceil(Fraction(int(size[:-1]), 100) * initialized))
        else:
            allowed = min(allowed, int(size))
    return allowed - sum(totals.disrupting for totals in members)


def _budget_is_active(budget: Raw, now: datetime) -> bool:
    """Whether its schedule has struck within the last `duration`."""
    schedule = text(budget, "schedule")
    duration = parse_duration(text(budget, "duration"))
    if not schedule or duration is None:
        return True
    cron = next((cron for cron, names in _NAMED_SCHEDULES.items() if schedule in names), schedule)
    strike = next(CronSim(cron, now.astimezone(UTC) - duration), None)
    return strike is not None and strike <= now
