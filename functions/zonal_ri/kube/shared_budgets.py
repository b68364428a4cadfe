"""The disruption budget that an original shares with its generated NodePools, for the moves that we make.

Karpenter counts each NodePool apart, so a budget of 1 would let one node of each go at once.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from zonal_ri.accounting.offerings import GENERATED_PREFIX
from zonal_ri.kube.budgets import UNDERUTILIZED, allowance
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.ours import ORIGINAL


def family_of(nodepools: Mapping[str, NodePool], name: str) -> str:
    """The NodePool whose budgets bind this one: its original if that still exists, or else itself."""
    if name.startswith(GENERATED_PREFIX) and name in nodepools:
        original = nodepools[name].metadata.annotations.get(ORIGINAL, "")
        if original in nodepools:
            return original
    return name


class SharedBudgets:
    """A move must be within the budget for each of `reasons`."""

    def __init__(
        self,
        nodepools: Mapping[str, NodePool],
        nodes: Iterable[Node],
        now: datetime,
        reasons: Sequence[str] = (UNDERUTILIZED,),
    ) -> None:
        self._nodepools = nodepools
        self._now = now
        self._reasons = reasons
        self._sizes = Counter[str]()
        self._disrupted = Counter[str]()
        for node in nodes:
            family = self.family(node.nodepool or "")
            self._sizes[family] += 1
            if node.leaving or not node.ready:
                self._disrupted[family] += 1

    def family(self, name: str) -> str:
        return family_of(self._nodepools, name)

    def allows(self, name: str) -> int:
        """How many more nodes of this NodePool's family may be disrupted now."""
        family = self.family(name)
        if family not in self._nodepools:
            return 0
        return min(
            allowance(
                self._nodepools[family], self._sizes[family], self._disrupted[family], reason, self._now
            )
            for reason in self._reasons
        )
