"""The sandbox's catalog: a few of moto's instance types, sold in every zone."""

import gzip
import json
from functools import cache
from importlib.resources import files

from zonal_ri.sandbox.ec2 import REGION, ZONE_IDS, Record

# Linux list prices in us-east-1, July 2026. The Spot prices are made up from them.
ON_DEMAND = {
    "c5.xlarge": 0.17,
    "c5a.xlarge": 0.154,
    "g4dn.xlarge": 0.526,
    "g5.xlarge": 1.006,
    "g5.2xlarge": 1.212,
    "g6.xlarge": 0.8048,
    "m6a.large": 0.0864,
    "m6a.xlarge": 0.1728,
    "m6a.2xlarge": 0.3456,
    "p5.48xlarge": 55.04,
    "t3.small": 0.0208,
    "t3.medium": 0.0416,
}
SPOT_SHARE = 0.4


@cache
def every_instance_type() -> dict[str, Record]:
    packed = files("moto").joinpath("ec2/resources/instance_types.json.gz").read_bytes()
    return dict(json.loads(gzip.decompress(packed)))


def instance_types() -> list[Record]:
    return [every_instance_type()[name] for name in ON_DEMAND]


def offerings() -> list[Record]:
    return [
        {"InstanceType": name, "LocationType": "availability-zone", "Location": zone}
        for name in ON_DEMAND
        for zone in ZONE_IDS
    ]


def spot_prices() -> list[Record]:
    return [
        {
            "InstanceType": name,
            "AvailabilityZone": zone,
            "ProductDescription": "Linux/UNIX",
            "SpotPrice": f"{dollars * SPOT_SHARE:.6f}",
        }
        for name, dollars in ON_DEMAND.items()
        for zone in ZONE_IDS
    ]


def product(name: str, dollars: float, **attributes: str) -> Record:
    """One row of a price list."""
    usual = {"regionCode": REGION, "operation": "RunInstances", "tenancy": "Shared"}
    usual |= {"capacitystatus": "Used", "marketoption": "OnDemand", "instanceType": name}
    rate = {"unit": "Hrs", "pricePerUnit": {"USD": f"{dollars:.10f}"}}
    return {
        "product": {"attributes": usual | attributes},
        "terms": {"OnDemand": {"term": {"priceDimensions": {"rate": rate}}}},
    }


def price_list(filters: list[Record]) -> list[str]:
    rows = (product(*price) for price in ON_DEMAND.items())
    return [
        json.dumps(r)
        for r in rows
        if all(r["product"]["attributes"].get(f["Field"]) == f["Value"] for f in filters)
    ]
