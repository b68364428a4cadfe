"""A pod's manifest, and what Kubernetes derives from it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from zonal_ri.consolidation.checker import fields
from zonal_ri.consolidation.checker.fields import Raw, amounts, find, items, number, text, texts
from zonal_ri.consolidation.checker.labels import (
    Expression,
    Selector,
    about_nodes,
    equalities,
    label_selector,
    matches,
    normalized,
)
from zonal_ri.kube.quantities import ONE

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
EVERY_ADDRESS = "0.0.0.0"


class HostPort(NamedTuple):
    address: str
    protocol: str
    port: int


class AffinityTerm(NamedTuple):
    """A required term of pod affinity or anti-affinity."""

    topology_key: str
    namespaces: frozenset[str] | None  # None for all
    selector: Selector | None

    def selects(self, pod: "Pod") -> bool:
        if self.namespaces is not None and pod.namespace not in self.namespaces:
            return False
        return self.selector is not None and matches(self.selector, pod.labels)


class SpreadConstraint(NamedTuple):
    counts: AffinityTerm  # the topology key, and the pods that are counted
    max_skew: int
    min_domains: int
    honors_affinity: bool
    honors_taints: bool
    node_rules: str  # equal for two constraints only if they count the same nodes

    @property
    def topology_key(self) -> str:
        return self.counts.topology_key


@dataclass(eq=False)
class Pod:
    manifest: Raw
    preferences_bind: bool = False  # as they do when Karpenter chooses its node

    @cached_property
    def namespace(self) -> str:
        return fields.namespace_of(self.manifest)

    @cached_property
    def key(self) -> str:
        return f"{self.namespace}/{fields.name_of(self.manifest)}"

    @cached_property
    def labels(self) -> dict[str, str]:
        return texts(self.manifest, "metadata", "labels")

    @property
    def spec(self) -> Raw:
        return find(self.manifest, "spec") or {}

    @property
    def owner_kinds(self) -> set[str]:
        return {text(owner, "kind") for owner in items(self.manifest, "metadata", "ownerReferences")}

    @property
    def terminal(self) -> bool:
        return text(self.manifest, "status", "phase") in ("Succeeded", "Failed")

    @property
    def terminating(self) -> bool:
        return fields.is_being_deleted(self.manifest)

    @property
    def reschedulable(self) -> bool:
        """Karpenter's IsReschedulable: whether it needs a place once its node has gone."""
        if self.owner_kinds & {"DaemonSet", "Node"}:
            return False
        # A StatefulSet makes the replacement only after the old pod has ended.
        return not self.terminating or "StatefulSet" in self.owner_kinds

    @property
    def unready(self) -> bool:
        return text(self._condition("Ready"), "status").lower() == "false"

    @cached_property
    def requests(self) -> Counter[str]:
        """What its replacement may ask for: the larger of its spec and its status, container by container."""
        return self._total(lambda container: _container_requests(container) | self._granted_to(container))

    @property
    def held(self) -> Counter[str]:
        """What it takes of the node that it is on. A resize that can never happen takes nothing."""
        if text(self._condition("PodResizePending"), "reason") != "Infeasible":
            return self.requests
        return self._total(lambda container: self._granted_to(container) or _container_requests(container))

    def _condition(self, kind: str) -> Raw:
        conditions = items(self.manifest, "status", "conditions")
        return next((condition for condition in conditions if text(condition, "type") == kind), {})

    def _granted_to(self, container: Raw) -> Counter[str]:
        for field in ("containerStatuses", "initContainerStatuses"):
            for status in items(self.manifest, "status", field):
                if text(status, "name") == text(container, "name"):
                    return _granted(status)
        return Counter()

    def _total(self, requests_of: Callable[[Raw], Counter[str]]) -> Counter[str]:
        """Kubernetes' PodRequests, and one of the node's `pods`."""
        sidecars = Counter[str]()
        while_starting = Counter[str]()
        for container in items(self.spec, "initContainers"):
            if _is_sidecar(container):
                sidecars += requests_of(container)
            else:
                # It runs alone, but for the sidecars listed before it. `|` keeps the larger amounts.
                while_starting |= sidecars + requests_of(container)

        while_running = sidecars.copy()
        for container in items(self.spec, "containers"):
            while_running += requests_of(container)

        total = while_starting | while_running
        for resource, amount in amounts(self.spec, "resources", "requests").items():
            total[resource] = amount
        total.update(amounts(self.spec, "overhead"))
        total["pods"] = ONE
        return total | _granted(find(self.manifest, "status") or {})

    @cached_property
    def host_ports(self) -> list[HostPort]:
        """Those of the containers that keep running."""
        sidecars = list(filter(_is_sidecar, items(self.spec, "initContainers")))
        found = []
        for container in sidecars + items(self.spec, "containers"):
            for port in items(container, "ports"):
                on_host = number(port, "hostPort")
                if not on_host and fields.flag(self.spec, "hostNetwork"):
                    on_host = number(port, "containerPort")
                if on_host:
                    address = text(port, "hostIP") or EVERY_ADDRESS
                    found.append(HostPort(address, text(port, "protocol") or "TCP", on_host))
        return found

    @property
    def node_selector(self) -> Selector:
        return about_nodes(equalities(self.spec, "nodeSelector"))

    @property
    def node_selector_terms(self) -> list[dict[str, Any]] | None:
        """None if it has no required node affinity."""
        required = find(self.spec, "affinity", "nodeAffinity", REQUIRED)
        terms = None if required is None else items(required, "nodeSelectorTerms")
        if not (preferred := self._preferred("nodeAffinity")):
            return terms
        heaviest = max(preferred, key=lambda each: number(each, "weight"))
        wanted = items(heaviest, "preference", "matchExpressions")
        return [
            term | {"matchExpressions": items(term, "matchExpressions") + wanted}
            for term in ([{}] if terms is None else terms)
        ]

    @cached_property
    def affinity_terms(self) -> list[AffinityTerm]:
        return self._terms("podAffinity")

    @cached_property
    def anti_affinity_terms(self) -> list[AffinityTerm]:
        return self._terms("podAntiAffinity")

    def _terms(self, kind: str) -> list[AffinityTerm]:
        preferred = [find(each, "podAffinityTerm") for each in self._preferred(kind)]
        return [self._term(raw) for raw in items(self.spec, "affinity", kind, REQUIRED) + preferred]

    def _preferred(self, kind: str) -> list[Raw]:
        return items(self.spec, "affinity", kind, PREFERRED) if self.preferences_bind else []

    @cached_property
    def spread_constraints(self) -> list[SpreadConstraint]:
        """The hard ones."""
        constraints = items(self.spec, "topologySpreadConstraints")
        hard = [
            raw
            for raw in constraints
            if self.preferences_bind or text(raw, "whenUnsatisfiable") != "ScheduleAnyway"
        ]
        return [self._spread(raw, [text(each, "topologyKey") for each in hard]) for raw in hard]

    def _spread(self, raw: Raw, all_keys: list[str]) -> SpreadConstraint:
        key = normalized(text(raw, "topologyKey"))
        honors_affinity = text(raw, "nodeAffinityPolicy") != "Ignore"
        honors_taints = text(raw, "nodeTaintsPolicy") == "Honor"
        affinity = (self.node_selector, self.node_selector_terms) if honors_affinity else None
        tolerations = items(self.spec, "tolerations") if honors_taints else None
        return SpreadConstraint(
            # The plugin counts no pod for an empty selector.
            counts=AffinityTerm(key, frozenset([self.namespace]), self._selector(raw) or None),
            max_skew=number(raw, "maxSkew") or 1,
            min_domains=number(raw, "minDomains") or 1,
            honors_affinity=honors_affinity,
            honors_taints=honors_taints,
            node_rules=repr((all_keys, affinity, tolerations)),
        )

    def _selector(self, raw: Raw) -> Selector | None:
        selector = label_selector(find(raw, "labelSelector"))
        if selector is None:
            return None
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
            for key in items(raw, field):
                if key in self.labels:
                    selector += (Expression(key, operator, (self.labels[key],)),)
        return selector

    def _term(self, raw: Raw) -> AffinityTerm:
        namespaces: frozenset[str] | None = frozenset(items(raw, "namespaces") or [self.namespace])
        if find(raw, "namespaceSelector") is not None:
            # Namespaces are not among the objects that we read, so any of them may match.
            namespaces = None
        topology_key = normalized(text(raw, "topologyKey"))
        return AffinityTerm(topology_key, namespaces, self._selector(raw))


def _is_sidecar(init_container: Raw) -> bool:
    return text(init_container, "restartPolicy") == "Always"


def _granted(status: Raw) -> Counter[str]:
    return Counter(amounts(status, "allocatedResources")) | Counter(amounts(status, "resources", "requests"))


def _container_requests(container: Raw) -> Counter[str]:
    """The API server copies a limit to a request that is missing."""
    return Counter(amounts(container, "resources", "limits") | amounts(container, "resources", "requests"))
