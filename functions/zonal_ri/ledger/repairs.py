"""The sweep's writes to damaged items.

The usual conditions compare versions and times, which here cannot be trusted. So each repair is on
condition that what it replaces is still as the sweep read it. A writer that got in first then wins.
"""

from collections.abc import Sequence

from zonal_ri.accounting.pools import Pool, PoolKey
from zonal_ri.errors import UnavailableError
from zonal_ri.ledger import items
from zonal_ri.ledger.fields import FORMAT
from zonal_ri.ledger.header import HEADER
from zonal_ri.ledger.items import Evidence
from zonal_ri.ledger.table import Item, Table, assignments, unchanged

_ATTEMPTS = 20
_AT_ONCE = 40  # an expression holds 4 KB


def restart_header(table: Table, seen: Item, read_at: int) -> bool:
    """Begin the order of sweeps afresh. The ledger is incomplete until one of them finishes."""
    values = {"format": FORMAT, "digest": "none", "valid_until": 0}
    values |= dict.fromkeys(("read_at", "same_since", "swept_at"), read_at)
    condition, expected = unchanged(seen, "read_at")
    return table.update(HEADER, f"SET {assignments(values)}", condition, values | expected).written


def discard_evidence(table: Table, key: PoolKey, seen: Item) -> None:
    """With no version it is written as if it were new, and a later release's attributes stay."""
    condition, expected = unchanged(seen, "version")
    table.update(
        items.evidence_key(key.id), "REMOVE #version", f"attribute_exists(#sk) AND {condition}", expected
    )


def delete_orphaned_evidence(table: Table, key: PoolKey, seen: Item) -> bool:
    """False if the pool has returned, or the evidence has been written since."""
    condition, expected = unchanged(seen, "version")
    return table.delete_together(
        (items.pool_key(key.id), "attribute_not_exists(#sk)", {}),
        (items.evidence_key(key.id), f"attribute_exists(#sk) AND {condition}", expected),
    )


def restore_counts(table: Table, key: PoolKey, seen: Item, evidence: Evidence, read_at: int) -> None:
    """If this is refused, a recount or a later sweep has since restored the same attributes."""
    same_version, version = unchanged(seen, "version")
    no_later_sweep, times = _no_later_sweep(seen, read_at)
    latest = seen
    for _ in range(_ATTEMPTS):
        values = items.encode_counts(evidence, latest.get("usage")) | items.encode_count_time(
            evidence, read_at
        )
        values["valid_until"] = 0  # `free` is wrong until the facts are restored too
        conditions = ["attribute_exists(#sk)", same_version, no_later_sweep]
        # Either way, a field that a later release has added to its rows meanwhile stays.
        same_usage, usage = unchanged(latest, "usage")
        if values["usage"] == latest.get("usage"):
            del values["usage"]
            usage = {}
        else:
            conditions.append(same_usage)
        written, item = table.update(
            items.pool_key(key.id),
            f"SET {assignments(values)}",
            " AND ".join(conditions),
            values | version | times | usage,
        )
        only_usage_differs = item.get("version") == seen.get("version") and item.get("usage") != latest.get(
            "usage"
        )
        if written or not only_usage_differs:
            return
        latest = item
    raise UnavailableError(f"{key.id}: lost the race to repair its count {_ATTEMPTS} times")


def restore_facts(table: Table, pool: Pool, seen: Item, read_at: int, valid_until: int) -> Item:
    """Not on condition of `version`, so that events cannot starve it. Returns the item."""
    values = items.encode_identity(pool.key) | items.encode_facts(pool)
    values |= {
        "observed_at": read_at,
        "valid_until": valid_until,
        "retired_at": read_at if pool.retired else 0,
    }
    no_later_sweep, times = _no_later_sweep(seen, read_at)
    return table.update(
        items.pool_key(pool.key.id),
        f"SET {assignments(values)}, #free = :reserved - #used",
        f"#used >= :none AND {no_later_sweep}",
        values | times | {"none": 0},
    ).item


def _no_later_sweep(seen: Item, read_at: int) -> tuple[str, Item]:
    """A slower sweep, which read the item before the damage, may have renewed it without repairing it."""
    condition, expected = unchanged(seen, "observed_at")
    return f"({condition} OR #observed_at <= :read_at)", expected | {"read_at": read_at}


def restore_claims_map(table: Table, key: PoolKey, seen: Item) -> None:
    condition, expected = unchanged(seen, "claims")
    values: Item = {"claims": {}, **expected}
    table.update(
        items.pool_key(key.id), "SET #claims = :claims", f"attribute_exists(#sk) AND {condition}", values
    )


def remove_claims(table: Table, key: PoolKey, seen: Item, claim_ids: Sequence[str]) -> tuple[list[str], Item]:
    """Returns the ids that were removed, and the item. A malformed claim may have no token to go by."""
    removed: list[str] = []
    item = seen
    for start in range(0, len(claim_ids), _AT_ONCE):
        names = {f"c{n}": claim_id for n, claim_id in enumerate(claim_ids[start : start + _AT_ONCE])}
        written, item = table.update(
            items.pool_key(key.id),
            "REMOVE " + ", ".join(f"#claims.#{name}" for name in names),
            " AND ".join(f"#claims.#{name} = :{name}" for name in names),
            values={name: seen["claims"][claim_id] for name, claim_id in names.items()},
            names=names,
        )
        if written:
            removed += names.values()
    return removed, item
