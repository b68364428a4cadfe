"""The history for programs: JSON and CSV."""

import csv
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from enum import StrEnum
from functools import cache, lru_cache
from typing import Any

from zonal_ri.accounting.history import HOUR, Totals
from zonal_ri.accounting.offerings import Damage
from zonal_ri.accounting.slot_savings import Saving, Tag
from zonal_ri.accounting.users import UNOWNED, User
from zonal_ri.cli.history_statement import Statement
from zonal_ri.cli.output import print_long_json
from zonal_ri.cli.users import owner_fields, tag_fields
from zonal_ri.text import printable

Row = dict[str, Any]


class Split(StrEnum):
    DAY = "day"
    POOL = "pool"
    OWNER = "owner"
    TAG = "tag"


def print_as_json(statement: Statement, damage: Sequence[Damage]) -> None:
    print_long_json("days", rows(statement, Split.DAY), _summary(statement, damage))


def _summary(statement: Statement, damage: Sequence[Damage]) -> Row:
    total = statement.total
    saving = _saving(statement.savings.total)
    if statement.since is None:
        reason = "the ledger has no history that can be read"
        total = Totals(why_no_cost=reason)
        saving |= {"saving": None, "why_no_saving": reason}
    return {
        **_figures(total),
        "priced_idle_cost": round(total.priced_idle_cost, 6),
        **saving,
        "pools": rows(statement, Split.POOL),
        "owners": rows(statement, Split.OWNER),
        "tags": rows(statement, Split.TAG),
        "since": statement.since,
        "until": statement.until,
        "damage": damage,
    }


def rows(statement: Statement, split: Split) -> Iterable[Row]:
    """The days are made as they are printed, since there can be 400,000."""
    savings = statement.savings
    match split:
        case Split.DAY:
            return (_day(day, pool_id, each) for (day, pool_id), each in statement.totals.items())
        case Split.POOL:
            return [
                _pool(pool_id, each, savings.by_pool[pool_id]) for pool_id, each in statement.pools.items()
            ]
        case Split.OWNER:
            return [owner_fields(owner) | _saving(each) for owner, each in savings.by_owner.items()]
        case Split.TAG:
            return [tag_fields(tag) | _saving(each) for tag, each in savings.by_tag.items()]


def print_csv(statement: Statement, split: Split) -> None:
    blank_rows: Mapping[Split, Row] = {
        Split.DAY: _day(date.min, "", Totals()),
        Split.POOL: _pool("", Totals(), Saving()),
        Split.OWNER: owner_fields(User(UNOWNED)) | _saving(Saving()),
        Split.TAG: tag_fields(Tag(None, None)) | _saving(Saving()),
    }
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(blank_rows[split].keys())
    writer.writerows(map(_cells, rows(statement, split)))


def _day(day: date, pool_id: str, totals: Totals) -> Row:
    return {"date": _iso_date(day), "pool_id": pool_id, **_figures(totals)}


def _pool(pool_id: str, totals: Totals, saving: Saving) -> Row:
    return {"pool_id": pool_id, **_figures(totals), **_saving(saving)}


def _figures(totals: Totals) -> Row:
    return {
        "used_hours": _hours(totals.used),
        "idle_hours": _hours(totals.idle),
        "unknown_hours": _hours(totals.unknown),
        "idle_cost": _dollars(totals.idle_cost),
        "why_no_cost": totals.why_no_cost,
    }


def _saving(saving: Saving) -> Row:
    return {
        "used_hours": _hours(saving.time),
        "saving": _dollars(saving.whole),
        "priced_saving": _dollars(saving.priced),
        "elsewhere_hours": _hours(saving.elsewhere_time),
        "elsewhere_saving": _dollars(saving.elsewhere),
        "list_price_hours": _hours(saving.list_price_time),
        "list_price_saving": _dollars(saving.list_price),
        "unpriced_hours": _hours(saving.unpriced_time),
        "unpriced_at_most": _dollars(saving.unpriced_at_most),
        "why_no_saving": saving.why_unknown,
    }


@cache
def _iso_date(day: date) -> str:
    return day.isoformat()


@lru_cache
def _hours(slot_millis: int) -> float:
    """Rounding is slow, and most of a day's figures are zero or some slots' whole day."""
    return round(slot_millis / HOUR, 6)


def _dollars(amount: float | None) -> float | None:
    return None if amount is None else round(amount, 6)


def _cells(row: Row) -> list[str | float | None]:
    return [_text_cell(value) if isinstance(value, str) else value for value in row.values()]


@cache
def _text_cell(value: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
