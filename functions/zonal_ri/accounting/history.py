"""Slot-hours by pool and UTC day.

A sweep's reading holds until the next sweep, if that comes before the reading goes stale. If it does not, all
the time between the two is unknown. Each day is kept apart, from its first sweep to its last, and the reader
fills in the time between days by the same rule. So no sweep writes two days, and midnight needs no
transaction.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date
from itertools import zip_longest
from typing import NamedTuple

from zonal_ri.accounting.times import from_millis
from zonal_ri.accounting.users import NOT_RECORDED, Use, User, added

HOUR = 3_600_000
DAY = 24 * HOUR
KEPT_DAYS = 397  # the longest that 13 months can be
NOBODY: Mapping[User, Use] = {}


class Reading(NamedTuple):
    """What one sweep made of a pool's slots."""

    used: int = 0
    idle: int = 0
    unknown: int = 0
    slot_cost: float | None = None
    why_no_cost: str | None = None
    users: Mapping[User, Use] = {}  # every instance in the pool. Empty if the sweep did not record them
    running: int | None = None  # its instances, with or without a slot. None if that was not recorded

    @property
    def slots(self) -> int:
        return self.used + self.idle + self.unknown

    def by(self, users: Mapping[User, Use]) -> "Reading":
        return Reading(
            self.used, self.idle, self.unknown, self.slot_cost, self.why_no_cost, users, self.running
        )

    def held_for(self, millis: int) -> "Totals":
        used, idle = self.used * millis, self.idle * millis
        cost = (self.slot_cost or 0.0) * idle / HOUR
        why_no_cost = self.why_no_cost if idle and self.slot_cost is None else None
        users = _shared_out(used, self.users) if self.users else NOBODY
        return Totals(used, idle, self.unknown * millis, cost, why_no_cost, users)


class Totals(NamedTuple):
    """Times are in slot-milliseconds, so that they add up exactly."""

    used: int = 0
    idle: int = 0
    unknown: int = 0
    priced_idle_cost: float = 0.0
    why_no_cost: str | None = None  # set once any idle time has had no price
    users: Mapping[User, Use] = {}  # of the used time, as far as it was recorded

    @property
    def time(self) -> int:
        return self.used + self.idle + self.unknown

    @property
    def idle_cost(self) -> float | None:
        return None if self.why_no_cost else self.priced_idle_cost

    @property
    def all_users(self) -> dict[User, Use]:
        """They add up to the used time."""
        missing = self.used - sum(use.total for use in self.users.values())
        return added(self.users, [(User(NOT_RECORDED), Use(unpriced=missing))] if missing else [])

    def plus(self, other: "Totals") -> "Totals":
        return Totals(
            self.used + other.used,
            self.idle + other.idle,
            self.unknown + other.unknown,
            self.priced_idle_cost + other.priced_idle_cost,
            self.why_no_cost or other.why_no_cost,
            added(self.users, other.users.items()) if other.users else self.users,
        )

    def by(self, users: Mapping[User, Use]) -> "Totals":
        return Totals(self.used, self.idle, self.unknown, self.priced_idle_cost, self.why_no_cost, users)


class Survey(NamedTuple):
    """One sweep's readings, by pool id."""

    read_at: int
    valid_until: int
    readings: Mapping[str, Reading]


class Day(NamedTuple):
    """One UTC day, from its first sweep to its last."""

    first_at: int
    first_slots: Mapping[str, int]
    totals: Mapping[str, Totals]
    last: Survey
    # By pool id, the seconds that it spent with each number of instances running.
    seconds_at: Mapping[str, Mapping[int, int]] = {}

    @classmethod
    def starting_with(cls, survey: Survey) -> "Day":
        return cls(survey.read_at, _slots(survey), {}, survey)

    def extended_to(self, survey: Survey) -> "Day":
        """`survey` is of the same day. One that is older than the last adds nothing: its time is counted."""
        if survey.read_at < self.last.read_at:
            return self
        totals, seconds_at = dict(self.totals), dict(self.seconds_at)
        seconds = survey.read_at // 1000 - self.last.read_at // 1000
        for pool_id, reading in _between(self.last, survey.read_at, _slots(survey)).items():
            since_last = reading.held_for(survey.read_at - self.last.read_at)
            totals[pool_id] = totals.get(pool_id, Totals()).plus(since_last)
            if reading.running is not None:
                so_far = seconds_at.get(pool_id, {})
                seconds_at[pool_id] = {**so_far, reading.running: so_far.get(reading.running, 0) + seconds}
        return self._replace(totals=totals, last=survey, seconds_at=seconds_at)


def midnight_before(time: int) -> int:
    return time - time % DAY


def date_of(time: int) -> date:
    return from_millis(time).date()


def counted_until(days: Sequence[Day], now: int) -> int:
    """While the last reading is fresh, the time since it is not unknown: the next sweep will count it."""
    if days and now <= days[-1].last.valid_until:
        return days[-1].last.read_at
    return now


def by_date_and_pool(days: Sequence[Day], since: int, until: int) -> dict[tuple[date, str], Totals]:
    """All the time from the midnight `since` to `until`, which is a midnight or is after the last sweep.

    `days` are in order. The first may be earlier than that time, and the last later.
    """
    found: defaultdict[date, dict[str, Totals]] = defaultdict(dict)
    for time, part in _parts(days, since, until):
        pools = found[date_of(time)]
        for pool_id, totals in part.items():
            if totals.time:
                pools[pool_id] = pools[pool_id].plus(totals) if pool_id in pools else totals
    return {(day, pool_id): totals for day in sorted(found) for pool_id, totals in sorted(found[day].items())}


def hours_in(totals: Iterable[Totals]) -> Totals:
    """Their sum, without the users."""
    used, idle, unknown, costs, reasons, _ = zip(Totals(), *totals, strict=True)
    return Totals(sum(used), sum(idle), sum(unknown), sum(costs), next(filter(None, reasons), None))


def sum_with_users(totals: Collection[Totals]) -> Totals:
    uses = defaultdict(list)
    for each in totals:
        for user, use in each.users.items():
            uses[user].append(use)
    return hours_in(totals).by(
        {user: Use._make(map(sum, zip(*its, strict=True))) for user, its in uses.items()}
    )


def by_pool(totals: Mapping[tuple[date, str], Totals]) -> dict[str, Totals]:
    days = defaultdict(list)
    for (_, pool_id), each in totals.items():
        days[pool_id].append(each)
    return {pool_id: sum_with_users(its) for pool_id, its in days.items()}


def _parts(days: Sequence[Day], since: int, until: int) -> Iterator[tuple[int, Mapping[str, Totals]]]:
    for day, following in zip_longest(days, days[1:]):
        if since <= day.first_at < until:
            yield day.first_at, day.totals
        if following:
            end = min(following.first_at, until)
            readings = _between(day.last, following.first_at, following.first_slots)
        else:
            end = until
            readings = _unseen(day.last, {})
        start = max(day.last.read_at, since)
        while start < end:
            stop = min(midnight_before(start) + DAY, end)
            yield start, {pool_id: each.held_for(stop - start) for pool_id, each in readings.items()}
            start = stop


def _between(earlier: Survey, later_at: int, later_slots: Mapping[str, int]) -> Mapping[str, Reading]:
    """What stands for the time between two sweeps."""
    return earlier.readings if later_at <= earlier.valid_until else _unseen(earlier, later_slots)


def _unseen(earlier: Survey, later_slots: Mapping[str, int]) -> dict[str, Reading]:
    """RIs may have started or ended at any time in an outage, so the larger number of slots is unknown."""
    slots = _slots(earlier)
    return {
        pool_id: Reading(unknown=max(slots.get(pool_id, 0), later_slots.get(pool_id, 0)))
        for pool_id in slots.keys() | later_slots.keys()
    }


def _shared_out(used: int, users: Mapping[User, Use]) -> dict[User, Use]:
    """No instance is tied to an RI, so when there are more of them than slots, each has an equal part."""
    instances = sum(use.total for use in users.values())
    if not (used and instances):
        return {}
    hours_each = used / instances / HOUR
    shares = {}
    counted = time = 0
    for user, (*counts, cost_elsewhere) in users.items():
        times = []
        for count in counts:
            # The running total is what is rounded, so that the parts add up exactly.
            counted += count
            times.append(used * counted // instances - time)
            time += times[-1]
        shares[user] = Use._make((*times, cost_elsewhere * hours_each))
    return shares


def _slots(survey: Survey) -> dict[str, int]:
    return {pool_id: reading.slots for pool_id, reading in survey.readings.items()}
