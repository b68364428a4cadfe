"""A pool's two items, shared by the writer and the readers. docs/ledger-format.md specifies them."""

import json
import math
import zlib
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from zonal_ri.accounting import gangs
from zonal_ri.accounting.claims import MAX_TTL, Claim
from zonal_ri.accounting.evidence import Entry
from zonal_ri.accounting.offerings import Offering, Usage, offer, usage_of
from zonal_ri.accounting.pools import Pool, PoolKey
from zonal_ri.accounting.times import MILLISECOND, from_millis, iso, to_millis
from zonal_ri.errors import LedgerFormatError
from zonal_ri.ledger import fields
from zonal_ri.ledger.table import Item, Key

PUBLIC = "ledger"
PRIVATE = "evidence"
MARKS = "unavailable"
HISTORY = "history"
ELSEWHERE = "elsewhere"
POOL_PREFIX = "pool#"

# With the limits in holders.py, these keep a public item under DynamoDB's 400 KB.
MAX_CLAIMS = 1_000
MAX_USAGE = 100
MAX_EVIDENCE_BYTES = 390_000

# AWS refuses a request from a clock that is further out, so no working scheduler's is.
SCHEDULER_SKEW = 15 * 60_000
LONGEST_MAX_AGE = 86_400_000
# September 2001. An earlier expiry is in seconds, or is a duration, and its launch may still be under way.
_SECOND = 1000
_EARLIEST_EXPIRY = 10**12
# The RI facts that `expiring` repeats, to show which RIs it was counted for.
_COUNTED_FOR = ("next_expiry", "reserved")


def pool_key(pool_id: str) -> Key:
    return Key(PUBLIC, POOL_PREFIX + pool_id)


def evidence_key(pool_id: str) -> Key:
    return Key(PRIVATE, POOL_PREFIX + pool_id)


class Lease(NamedTuple):
    token: str
    expires_at: int


# A claim that cannot be read may stand for a launch, so it holds its slot until a sweep removes it.
_UNREADABLE = Lease("", fields.LATEST_TIME)


@dataclass(frozen=True, kw_only=True)
class PoolItem:
    pool: Pool
    used: int
    free: int
    usage: tuple[Usage, ...]
    version: int
    claims: dict[str, Lease]
    observed_at: int
    valid_until: int
    retired_at: int
    stored: Item = field(repr=False)  # with whatever a later release has added

    def offering(self, now: datetime) -> Offering:
        millis = to_millis(now)
        valid_until = min(self.valid_until, millis) if self.doubt(millis) else self.valid_until
        return offer(
            self.pool,
            used=self.used,
            claimed=sum(lease.expires_at > millis for lease in self.claims.values()),
            usage=self.usage,
            observed_at=from_millis(self.observed_at),
            valid_until=from_millis(valid_until),
            now=now,
        )

    def counted_within(self, duration: int, now: int) -> bool:
        counted_at = self.stored.get("counted_at")
        times = [self.version, int(counted_at)] if isinstance(counted_at, Decimal) else [self.version]
        return any(now - duration < time < now + duration for time in times)

    def claim(self, claim_id: str) -> Claim:
        lease = self.claims[claim_id]
        return Claim(self.pool.key.id, claim_id, gangs.tag_of(lease.token), from_millis(lease.expires_at))

    def doubt(self, now: int, skew: int = SCHEDULER_SKEW) -> str | None:
        """Why no sweep with a right clock can have written this item, or None."""
        if self.free != self.pool.reserved - self.used:
            return f"its free is {self.free}, with {self.pool.reserved} reserved and {self.used} used"
        if self.pool.retired != bool(self.retired_at):
            return f"its retired_at is {self.retired_at}, with {self.pool.reserved} reserved"
        if self.valid_until > self.observed_at + LONGEST_MAX_AGE:
            return f"it is valid until {iso(from_millis(self.valid_until))}, longer than any max age"
        return dated_ahead(max(self.observed_at, self.retired_at), now, skew)

    def malformed_claims(self, now: int) -> dict[str, str]:
        """The reason for each, by claim id."""
        latest = now + MAX_TTL // MILLISECOND + SCHEDULER_SKEW
        return {
            claim_id: _why_unreadable(self.stored["claims"][claim_id])
            or f"it expires at {iso(from_millis(lease.expires_at))}, more than 24 hours ahead"
            for claim_id, lease in self.claims.items()
            if lease.expires_at > latest
        }


@dataclass(frozen=True)
class Evidence:
    version: int = 0
    entries: dict[str, Entry] = field(default_factory=dict)
    # By instance id: the positions that a later release has added to its row.
    additions: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def holders(self) -> dict[str, Entry]:
        return {instance_id: entry for instance_id, entry in self.entries.items() if entry.holds}

    @property
    def usage(self) -> tuple[Usage, ...]:
        return usage_of((holder.cluster, holder.nodepool) for holder in self.holders.values())[:MAX_USAGE]


def dated_ahead(time: int, now: int, skew: int) -> str | None:
    if time <= now + skew:
        return None
    return f"it is dated {iso(from_millis(time))}, in the future: a sweep's clock was wrong, or it was edited"


def decode_pool(item: Item) -> PoolItem:
    try:
        return read_pool(item)
    except LedgerFormatError as error:
        raise LedgerFormatError(f"ledger item {item['sk']} cannot be read: {error}") from None


def read_pool(item: Item) -> PoolItem:
    """As `decode_pool`, but an error gives only the reason."""
    fields.check_format(item)
    key = PoolKey(*(fields.text(item, name) for name in PoolKey._fields))
    if not item["sk"] == POOL_PREFIX + key.id == POOL_PREFIX + fields.text(item, "pool_id"):
        raise LedgerFormatError("its key, its pool_id and its zone, type, platform and tenancy disagree")
    if not isinstance(item.get("claims"), dict):
        raise fields.unexpected(item, "claims", "a map")
    return PoolItem(
        pool=_facts(key, item),
        used=fields.count(item, "used"),
        free=fields.count(item, "free", least=-fields.MOST_SLOTS),
        usage=_usage(item),
        version=fields.time(item, "version"),
        claims={claim_id: _lease(claim) for claim_id, claim in item["claims"].items()},
        observed_at=fields.time(item, "observed_at"),
        valid_until=fields.time(item, "valid_until"),
        retired_at=fields.time(item, "retired_at"),
        stored=item,
    )


def _facts(key: PoolKey, item: Item) -> Pool:
    cost = item.get("slot_cost")
    if not isinstance(cost, Decimal) and not fields.is_null(item, "slot_cost"):
        raise fields.unexpected(item, "slot_cost", "a number")
    never_expires = fields.is_null(item, "next_expiry")
    return Pool(
        key=key,
        zone_id=None if fields.is_null(item, "zone_id") else fields.text(item, "zone_id"),
        reserved=fields.count(item, "reserved"),
        withheld=fields.count(item, "withheld"),
        next_expiry=None if never_expires else from_millis(fields.time(item, "next_expiry")),
        expiring=None if never_expires else _expiring(item),
        slot_cost=None if cost is None else float(cost),
    )


def _expiring(item: Item) -> int | None:
    """None unless it was counted for the item's present RIs: an older release renews those and leaves it."""
    stored = item.get("expiring")
    if not isinstance(stored, dict) or any(stored.get(name) != item[name] for name in _COUNTED_FOR):
        return None
    try:
        slots = fields.count(stored, "slots", least=1)
    except LedgerFormatError:
        return None
    return slots if slots <= item["reserved"] else None


def _usage(item: Item) -> tuple[Usage, ...]:
    rows = item.get("usage")
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise fields.unexpected(item, "usage", "a list of maps")
    try:
        return tuple(
            Usage(
                cluster=None if fields.is_null(row, "cluster") else fields.text(row, "cluster"),
                nodepool=fields.text(row, "nodepool"),
                instances=fields.count(row, "instances"),
            )
            for row in rows
        )
    except LedgerFormatError as error:
        raise LedgerFormatError(f"a row of its usage is damaged: {error}") from None


def _lease(claim: Any) -> Lease:
    if _why_unreadable(claim):
        return _UNREADABLE
    # Rounded up, it compares with a whole millisecond just as it does in a condition.
    return Lease(claim["token"], math.ceil(claim["expires_at"]))


def _why_unreadable(claim: object) -> str | None:
    if not isinstance(claim, dict):
        return f"it is {fields.shown(claim)}, not a map"
    token, expires_at = claim.get("token"), claim.get("expires_at")
    if not isinstance(token, str) or not token:
        return str(fields.unexpected(claim, "token", "a random string"))
    if not isinstance(expires_at, Decimal) or not _EARLIEST_EXPIRY <= expires_at <= fields.LATEST_TIME:
        return str(fields.unexpected(claim, "expires_at", "a time in milliseconds"))
    return None


def encode_identity(key: PoolKey) -> Item:
    return {"format": fields.FORMAT, "pool_id": key.id, **key._asdict()}


def encode_facts(pool: Pool) -> Item:
    facts: Item = {
        "zone_id": pool.zone_id,
        "reserved": pool.reserved,
        "withheld": pool.withheld,
        # An End too late to be read back is as good as never.
        "next_expiry": pool.next_expiry and min(to_millis(pool.next_expiry), fields.LATEST_TIME),
        "slot_cost": None if pool.slot_cost is None else Decimal(str(pool.slot_cost)),
    }
    expiring = {"slots": pool.expiring} | {name: facts[name] for name in _COUNTED_FOR}
    return facts | {"expiring": expiring if pool.expiring else None}


def encode_count_time(evidence: Evidence, now: int) -> Item:
    """A version is the time of its count, unless a wrong clock has put the versions ahead."""
    return {"counted_at": now} if evidence.version > now + _SECOND else {}


def encode_counts(evidence: Evidence, stored_usage: object) -> Item:
    usage = encode_usage(evidence.usage, stored_usage)
    return {"version": evidence.version, "used": len(evidence.holders), "usage": usage}


def encode_usage(usage: tuple[Usage, ...], stored: object = None) -> list[Item]:
    """Each row keeps the fields that a later release has added to the same NodePool's `stored` row."""
    rows = [row for row in stored if isinstance(row, dict)] if isinstance(stored, list) else []
    earlier = {(str(row.get("cluster")), str(row.get("nodepool"))): row for row in rows}
    return [
        earlier.get((str(u.cluster), u.nodepool), {})
        | {"cluster": u.cluster, "nodepool": u.nodepool, "instances": u.instances}
        for u in usage
    ]


def decode_evidence(item: Item) -> Evidence | None:
    try:
        return read_evidence(item) if item else None
    except LedgerFormatError as error:
        raise LedgerFormatError(f"the evidence of {item['sk']} cannot be read: {error}") from None


def read_evidence(item: Item) -> Evidence:
    """As `decode_evidence`, but an error gives only the reason."""
    fields.check_format(item)
    version, known = fields.time(item, "version"), len(Entry._fields)
    try:
        rows = json.loads(zlib.decompress(item["entries"]))
        entries = {instance_id: Entry(*row[:known]) for instance_id, row in rows.items()}
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError, zlib.error):
        raise LedgerFormatError("its entries are not compressed rows") from None
    if not all(entry.well_formed for entry in entries.values()):
        raise LedgerFormatError("one of its rows holds a value of the wrong kind")
    additions = {instance_id: row[known:] for instance_id, row in rows.items() if len(row) > known}
    return Evidence(version, entries, additions)


def encode_entries(evidence: Evidence) -> bytes:
    rows = {
        instance_id: (*entry, *evidence.additions.get(instance_id, ()))
        for instance_id, entry in evidence.entries.items()
    }
    return zlib.compress(json.dumps(rows, separators=(",", ":")).encode())
