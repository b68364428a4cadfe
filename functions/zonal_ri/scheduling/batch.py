"""One batch of NodeClaims: who gets which launch, what that costs, and why."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta

from zonal_ri.accounting.claims import Claim
from zonal_ri.accounting.commitments import NOT_GIVEN, Commitments
from zonal_ri.accounting.explain import Detail, Explanation, Omission
from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.pools import RESERVED, SPOT
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.collector import collector_paused
from zonal_ri.errors import ZonalRiError
from zonal_ri.kube.manifests import Manifests
from zonal_ri.kube.nodepools import NodeClaim
from zonal_ri.launches.fences import NO_FENCES, Fences
from zonal_ri.launches.model import LaunchModel
from zonal_ri.ledger.client import Ledger
from zonal_ri.ledger.supply import read_supply
from zonal_ri.pricing.bill import Bill, total_of
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.pricing.outside import UnknownBillError
from zonal_ri.pricing.whole_bill import WholeBill, bill_of
from zonal_ri.scheduling.assignment import assign
from zonal_ri.scheduling.choices import Choices, Chooser
from zonal_ri.scheduling.limits import within_limits
from zonal_ri.scheduling.plan import Placement, Plan
from zonal_ri.scheduling.reserved import assign_reservations
from zonal_ri.scheduling.slots import Slots
from zonal_ri.scheduling.whole_assignment import WholeAssigner


class Batch:
    """NodeClaims that are placed together. choices.py says what each could launch, and slots.py who wins."""

    @collector_paused()
    def __init__(
        self,
        manifests: Manifests,
        catalog: Catalog,
        pools: Ledger | Iterable[Offering],
        *,
        allow_accelerated: bool,
        commitments: Commitments | None = None,
        fences: Fences = NO_FENCES,
    ) -> None:
        supply = read_supply(pools)
        self.pools = _smallest_first(supply.snapshot.offerings, catalog)
        self._launches = LaunchModel(catalog, manifests, self.pools)
        self._launches.warn(*supply.warnings, *supply.damage_warnings)
        self._not_seen = (commitments or NOT_GIVEN).not_seen
        self._bill_is_known = True
        try:
            self._bill = bill_of(catalog, self.pools, (), commitments)
        except UnknownBillError as error:
            self._launches.warn(f"{error}; so only Zonal RIs guide the launches, and their cost is unknown")
            self._bill = Bill.of(catalog, self.pools)
            self._bill_is_known = False
        in_stock = self._launches.axes.without(supply.unavailable)
        self._chooser = Chooser(
            self._launches,
            self._bill,
            self.pools,
            in_stock,
            allow_accelerated=allow_accelerated,
            fences=fences,
        )
        self._skipped = []
        self.choices = []
        for claim in manifests.node_claims:
            if reason := _why_skipped(claim):
                self._skipped.append(Omission(claim.name, reason))
            else:
                self.choices.append(self._chooser.choices(claim))
        self.choices = within_limits(self._launches, self.choices, self.pools)
        empty = (commitments or NOT_GIVEN).empty_reservation_slots
        self._reserved = self._in_reservations(empty, supply.snapshot.claims)
        unreserved = [choices for choices in self.choices if choices.name not in self._reserved]
        self._whole_assigner = None
        if isinstance(self._bill, WholeBill):
            for_sale = [self._chooser.is_for_sale(pool) for pool in self.pools]
            self._whole_assigner = WholeAssigner(self._bill, self.pools, for_sale)
        self.slots = Slots(self.pools, unreserved, supply.snapshot.claims, self._whole_assigner or assign)

    def take_claims(self, ledger: Ledger, ttl: timedelta) -> None:
        try:
            self.slots.take_claims(ledger, ttl)
        except ZonalRiError as error:
            self._launches.warn(f"the ledger failed, so the NodeClaims with no claim yet fall back: {error}")

    @collector_paused()
    def plan(self) -> Plan:
        in_slots: dict[str, BilledAs] = {}
        falling_back: dict[str, BilledAs] = {}
        placed = []
        unplaced = []
        for choices in self.choices:
            if choices.name in self._reserved:
                continue
            if pool := self.slots.pool_of(choices.name):
                in_slots[choices.name] = choices.billed_like(BilledAs.in_pool(pool))
            elif launch := self._without_slot(choices):
                falling_back[choices.name] = launch
            else:
                unplaced.append(Omission(choices.name, choices.why_no_fallback))
                continue
            placed.append(choices)

        # A slot that looked free, but whose claim was refused, is someone else's.
        # One that we leave idle still matters to the whole bill, since another account may use it.
        slots = map(BilledAs.in_pool, self.slots.on_offer()) if self._whole_assigner else in_slots.values()
        before = self._bill.holding_slots_for(slots)
        launches = in_slots | falling_back  # in this order, so that no fallback takes another's slot
        placements = self._placements(before, launches) | self._reserved
        reserved_cost = total_of(*(each.hourly_cost for each in self._reserved.values()))
        with_ris = before.after(launches.values())

        cost_without_ris = saving = None
        fallbacks = [choices.fallback for choices in placed if choices.fallback]
        if len(fallbacks) == len(placed):  # otherwise some NodeClaim could not launch without its RI
            without_ris = (before if self._whole_assigner else before.holding_slots_for([])).after(fallbacks)
            cost_without_ris = total_of(without_ris.excess_over(before), reserved_cost)
            saving = without_ris.excess_over(with_ris)
        costs = [total_of(cost, reserved_cost) for cost in with_ris.excesses_over(before) or ()]
        plan = Plan(
            placements=tuple(placements[each.name] for each in self.choices if each.name in placements),
            unplaced=tuple(unplaced),
            skipped=tuple(self._skipped),
            hourly_cost=_rounded(costs[0]) if costs else None,
            hourly_cost_without_ris=_rounded(cost_without_ris),
            hourly_saving=_rounded(saving),
            warnings=(*self._launches.warnings, *before.warnings, *_unpriced_warnings(with_ris)),
            hourly_cost_if_compute_plans_are_full=_rounded(costs[1]) if len(costs) > 1 else None,
            held_back=tuple(self._held_back()),
            not_seen=self._not_seen,
        )
        return plan if self._bill_is_known else _without_costs(plan)

    def explain(self, claim: NodeClaim) -> Explanation:
        if reason := _why_skipped(claim):
            return Explanation(claim.name, "nodeclaim", f"Skipped: {reason}.")
        idle_pools = [pool for pool in self.pools if pool.reserved > pool.used]
        details = tuple(self._verdict(claim, pool) for pool in idle_pools)
        return Explanation(claim.name, "nodeclaim", self._summary(claim), details)

    def _in_reservations(
        self, empty: Mapping[str, int], open_claims: Iterable[Claim]
    ) -> dict[str, Placement]:
        """An empty slot is billed anyway, so filling it adds nothing but Auto Mode's fee."""
        if not any(choices.reservations for choices in self.choices):
            return {}
        # A NodeClaim that holds a claim from an earlier run keeps its slot.
        holders = Slots(self.pools, self.choices, open_claims, lambda *_: {}).claims
        waiting = {choices.name: choices for choices in self.choices if choices.name not in holders}
        free = [pool.available for pool in self.pools]
        placements = {}
        for name, launch in assign_reservations(self._launches, list(waiting.values()), empty, free).items():
            instance = waiting[name].billed_like(waiting[name].grid.billed_as(launch.cell))
            placements[name] = Placement(
                name=name,
                instance_type=instance.instance_type,
                zone=instance.zone,
                capacity_type=RESERVED,
                pool_id=None,
                hourly_cost=self._bill.fee(instance),
                capacity_reservation_id=launch.id,
                auto_mode_fee=self._bill.fee(instance),
            )
        return placements

    def _held_back(self) -> Iterator[Omission]:
        first_reasons: dict[str, str] = {}
        for choices in self.choices:
            if not (self.slots.pool_of(choices.name) or choices.name in self._reserved):
                for pool_id, reason in choices.fenced.items():
                    first_reasons.setdefault(pool_id, f"from {choices.name}: {reason}")
        for pool in self.pools:
            if pool.pool_id in first_reasons and self.slots.assigned_in(pool) < pool.available:
                yield Omission(pool.pool_id, first_reasons[pool.pool_id])

    def _choices_of(self, claim: NodeClaim) -> Choices:
        return next(each for each in self.choices if each.name == claim.name)

    def _without_slot(self, choices: Choices) -> BilledAs | None:
        chosen = self._whole_assigner.without_slot if self._whole_assigner else {}
        return chosen.get(choices.name, choices.fallback)

    def _placements(self, before: Bill, launches: dict[str, BilledAs]) -> dict[str, Placement]:
        charges = before.charges_in_turn(launches.values())
        return {
            name: Placement(
                name=name,
                instance_type=launch.instance_type,
                zone=launch.zone,
                capacity_type=launch.capacity_type,
                pool_id=charge.pool_id,
                hourly_cost=charge.hourly_cost,
                claim=self.slots.claims.get(name),
                auto_mode_fee=before.fee(launch),
            )
            for (name, launch), charge in zip(launches.items(), charges, strict=True)
        }

    def _summary(self, claim: NodeClaim) -> str:
        if placed := self._reserved.get(claim.name):
            return f"{placed.instance_type} in {placed.zone}, in {placed.capacity_reservation_id}."
        if pool := self.slots.pool_of(claim.name):
            is_lent = next(
                each.ec2_charges_for_it for each in self.plan().placements if each.name == claim.name
            )
            slot = "an RI slot whose discount another account is using" if is_lent else "a free RI slot"
            return f"{pool.instance_type} in {pool.zone}, on {slot}."
        choices = self._choices_of(claim)
        if fallback := self._without_slot(choices):
            return f"{fallback.instance_type} in {fallback.zone}, {fallback.capacity_type}."
        return f"Not placed: {choices.why_no_fallback}."

    def _verdict(self, claim: NodeClaim, pool: Offering) -> Detail:
        """Why the NodeClaim does or does not use this idle pool."""
        if pool is self.slots.pool_of(claim.name):
            return Detail(pool.pool_id, "used", "it fits, and a slot is free")
        if reason := self._chooser.why_not(claim, pool):
            return Detail(pool.pool_id, "mismatch", reason)
        if reason := self._choices_of(claim).fenced.get(pool.pool_id):
            return Detail(pool.pool_id, "fenced", reason)
        if not pool.available:
            reason = "its count is stale" if pool.stale else "it is all claimed"
            return Detail(pool.pool_id, "not offered", reason)
        if self.slots.assigned_in(pool) >= pool.available:
            return Detail(
                pool.pool_id, "taken", "its slots went to NodeClaims that need them as much or more"
            )
        if claim.name in self._reserved:
            return Detail(pool.pool_id, "not needed", "a Capacity Reservation serves, and goes first")
        return Detail(pool.pool_id, "not needed", "another RI serves, and the smaller goes first")


def _smallest_first(pools: Iterable[Offering], catalog: Catalog) -> list[Offering]:
    size_rank = {name: rank for rank, name in enumerate(catalog.types)}
    return sorted(pools, key=lambda pool: (size_rank.get(pool.instance_type, 0), pool.pool_id))


def _why_skipped(claim: NodeClaim) -> str | None:
    if claim.launched:
        return "it has launched"
    if claim.metadata.deletion_timestamp:
        return "it is being deleted"
    return None


def _without_costs(plan: Plan) -> Plan:
    """No commitment covers Spot, so its cost is known whatever the rest of the bill is."""
    placements = tuple(
        placed if placed.capacity_type == SPOT else replace(placed, hourly_cost=None)
        for placed in plan.placements
    )
    return replace(
        plan, placements=placements, hourly_cost=None, hourly_cost_without_ris=None, hourly_saving=None
    )


def _unpriced_warnings(bill: Bill) -> list[str]:
    types = sorted({instance.instance_type for instance in bill.unpriced})
    if not types:
        return []
    return [f"no price is known for {', '.join(types[:5])}, so the total is unknown"]


def _rounded(dollars: float | None) -> float | None:
    """Sums of floats end in noise, which would show in JSON."""
    return None if dollars is None else round(dollars, 8) + 0.0
