"""The sweep: read the RIs, then recount every pool."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from zonal_ri.accounting.evidence import Sighting
from zonal_ri.accounting.history import Survey
from zonal_ri.accounting.instances import ENDED, Instance
from zonal_ri.accounting.offerings import Damage, Offering
from zonal_ri.accounting.pools import Pool, PoolKey, key_of
from zonal_ri.accounting.times import MAX_SKEW, MILLISECOND
from zonal_ri.accounting.users import Elsewhere
from zonal_ri.errors import LedgerFormatError, ZonalRiError
from zonal_ri.inventory.ec2 import MAY_FILL_A_SLOT
from zonal_ri.ledger import elsewhere, fields, items, marks
from zonal_ri.ledger.header import HEADER
from zonal_ri.ledger.items import Evidence, PoolItem
from zonal_ri.ledger.public import read_public, stray
from zonal_ri.ledger.table import Item
from zonal_ri.reconciler import audit, history
from zonal_ri.reconciler.listings import Lister
from zonal_ri.reconciler.recount import Reconciler, merge, recount
from zonal_ri.reconciler.repair import Repairer
from zonal_ri.reconciler.reservations import read_reservations

# A lagging read of the RIs can retire a pool by mistake; its claims and evidence must outlive that.
KEEP_RETIRED = 3_600_000


@dataclass
class Swept:
    offerings: list[Offering] = field(default_factory=list)
    failures: dict[PoolKey, ZonalRiError] = field(default_factory=dict)
    # False if a pool failed, or if a sweep that read the RIs later got in first.
    complete: bool = False
    warnings: list[str] = field(default_factory=list)
    damage: list[Damage] = field(default_factory=list)  # what was left out, or repaired


def sweep(reconciler: Reconciler, *, renew_all: bool, account: str | None = None) -> Swept:
    """Raises if the RIs or the ledger cannot be read. Other failures concern only their own pools."""
    return _Sweep(reconciler, renew_all).run(account)


class _Sweep:
    def __init__(self, reconciler: Reconciler, renew_all: bool) -> None:
        self.reconciler, self.store, self.renew_all = reconciler, reconciler.store, renew_all
        self.result = Swept()
        self.read_at = reconciler.now()
        self.valid_until = self.read_at + reconciler.settings.max_age // MILLISECOND
        self.public = read_public(self.store.table)
        self.header, self.stored = self.public.header, self.public.pools
        self.repairer = Repairer(reconciler, self.read_at, self.valid_until)
        self.stored_evidence: dict[str, Item] = {}
        self.evidence: dict[PoolKey, Evidence | None] = {}
        self.unreadable_evidence: dict[PoolKey, str] = {}  # the reasons
        self.orphaned_evidence: dict[PoolKey, Item] = {}  # of pools that have neither RIs nor a public item
        self.sightings: defaultdict[PoolKey, list[Sighting]] = defaultdict(list)

    def run(self, account: str | None) -> Swept:
        reservations = read_reservations(self.reconciler, self.public, self.read_at, self.valid_until)
        self.repairer.left_out += reservations.left_out
        self.result.warnings += reservations.warnings
        pools = reservations.pools
        keys = self._keys(pools)
        self._read_instances(keys)
        readable = sorted(keys - self.result.failures.keys())
        is_latest = bool(readable or not keys) and self._write_all(pools, readable)
        self.result.damage += self.repairer.left_out + self.repairer.repaired
        if self.renew_all:
            self._check_marks()
        if is_latest:
            survey = history.survey_of(reservations, self.result.offerings, self.read_at, self.valid_until)
            self._keep_history(survey)
            self._name_account(account)
        return self.result

    def _write_all(self, pools: dict[PoolKey, Pool], keys: list[PoolKey]) -> bool:
        """False if a sweep that read the RIs later got in first."""
        own_header = not fields.of_later_format(self.header.stored)
        same_since: int | None = self.read_at
        if own_header:
            self.repairer.header(self.header)
            is_first = "format" not in self.header.stored
            same_since = self.store.announce(pools.values(), self.read_at, is_first=is_first)
        else:
            self.repairer.left_out.append(Damage(HEADER.id, f"{self.header.unreadable}, so it is left out"))
        if not self.header.stored and any(item.observed_at for item in self.stored.values()):
            self.repairer.repaired.append(Damage(HEADER.id, "it was missing. It was rewritten"))
        for key in keys:
            with self._concerning([key]):
                retired = Pool(key, self.stored[key.id].pool.zone_id if key.id in self.stored else None)
                self._write(pools.get(key, retired), same_since)
        if own_header and same_since is not None and not self.result.failures:
            self.store.complete(self.read_at, self.valid_until)
            self.result.complete = True
        if not self.result.failures:
            with self._only_warning("damaged evidence was not deleted"):
                for key, stored in self.orphaned_evidence.items():
                    self.repairer.orphaned_evidence(key, stored)
        # The repairs have been made, and must still reach the log.
        with self._only_warning("the damage was not noted in the ledger"):
            self.repairer.tell_readers(self.header)
        return same_since is not None

    def _keep_history(self, survey: Survey) -> None:
        with self._only_warning("this sweep is not in the history"):
            if items.dated_ahead(self.header.latest, self.reconciler.now(), MAX_SKEW):
                # The wrong clock may be ours, and would put this sweep in a day that is over.
                raise LedgerFormatError("the last sweep is dated after it: a clock was wrong")
            holders = history.holders_in(self.sightings)
            tag = self.reconciler.settings.owner_tag
            survey = history.with_users(survey, self.result.offerings, holders, tag, self._costs_elsewhere())
            if damage := history.record(self.reconciler, survey):
                self.result.damage.append(damage)

    def _costs_elsewhere(self) -> Elsewhere:
        """They concern only generated NodePools, so an account that has none does not pay for this query."""
        if any(usage.generated for pool in self.result.offerings for usage in pool.usage):
            with self._only_warning("what the slots saved since this sweep is not in the history"):
                found = elsewhere.read(self.store.table, self.read_at)
                self.result.warnings += found.warnings
                return found.work
        return {}

    def _name_account(self, account: str | None) -> None:
        if account and account != self.header.account:
            with self._only_warning("the account's id was not noted in the ledger"):
                self.store.save_account(account)

    def _keys(self, pools: dict[PoolKey, Pool]) -> set[PoolKey]:
        """The pools to recount. An unreadable item is repaired only if it is known to be a pool's."""
        keys = {pool_id: item.pool.key for pool_id, item in self.stored.items()} | {k.id: k for k in pools}
        self.repairer.left_out += self.public.strays
        unclaimed = self.public.unreadable.keys() - keys.keys()
        evidence = self.store.all_evidence() if unclaimed else {}
        for name in unclaimed:
            if items.evidence_key(name).sk in evidence and (key := key_of(name)):
                keys[name] = key
        for name, unreadable in self.public.unreadable.items():
            if name not in keys or fields.of_later_format(unreadable.stored):
                keys.pop(name, None)
                self.repairer.left_out.append(self.public.left_out(name))
        return set(keys.values())

    def _read_instances(self, keys: Collection[PoolKey]) -> None:
        zones = defaultdict(list)
        for key in sorted(keys):
            zones[key.zone].append(key)
        lister = Lister(self.reconciler, self._states, self._concerning)
        listings = lister.by_zone(zones)
        self.stored_evidence = self.store.all_evidence()
        self._sort_unused_evidence(keys)
        for zone, (read_at, listing) in listings.items():
            for key in zones[zone]:
                self._decode_evidence(key)
            self._sort_listing(listing, read_at)
            self._find_missing(zones[zone], listing)
        for glimpse in lister.glimpses:
            if glimpse.instance and glimpse.instance.pool in self.evidence:
                self.sightings[glimpse.instance.pool].append(glimpse)

    def _sort_unused_evidence(self, keys: Collection[PoolKey]) -> None:
        used = {items.evidence_key(key.id).sk for key in keys}
        for sort_key, item in self.stored_evidence.items():
            if sort_key in used:
                continue
            key = key_of(sort_key.removeprefix(items.POOL_PREFIX))
            is_ours = sort_key.startswith(items.POOL_PREFIX) and ("version" in item or "entries" in item)
            if key and is_ours and key.id not in self.public.unreadable:
                self.orphaned_evidence[key] = item
            elif "format" not in item:
                self.repairer.left_out.append(stray(item))

    def _states(self, keys: list[PoolKey]) -> tuple[str, ...]:
        """An open claim's instance may have ended already. Otherwise the ended are not worth reading."""
        stored = (self.stored[key.id] for key in keys if key.id in self.stored)
        claimed = any(lease.expires_at > self.read_at for item in stored for lease in item.claims.values())
        claimed |= any(key.id in self.public.unreadable for key in keys)  # its claims outlive the repair
        return (*MAY_FILL_A_SLOT, *sorted(ENDED)) if claimed else MAY_FILL_A_SLOT

    def _decode_evidence(self, key: PoolKey) -> None:
        self.evidence[key] = None
        if item := self.stored_evidence.get(items.evidence_key(key.id).sk):
            try:
                self.evidence[key] = items.read_evidence(item)
            except LedgerFormatError as error:
                self.unreadable_evidence[key] = str(error)

    def _sort_listing(self, listing: dict[str, Instance], read_at: int) -> None:
        for instance in listing.values():
            if instance.pool in self.evidence:
                self.sightings[instance.pool].append(Sighting(instance.id, instance, read_at))
            if instance.problem:
                pool_id = instance.pool.id if instance.pool in self.evidence else None
                reason = f"an instance whose record is odd: {instance.problem}"
                self.repairer.left_out.append(Damage(instance.id, reason, pool_id))
        codes = sorted({i.billed_as for i in listing.values() if i.platform is None})
        self.result.warnings += [f"instances with billing code {code} match no pool" for code in codes]

    def _find_missing(self, keys: list[PoolKey], listing: dict[str, Instance]) -> None:
        """Absence from a listing proves nothing, so ask about each such holder by id."""
        missing = {
            key: ids
            for key in keys
            if (evidence := self.evidence.get(key))
            and (ids := [i for i in evidence.holders if i not in listing or listing[i].pool != key])
        }
        with self._concerning(missing):
            read_at = self.reconciler.now()
            found = self.reconciler.ec2.look_up({i for ids in missing.values() for i in ids})
            for key, ids in missing.items():
                last_swept = self._last_swept(key)
                self.sightings[key] += [
                    Sighting(i, found.get(i), read_at, last_swept=last_swept) for i in ids
                ]
            # It may have come back as another type, which the listing was too early to show.
            for instance in found.values():
                if instance.pool in self.evidence and instance.id not in missing.get(instance.pool, ()):
                    self.sightings[instance.pool].append(Sighting(instance.id, instance, read_at))

    def _last_swept(self, key: PoolKey) -> int:
        """If the ledger cannot say, then as late as it can have been, so that no slot is freed early."""
        if self.header.unreadable or key.id in self.public.unreadable:
            return self.read_at
        last_swept = max(
            self.header.swept_at, self.stored[key.id].observed_at if key.id in self.stored else 0
        )
        return self.read_at if last_swept > self.reconciler.now() + MAX_SKEW else last_swept

    def _write(self, pool: Pool, same_since: int | None) -> None:
        key = pool.key
        public, evidence = self.stored.get(key.id), self.evidence[key]
        fault = self._fault(pool, same_since or self.read_at)
        lost = self._why_no_evidence(pool)
        if same_since is None and (public is None or fault or lost):
            return  # the sweep that superseded this one knows better
        if lost and not self._replace_evidence(key, lost):
            return
        if evidence:
            evidence = self.repairer.rewind(key, evidence, public)
        if fault:
            seen = public.stored if public else self.public.unreadable[key.id].stored
            evidence = merge(self.reconciler, key, self.sightings[key], evidence)
            if public and evidence.version < public.version:
                evidence = self.repairer.renumbered(key, evidence, public.version)
            public = self.repairer.pool(pool, seen, fault, evidence)
            if public is None and pool.retired:
                return
        if public is None:
            created, public = self.store.create(key, self.read_at)
            if created and evidence:
                self.repairer.note_pool(key, "it was missing. It was rewritten, and any claims are lost")
        _, public, repaired = recount(self.reconciler, key, self.sightings[key], evidence, public)
        if not lost:  # if it was, the new evidence is bound to disagree with the item
            self.repairer.repaired += repaired
        public = public and self.repairer.claims(public)
        if public is None or same_since is None:
            return
        if pool.retired and self._collectable(public) and self.store.collect(public):
            return
        if self._due(pool, public, same_since):
            retired_at = (public.retired_at or self.read_at) if pool.retired else 0
            public = self.store.renew(pool, self.read_at, self.valid_until, retired_at)
        if public and not public.pool.retired:
            self.result.offerings.append(public.offering(self.reconciler.clock()))

    def _fault(self, pool: Pool, same_since: int) -> str | None:
        """What was wrong with the pool's public item when this sweep read it, if anything."""
        if unreadable := self.public.unreadable.get(pool.key.id):
            return unreadable.reason
        public, evidence = self.stored.get(pool.key.id), self.evidence[pool.key]
        if public is None:
            return None
        # A later sweep's facts may rightly differ from ours, even if a damaged header let us go on.
        renewed_since = public.observed_at > self.read_at
        max_ages = {self.valid_until - self.read_at, self.header.valid_until - self.header.swept_at}
        return (
            public.doubt(self.reconciler.now(), MAX_SKEW)
            or (audit.miscount(public, evidence) if evidence else None)
            or (None if renewed_since else audit.misstatement(public, pool, same_since, max_ages))
        )

    def _why_no_evidence(self, pool: Pool) -> str | None:
        public = self.stored.get(pool.key.id)
        # Another sweep may have collected a retired pool between our two reads.
        expected = public is not None and public.version > 0 and not public.pool.retired
        missing = "it was missing" if expected and not self.evidence[pool.key] else None
        return self.unreadable_evidence.get(pool.key, missing)

    def _replace_evidence(self, key: PoolKey, reason: str) -> bool:
        stored = self.stored_evidence.get(items.evidence_key(key.id).sk, {})
        return self.repairer.lost_evidence(key, stored, reason, self.sightings[key], self.stored.get(key.id))

    def _check_marks(self) -> None:
        """No count rests on a mark, so the scheduled sweeps do not pay for this query."""
        with self._only_warning("the marks were not checked"):
            stored = self.store.table.query(items.MARKS)
            self.result.damage += marks.decode(stored, self.reconciler.now()).damage

    def _due(self, pool: Pool, public: PoolItem, same_since: int) -> bool:
        """Renewing an unchanged pool only after a third of `max age` halves the largest item on the bill."""
        max_age = self.valid_until - self.read_at
        return (
            self.renew_all
            or items.encode_facts(public.pool) != items.encode_facts(pool)
            or public.observed_at <= same_since
            or public.valid_until != public.observed_at + max_age
            or self.read_at - public.observed_at >= max_age / 3
        )

    def _collectable(self, public: PoolItem) -> bool:
        wanted = public.claims or any(usage.generated for usage in public.usage)
        return public.pool.retired and not wanted and self.read_at - public.retired_at >= KEEP_RETIRED

    @contextmanager
    def _concerning(self, keys: Collection[PoolKey]) -> Iterator[None]:
        try:
            yield
        except ZonalRiError as error:
            self.result.failures |= dict.fromkeys(keys, error)

    @contextmanager
    def _only_warning(self, consequence: str) -> Iterator[None]:
        """For work on which no count rests."""
        try:
            yield
        except ZonalRiError as error:
            self.result.warnings.append(f"{consequence}: {error}")
