"""The pools as one run of moves must see them, when it makes its own launches and takes no share."""

from dataclasses import replace

from zonal_ri.accounting.offerings import Offering
from zonal_ri.capacity.rooms import instances_of


class OwnLaunches:
    """The ledger trails a run's launches, and files never show them, so a slot would look free."""

    def __init__(self, *, count_is_live: bool) -> None:
        self._count_is_live = count_is_live
        # By pool id, the instances that were not its nodes at the first look.
        self._outsiders: dict[str, int] = {}

    def caught_up(self, pool: Offering, nodes: int) -> Offering:
        """`nodes` is how many of the cluster's are in the pool now."""
        used = self._outsiders.setdefault(pool.pool_id, max(0, pool.used - nodes)) + nodes
        if self._count_is_live:
            used = max(used, pool.used)
        return replace(pool, used=used, available=min(pool.available, max(0, pool.reserved - used)))


def without_the_departed(pool: Offering, cluster: str | None, nodes: int) -> Offering:
    """The ledger counts a node for a while after it has gone. Its neighbours would look paid for meanwhile.

    `nodes` is how many of the cluster's Karpenter nodes are in the pool now.
    """
    departed = max(0, instances_of(cluster, pool).total() - nodes)
    return replace(pool, used=pool.used - departed, claimed=pool.claimed + departed)


def within_reach(pool: Offering, most: int) -> Offering:
    """Free slots beyond `most` are shown as claimed, which leaves running nodes covered."""
    free = max(0, pool.reserved - pool.used - pool.claimed)
    reachable = min(free, most)
    return replace(pool, claimed=pool.claimed + free - reachable, available=reachable)
