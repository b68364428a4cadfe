"""A cluster's nodes, pods, DaemonSets, budgets and volumes, as they were read. No rule is applied here."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from os import PathLike
from typing import NamedTuple, Self

from zonal_ri.accounting.pools import PoolKey
from zonal_ri.collector import collector_paused
from zonal_ri.errors import InputError
from zonal_ri.inputs.documents import exports
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.inventory.validation import Document
from zonal_ri.kube import labels
from zonal_ri.kube.listing import find_gap
from zonal_ri.kube.manifests import Manifests
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.pod_spec import PodSpec, PodTerm, SpreadConstraint
from zonal_ri.kube.pods import CountedDaemonSet, DaemonSet, Pod, PodBudget
from zonal_ri.kube.requirements import Requirement, Requirements
from zonal_ri.kube.schema import read
from zonal_ri.kube.volumes import Storage

KINDS = tuple(kind for kind in exports.KINDS if kind != "NodeClaim")
_RAW_KINDS = (
    "Node",
    "Pod",
    "DaemonSet",
    "PodDisruptionBudget",
    "NodePool",
    "NodeClaim",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "CSINode",
)


class PodTemplate(NamedTuple):
    """A pod, or the pod that a DaemonSet would make."""

    namespace: str
    labels: Mapping[str, str]
    spec: PodSpec


class PodSelector(NamedTuple):
    """The pods that an affinity term or a budget is about."""

    namespaces: frozenset[str] | None  # None for all
    selector: Requirements

    @classmethod
    def of(cls, term: PodTerm, namespace: str, own_labels: Mapping[str, str] | None = None) -> "PodSelector":
        """We do not read Namespace objects, so a namespaceSelector is taken to match every namespace."""
        if term.label_selector is None:
            return cls(frozenset(), Requirements())
        named = None if term.namespace_selector else frozenset(term.namespaces or [namespace])
        same = _like_own("In", term.match_label_keys, own_labels or {})
        different = _like_own("NotIn", term.mismatch_label_keys, own_labels or {})
        return cls(named, term.label_selector.requirements & same & different)

    @classmethod
    def counted_by(
        cls, spread: SpreadConstraint, namespace: str, own_labels: Mapping[str, str]
    ) -> "PodSelector":
        """Unlike any other selector, an empty one counts no pod."""
        if spread.label_selector is not None:
            selector = spread.label_selector.requirements & _like_own(
                "In", spread.match_label_keys, own_labels
            )
            if selector:
                return cls(frozenset([namespace]), selector)
        return cls(frozenset(), Requirements())

    def covers(self, namespace: str, pod_labels: Mapping[str, str]) -> bool:
        return (self.namespaces is None or namespace in self.namespaces) and self.selector.matches(pod_labels)


def _like_own(operator: str, keys: Iterable[str], own_labels: Mapping[str, str]) -> Requirements:
    return Requirements(Requirement.of(key, operator, [own_labels[key]]) for key in keys if key in own_labels)


class Cluster:
    """Load one with `parse` or `from_files`. Its attributes are not public."""

    @classmethod
    def parse(cls, documents: Iterable[Document]) -> Self:
        """From Kubernetes objects or lists, as dicts."""
        return cls(exports.of(documents), may_be_partial=True)

    @classmethod
    def from_files(cls, *paths: str | PathLike[str]) -> Self:
        return cls.exported(exports.load(map(str, paths)))

    @classmethod
    def exported(cls, found: Exports) -> Self:
        """From a user's files. Raises InputError if pods are likely to be missing from them."""
        cluster = cls(found, may_be_partial=True)
        if cluster.gap and cluster.gap.likely:
            raise InputError(cluster.gap.message)
        return cluster

    @collector_paused()
    def __init__(self, found: Exports, *, may_be_partial: bool = False) -> None:
        """`may_be_partial` is for objects that we did not list ourselves."""
        self.manifests = Manifests.from_exports(found)
        # The objects as kubectl wrote them, by kind, for a reader that does not rely on our parsing.
        self.documents: dict[str, list[Document]] = {
            kind: found.parse(kind, lambda document: [document]) for kind in _RAW_KINDS
        }
        self.nodes = {node.name: node for node in sorted(self.manifests.nodes, key=lambda n: n.name)}
        if self.nodes and not found.has("Pod"):
            raise InputError(
                "nodes but no pods, so every node would look empty: add kubectl get pods -A -o json"
            )
        listed = read(found, "Pod", Pod)
        live = [pod for pod in listed if pod.status.phase not in ("Succeeded", "Failed")]
        bound = [pod for pod in live if pod.spec.node_name in self.nodes]
        self.pods = sorted(bound, key=lambda pod: pod.key)
        self.unbound_pods = len(live) - len(bound)
        self.budgets = read(found, "PodDisruptionBudget", PodBudget)
        self.storage = Storage(found)
        daemonsets = read(found, "DaemonSet", CountedDaemonSet)
        self.daemons = _daemons(self.pods, daemonsets)
        self.gap = find_gap(self.nodes.values(), listed, daemonsets, self.budgets) if may_be_partial else None
        # An open Capacity Reservation shows on the instance, and not on the node.
        self.reserved_ids = {instance.id for instance in found.instances() if instance.capacity_reservation}

        self.pods_on: dict[str, list[Pod]] = {name: [] for name in self.nodes}
        self._by_label: dict[tuple[str, str], list[Pod]] = defaultdict(list)
        for pod in self.pods:
            self.pods_on[pod.spec.node_name].append(pod)
            for label in pod.labels.items():
                self._by_label[label].append(pod)
        self.pods_in = cache(self._pods_in)

    def billing(self, node: Node) -> PoolKey:
        """The pool that the node would be in, were it On-Demand."""
        nodepool = self.manifests.nodepools.get(node.nodepool or "")
        ref = nodepool.spec.template.spec.node_class_ref if nodepool else None
        node_class = self.manifests.node_classes.get((ref.kind, ref.name)) if ref else None
        platform = node_class.platform if node_class else node.platform
        return PoolKey(node.zone, node.instance_type, platform, node.labels.get(labels.TENANCY, "default"))

    def in_auto_mode(self, node: Node) -> bool:
        nodepool = self.manifests.nodepools.get(node.nodepool or "")
        of_its_nodepool = nodepool.added_labels if nodepool else {}
        return "auto" in (node.labels.get(labels.COMPUTE_TYPE), of_its_nodepool.get(labels.COMPUTE_TYPE))

    def in_reservation(self, node: Node) -> bool:
        """Whether it runs in a Capacity Reservation."""
        labelled = node.labels.get(labels.CAPACITY_TYPE) == "reserved" or labels.RESERVATION_ID in node.labels
        return labelled or node.instance_id in self.reserved_ids

    def pods_in_all(self, scopes: Sequence[PodSelector]) -> list[Pod]:
        first, *rest = scopes
        return [
            pod
            for pod in self.pods_in(first)
            if all(scope.covers(pod.metadata.namespace, pod.labels) for scope in rest)
        ]

    def daemons_in_all(self, scopes: Sequence[PodSelector]) -> list[int]:
        """Positions in `daemons`."""
        return [
            position
            for position, daemon in enumerate(self.daemons)
            if all(scope.covers(daemon.namespace, daemon.labels) for scope in scopes)
        ]

    def _pods_in(self, scope: PodSelector) -> list[Pod]:
        candidates = self._candidates(scope.selector)
        return [pod for pod in candidates if scope.covers(pod.metadata.namespace, pod.labels)]

    def _candidates(self, selector: Requirements) -> list[Pod]:
        """The pods that could match. Most selectors name a label's value, which spares a scan of all pods."""
        for requirement in selector.values():
            if requirement.only and not requirement.may_be_absent:
                pods = []
                for value in requirement.only:
                    pods += self._by_label[requirement.key, value]
                return pods
        return self.pods


def _daemons(pods: Iterable[Pod], daemonsets: Iterable[DaemonSet]) -> list[PodTemplate]:
    """The pod of each DaemonSet. A running pod stands in for a DaemonSet that was not exported."""
    by_name = {}
    for pod in pods:
        if owner := pod.owner("DaemonSet"):
            namespace = pod.metadata.namespace
            by_name[namespace, owner] = PodTemplate(namespace, pod.labels, pod.spec)
    for daemonset in daemonsets:
        namespace = daemonset.metadata.namespace
        template = daemonset.spec.template
        by_name[namespace, daemonset.name] = PodTemplate(namespace, template.metadata.labels, template.spec)
    return list(by_name.values())
