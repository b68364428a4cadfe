"""The paid nodes that Karpenter will itself replace, for nothing, from a selected Capacity Reservation.

A plan launches into none. If it merged such nodes into a larger one, Karpenter could no longer do so.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.nodes import Node
from zonal_ri.launches.model import LaunchModel
from zonal_ri.launches.reservations import ReservedLaunch, count_is_unknown, reserved_launches
from zonal_ri.launches.template import NodeTemplate, why_no_launches


def left_to_karpenter(
    cluster: Cluster,
    launches: LaunchModel,
    paid: Sequence[Node],
    empty: Mapping[str, int],
    zone_bound: Collection[str],
) -> dict[str, str]:
    """Why each stays, by name. The earlier `paid` nodes get the `empty` slots, which are by reservation."""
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
                if node.name not in reasons and _replaces(cluster, template, launch, node, zone_bound):
                    reasons[node.name] = f"Karpenter can move its pods into Capacity Reservation {launch.id}"
                    slots[launch.id] -= 1
    return reasons


def _replaces(
    cluster: Cluster, template: NodeTemplate, launch: ReservedLaunch, node: Node, zone_bound: Collection[str]
) -> bool:
    _, zone, _ = template.grid.axes.names(launch.cell)
    node_labels = {**template.grid.labels_at(launch.cell), **template.labels, **launch.labels}
    requested = Counter[str]()
    for pod in cluster.pods_on[node.name]:
        if not pod.reschedulable:
            continue
        if not (pod.spec.tolerates(template.taints) and pod.spec.selects(node_labels)):
            return False
        if pod.key in zone_bound and zone != node.zone:
            return False
        requested.update(pod.requests)
    if not requested:  # an empty node needs no replacement
        return False
    room = template.room(template.daemons(cluster), list(requested))[launch.cell]
    return bool((room >= list(requested.values())).all())
