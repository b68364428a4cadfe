"""What docs/consolidation.md promises beyond the rules of Kubernetes and Karpenter."""

from datetime import timedelta

from zonal_ri.accounting.pools import SPOT
from zonal_ri.consolidation.checker import labels
from zonal_ri.consolidation.checker.fields import find, items, number, text, texts
from zonal_ri.consolidation.checker.karpenter import family_of
from zonal_ri.consolidation.checker.labels import CAPACITY_TYPE, HOSTNAME, NODEPOOL, ZONE
from zonal_ri.consolidation.checker.nodes import Node
from zonal_ri.consolidation.checker.pods import REQUIRED, Pod
from zonal_ri.consolidation.checker.state import State
from zonal_ri.consolidation.checker.volumes import EBS_DRIVERS, Volume
from zonal_ri.consolidation.plan import Launch, Move
from zonal_ri.kube.quantities import ONE
from zonal_ri.pricing.money import Cost

# The search rounds each price to a millionth of a dollar.
_ROUNDING = 1e-6
_ARCH = "kubernetes.io/arch"
_EFA = "vpc.amazonaws.com/efa"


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


def efa_stays_in_zone(state: State, pod: Pod, node: Node) -> str | None:
    zone = state.origin(pod).labels.get(ZONE)
    if not pod.requests[_EFA] or node.labels.get(ZONE) == zone:
        return None
    for other, origin in state.pods_at_first():
        if other is not pod and origin.manifest and origin.labels.get(ZONE) == zone and other.requests[_EFA]:
            return f"its EFA traffic could no longer reach {other.key}"
    return None


def original_is_not_shunned(state: State, pod: Pod, node: Node) -> str | None:
    if node.nodepool not in state.nodepools or (original := family_of(state, node.nodepool)) == node.nodepool:
        return None
    for term in pod.node_selector_terms or ():
        by_name = [each for each in labels.expressions(term, "matchExpressions") if each.key == NODEPOOL]
        shunned = any(each.operator == "NotIn" and original in each.values for each in by_name)
        names_its_choice = any(each.operator == "In" for each in by_name)
        if shunned and not names_its_choice and NODEPOOL not in texts(pod.spec, "nodeSelector"):
            return f"it shuns NodePool {original}, which the node's was generated from"
    return None


def architecture_is_proven(state: State, pod: Pod, node: Node) -> str | None:
    """A pod that names no architecture may rely on Karpenter's order of NodePools for it."""
    origin = state.origin(pod)
    if node.manifest or origin.labels.get(_ARCH) in (None, node.labels.get(_ARCH)):
        return None
    if any(each.key == _ARCH for each in _node_expressions(pod)):
        return None

    def rank(nodepool: str) -> tuple[int, str]:
        original = family_of(state, nodepool)
        return number(state.nodepools[original], "spec", "weight"), original

    if rank(node.nodepool) < rank(origin.nodepool):
        return "it would change architecture, in a NodePool that Karpenter tries after its own"
    return None


def ri_outlasts_the_hour(state: State, pod: Pod, node: Node) -> str | None:
    end = state.ri_ends.get(node.billed_as.to_ec2)
    return (
        "an RI of the node's pool is about to end" if end and end < state.now + timedelta(hours=1) else None
    )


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
    efa_stays_in_zone,
    original_is_not_shunned,
    architecture_is_proven,
    ri_outlasts_the_hour,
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


def saving_is_true(move: Move, saving: Cost | None) -> str | None:
    if saving is None:
        return "it depends on a price that is unknown"
    if abs(move.hourly_saving - saving.plans_free) > _ROUNDING * (len(move.remove) + len(move.launch)):
        return f"it saves {saving.plans_free:.6f}, not {move.hourly_saving}"
    if saving.plans_full <= 0:
        return f"it saves {saving.plans_full:.6f} if the Compute plans are full"
    return None


def saves_with_markups(move: Move, added: float) -> str | None:
    """`added` is what NodeOverlays add to the new nodes' prices, less what they add to the old."""
    if move.launch and added > move.hourly_saving + _ROUNDING * (len(move.remove) + len(move.launch)):
        return f"NodeOverlays add {added:.6f} to it"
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
    by_field = any(items(term, "matchFields") for term in pod.node_selector_terms or ())
    return by_field or any(expression.key == HOSTNAME for expression in _node_expressions(pod))


def _node_expressions(pod: Pod) -> labels.Selector:
    selector = pod.node_selector
    for term in pod.node_selector_terms or ():
        selector += labels.about_nodes(labels.expressions(term, "matchExpressions"))
    return selector
