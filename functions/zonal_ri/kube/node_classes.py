"""What a node class decides about a node: its AMIs, OS, zones, disk and kubelet settings."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from pydantic import Field

from zonal_ri.accounting.platforms import LINUX, PRICED_PLATFORMS, WINDOWS
from zonal_ri.errors import InputError
from zonal_ri.kube.kubelet import Kubelet, KubeletSettings
from zonal_ri.kube.quantities import GIB
from zonal_ri.kube.requirements import Requirements
from zonal_ri.kube.schema import Condition, Empty, Expressions, Model, Object, Quantity

PLATFORM_ANNOTATION = "zonal-ri/platform"
STRATEGY_ANNOTATION = "zonal-ri/placement-strategy"
# Karpenter keeps it current on a node class, and copies it to each node at launch.
HASH_ANNOTATION = "karpenter.k8s.aws/ec2nodeclass-hash"

_STRATEGIES = ("cluster", "partition", "spread")
_KUBELET_SETTING = re.compile(r"(?i)max-?pods|(kube|system)-?reserved|eviction-?hard")


class Family(NamedTuple):
    """The defaults of an AMI family."""

    disk_device: str | None = "/dev/xvda"  # the volume that holds pods' ephemeral storage; None if unknown
    disk: int = 20 * GIB
    windows_build: str | None = None
    honours_pods_per_core: bool = True
    reserves_for_eni_pods: bool = True  # kube-reserved follows the ENI pod limit, whatever maxPods is


def _windows(build: str) -> Family:
    return Family(disk_device="/dev/sda1", disk=50 * GIB, windows_build=build, reserves_for_eni_pods=False)


FAMILIES = {
    "al2": Family(),
    "al2023": Family(),
    "custom": Family(disk_device=None),
    "bottlerocket": Family(disk_device="/dev/xvdb", honours_pods_per_core=False, reserves_for_eni_pods=False),
    "windows2019": _windows("10.0.17763"),
    "windows2022": _windows("10.0.20348"),
    "windows2025": _windows("10.0.26100"),
}


class NetworkInterface(Model):
    network_card_index: int = 0
    device_index: int = 0
    interface_type: str = "interface"

    @property
    def efa_only(self) -> bool:
        return self.interface_type == "efa-only"


class PlacementGroupSelector(Model):
    id: str = ""  # empty if the group is selected by name


class SelectedReservation(Model):
    """A Capacity Reservation that Karpenter has found for a node class."""

    id: str
    zone: str = Field(alias="availabilityZone")
    instance_type: str
    reservation_type: str = "default"
    interruptible: bool = False
    state: str = "active"


@dataclass(frozen=True, kw_only=True, eq=False)
class NodeClass:
    """A node class's settings, ready to use. The defaults stand in when no node class was given."""

    name: str | None = None
    spec_hash: str | None = None
    auto_mode: bool = False
    ready: bool = True
    amis: tuple[Requirements, ...] = ()  # what each AMI requires of a node; empty if they are not known
    family: Family = FAMILIES["al2023"]
    family_name: str | None = None
    platform: str = LINUX
    zones: Mapping[str, str | None] | None = None  # zone name -> zone id; None allows every zone
    disk: int | None = None  # None for the family's default
    raid0: bool = False
    nested_virtualization: bool = False
    connection_tracking: bool = False
    network_interfaces: tuple[NetworkInterface, ...] = ()
    placement_group: PlacementGroupSelector | None = None
    placement_strategy: str | None = None  # the group's, if the user has said
    reservations: tuple[SelectedReservation, ...] = ()
    max_pods: int | None = None
    pods_per_core: int | None = None
    kube_reserved: Mapping[str, int] = field(default_factory=dict)
    system_reserved: Mapping[str, int] = field(default_factory=dict)
    eviction_hard: Mapping[str, int | float] = field(default_factory=dict)  # a float is a percentage
    warnings: tuple[str, ...] = ()

    def with_kubelet(self, kubelet: KubeletSettings, where: str) -> Self:
        """These settings replace all of its own. `where` names them in a warning."""
        ignored = [
            f"{where}.{name} is not a plain number, so its default is used" for name in kubelet.ignored
        ]
        return replace(
            self,
            max_pods=kubelet.max_pods,
            pods_per_core=kubelet.pods_per_core,
            kube_reserved=dict(kubelet.kube_reserved),
            system_reserved=dict(kubelet.system_reserved),
            eviction_hard=dict(kubelet.eviction_hard),
            warnings=(*self.warnings, *ignored),
        )


class _AmiSelectorTerm(Model):
    alias: str = ""


class _Ebs(Model):
    volume_size: Quantity | None = Field(None, le=2**62)


class _BlockDeviceMapping(Model):
    device_name: str = ""
    root_volume: bool = False
    ebs: _Ebs = Empty


class _Storage(Model):
    size: Quantity = Field(80 * GIB, le=2**62)


class _CpuOptions(Model):
    nested_virtualization: str = ""


class _Spec(Model):
    ami_family: str = ""
    ami_selector_terms: list[_AmiSelectorTerm] = []
    block_device_mappings: list[_BlockDeviceMapping] = []
    connection_tracking: dict[str, Any] | None = None
    cpu_options: _CpuOptions = Empty
    ephemeral_storage: _Storage = Empty
    instance_store_policy: str = ""
    kubelet: Kubelet = Empty
    network_interfaces: list[NetworkInterface] = []
    placement_group_selector: PlacementGroupSelector | None = None
    user_data: str = ""


class _Subnet(Model):
    zone: str
    zone_id: str | None = Field(None, alias="zoneID")


class _Ami(Model):
    requirements: Expressions


class _Status(Model):
    amis: list[_Ami] = []
    capacity_reservations: list[SelectedReservation] = []
    conditions: list[Condition] = []
    subnets: list[_Subnet] | None = None


class NodeClassObject(Object):
    """An EC2NodeClass, or Auto Mode's NodeClass."""

    spec: _Spec = Empty
    status: _Status = Empty

    @property
    def _auto_mode(self) -> bool:
        return self.kind == "NodeClass"

    def resolve(self) -> NodeClass:
        family_name = self._family_name()
        family = _family(family_name)
        node_class = NodeClass(
            name=self.name,
            spec_hash=self.metadata.annotations.get(HASH_ANNOTATION),
            auto_mode=self._auto_mode,
            ready=all(each.status == "True" for each in self.status.conditions if each.type == "Ready"),
            amis=tuple(ami.requirements for ami in self.status.amis),
            family=family,
            family_name=family_name,
            platform=self._platform(family),
            zones=self._zones(),
            disk=self._disk(family),
            raid0=self.spec.instance_store_policy == "RAID0",
            nested_virtualization=self.spec.cpu_options.nested_virtualization == "enabled",
            connection_tracking=self.spec.connection_tracking is not None,
            network_interfaces=tuple(self.spec.network_interfaces),
            placement_group=self.spec.placement_group_selector,
            placement_strategy=self._placement_strategy(),
            reservations=tuple(self.status.capacity_reservations),
            warnings=tuple(f"{self.kind} {self.name}: {warning}" for warning in self._warnings(family_name)),
        )
        where = f"{self.kind} {self.name}: spec.kubelet"
        return node_class.with_kubelet(self.spec.kubelet.resolve(where), where)

    def _family_name(self) -> str:
        if self._auto_mode:
            return "bottlerocket"
        if self.spec.ami_family:
            return self.spec.ami_family.lower()
        for term in self.spec.ami_selector_terms:
            if term.alias:  # such as al2023@latest
                return term.alias.partition("@")[0].lower()
        return "al2023"

    def _platform(self, family: Family) -> str:
        """The platform that EC2 bills its instances as, which decides the RIs that they can use."""
        default = WINDOWS if family.windows_build else LINUX
        platform = self.metadata.annotations.get(PLATFORM_ANNOTATION, default)
        if platform not in PRICED_PLATFORMS:
            known = "; ".join(sorted(PRICED_PLATFORMS))
            raise InputError(
                f"{self.kind} {self.name}: {PLATFORM_ANNOTATION}: {platform!r} is not one of {known}"
            )
        return platform

    def _placement_strategy(self) -> str | None:
        strategy = self.metadata.annotations.get(STRATEGY_ANNOTATION)
        if strategy not in (None, *_STRATEGIES):
            known = ", ".join(_STRATEGIES)
            raise InputError(
                f"{self.kind} {self.name}: {STRATEGY_ANNOTATION}: {strategy!r} is not one of {known}"
            )
        return strategy if self.spec.placement_group_selector else None

    def _zones(self) -> dict[str, str | None] | None:
        if self.status.subnets is None:
            return None
        return {subnet.zone: subnet.zone_id for subnet in self.status.subnets}

    def _disk(self, family: Family) -> int | None:
        """The size of the volume that holds pods' ephemeral storage, if the node class sets one."""
        if self._auto_mode:
            return self.spec.ephemeral_storage.size
        mappings = self.spec.block_device_mappings
        candidates = [mapping for mapping in mappings if mapping.root_volume]
        if family.disk_device:
            candidates += [mapping for mapping in mappings if mapping.device_name == family.disk_device]
        else:
            candidates += mappings[-1:]  # a custom AMI's device is unknown, so take the last one listed
        for mapping in candidates:
            if mapping.ebs.volume_size:
                return mapping.ebs.volume_size
        return None

    def _warnings(self, family_name: str) -> Iterator[str]:
        """The ways in which a real node may differ from what we work out."""
        if self.status.subnets is None:
            yield "it has no status.subnets, so every zone is allowed; export it from the cluster"
        if _KUBELET_SETTING.search(self.spec.user_data):
            yield "kubelet settings in spec.userData are ignored"
        if self._auto_mode:
            yield "Auto Mode does not publish what it reserves, so Bottlerocket's figures are used"
        unknown_ami = family_name == "custom" or family_name not in FAMILIES
        if unknown_ami and PLATFORM_ANNOTATION not in self.metadata.annotations:
            yield f"how its AMI is billed is a guess; say so with the annotation {PLATFORM_ANNOTATION}"


def _family(name: str) -> Family:
    """An unknown Windows family is taken for the newest that we know, and any other for a custom AMI."""
    if name in FAMILIES:
        return FAMILIES[name]
    if "windows" in name:
        return FAMILIES["windows2025"]
    return FAMILIES["custom"]
