"""A batch of state-change events: look those instances up, and recount only their pools."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from zonal_ri.accounting.evidence import Entry, Event, Sighting, caught_up
from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.offerings import Damage
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.accounting.times import MAX_SKEW
from zonal_ri.errors import ZonalRiError
from zonal_ri.reconciler.recount import Reconciler, recount


@dataclass
class Changes:
    recounted: list[PoolKey] = field(default_factory=list)
    # Events that EC2 has not caught up with, and that are young enough to try again.
    waiting: set[Event] = field(default_factory=set)
    failures: dict[str, ZonalRiError] = field(default_factory=dict)  # by instance id
    unknown_platforms: list[Instance] = field(default_factory=list)
    repaired: list[Damage] = field(default_factory=list)


def apply_events(reconciler: Reconciler, events: Sequence[Event]) -> Changes:
    read_at = reconciler.now()
    by_instance: dict[str, list[Event]] = {event.instance_id: [] for event in events}
    for event in events:
        # An event dated further ahead would stay "fresh" for too long.
        if event.time - read_at <= MAX_SKEW:
            by_instance[event.instance_id].append(event)
    try:
        found = reconciler.ec2.look_up(by_instance)
    except ZonalRiError as error:
        return Changes(failures=dict.fromkeys(by_instance, error))

    touched = defaultdict(list)
    for instance_id, its_events in by_instance.items():
        if (instance := found.get(instance_id)) and (key := instance.pool):
            touched[key].append(Sighting(instance_id, instance, read_at, tuple(its_events)))

    changes = Changes(unknown_platforms=[i for i in found.values() if i.platform is None])
    entries: dict[str, Entry | None] = {}
    for key, sightings in touched.items():
        ids = [sighting.instance_id for sighting in sightings]
        try:
            # Only a sweep makes evidence, so having none means that the account has no such pool.
            if evidence := reconciler.store.evidence(key):
                evidence, _, repaired = recount(reconciler, key, sightings, evidence)
                changes.repaired += repaired
                entries |= {instance_id: evidence.entries.get(instance_id) for instance_id in ids}
                changes.recounted.append(key)
        except ZonalRiError as error:
            changes.failures |= dict.fromkeys(ids, error)

    for instance_id, its_events in by_instance.items():
        instance, entry = found.get(instance_id), entries.get(instance_id)
        fresh = (event for event in its_events if read_at - event.time < reconciler.lag)
        changes.waiting.update(event for event in fresh if not caught_up(event, instance, entry))
    return changes
