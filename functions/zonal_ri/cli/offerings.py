from collections.abc import Sequence
from datetime import datetime, timedelta

from zonal_ri.accounting.offerings import Damage, Offering
from zonal_ri.cli.inputs import open_inputs
from zonal_ri.cli.options import At, Files, Format, Output, Region, TableName
from zonal_ri.cli.output import print_json, say, warn
from zonal_ri.cli.tables import print_table
from zonal_ri.errors import ZonalRiError
from zonal_ri.inputs.interface import Inputs

_MOST_WARNINGS = 20


def offerings(
    table: TableName = None,
    files: Files = None,
    at: At = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    """Show the ledger's pools as a scheduler sees them."""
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
    if output is Format.JSON:
        print_json({"pools": snapshot.offerings, "damage": damage})
    elif snapshot.offerings:
        _print_offerings(snapshot.offerings, inputs.now + snapshot.clock_correction)
    elif damage:
        say("No pool can be shown. The warnings say what was left out.")
    else:
        say("No pools: the last sweep found no Zonal RI that counts. `zonal-ri report` says why.")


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
