"""The history's items: one for each UTC day, with a row for each pool. See docs/ledger-format.md."""

import sys
from dataclasses import dataclass
from enum import IntEnum, auto
from types import NoneType
from typing import Any, NamedTuple

from zonal_ri.accounting.history import DAY, KEPT_DAYS, Day, Reading, Survey, Totals, date_of, midnight_before
from zonal_ri.accounting.offerings import Damage
from zonal_ri.accounting.pools import POOL_ID
from zonal_ri.accounting.times import MAX_SKEW
from zonal_ri.errors import LedgerFormatError
from zonal_ri.ledger import counts, fields, packing, users
from zonal_ri.ledger.items import HISTORY, LONGEST_MAX_AGE
from zonal_ri.ledger.packing import NUMBER, TEXT_OR_NULL, WHOLE
from zonal_ri.ledger.table import Item, Key, Outcome, Table, assignments, unchanged

MAX_PACKED_BYTES = 390_000
_DAYS_A_PAGE = 32  # this month, and the day before it

# The types that each position of a row may have: the slots at the first sweep, `Totals`, the last `Reading`.
_ROW = (
    *[WHOLE] * 4,
    NUMBER,
    TEXT_OR_NULL,
    *[WHOLE] * 3,
    (*NUMBER, NoneType),
    TEXT_OR_NULL,
)
_IN_A_ROW = 5  # of the fields of `Totals`, and of `Reading`. Their users are stored apart
_TOTALS = slice(1, 1 + _IN_A_ROW)
_READING = slice(_TOTALS.stop, len(_ROW))


class Detail(IntEnum):
    """How much of a day to decode. Each includes those before it."""

    HOURS = auto()
    USERS = auto()
    COUNTS = auto()


class DayItem(NamedTuple):
    day: Day
    # By pool id: the positions that a later release has added to its row.
    additions: dict[str, list[Any]]
    restarted: str | None = None  # why the day's earlier hours were given up
    why_no_users: str | None = None  # what was wrong with them, if they were left out


@dataclass(frozen=True)
class Recorded:
    days: list[Day]  # in order
    damage: list[Damage]


def day_key(time: int) -> Key:
    return Key(HISTORY, date_of(time).isoformat())


def stored_day(table: Table, time: int) -> Item:
    """By a query, which the sweep's role has always allowed. Empty if the day has no item."""
    key = day_key(time)
    latest = next(table.query_back_from(key, page_size=1), {})
    return latest if latest.get("sk") == key.sk else {}


def latest_day(table: Table, now: int) -> DayItem | None:
    """Today's, or else the last before it."""
    stored = next(table.query_back_from(day_key(now), page_size=1), None)
    return read_day(stored) if stored else None


def save_day(table: Table, item: DayItem, seen: Item) -> Outcome:
    """Write, unless another sweep has moved the day on since it was `seen`."""
    day = item.day
    rows = _packed(item)
    packed_users = users.encode(day, room=MAX_PACKED_BYTES - len(rows))
    values = {
        "format": fields.FORMAT,
        "first_at": day.first_at,
        "last_at": day.last.read_at,
        "valid_until": day.last.valid_until,
        "rows": rows,
        "users": packed_users,
        "counts": counts.encode(day, room=MAX_PACKED_BYTES - len(rows) - len(packed_users or b"")),
        "restarted": item.restarted,
        "ttl": (midnight_before(day.first_at) + (1 + KEPT_DAYS) * DAY) // 1000,
    }
    condition, expected = unchanged(seen, "format", "last_at")
    return table.update(day_key(day.first_at), f"SET {assignments(values)}", condition, values | expected)


def read_days(
    table: Table, since: int, now: int, before: int | None = None, *, detail: Detail = Detail.USERS
) -> Recorded:
    """The days from `since` until the midnight `before`, and one on each side, for the time between days."""
    days: list[Day] = []
    damage = []
    first_unwanted = day_key(now + DAY if before is None else before).sk
    for stored in table.query_back_from(day_key(now), page_size=_DAYS_A_PAGE):
        name = Key(HISTORY, stored["sk"]).id
        wanted = stored["sk"] < first_unwanted
        try:
            day, _, restarted, why_no_users = read_day(stored, detail)
        except LedgerFormatError as error:
            if wanted:
                damage.append(Damage(name, f"{error}, so it is left out"))
            continue
        if not wanted:
            days = [day]
            continue
        if day.last.read_at > now + MAX_SKEW:
            damage.append(Damage(name, "it runs past the present: a sweep's clock was wrong"))
        if day.first_at <= now:
            days.append(day)
        if day.first_at < since:
            break
        if restarted:
            damage.append(Damage(name, f"{restarted}. It was started again, and its earlier hours are lost"))
        if why_no_users:
            damage.append(Damage(name, f"{why_no_users}, so its used time has no owners"))
    return Recorded(days[::-1], damage[::-1])


def read_day(item: Item, detail: Detail = Detail.COUNTS) -> DayItem:
    """An error gives only the reason."""
    fields.check_format(item)
    first_at = fields.time(item, "first_at")
    last_at = fields.time(item, "last_at")
    valid_until = fields.time(item, "valid_until")
    if first_at > last_at or not item["sk"] == day_key(first_at).sk == day_key(last_at).sk:
        raise LedgerFormatError("its key, its first_at and its last_at disagree")
    if not last_at <= valid_until <= last_at + LONGEST_MAX_AGE:
        raise LedgerFormatError("its valid_until is not max age after its last_at")
    rows = _rows(item)
    day = Day(
        first_at=first_at,
        first_slots={pool_id: row[0] for pool_id, row in rows.items()},
        totals={pool_id: Totals(*row[_TOTALS]) for pool_id, row in rows.items()},
        last=Survey(
            last_at, valid_until, {pool_id: Reading(*row[_READING]) for pool_id, row in rows.items()}
        ),
    )
    if any(
        each.idle and each.slot_cost is None and not each.why_no_cost for each in day.last.readings.values()
    ):
        raise LedgerFormatError("one of its rows has idle slots with neither a cost nor a reason")
    day = counts.decode_into(day, item.get("counts")) if detail >= Detail.COUNTS else day
    restarted = item.get("restarted")
    additions = {pool_id: row[len(_ROW) :] for pool_id, row in rows.items()}
    found = DayItem(day, additions, restarted if isinstance(restarted, str) else None)
    if detail < Detail.USERS:
        return found
    try:
        return found._replace(day=users.decode_into(day, item.get("users")))
    except LedgerFormatError as error:
        return found._replace(why_no_users=str(error))


def _rows(item: Item) -> dict[str, list[Any]]:
    rows = packing.unpack(item.get("rows"))
    if not isinstance(rows, dict):
        raise LedgerFormatError("its rows cannot be unpacked")
    if not (all(map(POOL_ID.fullmatch, rows)) and packing.all_fit(rows.values(), _ROW)):
        raise LedgerFormatError("one of its rows holds a value of the wrong kind")
    return {sys.intern(pool_id): row for pool_id, row in rows.items()}


def _packed(item: DayItem) -> bytes:
    day, rows = item.day, {}
    for pool_id in sorted({*day.first_slots, *day.totals, *day.last.readings}):
        totals = day.totals.get(pool_id, Totals())
        rows[pool_id] = (
            day.first_slots.get(pool_id, 0),
            # A write is paid for by the KB, and a float's last digits do not compress.
            *totals._replace(priced_idle_cost=round(totals.priced_idle_cost, 8))[:_IN_A_ROW],
            *day.last.readings.get(pool_id, Reading())[:_IN_A_ROW],
            *item.additions.get(pool_id, ()),
        )
    packed = packing.pack(rows)
    if len(packed) > MAX_PACKED_BYTES:
        raise LedgerFormatError(f"the rows of {len(rows):,} pools do not fit in one item")
    return packed
