from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from zonal_ri.accounting.offerings import Damage, Offering, Snapshot
from zonal_ri.accounting.times import from_millis
from zonal_ri.accounting.users import users_of
from zonal_ri.cli.ledger import open_ledger
from zonal_ri.cli.options import At, Files, Format, Output, Region, TableName
from zonal_ri.cli.output import fields_of, print_json, say, say_wrapped, warn
from zonal_ri.cli.tables import print_table
from zonal_ri.cli.users import Users, print_users, users_fields
from zonal_ri.errors import ZonalRiError
from zonal_ri.ledger.client import Ledger

_MOST_WARNINGS = 20


class _Source(NamedTuple):
    snapshot: Snapshot
    now: datetime
    ledger: Ledger | None  # None if the pools are counted from files


class _Owners(NamedTuple):
    by_pool: Mapping[str, Users]  # a pool whose owners are unknown is left out
    seen_at: datetime | None = None


def offerings(
    table: TableName = None,
    files: Files = None,
    at: At = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    source = _open(files, table, at, region)
    snapshot = source.snapshot
    if any(pool.stale for pool in snapshot.offerings):
        warn(["stale pools offer nothing until a sweep renews them"])
    elif not snapshot.complete:
        warn(["no sweep has finished lately, so pools may be missing"])
    if snapshot.clock_correction:
        warn([_wrong_clock(snapshot.clock_correction)])
    damage = snapshot.damage + _damaged_marks(source)
    _warn_of(damage)
    owners = _owners(source)
    now = source.now + snapshot.clock_correction
    if output is Format.JSON:
        pools = [_fields(pool, owners) for pool in snapshot.offerings]
        print_json({"pools": pools, "owners_seen_at": owners.seen_at, "damage": damage})
    elif snapshot.offerings:
        _print_offerings(snapshot.offerings, now)
        _print_owners(snapshot, owners, now)
    elif damage:
        say("No pool can be shown. The warnings say what was left out.")
    else:
        say("No pools: the last sweep found no Zonal RI that counts. `zonal-ri report` says why.")


def _open(files: list[str] | None, table: str | None, at: str | None, region: str | None) -> _Source:
    if files or at:
        from zonal_ri.cli.inputs import open_inputs  # it would double the time of a read of the ledger

        inputs = open_inputs(files, table=table, at=at, region=region)
        return _Source(inputs.snapshot(), inputs.now, inputs.ledger if inputs.table else None)
    ledger = open_ledger(table, region)
    return _Source(ledger.snapshot(), datetime.now(UTC), ledger)


def _owners(source: _Source) -> _Owners:
    """In a ledger, each sweep leaves them in the history. A scheduler's reads do not pay for them there."""
    snapshot = source.snapshot
    if snapshot.holders is not None:
        found = {pool_id: users_of(pool_id, its, None, {}) for pool_id, its in snapshot.holders.items()}
        return _Owners(found, source.now)
    if not (snapshot.offerings and source.ledger):
        return _Owners({})
    try:
        latest = source.ledger.latest_day()
    except ZonalRiError as error:
        warn([f"the owners were not read from the history: {error}"])
        return _Owners({})
    if latest is None:
        return _Owners({})
    readings = latest.day.last.readings
    found = {
        pool_id: dict(reading.users)
        for pool_id, reading in readings.items()
        if reading.users or (reading.idle and not reading.used)
    }
    return _Owners(found, from_millis(latest.day.last.read_at))


def _fields(pool: Offering, owners: _Owners) -> dict[str, object]:
    users = owners.by_pool.get(pool.pool_id)
    return fields_of(pool) | {"owners": None if users is None else users_fields(users)}


def _print_owners(snapshot: Snapshot, owners: _Owners, now: datetime) -> None:
    known = {pool.pool_id: owners.by_pool.get(pool.pool_id, {}) for pool in snapshot.offerings}
    if any(known.values()):
        say()
        print_users(known)
        if snapshot.holders is None and owners.seen_at:
            seconds = max(0, (now - owners.seen_at).total_seconds())
            say(f"The owners are as the last sweep saw them, {seconds:.0f} s ago.")
    if unknown := sum(bool(pool.used) and pool.pool_id not in owners.by_pool for pool in snapshot.offerings):
        say()
        say(f"The owners are not known in {unknown} of the pools that are in use.")


def _damaged_marks(source: _Source) -> tuple[Damage, ...]:
    if not source.ledger:
        return ()
    try:
        return source.ledger.damaged_marks()
    except ZonalRiError as error:
        warn([f"the out-of-capacity marks were not checked: {error}"])
        return ()


def _warn_of(damage: Sequence[Damage]) -> None:
    for each in damage[:_MOST_WARNINGS]:
        where = f" in {each.pool_id}" if each.pool_id and each.pool_id not in each.id else ""
        warn([f"{each.id}{where}: {each.reason}"])
    if len(damage) > _MOST_WARNINGS:
        warn([f"and {len(damage) - _MOST_WARNINGS} more, which -o json lists"])


def _wrong_clock(correction: timedelta) -> str:
    direction = "behind" if correction > timedelta(0) else "ahead of"
    seconds = abs(correction.total_seconds())
    return f"this machine's clock is {seconds:.0f} s {direction} DynamoDB's, so DynamoDB's is used"


def _print_offerings(pools: Sequence[Offering], now: datetime) -> None:
    headers = ["Pool", ">Slots", ">Used", ">Claimed", ">Free", "Age"]
    rows = [
        (pool.pool_id, pool.reserved, pool.used, pool.claimed, pool.available, _age(pool, now))
        for pool in pools
    ]
    print_table(headers, rows)
    for pool in pools:
        if pool.withheld:
            say_wrapped(
                f"{pool.pool_id} has {pool.withheld} more, which are withheld while their RI is modified."
            )


def _age(pool: Offering, now: datetime) -> str:
    seconds = max(0, (now - pool.observed_at).total_seconds())
    if pool.stale:
        return "stale"
    return f"{seconds:.0f} s"
