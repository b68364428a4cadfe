"""Everything that bears on one bill: each account's instances, and the commitments that are in force."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from zonal_ri.accounting.explain import Omission
from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.pools import PoolKey, location_of, region_of
from zonal_ri.accounting.reserved import ReservedInstance

# The id of the only account, when nothing names it.
UNNAMED = ""


class Product(NamedTuple):
    """What an On-Demand price or a Savings Plan's rate is quoted for."""

    location: str  # a Region, or a Local or Wavelength Zone, which has prices of its own
    instance_type: str
    platform: str  # as an RI names it, if any can cover it
    tenancy: str

    @classmethod
    def of(cls, key: PoolKey) -> "Product":
        return cls(location_of(key.zone), key.instance_type, key.platform, key.tenancy)

    @property
    def region(self) -> str:
        return region_of(self.location)

    @property
    def family(self) -> str:
        return self.instance_type.partition(".")[0]

    @property
    def scope(self) -> tuple[str, str]:
        """What a size-flexible RI or an EC2 Instance plan is bought for."""
        return self.region, self.family

    def __str__(self) -> str:
        dedicated = ", dedicated" if self.tenancy == "dedicated" else ""
        return f"{self.instance_type} ({self.platform}{dedicated}) in {self.location}"


@dataclass(frozen=True, kw_only=True)
class Account:
    """One account in one Region."""

    id: str
    region: str
    instances: Sequence[Instance] = ()  # in any state
    ris: Sequence[ReservedInstance] = ()  # those whose discount applies now. A zonal one has its zone's name


@dataclass(frozen=True, kw_only=True)
class SavingsPlan:
    id: str
    account: str
    commitment: float  # USD an hour, at the plan's own rates
    rates: Mapping[Product, float]  # USD an hour
    # An EC2 Instance plan has both, and a Compute plan neither.
    region: str | None = None
    family: str | None = None
    end: datetime | None = None
    # Whether a product with no rate may be covered all the same. An export can lack a page unnoticed.
    may_lack_rates: bool = False


@dataclass(frozen=True, kw_only=True)
class CapacityReservation:
    id: str
    account: str  # the one that pays for its empty slots
    key: PoolKey
    total: int
    empty: int


@dataclass(frozen=True)
class UnreadInAccount(Omission):
    """An account that could not be read, or a record of its own."""

    account: str


@dataclass(frozen=True, kw_only=True)
class Organization:
    accounts: Sequence[Account]
    plans: Sequence[SavingsPlan] = ()  # each once, since a plan belongs to no Region
    capacity_reservations: Sequence[CapacityReservation] = ()  # each once, though several accounts list it
    prices: Mapping[Product, float] = field(default_factory=dict)  # On-Demand, in USD an hour
    not_sharing: frozenset[str] = frozenset()  # the accounts that keep their discounts, and get no others
    # The part of the Compute plans' commitment that unseen usage takes. None means anything up to all of it.
    compute_plans_elsewhere: float | None = None
    unread: Sequence[Omission] = ()  # accounts or records that could not be read
    not_in_force: Sequence[Omission] = ()  # commitments that were read, and take no part in the bill

    @property
    def next_expiry(self) -> datetime | None:
        """Of any RI or plan."""
        ends = [ri.end for account in self.accounts for ri in account.ris]
        return min(filter(None, [*ends, *(plan.end for plan in self.plans)]), default=None)

    def lasting_beyond(self, time: datetime) -> "Organization":
        """Without the RIs and plans that have ended by then."""

        def lasts(commitment: ReservedInstance | SavingsPlan) -> bool:
            return commitment.end is None or commitment.end > time

        accounts = [replace(account, ris=list(filter(lasts, account.ris))) for account in self.accounts]
        return replace(self, accounts=accounts, plans=list(filter(lasts, self.plans)))

    def shares(self, account: str, other: str) -> bool:
        """Whether the discounts of one can reach the usage of the other."""
        return account == other or self.not_sharing.isdisjoint({account, other})

    def unread_for(self, account: str) -> list[Omission]:
        """What was not read, and could change this account's bill or use its commitments."""
        return [
            each
            for each in self.unread
            if not isinstance(each, UnreadInAccount) or self.shares(account, each.account)
        ]
