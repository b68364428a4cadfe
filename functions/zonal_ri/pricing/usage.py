"""An Organization's records, as the usage and the discounts that a bill is made of."""

from collections import Counter
from collections.abc import Iterator
from functools import cache

from zonal_ri.accounting.organization import Organization, Product
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.pricing.discounts import Demand, Discount, Item, add_to
from zonal_ri.pricing.plans import discount_of
from zonal_ri.pricing.regional import RegionalRi, Sizes
from zonal_ri.pricing.zonal import ZonalRi


def discounts_of(organization: Organization) -> Iterator[Discount]:
    sizes = Sizes({product.instance_type for product in organization.prices})
    for account in organization.accounts:
        for ri in account.ris:
            yield ZonalRi.of(ri, account) if ri.zonal else RegionalRi.of(ri, account, sizes)
    yield from map(discount_of, organization.plans)


def demand_of(organization: Organization) -> Demand:
    """The instances that are charged On-Demand, and the Capacity Reservations' empty slots."""
    demand: Demand = {}
    item_for = cache(item_of)  # accounts share most of them
    for account in organization.accounts:
        for key, count in Counter(instance.charged_as for instance in account.instances).items():
            if key:
                add_to(demand, item_for(key), account.id, count)
    for reservation in organization.capacity_reservations:
        slot = Item(Product.of(reservation.key), empty=True)
        add_to(demand, slot, reservation.account, reservation.empty)
    return demand


def item_of(key: PoolKey) -> Item:
    return Item(Product.of(key), key.zone)
