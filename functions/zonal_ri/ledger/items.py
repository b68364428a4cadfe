"""The stored format, shared by the writer and the readers. docs/ledger-format.md specifies it."""

import json
import zlib
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from zonal_ri.accounting.evidence import Entry
from zonal_ri.accounting.offerings import Offering, Usage, offer
from zonal_ri.accounting.pools import Pool, PoolKey
from zonal_ri.accounting.times import from_millis, to_millis
from zonal_ri.errors import LedgerFormatError
from zonal_ri.ledger.table import Item, Key, Table

FORMAT = 1
PUBLIC = "ledger"
PRIVATE = "evidence"
MARKS = "unavailable"
HEADER = Key(PUBLIC, "header")  # sorts before the pools, so a reader never finds it newer than they are

# Together these keep a public item under DynamoDB's 400 KB, whatever the names in it.
MAX_CLAIMS = 1_000
MAX_USAGE = 100
MAX_EVIDENCE_BYTES = 390_000


def pool_key(pool_id: str) -> Key:
    return Key(PUBLIC, f"pool#{pool_id}")


def evidence_key(pool_id: str) -> Key:
    return Key(PRIVATE, f"pool#{pool_id}")


class Lease(NamedTuple):
    token: str
    expires_at: int


@dataclass(frozen=True)
class Header:
    """When a sweep last accounted for every pool."""

    swept_at: int = 0
    valid_until: int = 0


@dataclass(frozen=True, kw_only=True)
class PoolItem:
    pool: Pool
    used: int
    usage: tuple[Usage, ...]
    version: int
    claims: dict[str, Lease]
    observed_at: int
    valid_until: int
    retired_at: int

    def offering(self, now: datetime) -> Offering:
        millis = to_millis(now)
        return offer(
            self.pool,
            used=self.used,
            claimed=sum(lease.expires_at > millis for lease in self.claims.values()),
            usage=self.usage,
            observed_at=from_millis(self.observed_at),
            valid_until=from_millis(self.valid_until),
            now=now,
        )


@dataclass(frozen=True)
class Evidence:
    version: int = 0
    entries: dict[str, Entry] = field(default_factory=dict)

    @property
    def holders(self) -> dict[str, Entry]:
        return {instance_id: entry for instance_id, entry in self.entries.items() if entry.holds}


def read_public(table: Table) -> tuple[Header, dict[PoolKey, PoolItem]]:
    header, pools = Header(), {}
    for item in table.query(PUBLIC):
        if item["sk"] == HEADER.sk:
            _check_format(item)
            header = Header(int(item.get("swept_at", 0)), int(item.get("valid_until", 0)))
        elif item["sk"].startswith("pool#"):
            decoded = decode_pool(item)
            pools[decoded.pool.key] = decoded
    return header, pools


def decode_pool(item: Item) -> PoolItem:
    _check_format(item)
    try:
        return PoolItem(
            pool=Pool(
                key=PoolKey(*(item[name] for name in PoolKey._fields)),
                zone_id=item["zone_id"],
                reserved=int(item["reserved"]),
                withheld=int(item["withheld"]),
                next_expiry=None if item["next_expiry"] is None else from_millis(int(item["next_expiry"])),
                slot_cost=None if item["slot_cost"] is None else float(item["slot_cost"]),
            ),
            used=int(item["used"]),
            usage=tuple(Usage(u["cluster"], u["nodepool"], int(u["instances"])) for u in item["usage"]),
            version=int(item["version"]),
            claims={name: _lease(claim) for name, claim in item["claims"].items()},
            observed_at=int(item["observed_at"]),
            valid_until=int(item["valid_until"]),
            retired_at=int(item["retired_at"]),
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise LedgerFormatError(f"ledger item {item['sk']} is damaged: {error!r}") from error


def _lease(claim: object) -> Lease:
    """Schedulers write these. One that is malformed reads as expired, so it cannot break the pool."""
    match claim:
        case {"token": str(token), "expires_at": Decimal() as expires_at}:
            return Lease(token, int(expires_at))
        case {"token": str(token)}:
            return Lease(token, 0)
    return Lease("", 0)


def encode_facts(pool: Pool) -> Item:
    return {
        "zone_id": pool.zone_id,
        "reserved": pool.reserved,
        "withheld": pool.withheld,
        "next_expiry": pool.next_expiry and to_millis(pool.next_expiry),
        "slot_cost": None if pool.slot_cost is None else Decimal(str(pool.slot_cost)),
    }


def encode_usage(usage: tuple[Usage, ...]) -> list[Item]:
    return [
        {"cluster": u.cluster, "nodepool": u.nodepool, "instances": u.instances} for u in usage[:MAX_USAGE]
    ]


def decode_evidence(item: Item) -> Evidence | None:
    if not item:
        return None
    _check_format(item)
    try:
        rows = json.loads(zlib.decompress(bytes(item["entries"])))
        return Evidence(int(item["version"]), {instance_id: Entry(*row) for instance_id, row in rows.items()})
    except (KeyError, TypeError, ValueError, zlib.error) as error:
        raise LedgerFormatError(f"the evidence of {item['sk']} is damaged: {error!r}") from error


def encode_entries(entries: dict[str, Entry]) -> bytes:
    return zlib.compress(json.dumps(entries, separators=(",", ":")).encode())


def _check_format(item: Item) -> None:
    if item.get("format") != FORMAT:
        raise LedgerFormatError(
            f"ledger item {item['sk']} has format {item.get('format')}, and this release reads {FORMAT}"
        )
