"""What each cluster's work in the slots would cost elsewhere. `sync` writes it, and the sweep reads it."""

from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

from zonal_ri.accounting.times import MILLISECOND
from zonal_ri.accounting.users import Elsewhere, Work
from zonal_ri.errors import LedgerFormatError
from zonal_ri.ledger import fields, packing
from zonal_ri.ledger.items import ELSEWHERE, SCHEDULER_SKEW
from zonal_ri.ledger.packing import NUMBER, TEXT, WHOLE
from zonal_ri.ledger.table import Item, Key, Table, assignments

LIFETIME = timedelta(minutes=10)

_ROW = (TEXT, TEXT, TEXT, WHOLE, NUMBER)  # the pool id, the generated NodePool, and its `Work`
_MOST_A_NODE = 100_000  # USD an hour


class Published(NamedTuple):
    work: Elsewhere
    warnings: list[str]


def put(table: Table, cluster: str, work: Mapping[tuple[str, str], Work], now: int) -> None:
    valid_until = now + LIFETIME // MILLISECOND
    values = {
        "format": fields.FORMAT,
        "rows": packing.pack([(*key, *each) for key, each in sorted(work.items())]),
        "valid_until": valid_until,
        "ttl": valid_until // 1000 + 3600,
    }
    # The last write stands. If that is a former leader's, the next one puts it right.
    table.update(Key(ELSEWHERE, cluster), f"SET {assignments(values)}", "NOT #format > :format", values)


def read(table: Table, now: int) -> Published:
    """An item that cannot be used takes out only its own cluster's figures."""
    work: dict[tuple[str, str, str], Work] = {}
    warnings = []
    for item in table.query(ELSEWHERE):
        try:
            work |= _current(item, now)
        except LedgerFormatError as error:
            warnings.append(f"{Key(ELSEWHERE, item['sk']).id} is left out of the history: {error}")
    return Published(work, warnings)


def _current(item: Item, now: int) -> Elsewhere:
    fields.check_format(item)
    valid_until = fields.time(item, "valid_until")
    if valid_until > now + LIFETIME // MILLISECOND + SCHEDULER_SKEW:
        raise fields.unexpected(item, "valid_until", "a time within the next few minutes")
    if valid_until <= now:
        return {}
    rows = packing.unpack(item.get("rows"))
    if not isinstance(rows, list) or not packing.all_fit(rows, _ROW):
        raise LedgerFormatError("its rows cannot be unpacked")
    work = {(item["sk"], row[0], row[1]): Work(*row[2 : len(_ROW)]) for row in rows}
    if any(each.hourly_cost > each.nodes * _MOST_A_NODE for each in work.values()):
        raise LedgerFormatError("one of its costs cannot be right")
    return work
