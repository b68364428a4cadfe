"""kube-scheduler's filters, and its default scores, which spread pods and follow no plan."""

import math
from collections import Counter

from harness.standin.pods import Host, Topology
from zonal_ri.accounting.times import iso
from zonal_ri.kube.labels import HOSTNAME, ZONE

_UNSCHEDULABLE = {
    "phase": "Pending",
    "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}],
}
_DEFAULT_SKEWS = {HOSTNAME: 3, ZONE: 5}  # the soft spread that replicas get when they ask for none


def running(now):
    conditions = [{"type": name, "status": "True"} for name in ("PodScheduled", "Ready")]
    return {"phase": "Running", "startTime": iso(now), "conditions": conditions}


def schedule(store, nodes, pods, now):
    """Binds each pod that fits somewhere, and marks the others. A bound pod is ready at once."""
    waiting = [pod for pod in pods if not pod.node]
    if not waiting:
        return
    allocatable = {node.name: node.allocatable for node in nodes}
    hosts = {
        node.name: Host(node.name, node.labels, node.scheduling_taints, node.allocatable) for node in nodes
    }
    for pod in pods:
        if pod.node in hosts:
            hosts[pod.node].add(pod)
    topology = Topology(list(hosts.values()), waiting)
    for pod in waiting:
        feasible = [
            host
            for host in hosts.values()
            if host.has_room(pod.shape)
            and pod.shape.accepts(host.labels, host.taints)
            and topology.allows(pod, host.labels)
        ]
        if feasible:
            best = _best(pod, feasible, hosts.values(), allocatable)
            best.add(pod)
            store.bind(pod.manifest, best.name, running(now))
        elif not pod.unschedulable:
            store.update_status(pod.manifest | {"status": _UNSCHEDULABLE})


def _best(pod, feasible, hosts, allocatable):
    """The weights are kube-scheduler's. It breaks a tie at random, and here the oldest node wins."""
    if len(feasible) == 1:
        return feasible[0]
    taints = _taint_scores(pod, feasible)
    spread = _spread_scores(pod, feasible, hosts)
    return max(
        feasible,
        key=lambda host: 3 * taints[host] + 2 * spread[host] + _room_score(pod, host, allocatable[host.name]),
    )


def _taint_scores(pod, feasible):
    tolerations = pod.shape.spec.tolerations
    counts = Counter()
    for host in feasible:
        for taint in host.taints:
            if taint.effect == "PreferNoSchedule" and not any(each.tolerates(taint) for each in tolerations):
                counts[host] += 1
    most = max(counts.values(), default=1)
    return {host: 1 - counts[host] / most for host in feasible}


def _spread_scores(pod, feasible, hosts):
    if pod.owner_kind not in ("ReplicaSet", "StatefulSet") or pod.shape.spreads:
        return dict.fromkeys(feasible, 1)
    siblings = {
        host: sum(other.owner == pod.owner and not other.terminating for other in host.pods) for host in hosts
    }
    crowding = Counter()
    for key, skew in _DEFAULT_SKEWS.items():
        in_domain = Counter()
        for host, count in siblings.items():
            in_domain[host.labels.get(key)] += count
        weight = math.log(len({host.labels.get(key) for host in feasible}) + 2)
        for host in feasible:
            crowding[host] += in_domain[host.labels.get(key)] * weight + skew - 1
    least, most = min(crowding.values()), max(crowding.values())
    return {host: (most + least - crowding[host]) / most for host in feasible}


def _room_score(pod, host, allocatable):
    """LeastAllocated plus BalancedAllocation."""
    cpu, memory = (
        (host.free[resource] - pod.shape.requests.get(resource, 0)) / allocatable[resource]
        for resource in ("cpu", "memory")
    )
    return (cpu + memory) / 2 + 1 - abs(cpu - memory) / 2
