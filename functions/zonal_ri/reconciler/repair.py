"""What a sweep does about damage: repair what it owns, leave out the rest, and keep a list of both."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from zonal_ri.accounting import evidence as rules
from zonal_ri.accounting.evidence import Sighting
from zonal_ri.accounting.offerings import Damage
from zonal_ri.accounting.pools import Pool, PoolKey
from zonal_ri.accounting.times import MAX_SKEW
from zonal_ri.errors import LedgerFormatError
from zonal_ri.ledger import fields, items, repairs
from zonal_ri.ledger.header import HEADER, Header, updated_notes
from zonal_ri.ledger.items import Evidence, PoolItem
from zonal_ri.ledger.table import Item
from zonal_ri.reconciler.recount import Reconciler

_ATTEMPTS = 20
_DAY = 86_400_000
_SLOTS_FREED = "is free again, though a launch may be under way"


@dataclass
class Repairer:
    reconciler: Reconciler
    read_at: int  # when the sweep began
    valid_until: int
    left_out: list[Damage] = field(default_factory=list)
    repaired: list[Damage] = field(default_factory=list)

    def header(self, header: Header) -> None:
        """A header that is dated ahead would supersede every sweep until that time came."""
        reason = header.doubt(self.reconciler.now(), MAX_SKEW)
        if reason and repairs.restart_header(self.reconciler.store.table, header.stored, self.read_at):
            self.repaired.append(Damage(HEADER.id, f"{reason}. It was rewritten"))

    def rewind(self, key: PoolKey, evidence: Evidence, public: PoolItem | None) -> Evidence | None:
        """A reading that is dated ahead would outrank every true one until that time came."""
        for _ in range(_ATTEMPTS):
            now = self.reconciler.now()
            # Evidence that was published before we read the ledger is older than all of our readings.
            older_than_ours = public is not None and public.version == evidence.version
            entries = rules.rewind(evidence.entries, now + MAX_SKEW, self.read_at if older_than_ours else now)
            if entries == evidence.entries:
                break
            written, latest = self.reconciler.store.save_evidence(key, evidence, entries, now)
            if written:
                self._note_evidence(key, "it held readings dated in the future. They were set back")
            if written or latest is None:
                return latest
            evidence = latest  # a recount got in first, and it keeps the dates that it finds
        return evidence

    def lost_evidence(
        self, key: PoolKey, stored: Item, reason: str, sightings: Sequence[Sighting], public: PoolItem | None
    ) -> bool:
        """Clear the way for evidence made from this sweep's listing. False if the pool must wait."""
        store, lag = self.reconciler.store, self.reconciler.lag
        if fields.of_later_format(stored):
            return self._withdraw(key, f"{reason}, so the pool offers nothing")
        listed = sum(entry.holds for entry in rules.merge({}, key, sightings, lag).values())
        # EC2 may not list an instance that was counted so lately.
        if public and listed < public.used and public.counted_within(lag, self.read_at):
            return self._withdraw(key, f"{reason}, so the pool offers nothing until EC2 has caught up")
        if "version" in stored:
            repairs.discard_evidence(store.table, key, stored)
        self._note_evidence(key, f"{reason}. It was rebuilt from EC2")
        return True

    def orphaned_evidence(self, key: PoolKey, stored: Item) -> None:
        """No sweep recounts its pool. If it cannot be read, that pool's events would fail for ever."""
        try:
            items.read_evidence(stored)
        except LedgerFormatError as error:
            if fields.of_later_format(stored):
                reason = f"{error}, so it is left out"
                self.left_out.append(Damage(items.evidence_key(key.id).id, reason, key.id))
            elif repairs.delete_orphaned_evidence(self.reconciler.store.table, key, stored):
                self._note_evidence(key, f"{error}. Its pool has gone, so it was deleted")

    def renumbered(self, key: PoolKey, evidence: Evidence, published: int) -> Evidence:
        """If its version was lowered, any slow writer could publish an older count over it."""
        now = self.reconciler.now()
        # A wrong clock can have put true versions a little ahead. One that is further out was edited.
        version = max(now, published + 1) if published < now + _DAY else now
        _, latest = self.reconciler.store.save_evidence(key, evidence, evidence.entries, version)
        return latest or evidence

    def pool(self, pool: Pool, seen: Item, reason: str, evidence: Evidence) -> PoolItem | None:
        """Rewrite all that the reconciler owns in the item. Its claims, and unknown attributes, stay.

        None if the item has gone meanwhile, as when another sweep has collected the pool.
        """
        table, key = self.reconciler.store.table, pool.key
        outcome = "It was rewritten"
        repairs.restore_counts(table, key, seen, evidence, self.read_at)
        if not isinstance(seen.get("claims"), dict):
            repairs.restore_claims_map(table, key, seen)
            outcome += f", and any slot that was claimed {_SLOTS_FREED}"
        item = repairs.restore_facts(table, pool, seen, self.read_at, self.valid_until)
        if item and _was_overtaken(seen, item, evidence):
            return self.pool(pool, item, reason, evidence)
        if not item:
            return None
        public = items.decode_pool(item)
        self.note_pool(key, f"{reason}. {outcome}")
        return public

    def claims(self, public: PoolItem) -> PoolItem | None:
        """Remove malformed claims. Only a sweep does, because only a sweep can tell everyone."""
        key = public.pool.key
        malformed = public.malformed_claims(self.reconciler.now())
        if not malformed:
            return public
        removed, item = repairs.remove_claims(self.reconciler.store.table, key, public.stored, [*malformed])
        for claim_id in removed:
            reason = f"a malformed claim: {malformed[claim_id]}. It was removed, and its slot {_SLOTS_FREED}"
            self.repaired.append(Damage(claim_id, reason, key.id))
        return items.decode_pool(item) if item else None

    def note_pool(self, key: PoolKey, reason: str) -> None:
        self.repaired.append(Damage(items.pool_key(key.id).id, reason, key.id))

    def tell_readers(self, header: Header) -> None:
        notes = updated_notes(header.notes, self.left_out, self.repaired, self.read_at)
        if notes != header.notes:
            self.reconciler.store.save_notes(notes)

    def _note_evidence(self, key: PoolKey, reason: str) -> None:
        self.repaired.append(Damage(items.evidence_key(key.id).id, reason, key.id))

    def _withdraw(self, key: PoolKey, reason: str) -> bool:
        self.reconciler.store.expire(key)
        self.left_out.append(Damage(items.evidence_key(key.id).id, reason, key.id))
        return False


def _was_overtaken(seen: Item, item: Item, evidence: Evidence) -> bool:
    """Whether a slower sweep's repair of an earlier fault got in first, and left the item unreadable."""
    version = item.get("version")
    if not isinstance(version, Decimal) or version == seen.get("version") or version >= evidence.version:
        return False
    try:
        items.read_pool(item)
    except LedgerFormatError:
        return True
    return False
