"""The instance types that a node class's own settings rule out, whatever its NodePool allows."""

from zonal_ri.catalog.hardware import Hardware
from zonal_ri.kube.node_classes import NodeClass

_TOO_SMALL_FOR_AUTO_MODE = (".nano", ".micro", ".small")


def why_incompatible(hardware: Hardware, node_class: NodeClass) -> str | None:
    """The reason is the rest of a sentence whose subject is the node class."""
    name = hardware.name
    if node_class.family_name == "al2023" and name.startswith("a1."):
        return f"runs Amazon Linux 2023, which does not support {name}"
    if node_class.auto_mode and (hardware.vcpus == 1 or name.endswith(_TOO_SMALL_FOR_AUTO_MODE)):
        return f"is Auto Mode's, which launches nothing as small as {name}"
    if node_class.nested_virtualization and "nested-virtualization" not in hardware.processor.features:
        return f"enables nested virtualization, which {name} lacks"
    if node_class.connection_tracking and hardware.hypervisor != "nitro":
        return f"sets connectionTracking, and {name} has no Nitro hypervisor"
    if (strategy := node_class.placement_strategy) and strategy not in hardware.placement_strategies:
        return f"selects a {strategy} placement group, which {name} cannot join"
    if node_class.network_interfaces and not _takes_the_interfaces(hardware, node_class):
        return f"lists networkInterfaces that {name} cannot attach"
    return None


def _takes_the_interfaces(hardware: Hardware, node_class: NodeClass) -> bool:
    network = hardware.network
    interfaces = node_class.network_interfaces
    if network.ena_support == "unsupported":
        return False
    if sum(interface.efa_only for interface in interfaces) > network.efa_interfaces:
        return False
    devices = {card.network_card_index: card.maximum_network_interfaces for card in network.network_cards}
    return all(each.device_index < devices.get(each.network_card_index, 0) for each in interfaces)
