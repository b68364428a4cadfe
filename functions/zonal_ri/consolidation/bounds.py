"""Where a pod should not be sent, although kube-scheduler would run it there.

Karpenter knows nothing of these. So a plan keeps within them, and refill declines a move that would not.
"""

from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from zonal_ri.kube.cluster import Cluster, PodSelector
from zonal_ri.kube.labels import ARCH, NODEPOOL, ZONE, canonical
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.pods import Pod
from zonal_ri.kube.shared_budgets import family_of
from zonal_ri.launches.template import why_no_launches

_EFA = "vpc.amazonaws.com/efa"


class Bounds(NamedTuple):
    """The sets hold the names of NodePools."""

    zone: str | None = None  # that it keeps, to be with other pods
    shunned: frozenset[str] = frozenset()  # generated from one that it shuns by name
    lighter: frozenset[str] = frozenset()  # than its own, which Karpenter would launch from first
    # Karpenter tries these after the pod's own, so its image may never have needed another architecture.
    later: frozenset[str] = frozenset()
    arch: str | None = None  # that it keeps on a new node of those

    def admit(self, node_labels: Mapping[str, str]) -> bool:
        in_zone = self.zone in (None, node_labels.get(ZONE))
        return in_zone and node_labels.get(NODEPOOL) not in self.shunned

    def admit_new(self, node_labels: Mapping[str, str], *, in_ri_pool: bool) -> bool:
        """An RI is paid for already, which outweighs a preference among NodePools."""
        nodepool = node_labels[NODEPOOL]
        if nodepool in self.lighter and not in_ri_pool:
            return False
        if nodepool in self.later and node_labels.get(ARCH) != self.arch:
            return False
        return self.admit(node_labels)


NO_BOUNDS = Bounds()


class BoundsFinder:
    """Gives the bounds of any pod on one of the cluster's NodePools."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._nodepools = cluster.manifests.nodepools
        self._originals = {
            name: self._nodepools[family_of(self._nodepools, name)] for name in self._nodepools
        }
        self._zone_bound = _wanted_in_their_zone(cluster) | _sharing_a_fabric(cluster)
        self._lighter_than = cache(self._find_lighter)
        self._later_than = cache(self._find_later)

    def of_pod(self, pod: Pod) -> Bounds:
        node = self._cluster.nodes[pod.node_name]
        own = self._originals[node.nodepool or ""]
        names_its_arch = all(ARCH in term for term in pod.spec.node_terms)
        later = frozenset() if names_its_arch or ARCH not in node.labels else self._later_than(own.name)
        return Bounds(
            zone=node.zone if pod.key in self._zone_bound else None,
            shunned=self._shunned_by(pod),
            lighter=self._lighter_than(own.name) if self._could_replace(own, node) else frozenset(),
            later=later,
            arch=node.labels[ARCH] if later else None,
        )

    def _shunned_by(self, pod: Pod) -> frozenset[str]:
        if not (names := pod.spec.shunned_nodepools):
            return frozenset()
        return frozenset(
            name for name, original in self._originals.items() if name not in names and original.name in names
        )

    def _could_replace(self, nodepool: NodePool, node: Node) -> bool:
        """If not, Karpenter too would fall back to a lighter NodePool."""
        size = node.status.capacity or node.status.allocatable
        too_large = any(not most or size.get(each, 0) > most for each, most in nodepool.spec.limits.items())
        return not too_large and not why_no_launches(nodepool, self._cluster.manifests)

    def _find_lighter(self, own: str) -> frozenset[str]:
        weight = self._nodepools[own].spec.weight
        return frozenset(
            name
            for name, nodepool in self._nodepools.items()
            if nodepool.spec.weight < weight and self._originals[name].name != own
        )

    def _find_later(self, own: str) -> frozenset[str]:
        """At equal weights, Karpenter first tries the name that sorts last."""
        rank = (self._nodepools[own].spec.weight, own)
        return frozenset(
            name for name, each in self._originals.items() if (each.spec.weight, each.name) < rank
        )


def _wanted_in_their_zone(cluster: Cluster) -> set[str]:
    """kube-scheduler would let these leave, but the pods that must share their zone would be left behind."""
    selectors = set()
    for pod in cluster.pods:
        for term in pod.spec.affinity.pod_affinity.required:
            if canonical(term.topology_key) == ZONE:
                selectors.add(PodSelector.of(term, pod.metadata.namespace, pod.labels))
    return {pod.key for selector in selectors for pod in cluster.pods_in(selector)}


def _sharing_a_fabric(cluster: Cluster) -> set[str]:
    """EFA traffic does not cross zones, and any two pods that use EFA in one zone may be talking."""
    zones = {pod.key: cluster.nodes[pod.node_name].zone for pod in cluster.pods if _EFA in pod.requests}
    pods_in = Counter(zones.values())
    return {key for key, zone in zones.items() if pods_in[zone] > 1}
