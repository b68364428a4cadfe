from collections.abc import Collection, Iterator
from datetime import UTC, date, datetime, time
from enum import StrEnum
from typing import Annotated

import typer

from zonal_ri.accounting.history import DAY, by_pool, date_of
from zonal_ri.accounting.pools import key_of
from zonal_ri.accounting.slot_savings import wanting_list_prices
from zonal_ri.accounting.times import from_millis, to_millis
from zonal_ri.catalog.pool_prices import pool_prices
from zonal_ri.cli.history_chart import print_statement
from zonal_ri.cli.history_fields import Split, print_as_json, print_csv
from zonal_ri.cli.history_page import page
from zonal_ri.cli.history_statement import Statement
from zonal_ri.cli.ledger_history import LedgerHistory
from zonal_ri.cli.options import Region, TableName
from zonal_ri.cli.output import say, warn
from zonal_ri.cli.streams import note
from zonal_ri.errors import InputError
from zonal_ri.inputs.documents.exports import Exports, load
from zonal_ri.ledger.history import Detail, Recorded


class HistoryFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    HTML = "html"


def history(
    since: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="The first UTC day. Default: the 1st of the last day's month."),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="DATE", help="The last UTC day, which is included. Default: today.")
    ] = None,
    by: Annotated[Split | None, typer.Option(help="What a row of -o csv is. Default: a pool's day.")] = None,
    files: Annotated[
        list[str] | None,
        typer.Option("--file", "-f", metavar="PATH", help="A price list, to use in place of AWS's."),
    ] = None,
    table: TableName = None,
    region: Region = None,
    output: Annotated[
        HistoryFormat,
        typer.Option("--output", "-o", help="Charts to read, a page to mail or print, or JSON or CSV."),
    ] = HistoryFormat.TABLE,
) -> None:
    first_day, last_day = _parse_date("--since", since), _parse_date("--until", until)
    if first_day and last_day and last_day < first_day:
        raise InputError(f"--until {last_day}: that is before --since {first_day}")
    if by and output is not HistoryFormat.CSV:
        raise InputError(f"--by {by} is for -o csv: the other formats hold every split")
    price_list = _load_prices(files or [])
    ledger = LedgerHistory.open(table, region)
    snapshot, now = ledger.snapshot, ledger.now
    asked, before = _span(first_day, last_day, ledger)
    shows_savings = output is not HistoryFormat.CSV or by not in (None, Split.DAY)
    recorded, start, end, totals, warnings = ledger.between(
        asked, before, Detail.USERS if shows_savings else Detail.HOURS
    )
    pools = by_pool(totals)
    prices = _list_prices(wanting_list_prices(pools), price_list, now, warnings) if shows_savings else {}
    warn(warnings)

    notes = list(_notes(recorded, asked, start)) if totals else [_why_empty(recorded, start, before)]
    for line in notes:
        (say if output is HistoryFormat.TABLE and not totals else note)(line)
    began = recorded.days[0].first_at if recorded.days else before
    statement = Statement(
        totals=totals,
        by_pool=pools,
        list_prices=prices,
        since=from_millis(max(start, began)) if began < before else None,
        until=from_millis(end),
        account=snapshot.account,
        caveats=[*notes, *warnings],
    )
    if by is Split.TAG and statement.total.used and not statement.savings.by_tag:
        note("No tag was recorded in this time. The stack's option owner_tag names one.")

    if output is HistoryFormat.JSON:
        print_as_json(statement, recorded.damage)
    elif output is HistoryFormat.CSV:
        print_csv(statement, by or Split.DAY)
    elif output is HistoryFormat.HTML:
        print(page(statement))
    elif totals:
        print_statement(statement)


def _parse_date(flag: str, text: str | None) -> date | None:
    try:
        return None if text is None else date.fromisoformat(text.strip())
    except ValueError:
        raise InputError(f"{flag} {text}: not a date as YYYY-MM-DD, such as 2026-07-01") from None


def _span(first_day: date | None, last_day: date | None, ledger: LedgerHistory) -> tuple[int, int]:
    """Two midnights. A month that is not over may be asked for whole."""
    today = date_of(ledger.now)
    if first_day and first_day > today:
        raise InputError(f"--since {first_day}: that is in the future; in UTC, today is {today}")
    if last_day and last_day < date_of(ledger.oldest):
        raise InputError(
            f"--until {last_day}: the history is kept for 13 months, from {date_of(ledger.oldest)}"
        )
    last_day = min(last_day or today, today)
    return _midnight(first_day or last_day.replace(day=1)), _midnight(last_day) + DAY


def _midnight(day: date) -> int:
    return to_millis(datetime.combine(day, time(), UTC))


def _load_prices(files: list[str]) -> Exports:
    found = load(files)
    if files and not found.has("PriceList"):
        raise InputError("the files hold no price list: give the output of aws pricing get-products")
    return found


def _list_prices(
    pool_ids: Collection[str], files: Exports, now: int, warnings: list[str]
) -> dict[str, float]:
    prices, faults = pool_prices({key for key in map(key_of, pool_ids) if key}, files, from_millis(now), note)
    warnings += faults
    if (missing := sorted(set(pool_ids) - prices.keys())) and not faults:
        more = f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
        warnings.append(f"the price list has no price for {missing[0]}{more}")
    return prices


def _notes(recorded: Recorded, asked: int, start: int) -> Iterator[str]:
    if asked < start:
        yield f"The history is kept for 13 months, so no day before {date_of(start)} is shown."
    if (began := date_of(recorded.days[0].first_at)) > date_of(start):
        yield f"The history begins on {began}. Earlier days are in no figure."


def _why_empty(recorded: Recorded, start: int, before: int) -> str:
    if not recorded.days and recorded.damage:
        return "No history can be shown. The warnings say what was left out."
    if not recorded.days:
        return "No history yet: it begins with the first sweep after the stack is updated."
    if recorded.days[0].first_at >= before:
        return f"No history until {date_of(before - DAY)}: it begins on {date_of(recorded.days[0].first_at)}."
    latest = recorded.days[-1]
    if latest.first_at < before and any(reading.slots for reading in latest.last.readings.values()):
        return "No slot-hours yet: they run from one sweep to the next. Try again in a minute."
    return f"No slot-hours since {date_of(start)}: the sweeps found no Zonal RI that counts."
