"""What NodePools allow: their `limits` on launches, and their disruption budgets on removals."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from zonal_ri.accounting.offerings import GENERATED_PREFIX
from zonal_ri.consolidation.plan import Overrun
from zonal_ri.consolidation.search.arrays import Floats, Mask
from zonal_ri.consolidation.search.hosts import Hosts
from zonal_ri.kube.budgets import allowance
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.kube.quantities import NODES, ONE
from zonal_ri.kube.shared_budgets import family_of


@dataclass(frozen=True, eq=False)
class Limits:
    """A limit is one resource of one NodePool's `spec.limits`."""

    names: list[tuple[str, str]]  # [limits] the NodePool and the resource
    uses: Floats  # [hosts, limits] what each host counts for
    headroom: Floats  # [limits] what the nodes leave; negative where a NodePool is already over

    @property
    def are_caps(self) -> Mask:
        """[limits] whether each is a generated NodePool's."""
        return np.array([nodepool.startswith(GENERATED_PREFIX) for nodepool, _ in self.names], dtype=bool)


def build_limits(nodepools: Mapping[str, NodePool], hosts: Hosts) -> Limits:
    capacities: list[Mapping[str, int]] = []
    for node in hosts.nodes:
        capacity = node.status.capacity or node.status.allocatable
        capacities.append({} if node.leaving else {**capacity, NODES: ONE})
    for option in hosts.options:
        capacities.append({**option.capacity, NODES: ONE})

    limits = []
    for nodepool in nodepools.values():
        limits += [(nodepool.name, resource, most) for resource, most in nodepool.spec.limits.items()]
    uses = np.zeros((len(capacities), len(limits)))
    for limit, (name, resource, _) in enumerate(limits):
        for host, owner in enumerate(hosts.nodepools):
            if owner == name:
                uses[host, limit] = capacities[host].get(resource, 0)
    ceilings = np.array([most for _, _, most in limits], dtype=float)
    names = [(name, resource) for name, resource, _ in limits]
    return Limits(names, uses, headroom=ceilings - uses[: len(hosts.nodes)].sum(axis=0))


def with_launches_under_way(limits: Limits, cluster: Cluster) -> Limits:
    """A NodeClaim counts against its NodePool's limits before it has a node."""
    used = Counter[tuple[str | None, str]]()
    for claim in cluster.manifests.node_claims:
        if claim.node_name not in cluster.nodes and not claim.deleting:
            size = {**(claim.capacity or claim.requests), NODES: ONE}
            used.update({(claim.nodepool, resource): amount for resource, amount in size.items()})
    return replace(limits, headroom=limits.headroom - [used[name] for name in limits.names])


@dataclass(frozen=True, eq=False)
class DisruptionBudgets:
    """`SharedBudgets`, for a fleet that changes. A family is an original and its generated NodePools.

    Each method takes `sizes`, the nodes in each NodePool, since a budget can be a percentage of them.
    """

    nodepools: Mapping[str, NodePool]
    members: Mapping[str, list[str]]  # the NodePools of each family
    disrupted: Counter[str | None]  # by NodePool: nodes that already use up its budget
    now: datetime

    def allows(self, nodepool: str, sizes: Counter[str | None], reason: str) -> int:
        family = family_of(self.nodepools, nodepool)
        nodes = sum(sizes[member] for member in self.members[family])
        disrupted = sum(self.disrupted[member] for member in self.members[family])
        return allowance(self.nodepools[family], nodes, disrupted, reason, self.now)

    def overruns(self, removed: Counter[str], sizes: Counter[str | None], reason: str) -> list[Overrun]:
        """`removed` counts a move's nodes by NodePool."""
        by_family = Counter(family_of(self.nodepools, nodepool) for nodepool in removed.elements())
        overruns = []
        for family, needs in sorted(by_family.items()):
            allows = self.allows(family, sizes, reason)
            if needs > allows:
                overruns.append(Overrun(family, needs, allows))
        return overruns


def build_budgets(nodepools: Mapping[str, NodePool], hosts: Hosts, now: datetime) -> DisruptionBudgets:
    members = defaultdict(list)
    for name in nodepools:
        members[family_of(nodepools, name)].append(name)
    disrupted = Counter(node.nodepool for node in hosts.nodes if node.leaving or not node.ready)
    return DisruptionBudgets(nodepools, members, disrupted, now)
