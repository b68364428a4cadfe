"""The list price of each pool's instances, without the rest of the catalog."""

from collections.abc import Callable, Collection
from datetime import datetime

from zonal_ri.accounting.organization import Product
from zonal_ri.accounting.pools import PoolKey, region_of
from zonal_ri.catalog import download
from zonal_ri.catalog.catalog import on_demand_prices
from zonal_ri.errors import AwsError
from zonal_ri.inputs.documents.exports import Exports

_NOT_WANTED = ("InstanceTypes", "InstanceTypeOfferings", "SpotPriceHistory")


def pool_prices(
    keys: Collection[PoolKey], files: Exports, now: datetime, progress: Callable[[str], None]
) -> tuple[dict[str, float], list[str]]:
    """USD an hour by pool id, and any warnings. They are read from AWS unless the files hold a price list."""
    if not keys:
        return {}, []
    regions = {region_of(key.zone) for key in keys}
    found = files
    if not files.has("PriceList"):
        given = Exports()
        given.add("", {name: [] for name in _NOT_WANTED})  # a listing that is given is not downloaded
        try:
            found = download.complete(given, min(regions), now, progress, running=keys)
        except AwsError as error:
            return {}, [f"the list prices were not read: {error}"]
    prices, warnings = on_demand_prices(found, regions)
    by_pool = {key.id: prices[Product.of(key)] for key in keys if Product.of(key) in prices}
    return by_pool, [*found.warnings, *warnings]
