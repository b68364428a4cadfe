"""Karpenter's NodePools, NodeClaims and NodeOverlays."""

from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AfterValidator, AliasPath, Field, ValidationError, model_validator

from zonal_ri.errors import InputError
from zonal_ri.inputs.documents.limits import Timestamp, without_nan
from zonal_ri.inventory.validation import Time
from zonal_ri.kube import labels
from zonal_ri.kube.kubelet import Kubelet, KubeletSettings
from zonal_ri.kube.ours import APPLY_PREFIX, REFILL
from zonal_ri.kube.quantities import CPU, MEMORY, PODS, STORAGE
from zonal_ri.kube.requirements import Requirement, Requirements
from zonal_ri.kube.schema import (
    Condition,
    Empty,
    Expressions,
    Labelled,
    Model,
    Object,
    Quantities,
    Taint,
    Text,
    Texts,
)

# Where Karpenter v1.0 keeps the kubelet block of a NodePool or NodeClaim that was written as v1beta1.
_CONVERTED_KUBELET = "compatibility.karpenter.sh/v1beta1-kubelet-conversion"


class NodeClassRef(Model):
    kind: str = "EC2NodeClass"
    name: Text


class _Resources(Model):
    requests: Quantities


class _NodeSpec(Model):
    requirements: Expressions
    node_class_ref: NodeClassRef | None = None
    resources: _Resources = Empty
    taints: list[Taint] = []
    startup_taints: list[Taint] = []
    termination_grace_period: Text | None = None  # after which Karpenter evicts even a protected pod
    kubelet: Kubelet | None = None  # only in v1beta1


def _own_kubelet(owner: Object, spec: _NodeSpec) -> KubeletSettings | None:
    kubelet = spec.kubelet
    converted = owner.metadata.annotations.get(_CONVERTED_KUBELET, "null")
    if kubelet is None and converted not in ("", "null"):
        try:
            kubelet = Kubelet.model_validate_json(converted)
        except ValidationError:
            raise InputError(f"the annotation {_CONVERTED_KUBELET} is not kubelet settings in JSON") from None
    return kubelet.resolve("kubelet") if kubelet else None


def _hash(owner: Object) -> tuple[str | None, str | None]:
    """Karpenter's hash of the NodePool's template, and the version of its hashing."""
    annotations = owner.metadata.annotations
    return annotations.get(labels.HASH), annotations.get(labels.HASH_VERSION)


class _TemplateMetadata(Model):
    labels: Texts
    annotations: Texts


class _Template(Model):
    metadata: _TemplateMetadata = Empty
    spec: _NodeSpec


class Budget(Model):
    nodes: Text = Field("10%", pattern=r"^(100%|[0-9]{1,2}%|[0-9]{1,9})$")
    reasons: list[str] | None = None
    schedule: str | None = None
    duration: str | None = None


class _Disruption(Model):
    consolidation_policy: str = "WhenEmptyOrUnderutilized"
    consolidate_after: Text = "0s"
    budgets: list[Budget] = Field(default_factory=lambda: [Budget()])


class _NodePoolSpec(Model):
    template: _Template
    disruption: _Disruption = Empty
    limits: Quantities
    weight: int = Field(0, ge=0, le=100)
    replicas: int | None = None


class _NodePoolStatus(Model):
    resources: Quantities  # of its nodes. Only files give these
    conditions: list[Condition] = []


class NodePool(Object):
    api_version: str = "karpenter.sh/v1"
    spec: _NodePoolSpec
    status: _NodePoolStatus = Empty
    # The spec as it was written, unknown fields included, for the NodePools that we generate from it.
    raw_spec: Annotated[dict[str, Any], AfterValidator(without_nan)] = Field(
        validation_alias=AliasPath("spec")
    )

    @model_validator(mode="after")
    def _check_kubelet(self) -> Self:
        _own_kubelet(self, self.spec.template.spec)
        return self

    @cached_property
    def kubelet(self) -> KubeletSettings | None:
        """Before v1, these were set here, and not in the node class."""
        return _own_kubelet(self, self.spec.template.spec)

    @property
    def hash(self) -> tuple[str | None, str | None]:
        return _hash(self)

    @property
    def static(self) -> bool:
        """Whether it keeps a fixed number of nodes, whatever pods are pending."""
        return self.spec.replicas is not None

    @property
    def ready(self) -> bool:
        """One with no such condition, as when it is read from Git, is taken to be."""
        return all(each.status == "True" for each in self.status.conditions if each.type == "Ready")

    @cached_property
    def node_labels(self) -> dict[str, str]:
        return self.spec.template.metadata.labels | {labels.NODEPOOL: self.name}

    @cached_property
    def added_labels(self) -> dict[str, str]:
        """Those that Karpenter or Auto Mode has put on each of its nodes once it is in service."""
        added = {labels.REGISTERED: "true", labels.INITIALIZED: "true"}
        ref = self.spec.template.spec.node_class_ref
        if ref and ref.kind in labels.NODE_CLASS_BY_KIND:
            added[labels.NODE_CLASS_BY_KIND[ref.kind]] = ref.name
        if ref and ref.kind == "NodeClass":
            added[labels.COMPUTE_TYPE] = "auto"
        return added

    @cached_property
    def requirements(self) -> Requirements:
        return self.spec.template.spec.requirements & Requirements.from_labels(self.node_labels)


class _DatedCondition(Condition):
    last_transition_time: Time | None = None


class _NodeClaimStatus(Model):
    node_name: Text = ""
    last_pod_event_time: Timestamp | None = None
    provider_id: str = Field("", alias="providerID")
    capacity: Quantities
    conditions: list[_DatedCondition] = []


class NodeClaim(Labelled):
    spec: _NodeSpec
    status: _NodeClaimStatus = Empty

    @model_validator(mode="after")
    def _check_kubelet(self) -> Self:
        _own_kubelet(self, self.spec)
        return self

    @property
    def kubelet(self) -> KubeletSettings | None:
        """Before v1, each NodeClaim had a copy of its NodePool's."""
        return _own_kubelet(self, self.spec)

    @property
    def created_at(self) -> datetime | None:
        return self.metadata.creation_timestamp

    @property
    def node_name(self) -> str | None:
        return self.status.node_name or None

    @property
    def instance_type(self) -> str | None:
        """None until it has launched."""
        return self.labels.get(labels.INSTANCE_TYPE)

    @property
    def requests(self) -> dict[str, int]:
        return self.spec.resources.requests

    @property
    def capacity(self) -> dict[str, int]:
        """Empty until it has launched."""
        return self.status.capacity

    @property
    def last_pod_event(self) -> datetime | None:
        return self.status.last_pod_event_time

    @property
    def launched(self) -> bool:
        return bool(self.status.provider_id) or "Launched" in self._true_since

    @property
    def registered(self) -> bool:
        return "Registered" in self._true_since

    @property
    def initialized(self) -> bool:
        return "Initialized" in self._true_since

    @property
    def starting(self) -> bool:
        return not (self.initialized or "Ready" in self._true_since)

    @property
    def drifted(self) -> bool:
        return "Drifted" in self._true_since

    @property
    def drifted_at(self) -> datetime | None:
        return self._true_since.get("Drifted")

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def being_replaced(self) -> bool:
        """Whether Karpenter has begun to disrupt it, and is waiting for its replacement to start."""
        return "DisruptionReason" in self._true_since and not self.deleting

    @property
    def leaving(self) -> bool:
        return self.being_replaced or self.deleting

    @cached_property
    def _true_since(self) -> dict[str, datetime | None]:
        """By the type of each condition that holds."""
        holding = [each for each in self.status.conditions if each.status == "True"]
        return {each.type: each.last_transition_time for each in holding}

    @property
    def hash(self) -> tuple[str | None, str | None]:
        return _hash(self)

    @property
    def marked_by_refill(self) -> bool:
        return REFILL in self.metadata.annotations

    @property
    def marked_by_apply(self) -> bool:
        return any(key.startswith(APPLY_PREFIX) for key in self.metadata.annotations)

    @cached_property
    def nodepool(self) -> str | None:
        """Its NodePool's name: from its label, or else its requirements, or else its owner."""
        return self.metadata.labels.get(labels.NODEPOOL) or self._required_nodepool or self.owner("NodePool")

    @property
    def _required_nodepool(self) -> str | None:
        required = self.spec.requirements.get(labels.NODEPOOL)
        if required is None or required.only is None or len(required.only) != 1:
            return None
        (name,) = required.only
        return name


class _OverlaySpec(Model):
    requirements: Expressions
    price: str | None = Field(None, pattern=r"^[0-9]{1,18}(\.[0-9]+)?$", coerce_numbers_to_str=True)
    price_adjustment: str | None = Field(None, pattern=r"^[+-][0-9]{0,18}\.?[0-9]+%?$")
    capacity: Quantities
    weight: int = Field(0, ge=0, le=10_000)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.price is not None and self.price_adjustment is not None:
            raise InputError("set price or priceAdjustment, not both")
        if standard := self.capacity.keys() & {CPU, MEMORY, PODS, STORAGE}:
            raise InputError(f"capacity takes extended resources, not {min(standard)}")
        return self


class NodeOverlay(Object):
    spec: _OverlaySpec

    @property
    def scoped(self) -> bool:
        """Whether it requires a NodePool's name or a custom label, and so may skip some NodePools."""
        return bool(self._scope)

    def applies_to(self, node_labels: Mapping[str, str]) -> bool:
        """Whether it is for the NodePool whose nodes get these labels."""
        return all(wanted.admits(node_labels.get(wanted.key)) for wanted in self._scope)

    @cached_property
    def _scope(self) -> list[Requirement]:
        """The requirements that select NodePools. The others select instance types and offerings."""
        return [wanted for key, wanted in self.spec.requirements.items() if labels.is_custom(key)]
