"""A user's exports, as the sandbox's accounts and catalog. The caller has checked that they parse."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from pydantic import TypeAdapter, ValidationError

from zonal_ri.accounting.instances import UNKNOWN
from zonal_ri.accounting.pools import region_of
from zonal_ri.accounting.times import Clock, iso
from zonal_ri.inventory import records
from zonal_ri.inventory.commitment_records import CAPACITY_RESERVATIONS, PLANS, RATES
from zonal_ri.inventory.listings import Listings
from zonal_ri.inventory.organization import AccountDocuments
from zonal_ri.inventory.validation import Time
from zonal_ri.sandbox.catalog import ON_DEMAND, Stock, every_instance_type
from zonal_ri.sandbox.ec2 import ACCOUNT, REGION, ZONE_IDS, Ec2Model, Record
from zonal_ri.sandbox.network import subnet_in
from zonal_ri.sandbox.organization import OrganizationModel
from zonal_ri.sandbox.server import Sandbox

_TIME = TypeAdapter[datetime](Time)
_DATES = ("Start", "End", "LaunchTime", "CreateDate", "UpdateDate", "EffectiveDate", "StartDate", "EndDate")
_PLAN_DATES = ("start", "end")


@dataclass(frozen=True, kw_only=True)
class Exported:
    accounts: Sequence[AccountDocuments]
    home: str  # empty if nothing names the only account
    region: str | None
    everything: Listings
    catalog: Listings


def load(sandbox: Sandbox, clock: Clock, exported: Exported, shift: timedelta) -> list[str]:
    """`shift` is added to every date. Returns warnings."""
    region = exported.region or REGION
    sandbox.reset(clock, exported.home or ACCOUNT, region)
    organization = sandbox.organization
    for account in exported.accounts:
        is_home = (account.id or "") == exported.home
        member = organization.home if is_home else organization.add(str(account.id), "exported")
        member.ec2.region = region
        member.ec2.zone_ids = _zone_ids(account, exported, region)
        member.api.launcher.subnets = {subnet_in(zone): zone for zone in member.ec2.zone_ids}
        _load_ec2(member.ec2, account, shift)
    _load_plans(organization, exported.everything, shift)

    home = sandbox.ec2
    in_use = [*home.instances.at(clock()), *home.ris.at(clock())]
    types = sorted({record["InstanceType"] for record in in_use if record.get("InstanceType")})
    sandbox.api.stock = _ExportedStock(zones=list(home.zone_ids), given=exported.catalog, in_use=types)
    if exported.catalog.has("PriceList"):
        return []
    return ["the files hold no price list, so On-Demand prices are unknown"]


def _zone_ids(account: AccountDocuments, exported: Exported, region: str) -> dict[str, str]:
    """A zone whose id no file gives is served with none."""
    given = account.zone_ids() or exported.catalog.zone_ids()
    used = {each.zone for each in account.instances()} | {ri.zone for ri in account.reserved_instances()}
    zones = dict.fromkeys(sorted(zone for zone in used if zone and zone != UNKNOWN), "") | given
    return {zone: zone_id for zone, zone_id in (zones or ZONE_IDS).items() if region_of(zone) == region}


def _load_ec2(ec2: Ec2Model, account: AccountDocuments, shift: timedelta) -> None:
    """Where two records of one thing disagree, the one is served that `report` would have believed."""
    believed_instances = set(account.instances())
    for reservation in _rows(account, "Reservations"):
        for raw in reservation["Instances"]:
            (instance,) = records.instances({"Reservations": [{"Instances": [raw]}]})
            if instance in believed_instances and instance.located:
                kept = {name: raw[name] for name in records.INSTANCE_FIELDS if name in raw}
                ec2.instances[instance.id] = _shifted(kept | {"State": {"Name": instance.state}}, shift)

    believed_ris = set(account.reserved_instances())
    for raw in _rows(account, "ReservedInstances"):
        (ri,) = records.reserved_instances({"ReservedInstances": [raw]})
        if ri in believed_ris:
            ec2.ris[ri.id] = _shifted(raw, shift)

    for number, raw in enumerate(_rows(account, "ReservedInstancesModifications")):
        ec2.modifications[str(raw.get("ReservedInstancesModificationId", number))] = _shifted(raw, shift)
    for raw in _rows(account, CAPACITY_RESERVATIONS):
        ec2.capacity_reservations[raw["CapacityReservationId"]] = _shifted(raw, shift)


def _load_plans(organization: OrganizationModel, exports: Listings, shift: timedelta) -> None:
    for plan in _rows(exports, PLANS):
        owners = (
            each for each in organization.members.values() if f":{each.id}:" in plan.get("savingsPlanArn", "")
        )
        plans = next(owners, organization.home).savings_plans
        plan_id = plan["savingsPlanId"]
        plans.plans[plan_id] = _shifted(plan, shift)
        pages = (page for _, page in exports.documents.get(RATES, ()) if page["savingsPlanId"] == plan_id)
        plans.rates[plan_id] = [rate for page in pages for rate in page[RATES]]


@dataclass(frozen=True, kw_only=True)
class _ExportedStock(Stock):
    """The catalog that was exported. What it lacks of types and zones is made up, and prices never are."""

    given: Listings
    in_use: Sequence[str]

    def instance_types(self) -> list[Record]:
        known = every_instance_type()
        usual = [known[name] for name in dict.fromkeys([*self.in_use, *ON_DEMAND]) if name in known]
        return list(_rows(self.given, "InstanceTypes")) or usual

    def offerings(self) -> list[Record]:
        everywhere = (
            {"InstanceType": each["InstanceType"], "LocationType": "availability-zone", "Location": zone}
            for each in self.instance_types()
            for zone in self.zones
        )
        return list(_rows(self.given, "InstanceTypeOfferings")) or list(everywhere)

    def spot_prices(self) -> list[Record]:
        rows = sorted(_rows(self.given, "SpotPriceHistory"), key=lambda row: str(row.get("Timestamp")))
        latest = {
            (row["InstanceType"], row["AvailabilityZone"], row.get("ProductDescription")): row for row in rows
        }
        return list(latest.values())

    def price_list(self, filters: Sequence[Record] = ()) -> list[str]:
        """A trimmed export may lack an attribute, and a filter on it then lets the row through."""
        rows = [json.loads(row) if isinstance(row, str) else row for row in _rows(self.given, "PriceList")]
        return [
            json.dumps(row)
            for row in rows
            if all(
                row["product"]["attributes"].get(each["Field"], each["Value"]) == each["Value"]
                for each in filters
            )
        ]


def _rows(listings: Listings, kind: str) -> Iterator[Any]:
    for _, document in listings.documents.get(kind, ()):
        yield from document[kind]


def _shifted(record: Record, shift: timedelta) -> Record:
    dates: Record = {}
    for name in record.keys() & {*_DATES, *_PLAN_DATES}:
        try:
            dates[name] = iso(_TIME.validate_python(record[name]) + shift)
        except (
            ValidationError,
            OverflowError,
        ):  # only in a date that nothing reads, or it would not have parsed
            dates[name] = None
    return record | dates
