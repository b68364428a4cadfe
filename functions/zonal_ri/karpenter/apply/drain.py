"""Steers a move's pods to their destinations, and removes the old nodes.

kube-scheduler spreads pods, and so would strand some of a tight packing. So the old nodes are closed, every
other node with room is tainted PreferNoSchedule, and one destination at a time has that taint lifted while
its pods are evicted.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from http import HTTPStatus

from zonal_ri.consolidation.blockers import find_blockers
from zonal_ri.consolidation.eviction import objection_to_evicting
from zonal_ri.consolidation.plan import Move
from zonal_ri.errors import KubernetesError
from zonal_ri.inventory.validation import validated
from zonal_ri.karpenter.apply import marks
from zonal_ri.karpenter.apply.planning import why_over_budget, workload_of
from zonal_ri.karpenter.apply.session import ChangedError, Session, StoppedError
from zonal_ri.karpenter.apply.view import View, without_marks
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.labels import DO_NOT_DISRUPT
from zonal_ri.kube.pods import Pod

# kube-scheduler learns of nodes and of pods by separate watches, so a taint is given a head start.
_TAINT_SECONDS = 0.5


class Drain:
    """`move` has been checked against `view`, and its new nodes are running."""

    def __init__(self, session: Session, move: Move, view: View, *, unattended: bool) -> None:
        self._unattended = unattended
        self._session = session
        self._move = move
        self._view = view
        self._pods_for: dict[str, list[Pod]] = defaultdict(list)  # by destination
        for pod in view.cluster.pods:
            if pod.key in move.pods:
                self._pods_for[move.pods[pod.key]].append(pod)
        self._seen = {pod.metadata.uid for pod in view.cluster.objects["Pod"]}  # none is a replacement

    def run(self) -> None:
        session = self._session
        for node in self._move.remove:
            session.mark(node, marks.draining)
        for node in self._pods_for:
            session.mark(node, marks.held)
        rivals = self._rivals()
        for node in rivals:
            session.mark(node, marks.avoided)

        for destination, pods in self._pods_for.items():
            session.mark(destination, marks.untainted)
            session.sleep(_TAINT_SECONDS)
            self._steer(pods, destination)
            session.mark(destination, marks.avoided)

        # A node that we launched stays held to the end of the run, because a later move may need its room.
        launched = {claim.node_name for claim in self._view.node_claims if claim.marked_by_apply}
        for node in rivals:
            session.mark(node, marks.untainted if node in launched else marks.unmarked)
        session.wait(self._remove_old_nodes)
        session.wait(self._old_node_left)
        session.progress(f"  removed {', '.join(self._move.remove)}")

    def _rivals(self) -> list[str]:
        """The nodes on which one of the pods could land. A full node needs no taint."""
        cluster = self._view.cluster
        sizes = {frozenset(pod.requests.items()): pod for pods in self._pods_for.values() for pod in pods}
        return [
            node
            for node in cluster.nodes
            if node not in self._move.remove
            and (node in self._pods_for or any(_has_room(cluster, node, [pod]) for pod in sizes.values()))
        ]

    def _steer(self, pods: list[Pod], destination: str) -> None:
        """Returns once each pod's replacement is bound, and is ready if the pod was."""
        to_evict = list(pods)
        evicted: list[Pod] = []

        def step() -> str | None:
            # Our own evictions use a PodDisruptionBudget up, so that is left to the Eviction API.
            cluster = without_marks(self._session.state.cluster()).replacing("PodDisruptionBudget", [], [])
            bound = {pod.metadata.uid for pod in cluster.pods}
            to_evict[:] = [pod for pod in to_evict if pod.metadata.uid in bound]  # some may have ended
            if to_evict and (held_up := self._evict(to_evict, evicted, destination, cluster)):
                return held_up
            replacements = self._replacements(evicted, cluster)
            for pod in evicted:
                if pod.key not in replacements:
                    return f"pod {pod.key} to be replaced on a node"
            for pod in evicted:
                replacement = replacements[pod.key]
                if pod.ready and not replacement.ready:
                    return f"pod {replacement.key} to be ready"
            self._arrived(replacements.values(), destination)
            return None

        self._session.wait(step)

    def _evict(
        self, to_evict: list[Pod], evicted: list[Pod], destination: str, cluster: Cluster
    ) -> str | None:
        """Moves each pod that may go now from `to_evict` to `evicted`. Returns what holds up the rest."""
        self._require_unblocked(cluster, {pod.node_name for pod in to_evict})
        node = cluster.nodes.get(destination)
        if node is None or node.leaving or not node.ready or node.spec.unschedulable:
            raise ChangedError(f"node {destination} no longer takes pods")
        if over := why_over_budget(self._move, cluster, self._session.clock()):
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
                raise StoppedError(f"other pods have taken the room for pod {pod.key} on node {destination}")
            if refusal := self._evict_one(pod, cluster):
                held_up = held_up or refusal
                continue
            to_evict.remove(pod)
            evicted.append(pod)
            on_the_way.append(pod)
        return held_up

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
        if latest is None or marks.annotations_of(latest).get(DO_NOT_DISRUPT) != protection:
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
        cluster = without_marks(self._session.state.before_emptying(self._move.remove, "Node", "NodePool"))
        old = [
            name for name in self._move.remove if name in cluster.nodes and not cluster.nodes[name].leaving
        ]
        for name in old:
            for pod in cluster.pods_on[name]:
                if pod.owner("DaemonSet") or pod.owner("Node"):
                    continue
                if pod.metadata.deletion_timestamp:
                    return f"pod {pod.key} to end"
                raise ChangedError(f"pod {pod.key} is new on node {name}")
        self._require_unblocked(cluster, old)
        if over := why_over_budget(self._move, cluster, self._session.clock()):
            return f"other disruptions to end: {over}"
        for claim in self._view.node_claims:
            if claim.node_name in old:
                self._session.require_lease()
                marks.delete_node_claim(self._session.kube, claim.name)
        return None

    def _old_node_left(self) -> str | None:
        """Until it has gone, it uses the budget up, and is paid for."""
        for name in self._move.remove:
            if self._session.kube.get("Node", name):
                return f"Karpenter to remove node {name}"
        return None

    def _require_unblocked(self, cluster: Cluster, nodes: Iterable[str]) -> None:
        blockers = find_blockers(cluster, self._session.clock(), unattended=self._unattended).nodes
        for name in sorted(nodes):
            if name in blockers:
                raise ChangedError(f"node {name} must stay: {blockers[name]}")


def _has_room(cluster: Cluster, node: str, arriving: list[Pod]) -> bool:
    """As in the plan, a pod that is ending takes no room."""
    wanted = Counter[str]()
    for pod in arriving:
        wanted.update(pod.requests)
    taken = Counter[str]()
    for pod in cluster.pods_on[node]:
        if not pod.metadata.deletion_timestamp:
            taken.update(pod.requests)
    allocatable = cluster.nodes[node].status.allocatable
    return all(taken[each] + amount <= allocatable.get(each, 0) for each, amount in wanted.items() if amount)
