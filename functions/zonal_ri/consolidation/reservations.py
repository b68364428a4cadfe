"""The paid nodes that Karpenter will itself replace, for nothing, from a selected Capacity Reservation.

A plan launches into none. If it merged such nodes into a larger one, Karpenter could no longer do so.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

from zonal_ri.consolidation.search.hosts import node_billed_as
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.nodes import Node
from zonal_ri.launches.model import LaunchModel
from zonal_ri.launches.reservations import ReservedLaunch, count_is_unknown, reserved_launches
from zonal_ri.launches.template import NodeTemplate, why_no_launches
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.discounts import NOTHING


def left_to_karpenter(
    cluster: Cluster,
    launches: LaunchModel,
    nodes: Sequence[Node],
    bill: Bill,
    empty: Mapping[str, int],
) -> dict[str, str]:
    """Why each stays, by name. `empty` has each reservation's slots, which go to the dearest nodes."""
    if not any(node_class.reservations for node_class in cluster.manifests.node_classes.values()):
        return {}
    savings = cache(lambda instance: -(bill.cost_of(remove=[instance]) or 0) - (bill.fee(instance) or 0))
    costs = {node.name: savings(node_billed_as(cluster, node)) for node in nodes}
    paid = sorted((node for node in nodes if costs[node.name] > NOTHING), key=lambda node: -costs[node.name])
    reasons: dict[str, str] = {}
    slots = Counter(empty)
    for nodepool in cluster.manifests.nodepools.values():
        node_class = cluster.manifests.class_of(nodepool)
        if not (node_class and node_class.reservations) or why_no_launches(nodepool, cluster.manifests):
            continue
        template = NodeTemplate.of(launches, nodepool)
        for launch in reserved_launches(template.grid, nodepool.requirements, {}):
            if launch.id not in empty:
                launches.warn(count_is_unknown(launch.id))
            for node in paid:
                if not slots[launch.id]:
                    break
                if node.name not in reasons and _replaces(cluster, template, launch, node):
                    reasons[node.name] = f"Karpenter can move its pods into Capacity Reservation {launch.id}"
                    slots[launch.id] -= 1
    return reasons


def _replaces(cluster: Cluster, template: NodeTemplate, launch: ReservedLaunch, node: Node) -> bool:
    _, zone, _ = template.grid.axes.names(launch.cell)
    node_labels = {**template.grid.labels_at(launch.cell), **template.labels, **launch.labels}
    requested = Counter[str]()
    for pod in cluster.pods_on[node.name]:
        if not pod.reschedulable:
            continue
        if not (pod.spec.tolerates(template.taints) and pod.spec.selects(node_labels)):
            return False
        if zone != node.zone and (pod.spec.hard_spreads or any(cluster.storage.volumes_of(pod))):
            return False
        requested.update(pod.requests)
    if not requested:  # an empty node needs no replacement
        return False
    room = template.room(template.daemons(cluster), list(requested))[launch.cell]
    return bool((room >= list(requested.values())).all())
