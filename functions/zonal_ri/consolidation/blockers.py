"""Which nodes and pods must stay where they are, and why.

A scheduling rule that the search does not model belongs here, so that its pods are not moved.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from zonal_ri.accounting.times import iso, parse_duration
from zonal_ri.consolidation.eviction import Harm, objection_to_evicting, runs_to_completion
from zonal_ri.kube.cluster import Cluster, PodSelector
from zonal_ri.kube.labels import DO_NOT_DISRUPT, HOSTNAME, is_custom
from zonal_ri.kube.nodes import DISRUPTED, Node
from zonal_ri.kube.pod_spec import PodSpec
from zonal_ri.kube.pods import Pod, PodBudget
from zonal_ri.kube.requirements import Requirements
from zonal_ri.kube.volumes import STORAGE_KINDS


class Ended(Enum):
    """The work that is taken to have ended. Its successors could start wherever it could have moved."""

    NOTHING = auto()
    JOBS = auto()  # the pods that end by themselves
    EVERYTHING = auto()


@dataclass(frozen=True)
class Blockers:
    nodes: dict[str, str]  # why each of Karpenter's nodes may not be removed, by name
    pinned: dict[str, str]  # why each pod may not be evicted, by key


def find_blockers(
    cluster: Cluster,
    now: datetime,
    *,
    unattended: bool,
    for_karpenter: bool = False,
    ended: Ended = Ended.NOTHING,
) -> Blockers:
    """`for_karpenter` leaves out the objections to an eviction that Karpenter does not share."""
    evicts = ended is not Ended.EVERYTHING
    reasons = _reasons_to_pin(cluster, now, unattended, for_karpenter) if evicts else _tied_down(cluster)
    pinned: dict[str, str] = {}
    for pod, reason in reasons:
        if not (ended is Ended.JOBS and runs_to_completion(pod)):
            pinned.setdefault(pod.key, reason)

    nodes = {}
    for node in cluster.nodes.values():
        if node.nodepool and (blocker := _node_blocker(cluster, node, pinned, evicts)):
            nodes[node.name] = blocker
    return Blockers(nodes, pinned)


def busy_nodes(cluster: Cluster, now: datetime) -> dict[str, str]:
    """Why each node that is within its NodePool's consolidateAfter must wait, by name.

    It is asked only before a plan, because a plan's own evictions would start the wait again.
    """
    events = {claim.node_name: claim.last_pod_event for claim in cluster.manifests.node_claims}
    reasons = {}
    for node in cluster.nodes.values():
        if until := busy_until(cluster, node, events.get(node.name), now):
            reasons[node.name] = f"its pods changed lately, so its consolidateAfter lasts until {iso(until)}"
    return reasons


def busy_until(
    cluster: Cluster, node: Node, last_pod_event: datetime | None, now: datetime
) -> datetime | None:
    """None once consolidateAfter has passed. Only the NodeClaim's `last_pod_event` shows a pod that ended."""
    nodepool = cluster.manifests.nodepools.get(node.nodepool or "")
    wait = parse_duration(nodepool.spec.disruption.consolidate_after) if nodepool else None
    if not wait:
        return None
    pods = [pod for pod in cluster.pods_on[node.name] if not pod.owner("DaemonSet")]
    changes = [pod.start_time for pod in pods] or [node.metadata.creation_timestamp]
    last = max(filter(None, [last_pod_event, *changes]), default=None)
    # A time that is far ahead of ours is no recent change: the clock was set back, as by --at.
    return last + wait if last and abs(now - last) < wait else None


def _node_blocker(cluster: Cluster, node: Node, pinned: dict[str, str], evicts: bool) -> str | None:
    nodepool = cluster.manifests.nodepools.get(node.nodepool or "")
    if nodepool is None:
        return f"NodePool {node.nodepool} was not given"
    disruption = nodepool.spec.disruption
    pods = cluster.pods_on[node.name]
    if node.leaving:
        return "it is already being removed"
    if not node.ready:
        return "it is not ready"
    if node.spec.unschedulable:
        return "it is cordoned"
    if odd_pod := cluster.unreadable_pod_on.get(node.name):
        return f"its pod {odd_pod} cannot be read"
    if buffer := next((each.name for each in cluster.unreadable if each.kind == "CapacityBuffer"), None):
        return f"it may hold the headroom of CapacityBuffer {buffer}, which cannot be read"
    if evicts and node.metadata.annotations.get(DO_NOT_DISRUPT) == "true":
        return f"it is annotated {DO_NOT_DISRUPT}"
    if cluster.in_reservation(node):
        return "it is in a Capacity Reservation"
    if nodepool.static:
        return "its NodePool is static"
    if disruption.consolidate_after == "Never":
        return "its NodePool has consolidateAfter: Never"
    has_work = any(pod.reschedulable for pod in pods)
    if evicts and disruption.consolidation_policy == "WhenEmpty" and has_work:
        return "its NodePool consolidates only empty nodes"
    for pod in pods:
        if pod.key in pinned:
            return f"pod {pod.key} is pinned: {pinned[pod.key]}"
    return None


def _reasons_to_pin(
    cluster: Cluster, now: datetime, unattended: bool, for_karpenter: bool
) -> Iterator[tuple[Pod, str]]:
    """A pod can have several. The first is the one that is reported."""
    for pod in cluster.pods:
        objection = objection_to_evicting(pod, now)
        if objection and (
            objection.harm is Harm.PROTECTED if for_karpenter else objection.bars(unattended=unattended)
        ):
            yield pod, objection.reason
    yield from _tied_down(cluster)
    yield from _sharing_a_volume(cluster)
    if unattended:
        yield from _with_unread_volumes(cluster)
    yield from _blocked_by_budgets(cluster)
    yield from _perhaps_held_by_the_unreadable(cluster)


def _tied_down(cluster: Cluster) -> Iterator[tuple[Pod, str]]:
    """The reasons that would hold for a pod's successor too."""
    for pod in cluster.pods:
        if pod.reschedulable and (reason := _unmodelled_constraint(pod)):
            yield pod, reason
    if cluster.has_every_pod:
        yield from _held_by_affinity(cluster)
    yield from _tied_by_volumes(cluster)


def _perhaps_held_by_the_unreadable(cluster: Cluster) -> Iterator[tuple[Pod, str]]:
    """We cannot tell which pods such a budget protects, or such a volume ties to their node."""
    for odd in cluster.unreadable:
        held: Iterable[Pod] = ()
        if odd.kind == "PodDisruptionBudget":
            namespace = PodSelector(frozenset([odd.outline.metadata.namespace]), Requirements())
            held = filter(_needs_eviction, cluster.pods_in(namespace))
        elif odd.kind in STORAGE_KINDS:
            held = (pod for pod in cluster.pods if any(cluster.storage.volumes_of(pod)))
        for pod in held:
            yield pod, f"{odd.kind} {odd.name} cannot be read"


def _unmodelled_constraint(pod: Pod) -> str | None:
    """Why we cannot tell where the pod would run again."""
    spec = pod.spec
    if spec.scheduler_name != "default-scheduler":
        return f"it uses the scheduler {spec.scheduler_name}"
    if spec.resource_claims:
        return "it has resource claims"
    if _selects_nodes_by_name(spec):
        return "it selects nodes by name"
    for term in spec.affinity.pod_affinity.required:
        if term.namespace_selector and term.namespace_selector.requirements:
            return "its pod affinity selects namespaces by their labels, which we do not read"
    return None


def _selects_nodes_by_name(spec: PodSpec) -> bool:
    required = spec.affinity.node_affinity.required
    if required and any(term.match_fields for term in required.node_selector_terms):
        return True
    return any(HOSTNAME in term for term in spec.node_terms)


def _held_by_affinity(cluster: Cluster) -> Iterator[tuple[Pod, str]]:
    """The pods whose required affinity no other node could meet while theirs is drained."""
    for pod in cluster.pods:
        terms = pod.spec.affinity.pod_affinity.required
        if not terms or not pod.reschedulable:
            continue
        selectors = [PodSelector.of(term, pod.metadata.namespace, pod.labels) for term in terms]
        wanted = cluster.pods_in_all(selectors)
        if cluster.daemons_in_all(selectors) or any(each.node_name != pod.node_name for each in wanted):
            continue
        if not any(each is pod for each in wanted):
            yield pod, "no pod on another node meets its pod affinity"
        elif len(wanted) > 1 and any(term.topology_key == HOSTNAME for term in terms):
            yield pod, "its pod affinity keeps it on one node with pods that would leave one by one"


def _blocked_by_budgets(cluster: Cluster) -> Iterator[tuple[Pod, str]]:
    budgets_of: dict[str, list[PodBudget]] = defaultdict(list)
    for budget in cluster.budgets:
        if budget.spec.selector:
            selector = PodSelector(frozenset([budget.metadata.namespace]), budget.spec.selector.requirements)
            for pod in cluster.pods_in(selector):
                budgets_of[pod.key].append(budget)
    for pod in cluster.pods:
        budgets = budgets_of.get(pod.key)
        if not budgets or not _needs_eviction(pod):
            continue
        if len(budgets) > 1:  # the Eviction API refuses such a pod, whatever the budgets allow
            yield pod, f"it has two PodDisruptionBudgets, {budgets[0].name} and {budgets[1].name}"
        elif budgets[0].status.disruptions_allowed < 1 and not _exempt_as_unhealthy(pod, budgets[0]):
            yield pod, f"PodDisruptionBudget {budgets[0].name} allows no eviction"


def _needs_eviction(pod: Pod) -> bool:
    """Karpenter evicts neither a static pod nor one that tolerates its taint, so asks no budget of them.

    We overlook only those that belong to the node. Any other would lose a replica that its budget protects.
    """
    if pod.metadata.deletion_timestamp or pod.owner("Node"):
        return False
    return not (pod.owner("DaemonSet") and pod.spec.tolerates((DISRUPTED,)))


def _exempt_as_unhealthy(pod: Pod, budget: PodBudget) -> bool:
    return budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow" and pod.unready


def _tied_by_volumes(cluster: Cluster) -> Iterator[tuple[Pod, str]]:
    """The pods with a volume that no other node can reach, whether running or new."""
    nodes_with: dict[tuple[str, str], set[str]] = defaultdict(set)
    for node in cluster.nodes.values():
        for label in node.labels.items():
            nodes_with[label].add(node.name)
    definable = set[str]()
    for nodepool in cluster.manifests.nodepools.values():
        definable.update(nodepool.requirements, nodepool.node_labels)

    def only_on(name: str, term: Requirements) -> bool:
        return any(
            all(nodes_with[key, value] <= {name} for value in wanted.only)
            for key, wanted in term.items()
            if wanted.only and is_custom(key) and key not in definable
        )

    for pod in cluster.pods:
        for volume in cluster.storage.volumes_of(pod):
            if pod.reschedulable and all(only_on(pod.node_name, term) for term in volume.node_terms):
                yield pod, f"its volume {volume.name} is tied to its node"


def _sharing_a_volume(cluster: Cluster) -> Iterator[tuple[Pod, str]]:
    """Nothing keeps them together when they return, and one that lands apart could not mount the volume."""
    sharers: dict[tuple[str, str], dict[str, Pod]] = defaultdict(dict)  # by node and volume, and then by key
    for pod in cluster.pods:
        for volume in cluster.storage.volumes_of(pod):
            if volume.for_one_node and pod.reschedulable and not pod.metadata.deletion_timestamp:
                sharers[pod.node_name, volume.name][pod.key] = pod
    for (_, name), pods in sharers.items():
        if len(pods) > 1:
            for pod in pods.values():
                yield pod, f"it shares the volume {name}, which only one node can mount"


def _with_unread_volumes(cluster: Cluster) -> Iterator[tuple[Pod, str]]:
    """A plan that a person reads only warns of these."""
    for pod in cluster.pods:
        for volume in cluster.storage.volumes_of(pod):
            if pod.reschedulable and not volume.known:
                yield pod, f"the volume of its claim {volume.name} was not read, and may be tied to its node"
