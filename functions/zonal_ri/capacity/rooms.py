"""What each pool or allowance has left for one cluster, once everyone else is counted."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from zonal_ri.accounting.claims import Claim
from zonal_ri.accounting.offerings import Offering, Snapshot
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.capacity.takers import Taker
from zonal_ri.pricing.spare import Spare, is_allowance

_CLAIM_PREFIX = "zonal-ri/"


@dataclass(frozen=True, kw_only=True)
class Room:
    """The slots that a cluster's takers can share. It is below 0 if others have overfilled the pool."""

    slots: int = 0
    counted: Counter[str] = field(default_factory=Counter)  # each taker's instances, as the ledger shows them
    # If the ledger shows none of ours: other clusters' instances under a taker's name. They may be its own,
    # under the cluster's true name.
    namesakes: Counter[str] = field(default_factory=Counter)
    claimed: int = 0  # of `slots`, by other schedulers
    # Of the slots that are not ours, those of clusters that call off their own launches as we do.
    held_by_peers: int = 0
    rank: int = 0  # among those clusters. The lowest gives way first
    next_expiry: datetime | None = None
    expiring: int = 0
    doubt: str | None = None  # why `slots` cannot be trusted

    def ending_within(self, notice: timedelta, now: datetime) -> int:
        return self.expiring if self.next_expiry and self.next_expiry - now < notice else 0

    def held_by(self, taker: Taker) -> int:
        """The ledger shows an instance some seconds after its launch, and for some seconds after its end."""
        return max(self.counted[taker.name], taker.nodes + taker.leaving)


def claim_id(cluster: str, launch: str) -> str:
    return _claim_prefix(cluster) + _digest(launch)


def is_claim_of(cluster: str | None, claim: Claim) -> bool:
    return claim.claim_id.startswith(_claim_prefix(cluster or ""))


def room_in(
    pool_id: str, takers: Sequence[Taker], cluster: str | None, snapshot: Snapshot, spare: Spare
) -> Room:
    """A `cluster` of None takes every cluster's instances for its own."""
    if pool_id.count("/") != len(PoolKey._fields) - 1:
        return Room(doubt=f"{pool_id!r} is no pool's id")
    if is_allowance(pool_id):
        return _in_allowance(pool_id, spare)
    for pool in snapshot.offerings:
        if pool.pool_id == pool_id:
            return _in_pool(pool, takers, cluster, snapshot.claims, spare.borrowers.get(pool_id, 0))
    return Room() if has_ended(pool_id, snapshot) else Room(doubt="the ledger has no news of its pool")


def has_ended(pool_id: str, snapshot: Snapshot) -> bool:
    """A pool that is merely missing may be damaged, or may not have been swept."""
    if any(pool.pool_id == pool_id for pool in snapshot.offerings):
        return False
    if any(pool.pool_id == pool_id for pool in snapshot.retired):
        return True
    return snapshot.complete and all(damage.pool_id != pool_id for damage in snapshot.damage)


def instances_of(cluster: str | None, pool: Offering) -> Counter[str]:
    """By the name in their tags. An instance that names no cluster is taken for ours."""
    counted = Counter[str]()
    for usage in pool.usage:
        if cluster is None or usage.cluster in (cluster, None):
            counted[usage.nodepool] += usage.instances
    return counted


def _in_pool(
    pool: Offering, takers: Sequence[Taker], cluster: str | None, claims: Sequence[Claim], lent: int
) -> Room:
    tagged = instances_of(cluster, pool)
    counted = Counter({taker.name: tagged[taker.name] for taker in takers})
    outsiders = pool.used - counted.total()

    by_clusters = [c for c in claims if c.pool_id == pool.pool_id and c.claim_id.startswith(_CLAIM_PREFIX)]
    own_claims = sum(is_claim_of(cluster, each) for each in by_clusters)
    peers = [
        each for each in pool.usage if each.generated and cluster and each.cluster not in (cluster, None)
    ]

    doubt = None
    if pool.stale:
        doubt = "the count is stale"
    elif pool.withheld:
        doubt = "an RI is being modified"
    return Room(
        # A slot whose discount another account would use saves nothing, so it is not ours to fill.
        slots=pool.reserved + pool.withheld - outsiders - lent,
        counted=counted,
        namesakes=Counter() if tagged else instances_of(None, pool),
        claimed=max(0, pool.claimed - own_claims),
        held_by_peers=sum(each.instances for each in peers) + len(by_clusters) - own_claims,
        rank=len({each.cluster for each in peers if str(each.cluster) < str(cluster)}),
        next_expiry=pool.next_expiry,
        expiring=pool.reserved if pool.expiring is None else pool.expiring,
        doubt=doubt,
    )


def _in_allowance(allowance_id: str, spare: Spare) -> Room:
    for allowance, vcpus in spare.vcpus.items():
        if allowance.id == allowance_id:
            expiring = spare.expiring.get(allowance, 0)
            return Room(slots=vcpus, next_expiry=spare.next_expiry, expiring=expiring, doubt=spare.doubt)
    return Room(doubt=spare.doubt)


def _claim_prefix(cluster: str) -> str:
    """Both names are digests, because together they can be longer than a claim id."""
    return f"{_CLAIM_PREFIX}{_digest(cluster)}/"


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:16]
