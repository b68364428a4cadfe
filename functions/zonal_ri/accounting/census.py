"""A count made from one listing of the account, with no ledger."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.offerings import Offering, Snapshot, offer, usage_of
from zonal_ri.accounting.pools import Pool, PoolKey
from zonal_ri.accounting.reserved import Verdict


@dataclass(frozen=True, kw_only=True)
class Census:
    verdicts: Sequence[Verdict]
    pools: dict[PoolKey, Pool]
    instances: Sequence[Instance]
    now: datetime
    max_age: timedelta

    @cached_property
    def holders(self) -> dict[PoolKey, list[Instance]]:
        holders = defaultdict(list)
        for instance in self.instances:
            if instance.billed and (key := instance.pool):
                holders[key].append(instance)
        return dict(holders)

    def offering(self, key: PoolKey) -> Offering:
        pool = self.pools.get(key, Pool(key))
        holders = self.holders.get(key, [])
        stale_at = self.now + self.max_age
        return offer(
            pool,
            used=len(holders),
            claimed=0,
            usage=usage_of((i.cluster, i.nodepool) for i in holders),
            observed_at=self.now,
            valid_until=min(stale_at, pool.next_expiry or stale_at),
            now=self.now,
        )

    def snapshot(self) -> Snapshot:
        unreserved = (self.offering(key) for key in sorted(self.holders.keys() - self.pools.keys()))
        return Snapshot(
            offerings=tuple(self.offering(key) for key in self.pools),
            retired=tuple(o for o in unreserved if any(u.generated for u in o.usage)),
            holders={key.id: self.holders.get(key, []) for key in self.pools},
        )

    def unknown_platforms(self) -> list[Instance]:
        """Instances that would fill a pool if only we knew their billing code."""
        places = {(key.zone, key.instance_type) for key in self.pools}
        return [
            i
            for i in self.instances
            if i.platform is None and i.billed and i.on_demand and (i.zone, i.instance_type) in places
        ]
