"""What EC2 sells in one Region: which types, in which zones, at what price."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from os import PathLike
from typing import Self

from zonal_ri.accounting.pools import region_of
from zonal_ri.errors import InputError
from zonal_ri.inventory import download, exports, hardware, prices
from zonal_ri.inventory.exports import Exports
from zonal_ri.inventory.hardware import Hardware
from zonal_ri.inventory.records import Document, Record, validated

_EXPORT_OFFERINGS = "aws ec2 describe-instance-type-offerings --location-type availability-zone"


@dataclass(frozen=True, kw_only=True, eq=False)
class Catalog:
    """Load one with `from_aws` or `from_files`. Its fields are not public."""

    types: Mapping[str, Hardware]
    zone_ids: Mapping[str, str | None]
    offered: frozenset[tuple[str, str]] | None  # (type, zone); None when there was no listing
    on_demand: Mapping[tuple[str, str, str], float]  # by type, platform and tenancy
    spot: Mapping[tuple[str, str, str], float]  # by type, zone and platform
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
        types = sorted(found.parse("InstanceTypes", hardware.instance_types), key=lambda t: (t.size, t.name))
        ids = found.zone_ids()
        offered = frozenset(found.parse("InstanceTypeOfferings", lambda listing: _offered(listing, ids)))
        spot = sorted(found.parse("SpotPriceHistory", prices.spot))  # so the newest wins
        zones = sorted({*ids, *(zone for _, zone in offered), *(price.zone for price in spot)})
        on_demand = sorted(found.parse("PriceList", prices.on_demand), key=lambda price: price.dollars)
        region = _one_region(map(region_of, zones) if zones else (price.region for price in on_demand))
        return cls(
            types={t.name: t for t in types},
            zone_ids={zone: ids.get(zone) for zone in zones},
            offered=offered if found.has("InstanceTypeOfferings") else None,
            on_demand={
                (p.instance_type, p.platform, p.tenancy): p.dollars
                for p in on_demand
                if p.region in (region, None)
            },
            spot={(p.instance_type, p.zone, p.platform): p.dollars for p in spot},
            warnings=[
                *found.warnings,
                *[f"every type is taken to be offered in every zone: add the output of {_EXPORT_OFFERINGS}"]
                * (not found.has("InstanceTypeOfferings")),
            ],
        )


class _Offering(Record):
    instance_type: str
    location: str
    location_type: str = "availability-zone"


class _Offerings(Record):
    instance_type_offerings: list[_Offering]


def _offered(document: Document, zone_ids: Mapping[str, str]) -> Iterator[tuple[str, str]]:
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
