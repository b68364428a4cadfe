"""Which idle slots movable paid work could fill, judged without our planners.

A node's work is movable if no annotation or PodDisruptionBudget protects any of its pods. It could fill slots
if all of those pods fit in idle ones, so that the node would no longer be paid for. Nothing is excused for
refill's settling time, its limits, or an RI's coming end.
"""

from collections import Counter, defaultdict
from functools import cache

from harness.objects import GPU
from harness.standin.pods import Host
from zonal_ri.kube.labels import INSTANCE_TYPE, ZONE
from zonal_ri.kube.node_classes import NodeClass
from zonal_ri.launches import instance_types


def fillable_slots(cluster, *, move_jobs):
    """Greedy: the dearest node first, into the smallest slots."""
    idle = cluster.cloud.idle()
    paid = cluster.cloud.paid()
    if not (idle and paid):
        return 0
    pods_on = defaultdict(list)
    for pod in cluster.pods():
        pods_on[pod.node].append(pod)
    budgets = cluster.store.list("PodDisruptionBudget")
    slots = [_allocatable(cluster.catalog, instance_type) for instance_type, _ in idle.elements()]
    slots.sort(key=lambda slot: (slot["cpu"], slot["memory"]))

    for node in sorted(cluster.nodes(), key=lambda node: -cluster.cloud.price(node.labels[INSTANCE_TYPE])):
        pool = (node.labels[INSTANCE_TYPE], node.labels[ZONE])
        pods = [pod for pod in pods_on[node.name] if pod.reschedulable]
        if not paid[pool] or node.disrupted or not pods:
            continue
        if not move_jobs and any(pod.owner_kind == "Job" for pod in pods):
            continue
        left = _slots_left(pods, [pod for pod in pods_on[node.name] if pod.tied_to_node], slots)
        if left is not None and not any(pod.protected(budgets, cluster.clock()) for pod in pods):
            slots = left
            paid -= Counter([pool])
    return idle.total() - len(slots)


def _slots_left(pods, daemons, slots):
    """After the pods are packed, or None if they do not fit. A taint keeps GPU slots for GPU pods."""
    hosts = [Host("slot", {}, (), slot) for slot in slots]
    for host in hosts:
        for daemon in daemons:
            host.add(daemon)
    for pod in sorted(pods, key=lambda pod: (-pod.shape.requests["cpu"], -pod.shape.requests["memory"])):
        suitable = (host for host in hosts if (GPU in host.free) == (GPU in pod.shape.requests))
        host = next((host for host in suitable if host.has_room(pod.shape)), None)
        if host is None:
            return None
        host.add(pod)
    return [slot for slot, host in zip(slots, hosts, strict=True) if len(host.pods) == len(daemons)]


@cache
def _allocatable(catalog, instance_type):
    hardware = catalog.types[instance_type]
    return instance_types.allocatable(hardware, NodeClass(), instance_types.capacity(hardware, NodeClass()))
