"""Discounts as a search sees them: in *buckets*, whose members cover the same usage at the same rates."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from zonal_ri.pricing.discounts import Discount, Item
from zonal_ri.pricing.margin import Margin
from zonal_ri.pricing.order import Scope
from zonal_ri.pricing.plans import ComputePlan


@dataclass(frozen=True, eq=False)
class Bucket:
    discounts: list[Discount]
    rates: Mapping[Item, float]

    def units(self, compute_share: float) -> float:
        share = compute_share if isinstance(self.discounts[0], ComputePlan) else 1
        return share * sum(discount.units for discount in self.discounts)


@dataclass(frozen=True, eq=False)
class Contest:
    """All the usage that could compete with some items for a discount, and those discounts."""

    others: dict[Item, float]  # how much there is of each, outside the fleet
    buckets: list[Bucket]
    uncontested_cost: float  # what all other usage costs

    @classmethod
    def over(cls, items: Collection[Item], margin: Margin) -> "Contest":
        """Each of `items` has an entry in `others`, under `as_contested`."""
        scopes = {item.product.scope for item in items}
        others: dict[Item, float] = {as_contested(item, margin): 0 for item in items}
        for scope in sorted(scopes):
            for item, by_account in margin.demand_in(scope).items():
                key = as_contested(item, margin)
                others[key] = others.get(key, 0) + sum(by_account.values())
        in_scope: dict[Scope, list[Item]] = defaultdict(list)
        for item in others:
            in_scope[item.product.scope].append(item)
        buckets = []
        for scope, members in in_scope.items():
            buckets += _buckets(margin.discounts_in(scope), members)

        # In any other family, only what is left for the Compute plans can change.
        uncontested_cost = 0.0
        prices = margin.outside.prices
        for scope, left in margin.left_without_fleet().items():
            for item, by_account in () if scope in scopes else left.items():
                if margin.compute_plans:
                    others[item] = sum(by_account.values())
                else:
                    uncontested_cost += prices.get(item.product, 0) * sum(by_account.values())
        buckets += _buckets(margin.compute_plans, others)
        return cls(others, buckets, uncontested_cost)


def as_contested(item: Item, margin: Margin) -> Item:
    """The item without its zone, unless a Zonal RI makes the zone matter."""
    in_any_zone = Item(item.product)
    return in_any_zone if margin.discounts_for(item) == margin.discounts_for(in_any_zone) else item


def _buckets(discounts: Iterable[Discount], items: Collection[Item]) -> list[Bucket]:
    alike: dict[tuple[tuple[Item, float], ...], list[Discount]] = defaultdict(list)
    for discount in discounts:
        if rates := tuple((item, rate) for item in items if (rate := discount.rate(item))):
            alike[rates].append(discount)
    return [Bucket(members, dict(rates)) for rates, members in alike.items()]
