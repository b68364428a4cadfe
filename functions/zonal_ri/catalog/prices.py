"""On-Demand prices from the Price List API, and Spot prices from EC2.

A price of 0 is treated as unknown. So is every price in China, because those are in CNY. A Spot price names
no currency, so China's are recognised by their zone.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, NamedTuple

from pydantic import AliasPath, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import from_json

from zonal_ri.accounting.platforms import LINUX, WINDOWS, priced_platform, ri_platform
from zonal_ri.accounting.times import EPOCH
from zonal_ri.inventory.validation import Document, Record, Time, validated

TENANCY_NAMES = {"Shared": "default", "Dedicated": "dedicated"}
# Auto Mode's fee for a type is kept among its On-Demand prices, as if it were one more platform.
AUTO_MODE_FEE = "EKS Auto Mode"
AUTO_MODE_OPERATION = "EKSAutoUsage"
_FEE_USAGE = re.compile(r"EKS-Auto:([a-z0-9.-]+?)(?:-management-hours)?$")
_OPERATING_SYSTEMS = {"Linux": LINUX, "Windows": WINDOWS}

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def in_dollars(region_or_zone: str) -> bool:
    return not region_or_zone.startswith("cn-")


def currency_warning(region: str) -> str:
    return f"{region} is in China, where prices are in CNY, so none is used and every cost is unknown"


class OnDemandPrice(NamedTuple):
    location: str | None
    instance_type: str
    platform: str
    tenancy: str
    dollars: float


class SpotPrice(NamedTuple):
    since: datetime
    dollars: float
    instance_type: str
    zone: str
    platform: str


class _Dimension(BaseModel):
    unit: str = "Hrs"
    dollars: Dollars = Field(0, validation_alias=AliasPath("pricePerUnit", "USD"))


class _Term(BaseModel):
    dimensions: dict[str, _Dimension] = Field(alias="priceDimensions")


class _Product(BaseModel):
    model_config = ConfigDict(defer_build=True)
    attributes: dict[str, str] = Field(validation_alias=AliasPath("product", "attributes"))
    terms: dict[str, _Term] = Field({}, validation_alias=AliasPath("terms", "OnDemand"))

    def platform(self) -> str | None:
        attributes = self.attributes
        if attributes.get("licenseModel") == "Bring your own license":
            return None
        if "operation" in attributes:
            return priced_platform(attributes["operation"])
        if attributes.get("preInstalledSw", "NA") != "NA":  # such as SQL Server
            return None
        return _OPERATING_SYSTEMS.get(attributes.get("operatingSystem", ""))

    def is_on_demand_instance(self) -> bool:
        """An unfiltered export also has rows for hosts, Capacity Blocks and unused reservations."""
        return (
            "instanceType" in self.attributes
            and self.attributes.get("capacitystatus", "Used") == "Used"
            and self.attributes.get("marketoption", "OnDemand") == "OnDemand"
        )

    def type_of_fee(self) -> str | None:
        """The instance type, if this row is Auto Mode's fee for one."""
        attributes = self.attributes
        if named := _FEE_USAGE.search(attributes.get("usagetype", "")):
            return named[1]
        if attributes.get("operation") == AUTO_MODE_OPERATION:
            return attributes.get("instancetype") or attributes.get("instanceType")
        return None

    def hourly_rate(self) -> float:
        """The highest that it lists, or 0 if it lists none."""
        highest = 0.0
        for term in self.terms.values():
            for dimension in term.dimensions.values():
                if dimension.unit.lower() in ("hrs", "hours"):
                    highest = max(highest, dimension.dollars)
        return highest


def _decoded(product: object) -> object:
    """The API sends each product as a string of JSON."""
    return from_json(product) if isinstance(product, str) else product


class _PriceList(Record):
    price_list: list[Annotated[_Product, BeforeValidator(_decoded)]]


class _Spot(Record):
    instance_type: str
    availability_zone: str
    product_description: str = LINUX
    spot_price: Dollars
    timestamp: Time = EPOCH


class _SpotHistory(Record):
    spot_price_history: list[_Spot]


def on_demand(document: Document) -> Iterator[OnDemandPrice]:
    for product in validated(_PriceList, document, "").price_list:
        attributes = product.attributes
        region = attributes.get("regionCode")
        if not in_dollars(region or ""):
            continue
        if instance_type := product.type_of_fee():
            if fee := product.hourly_rate():
                yield OnDemandPrice(region, instance_type, AUTO_MODE_FEE, "default", fee)
            continue
        if not product.is_on_demand_instance():
            continue
        platform = product.platform()
        tenancy = TENANCY_NAMES.get(attributes.get("tenancy", "Shared"))
        dollars = product.hourly_rate()
        if platform and tenancy and dollars:
            yield OnDemandPrice(region, attributes["instanceType"], platform, tenancy, dollars)


def spot(document: Document) -> Iterator[SpotPrice]:
    for row in validated(_SpotHistory, document, "").spot_price_history:
        if row.spot_price and in_dollars(row.availability_zone):
            platform = ri_platform(row.product_description)
            yield SpotPrice(row.timestamp, row.spot_price, row.instance_type, row.availability_zone, platform)
