"""Steers new pods away from a few nodes, so that work which may not move does not pin a dear slot.

The taint is PreferNoSchedule, so a pod that fits nowhere else still lands there, and none waits for it.
Karpenter takes it for a rule, and will not consolidate onto the node. So each reason is kept narrow.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from enum import StrEnum

from zonal_ri.consolidation.eviction import objection_to_evicting
from zonal_ri.karpenter.moves.choosing import is_opted_in
from zonal_ri.karpenter.moves.steering import marks
from zonal_ri.karpenter.takers import may_be_called_off
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.nodepools import NodeClaim
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.ours import is_for_slots
from zonal_ri.kube.pods import Pod
from zonal_ri.kube.shared_budgets import family_of
from zonal_ri.kube.state import ClusterState
from zonal_ri.last_result import LastResult
from zonal_ri.launches.instance_types import ACCELERATORS


class Why(StrEnum):
    """The taint's value."""

    AWAITED = "for-a-pending-pod"
    LARGE = "for-large-work"
    WANTED_BACK = "wanted-back"


class Clearing:
    def __init__(self, state: ClusterState, *, is_on: bool) -> None:
        """While it is off, it only takes off the taints that an earlier leader left."""
        self._state = state
        self._is_on = is_on
        self._wanted = LastResult[dict[str, Why]]()
        self._has_tainted = False
        self._awaited_since: dict[str, datetime] = {}  # by node

    def step(self, wanted_back: Collection[str], now: datetime, *, during_a_move: bool) -> None:
        """`wanted_back` are the nodes that a move would empty, once their Jobs have ended."""
        nodes = self._state.nodes()
        if not self._is_on:
            keep_clear(self._state, {}, nodes)
            return
        cluster = self._state.cluster()
        wanted = self._wanted.of((cluster, wanted_back), lambda: _to_keep_clear(cluster, wanted_back, now))
        self._has_tainted |= bool(wanted)
        if during_a_move:  # any running node may be its destination
            nodes = [node for node in nodes if not node.ready or node.kept_clear]
        keep_clear(self._state, wanted, nodes)
        self._call_off_doubles(cluster, wanted, now)

    def hand_over(self) -> None:
        if self._has_tainted:
            keep_clear(self._state, {}, self._state.nodes(afresh=True))

    def _call_off_doubles(self, cluster: Cluster, wanted: Mapping[str, Why], now: datetime) -> None:
        """While the large pod's node is tainted, Karpenter launches another, which is spare once it runs."""
        for name, why in wanted.items():
            if why is Why.AWAITED:
                self._awaited_since.setdefault(name, now.replace(microsecond=0))
        for name, since in list(self._awaited_since.items()):
            if wanted.get(name) is not Why.AWAITED:
                del self._awaited_since[name]
                if double := _double_of(cluster, name, since):
                    marks.delete_node_claim(self._state.kube, double.name)


def _to_keep_clear(cluster: Cluster, wanted_back: Collection[str], now: datetime) -> dict[str, Why]:
    return (
        dict.fromkeys(_large_beside_small_room(cluster, now), Why.LARGE)
        | dict.fromkeys(wanted_back, Why.WANTED_BACK)
        | dict.fromkeys(_awaited_by_large_pods(cluster), Why.AWAITED)
    )


def keep_clear(state: ClusterState, wanted: Mapping[str, str], nodes: Iterable[Node]) -> None:
    """Taints those that are `wanted`, and no others. The nodes of a steered move are that move's to taint."""
    for node in nodes:
        why = wanted.get(node.name)
        if node.kept_clear != why and not (node.marked_by_apply or node.leaving):
            marks.change(state.kube, "Node", node.name, marks.kept_clear(why))


def _awaited_by_large_pods(cluster: Cluster) -> Iterator[str]:
    """In a burst, kube-scheduler gives the largest new node to whichever pods it tries first.

    The pod that it was launched for is then left out, and gets a second such node, which is paid for.
    """
    claims = cluster.manifests.node_claims
    starting = [claim for claim in claims if claim.starting and not claim.leaving]
    waiting = [pod for pod in cluster.pending_pods if _devices(pod.requests)] if len(starting) > 1 else []
    for claim in sorted(starting, key=lambda claim: (claim.created_at is None, claim.created_at, claim.name)):
        node = cluster.nodes.get(claim.node_name or "")
        if node is None or not is_opted_in(cluster, node):
            continue
        suited = [pod for pod in waiting if _was_launched_for(claim, node, pod)]
        large = next((pod for pod in suited if 2 * _devices(pod.requests) > _devices(claim.capacity)), None)
        if large and any(2 * _devices(pod.requests) <= _devices(claim.capacity) for pod in suited):
            waiting.remove(large)  # one node for each, or Karpenter would keep launching more
            yield node.name


def _double_of(cluster: Cluster, name: str, since: datetime) -> NodeClaim | None:
    """A launch as large as the node, made while that was tainted, which no pod can be waiting for."""
    node = cluster.nodes.get(name)
    claims = cluster.manifests.node_claims
    if node is None or any(_devices(pod.requests) for pod in cluster.pending_pods):
        return None
    if any(claim.leaving and claim.initialized for claim in claims):  # it may be that node's replacement
        return None
    for claim in claims:
        has_no_node = may_be_called_off(claim) and not (claim.registered or claim.node_name)
        is_as_large = 2 * _devices(claim.requests) > _devices(node.status.allocatable) > 0
        if has_no_node and is_as_large and claim.created_at and claim.created_at >= since:
            return claim
    return None


def _was_launched_for(claim: NodeClaim, node: Node, pod: Pod) -> bool:
    """Or could have been."""
    fits = all(amount <= claim.requests.get(resource, amount) for resource, amount in pod.requests.items())
    return fits and pod.spec.tolerates(tuple(claim.spec.taints)) and pod.spec.selects(node.labels)


def _large_beside_small_room(cluster: Cluster, now: datetime) -> Iterator[str]:
    """kube-scheduler prefers the emptiest node, which is the largest, even for a pod that will never move."""
    nodepools = cluster.manifests.nodepools
    families = defaultdict(list)
    for node in cluster.nodes.values():
        nodepool = nodepools.get(node.nodepool or "")
        in_a_slot = nodepool and is_for_slots(nodepool) and is_opted_in(cluster, node)
        if in_a_slot and node.ready and not node.leaving and _devices(node.status.allocatable):
            families[family_of(nodepools, node.nodepool or "")].append(node)
    for nodes in families.values():
        largest = max(_devices(node.status.allocatable) for node in nodes)
        with_room = [node for node in nodes if _free_devices(cluster, node) > 0]
        if not any(2 * _devices(node.status.allocatable) <= largest for node in with_room):
            continue
        for node in with_room:
            # Such pods are best gathered on a node that one of them has pinned already.
            is_pinned = any(objection_to_evicting(pod, now) for pod in cluster.pods_on[node.name])
            if _devices(node.status.allocatable) == largest and not is_pinned:
                yield node.name


def _free_devices(cluster: Cluster, node: Node) -> int:
    taken = Counter[str]()
    for pod in cluster.pods_on[node.name]:
        taken.update(pod.holds)
    return _devices(node.status.allocatable) - _devices(taken)


def _devices(resources: Mapping[str, int]) -> int:
    return sum(resources.get(each, 0) for each in ACCELERATORS)
