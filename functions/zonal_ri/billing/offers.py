"""The RIs that are held, and what each would cost to buy again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

from zonal_ri import aws
from zonal_ri.accounting.platforms import ri_platform
from zonal_ri.accounting.pools import PoolKey, region_of
from zonal_ri.errors import AwsError
from zonal_ri.inventory.records import RiRecord, members
from zonal_ri.inventory.validation import Document, salvaged

LISTING = "ReservedInstancesOfferings"
_YEAR = timedelta(days=365)
_LARGEST_PAGE = 100


@dataclass(frozen=True, kw_only=True)
class Holding:
    """One Zonal RI. What its source does not say is None."""

    id: str | None
    account: str | None
    key: PoolKey
    count: int
    slot_cost: float | None
    end: datetime | None = None
    term: timedelta | None = None
    offering_class: str | None = None
    payment: str | None = None

    @property
    def years(self) -> int:
        """A modification's target has only what was left of its source's term."""
        return 3 if self.term and self.term > _YEAR + timedelta(days=2) else 1


class Offer(NamedTuple):
    id: str | None
    key: PoolKey  # a regional one's zone is empty
    slot_cost: float
    years: int
    offering_class: str | None
    payment: str | None


# What EC2 sells for a pool. An empty list means that it sells nothing, and None that it was not asked.
Offers = Callable[[PoolKey], Sequence[Offer] | None]


class _Offering(RiRecord):
    reserved_instances_offering_id: str | None = None
    marketplace: bool | None = None


def offers_in(page: Document) -> Iterator[Offer]:
    """Another customer's RI on the Marketplace may be gone tomorrow, so it is left out."""
    for _, raw in members(page, LISTING):
        record, _ = salvaged(_Offering, raw)
        cost = record.slot_cost()
        if cost and record.duration and record.instance_type and not record.marketplace:
            zone = record.availability_zone or ""
            platform = ri_platform(record.product_description or "")
            key = PoolKey(zone, record.instance_type, platform, record.instance_tenancy or "default")
            years = max(1, round(timedelta(seconds=record.duration) / _YEAR))
            offer_id = record.reserved_instances_offering_id
            yield Offer(offer_id, key, cost, years, record.offering_class, record.offering_type)


def listed(offers: Sequence[Offer]) -> Offers:
    """An export may have been filtered, so a type that it lacks is not known to be off sale."""
    return lambda key: [each for each in offers if each.key in (key, key._replace(zone=""))] or None


def asked_of_ec2(note: Callable[[str], None]) -> Offers:
    @cache
    def offers(key: PoolKey) -> Sequence[Offer] | None:
        try:
            client = aws.client("ec2", aws.PERSISTENT, region=region_of(key.zone))
            with aws.calling("ec2:DescribeReservedInstancesOfferings"):
                pages = client.get_paginator("describe_reserved_instances_offerings").paginate(
                    InstanceType=key.instance_type,
                    AvailabilityZone=key.zone,
                    InstanceTenancy=key.tenancy,
                    IncludeMarketplace=False,
                    PaginationConfig={"PageSize": _LARGEST_PAGE},
                )
                return [offer for page in pages for offer in offers_in(page) if offer.key == key]
        except AwsError as error:
            note(f"warning: today's RI prices were not read for {key.id}, so its own is used: {error}")
            return None

    return offers


def most_like(holding: Holding, offers: Sequence[Offer]) -> Offer:
    def distance(offer: Offer) -> tuple[object, ...]:
        return (
            offer.years != holding.years,
            offer.years,
            offer.offering_class != (holding.offering_class or "standard"),
            offer.payment != (holding.payment or "No Upfront"),
            offer.key != holding.key,
            offer.slot_cost,
        )

    return min(offers, key=distance)
