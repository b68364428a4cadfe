"""EC2's records. boto3 and the AWS CLI give them the same shape, so one parser serves both."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, AliasPath, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_pascal

from zonal_ri.accounting.instances import CLAIM_TAG, Instance
from zonal_ri.accounting.platforms import instance_platform, ri_platform
from zonal_ri.accounting.reserved import Modification, ReservedInstance
from zonal_ri.errors import InputError

Document = Mapping[str, Any]
Time = Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))]
Model = TypeVar("Model", bound=BaseModel)


def validated(model: type[Model], raw: object, what: str) -> Model:
    """Pydantic's verdict as one line that names the object and the field."""
    try:
        return model.model_validate(raw)
    except ValidationError as error:
        first = error.errors()[0]
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
        message = "must be an object" if first["type"] == "model_type" else first["msg"]
        parts = (what, path.lstrip("."), message.removeprefix("Value error, "))
        raise InputError(": ".join(filter(None, parts))) from None


class Record(BaseModel):
    # Deferred, so that a Lambda builds only the models that it uses.
    model_config = ConfigDict(alias_generator=to_pascal, defer_build=True, coerce_numbers_to_str=True)


class _Tag(Record):
    key: str
    value: str | bool | None = None


class _Instance(Record):
    instance_id: str
    instance_type: str
    launch_time: Time
    state: str = Field(validation_alias=AliasPath("State", "Name"))
    state_reason: str | None = Field(None, validation_alias=AliasPath("StateReason", "Code"))
    zone: str = Field(validation_alias=AliasPath("Placement", "AvailabilityZone"))
    tenancy: str | None = Field(None, validation_alias=AliasPath("Placement", "Tenancy"))
    usage_operation: str | None = None
    platform_details: str | None = None
    platform: str | None = None
    instance_lifecycle: str | None = None
    capacity_reservation_id: str | None = None
    tags: list[_Tag] | None = None


class _Reservation(Record):
    instances: list[_Instance]


class _Instances(Record):
    reservations: list[_Reservation]


class _Charge(Record):
    amount: float = Field(ge=0, allow_inf_nan=False)
    frequency: str = "Hourly"


class _Ri(Record):
    reserved_instances_id: str
    instance_type: str
    instance_count: int = Field(ge=0)
    product_description: str
    state: str
    start: Time
    end: Time
    scope: str | None = None
    availability_zone: str | None = None
    availability_zone_id: str | None = None
    instance_tenancy: str | None = None
    duration: int | None = None
    fixed_price: float | None = Field(None, ge=0, allow_inf_nan=False)
    usage_price: float | None = Field(None, ge=0, allow_inf_nan=False)
    recurring_charges: list[_Charge] | None = None
    offering_type: str | None = None
    currency_code: str | None = None

    def slot_cost(self) -> float | None:
        # A modification zeroes FixedPrice, and what was paid up front is then unknown.
        upfront_lost = not self.fixed_price and self.offering_type in ("All Upfront", "Partial Upfront")
        if (
            upfront_lost
            or self.currency_code not in (None, "USD")
            or (self.fixed_price and not self.duration)
        ):
            return None
        hourly = sum(c.amount for c in self.recurring_charges or () if c.frequency == "Hourly")
        upfront = (self.fixed_price or 0) * 3600 / (self.duration or 1)
        return (upfront + (self.usage_price or 0) + hourly) or None


class _Ris(Record):
    reserved_instances: list[_Ri]


class _RiReference(Record):
    reserved_instances_id: str | None = None


class _Modification(Record):
    reserved_instances_modification_id: str = "no id"
    status: str
    reserved_instances_ids: list[_RiReference]
    modification_results: list[_RiReference] | None = None
    update_date: Time | None = None


class _Modifications(Record):
    reserved_instances_modifications: list[_Modification]


class _Zone(Record):
    zone_name: str
    zone_id: str | None = None


class _Zones(Record):
    availability_zones: list[_Zone]


def instances(document: Document) -> Iterator[Instance]:
    for reservation in validated(_Instances, document, "").reservations:
        yield from map(_instance, reservation.instances)


def reserved_instances(document: Document) -> Iterator[ReservedInstance]:
    for ri in validated(_Ris, document, "").reserved_instances:
        yield ReservedInstance(
            id=ri.reserved_instances_id,
            zonal=ri.scope != "Region" and bool(ri.availability_zone or ri.availability_zone_id),
            zone=ri.availability_zone,
            zone_id=ri.availability_zone_id,
            instance_type=ri.instance_type,
            platform=ri_platform(ri.product_description),
            tenancy=ri.instance_tenancy or "default",
            count=ri.instance_count,
            state=ri.state,
            start=ri.start,
            end=ri.end,
            slot_cost=ri.slot_cost(),
        )


def modifications(document: Document) -> Iterator[Modification]:
    for change in validated(_Modifications, document, "").reserved_instances_modifications:
        yield Modification(
            id=change.reserved_instances_modification_id,
            status=change.status,
            sources=_ids(change.reserved_instances_ids),
            targets=_ids(change.modification_results or []),
            updated_at=change.update_date,
        )


def zone_ids(document: Document) -> dict[str, str]:
    return {z.zone_name: z.zone_id for z in validated(_Zones, document, "").availability_zones if z.zone_id}


def _ids(references: list[_RiReference]) -> tuple[str, ...]:
    return tuple(r.reserved_instances_id for r in references if r.reserved_instances_id)


def _instance(record: _Instance) -> Instance:
    tags = {tag.key: str(tag.value or "") for tag in record.tags or ()}
    clusters = (key.rpartition("/") for key in sorted(tags, key=lambda key: (tags[key] != "owned", key)))
    cluster = next((name for prefix, _, name in clusters if prefix == "kubernetes.io/cluster"), None)
    return Instance(
        id=record.instance_id,
        zone=record.zone,
        instance_type=record.instance_type,
        tenancy=record.tenancy or "default",
        platform=instance_platform(record.usage_operation, record.platform_details, record.platform),
        billed_as=record.usage_operation or record.platform_details or "none",
        state=record.state,
        hibernating=record.state_reason == "Client.UserInitiatedHibernate",
        lifecycle=record.instance_lifecycle,
        launched_at=record.launch_time,
        token=_at_most(32, tags.get(CLAIM_TAG)),
        cluster=_at_most(100, tags.get("eks:eks-cluster-name") or cluster),
        nodepool=_at_most(63, tags.get("karpenter.sh/nodepool") or tags.get("eks:kubernetes-node-pool-name")),
        capacity_reservation=record.capacity_reservation_id,
    )


def _at_most(length: int, value: str | None) -> str | None:
    """No real token or name is longer, and anyone who can tag must not be able to bloat the ledger."""
    return value if value and len(value) <= length else None
