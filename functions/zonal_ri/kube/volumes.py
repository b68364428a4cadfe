"""PersistentVolumes, their claims and CSINodes: where a pod's volumes can go, and how many a node takes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import Field

from zonal_ri.kube.labels import REGION, ZONE
from zonal_ri.kube.pod_spec import NodeTerms
from zonal_ri.kube.pods import Pod
from zonal_ri.kube.requirements import Requirement, Requirements
from zonal_ri.kube.schema import Empty, Labelled, Model, Object, Text

STORAGE_KINDS = ("PersistentVolume", "PersistentVolumeClaim", "CSINode")

EBS = "ebs.csi.aws.com"
EBS_DRIVERS = (EBS, "ebs.csi.eks.amazonaws.com")  # the second is EKS Auto Mode's


class _Csi(Model):
    driver: str


class _VolumeAffinity(Model):
    required: NodeTerms | None = None


class _VolumeSpec(Model):
    access_modes: list[str] = []
    csi: _Csi | None = None
    aws_elastic_block_store: dict[str, Any] | None = None
    node_affinity: _VolumeAffinity = Empty


class PersistentVolume(Labelled):
    spec: _VolumeSpec = Empty

    @property
    def driver(self) -> str | None:
        if self.spec.aws_elastic_block_store is not None:  # Kubernetes hands these to the CSI driver
            return EBS
        return self.spec.csi.driver if self.spec.csi else None

    @property
    def for_one_node(self) -> bool:
        modes = self.spec.access_modes
        return bool(modes) and all(mode.startswith("ReadWriteOnce") for mode in modes)

    @cached_property
    def node_terms(self) -> tuple[Requirements, ...]:
        """A node must match one of them to reach the volume."""
        # An older volume has its zones in a label, with "__" between them.
        labelled = Requirements(
            Requirement.of(key, "In", self.labels[key].split("__"))
            for key in (ZONE, REGION)
            if key in self.labels
        )
        required = self.spec.node_affinity.required
        if required is None:
            return (labelled,)
        return tuple(
            labelled & term.match_expressions
            for term in required.node_selector_terms
            if term.match_expressions and not term.match_fields
        )


class _ClaimSpec(Model):
    volume_name: Text = ""


class PersistentVolumeClaim(Object):
    spec: _ClaimSpec = Empty


class _Allocatable(Model):
    count: int | None = Field(None, ge=0, le=2**31)


class _Driver(Model):
    name: str
    allocatable: _Allocatable = Empty


class _CsiNodeSpec(Model):
    drivers: list[_Driver] = []


class CsiNode(Object):
    spec: _CsiNodeSpec = Empty


class Volume(NamedTuple):
    """A volume that a pod mounts, and that lives outside the pod."""

    name: str
    driver: str | None = None
    node_terms: tuple[Requirements, ...] = (Requirements(),)
    known: bool = True  # False if its claim or its PersistentVolume was not given
    for_one_node: bool = False  # whether only one node can mount it at a time

    @property
    def zone_is_unstated(self) -> bool:
        """Whether it may be tied to its present zone, though nothing that we read says so."""
        return not self.known or (self.driver in EBS_DRIVERS and not any(self.node_terms))


class Storage:
    def __init__(
        self,
        volumes: Iterable[PersistentVolume],
        claims: Iterable[PersistentVolumeClaim],
        nodes: Iterable[CsiNode],
    ) -> None:
        by_name = {volume.name: volume for volume in volumes}
        self._bound = {
            (claim.metadata.namespace, claim.name): by_name.get(claim.spec.volume_name) for claim in claims
        }
        # By driver and then by node, the most volumes that can be attached. None is no limit.
        self.attach_limits: dict[str, dict[str, int | None]] = {}
        for node in nodes:
            for driver in node.spec.drivers:
                self.attach_limits.setdefault(driver.name, {})[node.name] = driver.allocatable.count

    def volumes_of(self, pod: Pod) -> Iterator[Volume]:
        for mounted in pod.spec.volumes:
            if mounted.persistent_volume_claim:
                yield self._claimed(pod.metadata.namespace, mounted.persistent_volume_claim.claim_name)
            elif mounted.ephemeral is not None:
                yield self._claimed(pod.metadata.namespace, f"{pod.name}-{mounted.name}")
            elif mounted.aws_elastic_block_store:
                yield Volume(mounted.aws_elastic_block_store.volume_id, EBS)

    def node_terms(self, pod: Pod) -> tuple[Requirements, ...]:
        """The pod's own terms, narrowed to the nodes that can reach all its volumes."""
        terms = pod.spec.node_terms
        for volume in self.volumes_of(pod):
            terms = tuple(dict.fromkeys(term & reach for term in terms for reach in volume.node_terms))
        return terms

    def attached(self, pods: Iterable[Pod]) -> dict[str, set[str]]:
        """The pods' volumes, by driver. One that several pods share is attached once."""
        by_driver = defaultdict(set)
        for pod in pods:
            for volume in self.volumes_of(pod):
                if volume.driver:
                    by_driver[volume.driver].add(volume.name)
        return by_driver

    def _claimed(self, namespace: str, claim: str) -> Volume:
        if volume := self._bound.get((namespace, claim)):
            return Volume(volume.name, volume.driver, volume.node_terms, for_one_node=volume.for_one_node)
        likely_driver = next((driver for driver in EBS_DRIVERS if driver in self.attach_limits), None)
        return Volume(f"{namespace}/{claim}", likely_driver, known=False)
