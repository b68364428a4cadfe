"""Paid instances that Karpenter did not launch, and the idle slots that they could fill."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.owners import Owner
from zonal_ri.capacity.ending import Ending
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.catalog.hardware import Hardware
from zonal_ri.karpenter.moves.view import View
from zonal_ri.launches.instance_types import architecture
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.solver import Program

_MOST_TIMES_AS_LARGE = 4  # in vCPUs. Nobody would give a whole large slot to one small server
_LEAST_SAVING = 1e-6  # USD an hour. As a cost, it also settles ties in favour of the smaller change


@dataclass(frozen=True, kw_only=True)
class Relaunch:
    """Some like instances of one owner, launched again in one pool."""

    owner: Owner | None
    instances: Sequence[Instance]
    pool: Offering
    hourly_saving: float


def billed_as(instance: Instance) -> BilledAs | None:
    """None unless it is charged On-Demand now. In a Capacity Reservation, leaving would save nothing."""
    key = instance.charged_as
    return BilledAs(*key) if key and not instance.capacity_reservation else None


def could_fill(instance: BilledAs, pool: Offering, catalog: Catalog) -> bool:
    """Whether the same work would run in the pool, if it were launched in that zone and as that type."""
    slot = BilledAs.in_pool(pool)
    if slot == instance or (slot.platform, slot.tenancy) != (instance.platform, instance.tenancy):
        return False
    if slot.instance_type == instance.instance_type:
        return True
    old, new = catalog.types.get(instance.instance_type), catalog.types.get(slot.instance_type)
    return bool(old and new and _stands_in_for(new, old))


def relaunches(instances: Iterable[Instance], pools: Sequence[Offering], view: View) -> list[Relaunch]:
    """The most that they could save together. `view` gives the prices and the commitments."""
    alike: dict[BilledAs, list[Instance]] = defaultdict(list)
    for instance in instances:
        if key := billed_as(instance):
            alike[key].append(instance)
    commitments = view.supply.commitments
    fleet = Counter({key: len(members) for key, members in alike.items()})
    bill = Bill.of(view.catalog, pools, fleet.elements(), commitments)
    ending = Ending(pools, commitments, view.now)
    idle = [pool for pool in pools if pool.available and BilledAs.in_pool(pool) not in ending]

    found = []
    waiting = {key: _by_owner(members) for key, members in alike.items()}
    for key, pool, count in _matched(fleet, idle, bill, view.catalog):
        chosen: dict[Owner | None, list[tuple[Instance, float]]] = defaultdict(list)
        for _ in range(count):
            after = bill.after(launch=[BilledAs.in_pool(pool)], remove=[key])
            if (saving := bill.excess_over(after) or 0) < _LEAST_SAVING:
                break  # another commitment pays for the rest of them
            bill = after
            instance = waiting[key].pop()
            chosen[instance.owner].append((instance, saving))
        found += [
            Relaunch(
                owner=owner,
                instances=[instance for instance, _ in members],
                pool=pool,
                hourly_saving=round(sum(saving for _, saving in members), 6),
            )
            for owner, members in chosen.items()
        ]
    return found


def _matched(
    fleet: Mapping[BilledAs, int], idle: Sequence[Offering], bill: Bill, catalog: Catalog
) -> Iterator[tuple[BilledAs, Offering, int]]:
    program = Program()
    pool_rows = [program.row(highest=pool.available) for pool in idle]
    # A slot is not free if another account is using its discount.
    slot_costs = [bill.cost_of(launch=[BilledAs.in_pool(pool)]) for pool in idle]
    pairs = []
    for key, count in fleet.items():
        fitting = [number for number, pool in enumerate(idle) if could_fill(key, pool, catalog)]
        paid = count - bill.zonal_ris.slots[key]
        if not fitting or paid <= 0:
            continue
        saving = -(bill.cost_of(remove=[key]) or 0)
        row = program.row(highest=paid)
        for number in fitting:
            pool, slot_cost = idle[number], slot_costs[number]
            if slot_cost is not None:
                changes = (pool.zone != key.zone) + (pool.instance_type != key.instance_type)
                program.column(slot_cost - saving + changes * _LEAST_SAVING, {row: 1, pool_rows[number]: 1})
                pairs.append((key, pool))
    # The linear relaxation of a matching has a whole-number optimum.
    counts = program.solve(relaxed=True).values
    for (key, pool), count in zip(pairs, () if counts is None else counts, strict=False):
        yield key, pool, round(count)


def _by_owner(instances: Sequence[Instance]) -> list[Instance]:
    """The last go first: those of the owner with the most, so that the fewest groups have to change."""
    sizes = Counter(instance.owner for instance in instances)
    return sorted(instances, key=lambda each: (bool(each.owner), sizes[each.owner], str(each.owner), each.id))


def _stands_in_for(new: Hardware, old: Hardware) -> bool:
    """We cannot see what the work uses, so it must lose nothing that it has."""
    has_as_much = (
        old.vcpus <= new.vcpus <= _MOST_TIMES_AS_LARGE * old.vcpus
        and new.memory_mib >= old.memory_mib
        and (new.store.gigabytes or 0) >= (old.store.gigabytes or 0)
        and new.network.efa_interfaces >= old.network.efa_interfaces
        and sum(gpu.count for gpu in new.gpus) >= sum(gpu.count for gpu in old.gpus)
    )
    new_family, old_family = new.name.partition(".")[0], old.name.partition(".")[0]
    if not has_as_much or new_family == old_family:
        return has_as_much
    is_burstable = re.match(r"t[0-9]", new_family)
    if is_burstable or architecture(new) != architecture(old) or _generation(new) < _generation(old):
        return False
    if old.gpus and new.gpus:
        has_the_same_maker = new.gpus[0].manufacturer == old.gpus[0].manufacturer
        return has_the_same_maker and _memory_each(new) >= _memory_each(old)
    return old.plain and new.plain


def _generation(hardware: Hardware) -> int:
    digits = re.search(r"[0-9]+", hardware.name)
    return int(digits[0]) if digits else 0


def _memory_each(hardware: Hardware) -> int:
    return min(gpu.memory_mib or 0 for gpu in hardware.gpus)
