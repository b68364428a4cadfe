"""The `users` of a day of history: who used each pool's slots. See docs/ledger-format.md.

They are kept apart from the day's `rows`, so neither their size nor their damage can cost the day its hours.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from zonal_ri.accounting.history import HOUR, Day
from zonal_ri.accounting.users import OTHERS, Use, User
from zonal_ri.errors import LedgerFormatError
from zonal_ri.ledger import packing
from zonal_ri.ledger.packing import NUMBER, TEXT, TEXT_OR_NULL, WHOLE

# Anyone who can tag an instance makes up these names. Written every minute, this much costs $0.60 a month.
MAX_BYTES = 20_000
_MAX_ROWS = 4_000
_MAX_UNPACKED_BYTES = 1_000_000
_USUAL_NAMES = 60  # the characters in an ordinary row's names

_USE = (WHOLE, WHOLE, WHOLE, NUMBER)
_ROW = (TEXT, *[TEXT_OR_NULL] * 4, *_USE, *_USE)
_USER = slice(len(User._fields))
_SO_FAR = slice(_USER.stop, _USER.stop + len(_USE))
_AT_LAST = slice(_SO_FAR.stop, len(_ROW))


_user = lru_cache(_MAX_ROWS)(User)  # the same ones come back day after day


class Users(NamedTuple):
    """Each is by pool id."""

    so_far: Mapping[str, Mapping[User, Use]] = {}
    at_last: Mapping[str, Mapping[User, Use]] = {}


class _Row(NamedTuple):
    pool_id: str
    user: User
    so_far: Use
    at_last: Use

    def vaguer(self) -> "_Row":
        """The tag goes first, since one such as `Name` differs for every instance of an owner."""
        return self._replace(user=self.user.owner if self.user.tag else User(OTHERS))


def encode(day: Day, room: int) -> bytes | None:
    """The least rows are merged until all fit. None if there is no room for one row a pool."""
    rows = [
        _Row(pool_id, user, use, Use())
        for pool_id, each in day.totals.items()
        for user, use in each.users.items()
    ]
    for pool_id, reading in day.last.readings.items():
        rows += [_Row(pool_id, user, Use(), use) for user, use in reading.users.items()]
    rows = _merged(rows)
    while True:
        if len(rows) <= _MAX_ROWS and (packed := _packed(day, rows, min(room, MAX_BYTES))):
            return packed
        named = _by_worth([row for row in rows if row.user.kind != OTHERS])
        if not named:
            return None
        kept = min(len(named), _MAX_ROWS) * 7 // 8
        others = [row for row in rows if row.user.kind == OTHERS]
        rows = _merged([*others, *named[:kept], *(row.vaguer() for row in named[kept:])])


def decode(stored: object, first_at: int, last_at: int, used: Mapping[str, int]) -> Users:
    """The times are the day's, and `used` is each pool's used time in it.

    An older sweep moves a day on, or starts it again, and leaves this attribute as it was.
    """
    if stored is None:
        return Users()
    found = packing.unpack(stored)
    if not isinstance(found, dict) or not isinstance(found.get("pools"), dict):
        raise LedgerFormatError("its users cannot be unpacked")
    if found.get("first_at") != first_at:
        return Users()
    pools = found["pools"]
    are_lists = all(isinstance(rows, list) for rows in pools.values())
    if not (are_lists and packing.all_fit(list(chain(*pools.values())), _ROW)):
        raise LedgerFormatError("one of its users holds a value of the wrong kind")
    so_far: dict[str, dict[User, Use]] = {pool_id: {} for pool_id in used}
    at_last: dict[str, dict[User, Use]] = {pool_id: {} for pool_id in used}
    for pool_id, time_left in used.items():
        for row in pools.get(pool_id, ()):
            user, time, instances = _user(*row[_USER]), Use(*row[_SO_FAR]), Use(*row[_AT_LAST])
            if total := time.total:
                so_far[pool_id][user] = time
                time_left -= total
            if instances.total:
                at_last[pool_id][user] = instances
        if time_left < 0:
            raise LedgerFormatError("its users have more time than was used")
    return Users(so_far, at_last if found.get("last_at") == last_at else {})


def _by_worth(rows: list[_Row]) -> list[_Row]:
    """The most time for each character first, so that long names cannot crowd out ordinary ones.

    An owner's row with no tag stands for all of that owner's time, and so outlasts its other rows.
    """
    time = Counter[tuple[str, User]]()
    for row in rows:
        for user in {row.user, row.user.owner}:
            time[row.pool_id, user] += row.so_far.total + row.at_last.total * HOUR

    def worth(row: _Row) -> tuple[float, bool]:
        length = sum(len(part or "") for part in row.user)
        return time[row.pool_id, row.user] / max(length, _USUAL_NAMES), row.user.tag is None

    return sorted(rows, key=worth, reverse=True)


def _merged(rows: Iterable[_Row]) -> list[_Row]:
    merged: dict[tuple[str, User], _Row] = {}
    for row in rows:
        if same := merged.get((row.pool_id, row.user)):
            row = row._replace(so_far=row.so_far.plus(same.so_far), at_last=row.at_last.plus(same.at_last))
        merged[row.pool_id, row.user] = row
    return list(merged.values())


def _packed(day: Day, rows: Iterable[_Row], most_bytes: int) -> bytes | None:
    pools = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.pool_id, row.user.order)):
        pools[row.pool_id].append((*row.user, *_rounded(row.so_far), *_rounded(row.at_last)))
    document = {"first_at": day.first_at, "last_at": day.last.read_at, "pools": pools}
    if len(packing.as_json(document)) > _MAX_UNPACKED_BYTES:
        return None
    packed = packing.pack(document)
    return packed if len(packed) <= most_bytes else None


def _rounded(use: Use) -> Use:
    """A float's last digits do not compress."""
    return use._replace(cost_elsewhere=round(use.cost_elsewhere, 8) or 0)
