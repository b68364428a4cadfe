"""Why an RI or a pool is idle, and why an instance does or does not count."""

from dataclasses import dataclass

from zonal_ri.accounting.census import Census
from zonal_ri.accounting.instances import ENDED, Instance
from zonal_ri.accounting.offerings import Snapshot
from zonal_ri.accounting.pools import PoolKey

NEAR_MISS = "near miss on"


@dataclass(frozen=True)
class Omission:
    """Something that a plan leaves out, and why."""

    name: str
    reason: str


@dataclass(frozen=True)
class Detail:
    id: str
    about: str
    reason: str


@dataclass(frozen=True)
class Explanation:
    id: str
    kind: str
    summary: str
    details: tuple[Detail, ...] = ()


def explain(census: Census, subject: str) -> Explanation | None:
    """None when the census holds nothing with that id."""
    for verdict in census.verdicts:
        if verdict.key and verdict.key.id == subject:
            return Explanation(subject, "pool", _state(census, verdict.key), _details(census, verdict.key))
        if verdict.ri.id == subject:
            if verdict.reason or not verdict.key:
                return Explanation(subject, "ri", f"Not counted: {verdict.reason}.")
            summary = f"Counted in {verdict.key.id}. {_state(census, verdict.key)}"
            return Explanation(subject, "ri", summary, _details(census, verdict.key))
    for instance in census.instances:
        if instance.id == subject:
            return _explain_instance(census, instance)
    return None


def damage_concerning(snapshot: Snapshot, subject: str) -> tuple[Detail, ...]:
    """What the ledger has left out or repaired, of a pool or of anything else with that id."""
    return tuple(
        Detail(damage.id, "damage", damage.reason)
        for damage in snapshot.damage
        if subject in (damage.id, damage.pool_id)
    )


def _state(census: Census, key: PoolKey) -> str:
    pool = census.offering(key)
    counts = f"{pool.reserved} reserved, {pool.used} used, {pool.available} available"
    if pool.available:
        wanted = f"On-Demand {key.instance_type} in {key.zone}, {key.platform}, {key.tenancy} tenancy"
        return f"{counts}. Only this fills a slot: {wanted}."
    if pool.used > pool.reserved:
        return f"{counts}. {pool.used - pool.reserved} of those used are beyond the RIs."
    return f"{counts}."


def _details(census: Census, key: PoolKey) -> tuple[Detail, ...]:
    """The pool's RIs, the instances that fill it, and those that nearly do."""
    details = []
    for verdict in census.verdicts:
        if verdict.key == key:
            reserves = f"reserves {verdict.ri.count} until {verdict.ri.end.date()}"
            reason = f"not counted: {verdict.reason}" if verdict.reason else reserves
            details.append(Detail(verdict.ri.id, "RI", reason))
    for instance in census.holders.get(key, []):
        details.append(Detail(instance.id, "counted", f"it is {instance.state}"))
    for instance in census.instances:
        if miss := _near_miss(instance, key):
            about, reason = miss
            owner = f" ({instance.owner.kind} {instance.owner.name})" if instance.owner else ""
            details.append(Detail(instance.id, about, reason + owner))
    return tuple(details)


def _explain_instance(census: Census, instance: Instance) -> Explanation:
    details = []
    if instance.problem:
        details.append(Detail(instance.id, "odd record", instance.problem))
    key = instance.pool
    if key in census.pools and instance.billed:
        summary = f"Counted in {key.id}. {_state(census, key)}"
        return Explanation(instance.id, "instance", summary, tuple(details))

    for pool in census.pools:
        if miss := _near_miss(instance, pool):
            details.append(Detail(pool.id, *miss))
    reason = instance.why_no_slot() or "no Zonal RI that counts has its zone, type, platform and tenancy"
    return Explanation(instance.id, "instance", f"Not counted: {reason}.", tuple(details))


def _family(instance_type: str) -> str:
    return instance_type.partition(".")[0]


def _near_miss(instance: Instance, key: PoolKey) -> tuple[str, str] | None:
    """The one thing that keeps the instance out of the pool, if there is only one: what it is, and why."""
    if instance.state in ENDED or _family(instance.instance_type) != _family(key.instance_type):
        return None
    comparisons = (
        ("zone", instance.zone, key.zone),
        ("size", instance.instance_type, key.instance_type),
        ("platform", instance.platform or instance.billed_as, key.platform),
        ("tenancy", instance.tenancy, key.tenancy),
        ("lifecycle", "on-demand" if instance.on_demand else instance.lifecycle, "on-demand"),
        ("state", "running" if instance.billed else instance.state, "running"),
    )
    misses = [
        (f"{NEAR_MISS} {attribute}", f"{actual}, not {wanted}")
        for attribute, actual, wanted in comparisons
        if actual != wanted
    ]
    return misses[0] if len(misses) == 1 else None
