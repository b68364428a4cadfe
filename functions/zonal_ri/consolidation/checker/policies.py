"""What docs/consolidation.md promises beyond the rules of Kubernetes and Karpenter."""

from zonal_ri.accounting.pools import SPOT
from zonal_ri.consolidation.checker import labels
from zonal_ri.consolidation.checker.fields import find, items, text, texts
from zonal_ri.consolidation.checker.labels import CAPACITY_TYPE, HOSTNAME, ZONE
from zonal_ri.consolidation.checker.nodes import Node
from zonal_ri.consolidation.checker.pods import REQUIRED, Pod
from zonal_ri.consolidation.checker.state import State
from zonal_ri.consolidation.checker.volumes import EBS_DRIVERS, Volume
from zonal_ri.consolidation.plan import Launch, Move
from zonal_ri.kube.quantities import ONE

# The search rounds each price to a millionth of a dollar.
_ROUNDING = 1e-6


# Why a node may not be removed.


def node_in_service(state: State, node: Node) -> str | None:
    if not node.ready:
        return "it is not ready"
    if node.cordoned:
        return "it is cordoned"
    return None


def capacity_reservation(state: State, node: Node) -> str | None:
    instance_id = text(node.manifest, "spec", "providerID").split("/")[-1]
    if (
        node.labels.get(CAPACITY_TYPE) == "reserved"
        or "karpenter.k8s.aws/capacity-reservation-id" in node.labels
        or instance_id in state.instances_in_reservations
    ):
        return "it is in a Capacity Reservation"
    return None


REMOVAL_RULES = (node_in_service, capacity_reservation)


# Why a node may not be launched.


def max_vcpus(state: State, launch: Launch, node: Node) -> str | None:
    most = state.settings.max_vcpus
    if most is not None and node.capacity["cpu"] > most * ONE:
        return f"it has more than {most} vCPUs"
    return None


LAUNCH_RULES = (max_vcpus,)


# Why a pod may not go to a node.


def constraints_are_modelled(state: State, pod: Pod, node: Node) -> str | None:
    """A pod stays where it is if it has a hard constraint that the search does not follow."""
    if text(pod.spec, "schedulerName") not in ("", "default-scheduler"):
        return "it has another scheduler"
    if items(pod.spec, "resourceClaims"):
        return "it has resource claims"
    if _selects_nodes_by_name(pod):
        return "it selects nodes by name"
    for term in items(pod.spec, "affinity", "podAffinity", REQUIRED):
        if labels.label_selector(find(term, "namespaceSelector")):
            return "its pod affinity selects namespaces by label"
    return None


def pod_stays_in_zone(state: State, pod: Pod, node: Node) -> str | None:
    if node.labels.get(ZONE) == state.origin(pod).labels.get(ZONE):
        return None
    if any(map(_may_be_zonal, state.volumes.of(pod))):
        return "it would leave its volume's zone"
    if any(term.topology_key == ZONE and term in state.attracting for term in state.terms_selecting(pod)):
        return "another pod must share its zone, and would be left behind"
    return None


def destination_in_service(state: State, pod: Pod, node: Node) -> str | None:
    if not node.ready or not node.initialized:
        return "the node is not ready"
    if node.marked_for_deletion:
        return "the node is being removed"
    return None


def allow_spot(state: State, pod: Pod, node: Node) -> str | None:
    to_spot = node.billed_as.capacity_type == SPOT
    from_spot = state.origin(pod).billed_as.capacity_type == SPOT
    if to_spot and not from_spot and not state.settings.allow_spot:
        return "it would go from On-Demand to Spot"
    return None


PLACEMENT_RULES = (
    constraints_are_modelled,
    pod_stays_in_zone,
    destination_in_service,
    allow_spot,
)


# What is wrong with a move as a whole, before any of it is made.


def max_nodes(state: State, move: Move) -> str | None:
    most = state.settings.max_nodes
    if most is not None and len(move.remove) > most:
        return f"it removes more than {most} nodes"
    return None


def min_saving(state: State, move: Move) -> str | None:
    if move.hourly_saving <= 0 or move.hourly_saving < state.settings.min_saving - _ROUNDING:
        return f"it saves only {move.hourly_saving}"
    return None


MOVE_RULES = (max_nodes, min_saving)


def saving_is_true(move: Move, savings: list[float] | None) -> str | None:
    """`savings` has a second figure if unseen usage may take all of the Compute plans."""
    if savings is None:
        return "it depends on a price that is unknown"
    if abs(move.hourly_saving - savings[0]) > _ROUNDING * (len(move.remove) + len(move.launch)):
        return f"it saves {savings[0]:.6f}, not {move.hourly_saving}"
    if savings[-1] <= 0:
        return f"it saves {savings[-1]:.6f} if the Compute plans are full"
    return None


def _may_be_zonal(volume: Volume) -> bool:
    """Whether we have not read it, or it is an EBS volume that does not say where it is."""
    if not volume.manifest:
        return True
    labelled = labels.normalized_labels(texts(volume.manifest, "metadata", "labels")).keys() & {
        ZONE,
        labels.REGION,
    }
    located = labelled or find(volume.manifest, "spec", "nodeAffinity", "required")
    return volume.driver in EBS_DRIVERS and not located


def _selects_nodes_by_name(pod: Pod) -> bool:
    selector = pod.node_selector
    for term in pod.node_selector_terms or ():
        if items(term, "matchFields"):
            return True
        selector += labels.expressions(term, "matchExpressions")
    return any(expression.key == HOSTNAME for expression in selector)
