"""The history's items: one for each UTC day, with a row for each pool. See docs/ledger-format.md."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from enum import IntEnum, auto
from functools import lru_cache
from types import NoneType
from typing import Any, NamedTuple

from zonal_ri.accounting.history import (
    DAY,
    KEPT_DAYS,
    Day,
    Reading,
    Survey,
    Totals,
    by_date_and_pool,
    date_of,
    midnight_before,
)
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
_POOL_IDS_KEPT = 10_000
_WRONG_KIND = "one of its rows holds a value of the wrong kind"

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
_USED = 1
_TOTALS = slice(_USED, _USED + _IN_A_ROW)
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
    days: list[Day]  # in order. All but the last are outlines, since their figures are in `totals`
    totals: Mapping[tuple[date, str], Totals]  # by date and pool id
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
    before = midnight_before(now) + DAY if before is None else before
    days: list[Day] = []
    damage: list[Damage] = []

    def one_at_a_time() -> Iterator[Day]:
        """Decoded together, 13 months of 500 pools would take 200 MB."""
        for found in _days_and_damage(_items_from(table, since, now), since, before, now, detail):
            if isinstance(found, Damage):
                damage.append(found)
                continue
            if days:
                days[-1] = days[-1].outline()
            days.append(found)
            yield found

    totals = by_date_and_pool(one_at_a_time(), since, before, now)
    return Recorded(days, totals, damage)


def _items_from(table: Table, since: int, now: int) -> list[Item]:
    """In order, from the last day before `since` that can be read."""
    items = []
    for stored in table.query_back_from(day_key(now), page_size=_DAYS_A_PAGE):
        items.append(stored)
        with suppress(LedgerFormatError):
            if fields.time(stored, "first_at") < since and read_day(stored, Detail.HOURS):
                break
    return items[::-1]


def _days_and_damage(
    items: list[Item], since: int, before: int, now: int, detail: Detail
) -> Iterator[Day | Damage]:
    for stored in items:
        name = Key(HISTORY, stored["sk"]).id
        wanted = stored["sk"] < day_key(before).sk
        try:
            day, _, restarted, why_no_users = read_day(stored, detail)
        except LedgerFormatError as error:
            if wanted:
                yield Damage(name, f"{error}, so it is left out")
            continue
        if not wanted:
            yield day
            return
        if why_no_users and day.first_at >= since:
            yield Damage(name, f"{why_no_users}, so its used time has no owners")
        if restarted and day.first_at >= since:
            yield Damage(name, f"{restarted}. It was started again, and its earlier hours are lost")
        if day.last.read_at > now + MAX_SKEW:
            yield Damage(name, "it runs past the present: a sweep's clock was wrong")
        if day.first_at <= now:
            yield day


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
    found, why_no_users = users.Users(), None
    if detail >= Detail.USERS:
        used = {pool_id: row[_USED] for pool_id, row in rows.items()}
        try:
            found = users.decode(item.get("users"), first_at, last_at, used)
        except LedgerFormatError as error:
            why_no_users = str(error)
    first_slots, totals, readings, additions = {}, {}, {}, {}
    for pool_id, row in rows.items():
        reading = Reading._make((*row[_READING], found.at_last.get(pool_id, {}), None))
        if reading.idle and reading.slot_cost is None and not reading.why_no_cost:
            raise LedgerFormatError("one of its rows has idle slots with neither a cost nor a reason")
        first_slots[pool_id] = row[0]
        totals[pool_id] = Totals._make((*row[_TOTALS], found.so_far.get(pool_id, {})))
        readings[pool_id] = reading
        additions[pool_id] = row[_READING.stop :]
    day = Day(first_at, first_slots, totals, Survey(last_at, valid_until, readings))
    if detail >= Detail.COUNTS:
        day = counts.decode_into(day, item.get("counts"))
    restarted = item.get("restarted")
    return DayItem(day, additions, restarted if isinstance(restarted, str) else None, why_no_users)


def _rows(item: Item) -> dict[str, list[Any]]:
    rows = packing.unpack(item.get("rows"))
    if not isinstance(rows, dict):
        raise LedgerFormatError("its rows cannot be unpacked")
    if not packing.all_fit(rows.values(), _ROW):
        raise LedgerFormatError(_WRONG_KIND)
    return {_pool_id(name): row for name, row in rows.items()}


@lru_cache(_POOL_IDS_KEPT)
def _pool_id(name: str) -> str:
    """The same ones come back day after day, so each is checked once and held once."""
    if not POOL_ID.fullmatch(name):
        raise LedgerFormatError(_WRONG_KIND)
    return name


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
