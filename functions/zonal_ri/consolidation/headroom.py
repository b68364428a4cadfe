"""The free room that CapacityBuffers keep. If a move took it away, Karpenter would buy it back.

No object says which nodes hold a buffer, so we seat its pods on as few as we can, and those nodes stay.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from zonal_ri.kube.buffers import Buffer
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.pod_spec import PodSpec
from zonal_ri.kube.pods import Pod


@dataclass
class Headroom:
    """By node name."""

    kept: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    reasons: dict[str, str] = field(default_factory=dict)


def find_headroom(cluster: Cluster, staying: Collection[str]) -> Headroom:
    """The nodes that are `staying` anyway are used first."""
    headroom = Headroom()
    for buffer in cluster.manifests.buffers:
        title = f"CapacityBuffer {buffer.namespace}/{buffer.name}"
        pod = buffer.pod or _pod_of_workload(cluster.pods, buffer)
        if pod is None:
            reason = (
                f"it may hold the headroom of {title}, whose pods are unknown: "
                "export its PodTemplate, or a pod of its workload"
            )
            headroom.reasons |= dict.fromkeys(cluster.nodes, reason)
            continue
        for node in _seat(cluster, pod, buffer.replicas, headroom, staying):
            headroom.reasons.setdefault(node, f"it holds headroom for {title}")
    return headroom


def _seat(
    cluster: Cluster, pod: PodSpec, replicas: int, headroom: Headroom, staying: Collection[str]
) -> list[str]:
    """Adds to the room that is kept, and returns the nodes that it is on."""
    requests = pod.requests()
    seats = {
        name: _times_it_fits(requests, cluster, node, headroom)
        for name, node in cluster.nodes.items()
        if _accepts(node, pod)
    }

    def preference(name: str) -> tuple[bool, int]:
        may_go = cluster.nodes[name].nodepool and name not in staying and name not in headroom.reasons
        return bool(may_go), -seats[name]

    # Pods that mind where the others are could need any of the nodes.
    keeps_apart = pod.hard_spreads or pod.host_ports() or pod.affinity.pod_anti_affinity.required
    used = []
    for name in sorted(seats, key=preference):
        if count := min(seats[name], replicas):
            headroom.kept[name].update({resource: amount * count for resource, amount in requests.items()})
            used.append(name)
            replicas -= 0 if keeps_apart else count
    return used


def _accepts(node: Node, pod: PodSpec) -> bool:
    is_open = not (node.leaving or node.spec.unschedulable)
    return is_open and pod.tolerates(node.spec.taints) and pod.selects(node.labels)


def _times_it_fits(requests: Mapping[str, int], cluster: Cluster, node: Node, headroom: Headroom) -> int:
    free = Counter(node.status.allocatable)
    free.subtract(headroom.kept.get(node.name, {}))
    for pod in cluster.pods_on[node.name]:
        free.subtract(pod.holds)
    return max(0, min(free[resource] // amount for resource, amount in requests.items() if amount))


def _pod_of_workload(pods: Iterable[Pod], buffer: Buffer) -> PodSpec | None:
    if (workload := buffer.workload) is None:
        return None
    for pod in pods:
        owner = pod.owner(workload.kind)
        if workload.kind == "Deployment":  # whose ReplicaSets have its name, and a hash
            owner = (pod.owner("ReplicaSet") or "").rsplit("-", 1)[0]
        if (pod.metadata.namespace, owner) == (buffer.namespace, workload.name):
            return pod.spec
    return None
