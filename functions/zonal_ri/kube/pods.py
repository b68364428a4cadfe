"""Pods, DaemonSets and PodDisruptionBudgets."""

from collections import Counter
from functools import cached_property
from typing import Annotated

from pydantic import AliasPath, BeforeValidator, Field

from zonal_ri.inputs.documents.limits import Timestamp
from zonal_ri.kube.pod_spec import PodSpec, Resources, Selector
from zonal_ri.kube.schema import (
    Condition,
    Empty,
    Labelled,
    Model,
    Object,
    Quantities,
    Text,
    Texts,
    shared_empty,
)


class _Granted(Model):
    """What the kubelet has set aside for a container or a pod, and what it has put into effect."""

    allocated_resources: Quantities
    resources: Resources = shared_empty(Resources)

    @property
    def granted(self) -> Counter[str]:
        return Counter(self.allocated_resources) | Counter(self.resources.requests)


class _ContainerStatus(_Granted):
    name: Text = ""


class _PodStatus(_Granted):
    phase: str = "Running"
    conditions: list[Condition] = []
    container_statuses: list[_ContainerStatus] = []
    init_container_statuses: list[_ContainerStatus] = []

    @cached_property
    def by_container(self) -> dict[str, Counter[str]]:
        """What each is granted, where the status says."""
        statuses = self.container_statuses + self.init_container_statuses
        return {status.name: granted for status in statuses if (granted := status.granted)}


class Pod(Labelled):
    spec: PodSpec
    status: _PodStatus = Empty
    # These are kept out of the spec and the status, which replicas can then share.
    node_name: Annotated[str, BeforeValidator(lambda name: name or "")] = Field(
        "", validation_alias=AliasPath("spec", "nodeName")
    )
    start_time: Timestamp | None = Field(None, validation_alias=AliasPath("status", "startTime"))

    @cached_property
    def key(self) -> str:
        return f"{self.metadata.namespace}/{self.name}"

    @cached_property
    def requests(self) -> dict[str, int]:
        """The room that it needs on another node. During a resize, it could come back at either size."""
        known = self.spec.requests_by_status
        status, requests = known.get(id(self.status), (None, {}))
        if status is not self.status:
            requests = self._requests()
            known[id(self.status)] = (self.status, requests)
        return requests

    def _requests(self) -> dict[str, int]:
        granted = self.status.by_container
        if not granted and not self.status.granted:
            return self.spec.requests()
        larger = {}
        for container in self.spec.containers + self.spec.init_containers:
            larger[container.name] = container.requests | granted.get(container.name, Counter())
        return dict(Counter(self.spec.resized(larger).requests()) | self.status.granted)

    @property
    def holds(self) -> dict[str, int]:
        """The room that kube-scheduler counts on its node, which leaves out a resize that was refused."""
        if any(
            each.type == "PodResizePending" and each.reason == "Infeasible" for each in self.status.conditions
        ):
            return dict(Counter(self.spec.resized(self.status.by_container).requests()) | self.status.granted)
        return self.requests

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def ready(self) -> bool:
        return any(each.type == "Ready" and each.status == "True" for each in self.status.conditions)

    @property
    def unready(self) -> bool:
        return any(each.type == "Ready" and each.status.lower() == "false" for each in self.status.conditions)

    @cached_property
    def reschedulable(self) -> bool:
        """Whether the pod needs room on another node if its own is removed."""
        if self.owner("DaemonSet") or self.owner("Node"):  # a static pod's owner is its Node
            return False
        if self.metadata.deletion_timestamp:
            # Other controllers have replaced a terminating pod already. A StatefulSet waits until it is gone.
            return bool(self.owner("StatefulSet"))
        return True


class _TemplateMetadata(Model):
    labels: Texts


class _PodTemplate(Model):
    metadata: _TemplateMetadata = Empty
    spec: PodSpec = Empty


class _DaemonSetSpec(Model):
    template: _PodTemplate


class _DaemonSetStatus(Model):
    number_ready: int = 0


class DaemonSet(Object):
    spec: _DaemonSetSpec


class CountedDaemonSet(DaemonSet):
    """With its status, whose every change would otherwise make `sync` pair its NodePools again."""

    status: _DaemonSetStatus = Empty


class _BudgetSpec(Model):
    selector: Selector | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class _BudgetStatus(Model):
    disruptions_allowed: int = 0
    current_healthy: int = 0


class PodBudget(Object):
    """A PodDisruptionBudget."""

    spec: _BudgetSpec = Empty
    status: _BudgetStatus = Empty
