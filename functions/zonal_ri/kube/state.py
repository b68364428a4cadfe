"""The one view of a live cluster, which `sync`, refill and `consolidate --apply` all read."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from threading import Event
from typing import TYPE_CHECKING

from zonal_ri.errors import InputError
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.labels import DO_NOT_DISRUPT
from zonal_ri.kube.mirror import Copy, Mirror
from zonal_ri.kube.nodepools import NodeClaim
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.objects import KARPENTER_KINDS, MODELS, Objects, Unreadable
from zonal_ri.kube.pods import Pod
from zonal_ri.last_result import LastResult

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube


class ClusterState:
    """Threads may share one. Until `watch` is called, each question lists the kinds that it needs.

    `objects` and `cluster` each return the same value until a field that we read changes.
    """

    def __init__(self, kube: "Kube") -> None:
        self.kube = kube
        self.mirrors = {kind: Mirror(kube, kind) for kind in MODELS}
        self._objects = LastResult[Objects]()
        self._shunning = LastResult[tuple[Pod, ...]]()
        self._cluster = LastResult[Cluster]()

    def watch(self, stop: Event) -> None:
        """Follow each kind from when it is first needed, instead of listing it every time."""
        for mirror in self.mirrors.values():
            mirror.watch(stop)

    def objects(self, kinds: Iterable[str] = KARPENTER_KINDS) -> Objects:
        """It never waits for the pods, so it has those that shun a NodePool only once `cluster` has run."""
        generations = self._refresh(kinds)
        pods = self._shunning.of(self.mirrors["Pod"].generation, self._shunning_pods)

        def make() -> Objects:
            found = (copy.parsed for kind in generations for copy in self.mirrors[kind].copies())
            return replace(Objects.of(found), pods=pods)

        return self._objects.of((generations, pods), make)

    def node_claims_seen(self) -> list[NodeClaim]:
        """It makes no request."""
        return _node_claims(self.mirrors["NodeClaim"].copies())

    def node_claims_afresh(self, *, readable_only: bool = False) -> list[NodeClaim]:
        """Raises InputError if one cannot be read, unless `readable_only`."""
        copies = self.mirrors["NodeClaim"].afresh()
        for copy in copies:
            if isinstance(copy.parsed, Unreadable) and not readable_only:
                raise InputError(f"the cluster: {copy.parsed.reason}")
        return _node_claims(copies)

    def cluster(self) -> Cluster:
        return self._cluster.of(self._refresh(MODELS), lambda: self._cluster_with({}))

    def cluster_afresh(self) -> Cluster:
        """For a decision that must see our own last writes."""
        return self._cluster_with({kind: mirror.afresh() for kind, mirror in self.mirrors.items()})

    def before_emptying(self, nodes: Iterable[str], *kinds: str) -> Cluster:
        """Only these nodes' pods. A watch can stall, so they, budgets and `kinds` are read afresh."""
        fresh = {kind: self.mirrors[kind].afresh() for kind in ("PodDisruptionBudget", *kinds)}
        self._refresh(MODELS.keys() - {"Pod", *fresh})
        fresh["Pod"] = [copy for node in nodes for copy in self.pods_on(node)]
        return replace(self._cluster_with(fresh), has_every_pod=False)

    def pods_on(self, node: str) -> list[Copy]:
        """As the API server has them now."""
        return list(map(self.mirrors["Pod"].copy_of, self.kube.pods_on(node)))

    def has_work(self, node: str) -> bool:
        """As the API server has it now. A pod that cannot be read may be work."""
        return any(not isinstance(copy.parsed, Pod) or _is_work(copy.parsed) for copy in self.pods_on(node))

    def nodes(self, *, afresh: bool = False) -> list[Node]:
        mirror = self.mirrors["Node"]
        if not afresh:
            mirror.refresh()
        copies = mirror.afresh() if afresh else mirror.copies()
        return [copy.parsed for copy in copies if isinstance(copy.parsed, Node)]

    def node_of(self, claim: NodeClaim, *, afresh: bool) -> str | None:
        """A Node can take pods a moment before its NodeClaim names it, so the instance is matched too."""
        if claim.node_name or not claim.status.provider_id:
            return claim.node_name
        nodes = self.nodes(afresh=afresh)
        return next((node.name for node in nodes if node.spec.provider_id == claim.status.provider_id), None)

    def _refresh(self, kinds: Iterable[str]) -> dict[str, int]:
        """Returns each kind's generation."""
        generations = {}
        for kind in kinds:
            self.mirrors[kind].refresh()
            generations[kind] = self.mirrors[kind].generation
        return generations

    def _shunning_pods(self) -> tuple[Pod, ...]:
        parsed = (copy.parsed for copy in self.mirrors["Pod"].copies())
        return tuple(pod for pod in parsed if isinstance(pod, Pod) and pod.spec.shunned_nodepools)

    def _cluster_with(self, fresh: Mapping[str, list[Copy]]) -> Cluster:
        objects, documents = {}, {}
        unreadable: list[Unreadable] = []
        for kind, mirror in self.mirrors.items():
            copies = fresh[kind] if kind in fresh else mirror.copies()
            readable = [copy for copy in copies if not isinstance(copy.parsed, Unreadable)]
            objects[kind] = [copy.parsed for copy in readable]
            documents[kind] = [copy.document for copy in readable]
            if kind != "PodTemplate":  # it matters only to a buffer that names it, which then says so
                unreadable += [copy.parsed for copy in copies if isinstance(copy.parsed, Unreadable)]
        return Cluster(objects=objects, documents=documents, unreadable=unreadable)


def _node_claims(copies: Iterable[Copy]) -> list[NodeClaim]:
    return [copy.parsed for copy in copies if isinstance(copy.parsed, NodeClaim)]


def _is_work(pod: Pod) -> bool:
    comes_with_the_node = pod.owner("DaemonSet") or pod.owner("Node")
    return not pod.finished and (not comes_with_the_node or DO_NOT_DISRUPT in pod.metadata.annotations)
