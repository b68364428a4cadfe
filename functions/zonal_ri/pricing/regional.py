"""Regional RIs: a discount in any Availability Zone and, for most Linux types, on any size of the family."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from zonal_ri.accounting.organization import Account, Product
from zonal_ri.accounting.platforms import LINUX
from zonal_ri.accounting.reserved import ReservedInstance
from zonal_ri.pricing.discounts import Discount, Item

# Their RIs cover only the size that was bought. AWS's list keeps growing; g7 and g7e are our guess.
INFLEXIBLE_FAMILIES = frozenset(
    {
        *("g4ad", "g4dn", "g5", "g5g", "g6", "g6e", "g6f", "g7", "g7e", "gr6", "gr6f"),
        *("hpc7a", "inf1", "inf2", "p5", "u7i-6tb", "u7i-8tb"),
    }
)
# AWS calls these normalization factors.
_UNITS = {"nano": 0.25, "micro": 0.5, "small": 1, "medium": 2, "large": 4, "xlarge": 8}
_METAL_FAMILIES = {
    32: ("a1",),
    96: ("m5zn", "x2iezn", "z1d"),
    128: ("c6g", "i3", "m6g", "r6g", "x2gd"),
    144: ("c5n",),
    192: ("c5", "i3en", "m5", "r5"),
    256: ("c6i", "m6i"),
    448: ("u-18tb1", "u-24tb1"),
    896: ("u-6tb1", "u-9tb1", "u-12tb1"),
}
_MULTIPLE_OF_XLARGE = re.compile(r"(\d{1,4})xlarge|metal-(\d{1,4})xl")


class Sizes:
    """How many units a type is. A metal type that AWS does not list counts as its family's largest."""

    def __init__(self, instance_types: Iterable[str]) -> None:
        self._metal: dict[str, float] = {}
        for name in instance_types:
            family, _, size = name.partition(".")
            if units := _units_of_size(size):
                self._metal[family] = max(units, self._metal.get(family, 0))
        for units, families in _METAL_FAMILIES.items():
            self._metal |= dict.fromkeys(families, units)

    def units(self, instance_type: str) -> float | None:
        family, _, size = instance_type.partition(".")
        return self._metal.get(family) if size == "metal" else _units_of_size(size)


def _units_of_size(size: str) -> float | None:
    if multiple := _MULTIPLE_OF_XLARGE.fullmatch(size):
        return _UNITS["xlarge"] * int(multiple[1] or multiple[2])
    return _UNITS.get(size)


@dataclass(frozen=True, kw_only=True, eq=False)
class RegionalRi(Discount):
    kind: ClassVar[str] = "regional-ri"
    product: Product
    sizes: Sizes | None  # None if it covers only its own type, and a unit is then one instance

    @classmethod
    def of(cls, ri: ReservedInstance, owner: Account, sizes: Sizes) -> Self:
        product = Product(owner.region, ri.instance_type, ri.platform, ri.tenancy)
        units_each = sizes.units(ri.instance_type) if _may_flex(product) else None
        return cls(
            id=ri.id,
            account=owner.id,
            scope=product.scope,
            units=ri.count * (units_each or 1),
            hourly_cost=None if ri.slot_cost is None else ri.slot_cost * ri.count,
            product=product,
            sizes=sizes if units_each else None,
        )

    def rate(self, item: Item) -> float | None:
        if self.sizes is None:
            return 1 if item.product == self.product else None
        product = item.product
        # A Local or Wavelength Zone is a location of its own, which no RI covers.
        if (product.location, product.family) != self.scope or not _may_flex(product):
            return None
        return self.sizes.units(product.instance_type)

    def matches_as(self, other: Self) -> bool:
        return self.product == other.product or bool(self.sizes and other.sizes)


def _may_flex(product: Product) -> bool:
    plain_linux = (product.platform, product.tenancy) == (LINUX, "default")
    return plain_linux and product.family not in INFLEXIBLE_FAMILIES
