from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import NamedTuple

from zonal_ri import aws
from zonal_ri.accounting.offerings import Damage, Offering, Snapshot
from zonal_ri.accounting.times import from_millis, to_millis
from zonal_ri.accounting.users import users_of
from zonal_ri.cli.inputs import open_inputs
from zonal_ri.cli.options import At, Files, Format, Output, Region, TableName
from zonal_ri.cli.output import print_json, say, warn
from zonal_ri.cli.tables import print_table
from zonal_ri.cli.users import Users, print_users, users_fields
from zonal_ri.errors import ZonalRiError
from zonal_ri.inputs.interface import Inputs
from zonal_ri.ledger import clock
from zonal_ri.ledger.history import latest_day
from zonal_ri.ledger.table import Table

_MOST_WARNINGS = 20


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
    inputs = open_inputs(files, table=table, at=at, region=region)
    snapshot = inputs.snapshot()
    if any(pool.stale for pool in snapshot.offerings):
        warn(["stale pools offer nothing until a sweep renews them"])
    elif not snapshot.complete:
        warn(["no sweep has finished lately, so pools may be missing"])
    if snapshot.clock_correction:
        warn([_wrong_clock(snapshot.clock_correction)])
    damage = snapshot.damage + _damaged_marks(inputs)
    _warn_of(damage)
    owners = _owners(inputs, snapshot)
    now = inputs.now + snapshot.clock_correction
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


def _owners(inputs: Inputs, snapshot: Snapshot) -> _Owners:
    """In a ledger, each sweep leaves them in the history. A scheduler's reads do not pay for them there."""
    if snapshot.holders is not None:
        found = {pool_id: users_of(pool_id, its, None, {}) for pool_id, its in snapshot.holders.items()}
        return _Owners(found, inputs.now)
    if not snapshot.offerings:
        return _Owners({})
    table = Table(str(inputs.table), aws.client("dynamodb", aws.IMPATIENT, region=inputs.region))
    try:
        latest = latest_day(table, to_millis(clock.system_time() + snapshot.clock_correction))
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
    return asdict(pool) | {"owners": None if users is None else users_fields(users)}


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


def _damaged_marks(inputs: Inputs) -> tuple[Damage, ...]:
    if not inputs.table:
        return ()
    try:
        return inputs.ledger.damaged_marks()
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
    rows = [
        (pool.pool_id, pool.reserved, pool.withheld, pool.used, pool.claimed, pool.available, _age(pool, now))
        for pool in pools
    ]
    print_table(["Pool", ">Reserved", ">Withheld", ">Used", ">Claimed", ">Available", "Age"], rows)


def _age(pool: Offering, now: datetime) -> str:
    seconds = max(0, (now - pool.observed_at).total_seconds())
    if pool.stale:
        return f"{seconds:.0f} s, stale"
    return f"{seconds:.0f} s"
