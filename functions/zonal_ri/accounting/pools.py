"""A pool, and what its RIs say about it."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from string import ascii_lowercase
from typing import NamedTuple

from zonal_ri.accounting.platforms import PLATFORMS

TENANCIES = ("default", "dedicated")
POOL_ID = re.compile(rf"[a-z0-9-]{{1,64}}/[a-z0-9.-]{{1,64}}/[a-z0-9-]{{1,64}}/({'|'.join(TENANCIES)})")

ON_DEMAND, SPOT = "on-demand", "spot"
RESERVED = "reserved"  # Karpenter's capacity type for a Capacity Reservation, and never for an RI

# RIs that were bought together end minutes or hours apart, and count as ending together.
EXPIRY_WINDOW = timedelta(hours=24)


@lru_cache(maxsize=4096)
def region_of(zone: str) -> str:
    """Of a Local Zone too, such as us-west-2-lax-1a."""
    return re.sub(r"(-[0-9]+)[a-z-].*", r"\1", zone)


@lru_cache(maxsize=4096)
def location_of(zone: str) -> str:
    """The code under which AWS lists a zone's prices. For an Availability Zone, that is its Region.

    A Local Zone has its own, such as us-west-2-lax-1. So does a Wavelength Zone: us-east-1-wl1-bos1.
    """
    if not is_local(zone):
        return region_of(zone)
    return re.sub(r"-wlz-(?=[0-9]+$)", "", zone).rstrip(ascii_lowercase)


@lru_cache(maxsize=4096)
def is_local(zone_or_location: str) -> bool:
    """Whether it is a Local Zone or a Wavelength Zone."""
    return zone_or_location.startswith(f"{region_of(zone_or_location)}-")


@lru_cache
def _slug(platform: str) -> str:
    return re.sub(r"\W+", "-", platform.lower())


class PoolKey(NamedTuple):
    """The four things on which an instance must match an RI exactly."""

    zone: str
    instance_type: str
    platform: str
    tenancy: str

    @property
    def id(self) -> str:
        """Safe to type in a shell, and the same however often the RIs are replaced."""
        return f"{self.zone}/{self.instance_type}/{_slug(self.platform)}/{self.tenancy}"


def key_of(pool_id: str) -> PoolKey | None:
    if not POOL_ID.fullmatch(pool_id):
        return None
    zone, instance_type, _, tenancy = pool_id.split("/")
    candidates = (PoolKey(zone, instance_type, platform, tenancy) for platform in PLATFORMS)
    return next((key for key in candidates if key.id == pool_id), None)


@dataclass(frozen=True)
class Pool:
    """The RI facts. With nothing reserved or withheld, the pool is retired."""

    key: PoolKey
    zone_id: str | None = None
    reserved: int = 0
    withheld: int = 0
    next_expiry: datetime | None = None
    expiring: int | None = None  # the slots that end within EXPIRY_WINDOW of `next_expiry`
    slot_cost: float | None = None

    @property
    def retired(self) -> bool:
        return not (self.reserved or self.withheld)
