"""Where a command's facts come from: files, live EC2 or the ledger."""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from zonal_ri import aws
from zonal_ri.accounting.census import Census
from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.offerings import Offering, Snapshot
from zonal_ri.accounting.organization import Organization
from zonal_ri.accounting.pools import PoolKey, region_of
from zonal_ri.accounting.reserved import judge, pools_of
from zonal_ri.catalog import choosing, download
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.errors import InputError, ZonalRiError
from zonal_ri.inputs.documents import exports
from zonal_ri.inputs.documents.regions import regions_in
from zonal_ri.inventory.ec2 import Ec2
from zonal_ri.inventory.listings import Listings
from zonal_ri.kube.manifests import Manifests
from zonal_ri.ledger.client import Ledger
from zonal_ri.organizations import NO_OPTIONS, CommitmentOptions, Organizations
from zonal_ri.settings import read_settings

# Chooses which instances to read from live EC2, given the pools.
Listing = Callable[[Ec2, Collection[PoolKey]], dict[str, Instance]]

_MOST_INSTANCE_WARNINGS = 10


def pool_types(ec2: Ec2, keys: Collection[PoolKey]) -> dict[str, Instance]:
    """Every instance of a type for which there is a pool."""
    return ec2.listing({key.instance_type for key in keys})


class Sources:
    """`note` is given each line of progress, and each warning."""

    def __init__(
        self,
        files: Sequence[str],
        *,
        table: str | None,
        region: str | None,
        now: datetime,
        note: Callable[[str], None],
        commitments: CommitmentOptions = NO_OPTIONS,
    ) -> None:
        self.table = table
        self.region = region
        self.now = now  # the clock for files
        self._note = note
        self.exports = exports.load(files)
        self._warn(self.exports.warnings)
        # When the files hold RIs, they are the only source, and nothing is read from AWS.
        self.offline = self.exports.has("ReservedInstances")
        self.organizations = Organizations(self.exports, commitments, region=region, now=now, note=note)

    @cached_property
    def has_other_commitments(self) -> bool:
        """Whether a plan must be priced by `organization`, since the pools alone do not tell the bill."""
        return self.organizations.reads_accounts or self.organizations.folders.has_other_commitments

    def organization(self) -> Organization:
        """With its prices. From the files if they hold commitments, and else from AWS, afresh each time."""
        return self.organizations.organization(self.organizations.read())

    def commitments(self, instance_ids: Collection[str] = ()) -> Commitments:
        """The ids tell which account a cluster is in. So ask for this before the pools or the catalog."""
        return self.organizations.commitments(instance_ids)

    def own_account(self) -> str | None:
        """The id of the only account that is read. It is a label, so a failure to learn it stops nothing."""
        if self.offline:
            return self.organizations.folders.only_id
        with suppress(ZonalRiError), aws.calling("sts:GetCallerIdentity"):
            return str(aws.client("sts", aws.IMPATIENT, region=self.region).get_caller_identity()["Account"])
        return None

    @cached_property
    def ledger(self) -> Ledger:
        if not self.table:
            raise InputError("no ledger table: pass --table, or set ZONAL_RI_TABLE")
        return Ledger(self.table, client=self._dynamodb)

    def snapshot(self) -> Snapshot:
        return self.census().snapshot() if self.offline else self.ledger.snapshot()

    def pools(self) -> Ledger | Sequence[Offering]:
        """The pools that a plan may fill. If there are none in the files and no table, there are no RIs."""
        if self.offline:
            return self.snapshot().offerings
        reading = self.organizations.last
        if not self.table and reading and reading.live:
            home = [account for account in reading.accounts if account.id == self.organizations.home(())]
            return self.census_of(home[0], reading.now, live=True).snapshot().offerings if home else ()
        if not self.table:
            self._warn(["no ledger table and no RIs in the files, so it is assumed that there are no RIs"])
            return ()
        return self.ledger

    @cached_property
    def manifests(self) -> Manifests:
        return Manifests.from_exports(self.exports)

    def catalog(self, *, prices: bool = True) -> Catalog:
        """From the files if they hold RIs or instance types, and else from AWS."""
        found = self.catalog_files()
        if not (self.offline or found.has("InstanceTypes")):
            found = download.complete(found, self.region, datetime.now(UTC), self._note, prices=prices)
        choosing.require_region(found, regions_in(found, ["AvailabilityZones"]), "the zones are")
        return Catalog.from_exports(found)

    def census(self, listing: Listing = pool_types) -> Census:
        """From the files if they hold RIs, and else from live EC2, where `listing` picks the instances."""
        if self.offline:
            return self.census_of(self._home_files(), self.now)
        return self.census_of(self._live_ec2(), datetime.now(UTC), listing)

    def census_of(
        self, source: Ec2 | Listings, now: datetime, listing: Listing = pool_types, *, live: bool = False
    ) -> Census:
        """Of one account. `live` says that the listings are AWS's own answers, which lack nothing."""
        settings = read_settings(os.environ)
        ris = source.reserved_instances()
        modifications = source.modifications()
        zone_ids = source.zone_ids()
        verdicts = judge(ris, modifications, zone_ids, now=now, until=now, lag=settings.lag)
        keys = {verdict.key for verdict in verdicts if verdict.key}
        if isinstance(source, Ec2):
            instances = list(listing(source, keys).values())
        elif keys and not (live or source.has("Reservations")):
            raise InputError(
                f"{source.first_file('ReservedInstances')}: RIs but no instance listing, so every slot "
                "would look free: add the output of aws ec2 describe-instances --include-managed-resources"
            )
        else:
            instances = source.instances()
        pools = pools_of(verdicts, zone_ids)
        census = Census(
            verdicts=verdicts, pools=pools, instances=instances, now=now, max_age=settings.max_age
        )
        self._warn(_census_warnings(census))
        return census

    def _home_files(self) -> Listings:
        home = self.organizations.home(())
        folders = self.organizations.folders
        return folders.of_account(home, self.region) if folders.has_several_accounts else self.exports

    def catalog_files(self) -> exports.Exports:
        folders = self.organizations.folders
        if self.organizations.in_files and folders.has_several_accounts:
            home = folders.of_account(self.organizations.home(()), self.region)
            regions = {home.region} if home.region else regions_in(home, ["Reservations"])
            choosing.require_region(self.exports, regions, f"account {home.id} is")
            others = [account.documents for account in folders.accounts if account.id != home.id]
            return choosing.for_account(home.documents, folders.loose, others, home.region)
        if self.offline:
            regions = regions_in(self.exports, ["ReservedInstances"]) or folders.regions
            choosing.require_region(self.exports, regions, "the RIs are")
        elif self.table and any(map(self.exports.has, choosing.KINDS)):
            choosing.require_region(self.exports, [self._dynamodb.meta.region_name], "the ledger is")
        region = self.region if self.region in folders.regions else None
        return choosing.for_account(self.exports.documents, {}, [], region)

    @cached_property
    def _dynamodb(self) -> Any:
        return aws.client("dynamodb", aws.IMPATIENT, region=self.region)

    def _warn(self, lines: Sequence[str]) -> None:
        for line in dict.fromkeys(lines):
            self._note(f"warning: {line}")

    def _live_ec2(self) -> Ec2:
        client = aws.client("ec2", aws.PATIENT, region=self.region)
        if self.exports.has("Reservations"):
            self._warn(["the files hold no RIs, so their instances are ignored and live EC2 is read"])
        return Ec2(client)


def _census_warnings(census: Census) -> list[str]:
    """Signs that the count may show slots as free that are not."""
    warnings = [
        f"{instance.id} is in no pool: {instance.why_no_slot()}"
        for instance in census.unknown_platforms()[:_MOST_INSTANCE_WARNINGS]
    ]
    if census.instances:
        instance_regions = {region_of(instance.zone) for instance in census.instances}
        pool_regions = {region_of(key.zone) for key in census.pools}
        for region in sorted(pool_regions - instance_regions):
            warnings.append(f"no listed instance is in {region}: is the listing from another Region?")
    return warnings
