"""Slot-hours by pool and UTC day.

A sweep's reading holds until the next sweep, if that comes before the reading goes stale. If it does not, all
the time between the two is unknown. Each day is kept apart, from its first sweep to its last, and the reader
fills in the time between days by the same rule. So no sweep writes two days, and midnight needs no
transaction.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from itertools import chain, groupby, pairwise
from typing import NamedTuple

from zonal_ri.accounting.times import from_millis
from zonal_ri.accounting.users import NOT_RECORDED, Use, User, add_uses

HOUR = 3_600_000
DAY = 24 * HOUR
KEPT_DAYS = 397  # the longest that 13 months can be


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
        users = dict(self.users)
        if missing:
            add_uses(users, [(User(NOT_RECORDED), Use(unpriced=missing))])
        return users


@dataclass(slots=True)
class Tally:
    """`Totals` while they are being added up. A new tuple at each step would be slower."""

    used: int = 0
    idle: int = 0
    unknown: int = 0
    priced_idle_cost: float = 0.0
    why_no_cost: str | None = None
    users: dict[User, Use] = field(default_factory=dict)

    def add(self, totals: Totals) -> None:
        used, idle, unknown, cost, why_no_cost, users = totals
        self._add(used, idle, unknown, cost, why_no_cost)
        if users:
            add_uses(self.users, users.items())

    def hold(self, reading: Reading, millis: int) -> None:
        """Add a time for which the reading stands."""
        used, idle, unknown = reading.used * millis, reading.idle * millis, reading.unknown * millis
        if reading.slot_cost is None:
            self._add(used, idle, unknown, 0.0, reading.why_no_cost if idle else None)
        else:
            self._add(used, idle, unknown, reading.slot_cost * idle / HOUR, None)
        if used and reading.users:
            add_uses(self.users, _shared_out(used, reading.users))

    def _add(self, used: int, idle: int, unknown: int, cost: float, why_no_cost: str | None) -> None:
        self.used += used
        self.idle += idle
        self.unknown += unknown
        self.priced_idle_cost += cost
        self.why_no_cost = self.why_no_cost or why_no_cost

    def totals(self) -> Totals:
        return Totals(self.used, self.idle, self.unknown, self.priced_idle_cost, self.why_no_cost, self.users)


def total_of(parts: Iterable[Totals]) -> Totals:
    tally = Tally()
    for part in parts:
        tally.add(part)
    return tally.totals()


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
            tally = Tally()
            tally.add(totals.get(pool_id, Totals()))
            tally.hold(reading, survey.read_at - self.last.read_at)
            totals[pool_id] = tally.totals()
            if reading.running is not None:
                so_far = seconds_at.get(pool_id, {})
                seconds_at[pool_id] = {**so_far, reading.running: so_far.get(reading.running, 0) + seconds}
        return self._replace(totals=totals, last=survey, seconds_at=seconds_at)

    def outline(self) -> "Day":
        """Its times and its `seconds_at`, without the figures that take most of its memory."""
        return self._replace(first_slots={}, totals={}, last=self.last._replace(readings={}))


def midnight_before(time: int) -> int:
    return time - time % DAY


def date_of(time: int) -> date:
    return from_millis(time).date()


def counted_until(latest: Day | None, now: int) -> int:
    """While the last reading is fresh, the time since it is not unknown: the next sweep will count it."""
    if latest and now <= latest.last.valid_until:
        return latest.last.read_at
    return now


def by_date_and_pool(
    days: Iterable[Day], since: int, before: int, now: int
) -> dict[tuple[date, str], Totals]:
    """All the time between two midnights, as far as it is counted.

    `days` are in order. The first may be earlier than that time, and the last later.
    Only two are held at once, so they can be decoded as they are wanted.
    """
    found = {}
    for day, parts in groupby(_parts(days, since, before, now), key=lambda part: date_of(part.start)):
        pools: defaultdict[str, Tally] = defaultdict(Tally)
        for part in parts:
            part.add_to(pools)
        for pool_id in sorted(pools):
            if (totals := pools[pool_id].totals()).time:
                found[day, pool_id] = totals
    return found


def by_pool(totals: Mapping[tuple[date, str], Totals]) -> dict[str, Totals]:
    pools: defaultdict[str, Tally] = defaultdict(Tally)
    for (_, pool_id), each in totals.items():
        pools[pool_id].add(each)
    return {pool_id: tally.totals() for pool_id, tally in pools.items()}


class _Swept(NamedTuple):
    """The time from a day's first sweep to its last."""

    start: int
    totals: Mapping[str, Totals]

    def add_to(self, pools: defaultdict[str, Tally]) -> None:
        for pool_id, totals in self.totals.items():
            pools[pool_id].add(totals)


class _Gap(NamedTuple):
    """The part of the time between two days that falls on one date."""

    start: int
    millis: int
    readings: Mapping[str, Reading]

    def add_to(self, pools: defaultdict[str, Tally]) -> None:
        for pool_id, reading in self.readings.items():
            pools[pool_id].hold(reading, self.millis)


def _parts(days: Iterable[Day], since: int, before: int, now: int) -> Iterator[_Swept | _Gap]:
    """In order of time."""
    for day, following in pairwise(chain(days, [None])):
        assert day is not None
        if since <= day.first_at < before:
            yield _Swept(day.first_at, day.totals)
        if following:
            end = min(following.first_at, before)
            readings = _between(day.last, following.first_at, following.first_slots)
        else:
            end = min(counted_until(day, now), before)
            readings = _unseen(day.last, {})
        start = max(day.last.read_at, since)
        while start < end:
            stop = min(midnight_before(start) + DAY, end)
            yield _Gap(start, stop - start, readings)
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


def _shared_out(used: int, users: Mapping[User, Use]) -> Iterator[tuple[User, Use]]:
    """No instance is tied to an RI, so when there are more of them than slots, each has an equal part."""
    instances = 0
    for use in users.values():
        instances += use.total
    if not instances:
        return
    hours_each = used / instances / HOUR
    left_over = 0
    for user, use in users.items():
        # What one division leaves over goes into the next, so that the parts add up exactly.
        own_choice, left_over = divmod(used * use.own_choice + left_over, instances)
        priced, left_over = divmod(used * use.priced + left_over, instances)
        unpriced, left_over = divmod(used * use.unpriced + left_over, instances)
        yield user, Use(own_choice, priced, unpriced, use.cost_elsewhere * hours_each)


def _slots(survey: Survey) -> dict[str, int]:
    return {pool_id: reading.slots for pool_id, reading in survey.readings.items()}
