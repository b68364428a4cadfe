"""Which slots have been idle for long enough to move work into."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from zonal_ri.accounting.offerings import Snapshot
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.consolidation.ending import ends_soon
from zonal_ri.karpenter.commitments import KnownCommitments
from zonal_ri.kube.nodepools import NodeClaim


def free_slots(
    snapshot: Snapshot,
    cluster: str | None,
    pool_ids: Mapping[str, str],
    node_claims: Counter[str | None],
    now: datetime,
) -> Counter[str]:
    """By pool id. `pool_ids` and `node_claims` give each generated NodePool's pool, and its NodeClaims."""
    free = Counter[str]()
    counted = Counter[str]()
    for pool in snapshot.offerings:
        if not (ends_soon(pool.next_expiry, now) or pool.withheld):
            free[pool.pool_id] = pool.available
        for usage in pool.usage:
            if cluster is None or usage.cluster in (cluster, None):
                counted[usage.nodepool] += usage.instances
    # A NodeClaim takes its slot some seconds before the ledger shows its instance.
    for nodepool, pool_id in pool_ids.items():
        free[pool_id] -= max(0, node_claims[nodepool] - counted[nodepool])
    return +free


def free_vcpus(
    known: KnownCommitments, catalog: Catalog, pool_ids: Mapping[str, str], claims: Iterable[NodeClaim]
) -> Counter[str]:
    """By allowance id. For a refill, each of these vCPUs is a slot."""
    if known.failure or known.why_allowances_are_held:
        return Counter()
    free = Counter({allowance.id: vcpus for allowance, vcpus in known.spare.vcpus.items()})
    for claim in claims:
        if (id := pool_ids.get(claim.nodepool or "", "")) in free:
            # One that has not launched could become any size.
            hardware = catalog.types.get(claim.instance_type or "")
            free[id] -= hardware.vcpus if hardware else max(0, free[id])
    return Counter({id: free[id] for id in pool_ids.values() if free[id] > 0})


class Settling:
    """A slot that has just come free is often about to be taken by a pod that is Pending."""

    def __init__(self, settling_time: timedelta) -> None:
        self._settling_time = settling_time
        self._free_since: dict[str, list[datetime]] = {}  # a time for each free slot, the oldest first

    def settled(self, free: Counter[str], now: datetime) -> Counter[str]:
        """How many of each pool's slots have been free at every call for the settling time."""
        self._free_since = {
            pool_id: (self._free_since.get(pool_id, []) + [now] * count)[:count]
            for pool_id, count in free.items()
        }
        settled = Counter[str]()
        for pool_id, times in self._free_since.items():
            settled[pool_id] = sum(now - since >= self._settling_time for since in times)
        return +settled
