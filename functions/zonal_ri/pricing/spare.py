"""What the Organization's commitments leave for a cluster, in terms that a NodePool's cap can hold."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.organization import Product
from zonal_ri.accounting.pools import EXPIRY_WINDOW, PoolKey
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.pricing.discounts import Discount, Item
from zonal_ri.pricing.margin import Margin, Usage
from zonal_ri.pricing.outside import Outside
from zonal_ri.pricing.plans import InstancePlan
from zonal_ri.pricing.regional import RegionalRi

_ANY_ZONE = "any-zone"
_MOST_VCPUS = 2**20
_FREE = 1e-7  # USD an hour


class Allowance(NamedTuple):
    """The instance types that some regional RIs or EC2 Instance plans match, as a pool is for Zonal RIs."""

    name: str  # of the family, or of the one type that an RI without size flexibility covers
    platform: str
    tenancy: str
    instance_types: tuple[str, ...]

    @property
    def id(self) -> str:
        return PoolKey(_ANY_ZONE, self.name, self.platform, self.tenancy).id


def is_allowance(id: str) -> bool:
    """Whether the id is an allowance's, and not a pool's."""
    return id.startswith(f"{_ANY_ZONE}/")


@dataclass(frozen=True, kw_only=True, eq=False)
class Spare:
    # How many vCPUs of each could run for nothing, in whatever mix of its types.
    vcpus: Mapping[Allowance, int] = field(default_factory=dict)
    # By pool id, the other accounts' instances that take the discount of its idle slots.
    borrowers: Mapping[str, int] = field(default_factory=dict)
    # When the next commitment ends, if that is soon, and how many of each allowance's vCPUs soon go.
    next_expiry: datetime | None = None
    expiring: Mapping[Allowance, int] = field(default_factory=dict)
    doubt: str | None = None  # why `vcpus` cannot be trusted

    @classmethod
    def of(cls, commitments: Commitments, catalog: Catalog, now: datetime) -> "Spare":
        """Raises UnknownBillError."""
        spare = cls._of(commitments, catalog)
        horizon = now + EXPIRY_WINDOW
        next_expiry = commitments.organization.next_expiry
        if next_expiry is None or next_expiry > horizon:
            return spare
        later = replace(commitments, organization=commitments.organization.lasting_beyond(horizon))
        lasting = {allowance.id: vcpus for allowance, vcpus in cls._of(later, catalog).vcpus.items()}
        expiring = {each: max(0, vcpus - lasting.get(each.id, 0)) for each, vcpus in spare.vcpus.items()}
        return replace(spare, next_expiry=next_expiry, expiring=expiring)

    @classmethod
    def _of(cls, commitments: Commitments, catalog: Catalog) -> "Spare":
        """No cap can fill a Compute plan, so those are left out."""
        outside = Outside.of(commitments, catalog, (), Counter())
        outside = replace(outside, compute_share=0, plans_may_be_full=False)
        borrowers = {
            PoolKey(str(item.zone), *item.product[1:]).id: count
            for item, count in outside.borrowers.items()
            if item.zone
        }
        return cls(vcpus=_vcpus_by_allowance(outside, catalog), borrowers=borrowers)


def _vcpus_by_allowance(outside: Outside, catalog: Catalog) -> dict[Allowance, int]:
    """One type's allowance has only its RIs, and its family's has the rest, so nothing is offered twice."""
    allowances = _allowances(outside, catalog)
    ris = [each for each in outside.discounts if not isinstance(each, InstancePlan)]
    ris_alone = Margin(replace(outside, discounts=ris), Counter(), Counter())
    vcpus = {}
    taken = {}
    for allowance, products in allowances.items():
        if hardware := catalog.types.get(allowance.name):
            vcpus[allowance] = _free_vcpus(ris_alone, {}, products[0], hardware.vcpus, _MOST_VCPUS)
            taken[Item(products[0])] = vcpus[allowance] / hardware.vcpus

    with_plans = Margin(outside, Counter(), Counter())
    for allowance, products in allowances.items():
        if allowance not in vcpus:
            most = _MOST_VCPUS
            for product in products:
                most = _free_vcpus(
                    with_plans, taken, product, catalog.types[product.instance_type].vcpus, most
                )
            vcpus[allowance] = most
    return vcpus


def _allowances(outside: Outside, catalog: Catalog) -> dict[Allowance, list[Product]]:
    by_family = defaultdict(list)
    for region in outside.regions:
        for instance_type, platform, tenancy in sorted(catalog.on_demand):
            product = Product(region, instance_type, platform, tenancy)
            if instance_type in catalog.types:
                by_family[product.scope].append(product)

    matched: dict[tuple[str, str, str], set[Product]] = defaultdict(set)
    for discount in outside.discounts:
        in_scope = by_family.get(discount.scope, []) if discount.scope else []
        for name, product in _matches(discount, in_scope):
            matched[name, product.platform, product.tenancy].add(product)
    return {
        Allowance(*key, tuple(sorted(product.instance_type for product in products))): sorted(products)
        for key, products in sorted(matched.items())
    }


def _matches(discount: Discount, products: Sequence[Product]) -> Iterator[tuple[str, Product]]:
    """Each product that it covers in any Availability Zone, with the name of its allowance."""
    for product in products:
        if discount.rate(Item(product)):
            one_type = isinstance(discount, RegionalRi) and discount.sizes is None
            yield product.instance_type if one_type else product.family, product


def _free_vcpus(margin: Margin, taken: Usage, product: Product, vcpus_each: int, most: int) -> int:
    def adds_to_the_bill(vcpus: int) -> bool:
        item = Item(product)
        usage = {**taken, item: taken.get(item, 0) + vcpus / vcpus_each}
        return margin.of(usage).cost.plans_free > _FREE

    if not adds_to_the_bill(most):
        return most
    return bisect_right(range(1, most), False, key=adds_to_the_bill)
