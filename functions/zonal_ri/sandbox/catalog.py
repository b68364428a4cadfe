"""The sandbox's catalog: a few of moto's instance types, sold in every zone."""

import gzip
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from uuid import NAMESPACE_OID, uuid5

from zonal_ri.sandbox.ec2 import REGION, YEAR, ZONE_IDS, Record

# Linux list prices in us-east-1, July 2026. The Spot and RI prices are made up from them.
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
RI_SHARE = 0.63  # of a one-year RI with nothing up front


@cache
def every_instance_type() -> dict[str, Record]:
    packed = files("moto").joinpath("ec2/resources/instance_types.json.gz").read_bytes()
    return dict(json.loads(gzip.decompress(packed)))


@dataclass(frozen=True)
class Stock:
    """What is for sale: each type that has a price, in each of the zones."""

    on_demand: Mapping[str, float] = field(default_factory=lambda: ON_DEMAND)
    zones: Collection[str] = field(default_factory=ZONE_IDS.keys)
    # What a platform other than Linux adds to each price, by its billing code, such as RunInstances:0010.
    licences: Mapping[str, float] = field(default_factory=dict)

    def instance_types(self) -> list[Record]:
        return [every_instance_type()[name] for name in self.on_demand]

    def offerings(self) -> list[Record]:
        return [
            {"InstanceType": name, "LocationType": "availability-zone", "Location": zone}
            for name in self.on_demand
            for zone in self.zones
        ]

    def ri_offerings(self, name: str, zone: str) -> list[Record]:
        if name not in self.on_demand or zone not in self.zones:
            return []
        offering = {
            "ReservedInstancesOfferingId": str(uuid5(NAMESPACE_OID, f"{name}/{zone}")),
            "InstanceType": name,
            "AvailabilityZone": zone,
            "ProductDescription": "Linux/UNIX",
            "InstanceTenancy": "default",
            "Duration": int(YEAR.total_seconds()),
            "OfferingClass": "standard",
            "OfferingType": "No Upfront",
            "FixedPrice": 0.0,
            "RecurringCharges": [
                {"Amount": round(self.on_demand[name] * RI_SHARE, 3), "Frequency": "Hourly"}
            ],
        }
        return [offering]

    def spot_prices(self) -> list[Record]:
        return [
            {
                "InstanceType": name,
                "AvailabilityZone": zone,
                "ProductDescription": "Linux/UNIX",
                "SpotPrice": f"{dollars * SPOT_SHARE:.6f}",
            }
            for name, dollars in self.on_demand.items()
            for zone in self.zones
        ]

    def price_list(self, filters: Sequence[Record] = ()) -> list[str]:
        rows = (
            product(name, dollars + licence, operation=operation)
            for operation, licence in {"RunInstances": 0, **self.licences}.items()
            for name, dollars in self.on_demand.items()
        )
        return [
            json.dumps(row)
            for row in rows
            if all(row["product"]["attributes"].get(given["Field"]) == given["Value"] for given in filters)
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
