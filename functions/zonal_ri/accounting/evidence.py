"""What the ledger believes about each instance of a pool, and how a new sighting changes that.

Neither readings nor events arrive in order. An instance is quick to count, because any sign that
it runs is enough, and slow to forget, because only evidence no older than our own frees its slot.
Times here are milliseconds since the epoch, and 0 is "never".
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from types import NoneType
from typing import NamedTuple

from zonal_ri.accounting import gangs
from zonal_ri.accounting.instances import ENDED, STARTED, Instance
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.accounting.times import to_millis

# The sweep's timeout: no writer acts on a reading that it took longer ago than this.
SLOWEST_WRITER = 180_000


class Entry(NamedTuple):
    """Stored by position, so a new field goes last."""

    holds: bool = False  # the conclusion: it takes a slot
    filling: bool = False  # what the newest reading showed
    ended: bool = False
    launched: int = 0
    read_at: int = 0  # when the reading that last changed this entry began
    started: int = 0  # the latest start event
    stopped: int = 0  # the latest stop event
    missing_after: int = 0  # when it was last seen, once EC2 has stopped showing it
    token: str | None = None
    cluster: str | None = None
    nodepool: str | None = None

    @property
    def well_formed(self) -> bool:
        return tuple(map(type, self)) in _ROW_TYPES


_ROW_TYPES = frozenset(product(*[[bool]] * 3, *[[int]] * 5, *[[str, NoneType]] * 3))


class Event(NamedTuple):
    instance_id: str
    state: str
    time: int


@dataclass(frozen=True, slots=True)
class Sighting:
    """One reading of one instance, with the events that prompted it."""

    instance_id: str
    instance: Instance | None
    read_at: int
    events: tuple[Event, ...] = ()
    # For an instance that EC2 does not show: when a sweep last accounted for the pool's instances.
    last_swept: int = 0


def merge(
    entries: Mapping[str, Entry], key: PoolKey, sightings: Iterable[Sighting], lag: int
) -> dict[str, Entry]:
    merged = dict(entries)
    for sighting in sightings:
        before = merged.get(sighting.instance_id, Entry())
        after = _after(before, key, sighting, lag)
        if after.holds or sighting.events or sighting.instance_id in merged:
            merged[sighting.instance_id] = after
    return merged


def forget(entries: Mapping[str, Entry], now: int, lag: int) -> dict[str, Entry]:
    """Drop ids that no reading can revive, however far it lags and however slow its writer."""
    # `read_at` is when a reading began, so a slow one can show a change that came that much later.
    # EC2 can hide the change for `lag` more, from a second writer that is just as slow.
    remembered_for = SLOWEST_WRITER + lag + SLOWEST_WRITER
    return {
        instance_id: entry
        for instance_id, entry in entries.items()
        if entry.holds or now - max(entry.read_at, entry.started, entry.stopped) < remembered_for
    }


def rewind(entries: Mapping[str, Entry], latest: int, to: int) -> dict[str, Entry]:
    """Set back the times that a clock of ours put after `latest`. The other times are AWS's own."""
    rewound = dict(entries)
    for instance_id, entry in entries.items():
        if entry.read_at > latest:
            rewound[instance_id] = rewound[instance_id]._replace(read_at=to)
        if entry.missing_after > latest:
            rewound[instance_id] = rewound[instance_id]._replace(missing_after=to)
    return rewound


def caught_up(event: Event, instance: Instance | None, entry: Entry | None) -> bool:
    """Whether another look at EC2 could tell us nothing more about this event."""
    if instance is None:
        return False
    if instance.state in ENDED or (entry and entry.ended):
        return True
    if event.state in STARTED:
        if entry is None:  # in no pool, but a stopped reading may be of its previous type
            return instance.state in STARTED
        return (instance.state in STARTED and entry.filling) or entry.stopped > event.time
    if entry is None:
        return True
    if event.state in ENDED:
        return not entry.holds
    restarted = max(entry.launched, entry.started) > event.time
    return not entry.filling or restarted or instance.state == event.state == "stopping"


def _after(entry: Entry, key: PoolKey, sighting: Sighting, lag: int) -> Entry:
    instance, read_at = sighting.instance, sighting.read_at
    if entry.ended:
        return entry
    if instance is None:
        return _missing(entry, sighting, lag)
    if instance.state in ENDED:
        # It still counts towards its gang, or the last of the gang's slots would stay claimed.
        gang = instance.token if gangs.count_of(instance.token) > 1 else None
        return Entry(ended=True, read_at=read_at, token=gang)

    entry = _with_events(entry, sighting.events)
    launched, filling = to_millis(instance.launched_at), instance.fills(key)
    starting = _starting(entry, read_at, lag)
    if _behind(entry, launched, filling, read_at, lag):
        return entry._replace(holds=entry.holds or starting)

    started_elsewhere = instance.billed and not filling and launched >= entry.started
    after = entry._replace(
        holds=filling or (starting and not started_elsewhere),
        filling=filling,
        launched=launched,
        missing_after=0,
        token=instance.token,
        cluster=instance.cluster,
        nodepool=instance.nodepool,
    )
    # A reading that confirms what we hold changes nothing, so a quiet sweep writes nothing.
    return entry if after == entry else after._replace(read_at=max(read_at, entry.read_at))


def _with_events(entry: Entry, events: Iterable[Event]) -> Entry:
    for event in events:
        if event.state in STARTED:
            entry = entry._replace(started=max(entry.started, event.time))
        else:
            entry = entry._replace(stopped=max(entry.stopped, event.time))
    return entry


def _starting(entry: Entry, read_at: int, lag: int) -> bool:
    """Event times are whole seconds, and a tie goes to the start."""
    return entry.started >= entry.stopped and read_at - entry.started < lag


def _behind(entry: Entry, launched: int, filling: bool, read_at: int, lag: int) -> bool:
    """Whether a reading is older than what the entry rests on."""
    if launched != entry.launched:
        return launched < entry.launched and read_at - max(entry.read_at, entry.launched) < lag
    if read_at < entry.read_at:
        return True
    # AWS does not promise a new launch time on restart, so only a stop event can overrule "running".
    just_stopped = entry.stopped > entry.started and read_at - entry.stopped < lag
    return filling and not entry.filling and just_stopped


def _missing(entry: Entry, sighting: Sighting, lag: int) -> Entry:
    if not entry.holds:
        return entry
    last_seen = max(entry.read_at, entry.launched, entry.started, entry.missing_after or sighting.last_swept)
    if sighting.read_at - last_seen < lag:
        return entry._replace(missing_after=last_seen)
    return Entry(launched=entry.launched, read_at=sighting.read_at)
