"""What EC2 sells in one Region: which types, in which zones, at what price."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from os import PathLike
from typing import Self

from zonal_ri.accounting.organization import Product
from zonal_ri.accounting.pools import is_local, region_of
from zonal_ri.catalog import download, hardware, prices
from zonal_ri.catalog.hardware import Hardware
from zonal_ri.errors import InputError
from zonal_ri.inputs.documents import exports, limits
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.inventory.validation import Document, Record, validated

_EXPORT_OFFERINGS = "aws ec2 describe-instance-type-offerings --location-type availability-zone"
# USD an hour. The planners count in whole millionths of a dollar, in 64 bits.
_LOWEST_PRICE = 0.000_001
_HIGHEST_PRICE = 100_000

_PriceKey = tuple[str, str, str]


@dataclass(frozen=True, kw_only=True, eq=False)
class Catalog:
    """Load one with `from_aws` or `from_files`. Its fields are not public."""

    types: Mapping[str, Hardware]
    zone_ids: Mapping[str, str | None]
    offered: frozenset[tuple[str, str]] | None  # (type, zone); None when there was no listing
    on_demand: Mapping[tuple[str, str, str], float]  # by type, platform and tenancy
    spot: Mapping[tuple[str, str, str], float]  # by type, zone and platform
    # On-Demand, in the Region's Local and Wavelength Zones, where the prices above do not hold.
    local_prices: Mapping[Product, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def from_files(cls, *paths: str | PathLike[str]) -> Self:
        """From files or folders of AWS CLI output."""
        return cls.from_exports(exports.load(map(str, paths)))

    @classmethod
    def from_aws(cls, region: str | None = None, progress: Callable[[str], None] = lambda line: None) -> Self:
        """From EC2 and the Price List API, through a cache on disk."""
        return cls.from_exports(download.complete(Exports(), region, datetime.now(UTC), progress))

    @classmethod
    def from_exports(cls, found: Exports) -> Self:
        if not found.has("InstanceTypes"):
            raise InputError(
                "the files hold no instance types: add the output of aws ec2 describe-instance-types"
            )
        types = found.parse("InstanceTypes", hardware.instance_types)
        types.sort(key=lambda instance_type: (instance_type.size, instance_type.name))
        zone_ids = found.zone_ids()
        offered = frozenset(found.parse("InstanceTypeOfferings", partial(_offered, zone_ids=zone_ids)))
        spot = found.parse("SpotPriceHistory", _spot_prices)
        on_demand = found.parse("PriceList", prices.on_demand)

        zones = set(zone_ids)
        zones.update(zone for _, zone in offered)
        zones.update(price.zone for price in spot)
        if zones:
            region = _one_region(region_of(zone) for zone in zones)
        else:
            region = _one_region(region_of(price.location or "") for price in on_demand)

        list_prices = _highest_prices(on_demand, region)
        spot_prices = _newest_prices(spot)
        warnings = found.warnings + _gaps(found, region)
        warnings += _drop_absurd("On-Demand", list_prices)
        warnings += _drop_absurd("Spot", spot_prices)
        local_prices, local_warnings = _local_prices(on_demand, [region])
        warnings += local_warnings
        return cls(
            types={instance_type.name: instance_type for instance_type in types},
            zone_ids={zone: zone_ids.get(zone) for zone in sorted(zones)},
            offered=offered if found.has("InstanceTypeOfferings") else None,
            on_demand=list_prices,
            spot=spot_prices,
            local_prices=local_prices,
            warnings=list(dict.fromkeys(warnings)),
        )


def on_demand_prices(found: Exports, regions: Collection[str]) -> tuple[dict[Product, float], list[str]]:
    """All that a bill needs of a catalog, for several Regions at once, and any warnings."""
    listed = found.parse("PriceList", prices.on_demand)
    if len(regions) > 1:
        listed = [price for price in listed if price.location]
    by_product, warnings = _local_prices(listed, regions)
    for region in sorted(regions):
        in_region = _highest_prices(listed, region) if prices.in_dollars(region) else {}
        warnings += _drop_absurd("On-Demand", in_region)
        if not prices.in_dollars(region):
            warnings.append(prices.currency_warning(region))
        by_product |= {Product(region, *key): dollars for key, dollars in in_region.items()}
    return by_product, warnings


def _local_prices(
    listed: Iterable[prices.OnDemandPrice], regions: Collection[str | None]
) -> tuple[dict[Product, float], list[str]]:
    """Those of the Regions' Local and Wavelength Zones, and any warnings."""
    by_location = defaultdict(list)
    for price in listed:
        if price.location and is_local(price.location) and region_of(price.location) in regions:
            by_location[price.location].append(price)
    by_product: dict[Product, float] = {}
    warnings = []
    for location, rows in by_location.items():
        highest = _highest_prices(rows, location)
        warnings += _drop_absurd("On-Demand", highest)
        by_product |= {Product(location, *key): dollars for key, dollars in highest.items()}
    return by_product, warnings


def _gaps(found: Exports, region: str | None) -> list[str]:
    """Warnings about what these listings cannot tell us."""
    warnings = []
    has_prices = found.has("PriceList") or found.has("SpotPriceHistory")
    if region and has_prices and not prices.in_dollars(region):
        warnings.append(prices.currency_warning(region))
    if not found.has("InstanceTypeOfferings"):
        warnings.append(
            f"every type is taken to be offered in every zone: add the output of {_EXPORT_OFFERINGS}"
        )
    return warnings


def _highest_prices(listed: Iterable[prices.OnDemandPrice], region: str | None) -> dict[_PriceKey, float]:
    """The Region's price for each type, platform and tenancy. Of several, the highest wins."""
    return {
        (price.instance_type, price.platform, price.tenancy): price.dollars
        for price in sorted(listed, key=lambda price: price.dollars)
        if price.location in (region, None)
    }


def _newest_prices(history: Iterable[prices.SpotPrice]) -> dict[_PriceKey, float]:
    """The current price for each type, zone and platform. A SpotPrice sorts by its time first."""
    return {(price.instance_type, price.zone, price.platform): price.dollars for price in sorted(history)}


def _spot_prices(document: Document) -> Iterator[prices.SpotPrice]:
    """The newest price wins, so one with an absurd date would hide all the true ones."""
    for price in prices.spot(document):
        try:
            limits.plausible(price.since)
        except InputError as error:
            raise InputError(f"the Spot price of {price.instance_type}: Timestamp: {error}") from None
        yield price


def _drop_absurd(market: str, listed: dict[_PriceKey, float]) -> list[str]:
    """Deletes impossible prices, so that only their own types' costs become unknown. Returns warnings."""
    absurd = {key: price for key, price in listed.items() if not _LOWEST_PRICE <= price <= _HIGHEST_PRICE}
    if not absurd:
        return []
    for key in absurd:
        del listed[key]
    (instance_type, _, _), price = min(absurd.items())
    return [
        f"{len(absurd)} of the {market} prices cannot be right, and are treated as unknown, "
        f"such as ${price:g} an hour for {instance_type}"
    ]


class _Offering(Record):
    instance_type: str
    location: str
    location_type: str = "availability-zone"


class _Offerings(Record):
    instance_type_offerings: list[_Offering]


def _offered(document: Document, zone_ids: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each type and zone name. Offerings that are listed by zone id are given the zone's name."""
    names = {zone_id: name for name, zone_id in zone_ids.items()}
    for row in validated(_Offerings, document, "").instance_type_offerings:
        if row.location_type != "availability-zone" and row.location not in names:
            raise InputError(
                f"offerings by {row.location_type} name no zones: export them with {_EXPORT_OFFERINGS}"
            )
        yield row.instance_type, names.get(row.location, row.location)


def _one_region(regions: Iterable[str | None]) -> str | None:
    named = sorted({region for region in regions if region})
    if len(named) > 1:
        raise InputError(f"the catalog mixes Regions ({named[0]} and {named[1]}): give the files of one")
    return named[0] if named else None
