"""Zonal RIs, the first commitment that AWS applies."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.organization import Account, Product
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.accounting.reserved import ReservedInstance
from zonal_ri.pricing.discounts import Discount, Item
from zonal_ri.pricing.instances import BilledAs

# What a launch into a free slot adds to the bill: the RI is paid for either way.
SLOT_COST = 0.0


@dataclass(frozen=True, kw_only=True, eq=False)
class ZonalRi(Discount):
    """A unit is one instance. In another account it matches the zone of the same name, whatever its id."""

    kind: ClassVar[str] = "zonal-ri"
    item: Item

    @classmethod
    def of(cls, ri: ReservedInstance, owner: Account) -> Self:
        product = Product.of(PoolKey(str(ri.zone), ri.instance_type, ri.platform, ri.tenancy))
        return cls(
            id=ri.id,
            account=owner.id,
            scope=product.scope,
            units=ri.count,
            hourly_cost=None if ri.slot_cost is None else ri.slot_cost * ri.count,
            item=Item(product, str(ri.zone)),
        )

    def rate(self, item: Item) -> float | None:
        return 1 if item == self.item else None

    def matches_as(self, other: Self) -> bool:
        return self.item == other.item


@dataclass(frozen=True)
class ZonalRis:
    """One fleet's share of each pool."""

    slots: Counter[BilledAs]
    pool_ids: Mapping[BilledAs, str]

    @classmethod
    def available_to(cls, fleet: Counter[BilledAs], pools: Iterable[Offering]) -> "ZonalRis":
        by_instance = {BilledAs.in_pool(pool): pool for pool in pools}
        slots = {instance: _share(pool, fleet[instance]) for instance, pool in by_instance.items()}
        return cls(Counter(slots), {instance: pool.pool_id for instance, pool in by_instance.items()})


def _share(pool: Offering, running: int) -> int:
    """How many of the fleet's instances the pool covers, given how many it has there now."""
    # Instances outside the fleet take their slots first, since we cannot move them.
    outsiders = max(0, pool.used - running)
    # When the count is stale, or a slot is claimed or being modified, the fleet's instances stay
    # covered, so that none is evicted. Only new ones get no slot.
    still_covered = min(running, pool.reserved + pool.withheld - outsiders)
    on_offer = 0 if pool.stale else pool.reserved - pool.claimed - outsiders
    return max(0, still_covered, on_offer)
