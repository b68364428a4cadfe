"""A cluster's nodes, pods, DaemonSets, budgets and volumes, as they were read. No rule is applied here."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import NamedTuple, Self

from zonal_ri.accounting.pools import PoolKey
from zonal_ri.collector import collector_paused
from zonal_ri.errors import InputError
from zonal_ri.inputs.documents import exports
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.inventory.validation import Document
from zonal_ri.kube import labels
from zonal_ri.kube.listing import Gap, find_gap
from zonal_ri.kube.manifests import ByKind, Manifests, read_manifests
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.objects import MODELS, Unreadable
from zonal_ri.kube.pod_spec import PodSpec, PodTerm, SpreadConstraint
from zonal_ri.kube.pods import CountedDaemonSet, DaemonSet, Pod, PodBudget
from zonal_ri.kube.requirements import Requirement, Requirements
from zonal_ri.kube.schema import Object, read
from zonal_ri.kube.volumes import STORAGE_KINDS, Storage

KINDS = tuple(kind for kind in exports.KINDS if kind != "NodeClaim")
_WORKLOAD_MODELS = {kind: MODELS[kind] for kind in ("Pod", "PodDisruptionBudget", *STORAGE_KINDS)}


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


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Cluster:
    """Load one with `parse` or `from_files`. Its attributes are not public."""

    objects: ByKind
    # The same objects as Kubernetes wrote them, for a reader that does not rely on our parsing.
    documents: Mapping[str, Sequence[Document]]
    files: Exports = field(default_factory=Exports)  # they may show Capacity Reservations and zonal shifts
    unreadable: Sequence[Unreadable] = ()  # these are in neither `objects` nor `documents`
    gap: Gap | None = None
    has_every_pod: bool = True  # False if only some nodes' pods were asked for
    preferences_bind: bool = False
    _selected: dict[PodSelector, list[Pod]] = field(default_factory=dict, init=False)

    @classmethod
    def parse(cls, documents: Iterable[Document]) -> Self:
        """From Kubernetes objects or lists, as dicts."""
        return cls.of(exports.of(documents), may_be_partial=True)

    @classmethod
    def from_files(cls, *paths: str | PathLike[str]) -> Self:
        return cls.exported(exports.load(map(str, paths)))

    @classmethod
    def exported(cls, found: Exports) -> Self:
        """From a user's files. Raises InputError if pods are likely to be missing from them."""
        cluster = cls.of(found, may_be_partial=True)
        if cluster.gap and cluster.gap.likely:
            raise InputError(cluster.gap.message)
        return cluster

    @classmethod
    @collector_paused()
    def of(cls, found: Exports, *, may_be_partial: bool = False) -> Self:
        """Raises InputError for any object that cannot be read. `may_be_partial` if we did not list them."""
        objects = dict(read_manifests(found))
        Manifests.of(objects, found)  # it checks the node classes
        if objects["Node"] and not found.has("Pod"):
            raise InputError(
                "nodes but no pods, so every node would look empty: add kubectl get pods -A -o json"
            )
        objects |= {kind: read(found, kind, model) for kind, model in _WORKLOAD_MODELS.items()}
        objects["DaemonSet"] = read(found, "DaemonSet", CountedDaemonSet)
        nodes = sorted(objects["Node"], key=lambda node: node.name)
        gap = find_gap(nodes, objects["Pod"], objects["DaemonSet"], objects["PodDisruptionBudget"])
        documents = {kind: found.parse(kind, lambda document: [document]) for kind in objects}
        return cls(objects=objects, documents=documents, files=found, gap=gap if may_be_partial else None)

    def replacing(self, kind: str, documents: Sequence[Document], objects: Sequence[Object]) -> Self:
        return replace(
            self, objects={**self.objects, kind: objects}, documents={**self.documents, kind: documents}
        )

    def as_karpenter_sees_it(self) -> Self:
        """Karpenter would sooner pay for a node that a pod prefers than fill a slot that it does not."""
        pods = [pod.but(spec=spec) if (spec := pod.spec.insisting) else pod for pod in self.objects["Pod"]]
        return replace(self, objects={**self.objects, "Pod": pods}, preferences_bind=True)

    @cached_property
    def manifests(self) -> Manifests:
        return Manifests.of(self.objects, self.files)

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return {node.name: node for node in sorted(self.objects["Node"], key=lambda node: node.name)}

    @cached_property
    def pods(self) -> list[Pod]:
        """Those that are on one of `nodes`, and have not finished."""
        bound = (pod for pod in self.objects["Pod"] if not pod.finished and pod.node_name in self.nodes)
        return sorted(bound, key=lambda pod: pod.key)

    @cached_property
    def unbound_pods(self) -> list[Pod]:
        """Those that are pending, or on a node that was not read."""
        return [pod for pod in self.objects["Pod"] if not pod.finished and pod.node_name not in self.nodes]

    @property
    def pending_pods(self) -> list[Pod]:
        return [pod for pod in self.unbound_pods if not pod.node_name]

    @cached_property
    def pods_on(self) -> dict[str, list[Pod]]:
        pods_on: dict[str, list[Pod]] = {name: [] for name in self.nodes}
        for pod in self.pods:
            pods_on[pod.node_name].append(pod)
        return pods_on

    @property
    def budgets(self) -> Sequence[PodBudget]:
        return self.objects["PodDisruptionBudget"]

    @cached_property
    def storage(self) -> Storage:
        return Storage(*(self.objects[kind] for kind in STORAGE_KINDS))

    @cached_property
    def daemons(self) -> list[PodTemplate]:
        return _daemons(self.pods, self.objects["DaemonSet"])

    @cached_property
    def reserved_ids(self) -> set[str]:
        """An open Capacity Reservation shows on the instance, and not on the node."""
        return {instance.id for instance in self.files.instances() if instance.capacity_reservation}

    @cached_property
    def unreadable_pod_on(self) -> dict[str, str]:
        """By node. We know neither whether such a node may be emptied, nor how much room it has."""
        return {each.node: each.name for each in self.unreadable if each.node}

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

    def pods_in(self, scope: PodSelector) -> list[Pod]:
        if scope not in self._selected:
            candidates = self._candidates(scope.selector)
            self._selected[scope] = [
                pod for pod in candidates if scope.covers(pod.metadata.namespace, pod.labels)
            ]
        return self._selected[scope]

    @cached_property
    def _by_label(self) -> dict[tuple[str, str], list[Pod]]:
        by_label = defaultdict(list)
        for pod in self.pods:
            for label in pod.labels.items():
                by_label[label].append(pod)
        return by_label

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
