"""EC2's records. boto3 and the AWS CLI give them the same shape, so one parser serves both.

EC2's model makes every field optional, so a record that lacks one is passed on, marked with its
problem. An impossible value is treated the same when it is `live`. In a file it is refused, because
the file has been edited or damaged, and its owner can mend it.
"""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, AliasPath, Field
from typing_extensions import TypedDict  # which pydantic needs before Python 3.12

from zonal_ri.accounting.instances import CLAIM_TAG, UNKNOWN, Instance
from zonal_ri.accounting.owners import Launcher, Owner
from zonal_ri.accounting.platforms import instance_platform, ri_platform
from zonal_ri.accounting.reserved import Modification, ReservedInstance
from zonal_ri.accounting.times import EPOCH
from zonal_ri.errors import InputError
from zonal_ri.inventory.validation import Document, Record, Time, salvaged, validated

MAX_COUNT = 1_000_000
MAX_DOLLARS = 1e9
YEARS = range(1970, 2200)
_MAX_DURATION = 100 * 365 * 86_400

# No count depends on these, so an impossible value in one only makes the cost unknown.
_COST_FIELDS = {
    *("Duration", "FixedPrice", "UsagePrice", "RecurringCharges", "CurrencyCode"),
    *("OfferingType", "OfferingClass"),
}

_PLATFORM_FIELDS = ("UsageOperation", "PlatformDetails", "Platform")
# Even the oldest of EC2's records have these, and a --query seldom keeps them.
SIGNS_OF_A_WHOLE_RECORD = {"AmiLaunchIndex", "Hypervisor", "RootDeviceType", "VirtualizationType"}

# The first that an instance has names its owner. A node group's instances are in an Auto Scaling group too.
_OWNER_TAGS = {
    "karpenter.sh/nodepool": Launcher.KARPENTER,
    "eks:kubernetes-node-pool-name": Launcher.KARPENTER,
    "eks:nodegroup-name": Launcher.NODE_GROUP,
    "parallelcluster:cluster-name": Launcher.PARALLELCLUSTER,
    "aws:autoscaling:groupName": Launcher.AUTO_SCALING,
}


def _plausible(time: datetime) -> datetime:
    if time.year not in YEARS:
        raise ValueError(f"the year must be from {YEARS[0]} to {YEARS[-1]}")
    return time


_Time = Annotated[Time, AfterValidator(_plausible)]
_Dollars = Annotated[float, Field(ge=0, le=MAX_DOLLARS)]


class _Tag(TypedDict, total=False):
    """No model, since a fleet has fifteen times as many tags as instances."""

    Key: str | None
    Value: str | bool | None


class _Instance(Record):
    instance_id: str | None = None
    instance_type: str | None = None
    launch_time: _Time | None = None
    state: str | None = Field(None, validation_alias=AliasPath("State", "Name"))
    state_reason: str | None = Field(None, validation_alias=AliasPath("StateReason", "Code"))
    zone: str | None = Field(None, validation_alias=AliasPath("Placement", "AvailabilityZone"))
    tenancy: str | None = Field(None, validation_alias=AliasPath("Placement", "Tenancy"))
    usage_operation: str | None = None
    platform_details: str | None = None
    platform: str | None = None
    instance_lifecycle: str | None = None
    capacity_reservation_id: str | None = None
    tags: list[_Tag] | None = None


# The fields of an instance's record that we read, as boto3 names them.
INSTANCE_FIELDS = frozenset(
    str(alias.path[0] if isinstance(alias, AliasPath) else alias)
    for alias in (field.validation_alias for field in _Instance.model_fields.values())
)


class _Charge(Record):
    amount: _Dollars
    frequency: str = "Hourly"


class RiRecord(Record):
    reserved_instances_id: str | None = None
    instance_type: str | None = None
    instance_count: int | None = Field(None, ge=0, le=MAX_COUNT)
    product_description: str | None = None
    state: str | None = None
    start: _Time | None = None
    end: _Time | None = None
    scope: str | None = None
    availability_zone: str | None = None
    availability_zone_id: str | None = Field(None, max_length=64)
    instance_tenancy: str | None = None
    duration: int | None = Field(None, gt=0, le=_MAX_DURATION)
    fixed_price: _Dollars | None = None
    usage_price: _Dollars | None = None
    recurring_charges: list[_Charge] | None = None
    offering_type: str | None = None
    offering_class: str | None = None
    currency_code: str | None = None

    @property
    def zonal(self) -> bool:
        if self.scope in ("Region", "Availability Zone"):
            return self.scope != "Region"
        return bool(self.availability_zone or self.availability_zone_id)

    def slot_cost(self) -> float | None:
        # A modification zeroes FixedPrice, and what was paid up front is then unknown.
        upfront_lost = not self.fixed_price and self.offering_type in ("All Upfront", "Partial Upfront")
        if (
            upfront_lost
            or self.currency_code not in (None, "USD")
            or (self.availability_zone or "").startswith("cn-")  # CNY, whether or not the record says so
            or (self.fixed_price and not self.duration)
        ):
            return None
        hourly = sum(c.amount for c in self.recurring_charges or () if c.frequency == "Hourly")
        upfront = (self.fixed_price or 0) * 3600 / (self.duration or 1)
        return (upfront + (self.usage_price or 0) + hourly) or None


class _RiReference(Record):
    reserved_instances_id: str | None = None


class _Modification(Record):
    reserved_instances_modification_id: str | None = None
    status: str | None = None
    reserved_instances_ids: list[_RiReference] | None = None
    modification_results: list[_RiReference] | None = None
    update_date: _Time | None = None


class _Zone(Record):
    zone_name: str | None = None
    zone_id: str | None = None


class _Zones(Record):
    availability_zones: list[_Zone]


def instances(
    document: Document, *, live: bool = False, only_tags: Collection[str] | None = None
) -> Iterator[Instance]:
    """Each keeps all its tags, unless `only_tags` names the keys to keep."""
    may_count = False
    tells_platforms = False
    for reservation_path, reservation in members(document, "Reservations"):
        for path, raw in members(reservation, "Instances", f"{reservation_path}."):
            record, invalid = salvaged(_Instance, raw)
            needed = {
                "InstanceType": record.instance_type,
                "Placement.AvailabilityZone": record.zone,
                "InstanceId": record.instance_id,
            }
            wanted = {"State.Name": record.state, "LaunchTime": record.launch_time}
            instance = _instance(record, _problem(invalid, needed | wanted), only_tags)
            if not live:
                _refuse(path, invalid)
                if (missing := _missing(needed)) and not instance.why_no_slot():
                    raise InputError(f"{path}.{missing[0]}: missing, so the instance cannot be counted")
                may_count |= not instance.why_no_slot()
                tells_platforms |= _tells_its_platform(raw)
            yield instance
    if may_count and not tells_platforms:
        raise InputError(
            "the instances are trimmed, as by --query: none has a UsageOperation or a PlatformDetails, so "
            "Windows and Spot would count as On-Demand Linux: export them again without --query"
        )


def _tells_its_platform(raw: Document) -> bool:
    """An old record of a Linux instance names no platform, but is whole otherwise."""
    return any(map(raw.get, _PLATFORM_FIELDS)) or not SIGNS_OF_A_WHOLE_RECORD.isdisjoint(raw)


def reserved_instances(document: Document, *, live: bool = False) -> Iterator[ReservedInstance]:
    for path, raw in members(document, "ReservedInstances"):
        ri, invalid = salvaged(RiRecord, raw)
        priced = not invalid.keys() & _COST_FIELDS
        invalid = {name: fault for name, fault in invalid.items() if name not in _COST_FIELDS}
        if not live:
            _refuse(path, invalid)
        needed = {
            "ReservedInstancesId": ri.reserved_instances_id,
            "InstanceType": ri.instance_type,
            "InstanceCount": ri.instance_count,
            "ProductDescription": ri.product_description,
            "State": ri.state,
            "Start": ri.start,
            "End": ri.end,
        }
        if ri.scope != "Region" and ri.scope is not None:
            needed["AvailabilityZone"] = ri.availability_zone or ri.availability_zone_id
        yield ReservedInstance(
            id=ri.reserved_instances_id or path,
            zonal=ri.zonal,
            zone=ri.availability_zone,
            zone_id=ri.availability_zone_id,
            instance_type=ri.instance_type or UNKNOWN,
            platform=ri_platform(ri.product_description or UNKNOWN),
            tenancy=ri.instance_tenancy or "default",
            count=ri.instance_count or 0,
            state=ri.state or UNKNOWN,
            start=ri.start or EPOCH,
            end=ri.end or EPOCH,
            term=timedelta(seconds=ri.duration) if ri.duration else None,
            slot_cost=ri.slot_cost() if priced else None,
            offering_class=ri.offering_class,
            payment=ri.offering_type,
            problem=_problem(invalid, needed),
        )


def modifications(document: Document, *, live: bool = False) -> Iterator[Modification]:
    for path, raw in members(document, "ReservedInstancesModifications"):
        change, invalid = salvaged(_Modification, raw)
        if not live:
            _refuse(path, invalid)
        sources = _ids(change.reserved_instances_ids)
        yield Modification(
            id=change.reserved_instances_modification_id or path,
            status=change.status or UNKNOWN,
            sources=sources,
            targets=_ids(change.modification_results),
            updated_at=change.update_date,
            problem=_problem(invalid, {"Status": change.status, "ReservedInstancesIds": sources or None}),
        )


def zone_ids(document: Document) -> dict[str, str]:
    zones = validated(_Zones, document, "").availability_zones
    return {zone.zone_name: zone.zone_id for zone in zones if zone.zone_name and zone.zone_id}


def members(parent: Document, name: str, prefix: str = "") -> Iterator[tuple[str, Document]]:
    """Each record of a list, with the path that names it in a message."""
    listed = parent.get(name)
    if not isinstance(listed, list):
        raise InputError(f"{prefix}{name}: must be a list")
    for index, member in enumerate(listed):
        path = f"{prefix}{name}[{index}]"
        if not isinstance(member, dict):
            raise InputError(f"{path}: must be an object")
        yield path, member


def _refuse(path: str, invalid: dict[str, str]) -> None:
    for fault in invalid.values():
        raise InputError(f"{path}.{fault}")


def _missing(fields: dict[str, Any]) -> list[str]:
    return [name for name, value in fields.items() if value is None or value == ""]


def _problem(invalid: dict[str, str], needed: dict[str, Any]) -> str | None:
    if invalid:
        return f"EC2's record has an impossible value ({'; '.join(invalid.values())})"
    if missing := _missing(needed):
        return f"EC2's record has no {' or '.join(missing)}"
    return None


def _ids(references: list[_RiReference] | None) -> tuple[str, ...]:
    return tuple(r.reserved_instances_id for r in references or () if r.reserved_instances_id)


def _instance(record: _Instance, problem: str | None, only_tags: Collection[str] | None) -> Instance:
    tags = {key: str(tag.get("Value") or "") for tag in record.tags or () if (key := tag.get("Key"))}
    return Instance(
        id=record.instance_id or UNKNOWN,
        zone=record.zone or UNKNOWN,
        instance_type=record.instance_type or UNKNOWN,
        tenancy=record.tenancy or "default",
        platform=instance_platform(record.usage_operation, record.platform_details, record.platform),
        billed_as=record.usage_operation or record.platform_details or "none",
        state=record.state or UNKNOWN,
        hibernating=record.state_reason == "Client.UserInitiatedHibernate",
        lifecycle=record.instance_lifecycle,
        launched_at=record.launch_time or EPOCH,
        token=_at_most(32, tags.get(CLAIM_TAG)),
        cluster=_at_most(100, tags.get("eks:eks-cluster-name") or _tagged_cluster(tags)),
        nodepool=_at_most(63, tags.get("karpenter.sh/nodepool") or tags.get("eks:kubernetes-node-pool-name")),
        capacity_reservation=record.capacity_reservation_id,
        owner=next((Owner(kind, tags[key]) for key, kind in _OWNER_TAGS.items() if tags.get(key)), None),
        tags=tags if only_tags is None else {key: tags[key] for key in only_tags if key in tags},
        auto_mode="eks:kubernetes-node-pool-name" in tags,
        problem=problem,
    )


def _tagged_cluster(tags: dict[str, str]) -> str | None:
    """The cluster that owns the instance, or else one that shares it."""
    keys = [key for key in tags if key.rpartition("/")[0] == "kubernetes.io/cluster"]
    key = min(keys, key=lambda key: (tags[key] != "owned", key), default=None)
    return key and key.rpartition("/")[2]


def _at_most(length: int, value: str | None) -> str | None:
    """No real token or name is longer, and anyone who can tag must not be able to bloat the ledger."""
    return value if value and len(value) <= length else None
