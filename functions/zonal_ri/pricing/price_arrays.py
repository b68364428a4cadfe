"""List prices as an array, for planners that compare every offering at once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from zonal_ri.catalog.catalog import Catalog
from zonal_ri.pricing.auto_mode import fee_for
from zonal_ri.pricing.instances import BilledAs, list_price

Prices = NDArray[np.float64]  # USD an hour; NaN where unknown


def list_prices(
    catalog: Catalog,
    capacity_types: Sequence[str],
    zones: Sequence[str],
    instance_types: Sequence[str],
    platform: str,
    tenancy: str,
) -> Prices:
    """The shape is (capacity types, zones, instance types)."""
    prices = np.empty((len(capacity_types), len(zones), len(instance_types)))
    for row, capacity_type in enumerate(capacity_types):
        for column, zone in enumerate(zones):
            instances = (BilledAs(zone, name, platform, tenancy, capacity_type) for name in instance_types)
            # numpy stores None as NaN.
            prices[row, column] = [list_price(catalog, instance) for instance in instances]
    return prices


def fees(catalog: Catalog, instance_types: Sequence[str], *, auto_mode: bool) -> Prices:
    return np.array([fee_for(catalog, name) if auto_mode else 0 for name in instance_types], dtype=float)
