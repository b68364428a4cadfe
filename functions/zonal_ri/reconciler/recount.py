"""Bringing one pool up to date: merge into the evidence, publish `used`, then settle claims."""

from collections.abc import Sequence
from dataclasses import dataclass

from zonal_ri.accounting import evidence as rules
from zonal_ri.accounting.evidence import Sighting
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.accounting.times import MILLISECOND, Clock, to_millis
from zonal_ri.errors import UnavailableError
from zonal_ri.inventory.ec2 import Ec2
from zonal_ri.ledger import claims
from zonal_ri.ledger.items import Evidence, PoolItem
from zonal_ri.ledger.store import Store
from zonal_ri.settings import Settings

_ATTEMPTS = 20


@dataclass(frozen=True)
class Reconciler:
    """What a recount works with."""

    ec2: Ec2
    store: Store
    settings: Settings
    clock: Clock

    def now(self) -> int:
        return to_millis(self.clock())

    @property
    def lag(self) -> int:
        return self.settings.lag // MILLISECOND


def recount(
    reconciler: Reconciler,
    key: PoolKey,
    sightings: Sequence[Sighting],
    evidence: Evidence | None,
    public: PoolItem | None = None,
) -> tuple[Evidence, PoolItem | None]:
    """`evidence` and `public` are as the caller last read them."""
    store = reconciler.store
    evidence = _merge(reconciler, key, sightings, evidence)
    # Even when nothing changed: an earlier writer may have died between its two writes.
    if public is None or public.version < evidence.version:
        public = store.publish(key, evidence)
    if public is not None:
        # Only now does `used` cover these instances, so their slots are never free in between.
        counted, now = {holder.token for holder in evidence.holders.values()}, reconciler.now()
        public = claims.remove_where(store.table, public, lambda c: c.token in counted or c.expires_at <= now)
    return evidence, public


def _merge(
    reconciler: Reconciler, key: PoolKey, sightings: Sequence[Sighting], evidence: Evidence | None
) -> Evidence:
    for _ in range(_ATTEMPTS):
        entries = rules.merge(evidence.entries if evidence else {}, key, sightings, reconciler.lag)
        if evidence and entries == evidence.entries:
            return evidence
        now = reconciler.now()
        entries = rules.forget(entries, now, reconciler.lag)
        written, evidence = reconciler.store.save_evidence(key, evidence, entries, now)
        if written and evidence:
            return evidence
    raise UnavailableError(f"{key.id}: lost the race to write its evidence {_ATTEMPTS} times")
