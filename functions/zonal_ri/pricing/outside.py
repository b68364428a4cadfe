"""The part of the Organization's bill that a planner cannot change: other usage, and every discount."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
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
from zonal_ri.pricing.plans import ComputePlan, Plan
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
    fleet_beyond_its_slots: frozenset[Product]
    demand: Demand
    discounts: Sequence[Discount]
    prices: Mapping[Product, float]
    # The share of the Compute plans that is ours to use. Two if it is not known: all of them, and then none.
    compute_shares: tuple[float, ...]

    @classmethod
    def of(
        cls, commitments: Commitments, catalog: Catalog, pools: Sequence[Offering], fleet: Counter[Item]
    ) -> Self:
        """Raises UnknownBillError if an account that shares discounts with the fleet's was not read."""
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
            outsiders = max(0, pool.used - fleet[item])
            demand.get(item, {}).pop(account, None)
            add_to(demand, item, account, outsiders - pool.reserved - pool.withheld)

        def is_pooled(discount: Discount) -> bool:
            return isinstance(discount, ZonalRi) and discount.account == account and discount.item in pooled

        slots = Counter({item: pool.reserved + pool.withheld for item, pool in pooled.items()})
        outside = cls(
            account=account,
            regions=regions,
            fleet_beyond_its_slots=frozenset(item.product for item in fleet - slots),
            demand={item: by_account for item, by_account in demand.items() if by_account},
            discounts=[discount for discount in discounts_of(sharing) if not is_pooled(discount)],
            prices=prices,
            compute_shares=_compute_shares(organization),
        )
        return outside._leaving_unknown_usage_unseen()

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

    @cached_property
    def unpriced(self) -> list[Product]:
        """Other usage with no known price, which no Zonal RI covers."""
        return sorted(self._beyond_zonal_ris - self.prices.keys())

    @cached_property
    def unrated(self) -> dict[Product, Plan]:
        """What is running, and may be covered by a plan whose rate for it we lack."""
        plans = [each for each in self.discounts if isinstance(each, Plan) and each.may_lack_rates]
        if not any(self.compute_shares):
            plans = [plan for plan in plans if not isinstance(plan, ComputePlan)]
        running = sorted(self._beyond_zonal_ris | self.fleet_beyond_its_slots) if plans else []
        return {product: plan for plan in plans for product in running if plan.has_no_rate_for(product)}

    @cached_property
    def _beyond_zonal_ris(self) -> set[Product]:
        zonal_only = Order([each for each in self.discounts if isinstance(each, ZonalRi)], self.prices, ())
        products = set()
        for scope, demand in by_family(self.demand).items():
            uncovered = zonal_only.within_family(scope, demand).uncovered
            products |= {item.product for item, by_account in uncovered.items() if by_account}
        return products

    def _leaving_unknown_usage_unseen(self) -> Self:
        """Like Fargate's, usage with no price or no rate takes anything up to all of the Compute plans."""
        plans = [each for each in self.discounts if isinstance(each, ComputePlan)]
        if not (plans and self.compute_shares[-1]):
            return self
        if self.unrated or any(product in plan.rates for plan in plans for product in self.unpriced):
            return replace(self, compute_shares=(*self.compute_shares, 0))
        return self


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
