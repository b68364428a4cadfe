"""What a fleet adds to the Organization's bill: the bill with it, less the bill without it.

A search asks this thousands of times, of fleets that differ in a family or two. So each family's result
is kept, and only the Compute plans, which reach across families, are applied afresh.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from zonal_ri.pricing.discounts import Demand, Discount, Item, Step, add_to, copy_of
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.pricing.money import Cost
from zonal_ri.pricing.order import Coverage, Order, Scope, by_family
from zonal_ri.pricing.outside import Outside
from zonal_ri.pricing.plans import ComputePlan
from zonal_ri.pricing.unknowns import UnknownPart, Unknowns
from zonal_ri.pricing.zonal import ZonalRi

_FAMILIES_KEPT = 4096
_OTHER_ACCOUNTS = "*"
# USD an hour. A search sees this as the cost of a change that cannot be priced, and so never chooses one.
_PROHIBITIVE = 10**6

Usage = Mapping[Item, float]  # the fleet's On-Demand instances


@lru_cache(maxsize=2**16)
def _scope_of(item: Item) -> Scope:
    return item.product.scope


class _Family(NamedTuple):
    coverage: Coverage
    left: Demand  # what only a Compute plan could still cover
    unknown: UnknownPart


class Effect(NamedTuple):
    """One fleet's effect on the bill."""

    cost: Cost
    # The units in use of each discount that the fleet affects. Compute plans that may be full are left out.
    units_used: dict[Discount, float]


class Margin:
    def __init__(self, outside: Outside, slots: Counter[BilledAs], fleet: Counter[BilledAs]) -> None:
        """`slots` is the fleet's share of each pool, and `fleet` is what runs before any change."""
        self.outside = outside
        self.unknowns = Unknowns(outside)
        # Filling a lent slot costs what its borrower then pays, so that cost is unknown if the price is.
        unpriced_loans = {each: outside.borrowers_of(each) for each in slots if not outside.item_of(each)}
        self.priced_slots = slots - Counter(unpriced_loans)
        pools = [
            ZonalRi(
                id="", account=outside.account, scope=item.product.scope, units=n, hourly_cost=0, item=item
            )
            for item, n in outside.usage_of(slots).items()
        ]
        self.order = Order([*pools, *outside.discounts], outside.prices, not_sharing=())
        self.compute_plans = [each for each in self.order.discounts if isinstance(each, ComputePlan)]
        self._compute_step = Step(self.compute_plans, outside.prices, not_sharing=())
        self._plan_owners = {plan.account for plan in self.compute_plans}
        self._demand = by_family(outside.demand)
        self._family = lru_cache(_FAMILIES_KEPT)(self._cover_family)
        self._without_fleet = {scope: self._cover_family(scope, frozenset()) for scope in self._demand}

        self._discounts: dict[Scope | None, list[Discount]] = defaultdict(list)
        for discount in self.order.discounts:
            self._discounts[discount.scope].append(discount)
        self._unknown_at_first = self.unknown_parts(outside.usage_of(fleet))

    def of(self, usage: Usage) -> Effect:
        families = self._families_of(usage)
        cost = 0.0 if self._unknown_parts(families) == self._unknown_at_first else _PROHIBITIVE
        units_used: dict[Discount, float] = {}
        for scope, family in families.items():
            cost += family.coverage.priced_cost
            if scope in self._without_fleet:
                cost -= self._without_fleet[scope].coverage.priced_cost
            units_used |= family.coverage.units_used

        saved, plans_used = self._apply_compute_plans(families)
        plans_free = cost - (saved - self._saved_without_fleet)
        if self.outside.plans_may_be_full:
            return Effect(Cost(plans_free, cost), units_used)
        return Effect(Cost(plans_free, plans_free), units_used | plans_used)

    def unknown_parts(self, usage: Usage) -> dict[Scope, UnknownPart]:
        """The difference between two fleets' costs is known only if these are equal."""
        return self._unknown_parts(self._families_of(usage)) if self.unknowns.reasons else {}

    def discounts_for(self, item: Item) -> list[Discount]:
        """The RIs and EC2 Instance plans that match it."""
        return [each for each in self._discounts.get(item.product.scope, ()) if each.rate(item)]

    def discounts_in(self, scope: Scope) -> list[Discount]:
        return self._discounts.get(scope, [])

    def demand_in(self, scope: Scope) -> Demand:
        return self._demand.get(scope, {})

    def left_without_fleet(self) -> dict[Scope, Demand]:
        """The other usage that only a Compute plan could still cover."""
        return {scope: family.left for scope, family in self._without_fleet.items()}

    @cached_property
    def used_without_fleet(self) -> dict[Discount, float]:
        used: dict[Discount, float] = {}
        for family in self._without_fleet.values():
            used |= family.coverage.units_used
        return used

    @cached_property
    def cost_without_fleet(self) -> Cost:
        cost = sum(family.coverage.priced_cost for family in self._without_fleet.values())
        plans_free = cost - self._saved_without_fleet
        return Cost(plans_free, cost if self.outside.plans_may_be_full else plans_free)

    @cached_property
    def _saved_without_fleet(self) -> float:
        saved, _ = self._apply_compute_plans({})
        return saved

    def _unknown_parts(self, families: dict[Scope, _Family]) -> dict[Scope, UnknownPart]:
        parts = {}
        for scope in self.unknowns.reasons:
            family = families.get(scope) or self._without_fleet.get(scope)
            parts[scope] = family.unknown if family else frozenset()
        return parts

    def _families_of(self, usage: Usage) -> dict[Scope, _Family]:
        by_scope = defaultdict(list)
        for item, count in usage.items():
            by_scope[_scope_of(item)].append((item, count))
        return {scope: self._family(scope, frozenset(counts)) for scope, counts in by_scope.items()}

    def _cover_family(self, scope: Scope, fleet: frozenset[tuple[Item, float]]) -> _Family:
        demand = copy_of(self.demand_in(scope))
        for item, count in sorted(fleet):  # in order, so that sums of floats are the same on every run
            add_to(demand, item, self.outside.account, count)
        coverage = self.order.within_family(scope, demand)
        # The accounts that own no Compute plan wait in one queue, so they can be one account.
        left: Demand = {}
        for item, by_account in coverage.uncovered.items():
            if item.product not in self.outside.prices:
                continue  # `Outside.plans_may_be_full` allows for what it takes
            for account, amount in by_account.items():
                add_to(left, item, account if account in self._plan_owners else _OTHER_ACCOUNTS, amount)
        return _Family(coverage, left, self.unknowns.part_of(scope, coverage))

    def _apply_compute_plans(self, families: dict[Scope, _Family]) -> tuple[float, dict[Discount, float]]:
        """Returns the On-Demand dollars that they cover, and the units of each plan that this takes."""
        share = self.outside.compute_share
        if not share:
            return 0, {}
        left: Demand = {}
        for family in (self._without_fleet | families).values():
            left |= family.left
        saved = 0.0
        used: dict[Discount, float] = dict.fromkeys(self.compute_plans, 0)
        for cover in self._compute_step.apply(copy_of(left), share):
            saved += cover.amount * self.outside.prices[cover.item.product]
            used[cover.discount] += cover.amount * cover.rate
        return saved, used
