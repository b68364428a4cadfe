"""What a command asks for, wherever it comes from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, ClassVar, Self

from zonal_ri import aws
from zonal_ri.accounting.census import Census
from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.not_seen import Kind, NotSeen
from zonal_ri.accounting.offerings import Offering, Snapshot
from zonal_ri.accounting.organization import Organization
from zonal_ri.catalog import choosing, download
from zonal_ri.catalog.catalog import Catalog, on_demand_prices
from zonal_ri.errors import InputError, ZonalRiError
from zonal_ri.inputs.counts import Counts, Listing, count_accounts, pool_types, take_census
from zonal_ri.inputs.documents import home
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.inputs.documents.folders import INSTANCES, RIS, Folders
from zonal_ri.inputs.documents.regions import regions_in
from zonal_ri.inputs.options import CommitmentOptions
from zonal_ri.inventory.commitment_records import CAPACITY_RESERVATIONS, PLANS
from zonal_ri.inventory.ec2 import Ec2
from zonal_ri.inventory.organization import Reading
from zonal_ri.kube.manifests import Manifests
from zonal_ri.ledger.client import Ledger

LISTING_OF = {
    Kind.SAVINGS_PLANS: PLANS,
    Kind.REGIONAL_RIS: RIS,
    Kind.CAPACITY_RESERVATIONS: CAPACITY_RESERVATIONS,
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Inputs(ABC):
    """The accounts are read at most once, so the pools, the catalog and the bill agree in any order.

    A subclass reads the accounts. By default the pools are the ledger's and the count is EC2's.
    """

    where: ClassVar[str]  # for a message that something was not found there
    why_pools_age: ClassVar[str]  # for a warning, when pools that are not the ledger's are used for long

    exports: Exports
    folders: Folders
    options: CommitmentOptions
    table: str | None  # None unless the pools come from the ledger
    region: str | None
    now: datetime  # the clock for files
    note: Callable[[str], None]  # is given each line of progress, and each warning
    instance_ids: Collection[str] = ()

    def for_cluster(self, instance_ids: Collection[str]) -> Self:
        """For the account in which a live cluster's instances run."""
        return replace(self, instance_ids=instance_ids)

    def renewed(self) -> Self:
        """For the same account, with its commitments read again if they can have changed."""
        return self

    def clock(self) -> datetime:
        return datetime.now(UTC)

    @cached_property
    def manifests(self) -> Manifests:
        return Manifests.from_exports(self.exports)

    # The pools

    @cached_property
    def ledger(self) -> Ledger:
        if not self.table:
            raise InputError("no ledger table: pass --table, or set ZONAL_RI_TABLE")
        return Ledger(self.table, client=self._dynamodb)

    def snapshot(self) -> Snapshot:
        return self.ledger.snapshot()

    def pools(self) -> Ledger | Sequence[Offering]:
        """The pools that a plan may fill."""
        if self.table:
            return self.ledger
        self._warn(["no ledger table and no RIs in the files, so it is assumed that there are no RIs"])
        return ()

    # The counts

    def counts(self) -> Counts:
        if self._counts_by_account:
            return count_accounts(self.reading, self.options, self._warn)
        census = self._census(pool_types)
        return Counts(censuses=[(self._own_account(), census)])

    def counts_to_explain(self, listing: Listing) -> Counts:
        """A lone account goes unnamed, and `listing` picks its instances."""
        return self.counts() if self._counts_by_account else Counts(censuses=[(None, self._census(listing))])

    @property
    def _counts_by_account(self) -> bool:
        """Whether there may be more to count than one account's own Zonal RIs."""
        return bool(self.options.live_flag)

    def _census(self, listing: Listing) -> Census:
        ec2 = Ec2(aws.client("ec2", aws.PATIENT, region=self.region))
        if self.exports.has(INSTANCES):
            self._warn(["the files hold no RIs, so their instances are ignored and live EC2 is read"])
        return take_census(ec2, datetime.now(UTC), self._warn, listing)

    def _own_account(self) -> str | None:
        """It is only a label, so a failure to learn it stops nothing."""
        with suppress(ZonalRiError), aws.calling("sts:GetCallerIdentity"):
            return str(aws.client("sts", aws.IMPATIENT, region=self.region).get_caller_identity()["Account"])
        return None

    # The catalog

    def catalog(self, *, prices: bool = True) -> Catalog:
        found = self._completed(self.catalog_files(), prices=prices)
        choosing.require_region(found, regions_in(found, ["AvailabilityZones"]), "the zones are")
        return Catalog.from_exports(found)

    def catalog_files(self) -> Exports:
        self._require_region_of_pools()
        region = self.region if self.region in self.folders.regions else None
        return choosing.for_account(self.exports.documents, {}, [], region)

    def _completed(self, found: Exports, *, prices: bool) -> Exports:
        if found.has("InstanceTypes"):
            return found
        return download.complete(found, self.region, datetime.now(UTC), self.note, prices=prices)

    def _require_region_of_pools(self) -> None:
        if self.table and any(map(self.exports.has, choosing.KINDS)):
            choosing.require_region(self.exports, [self._dynamodb.meta.region_name], "the ledger is")

    # The commitments

    @property
    @abstractmethod
    def reading(self) -> Reading: ...

    @property
    @abstractmethod
    def commitments(self) -> Commitments:
        """What a plan is priced by."""

    @property
    @abstractmethod
    def not_seen(self) -> tuple[NotSeen, ...]:
        """The kinds that `organization` lacks because nobody tried to read them."""

    @abstractmethod
    def bill_beyond_the_pools(self, *, search: bool) -> Organization | None:
        """None if only Zonal RIs are known. With `search`, AWS is asked though no flag says so."""

    @cached_property
    def organization(self) -> Organization:
        """With its prices."""
        found = self.options.organization_in(self.reading)
        elsewhere = self.options.compute_plans_elsewhere
        committed = sum(plan.commitment for plan in found.plans if plan.family is None)
        if elsewhere and elsewhere > round(committed, 8) and not found.unread:
            self._warn([f"--compute-plans-elsewhere is above the ${committed:g} an hour of Compute plans"])
        regions = {account.region for account in found.accounts if account.region}
        choosing.require_region(self.exports, regions, "the accounts are")
        prices, warnings = on_demand_prices(self._price_list(found), regions)
        self._warn(warnings)
        return replace(found, prices=prices, compute_plans_elsewhere=elsewhere)

    @cached_property
    def home(self) -> str:
        """The account that plans are for."""
        accounts = self.reading.accounts
        hosts = home.hosts_of(accounts, {*self.instance_ids, *home.node_instance_ids(self.exports)})
        if named := self.options.account:
            if hosts and named not in hosts:
                self._warn([f"the nodes run in account {hosts[0]}, not in {named}"])
            return named
        if len(hosts) > 1:
            raise InputError(f"the nodes run in both {hosts[0]} and {hosts[1]}: choose one with --account")
        return hosts[0] if hosts else self.reading.caller or home.likeliest(accounts, self.note)

    def _price_list(self, organization: Organization) -> Exports:
        return self.exports

    @cached_property
    def _dynamodb(self) -> Any:
        return aws.client("dynamodb", aws.IMPATIENT, region=self.region)

    def _warn(self, lines: Iterable[str]) -> None:
        for line in dict.fromkeys(lines):
            self.note(f"warning: {line}")
