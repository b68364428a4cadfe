"""Kubernetes nodes, and what their labels, taints and conditions say about them."""

from pydantic import Field

from zonal_ri.accounting.platforms import LINUX, WINDOWS
from zonal_ri.accounting.pools import ON_DEMAND, SPOT
from zonal_ri.kube import labels
from zonal_ri.kube.ours import APPLY_PREFIX, KEEP_CLEAR
from zonal_ri.kube.schema import Condition, Empty, Labelled, Model, Quantities, Taint

DISRUPTED = Taint(key="karpenter.sh/disrupted", effect="NoSchedule")
CORDONED = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


class _NodeSpec(Model):
    provider_id: str = Field("", alias="providerID")
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class _Image(Model):
    names: list[str] = []


class _NodeStatus(Model):
    images: list[_Image] = []
    allocatable: Quantities
    capacity: Quantities
    conditions: list[Condition] = []


class Node(Labelled):
    spec: _NodeSpec = Empty
    status: _NodeStatus = Empty

    @property
    def nodepool(self) -> str | None:
        return self.labels.get(labels.NODEPOOL)

    @property
    def instance_type(self) -> str:
        return self.labels.get(labels.INSTANCE_TYPE, "")

    @property
    def instance_id(self) -> str:
        return self.spec.provider_id.rpartition("/")[2]

    @property
    def is_ec2(self) -> bool:
        """Whether it has an EC2 instance type, such as m5.large. A Fargate or on-premises node has none."""
        return "." in self.instance_type

    @property
    def zone(self) -> str:
        return self.labels.get(labels.ZONE, "")

    @property
    def capacity_type(self) -> str:
        """Spot or On-Demand, as it is billed. An instance in a Capacity Reservation is On-Demand."""
        named = self.labels.get(labels.CAPACITY_TYPE) or self.labels.get("eks.amazonaws.com/capacityType", "")
        return SPOT if named.lower() == SPOT else ON_DEMAND

    @property
    def platform(self) -> str:
        return WINDOWS if self.labels.get(labels.OS) == "windows" else LINUX

    @property
    def leaving(self) -> bool:
        """Whether Karpenter is disrupting it, or it is being deleted."""
        draining = any(taint.key == DISRUPTED.key for taint in self.spec.taints)
        return draining or self.metadata.deletion_timestamp is not None

    @property
    def marked_by_apply(self) -> bool:
        keys = [*self.metadata.annotations, *(taint.key for taint in self.spec.taints)]
        return any(key.startswith(APPLY_PREFIX) for key in keys)

    @property
    def kept_clear(self) -> str | None:
        """Why we steer new pods away from it, if we do."""
        return next((taint.value for taint in self.spec.taints if taint.key == KEEP_CLEAR), None)

    @property
    def ready(self) -> bool:
        """False while Karpenter is still initializing it, or if its Ready condition is not True."""
        if "karpenter.sh/registered" in self.labels and "karpenter.sh/initialized" not in self.labels:
            return False
        conditions = self.status.conditions
        return all(condition.status == "True" for condition in conditions if condition.type == "Ready")
