"""The part of the Organization's bill that a planner cannot change: other usage, and every discount."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Self

from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.organization import UNNAMED, Organization, Product
from zonal_ri.accounting.pools import ON_DEMAND, PoolKey, region_of
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.errors import ZonalRiError
from zonal_ri.pricing.discounts import Demand, Discount, Item, add_to
from zonal_ri.pricing.instances import BilledAs, list_price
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

    catalog: Catalog
    account: str = UNNAMED
    regions: frozenset[str] = frozenset()  # in which the fleet runs, or could launch
    fleet_beyond_its_slots: frozenset[Product] = frozenset()
    demand: Demand = field(default_factory=dict)
    discounts: Sequence[Discount] = ()
    prices: Mapping[Product, float] = field(default_factory=dict)
    compute_share: float = 0  # how much of each Compute plan is left for the usage that we can see
    plans_may_be_full: bool = False  # whether unseen usage may take that share too

    @classmethod
    def of(
        cls,
        commitments: Commitments,
        catalog: Catalog,
        pools: Sequence[Offering],
        instances: Counter[BilledAs],
    ) -> Self:
        """Raises UnknownBillError if an account that shares discounts with the fleet's was not read."""
        if not commitments.reach_beyond_the_pools:
            return cls(catalog=catalog)
        fleet = Counter({item: n for each, n in instances.items() if (item := _priced_item(catalog, each))})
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
        pooled = {_item(BilledAs.in_pool(pool)): pool for pool in pools}
        for item, pool in pooled.items():
            outsiders = max(0, pool.used - fleet[item])
            demand.get(item, {}).pop(account, None)
            add_to(demand, item, account, outsiders - pool.reserved - pool.withheld)

        def is_pooled(discount: Discount) -> bool:
            return isinstance(discount, ZonalRi) and discount.account == account and discount.item in pooled

        slots = Counter({item: pool.reserved + pool.withheld for item, pool in pooled.items()})
        plans = Order(discounts_of(replace(organization, accounts=())), organization.prices, ())
        outside = cls(
            catalog=catalog,
            account=account,
            regions=regions,
            fleet_beyond_its_slots=frozenset(item.product for item in fleet - slots),
            demand={item: by_account for item, by_account in demand.items() if by_account},
            discounts=[discount for discount in discounts_of(sharing) if not is_pooled(discount)],
            prices=prices,
            compute_share=plans.compute_share(organization.compute_plans_elsewhere or 0),
        )
        in_doubt = organization.compute_plans_elsewhere is None or outside._unknown_usage_takes_plans()
        return replace(outside, plans_may_be_full=True) if outside.compute_share and in_doubt else outside

    @property
    def is_empty(self) -> bool:
        """Whether the pools' Zonal RIs are all that bears on the fleet's bill."""
        return not (self.prices or self.demand or self.discounts)

    @property
    def sure_compute_share(self) -> float:
        return 0 if self.plans_may_be_full else self.compute_share

    def with_plans_full(self) -> Self:
        return replace(self, compute_share=self.sure_compute_share, plans_may_be_full=False)

    def bears_on(self, instance: BilledAs) -> bool:
        """If it does not, the instance costs nothing in a free slot, and its list price otherwise."""
        return instance.capacity_type == ON_DEMAND and not self.is_empty

    @cached_property
    def item_of(self) -> Callable[[BilledAs], Item | None]:
        """The item as which an instance competes for discounts. One with no known price competes for none."""
        return cache(lambda each: _priced_item(self.catalog, each) if self.bears_on(each) else None)

    def usage_of(self, instances: Mapping[BilledAs, int]) -> Counter[Item]:
        return Counter({item: count for each, count in instances.items() if (item := self.item_of(each))})

    def borrowers_of(self, instance: BilledAs) -> int:
        return self.borrowers[_item(instance)] if self.bears_on(instance) else 0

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
        """The other usage that has no known price, and that no Zonal RI covers."""
        return sorted(self._beyond_zonal_ris - self.prices.keys())

    @cached_property
    def unrated(self) -> dict[Product, Plan]:
        """Each running product that a plan may cover at a rate that we lack, with that plan."""
        plans = [each for each in self.discounts if isinstance(each, Plan) and each.may_lack_rates]
        if not self.compute_share:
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

    def _unknown_usage_takes_plans(self) -> bool:
        """Like Fargate's, usage with no price or no rate may take anything up to all of the Compute plans."""
        plans = [each for each in self.discounts if isinstance(each, ComputePlan)]
        return any(self.unrated or plan.rates.keys() & self.unpriced for plan in plans)


def _priced_item(catalog: Catalog, instance: BilledAs) -> Item | None:
    is_priced = instance.capacity_type == ON_DEMAND and list_price(catalog, instance) is not None
    return _item(instance) if is_priced else None


def _item(instance: BilledAs) -> Item:
    return item_of(PoolKey(instance.zone, instance.instance_type, instance.platform, instance.tenancy))


def _change(demand: Demand, item: Item, account: str, change: int) -> None:
    """The demand never falls below 0, though a listing may lack some of the fleet."""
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
