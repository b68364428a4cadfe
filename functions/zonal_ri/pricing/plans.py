"""Savings Plans. A unit is a dollar an hour at the plan's own rates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

from zonal_ri.accounting.organization import Product, SavingsPlan
from zonal_ri.pricing.discounts import Discount, Item

# Percentages that differ only by floating-point noise are a tie, which the lower rate then wins.
_RANK_DECIMALS = 9


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan(Discount):
    rates: Mapping[Product, float]
    may_lack_rates: bool

    def rate(self, item: Item) -> float | None:
        return self.rates.get(item.product) if self._reaches(item.product) else None

    def has_no_rate_for(self, product: Product) -> bool:
        """Whether the product is of the kind that it covers, and yet is not among its rates."""
        return self._reaches(product) and product not in self.rates

    def matches_as(self, other: Self) -> bool:
        return self.rates == other.rates

    def _reaches(self, product: Product) -> bool:
        return self.scope is None or product.scope == self.scope

    def rank(self, rate: float, price: float | None) -> tuple[float, float]:
        """The highest percentage saved goes first, and then the lowest rate."""
        share_paid = round(rate / price, _RANK_DECIMALS) if price else math.inf
        return share_paid, rate


class InstancePlan(Plan):
    kind: ClassVar[str] = "ec2-instance-plan"


class ComputePlan(Plan):
    kind: ClassVar[str] = "compute-plan"


def discount_of(plan: SavingsPlan) -> Plan:
    scope = (plan.region, plan.family) if plan.region and plan.family else None
    kind = InstancePlan if scope else ComputePlan
    return kind(
        id=plan.id,
        account=plan.account,
        scope=scope,
        units=plan.commitment,
        hourly_cost=plan.commitment,
        rates=plan.rates,
        may_lack_rates=plan.may_lack_rates,
    )
