"""The pod that each DaemonSet would start on a new node."""

from collections import Counter
from weakref import WeakKeyDictionary

from zonal_ri.kube.cluster import Cluster, PodTemplate

# Every NodePool asks, and the answer takes a pass over all pods.
_by_cluster = WeakKeyDictionary[Cluster, list[PodTemplate]]()


def daemon_pods(cluster: Cluster) -> list[PodTemplate]:
    """`Cluster.daemons`, each requesting the most that its template or any of its running pods does.

    A LimitRange, an injected sidecar or a VerticalPodAutoscaler makes the pods larger than the template.
    While an update rolls out, it is the template that shows what a new pod will request.
    """
    if cluster not in _by_cluster:
        requests = _most_requested(cluster).values()
        _by_cluster[cluster] = [
            _requesting(daemon, most) for daemon, most in zip(cluster.daemons, requests, strict=True)
        ]
    return _by_cluster[cluster]


def _most_requested(cluster: Cluster) -> dict[tuple[str, str], Counter[str]]:
    """By each DaemonSet's namespace and name, in the order of `Cluster.daemons`: those with pods first."""
    most: dict[tuple[str, str], Counter[str]] = {}
    for pod in cluster.pods:
        if owner := pod.owner("DaemonSet"):
            so_far = most.setdefault((pod.metadata.namespace, owner), Counter())
            for resource, amount in pod.requests.items():
                so_far[resource] = max(so_far[resource], amount)
    for daemonset in cluster.objects["DaemonSet"]:
        most.setdefault((daemonset.metadata.namespace, daemonset.name), Counter())
    return most


def _requesting(daemon: PodTemplate, requests: Counter[str]) -> PodTemplate:
    """Any excess goes in the pod's overhead, which is added to whatever its containers request."""
    excess = requests - Counter(daemon.spec.requests())
    if not excess:
        return daemon
    overhead = dict(Counter(daemon.spec.overhead) + excess)
    return daemon._replace(spec=daemon.spec.model_copy(update={"overhead": overhead}))
