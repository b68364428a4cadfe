from collections.abc import Sequence
from datetime import datetime

from zonal_ri.accounting.offerings import Offering
from zonal_ri.cli.options import At, Files, Format, Output, Region, TableName
from zonal_ri.cli.output import print_json, print_table, say, warn
from zonal_ri.cli.sources import Sources


def offerings(
    table: TableName = None,
    files: Files = None,
    at: At = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    """Show the ledger's pools as a scheduler sees them."""
    sources = Sources(files, table=table, at=at, region=region)
    snapshot = sources.snapshot()
    if any(pool.stale for pool in snapshot.offerings):
        warn(["stale pools offer nothing until a sweep renews them"])
    elif not snapshot.complete:
        warn(["no sweep has finished lately, so pools may be missing"])
    if output is Format.JSON:
        print_json({"pools": snapshot.offerings})
    elif snapshot.offerings:
        _print_offerings(snapshot.offerings, sources.now)
    else:
        say("No pools: the last sweep found no Zonal RI that counts. `zonal-ri report` says why.")


def _print_offerings(pools: Sequence[Offering], now: datetime) -> None:
    def age(pool: Offering) -> str:
        return f"{max(0, (now - pool.observed_at).total_seconds()):.0f} s{', stale' if pool.stale else ''}"

    print_table(
        ["Pool", ">Reserved", ">Withheld", ">Used", ">Claimed", ">Available", "Age"],
        ((p.pool_id, p.reserved, p.withheld, p.used, p.claimed, p.available, age(p)) for p in pools),
    )
