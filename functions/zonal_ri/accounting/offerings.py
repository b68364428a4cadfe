"""A pool as a scheduler sees it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from zonal_ri.accounting.claims import Claim
from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.pools import Pool

GENERATED_PREFIX = "zonal-ri-"


@dataclass(frozen=True)
class Usage:
    """How many of a pool's instances one Karpenter NodePool owns, going by their tags."""

    cluster: str | None
    nodepool: str
    instances: int

    @property
    def generated(self) -> bool:
        return self.nodepool.startswith(GENERATED_PREFIX)


@dataclass(frozen=True, kw_only=True)
class Offering:
    pool_id: str
    zone: str
    zone_id: str | None
    instance_type: str
    platform: str
    tenancy: str
    reserved: int
    withheld: int
    used: int
    claimed: int
    available: int
    stale: bool
    observed_at: datetime
    valid_until: datetime
    next_expiry: datetime | None
    # The slots whose RIs end within 24 hours of `next_expiry`. None if unknown: any of them may.
    expiring: int | None = None
    idle_hourly_cost: float | None
    usage: tuple[Usage, ...]


@dataclass(frozen=True)
class Damage:
    """Something in the ledger that could not be used, and was left out or repaired."""

    id: str  # of the item, claim or RI
    reason: str
    pool_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """Every pool at one moment, from the ledger or from a count of our own."""

    offerings: tuple[Offering, ...]
    # Pools whose RIs are gone. Their usage says which NodePools still have instances.
    retired: tuple[Offering, ...] = ()
    # Whether a pool's absence proves that the account has no such RIs.
    complete: bool = True
    claims: tuple[Claim, ...] = ()  # those that are open
    damage: tuple[Damage, ...] = ()
    complete_until: datetime | None = None  # None if it is not the ledger's, and so does not age
    # What to add to the reader's system clock to get DynamoDB's, by which all these times are.
    clock_correction: timedelta = timedelta(0)
    account: str | None = None  # the id of the one that owns the pools, if it is known
    # By pool id: the instances behind `used`. Only a count of our own has them.
    holders: Mapping[str, Sequence[Instance]] | None = field(default=None, compare=False, repr=False)

    def at(self, now: datetime) -> "Snapshot":
        """The same snapshot at a later time, for a reader whose next read has failed."""
        now += self.clock_correction
        aged = tuple(
            replace(pool, stale=True, available=0) if now >= pool.valid_until else pool
            for pool in self.offerings
        )
        expired = self.complete_until is not None and now >= self.complete_until
        return replace(self, offerings=aged, complete=self.complete and not expired)


# Stands in for a ledger that could not be read: it offers nothing, and does not say that any RI has ended.
UNREAD = Snapshot(offerings=(), complete=False)


def offer(
    pool: Pool,
    *,
    used: int,
    claimed: int,
    usage: tuple[Usage, ...],
    observed_at: datetime,
    valid_until: datetime,
    now: datetime,
) -> Offering:
    stale = now >= valid_until
    idle = max(0, pool.reserved - used)
    return Offering(
        pool_id=pool.key.id,
        zone=pool.key.zone,
        zone_id=pool.zone_id,
        instance_type=pool.key.instance_type,
        platform=pool.key.platform,
        tenancy=pool.key.tenancy,
        reserved=pool.reserved,
        withheld=pool.withheld,
        used=used,
        claimed=claimed,
        available=0 if stale else max(0, idle - claimed),
        stale=stale,
        observed_at=observed_at,
        valid_until=valid_until,
        next_expiry=pool.next_expiry,
        expiring=pool.expiring,
        idle_hourly_cost=None if pool.slot_cost is None else round(idle * pool.slot_cost, 6),
        usage=usage,
    )


def usage_of(owners: Iterable[tuple[str | None, str | None]]) -> tuple[Usage, ...]:
    """Tally (cluster, NodePool) pairs. Generated NodePools lead, since their caps depend on it."""
    counts = Counter(owners)
    usage = [Usage(cluster, nodepool, n) for (cluster, nodepool), n in counts.items() if nodepool]
    return tuple(sorted(usage, key=lambda u: (not u.generated, u.cluster or "", u.nodepool)))
