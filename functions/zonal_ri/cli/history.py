import csv
import sys
from collections import defaultdict
from datetime import UTC, date, datetime, time
from enum import StrEnum
from functools import reduce
from typing import Annotated, Any

import typer

from zonal_ri import aws
from zonal_ri.accounting.history import (
    DAY,
    HOUR,
    KEPT_DAYS,
    Totals,
    by_date_and_pool,
    counted_until,
    date_of,
    midnight_before,
)
from zonal_ri.accounting.times import from_millis, to_millis
from zonal_ri.cli.history_chart import print_pools
from zonal_ri.cli.inputs import open_inputs
from zonal_ri.cli.options import Region, TableName
from zonal_ri.cli.output import print_json, say, warn
from zonal_ri.cli.streams import note
from zonal_ri.errors import InputError
from zonal_ri.ledger import clock
from zonal_ri.ledger.history import Recorded, read_days
from zonal_ri.ledger.table import Table
from zonal_ri.text import printable

_COLUMNS = ("date", "pool_id", "used_hours", "idle_hours", "unknown_hours", "idle_cost", "why_no_cost")


class HistoryFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def history(
    since: Annotated[
        str | None, typer.Option(metavar="DATE", help="The first UTC day. Default: the 1st of this month.")
    ] = None,
    table: TableName = None,
    region: Region = None,
    output: Annotated[
        HistoryFormat, typer.Option("--output", "-o", help="Charts to read, or JSON or CSV for programs.")
    ] = HistoryFormat.TABLE,
) -> None:
    """Show each pool's used, idle and unknown slot-hours by day, and what the idle ones cost."""
    asked = None if since is None else _parse_date(since)
    snapshot = open_inputs(table=table, region=region).snapshot()  # raises if no sweep has run
    now = to_millis(clock.system_time() + snapshot.clock_correction)
    start = _start(asked, now)
    recorded = read_days(Table(str(table), aws.client("dynamodb", aws.PATIENT, region=region)), start, now)
    until = max(start, counted_until(recorded.days, now))
    totals = by_date_and_pool(recorded.days, start, until)
    warn(f"{damage.id}: {damage.reason}" for damage in recorded.damage)
    if recorded.days and not snapshot.complete:
        warn(["no sweep has counted every pool lately, so some recent time is unknown"])
    if not totals:
        (say if output is HistoryFormat.TABLE else note)(_why_empty(recorded, start))
    elif date_of(recorded.days[0].first_at) > date_of(start):
        note(f"The history begins on {date_of(recorded.days[0].first_at)}. Earlier days are in no figure.")

    if output is HistoryFormat.JSON:
        print_json(_document(totals, recorded, start, until))
    elif output is HistoryFormat.CSV:
        _print_csv(_rows(totals))
    elif totals:
        pools: defaultdict[str, dict[date, Totals]] = defaultdict(dict)
        for (day, pool_id), each in totals.items():
            pools[pool_id][day] = each
        print_pools(pools, from_millis(max(start, recorded.days[0].first_at)), from_millis(until))


def _parse_date(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise InputError(f"--since {text}: not a date as YYYY-MM-DD, such as 2026-07-01") from None


def _start(asked: date | None, now: int) -> int:
    today = date_of(now)
    if asked and asked > today:
        raise InputError(f"--since {asked}: that is in the future; in UTC, today is {today}")
    start = to_millis(datetime.combine(asked or today.replace(day=1), time(), UTC))
    # DynamoDB may be deleting older days, in any order.
    oldest = midnight_before(now) - KEPT_DAYS * DAY
    if start < oldest:
        note(f"The history is kept for 13 months, so no day before {date_of(oldest)} is shown.")
    return max(start, oldest)


def _why_empty(recorded: Recorded, start: int) -> str:
    if not recorded.days and recorded.damage:
        return "No history can be shown. The warnings say what was left out."
    if not recorded.days:
        return "No history yet: it begins with the first sweep after the stack is updated."
    if any(reading.slots for reading in recorded.days[-1].last.readings.values()):
        return "No slot-hours yet: they run from one sweep to the next. Try again in a minute."
    return f"No slot-hours since {date_of(start)}: the sweeps found no Zonal RI that counts."


def _document(
    totals: dict[tuple[date, str], Totals], recorded: Recorded, start: int, until: int
) -> dict[str, Any]:
    total = reduce(Totals.plus, totals.values(), Totals())
    if not recorded.days:
        total = Totals(why_no_cost="the ledger has no history that can be read")
    return {
        "days": _rows(totals),
        **_figures(total),
        "priced_idle_cost": round(total.priced_idle_cost, 6),
        "since": from_millis(max(start, recorded.days[0].first_at)) if recorded.days else None,
        "until": from_millis(until),
        "damage": recorded.damage,
    }


def _rows(totals: dict[tuple[date, str], Totals]) -> list[dict[str, Any]]:
    return [
        {"date": day.isoformat(), "pool_id": pool_id, **_figures(each)}
        for (day, pool_id), each in totals.items()
    ]


def _figures(totals: Totals) -> dict[str, Any]:
    return {
        "used_hours": round(totals.used / HOUR, 6),
        "idle_hours": round(totals.idle / HOUR, 6),
        "unknown_hours": round(totals.unknown / HOUR, 6),
        "idle_cost": None if totals.idle_cost is None else round(totals.idle_cost, 6),
        "why_no_cost": totals.why_no_cost,
    }


def _print_csv(rows: list[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_COLUMNS)
    writer.writerows([_cell(row[column]) for column in _COLUMNS] for row in rows)


def _cell(value: str | float | None) -> str | float | None:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
