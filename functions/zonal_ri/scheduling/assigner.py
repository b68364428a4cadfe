"""A launch for each NodeClaim of a batch.

NodeClaims that compete only for slots are matched to them, by assignment.py. If they compete for regional
RIs, Savings Plans or lent slots too, all launches are chosen together: a linear program proposes them, and a
small batch is then searched with the exact bill.

That search takes the Compute plans to be full, if they may be. Its launches are used only if they are no
dearer than slots and Karpenter's own choices, with the plans either free or full.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from math import floor
from typing import NamedTuple

import numpy as np

from zonal_ri.accounting.offerings import Offering
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.host_pools import LinearBill
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.pricing.money import MICROS
from zonal_ri.pricing.tariff import Tariff
from zonal_ri.scheduling.assignment import NO_FALLBACK, UNPRICED_FALLBACK, match_to_slots
from zonal_ri.scheduling.choices import Choices
from zonal_ri.scheduling.selection import Pairs, select
from zonal_ri.solver import Program

# In USD an hour.
_TIE_BREAK = 1e-5
_ROUNDING = 1e-7
_LOSING_A_CLAIM = 2 * NO_FALLBACK  # more than any other NodeClaim could gain by its slot

_SMALL_BATCH = 12
_MOST_BILLS = 3_000  # that the search of a small batch works out

Launch = BilledAs | None  # None where it gets no slot, and has no other launch whose price is known


class _Wants(NamedTuple):
    """NodeClaims that agree on this are interchangeable."""

    launches: tuple[Launch, ...]
    cost_of_none: float


class Assignment(NamedTuple):
    """Both fields are by NodeClaim. One that is in neither launches its fallback."""

    in_slots: Mapping[str, int]  # the position of its pool
    without_slot: Mapping[str, BilledAs]


class Assigner:
    def __init__(self, bill: Bill, pools: Sequence[Offering], for_sale: Sequence[bool]) -> None:
        """`for_sale` says, for each pool, whether its instance can be launched without a slot too."""
        self._bill = bill
        self._instances = [BilledAs.in_pool(pool) for pool in pools]
        self._need_slots = {each for each, sold in zip(self._instances, for_sale, strict=True) if not sold}

    def assign(self, batch: Sequence[Choices], free: Sequence[int], held: Mapping[str, int]) -> Assignment:
        """`free` has each pool's slots, and `held` the pools in which NodeClaims already hold claims."""
        others = {launch for each in batch for launch in (each.fallback, *each.alternatives) if launch}
        if not any(map(self._bill.outside.bears_on, others.union(self._instances))):
            return Assignment(match_to_slots(batch, free, held), {})

        slots = +Counter(dict(zip(self._instances, free, strict=True)))
        bill = self._bill.holding_slots_for(slots.elements())
        wants = [self._wants(choices, free, held) for choices in batch]
        search = _Search(bill.with_plans_full(), wants, {each: slots[each] for each in self._need_slots})
        launches = search.cheapest()
        usual = self._usual(batch, bill, free, held)
        if usual.count(None) <= launches.count(None) and _may_be_dearer(bill, launches, usual):
            launches = usual

        assigned = {}
        without_slot = {}
        positions = {instance: position for position, instance in enumerate(self._instances)}
        chosen = zip((choices.name for choices in batch), launches, strict=True)
        for name, launch in sorted(chosen, key=lambda each: each[0] not in held):
            if launch and slots[launch.to_ec2]:
                slots[launch.to_ec2] -= 1
                assigned[name] = positions[launch.to_ec2]
            elif launch:
                without_slot[name] = launch
        return Assignment(assigned, without_slot)

    def _wants(self, choices: Choices, free: Sequence[int], held: Mapping[str, int]) -> _Wants:
        if choices.name in held:
            return _Wants((self._in_slot(choices, held[choices.name]),), _LOSING_A_CLAIM)
        in_slots = [
            self._in_slot(choices, pool) for pool in np.flatnonzero(choices.pools).tolist() if free[pool]
        ]
        launches = dict.fromkeys([*in_slots, _priced_fallback(choices), *choices.alternatives])
        return _Wants(tuple(launches), UNPRICED_FALLBACK if choices.fallback else NO_FALLBACK)

    def _in_slot(self, choices: Choices, pool: int) -> BilledAs:
        return choices.billed_like(self._instances[pool])

    def _usual(
        self, batch: Sequence[Choices], bill: Bill, free: Sequence[int], held: Mapping[str, int]
    ) -> list[Launch]:
        """The slots that are not lent, and then what Karpenter would launch."""
        taken = Counter(held.values())
        not_lent = [
            max(0, free[pool] - taken[pool] - bill.outside.borrowers_of(instance))
            for pool, instance in enumerate(self._instances)
        ]
        waiting = [choices for choices in batch if choices.name not in held]
        assigned = {**match_to_slots(waiting, not_lent, {}), **held}
        return [
            self._in_slot(choices, assigned[choices.name])
            if choices.name in assigned
            else _priced_fallback(choices)
            for choices in batch
        ]


def _priced_fallback(choices: Choices) -> Launch:
    return None if choices.fallback_cost is None else choices.fallback


def _may_be_dearer(bill: Bill, launches: Iterable[Launch], usual: Iterable[Launch]) -> bool:
    excess = bill.after(filter(None, launches)).minus(bill.after(filter(None, usual)))
    return excess is None or excess.highest > _ROUNDING


class _Search:
    """`most` limits the launches that can be had only in a slot."""

    def __init__(self, bill: Bill, wants: Sequence[_Wants], most: Mapping[BilledAs, int]) -> None:
        self._bill = bill
        self._wants = wants
        self._most = most
        self._hosts = list(dict.fromkeys(launch for each in wants for launch in each.launches if launch))
        self._tie_breaks = {host: self._tie_break(host) for host in self._hosts}
        self._costs: dict[frozenset[tuple[BilledAs, int]], float] = {}

    def cheapest(self) -> list[Launch]:
        launches = self._rounded(self._proposal())
        return self._improved(launches) if len(self._wants) <= _SMALL_BATCH else launches

    def _proposal(self) -> dict[_Wants, list[Launch]]:
        """The linear program's answer, less its fractions of a launch."""
        tariff = Tariff.of(self._bill, self._hosts, [host.to_ec2 not in self._most for host in self._hosts])
        program = Program()
        linear = tariff.add_to(program, tariff.tally(), unit=MICROS, as_a_change=True)
        sizes = Counter(self._wants)
        groups = list(sizes)
        pairs = self._pairs(groups, linear)
        entries = list(map(linear.entries, range(len(self._hosts))))
        amounts = select(program, list(sizes.values()), entries, pairs)

        proposal: dict[_Wants, list[Launch]] = {wants: [] for wants in groups}
        for pair in np.flatnonzero(amounts).tolist():
            host = self._hosts[pairs.launch[pair]]
            proposal[groups[pairs.group[pair]]] += [host] * floor(amounts[pair] + _TIE_BREAK)
        placed = np.bincount(pairs.group, amounts, minlength=len(groups))
        for wants, count in zip(groups, placed.tolist(), strict=True):
            if None in wants.launches:
                proposal[wants] += [None] * floor(sizes[wants] - count + _TIE_BREAK)
        return proposal

    def _pairs(self, groups: Sequence[_Wants], linear: LinearBill) -> Pairs:
        numbers = {host: number for number, host in enumerate(self._hosts)}
        hosts_by_group = [[numbers[launch] for launch in wants.launches if launch] for wants in groups]
        group = np.repeat(np.arange(len(groups)), list(map(len, hosts_by_group)))
        host = np.fromiter(chain.from_iterable(hosts_by_group), dtype=np.int64)
        host_costs = np.array([linear.cost(numbers[each]) + self._tie_breaks[each] for each in self._hosts])
        costs_of_none = np.array([wants.cost_of_none for wants in groups])
        return Pairs(group, host, gain=costs_of_none[group] - host_costs[host])

    def _rounded(self, proposal: dict[_Wants, list[Launch]]) -> list[Launch]:
        """A NodeClaim that the fractions leave out takes whatever adds least to the rest."""
        fleet = Counter(launch for launches in proposal.values() for launch in launches if launch)
        waiting = {wants: iter(launches) for wants, launches in proposal.items()}
        chosen: list[Launch] = []
        for wants in self._wants:
            try:
                chosen.append(next(waiting[wants]))
            except StopIteration:
                _, launch = min(self._next_steps(fleet, wants), key=lambda step: step[0])
                chosen.append(launch)
                fleet = _with(fleet, launch)
        return chosen

    def _improved(self, launches: list[Launch]) -> list[Launch]:
        """Branch and bound. More usage never lowers a bill, so a partial plan's cost bounds the whole's."""
        best = launches
        best_cost = self._cost(Counter(filter(None, launches))) + sum(
            map(self._penalty, self._wants, launches)
        )
        reached: dict[tuple[int, frozenset[tuple[BilledAs, int]]], float] = {}

        def extend(chosen: list[Launch], fleet: Counter[BilledAs], penalties: float) -> None:
            nonlocal best, best_cost
            if len(chosen) == len(self._wants):
                best = chosen
                best_cost = self._cost(fleet) + penalties
                return
            state = (len(chosen), frozenset(fleet.items()))
            if reached.get(state, np.inf) <= penalties or len(self._costs) > _MOST_BILLS:
                return
            reached[state] = penalties
            wants = self._wants[len(chosen)]
            for cost, launch in sorted(self._next_steps(fleet, wants), key=lambda step: step[0]):
                if cost + penalties < best_cost - _ROUNDING:
                    extend([*chosen, launch], _with(fleet, launch), penalties + self._penalty(wants, launch))

        extend([], Counter(), 0)
        return best

    def _next_steps(self, fleet: Counter[BilledAs], wants: _Wants) -> list[tuple[float, Launch]]:
        """Each launch that is still possible, with the cost of the fleet that it makes."""
        return [
            (self._cost(_with(fleet, launch)) + self._penalty(wants, launch), launch)
            for launch in wants.launches
            if launch is None or self._can_be_had(fleet, launch.to_ec2)
        ]

    def _can_be_had(self, fleet: Counter[BilledAs], instance: BilledAs) -> bool:
        if instance not in self._most:
            return True
        return fleet[instance] + fleet[instance._replace(auto_mode=True)] < self._most[instance]

    def _cost(self, fleet: Counter[BilledAs]) -> float:
        key = frozenset(fleet.items())
        if key not in self._costs:
            self._costs[key] = self._bill.with_fleet(fleet).priced_total
        return self._costs[key]

    def _penalty(self, wants: _Wants, launch: Launch) -> float:
        return self._tie_breaks[launch] if launch else wants.cost_of_none

    def _tie_break(self, host: BilledAs) -> float:
        """At the same cost, a slot goes first, since it has capacity reserved. Then the smaller type does."""
        price = self._bill.list_price(host) or 0
        has_slot = self._bill.free_slots(host) > self._bill.outside.borrowers_of(host)
        return _TIE_BREAK * ((0 if has_slot else 1) + price / (1 + price))


def _with(fleet: Counter[BilledAs], launch: Launch) -> Counter[BilledAs]:
    larger = fleet.copy()
    if launch:
        larger[launch] += 1
    return larger
