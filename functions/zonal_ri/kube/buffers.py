"""CapacityBuffers: room that Karpenter keeps free for pods that do not exist yet."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pydantic import AliasPath, Field

from zonal_ri.errors import InputError
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.inventory.validation import Document, validated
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


class _CapacityBuffer(Object):
    template: str | None = Field(None, validation_alias=AliasPath("spec", "podTemplateRef", "name"))
    workload: Owner | None = Field(None, validation_alias=AliasPath("spec", "scalableRef"))
    status: _Status = Empty


class _PodTemplate(Object):
    pod: PodSpec = Field(validation_alias=AliasPath("template", "spec"))


def active_buffers(found: Exports) -> list[Buffer]:
    """Those that Karpenter acts on. With its feature gate off, none has a status."""
    pods = dict(found.parse("PodTemplate", _pod_of))
    buffers = {}
    for each in found.parse("CapacityBuffer", _if_active):
        namespace = each.metadata.namespace
        pod = pods.get((namespace, each.template or ""))
        buffers[namespace, each.name] = Buffer(namespace, each.name, each.status.replicas, pod, each.workload)
    return list(buffers.values())


def _if_active(document: Document) -> Iterator[_CapacityBuffer]:
    buffer = validated(_CapacityBuffer, document, "CapacityBuffer")
    conditions = buffer.status.conditions
    ready = any(each.type == "ReadyForProvisioning" and each.status == "True" for each in conditions)
    if ready and buffer.status.replicas > 0:
        yield buffer


def _pod_of(document: Document) -> Iterator[tuple[tuple[str, str], PodSpec]]:
    # A template that cannot be read matters only to a buffer that names it, which then says so.
    with suppress(InputError):
        template = validated(_PodTemplate, document, "PodTemplate")
        yield (template.metadata.namespace, template.name), template.pod
