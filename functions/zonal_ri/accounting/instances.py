"""Whether an instance fills a slot."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from zonal_ri.accounting.owners import Owner
from zonal_ri.accounting.platforms import priced_platform
from zonal_ri.accounting.pools import TENANCIES, PoolKey

# No slash: EC2 refuses one in a tag key when instance metadata serves tags.
CLAIM_TAG = "zonal-ri:claim"

# In place of a field that EC2's record lacks.
UNKNOWN = "unknown"

STARTED = frozenset({"pending", "running"})
ENDED = frozenset({"shutting-down", "terminated"})

# Both name what does not count, so that a value EC2 adds later can only under-offer.
_NOT_BILLED = ENDED | {"stopping", "stopped"}
_NOT_ON_DEMAND = {"spot": "Spot", "scheduled": "Scheduled", "capacity-block": "Capacity Block"}


@dataclass(frozen=True, kw_only=True, slots=True)
class Instance:
    id: str
    zone: str
    instance_type: str
    tenancy: str
    platform: str | None
    billed_as: str
    state: str
    hibernating: bool
    lifecycle: str | None
    launched_at: datetime
    token: str | None
    cluster: str | None
    nodepool: str | None
    capacity_reservation: str | None
    owner: Owner | None = None
    tags: Mapping[str, str] = field(default_factory=dict, compare=False)  # those that its reader kept
    auto_mode: bool = False  # EKS Auto Mode manages it, for a fee
    problem: str | None = None  # what is wrong with EC2's record of it

    @property
    def located(self) -> bool:
        """Whether its record names both its zone and its type."""
        return UNKNOWN not in (self.zone, self.instance_type)

    @property
    def pool(self) -> PoolKey | None:
        """The pool that it fills whenever it runs, if the account has such RIs."""
        if self.platform is None or not self.on_demand or self.tenancy not in TENANCIES:
            return None
        return PoolKey(self.zone, self.instance_type, self.platform, self.tenancy)

    @property
    def charged_as(self) -> PoolKey | None:
        """What it is charged On-Demand for now, even if no RI could cover its platform.

        On a Dedicated Host, the host is charged and its instances are not.
        """
        if not (self.billed and self.on_demand and self.tenancy in TENANCIES):
            return None
        platform = self.platform or priced_platform(self.billed_as)
        return PoolKey(self.zone, self.instance_type, platform, self.tenancy)

    @property
    def on_demand(self) -> bool:
        return self.lifecycle not in _NOT_ON_DEMAND

    @property
    def billed(self) -> bool:
        return self.state not in _NOT_BILLED or (self.state == "stopping" and self.hibernating)

    def fills(self, key: PoolKey) -> bool:
        """A record that lacks its zone or type is taken to match, so that it never frees a slot."""
        return (
            self.billed
            and self.on_demand
            and self.zone in (key.zone, UNKNOWN)
            and self.instance_type in (key.instance_type, UNKNOWN)
            and (self.platform, self.tenancy) == (key.platform, key.tenancy)
        )

    def why_no_slot(self) -> str | None:
        """Why it fills no slot whatever RIs the account owns, or None."""
        if not self.on_demand:
            return f"it is a {_NOT_ON_DEMAND[str(self.lifecycle)]} instance, and RIs cover only On-Demand"
        if self.tenancy not in TENANCIES:
            return f"its tenancy is {self.tenancy}, which no RI covers"
        if self.platform is None:
            return f"no RI platform is known for its billing code, {self.billed_as}"
        if not self.billed:
            return f"it is {self.state}"
        return None
