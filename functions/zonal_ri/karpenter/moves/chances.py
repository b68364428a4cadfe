"""Whether a search that found no move could find one now. Most changes in a cluster only take room away."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from typing import Self

from zonal_ri.karpenter.moves.view import View
from zonal_ri.kube.nodes import Node

# Evictions grow cheaper as pods age, and budgets have schedules.
_HOLDS_FOR = timedelta(minutes=10)


@dataclass(frozen=True, kw_only=True)
class Chances:
    """A node or a NodePool counts only if it has no taint that all of the paid nodes' pods shun."""

    at: datetime
    paid: set[str]
    movable: set[str]
    pods_on: dict[str, set[str]]  # by each node that takes pods
    leaving: set[str]
    free_slots: dict[str, int]
    rules: list[object]

    @classmethod
    def of(cls, view: View, movable: list[Node], paid: list[Node]) -> Self:
        cluster = view.cluster
        pods = (pod for node in paid for pod in cluster.pods_on[node.name] if pod.reschedulable)
        specs = {tuple(pod.spec.tolerations): pod.spec for pod in pods}
        tolerated = cache(lambda taints: any(spec.tolerates(taints) for spec in specs.values()))
        hosts = [node for node in cluster.nodes.values() if node.ready and tolerated(node.spec.taints)]
        nodepools = [
            nodepool.spec
            for nodepool in cluster.manifests.nodepools.values()
            if tolerated(tuple(nodepool.spec.template.spec.taints))
        ]
        return cls(
            at=view.now,
            paid={node.name for node in paid},
            movable={node.name for node in movable if tolerated(node.spec.taints)},
            pods_on={node.name: {pod.key for pod in cluster.pods_on[node.name]} for node in hosts},
            leaving={node.name for node in cluster.nodes.values() if node.leaving},
            free_slots={pool.pool_id: pool.available for pool in view.supply.snapshot.offerings},
            rules=[nodepools, view.supply.commitments.doubts, view.supply.unavailable],
        )

    def are_better_than(self, before: Self) -> bool:
        new_nodes = self.pods_on.keys() - before.pods_on.keys()
        return (
            self.at - before.at >= _HOLDS_FOR
            or bool(self.paid - before.paid or self.movable - before.movable or before.leaving - self.leaving)
            or bool(new_nodes)
            or any(before.pods_on[name] - pods for name, pods in self.pods_on.items())
            or any(slots > before.free_slots.get(pool_id, 0) for pool_id, slots in self.free_slots.items())
            or self.rules != before.rules
        )
