"""Which changes to a fleet an unknown price, or a missing plan rate, can affect.

A launch can push such usage off a discount, and a removal can give it one. Nobody knows what either is worth.
Two fleets can be compared only if they leave the same *unknown part* of the bill.
"""

from collections import defaultdict

from zonal_ri.accounting.organization import Product
from zonal_ri.pricing.discounts import Discount, Item
from zonal_ri.pricing.order import Coverage, Scope
from zonal_ri.pricing.outside import Outside
from zonal_ri.pricing.plans import InstancePlan
from zonal_ri.pricing.regional import RegionalRi
from zonal_ri.pricing.remedies import why_unpriced, why_unrated

_DECIMALS = 7

UnknownPart = frozenset[tuple[Item, float]]  # amounts of one family's usage


class Unknowns:
    def __init__(self, outside: Outside) -> None:
        self._plans = [each for each in outside.discounts if isinstance(each, InstancePlan)]
        flexible = [each for each in outside.discounts if _covers_several_types(each)]
        competing = [
            product for product in outside.unpriced if any(each.rate(Item(product)) for each in flexible)
        ]
        self._products = {*competing, *outside.unrated}
        reasons = {product: why_unrated(plan.id, [product]) for product, plan in outside.unrated.items()}
        reasons |= {product: why_unpriced([product]) for product in competing}
        # Why some changes in each of these families cannot be priced.
        self.reasons: dict[Scope, str] = {
            product.scope: reason for product, reason in reasons.items() if product.region in outside.regions
        }

    def part_of(self, scope: Scope, coverage: Coverage) -> UnknownPart:
        """The part is empty when the family's discounts cover all of the unknown usage."""
        if scope not in self.reasons:
            return frozenset()
        left = {
            item: sum(by_account.values()) for item, by_account in coverage.uncovered.items() if by_account
        }
        amounts = {item: amount for item, amount in left.items() if item.product in self._products}
        plans = [plan for plan in self._plans if any(_may_cover(plan, item.product) for item in amounts)]

        # A plan goes by the percentage saved, so the unknown usage may come before any other that it matches.
        rivals: dict[Item, float] = defaultdict(float)
        for item, amount in left.items():
            if any(plan.rate(item) for plan in plans):
                rivals[item] += amount
        for cover in coverage.covers:
            if cover.discount in plans:
                rivals[cover.item] += cover.amount
        return frozenset((item, round(amount, _DECIMALS)) for item, amount in (amounts | rivals).items())


def _covers_several_types(discount: Discount) -> bool:
    return isinstance(discount, InstancePlan) or (isinstance(discount, RegionalRi) and bool(discount.sizes))


def _may_cover(plan: InstancePlan, product: Product) -> bool:
    return bool(plan.rate(Item(product))) or (plan.may_lack_rates and plan.has_no_rate_for(product))
