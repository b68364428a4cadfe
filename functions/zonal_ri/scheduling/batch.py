"""One batch of NodeClaims: who gets which launch, what that costs, and why."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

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
from zonal_ri.ledger.supply import Supply
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.pricing.money import total_of
from zonal_ri.pricing.outside import UnknownBillError
from zonal_ri.scheduling.assigner import Assigner
from zonal_ri.scheduling.choices import Choices, Chooser
from zonal_ri.scheduling.limits import within_limits
from zonal_ri.scheduling.plan import Placement, Plan
from zonal_ri.scheduling.reserved import assign_reservations
from zonal_ri.scheduling.slots import Slots, claimed_earlier


class Decision(NamedTuple):
    """Where a batch goes. Taking the claims can still change `slots`."""

    reserved: Mapping[str, Placement]  # the NodeClaims that fill Capacity Reservations
    slots: Slots  # the others


class Batch:
    """NodeClaims that are placed together. It holds what each could launch, and `decide` chooses."""

    @collector_paused()
    def __init__(
        self,
        manifests: Manifests,
        catalog: Catalog,
        supply: Supply,
        *,
        allow_accelerated: bool,
        fences: Fences = NO_FENCES,
    ) -> None:
        self.pools = _smallest_first(supply.snapshot.offerings, catalog)
        self._launches = LaunchModel(catalog, manifests, self.pools)
        self._launches.warn(*supply.warnings, *supply.damage_warnings)
        self._open_claims = supply.snapshot.claims
        self._commitments = supply.commitments
        self._bill_is_known = True
        try:
            self._bill = Bill.of(catalog, self.pools, (), supply.commitments)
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

    @collector_paused()
    def decide(self) -> Decision:
        earlier = claimed_earlier(self.pools, self.choices, self._open_claims)
        reserved = self._in_reservations([each for each in self.choices if each.name not in earlier])
        unreserved = [each for each in self.choices if each.name not in reserved]
        assigner = Assigner(self._bill, self.pools, list(map(self._chooser.is_for_sale, self.pools)))
        return Decision(reserved, Slots.assigned(self.pools, unreserved, earlier, assigner))

    def take_claims(self, decision: Decision, ledger: Ledger, ttl: timedelta) -> None:
        try:
            decision.slots.take_claims(ledger, ttl)
        except ZonalRiError as error:
            self._launches.warn(f"the ledger failed, so the NodeClaims with no claim yet fall back: {error}")

    @collector_paused()
    def plan(self, decision: Decision) -> Plan:
        reserved, slots = decision
        in_slots: dict[str, BilledAs] = {}
        falling_back: dict[str, BilledAs] = {}
        placed = []
        unplaced = []
        for choices in self.choices:
            if choices.name in reserved:
                continue
            if pool := slots.pool_of(choices.name):
                in_slots[choices.name] = choices.billed_like(BilledAs.in_pool(pool))
            elif launch := slots.launch_without_slot(choices):
                falling_back[choices.name] = launch
            else:
                unplaced.append(Omission(choices.name, choices.why_no_fallback))
                continue
            placed.append(choices)

        # A slot that looked free, but whose claim was refused, is someone else's.
        on_offer = [BilledAs.in_pool(pool) for pool in slots.on_offer()]
        before = self._bill.holding_slots_for(on_offer)
        launches = in_slots | falling_back  # in this order, so that no fallback takes another's slot
        placements = {**_placements(before, launches, slots), **reserved}
        reserved_cost = total_of(*(each.hourly_cost for each in reserved.values()))
        with_ris = before.after(launches.values())

        cost_without_ris = saving = None
        fallbacks = [choices.fallback for choices in placed if choices.fallback]
        if len(fallbacks) == len(placed):  # otherwise some NodeClaim could not launch without its RI
            # A slot that we leave idle stays in the bill if another account may use its discount.
            without_ris = before.holding_slots_for(filter(before.outside.bears_on, on_offer)).after(fallbacks)
            cost_without_ris = total_of(without_ris.excess_over(before), reserved_cost)
            saving = without_ris.excess_over(with_ris)
        cost = with_ris.minus(before)
        if_full = cost.plans_full if cost and before.outside.plans_may_be_full else None
        plan = Plan(
            placements=tuple(placements[each.name] for each in self.choices if each.name in placements),
            unplaced=tuple(unplaced),
            skipped=tuple(self._skipped),
            hourly_cost=_rounded(total_of(cost.plans_free, reserved_cost)) if cost else None,
            hourly_cost_without_ris=_rounded(cost_without_ris),
            hourly_saving=_rounded(saving),
            warnings=(*self._launches.warnings, *before.warnings, *_unpriced_warnings(with_ris)),
            hourly_cost_if_compute_plans_are_full=_rounded(total_of(if_full, reserved_cost)),
            held_back=tuple(self._held_back(decision)),
            not_seen=self._commitments.not_seen,
        )
        return plan if self._bill_is_known else _without_costs(plan)

    def explain(self, claim: NodeClaim, decision: Decision) -> Explanation:
        if reason := _why_skipped(claim):
            return Explanation(claim.name, "nodeclaim", f"Skipped: {reason}.")
        idle_pools = [pool for pool in self.pools if pool.reserved > pool.used]
        details = tuple(self._verdict(claim, pool, decision) for pool in idle_pools)
        return Explanation(claim.name, "nodeclaim", self._summary(claim, decision), details)

    def _in_reservations(self, batch: Iterable[Choices]) -> dict[str, Placement]:
        """An empty slot is billed anyway, so filling it adds nothing but Auto Mode's fee."""
        waiting = {choices.name: choices for choices in batch}
        empty = self._commitments.empty_reservation_slots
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

    def _held_back(self, decision: Decision) -> Iterator[Omission]:
        first_reasons: dict[str, str] = {}
        for choices in self.choices:
            if not (decision.slots.pool_of(choices.name) or choices.name in decision.reserved):
                for pool_id, reason in choices.fenced.items():
                    first_reasons.setdefault(pool_id, f"from {choices.name}: {reason}")
        for pool in self.pools:
            if pool.pool_id in first_reasons and decision.slots.assigned_in(pool) < pool.available:
                yield Omission(pool.pool_id, first_reasons[pool.pool_id])

    def _choices_of(self, claim: NodeClaim) -> Choices:
        return next(each for each in self.choices if each.name == claim.name)

    def _summary(self, claim: NodeClaim, decision: Decision) -> str:
        if placed := decision.reserved.get(claim.name):
            return f"{placed.instance_type} in {placed.zone}, in {placed.capacity_reservation_id}."
        if pool := decision.slots.pool_of(claim.name):
            placements = self.plan(decision).placements
            is_lent = next(each.ec2_charges_for_it for each in placements if each.name == claim.name)
            slot = "an RI slot whose discount another account is using" if is_lent else "a free RI slot"
            return f"{pool.instance_type} in {pool.zone}, on {slot}."
        choices = self._choices_of(claim)
        if fallback := decision.slots.launch_without_slot(choices):
            return f"{fallback.instance_type} in {fallback.zone}, {fallback.capacity_type}."
        return f"Not placed: {choices.why_no_fallback}."

    def _verdict(self, claim: NodeClaim, pool: Offering, decision: Decision) -> Detail:
        """Why the NodeClaim does or does not use this idle pool."""
        if pool is decision.slots.pool_of(claim.name):
            return Detail(pool.pool_id, "used", "it fits, and a slot is free")
        if reason := self._chooser.why_not(claim, pool):
            return Detail(pool.pool_id, "mismatch", reason)
        if reason := self._choices_of(claim).fenced.get(pool.pool_id):
            return Detail(pool.pool_id, "fenced", reason)
        if not pool.available:
            reason = "its count is stale" if pool.stale else "it is all claimed"
            return Detail(pool.pool_id, "not offered", reason)
        if decision.slots.assigned_in(pool) >= pool.available:
            return Detail(
                pool.pool_id, "taken", "its slots went to NodeClaims that need them as much or more"
            )
        if claim.name in decision.reserved:
            return Detail(pool.pool_id, "not needed", "a Capacity Reservation serves, and goes first")
        return Detail(pool.pool_id, "not needed", "another RI serves, and the smaller goes first")


def _placements(before: Bill, launches: Mapping[str, BilledAs], slots: Slots) -> dict[str, Placement]:
    charges = before.charges_in_turn(launches.values())
    return {
        name: Placement(
            name=name,
            instance_type=launch.instance_type,
            zone=launch.zone,
            capacity_type=launch.capacity_type,
            pool_id=charge.pool_id,
            hourly_cost=charge.hourly_cost,
            claim=slots.claims.get(name),
            auto_mode_fee=before.fee(launch),
        )
        for (name, launch), charge in zip(launches.items(), charges, strict=True)
    }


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
