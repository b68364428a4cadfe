"""The catalog's listings from AWS, kept on disk because the prices take dozens of calls."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import datetime, timedelta
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from zonal_ri import aws, cache
from zonal_ri.accounting.platforms import LINUX, WINDOWS, billing_code
from zonal_ri.accounting.pools import PoolKey, is_local, location_of
from zonal_ri.accounting.times import iso
from zonal_ri.catalog.prices import AUTO_MODE_OPERATION, TENANCY_NAMES, currency_warning, in_dollars
from zonal_ri.errors import AwsError
from zonal_ri.inputs.documents.exports import Exports


class _Listing(NamedTuple):
    name: str
    cached_for: timedelta
    is_prices: bool  # a catalog can do without prices, but not without the other listings
    platform: str | None = None  # for the prices of one platform other than Linux and Windows
    location: str | None = None  # for the prices of a Local or Wavelength Zone
    service: str | None = None  # for the prices of a service other than EC2

    @property
    def title(self) -> str:
        subject = self.platform or self.service
        title = f"{self.name} of {subject}" if subject else self.name
        return f"{title} in {self.location}" if self.location else title

    @property
    def file_name(self) -> str:
        code = self.platform and str(billing_code(self.platform)).partition(":")[2]
        return "-".join(filter(None, (self.name, self.service, code, self.location))) + ".json"


_PRICE_LIST = _Listing("PriceList", timedelta(days=1), is_prices=True)
_AUTO_MODE_FEES = _PRICE_LIST._replace(service="AmazonEKS")
_LISTINGS = (
    _Listing("InstanceTypes", timedelta(days=1), is_prices=False),
    _Listing("InstanceTypeOfferings", timedelta(days=1), is_prices=False),
    _PRICE_LIST,
    _AUTO_MODE_FEES,
    _Listing("SpotPriceHistory", timedelta(hours=1), is_prices=True),
)
# The Price List API is served from few Regions, and each knows every Region's prices in USD.
_PRICING_REGIONS = {"ap": "ap-south-1", "eu": "eu-central-1"}
_ALWAYS_PRICED = (LINUX, WINDOWS)
_PAGES_PER_PROGRESS_LINE = 5


def complete(
    given: Exports,
    region: str | None,
    now: datetime,
    progress: Callable[[str], None],
    *,
    prices: bool = True,
    running: Collection[PoolKey] = (),
) -> Exports:
    """The catalog's listings: those given, and the others from AWS.

    On-Demand prices are read for Linux and Windows in the account's zones, and for whatever is `running`.
    """
    source = _Source(region, now)
    zones = source.zones()
    folder = _cache_folder(source, zones)
    found = Exports()
    found.add("EC2", {"AvailabilityZones": zones})
    for listing in (*_LISTINGS, *_other_price_lists(zones, running)):
        name = listing.name
        if given.has(name):
            found.documents[name] = given.documents[name]
            continue
        if listing.is_prices:
            if not prices:
                continue
            if reason := _why_not_read(name, source.region):
                if reason not in found.warnings:
                    found.warnings.append(reason)
                continue
        path = folder / listing.file_name
        rows, warnings = _cached_or_downloaded(source, listing, path, now, progress)
        found.warnings += warnings
        found.add(str(path), {name: rows})
    return found


def _other_price_lists(zones: list[Any], running: Collection[PoolKey]) -> list[_Listing]:
    wanted = {(zone["ZoneName"], LINUX) for zone in zones}
    wanted |= {(key.zone, key.platform) for key in running if billing_code(key.platform)}
    listings = {
        _PRICE_LIST._replace(
            platform=None if platform in _ALWAYS_PRICED else platform,
            location=location_of(zone) if is_local(zone) else None,
        )
        for zone, platform in wanted
    }
    return sorted(listings - {_PRICE_LIST}, key=lambda listing: listing.title)


def _cache_folder(source: "_Source", zones: list[Any]) -> Path:
    """Each account maps zone names to zone ids in its own way, so that mapping is part of the name."""
    zone_ids = sorted((zone["ZoneName"], zone.get("ZoneId")) for zone in zones)
    return cache.place(source.region, source.ec2.meta.endpoint_url, zone_ids)


def _cached_or_downloaded(
    source: "_Source", listing: _Listing, path: Path, now: datetime, progress: Callable[[str], None]
) -> tuple[list[Any], list[str]]:
    """A listing's rows, and any warnings. If AWS cannot be read, an expired copy is better than none."""
    copy = cache.read(path, list)
    if copy and copy.is_fresh(now, listing.cached_for):
        return copy.content, []
    try:
        rows = _download(source, listing, progress)
    except AwsError as error:
        if copy:
            used = f"the copy of {iso(copy.saved_at)} is used"
            return copy.content, [f"{listing.title} was not read, so {used}: {error}"]
        if listing is _AUTO_MODE_FEES:  # a plan that needs them says that it uses the usual share
            return [], []
        if listing.is_prices:
            return [], [f"{listing.title} was not read, so those prices are unknown: {error}"]
        raise
    try:
        cache.write(path, now, rows)
    except OSError as error:
        return rows, [f"{listing.title} was not cached in {path.parent}: {error.strerror}"]
    return rows, []


def pricing_region(region: str) -> str | None:
    """Where the Price List API is asked for this Region's prices. None if it is not asked."""
    return None if _why_not_read("PriceList", region) else _PRICING_REGIONS.get(region[:2], "us-east-1")


def _why_not_read(price_listing: str, region: str) -> str | None:
    if not in_dollars(region):
        return currency_warning(region)
    if price_listing == "PriceList" and region.startswith("us-gov-"):
        return (
            f"{region} is in GovCloud, whose credentials reach no Price List API, so On-Demand prices are "
            "unknown: run aws pricing get-products in a commercial account, and pass its output with -f"
        )
    return None


def _download(source: "_Source", listing: _Listing, progress: Callable[[str], None]) -> list[Any]:
    rows: list[Any] = []
    for number, page in enumerate(source.pages(listing)):
        rows += page[listing.name]
        if number % _PAGES_PER_PROGRESS_LINE == 0:
            progress(f"Loading {listing.title} for {source.region}: {len(rows):,} so far")
    return rows


class _Source:
    """The calls to EC2 and the Price List API, for one Region."""

    def __init__(self, region: str | None, now: datetime) -> None:
        self.ec2 = aws.client("ec2", aws.PATIENT, region=region)
        self._now = now
        self.region: str = self.ec2.meta.region_name

    def zones(self) -> list[Any]:
        with aws.calling("ec2:DescribeAvailabilityZones"):
            return list(self.ec2.describe_availability_zones()["AvailabilityZones"])

    def pages(self, listing: _Listing) -> Iterator[Any]:
        name = listing.name
        if name == "InstanceTypes":
            return _pages(self.ec2, "describe_instance_types")
        if name == "InstanceTypeOfferings":
            return _pages(self.ec2, "describe_instance_type_offerings", LocationType="availability-zone")
        if name == "SpotPriceHistory":
            products = [LINUX, f"{LINUX} (Amazon VPC)", WINDOWS, f"{WINDOWS} (Amazon VPC)"]
            return _pages(
                self.ec2, "describe_spot_price_history", StartTime=self._now, ProductDescriptions=products
            )
        if listing.service:
            terms = {"regionCode": self.region, "operation": AUTO_MODE_OPERATION}
            return self._products(listing.service, terms)
        return self._price_pages(
            [listing.platform] if listing.platform else _ALWAYS_PRICED, listing.location or self.region
        )

    def _price_pages(self, platforms: Collection[str], location: str) -> Iterator[Any]:
        for platform, tenancy in product(platforms, TENANCY_NAMES):
            terms = {
                "regionCode": location,
                "operation": billing_code(platform),
                "tenancy": tenancy,
                "capacitystatus": "Used",
                "marketoption": "OnDemand",
            }
            yield from self._products("AmazonEC2", terms)

    def _products(self, service: str, terms: Mapping[str, str | None]) -> Iterator[Any]:
        filters = [{"Type": "TERM_MATCH", "Field": name, "Value": value} for name, value in terms.items()]
        for page in _pages(self._pricing, "get_products", ServiceCode=service, Filters=filters):
            yield {"PriceList": [_without_ri_terms(json.loads(row)) for row in page["PriceList"]]}

    @cached_property
    def _pricing(self) -> Any:
        return aws.client("pricing", aws.PATIENT, region=pricing_region(self.region))


def _without_ri_terms(row: dict[str, Any]) -> dict[str, Any]:
    """RI terms are most of a row's size, and are never read, so they are kept out of the cache."""
    return row | {"terms": {"OnDemand": row.get("terms", {}).get("OnDemand", {})}}


def _pages(client: Any, method: str, **request: object) -> Iterator[Any]:
    service = client.meta.service_model.service_name
    action = client.meta.method_to_api_mapping[method]
    with aws.calling(f"{service}:{action}"):
        yield from client.get_paginator(method).paginate(**request)
