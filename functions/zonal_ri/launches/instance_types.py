"""An instance type's labels and resources, derived from EC2's data as Karpenter derives them."""

import math
import re

from zonal_ri.catalog.hardware import Device, Hardware
from zonal_ri.kube.labels import ARCH, AWS, INSTANCE_TYPE
from zonal_ri.kube.node_classes import NodeClass
from zonal_ri.kube.quantities import CPU, GIB, MEMORY, MIB, ONE, PODS, STORAGE, Resources

_GPUS = {"NVIDIA": "nvidia.com/gpu", "AMD": "amd.com/gpu", "Habana": "habana.ai/gaudi"}
_NEURON = "aws.amazon.com/neuron"
_NEURON_CORE = "aws.amazon.com/neuroncore"
ACCELERATORS = frozenset({*_GPUS.values(), _NEURON, _NEURON_CORE})

_ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64"}
# The category and the generation: "m" and "7" in m7i, "u" and "1" in u-6tb1.
_FAMILY = re.compile(r"([a-z]+)(?:-[0-9]+tb)?([0-9]+)")
_VM_OVERHEAD = 0.075  # the share of memory that the OS never sees
_GRAVITON_OVERHEAD_MIB = 64
_DEFAULT_MAX_PODS = 110
# The share of each band of millicores that the kubelet keeps.
_CPU_BANDS = ((0, 1000, 0.06), (1000, 2000, 0.01), (2000, 4000, 0.005), (4000, math.inf, 0.0025))


def type_labels(hardware: Hardware) -> dict[str, str]:
    """The labels that depend on the type alone."""
    family, _, size = hardware.name.partition(".")
    family_parts = _FAMILY.match(family)
    processor = hardware.processor
    network = hardware.network
    gbps = sum(card.baseline_bandwidth_in_gbps for card in network.network_cards)
    facts: dict[str, object] = {
        "family": family,
        "size": size,
        "category": family_parts[1] if family_parts else None,
        "generation": family_parts[2] if family_parts else None,
        "capability-flex": "-flex" in family,
        "cpu": hardware.vcpus,
        "memory": hardware.memory_mib,
        "hypervisor": hardware.hypervisor,
        "cpu-manufacturer": processor.manufacturer,
        "cpu-sustained-clock-speed-mhz": round(processor.sustained_clock_speed_in_ghz * 1000),
        "ebs-bandwidth": hardware.ebs.mbps if hardware.ebs.ebs_optimized_support == "default" else None,
        "network-bandwidth": round(gbps * 1000) or None,
        "local-nvme": hardware.store.gigabytes if hardware.store.nvme_support != "unsupported" else None,
        "encryption-in-transit-supported": network.encryption_in_transit_supported,
        "gpu-memory": hardware.gpus[0].memory_mib if len(hardware.gpus) == 1 else None,
        **_device_facts("gpu", hardware.gpus),
        **_device_facts("accelerator", hardware.neurons or hardware.inference),
    }
    labels = {f"{AWS}instance-{name}": value for name, value in facts.items()} | {
        INSTANCE_TYPE: hardware.name,
        ARCH: architecture(hardware),
        f"{AWS}nitro-sandbox": hardware.nitro_enclaves_support == "supported",
    }
    return {key: str(value).lower().replace(" ", "-") for key, value in labels.items() if value is not None}


def architecture(hardware: Hardware) -> str | None:
    """None for Macs, which Karpenter cannot launch."""
    for name in hardware.processor.supported_architectures:
        if name in _ARCHITECTURES:
            return _ARCHITECTURES[name]
    return None


def _device_facts(kind: str, devices: list[Device]) -> dict[str, object]:
    if len(devices) != 1:
        return {}
    device = devices[0]
    return {
        f"{kind}-name": device.name,
        f"{kind}-manufacturer": device.manufacturer,
        f"{kind}-count": device.count,
    }


def capacity(hardware: Hardware, node_class: NodeClass) -> Resources:
    """The node's whole resources, which are what a NodePool's limits count."""
    counts = {
        CPU: hardware.vcpus,
        PODS: _pods(hardware, node_class),
        _NEURON: sum(device.count for device in hardware.neurons),
        _NEURON_CORE: sum(device.count * device.cores for device in hardware.neurons[:1]),
        "vpc.amazonaws.com/efa": _efa_interfaces(hardware, node_class),
    }
    for gpu in hardware.gpus:
        if resource := _GPUS.get(gpu.manufacturer):
            counts[resource] = counts.get(resource, 0) + gpu.count
    if node_class.family.windows_build:
        counts["vpc.amazonaws.com/PrivateIPv4Address"] = hardware.network.addresses_per_interface - 1
    amounts = {resource: count * ONE for resource, count in counts.items() if count}
    amounts[MEMORY] = _memory(hardware)
    amounts[STORAGE] = _ephemeral_storage(hardware, node_class)
    return amounts


def allocatable(hardware: Hardware, node_class: NodeClass, total: Resources) -> Resources:
    """What is left of the capacity, `total`, for pods."""
    kube_reserved = _kube_reserved(hardware, node_class, total)
    eviction_thresholds = _eviction_thresholds(node_class, total)
    left = {}
    for resource, amount in total.items():
        reserved = kube_reserved.get(resource, 0) + node_class.system_reserved.get(resource, 0)
        left[resource] = max(0, amount - reserved - eviction_thresholds.get(resource, 0))
    return left


def _efa_interfaces(hardware: Hardware, node_class: NodeClass) -> int:
    if node_class.network_interfaces:
        return sum(interface.efa_only for interface in node_class.network_interfaces)
    return hardware.network.efa_interfaces


def _memory(hardware: Hardware) -> int:
    mebibytes = hardware.memory_mib
    if hardware.processor.supported_architectures[:1] == ["arm64"]:
        mebibytes -= _GRAVITON_OVERHEAD_MIB
    return (mebibytes - math.ceil(mebibytes * _VM_OVERHEAD)) * MIB


def _ephemeral_storage(hardware: Hardware, node_class: NodeClass) -> int:
    if node_class.raid0 and hardware.store.gigabytes:
        return hardware.store.gigabytes * 10**9 * ONE
    return node_class.disk or node_class.family.disk


def _kube_reserved(hardware: Hardware, node_class: NodeClass, total: Resources) -> Resources:
    pods = total.get(PODS, 0) // ONE
    if node_class.family.reserves_for_eni_pods:
        pods = _eni_pods_under(hardware, node_class)
    millicores = 0
    for start, end, share in _CPU_BANDS:
        in_band = max(0, min(total[CPU], end) - start)
        millicores += int(in_band * share)
    return {CPU: millicores, MEMORY: (11 * pods + 255) * MIB, STORAGE: GIB, **node_class.kube_reserved}


def _eviction_thresholds(node_class: NodeClass, total: Resources) -> Resources:
    levels = {
        MEMORY: node_class.eviction_hard.get("memory.available", 100 * MIB),
        STORAGE: node_class.eviction_hard.get("nodefs.available", 10.0),
    }
    thresholds = {}
    for resource, level in levels.items():
        if isinstance(level, float):  # a percentage
            thresholds[resource] = math.ceil(total[resource] / ONE / 100 * level) * ONE
        else:
            thresholds[resource] = level
    return thresholds


def _pods(hardware: Hardware, node_class: NodeClass) -> int:
    pods = _DEFAULT_MAX_PODS if node_class.family.windows_build else _eni_pods_under(hardware, node_class)
    if node_class.max_pods is not None:
        pods = node_class.max_pods
    if node_class.auto_mode:
        pods = min(pods, _DEFAULT_MAX_PODS)
    if node_class.pods_per_core and node_class.family.honours_pods_per_core:
        pods = min(pods, node_class.pods_per_core * hardware.vcpus)
    return pods


def _eni_pods_under(hardware: Hardware, node_class: NodeClass) -> int:
    """An EFA-only interface takes a place on the first card, and has no IP addresses."""
    on_first_card = [each for each in node_class.network_interfaces if each.network_card_index == 0]
    return eni_pods(hardware, sum(each.efa_only for each in on_first_card))


def eni_pods(hardware: Hardware, reserved_interfaces: int = 0) -> int:
    """A pod for each secondary IP address, and two that use the host's network."""
    interfaces = hardware.network.default_card_interfaces - reserved_interfaces
    if reserved_interfaces and interfaces <= 0:
        return 0
    return interfaces * (hardware.network.addresses_per_interface - 1) + 2
