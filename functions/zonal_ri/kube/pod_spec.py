"""What a pod asks of a node."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, OnErrorOmit

from zonal_ri.kube.labels import NODEPOOL
from zonal_ri.kube.quantities import ONE, PODS
from zonal_ri.kube.requirements import Requirements
from zonal_ri.kube.schema import Empty, Expressions, Model, Quantities, Taint, Text, Texts, shared_empty

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Selector(Model):
    match_labels: Texts
    match_expressions: Expressions

    @cached_property
    def requirements(self) -> Requirements:
        return self.match_expressions & Requirements.from_labels(self.match_labels)


class Toleration(Model):
    key: str = ""
    operator: str = "Equal"
    value: Text = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        """Whether the pod can stay on a node with this taint indefinitely.

        A NoExecute taint that is tolerated for `tolerationSeconds` evicts the pod in the end, so it does
        not count as tolerated.
        """
        if taint.effect == "NoExecute" and self.toleration_seconds is not None:
            return False
        return self.matches(taint)

    def matches(self, taint: Taint) -> bool:
        if self.key and self.key != taint.key:
            return False
        if self.effect and self.effect != taint.effect:
            return False
        if self.operator == "Exists":
            return True
        return self.operator == "Equal" and self.value == taint.value


class _Port(Model):
    container_port: int = Field(0, ge=0, le=65535)
    host_port: int = Field(0, ge=0, le=65535)
    protocol: str = "TCP"


class Resources(Model):
    requests: Quantities
    limits: Quantities


class _Container(Model):
    name: Text = ""
    resources: Resources = Empty
    ports: list[_Port] = []
    restart_policy: str = ""

    @property
    def requests(self) -> Counter[str]:
        """A resource that has a limit and no request is requested at its limit."""
        return Counter(self.resources.limits | self.resources.requests)


class _NodeTerm(Model):
    match_expressions: Expressions
    match_fields: list[Any] = []


class NodeTerms(Model):
    node_selector_terms: list[_NodeTerm] = []


class _NodePreference(Model):
    weight: int = 0
    preference: _NodeTerm = Empty


class _NodeAffinity(Model):
    required: NodeTerms | None = Field(None, alias=_REQUIRED)
    # kube-scheduler overlooks a preference that makes no sense, so one must not make its pod unreadable.
    preferred: list[OnErrorOmit[_NodePreference]] = Field([], alias=_PREFERRED)

    def insisting(self) -> Self:
        """Karpenter tries the heaviest preference first, and stops there if some NodePool can meet it."""
        if not self.preferred:
            return self
        wanted = max(self.preferred, key=lambda each: each.weight).preference.match_expressions
        terms = self.required.node_selector_terms if self.required else [_NodeTerm.model_validate({})]
        narrowed = [term.but(match_expressions=term.match_expressions & wanted) for term in terms]
        return self.but(required=NodeTerms.model_construct(node_selector_terms=narrowed), preferred=[])


class PodTerm(Model):
    """One term of a pod affinity or anti-affinity."""

    topology_key: str
    label_selector: Selector | None = None
    namespaces: list[str] = []
    namespace_selector: Selector | None = None
    match_label_keys: list[str] = []
    mismatch_label_keys: list[str] = []


class _WeightedTerm(Model):
    pod_affinity_term: PodTerm


class _PodAffinity(Model):
    required: list[PodTerm] = Field([], alias=_REQUIRED)
    preferred: list[_WeightedTerm] = Field([], alias=_PREFERRED)

    def insisting(self) -> Self:
        preferred = [each.pod_affinity_term for each in self.preferred]
        return self.but(required=self.required + preferred, preferred=[]) if preferred else self


class _Affinity(Model):
    node_affinity: _NodeAffinity = Empty
    pod_affinity: _PodAffinity = Empty
    pod_anti_affinity: _PodAffinity = Empty


class SpreadConstraint(Model):
    topology_key: str
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: Selector | None = None
    match_label_keys: list[str] = []
    max_skew: int = Field(1, ge=1, lt=2**31)
    min_domains: int = Field(1, ge=1, lt=2**31)
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"


class _ClaimSource(Model):
    claim_name: Text = ""


class _EbsSource(Model):
    volume_id: Text = Field("", alias="volumeID")


class _Volume(Model):
    name: Text = ""
    persistent_volume_claim: _ClaimSource | None = None
    ephemeral: dict[str, Any] | None = None
    aws_elastic_block_store: _EbsSource | None = None


class PodSpec(Model):
    containers: list[_Container] = []
    init_containers: list[_Container] = []
    resources: Resources = shared_empty(Resources)
    overhead: Quantities
    host_network: bool = False
    node_selector: Texts
    affinity: _Affinity = shared_empty(_Affinity)
    tolerations: list[Toleration] = []
    topology_spread_constraints: list[SpreadConstraint] = []
    volumes: list[_Volume] = []
    scheduler_name: str = "default-scheduler"
    resource_claims: list[Any] = []
    restart_policy: str = "Always"
    # Kubernetes' own gang scheduling has had both names.
    workload_ref: dict[str, Any] | None = None
    scheduling_group: dict[str, Any] | None = None

    def requests(self) -> dict[str, int]:
        """The pod's effective requests, as kube-scheduler sums them."""
        # Init containers run one at a time, but a sidecar keeps running beside whatever starts after it.
        sidecars = Counter[str]()
        startup_peak = Counter[str]()
        for container in self.init_containers:
            startup_peak |= sidecars + container.requests  # `|` keeps the larger amount of each resource
            if container.restart_policy == "Always":
                sidecars += container.requests

        needed = sidecars
        for container in self.containers:
            needed.update(container.requests)
        if startup_peak:
            needed |= startup_peak
        for resource, amount in self.resources.requests.items():
            needed[resource] = amount  # a pod-level request replaces that of the containers
        needed.update(self.overhead)
        return {resource: amount for resource, amount in needed.items() if amount} | {PODS: ONE}

    @cached_property
    def requests_by_status(self) -> dict[int, tuple[object, dict[str, int]]]:
        """Replicas share a spec and a status, so `Pod` keeps their requests here, and sums them once."""
        return {}

    def resized(self, requests: Mapping[str, Mapping[str, int]]) -> "PodSpec":
        """A copy in which the containers that are named have these requests instead."""

        def resize(container: _Container) -> _Container:
            if container.name not in requests:
                return container
            resources = Resources.model_construct(requests=dict(requests[container.name]), limits={})
            return container.model_copy(update={"resources": resources})

        return self.but(
            containers=list(map(resize, self.containers)),
            init_containers=list(map(resize, self.init_containers)),
        )

    @cached_property
    def insisting(self) -> "PodSpec | None":
        """With its preferences as requirements, as Karpenter first tries it. None if it has none."""
        prefers = any(rules.preferred for _, rules in self.affinity)
        if not prefers and self.hard_spreads == self.topology_spread_constraints:
            return None
        affinity = self.affinity.but(**{name: rules.insisting() for name, rules in self.affinity})
        spreads = [each.but(when_unsatisfiable="DoNotSchedule") for each in self.topology_spread_constraints]
        return self.but(affinity=affinity, topology_spread_constraints=spreads)

    def host_ports(self) -> frozenset[tuple[str, int]]:
        """The protocol and number of each port that the pod binds on its node.

        `hostIP` is ignored. That may report a conflict where there is none, but never hides one.
        """
        bound = set()
        for container in self.containers + self.init_containers:
            for port in container.ports:
                if port.host_port:
                    bound.add((port.protocol, port.host_port))
                elif self.host_network and port.container_port:
                    bound.add((port.protocol, port.container_port))
        return frozenset(bound)

    @cached_property
    def node_terms(self) -> tuple[Requirements, ...]:
        """The node selector combined with each required node affinity term. A node must match one."""
        selector = Requirements.from_labels(self.node_selector)
        affinity = self.affinity.node_affinity.required
        if affinity is None:
            return (selector,)
        return tuple(
            selector & term.match_expressions
            for term in affinity.node_selector_terms
            if term.match_expressions or term.match_fields  # an empty term matches no node
        )

    @cached_property
    def shunned_nodepools(self) -> frozenset[str]:
        """The NodePools that it rules out by name, with NotIn."""
        return frozenset[str]().union(*(term[NODEPOOL].never for term in self.node_terms if NODEPOOL in term))

    @property
    def hard_spreads(self) -> list[SpreadConstraint]:
        return [
            each for each in self.topology_spread_constraints if each.when_unsatisfiable != "ScheduleAnyway"
        ]

    def tolerates(self, taints: tuple[Taint, ...]) -> bool:
        return all(self._tolerates_one(taint) for taint in taints if taint.repels)

    def _tolerates_one(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)

    def selects(self, node_labels: Mapping[str, str]) -> bool:
        """Whether its node selector and required node affinity allow a node with these labels."""
        return any(term.matches(node_labels) for term in self.node_terms)
