"""Savings Plans, their rates, Capacity Reservations, and the records that name an account.

boto3 and the AWS CLI give them the same shape. A record that cannot be read raises an InputError.
"""

import math
import re
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from zonal_ri.accounting.organization import Product
from zonal_ri.accounting.platforms import priced_platform
from zonal_ri.accounting.times import iso
from zonal_ri.errors import InputError
from zonal_ri.inventory.records import MAX_COUNT, MAX_DOLLARS, members
from zonal_ri.inventory.validation import Document, Record, Time, validated

# The names of the listings. All but the last are a key of their document.
PLANS = "savingsPlans"
RATES = "searchResults"
CAPACITY_RESERVATIONS = "CapacityReservations"
ACCOUNTS = "Accounts"
CALLER = "CallerIdentity"

# These bill as Linux does, so their rates would collide with Linux's own.
_BYOL = ("RunInstances:00g0", "RunInstances:0800")
_USAGE = re.compile(r"(?:[A-Za-z0-9]+-)*(BoxUsage|DedicatedUsage)")
_TENANCIES = {"BoxUsage": "default", "DedicatedUsage": "dedicated"}


def account_id(value: object) -> str:
    """A spreadsheet or YAML turns an id into a number, which loses its leading zeros."""
    text = f"{value:012}" if type(value) is int else str(value).strip()
    if not re.fullmatch(r"[0-9]{12}", text):
        raise InputError(f"{text!r:.40} is not an account id of 12 digits")
    return text


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


_AccountId = Annotated[str, BeforeValidator(account_id)]
_Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0, le=MAX_COUNT)]


def _stripped(value: object) -> object:
    return value.strip() if isinstance(value, str) else value


# A state that we do not know may be in force, so leaving it out could give a wrong total.
_PlanState = Annotated[
    Literal[
        "active",
        "payment-failed",
        "payment-pending",
        "pending-return",
        "queued",
        "queued-deleted",
        "retired",
        "returned",
    ],
    BeforeValidator(_stripped),
]
_ReservationState = Annotated[
    Literal[
        "active",
        "assessing",
        "cancelled",
        "cancelling",
        "delayed",
        "expired",
        "failed",
        "payment-failed",
        "payment-pending",
        "pending",
        "scheduled",
        "unavailable",
        "unsupported",
    ],
    BeforeValidator(_stripped),
]


class _Trimmed(Record):
    model_config = ConfigDict(str_strip_whitespace=True, frozen=True)


class Plan(_Trimmed):
    model_config = ConfigDict(alias_generator=to_camel)

    id: str = Field(alias="savingsPlanId", min_length=1)
    arn: str | None = Field(None, alias="savingsPlanArn", pattern=r"^arn:[^:]+:savingsplans:[^:]*:\d{12}:")
    type: str = Field(alias="savingsPlanType")
    state: _PlanState
    commitment: Annotated[float, BeforeValidator(_not_boolean)] = Field(gt=0, le=MAX_DOLLARS)
    currency: str = "USD"
    start: Time | None = None
    end: Time | None = None
    region: str | None = None
    family: str | None = Field(None, alias="ec2InstanceFamily")

    @property
    def owner(self) -> str | None:
        return self.arn.split(":")[4] if self.arn else None

    def why_not_in_force(self, now: datetime) -> str | None:
        if self.type in ("SageMaker", "Database"):
            return f"it is a {self.type} plan, which covers no instance"
        if self.state != "active":
            return f"it is {self.state}, not active"
        if self.start and now < self.start:
            return f"it does not start until {iso(self.start)}"
        if self.end and self.end <= now:
            return f"it ended at {iso(self.end)}"
        return None

    def why_unusable(self) -> str | None:
        if self.type not in ("Compute", "EC2Instance"):
            return f"its savingsPlanType, {self.type}, is not one that is known"
        if self.currency != "USD":
            return f"its currency is {self.currency}, and only USD can be priced"
        if not (self.start and self.end):
            return "it has no start or no end"
        if self.type == "EC2Instance" and not (self.region and self.family):
            return "it is an EC2 Instance plan with no region or no ec2InstanceFamily"
        return None


class Odcr(_Trimmed):
    """An On-Demand Capacity Reservation, as one account sees it."""

    id: str = Field(alias="CapacityReservationId", min_length=1)
    owner_id: _AccountId | None = None
    unused_reservation_billing_owner_id: _AccountId | None = None
    state: _ReservationState
    reservation_type: str | None = None
    instance_type: str
    instance_platform: str
    tenancy: Annotated[Literal["default", "dedicated"], BeforeValidator(_stripped)] = "default"
    availability_zone: str | None = None
    availability_zone_id: str | None = None
    total_instance_count: _Count
    available_instance_count: _Count
    end_date: Time | None = None

    @property
    def payer(self) -> str | None:
        """The account that is billed for its empty slots."""
        return self.unused_reservation_billing_owner_id or self.owner_id

    @property
    def platform(self) -> str:
        return self.instance_platform.replace("RHEL", "Red Hat Enterprise Linux")

    def why_not_in_force(self, now: datetime) -> str | None:
        if self.reservation_type == "capacity-block":
            return "it is a Capacity Block, which is prepaid and takes no discount"
        if self.state not in ("active", "cancelling"):
            return f"it is {self.state}, not active"
        if self.end_date and self.end_date <= now:
            return f"it ended at {iso(self.end_date)}"
        return None


class _Caller(Record):
    account: _AccountId


class _Member(Record):
    id: _AccountId
    state: str | None = None
    status: str | None = None  # what State replaces


def plans(document: Document) -> Iterator[Plan]:
    for path, raw in members(document, PLANS):
        yield validated(Plan, _without_nulls(raw), path)


def capacity_reservations(document: Document) -> Iterator[Odcr]:
    for path, raw in members(document, CAPACITY_RESERVATIONS):
        odcr = validated(Odcr, _without_nulls(raw), path)
        if odcr.available_instance_count > odcr.total_instance_count:
            raise InputError(f"{path}: AvailableInstanceCount is more than TotalInstanceCount")
        yield odcr


def caller(document: Document) -> str:
    return validated(_Caller, document, "").account


def owners(document: Document) -> set[str]:
    """The accounts that an instance listing names."""
    return {owner for _, reservation in members(document, "Reservations") if (owner := owner_of(reservation))}


def owner_of(reservation: Document) -> str | None:
    """An id that was blanked out, as in a shared export, still tells one account from another."""
    owner = str(reservation.get("OwnerId") or "").strip()
    return owner.zfill(12) if owner.isdecimal() else owner or None


def active_accounts(document: Document) -> Iterator[str]:
    for path, raw in members(document, ACCOUNTS):
        member = validated(_Member, raw, path)
        # An account that is about to close still runs instances, and is still billed.
        if (member.state or member.status) not in ("SUSPENDED", "CLOSED", "PENDING_ACTIVATION"):
            yield member.id


def rated_plan(document: Document) -> str:
    """The id of the plan that a page of rates belongs to."""
    plan_id = str(document.get("savingsPlanId") or "").strip()
    if not plan_id:
        raise InputError("rates with no savingsPlanId: export them with describe-savings-plan-rates")
    return plan_id


def rates(document: Document) -> Iterator[tuple[Product, float]]:
    """A page's rates for running instances. A plan can have 128,000, so no model is built for each."""
    for path, row in members(document, RATES):
        try:
            if (product := _product(row)) and (rate := _rate(row)):
                yield product, rate
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except KeyError as error:
            raise InputError(f"{path}: it has no {error.args[0]}") from None
        except (TypeError, AttributeError):
            raise InputError(f"{path}: not a rate as describe-savings-plan-rates writes one") from None


def _product(row: Document) -> Product | None:
    if row["productType"].strip() != "EC2":
        return None
    tenancy = _tenancy(row["usageType"].partition(":")[0])
    platform = tenancy and _platform(row["operation"])
    if not (tenancy and platform):
        return None
    properties = {each["name"]: each["value"] for each in row["properties"]}
    return Product(properties["region"].strip(), properties["instanceType"].strip(), platform, tenancy)


@lru_cache(maxsize=1024)
def _tenancy(usage: str) -> str | None:
    """None for hosts, and for empty reservations, whose rates repeat those of instances."""
    match = _USAGE.fullmatch(usage.strip())
    return _TENANCIES[match[1]] if match else None


@lru_cache(maxsize=1024)
def _platform(operation: str) -> str | None:
    operation = operation.strip()
    return priced_platform(operation) if operation and operation not in _BYOL else None


def _rate(row: Document) -> float:
    if (currency := row.get("currency") or "USD") != "USD":
        raise InputError(f"its currency is {currency!s:.20}, and only USD can be priced")
    try:
        rate = float(str(row["rate"]))
    except ValueError:
        rate = math.nan
    if not 0 <= rate <= MAX_DOLLARS:
        raise InputError(f"rate: {row['rate']!r:.40} is not an amount of dollars")
    return rate


def _without_nulls(record: Document) -> dict[str, Any]:
    return {name: value for name, value in record.items() if value not in (None, "")}
