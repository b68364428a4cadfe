"""Bringing one pool up to date: merge into the evidence, publish `used`, then settle claims."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from zonal_ri.accounting import evidence as rules
from zonal_ri.accounting import gangs
from zonal_ri.accounting.evidence import Sighting
from zonal_ri.accounting.instances import ENDED
from zonal_ri.accounting.offerings import Damage
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.accounting.times import MILLISECOND, Clock, to_millis
from zonal_ri.errors import UnavailableError
from zonal_ri.inventory.ec2 import Ec2
from zonal_ri.ledger import claims, items
from zonal_ri.ledger.items import Evidence, Lease, PoolItem
from zonal_ri.ledger.store import Store
from zonal_ri.reconciler.audit import miscount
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


class Recounted(NamedTuple):
    evidence: Evidence
    public: PoolItem | None
    repaired: tuple[Damage, ...] = ()


def recount(
    reconciler: Reconciler,
    key: PoolKey,
    sightings: Sequence[Sighting],
    evidence: Evidence | None,
    public: PoolItem | None = None,
) -> Recounted:
    """`evidence` and `public` are as the caller last read them."""
    usage = public.stored["usage"] if public else items.encode_usage(evidence.usage if evidence else ())
    evidence = merge(reconciler, key, sightings, evidence)
    # Even when nothing changed: an earlier writer may have died between its two writes.
    if public is None or public.version < evidence.version:
        public = reconciler.store.publish(key, evidence, usage, reconciler.now())
    evidence, public, repaired = _confirm(reconciler, key, evidence, public)
    if public is not None:
        public = _settle(reconciler, sightings, evidence, public)
    return Recounted(evidence, public, repaired)


def merge(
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
    raise _starved(key)


def _confirm(reconciler: Reconciler, key: PoolKey, evidence: Evidence, public: PoolItem | None) -> Recounted:
    """Make sure that `used` covers the evidence, before any claim is settled on the strength of it.

    A public version above ours is a faster writer's, or was edited. Rewriting the evidence above that
    version tells which: the write is refused if there was a faster writer, and otherwise lets us publish.
    """
    store = reconciler.store
    repaired: tuple[Damage, ...] = ()
    for _ in range(_ATTEMPTS):
        if public is None or not (reason := miscount(public, evidence)):
            return Recounted(evidence, public, repaired)
        written, latest = store.save_evidence(key, evidence, evidence.entries, public.version + 1)
        if latest is None:
            return Recounted(evidence, None)
        if written:
            repaired = (Damage(items.pool_key(key.id).id, f"{reason}. It was rewritten", key.id),)
        evidence = latest
        if public.version < evidence.version:
            public = store.publish(key, evidence, public.stored["usage"], reconciler.now())
    raise _starved(key)


def _settle(
    reconciler: Reconciler, sightings: Sequence[Sighting], evidence: Evidence, public: PoolItem
) -> PoolItem:
    # Only now does `used` cover these instances, so their slots are never free in between.
    counted = {holder.token for holder in evidence.holders.values() if holder.token}
    # An instance that came and went between two recounts will never be counted.
    ended = {i.token for s in sightings if (i := s.instance) and i.state in ENDED and i.token}
    # The last sweep's clock must agree, so that one clock that is ahead cannot end open claims.
    expired_by = min(reconciler.now(), public.observed_at)

    def is_finished(claim: Lease) -> bool:
        if claim.token in counted or claim.token in ended or claim.expires_at <= expired_by:
            return True
        member = gangs.member_of(claim.token)
        return member is not None and member.position <= launched(member.gang)

    @cache
    def launched(gang: str) -> int:
        """One that has stopped or ended has used its launch too."""
        recorded = {instance_id for instance_id, entry in evidence.entries.items() if entry.token == gang}
        brief = {i.id for s in sightings if (i := s.instance) and i.state in ENDED and i.token == gang}
        return len(recorded | brief)

    return claims.remove_where(reconciler.store.table, public, is_finished)


def _starved(key: PoolKey) -> UnavailableError:
    return UnavailableError(f"{key.id}: lost the race to write its evidence {_ATTEMPTS} times")
