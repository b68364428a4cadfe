"""Steers a move's pods to their destinations, and removes the old nodes.

kube-scheduler spreads pods, and so would strand some of a tight packing. So the old nodes are closed, every
other node with room is tainted PreferNoSchedule, and one destination at a time has that taint lifted while
its pods are evicted.

A node that is reused goes first, by itself. Once its pods have left, it is one of the destinations.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from functools import partial
from http import HTTPStatus

from zonal_ri.consolidation.blockers import find_blockers
from zonal_ri.consolidation.eviction import objection_to_evicting
from zonal_ri.consolidation.plan import Move
from zonal_ri.errors import KubernetesError
from zonal_ri.inventory.validation import validated
from zonal_ri.karpenter.moves.steering import marks
from zonal_ri.karpenter.moves.steering.recheck import why_over_budget, workload_of
from zonal_ri.karpenter.moves.steering.session import (
    ChangedError,
    OvertakenError,
    Session,
    StoppedError,
    Waiting,
)
from zonal_ri.karpenter.moves.view import View, without_marks
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.labels import DO_NOT_DISRUPT
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.pods import Pod

_TIME_TO_BE_RECREATED = timedelta(seconds=30)


class Drain:
    """`move` has been checked against `view`, and its new nodes are running."""

    def __init__(self, session: Session, move: Move, view: View, *, unattended: bool) -> None:
        self._unattended = unattended
        self._session = session
        self._move = move
        self._view = view
        reused = {new.name: new.reuses for new in move.launch if new.reuses}
        self._destinations = {key: reused.get(node, node) for key, node in move.pods.items()}
        self._pods = [pod for pod in view.cluster.pods if self._must_leave(pod)]
        self._launched = {claim.node_name for claim in view.node_claims if claim.marked_by_apply}
        self._missing_since: dict[str, datetime] = {}  # by evicted pod
        self._draining: Sequence[str] = ()
        self._evicted: set[str | None] = set()  # uids
        self._there_at_first = {pod.metadata.uid for pod in view.cluster.pods}
        self._seen = {pod.metadata.uid for pod in view.cluster.objects["Pod"]}  # none is a replacement

    def run(self) -> Waiting:
        session = self._session
        move = self._move
        destinations = dict.fromkeys(self._destinations[pod.key] for pod in self._pods)
        # These come first, or for a moment they would be the only nodes that are not tainted.
        first_to_empty = [move.reused] if move.reused else move.deleted
        for node in move.remove:
            session.mark(node, marks.closed if node in first_to_empty else marks.avoided)
        for node in sorted(destinations.keys() - {move.reused}):
            session.mark(node, marks.held)
        rivals = self._rivals(destinations)
        for node in rivals:
            # A node that we launched is closed until its turn. But for the move, no pod could have had it.
            is_unused = node in self._launched and node in destinations
            session.mark(node, marks.closed if is_unused else marks.avoided)

        if move.reused:
            yield from self._empty([move.reused])
            session.mark(move.reused, marks.held)
            yield from session.wait(partial(self._evicted_pod_left, [move.reused]))
            session.mark(move.reused, marks.avoided)
            rivals.append(move.reused)
        yield from self._empty(move.deleted)

        # A node that we launched stays held until the marks come off, because a later move may need its room.
        for node in rivals:
            session.mark(node, marks.untainted if node in self._launched else marks.unmarked)
        yield from session.wait(partial(self._evicted_pod_left, move.deleted))
        yield from session.wait(self._remove_old_nodes)

    def _must_leave(self, pod: Pod) -> bool:
        return self._destinations.get(pod.key, pod.node_name) != pod.node_name

    def _empty(self, nodes: Sequence[str]) -> Waiting:
        session = self._session
        self._draining = nodes
        for node in nodes:
            session.mark(node, marks.closed)
        pods_for = defaultdict(list)
        for pod in self._pods:
            if pod.node_name in nodes:
                pods_for[self._destinations[pod.key]].append(pod)
        # Other pods can take the room on a node that is open, so those come first.
        for destination in sorted(pods_for, key=lambda node: node in self._launched):
            session.mark(destination, marks.untainted)
            yield  # kube-scheduler watches nodes and pods apart, so a taint is given a head start
            yield from self._steer(pods_for[destination], destination)
            session.mark(destination, marks.avoided)

    def _rivals(self, destinations: Collection[str]) -> list[str]:
        """The nodes on which one of the pods could land. A full node needs no taint."""
        cluster = self._view.cluster
        kinds = {(id(pod.spec), frozenset(pod.requests.items())): pod for pod in self._pods}  # replicas share

        def could_land_on(node: Node, pod: Pod) -> bool:
            suits = pod.spec.tolerates(node.spec.taints) and pod.spec.selects(node.labels)
            return suits and _has_room(cluster, node.name, [pod])

        # Karpenter would launch another node in place of a tainted one that is still starting.
        running = (
            node for node in cluster.nodes.values() if node.ready and node.name not in self._move.remove
        )
        return [
            node.name
            for node in running
            if node.name in destinations or any(could_land_on(node, pod) for pod in kinds.values())
        ]

    def _steer(self, pods: list[Pod], destination: str) -> Waiting:
        """Until each pod's replacement is bound, and is ready if the pod was."""
        to_evict = list(pods)
        evicted: list[Pod] = []

        def step() -> str | None:
            # Our own evictions use a PodDisruptionBudget up, so that is left to the Eviction API.
            cluster = without_marks(self._session.state.cluster()).replacing("PodDisruptionBudget", [], [])
            running = {pod.metadata.uid for pod in cluster.pods if pod.reschedulable}
            to_evict[:] = [pod for pod in to_evict if pod.metadata.uid in running]  # some may have ended
            if to_evict and (held_up := self._evict(to_evict, evicted, destination, cluster)):
                return held_up
            self._hold_the_reused_node(running)
            replacements = self._replacements(evicted, cluster)
            for pod in evicted:
                if pod.key not in replacements:
                    self._require_a_successor(pod, cluster)
                    return f"pod {pod.key} to be replaced on a node"
            for pod in evicted:
                replacement = replacements[pod.key]
                if pod.ready and not replacement.ready:
                    return f"pod {replacement.key} to be ready"
            self._arrived(replacements.values(), destination)
            return None

        return self._session.wait(step)

    def _require_a_successor(self, evicted: Pod, cluster: Cluster) -> None:
        """Without one, its workload has shrunk, been rolled out, or cannot make pods. So the move stops."""
        is_ending = any(pod.metadata.uid == evicted.metadata.uid for pod in cluster.pods)
        if is_ending or any(workload_of(pod) == workload_of(evicted) for pod in cluster.pending_pods):
            self._missing_since.pop(evicted.key, None)
            return
        now = self._session.clock()
        if now - self._missing_since.setdefault(evicted.key, now) >= _TIME_TO_BE_RECREATED:
            raise StoppedError(f"nothing has recreated pod {evicted.key}")

    def _hold_the_reused_node(self, running: set[str | None]) -> None:
        """Once it is empty. Any sooner, and a do-not-disrupt that the user added would pass for ours."""
        reused = self._move.reused
        left = (pod.metadata.uid for pod in self._pods if pod.node_name == reused)
        if reused in self._draining and reused and not running.intersection(left) - self._evicted:
            self._session.mark(reused, marks.held)

    def _evicted_pod_left(self, nodes: Iterable[str]) -> str | None:
        """Until it has ended, a pod keeps its room and its ports."""
        pods_on = self._session.state.cluster().pods_on
        pods = (pod for name in nodes for pod in pods_on.get(name, ()))
        return next((f"pod {pod.key} to end" for pod in pods if pod.metadata.uid in self._evicted), None)

    def _evict(
        self, to_evict: list[Pod], evicted: list[Pod], destination: str, cluster: Cluster
    ) -> str | None:
        """Moves each pod that may go now from `to_evict` to `evicted`. Returns what holds up the rest."""
        self._require_unblocked(cluster, {pod.node_name for pod in to_evict})
        self._require_no_newcomer(cluster, {*self._draining, *self._move.deleted})
        node = cluster.nodes.get(destination)
        if node is None or node.leaving or not node.ready or node.spec.unschedulable:
            raise ChangedError(f"node {destination} no longer takes pods")
        if over := why_over_budget(self._move, self._draining, cluster, self._session.clock()):
            return f"other disruptions to end: {over}"

        landed = self._replacements(evicted, cluster)
        on_the_way = [pod for pod in evicted if pod.key not in landed]
        held_up = None
        for pod in list(to_evict):
            if not pod.spec.tolerates(node.spec.taints):
                raise ChangedError(f"node {destination} has a taint that pod {pod.key} does not tolerate")
            if not _has_room(cluster, destination, [*on_the_way, pod]):
                if on_the_way:
                    return f"room for pod {pod.key} on node {destination}"
                raise OvertakenError(
                    f"other pods have taken the room for pod {pod.key} on node {destination}"
                )
            if not _has_room(cluster, destination, [*on_the_way, pod], ending_too=True):
                return f"a pod on node {destination} to end"  # or Karpenter would launch a node for this one
            if refusal := self._evict_one(pod, cluster):
                held_up = held_up or refusal
                continue
            to_evict.remove(pod)
            evicted.append(pod)
            self._evicted.add(pod.metadata.uid)
            on_the_way.append(pod)
        return held_up

    def _require_no_newcomer(self, cluster: Cluster, nodes: Iterable[str]) -> None:
        """Its node would stay, and the evictions would have been for nothing."""
        for name in sorted(nodes):
            for pod in cluster.pods_on.get(name, ()):
                if pod.reschedulable and pod.metadata.uid not in self._there_at_first:
                    raise ChangedError(f"pod {pod.key} is new on node {name}")

    def _evict_one(self, pod: Pod, cluster: Cluster) -> str | None:
        """None once it is evicted, or else what to wait for."""
        kube = self._session.kube
        # The Eviction API asks only PodDisruptionBudgets, so the rest is read again at the last moment.
        latest = kube.get("Pod", pod.name, pod.metadata.namespace)
        if latest is None or self._must_stay(validated(Pod, latest, f"Pod {pod.key}")):
            return f"another look at Pod {pod.name}, which has changed"
        node = cluster.nodes[pod.node_name]
        latest = kube.get("Node", node.name)
        protection = node.metadata.annotations.get(DO_NOT_DISRUPT)
        if latest is None or marks.annotations_of(marks.unmarked(latest)).get(DO_NOT_DISRUPT) != protection:
            return f"another look at Node {node.name}, which has changed"
        self._session.require_lease()
        try:
            kube.evict(pod.metadata.namespace, pod.name, pod.metadata.uid or "")
        except KubernetesError as error:
            if error.status == HTTPStatus.TOO_MANY_REQUESTS:
                return f"a PodDisruptionBudget to allow the eviction of pod {pod.key}"
            if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                return f"another look at Pod {pod.name}, which has changed"
            raise
        return None

    def _must_stay(self, pod: Pod) -> bool:
        objection = objection_to_evicting(pod, self._session.clock())
        return objection is not None and objection.bars(unattended=self._unattended)

    def _replacements(self, evicted: list[Pod], cluster: Cluster) -> dict[str, Pod]:
        """By the key of the evicted pod: a new pod of the same workload, if one is bound."""
        new = defaultdict(list)
        for pod in cluster.pods:
            if pod.metadata.uid not in self._seen and not pod.metadata.deletion_timestamp:
                new[workload_of(pod)].append(pod)
        return {pod.key: new[workload_of(pod)].pop() for pod in evicted if new[workload_of(pod)]}

    def _arrived(self, replacements: Iterable[Pod], destination: str) -> None:
        landed = Counter[str]()
        for pod in replacements:
            self._seen.add(pod.metadata.uid)
            landed[pod.node_name] += 1
        for node, pods in landed.items():
            aside = "" if node == destination else f", which the plan had on {destination}"
            self._session.progress(f"  moved {pods} pods to {node}{aside}")

    def _remove_old_nodes(self) -> str | None:
        """Only once they are empty, because terminationGracePeriod lets a deletion override protections."""
        deleted = self._move.deleted
        cluster = without_marks(self._session.state.before_emptying(deleted, "Node", "NodePool"))
        old = [name for name in deleted if name in cluster.nodes and not cluster.nodes[name].leaving]
        for name in old:
            for pod in cluster.pods_on[name]:
                if pod.owner("DaemonSet") or pod.owner("Node"):
                    continue
                if pod.metadata.deletion_timestamp:
                    return f"pod {pod.key} to end"
                raise ChangedError(f"pod {pod.key} is new on node {name}")
        self._require_unblocked(cluster, old)
        if over := why_over_budget(self._move, deleted, cluster, self._session.clock()):
            return f"other disruptions to end: {over}"
        for claim in self._view.node_claims:
            if claim.node_name in old:
                self._session.require_lease()
                marks.delete_node_claim(self._session.kube, claim.name)
        return None

    def _require_unblocked(self, cluster: Cluster, nodes: Iterable[str]) -> None:
        blockers = find_blockers(cluster, self._session.clock(), unattended=self._unattended).nodes
        for name in sorted(nodes):
            if name in blockers:
                raise ChangedError(f"node {name} must stay: {blockers[name]}")


def _has_room(cluster: Cluster, node: str, arriving: list[Pod], *, ending_too: bool = False) -> bool:
    """As in the plan, a pod that is ending takes no room, unless `ending_too`."""
    wanted = Counter[str]()
    for pod in arriving:
        wanted.update(pod.requests)
    taken = Counter[str]()
    for pod in cluster.pods_on[node]:
        if ending_too or not pod.metadata.deletion_timestamp:
            taken.update(pod.requests)
    allocatable = cluster.nodes[node].status.allocatable
    return all(taken[each] + amount <= allocatable.get(each, 0) for each, amount in wanted.items() if amount)
