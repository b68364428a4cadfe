"""Every discount, applied in AWS's order. Each step takes what the one before it left."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from zonal_ri.accounting.organization import Product
from zonal_ri.pricing.discounts import NOTHING, Cover, Demand, Discount, Item, Step, add_to, copy_of
from zonal_ri.pricing.plans import ComputePlan, InstancePlan
from zonal_ri.pricing.regional import RegionalRi
from zonal_ri.pricing.zonal import ZonalRi

Scope = tuple[str, str]  # a Region and an instance family


@dataclass(frozen=True, eq=False)
class Coverage:
    """What the discounts pay for, and what is left to pay at On-Demand prices."""

    covers: list[Cover]  # in the order in which they were given
    uncovered: Demand
    prices: Mapping[Product, float]

    @cached_property
    def priced_cost(self) -> float:
        """The cost of the uncovered usage, less any whose price is unknown."""
        cost = 0.0
        for item, by_account in self.uncovered.items():
            cost += self.prices.get(item.product, 0) * sum(by_account.values())
        return cost

    @cached_property
    def unpriced(self) -> dict[Product, float]:
        """How much is uncovered of each product whose price is unknown."""
        amounts: dict[Product, float] = defaultdict(float)
        for item, by_account in self.uncovered.items():
            if by_account and item.product not in self.prices:
                amounts[item.product] += sum(by_account.values())
        return dict(amounts)

    @cached_property
    def units_used(self) -> dict[Discount, float]:
        used: dict[Discount, float] = defaultdict(float)
        for cover in self.covers:
            used[cover.discount] += cover.amount * cover.rate
        return dict(used)

    def units_idle(self, discount: Discount, share: float = 1) -> float:
        idle = discount.units * share - self.units_used.get(discount, 0)
        return idle if idle > NOTHING else 0


class Order:
    """Only Compute plans reach beyond one family in one Region, so the other steps go family by family."""

    def __init__(
        self, discounts: Iterable[Discount], prices: Mapping[Product, float], not_sharing: Collection[str]
    ) -> None:
        self.discounts = [discount for discount in discounts if discount.units]
        self.prices = prices
        alike: dict[tuple[type[Discount], Scope | None], list[Discount]] = defaultdict(list)
        for discount in self.discounts:
            alike[type(discount), discount.scope].append(discount)
        self._steps = {key: Step(members, prices, not_sharing) for key, members in alike.items()}
        self._no_step = Step([], prices, not_sharing)
        self.compute_commitment = sum(plan.units for plan in self._step(ComputePlan, None).discounts)

    def compute_share(self, elsewhere: float) -> float:
        """What is left of each Compute plan, once unseen usage has taken `elsewhere` in proportion."""
        if elsewhere >= self.compute_commitment:
            return 0
        return 1 - elsewhere / self.compute_commitment

    def within_family(self, scope: Scope, demand: Demand) -> Coverage:
        """Applies Zonal RIs, then regional RIs, then EC2 Instance plans."""
        by_zone = copy_of(demand)
        covers = self._step(ZonalRi, scope).apply(by_zone)
        left: Demand = {}
        for item, by_account in by_zone.items():
            in_any_zone = Item(item.product, None, item.empty)
            for account, amount in by_account.items():
                add_to(left, in_any_zone, account, amount)
        covers += self._step(RegionalRi, scope).apply(left)
        covers += self._step(InstancePlan, scope).apply(left)
        return Coverage(covers, left, self.prices)

    def across_families(self, families: Iterable[Coverage], compute_share: float) -> Coverage:
        """Applies the Compute plans to what `within_family` left."""
        covers: list[Cover] = []
        left: Demand = {}
        for family in families:
            covers += family.covers
            left |= family.uncovered
        left = copy_of(left)
        covers += self._step(ComputePlan, None).apply(left, compute_share)
        return Coverage(covers, left, self.prices)

    def _step(self, kind: type[Discount], scope: Scope | None) -> Step:
        return self._steps.get((kind, scope), self._no_step)


def by_family(demand: Demand) -> dict[Scope, Demand]:
    families: dict[Scope, Demand] = defaultdict(dict)
    for item, by_account in demand.items():
        families[item.product.scope][item] = by_account
    return dict(families)
