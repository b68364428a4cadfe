"""The part of the Organization's bill that a planner cannot change: other usage, and every discount."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.organization import Organization, Product
from zonal_ri.accounting.pools import PoolKey, region_of
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.errors import ZonalRiError
from zonal_ri.pricing.discounts import Demand, Discount, Item, add_to
from zonal_ri.pricing.order import Order, by_family
from zonal_ri.pricing.plans import ComputePlan, InstancePlan
from zonal_ri.pricing.regional import RegionalRi
from zonal_ri.pricing.usage import demand_of, discounts_of, item_of
from zonal_ri.pricing.zonal import ZonalRi


class UnknownBillError(ZonalRiError):
    """What a launch or a move would cost cannot be worked out."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"the bill is unknown: {reason}")


@dataclass(frozen=True, kw_only=True, eq=False)
class Outside:
    """It has only the accounts that share discounts with the fleet's own, since no other can change.

    The pools' Zonal RIs are not among the discounts, nor the instances that they cover among the demand.
    The ledger knows those better than a listing does.
    """

    account: str
    regions: frozenset[str]  # in which the fleet runs, or could launch
    demand: Demand
    discounts: Sequence[Discount]
    prices: Mapping[Product, float]
    # The share of the Compute plans that is ours to use. Two if it is not known: all of them, and then none.
    compute_shares: tuple[float, ...]

    @classmethod
    def of(
        cls, commitments: Commitments, catalog: Catalog, pools: Sequence[Offering], fleet: Counter[Item]
    ) -> Self:
        """Raises UnknownBillError if something unknown competes with the fleet for a discount."""
        organization = commitments.organization
        account = commitments.account
        for omission in organization.unread_for(account):
            raise UnknownBillError(f"{omission.name} was not read: {omission.reason}")
        zones = [*catalog.zone_ids, *(pool.zone for pool in pools), *(str(item.zone) for item in fleet)]
        regions = frozenset(map(region_of, zones))
        prices = _with_catalog_prices(organization.prices, catalog, regions)
        sharing = replace(_sharing_with(account, organization), prices=prices)

        demand = demand_of(sharing)
        for key, change in commitments.changes.items():
            _change(demand, item_of(key), account, change)
        for item, count in fleet.items():
            _change(demand, item, account, -count)
        pooled = {pool_item(pool): pool for pool in pools}
        for item, pool in pooled.items():
            # An unpriced fleet is not in `fleet`, so nothing tells its instances from the others.
            outsiders = max(0, pool.used - fleet[item]) if item.product in prices else 0
            demand.get(item, {}).pop(account, None)
            add_to(demand, item, account, outsiders - pool.reserved - pool.withheld)

        def is_pooled(discount: Discount) -> bool:
            return isinstance(discount, ZonalRi) and discount.account == account and discount.item in pooled

        outside = cls(
            account=account,
            regions=regions,
            demand={item: by_account for item, by_account in demand.items() if by_account},
            discounts=[discount for discount in discounts_of(sharing) if not is_pooled(discount)],
            prices=prices,
            compute_shares=_compute_shares(organization),
        )
        for reason in outside._why_unknown(pooled):
            raise UnknownBillError(reason)
        return outside._leaving_unpriced_usage_unseen()

    @cached_property
    def borrowers(self) -> Counter[Item]:
        """The other accounts' instances that would take the discount of an idle slot of ours."""
        zonal_ris = [discount for discount in self.discounts if isinstance(discount, ZonalRi)]
        waiting = Counter[Item]()
        for item, by_account in self.demand.items():
            waiting[item] = round(sum(by_account.values()) - by_account.get(self.account, 0))
        for ri in zonal_ris:
            waiting[ri.item] -= round(ri.units) if ri.account != self.account else 0
        return +waiting

    def _why_unknown(self, pooled: Iterable[Item]) -> Iterator[str]:
        """A launch may push other usage off a discount, and then costs what that usage does."""
        contested = [discount for discount in self.discounts if self._is_contested(discount)]
        unpriced = {
            item.product for item in pooled if self.borrowers[item] and item.product not in self.prices
        }
        zonal_only = Order([each for each in self.discounts if isinstance(each, ZonalRi)], self.prices, ())
        for scope, demand in by_family(self.demand).items():
            if any(item.product not in self.prices for item in demand):
                for product in zonal_only.within_family(scope, demand).unpriced:
                    if any(discount.rate(Item(product)) for discount in contested):
                        unpriced.add(product)
        for product in sorted(unpriced):
            yield f"no On-Demand price is known for {product}, which competes for a discount"

    def _is_contested(self, discount: Discount) -> bool:
        """Whether the fleet could take it from a different product."""
        if isinstance(discount, ComputePlan):
            return len(self.compute_shares) == 1 and self.compute_shares[0] > 0
        flexible = isinstance(discount, InstancePlan) or (isinstance(discount, RegionalRi) and discount.sizes)
        return bool(flexible and discount.scope and discount.scope[0] in self.regions)

    def _leaving_unpriced_usage_unseen(self) -> Self:
        """Like Fargate's, it then takes some part of the Compute plans between none and all."""
        discounts = []
        for discount in self.discounts:
            if isinstance(discount, ComputePlan):
                rates = {product: rate for product, rate in discount.rates.items() if product in self.prices}
                discounts.append(replace(discount, rates=rates))
        others = [discount for discount in self.discounts if not isinstance(discount, ComputePlan)]
        return replace(self, discounts=[*others, *discounts])


def pool_item(pool: Offering) -> Item:
    return item_of(PoolKey(pool.zone, pool.instance_type, pool.platform, pool.tenancy))


def _change(demand: Demand, item: Item, account: str, change: int) -> None:
    """Never to below 0: a listing may lack some of the fleet."""
    listed = demand.get(item, {}).pop(account, 0)
    add_to(demand, item, account, listed + change)


def _sharing_with(account: str, organization: Organization) -> Organization:
    shares = partial(organization.shares, account)
    return replace(
        organization,
        accounts=[each for each in organization.accounts if shares(each.id)],
        plans=[each for each in organization.plans if shares(each.account)],
        capacity_reservations=[each for each in organization.capacity_reservations if shares(each.account)],
    )


def _with_catalog_prices(
    prices: Mapping[Product, float], catalog: Catalog, regions: Iterable[str]
) -> dict[Product, float]:
    merged = {**prices, **catalog.local_prices}
    for region in regions:
        merged |= {Product(region, *key): price for key, price in catalog.on_demand.items()}
    return merged


def _compute_shares(organization: Organization) -> tuple[float, ...]:
    order = Order(discounts_of(replace(organization, accounts=())), organization.prices, ())
    if not order.compute_commitment:
        return (0,)
    if organization.compute_plans_elsewhere is None:
        return (1, 0)
    return (order.compute_share(organization.compute_plans_elsewhere),)
