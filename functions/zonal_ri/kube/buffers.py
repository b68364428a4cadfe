"""CapacityBuffers: room that Karpenter keeps free for pods that do not exist yet."""

from collections.abc import Iterable
from typing import NamedTuple

from pydantic import AliasPath, Field

from zonal_ri.kube.pod_spec import PodSpec
from zonal_ri.kube.schema import Condition, Empty, Model, Object, Owner


class Buffer(NamedTuple):
    namespace: str
    name: str
    replicas: int
    pod: PodSpec | None  # from its PodTemplate, if it has one that was read
    workload: Owner | None  # the Deployment or the like whose pods it copies


class _Status(Model):
    replicas: int = 0
    conditions: list[Condition] = []


class CapacityBuffer(Object):
    template: str | None = Field(None, validation_alias=AliasPath("spec", "podTemplateRef", "name"))
    workload: Owner | None = Field(None, validation_alias=AliasPath("spec", "scalableRef"))
    status: _Status = Empty


class BufferTemplate(Object):
    pod: PodSpec = Field(validation_alias=AliasPath("template", "spec"))


def active_buffers(buffers: Iterable[CapacityBuffer], templates: Iterable[BufferTemplate]) -> list[Buffer]:
    """Those that Karpenter acts on. With its feature gate off, none has a status."""
    pods = {(each.metadata.namespace, each.name): each.pod for each in templates}
    active = {}
    for buffer in filter(_is_active, buffers):
        namespace = buffer.metadata.namespace
        pod = pods.get((namespace, buffer.template or ""))
        active[namespace, buffer.name] = Buffer(
            namespace, buffer.name, buffer.status.replicas, pod, buffer.workload
        )
    return list(active.values())


def _is_active(buffer: CapacityBuffer) -> bool:
    conditions = buffer.status.conditions
    ready = any(each.type == "ReadyForProvisioning" and each.status == "True" for each in conditions)
    return ready and buffer.status.replicas > 0
