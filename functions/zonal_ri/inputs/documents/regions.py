"""Which Regions a document is about. This is a glance: its own parser refuses whatever is malformed."""

import re
from collections.abc import Iterable, Iterator

from zonal_ri.accounting.pools import region_of
from zonal_ri.inventory.listings import Listings
from zonal_ri.inventory.validation import Document

# The way from each listing to the names of its zones.
_ZONES = {
    "Reservations": ("Instances", "Placement", "AvailabilityZone"),
    "ReservedInstances": ("AvailabilityZone",),
    "CapacityReservations": ("AvailabilityZone",),
    "AvailabilityZones": ("ZoneName",),
    "InstanceTypeOfferings": ("Location",),
    "SpotPriceHistory": ("AvailabilityZone",),
}
_REGION = re.compile(r"[a-z]+(-[a-z]+)+-[0-9]+")
_REGION_CODE = re.compile(r'"regionCode"\s*:\s*"([^"]+)"')


def regions_in(listings: Listings, kinds: Iterable[str]) -> set[str]:
    return {
        region
        for kind in kinds
        for _, document in listings.documents.get(kind, ())
        for region in regions_of(kind, document)
    }


def regions_of(kind: str, document: Document) -> set[str]:
    if kind == "PriceList":
        # The API sends each product as a string of JSON, but people also save them decoded.
        names = {code for row in texts_at(document, kind) for code in _REGION_CODE.findall(row)}
        names.update(texts_at(document, kind, "product", "attributes", "regionCode"))
    else:
        names = set(texts_at(document, kind, *_ZONES[kind])) if kind in _ZONES else set()
    return {region for region in map(region_of, names) if _REGION.fullmatch(region)}


def texts_at(document: Document, *path: str) -> Iterator[str]:
    """Every string that these keys lead to, through any lists on the way."""
    values: list[object] = [document]
    for key in path:
        found = [value.get(key) for value in values if isinstance(value, dict)]
        values = [member for value in found for member in (value if isinstance(value, list) else [value])]
    return (value for value in values if isinstance(value, str))
