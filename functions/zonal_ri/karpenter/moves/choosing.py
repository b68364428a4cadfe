"""Which nodes the loop may move.

Drift does not ask all that consolidation asks, and a terminationGracePeriod lets it evict even a protected
pod. So every blocker is checked here, and none is left to Karpenter.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from typing import Self

from zonal_ri.accounting.pools import SPOT
from zonal_ri.consolidation.blockers import busy_until, find_blockers
from zonal_ri.errors import InputError
from zonal_ri.karpenter.generated import ENABLED
from zonal_ri.karpenter.moves.history import History
from zonal_ri.karpenter.moves.settings import MoveSettings
from zonal_ri.karpenter.protection import is_protected
from zonal_ri.kube.budgets import DRIFTED, EMPTY, UNDERUTILIZED
from zonal_ri.kube.cluster import Cluster, PodSelector
from zonal_ri.kube.nodepools import NodeClaim
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.pods import Pod
from zonal_ri.kube.shared_budgets import SharedBudgets, family_of

# Karpenter holds the move to the budget for drift. It is made to save money, so the other binds it too.
_BUDGET_REASONS = (DRIFTED, UNDERUTILIZED)


def is_opted_in(cluster: Cluster, node: Node) -> bool:
    nodepools = cluster.manifests.nodepools
    original = nodepools.get(family_of(nodepools, node.nodepool or ""))
    return original is not None and original.metadata.labels.get(ENABLED) == "true"


@dataclass(frozen=True, kw_only=True)
class Candidates:
    cluster: Cluster
    claims: Mapping[str, NodeClaim]  # by node name
    history: History
    settings: MoveSettings
    now: datetime

    @classmethod
    def of(cls, cluster: Cluster, history: History, settings: MoveSettings, now: datetime) -> Self:
        claims = {claim.node_name: claim for claim in cluster.manifests.node_claims if claim.node_name}
        return cls(cluster=cluster, claims=claims, history=history, settings=settings, now=now)

    @cached_property
    def budgets(self) -> SharedBudgets:
        nodepools = self.cluster.manifests.nodepools
        return SharedBudgets(nodepools, self.cluster.nodes.values(), self.now, _BUDGET_REASONS)

    @cached_property
    def movable(self) -> list[Node]:
        return [node for node in self.cluster.nodes.values() if not self.why_not_movable(node)]

    @cached_property
    def within_reach(self) -> list[Node]:
        """Those that the settings let us move, whatever is on them."""
        return [node for node in self.cluster.nodes.values() if not self._why_out_of_reach(node)]

    def ready_now(self) -> list[Node]:
        """Those of the movable nodes that need not wait to drift."""
        return [node for node in self.movable if self._can_drift(node) and not self._must_wait(node)]

    def steerable(self, *, waiting_too: bool) -> list[Node]:
        """Those that we could empty ourselves. The planner keeps within the NodePools' budgets."""
        unblocked = [node for node in self.within_reach if node.name not in self._blocked_nodes]
        return [
            node for node in unblocked if self.pods_of(node) and (waiting_too or not self._must_wait(node))
        ]

    def ready_soon(self) -> list[Node]:
        """Those too whose NodePool is so new that Karpenter has not hashed it, which takes it a moment."""
        nodepools = self.cluster.manifests.nodepools
        return self.ready_now() + [
            node for node in self.movable if not all(nodepools[node.nodepool or ""].hash)
        ]

    def for_karpenter(self) -> list[Node]:
        """Those that it could consolidate, were a replacement cheaper. The model knows what pins a pod."""
        nodepools = self.cluster.manifests.nodepools
        exposed = {name for name, each in nodepools.items() if not is_protected({"spec": each.raw_spec})}
        return [
            node
            for node in self.cluster.nodes.values()
            if node.nodepool in exposed and node.name in self.claims and is_opted_in(self.cluster, node)
        ]

    def why_not_movable(self, node: Node) -> str | None:
        """By drift."""
        if reason := self._why_out_of_reach(node) or self._blocked_nodes.get(node.name):
            return reason
        claim = self.claims[node.name]
        if claim.spec.termination_grace_period is not None and (budget := self._budget_that_would_slow(node)):
            return f"its terminationGracePeriod could override PodDisruptionBudget {budget}"
        return None

    def why_not_now(self, node: Node) -> str | None:
        """As `why_not_movable`, with the budget, which may be closed for a minute or for good."""
        if reason := self.why_not_movable(node):
            return reason
        return None if self._allowed_at_once(node.nodepool or "") else "its disruption budget allows no move"

    def busy_until(self, name: str) -> datetime | None:
        """When the node will have passed its NodePool's consolidateAfter, unless it has."""
        claim = self.claims[name]
        last_pod_event = claim.last_pod_event or claim.created_at
        return busy_until(self.cluster, self.cluster.nodes[name], last_pod_event, self.now)

    def any_busy(self, names: Iterable[str]) -> bool:
        return any(map(self.busy_until, names))

    def pods_of(self, node: Node) -> list[Pod]:
        return [pod for pod in self.cluster.pods_on[node.name] if pod.reschedulable]

    @cached_property
    def _blocked_nodes(self) -> dict[str, str]:
        return find_blockers(self.cluster, self.now, unattended=True).nodes

    @cached_property
    def _paused_nodes(self) -> set[str]:
        return self.history.paused_nodes(self.now)

    @cached_property
    def _moved_lately(self) -> set[str]:
        return self.history.moved_lately(self.cluster.pods, self.now)

    def _why_out_of_reach(self, node: Node) -> str | None:
        if not is_opted_in(self.cluster, node):
            return "its NodePool is not opted in"
        if node.capacity_type == SPOT and not self.settings.move_spot:
            return "it is a Spot node"
        if self._allowed_at_once(node.nodepool or "") is None:
            return "its NodePool's budgets cannot be read, and may forbid the move"
        return None if node.name in self.claims else "it has no NodeClaim"

    def _can_drift(self, node: Node) -> bool:
        claim = self.claims[node.name]
        nodepool = self.cluster.manifests.nodepools[node.nodepool or ""]
        # Otherwise Karpenter is about to replace it anyway, or would ignore a new hash.
        hash_is_current = all(claim.hash) and claim.hash == nodepool.hash
        return hash_is_current and bool(self._allowed_at_once(nodepool.name))

    def _must_wait(self, node: Node) -> bool:
        claim = self.claims[node.name]
        if claim.drifted or claim.leaving or claim.marked_by_refill or node.name in self._paused_nodes:
            return True
        if self.busy_until(node.name):
            return True
        return any(pod.key in self._moved_lately for pod in self.pods_of(node))

    @cached_property
    def _allowed_at_once(self) -> Callable[[str], int | None]:
        """By NodePool, for a refill. None if a schedule cannot be read."""
        for_empty_nodes = SharedBudgets(self.cluster.manifests.nodepools, (), self.now, [EMPTY])

        @cache
        def allowed(nodepool: str) -> int | None:
            try:
                for_empty_nodes.allows(nodepool)
                return self.budgets.allows(nodepool)
            except InputError:
                return None

        return allowed

    def _budget_that_would_slow(self, node: Node) -> str | None:
        """One that cannot let all of its pods on this node go at once, beside those on draining nodes."""
        for budget in self.cluster.budgets:
            if budget.spec.selector is None:
                continue
            selector = PodSelector(frozenset([budget.metadata.namespace]), budget.spec.selector.requirements)
            homes = [
                self.cluster.nodes[pod.node_name]
                for pod in self.cluster.pods_in(selector)
                if pod.reschedulable
            ]
            here = sum(home is node for home in homes)
            draining = sum(home.leaving for home in homes if home is not node)
            if here and here + draining > budget.status.disruptions_allowed:
                return budget.name
        return None
