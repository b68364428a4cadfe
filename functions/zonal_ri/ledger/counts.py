"""The `counts` of a day of history: how long each pool spent at each count. See docs/ledger-format.md.

Only renewal advice reads them. If they are lost, it rests on fewer days, and says how many.
"""

from zonal_ri.accounting.history import DAY, Day
from zonal_ri.ledger import packing
from zonal_ri.ledger.packing import WHOLE

MAX_BYTES = 60_000  # which is enough for 1,000 pools that each go through 20 counts a day


def encode(day: Day, room: int) -> bytes | None:
    """None if they do not fit."""
    running = {
        pool_id: reading.running
        for pool_id, reading in sorted(day.last.readings.items())
        if reading.running is not None
    }
    seconds_at = {pool_id: sorted(seconds.items()) for pool_id, seconds in sorted(day.seconds_at.items())}
    times = {"first_at": day.first_at, "last_at": day.last.read_at}
    packed = packing.pack(times | {"running": running, "seconds_at": seconds_at})
    return packed if len(packed) <= min(room, MAX_BYTES) else None


def decode_into(day: Day, stored: object) -> Day:
    """An older sweep moves a day on, or starts it again, and leaves this attribute as it was."""
    found = packing.unpack(stored)
    if not isinstance(found, dict) or found.get("first_at") != day.first_at:
        return day
    running, seconds_at = found.get("running"), found.get("seconds_at")
    if not (isinstance(running, dict) and isinstance(seconds_at, dict)):
        return day
    readings = dict(day.last.readings)
    if found.get("last_at") == day.last.read_at:
        for pool_id, count in running.items():
            if pool_id in readings and packing.all_fit([[count]], [WHOLE]):
                readings[pool_id] = readings[pool_id]._replace(running=count)
    sound = {pool_id: dict(pairs) for pool_id, pairs in seconds_at.items() if _fit_in_a_day(pairs)}
    return day._replace(last=day.last._replace(readings=readings), seconds_at=sound)


def _fit_in_a_day(pairs: object) -> bool:
    if not (isinstance(pairs, list) and packing.all_fit(pairs, [WHOLE] * 2) and set(map(len, pairs)) <= {2}):
        return False
    return bool(sum(seconds for _, seconds in pairs) * 1000 <= DAY)
