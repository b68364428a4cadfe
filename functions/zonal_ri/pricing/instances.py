"""An instance as the bill sees it, and its list price."""

from typing import NamedTuple

from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.organization import Product
from zonal_ri.accounting.pools import ON_DEMAND, SPOT, is_local, location_of
from zonal_ri.catalog.catalog import Catalog


class BilledAs(NamedTuple):
    """All that AWS charges by. Instances that agree on it are interchangeable: none holds a particular RI."""

    zone: str
    instance_type: str
    platform: str
    tenancy: str
    capacity_type: str = ON_DEMAND
    auto_mode: bool = False  # EKS Auto Mode manages it, for a fee

    @property
    def to_ec2(self) -> "BilledAs":
        """The instance as EC2 sees it, which is what a pool or any other commitment matches."""
        return self._replace(auto_mode=False) if self.auto_mode else self

    @classmethod
    def in_pool(cls, pool: Offering) -> "BilledAs":
        return cls(pool.zone, pool.instance_type, pool.platform, pool.tenancy)


def list_price(catalog: Catalog, instance: BilledAs) -> float | None:
    """USD an hour, before any commitment. None if the catalog does not say."""
    if instance.capacity_type == SPOT:
        if instance.tenancy != "default":
            return None  # EC2's Spot price history is for shared hardware only
        return catalog.spot.get((instance.instance_type, instance.zone, instance.platform))
    key = (instance.instance_type, instance.platform, instance.tenancy)
    if is_local(instance.zone):
        return catalog.local_prices.get(Product(location_of(instance.zone), *key))
    return catalog.on_demand.get(key)
