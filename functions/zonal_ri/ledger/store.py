"""The reconciler's writes. Each carries the condition that stops it from going back in time."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

from zonal_ri.accounting.evidence import Entry
from zonal_ri.accounting.pools import Pool, PoolKey
from zonal_ri.errors import LedgerFormatError, UnavailableError
from zonal_ri.ledger import items
from zonal_ri.ledger.fields import FORMAT
from zonal_ri.ledger.header import HEADER, Note, digest_of, encode_notes
from zonal_ri.ledger.items import Evidence, PoolItem
from zonal_ri.ledger.table import Item, Table, assignments

_ATTEMPTS = 20


@dataclass(frozen=True)
class Store:
    table: Table

    def evidence(self, key: PoolKey) -> Evidence | None:
        return items.decode_evidence(self.table.get(items.evidence_key(key.id)))

    def all_evidence(self) -> dict[str, Item]:
        """By sort key, and undecoded, so that one damaged item concerns only its own pool."""
        return {item["sk"]: item for item in self.table.query(items.PRIVATE)}

    def save_evidence(
        self, key: PoolKey, basis: Evidence | None, entries: dict[str, Entry], now: int
    ) -> tuple[bool, Evidence | None]:
        """Write if `basis` is still current. Returns whether it was, and the evidence that now stands."""
        # Seeded from the clock, so a pool that is collected and returns cannot reuse a version.
        version = max(basis.version + 1 if basis else 1, now)
        evidence = Evidence(version, entries, basis.additions if basis else {})
        packed = items.encode_entries(evidence)
        if len(packed) > items.MAX_EVIDENCE_BYTES:
            self.expire(key)
            raise LedgerFormatError(f"{key.id} has too many instances to track, so it is not offered")
        values = {"format": FORMAT, "version": version, "entries": packed}
        outcome = self.table.update(
            items.evidence_key(key.id),
            f"SET {assignments(values)}",
            "#version = :basis" if basis else "attribute_not_exists(#version)",
            values | ({"basis": basis.version} if basis else {}),
        )
        if outcome.written:
            return True, evidence
        return False, items.decode_evidence(outcome.item)

    def publish(self, key: PoolKey, evidence: Evidence, usage: list[Item], now: int) -> PoolItem | None:
        """Bring `used` up to this evidence. Returns the public item, which is then at least as new.

        `usage` is what the caller expects to replace. If the rows are otherwise, a later release may
        have added fields to them, so the write is made again from the rows that its refusal returns.
        """
        for _ in range(_ATTEMPTS):
            values = items.encode_counts(evidence, usage) | items.encode_count_time(evidence, now)
            outcome = self.table.update(
                items.pool_key(key.id),
                f"SET {assignments(values)}, #free = #reserved - :used",
                "#format = :format AND #version < :version AND #reserved >= :none AND #usage = :expected",
                values | {"format": FORMAT, "none": 0, "expected": usage},
            )
            public = items.decode_pool(outcome.item) if outcome.item else None
            if public is None or public.version >= evidence.version:
                return public
            usage = public.stored["usage"]
        raise UnavailableError(f"{key.id}: lost the race to publish its count {_ATTEMPTS} times")

    def create(self, key: PoolKey, read_at: int) -> tuple[bool, PoolItem]:
        """A pool starts out retired and stale. It is offered only once it is counted and renewed."""
        values = {
            **items.encode_identity(key),
            **items.encode_facts(Pool(key)),
            **dict.fromkeys(("used", "free", "version", "observed_at", "valid_until"), 0),
            "usage": [],
            "claims": {},
            "retired_at": read_at,
        }
        outcome = self.table.update(
            items.pool_key(key.id), f"SET {assignments(values)}", "attribute_not_exists(#format)", values
        )
        return outcome.written, items.decode_pool(outcome.item)

    def renew(self, pool: Pool, read_at: int, valid_until: int, retired_at: int) -> PoolItem | None:
        """RI facts are ordered by when their read began, not by `version`, so events cannot starve them."""
        values = items.encode_facts(pool)
        values |= {"observed_at": read_at, "valid_until": valid_until, "retired_at": retired_at}
        condition = "#format = :format AND #version > :zero AND #observed_at <= :observed_at"
        was_retired = 0 < retired_at < read_at
        if was_retired:
            condition += " AND #retired_at > :zero"
        outcome = self.table.update(
            items.pool_key(pool.key.id),
            f"SET {assignments(values)}, #free = :reserved - #used",
            condition,
            values | {"format": FORMAT, "zero": 0},
        )
        if was_retired and outcome.item.get("retired_at") == 0 and not outcome.written:
            return self.renew(
                pool, read_at, valid_until, retired_at=read_at
            )  # it returned, so its hour starts again
        return items.decode_pool(outcome.item) if outcome.item else None

    def collect(self, item: PoolItem) -> bool:
        """Delete a pool's two items. False if either has changed."""
        pool_id, version = item.pool.key.id, {"version": item.version}
        # Two sweeps can begin in the same millisecond, so `observed_at` alone does not show a return.
        still_retired = "#observed_at = :observed_at AND #retired_at = :retired_at"
        times = {"observed_at": item.observed_at, "retired_at": item.retired_at}
        return self.table.delete_together(
            (items.pool_key(pool_id), still_retired, times),
            (items.evidence_key(pool_id), "#version = :version", version),
        )

    def announce(self, pools: Iterable[Pool], read_at: int, *, is_first: bool) -> int | None:
        """Record a read of the RIs. Returns since when every read has agreed, or None if a later one won.

        A pool renewed since then need not be rewritten: any slower sweep that saw other facts is
        older than the pool's `observed_at`, and `renew` refuses it.

        `is_first` says that this sweep found no header. One that has gone since may have named a later read.
        """
        values = {"format": FORMAT, "read_at": read_at, "digest": digest_of(pools)}
        change = f"SET {assignments(values)}"
        latest = "#format = :format AND #read_at <= :read_at"
        outcome = self.table.update(HEADER, change, f"{latest} AND #digest = :digest", values)
        if not outcome.written:
            outcome = self.table.update(
                HEADER,
                f"{change}, #same_since = :read_at",
                f"attribute_not_exists(#format) OR {latest}" if is_first else latest,
                values,
            )
        if not outcome.written:
            return None
        same_since = outcome.item.get("same_since")
        return int(same_since) if isinstance(same_since, Decimal) else read_at

    def complete(self, read_at: int, valid_until: int) -> None:
        values = {"swept_at": read_at, "valid_until": valid_until}
        latest = "attribute_not_exists(#swept_at) OR #swept_at <= :swept_at"
        self.table.update(HEADER, f"SET {assignments(values)}", latest, values)

    def save_notes(self, notes: Iterable[Note]) -> None:
        values = {"notes": encode_notes(notes), "format": FORMAT}
        self.table.update(HEADER, "SET #notes = :notes", "#format = :format", values)

    def save_account(self, account: str) -> None:
        values = {"account": account, "format": FORMAT}
        self.table.update(HEADER, "SET #account = :account", "#format = :format", values)

    def expire(self, key: PoolKey) -> None:
        public = items.pool_key(key.id)
        self.table.update(
            public, "SET #valid_until = :never", "#format = :format", {"never": 0, "format": FORMAT}
        )
