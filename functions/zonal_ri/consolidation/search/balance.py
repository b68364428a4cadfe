"""The policy `Balanced`, under which a move must save enough for what it disrupts.

As in Karpenter, a move's share of its NodePool's cost must be at least half its share of the NodePool's
disruption, where a node and each of its pods count as one. Karpenter also weighs pods by priority and
deletion cost, which we do not.
"""

from collections import Counter
from collections.abc import Sequence

from zonal_ri.consolidation.search.hosts import node_billed_as
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.shared_budgets import family_of
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.money import to_micros

_LEAST_SCORE = 1 / 2


class Balance:
    """An original and its generated NodePools count as one, as they were before the plan."""

    def __init__(self, cluster: Cluster, bill: Bill) -> None:
        nodepools = cluster.manifests.nodepools
        self._prices: list[int] = []  # [nodes]
        self._disruptions: list[int] = []  # [nodes]
        self._balanced: dict[int, str] = {}  # by node, the NodePool whose policy this is
        self._total_price = Counter[str]()
        self._total_disruption = Counter[str]()
        for number, node in enumerate(cluster.nodes.values()):
            price = bill.list_price(node_billed_as(cluster, node)) if node.nodepool else None
            self._prices.append(to_micros(price or 0))
            self._disruptions.append(1 + sum(pod.reschedulable for pod in cluster.pods_on[node.name]))
            nodepool = nodepools.get(family_of(nodepools, node.nodepool or ""))
            if nodepool and nodepool.spec.disruption.consolidation_policy == "Balanced":
                self._balanced[number] = nodepool.name
                self._total_price[nodepool.name] += self._prices[number]
                self._total_disruption[nodepool.name] += self._disruptions[number]

    def refuses(self, saving: int, remove: Sequence[int]) -> bool:
        """The saving is shared among the nodes' NodePools by the nodes' prices."""
        for nodepool in {self._balanced[node] for node in remove if node in self._balanced}:
            own = [node for node in remove if self._balanced.get(node) == nodepool]
            disruption = sum(self._disruptions[node] for node in own)
            if disruption == len(own):  # they are empty
                continue
            share = self._price_of(own) / max(1, self._price_of(remove))
            saved = share * saving / max(1, self._total_price[nodepool])
            if saved < _LEAST_SCORE * disruption / self._total_disruption[nodepool]:
                return True
        return False

    def _price_of(self, nodes: Sequence[int]) -> int:
        return sum(self._prices[node] for node in nodes)
