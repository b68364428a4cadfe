"""Inputs whose accounts are folders of exports."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from zonal_ri.accounting.census import Census
from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.not_seen import Kind, NotSeen
from zonal_ri.accounting.offerings import Offering, Snapshot
from zonal_ri.accounting.organization import UNNAMED, Organization
from zonal_ri.catalog import choosing
from zonal_ri.errors import InputError
from zonal_ri.inputs.counts import Counts, Listing, pool_types, take_census
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.inputs.documents.folders import INSTANCES, RIS
from zonal_ri.inputs.documents.regions import regions_in
from zonal_ri.inputs.interface import LISTING_OF, Inputs
from zonal_ri.inventory.commitment_records import ACCOUNTS
from zonal_ri.inventory.organization import Reading


class FileInputs(Inputs):
    """The files hold commitments. If they hold no RIs, the pools and the catalog may still come from AWS."""

    where = "the files"
    why_pools_age = "the RIs come from files, so a slot that has been taken since will look free"

    def counts_to_explain(self, listing: Listing) -> Counts:
        """Live EC2 is not asked about what the files describe."""
        can_be_counted = self._counts_by_account or self.exports.has(RIS)
        return super().counts_to_explain(listing) if can_be_counted else Counts(censuses=())

    def catalog_files(self) -> Exports:
        if not self.folders.has_several_accounts:
            return super().catalog_files()
        home = self.folders.of_account(self.home, self.region)
        regions = {home.region} if home.region else regions_in(home, [INSTANCES])
        choosing.require_region(self.exports, regions, f"account {home.id} is")
        others = [account.documents for account in self.folders.accounts if account.id != home.id]
        return choosing.for_account(home.documents, self.folders.loose, others, home.region)

    @cached_property
    def reading(self) -> Reading:
        reading = Reading(*self.folders.for_bill(), self.now)
        self._warn(self.folders.warnings())
        self.options.require_accounts_in(reading, self._no_such_account())
        return reading

    @cached_property
    def commitments(self) -> Commitments:
        if not self.folders.has_other_commitments:
            return Commitments.none(self.not_seen)
        return Commitments(self.organization, self.home, not_seen=self.not_seen)

    @property
    def not_seen(self) -> tuple[NotSeen, ...]:
        """An empty listing shows that the user has looked. A plan can be in any account's folder."""
        kinds = [kind for kind, listing in LISTING_OF.items() if not self.exports.has(listing)]
        keeps_to_itself = self.folders.only_id in self.options.not_sharing
        if not (self.exports.has(ACCOUNTS) or self.folders.has_several_accounts or keeps_to_itself):
            kinds.append(Kind.OTHER_ACCOUNTS)
        return tuple(NotSeen(kind, "add their exports, as docs/bill.md shows") for kind in kinds)

    def bill_beyond_the_pools(self, *, search: bool) -> Organization | None:
        return self.organization if self.folders.has_other_commitments else None

    @cached_property
    def home(self) -> str:
        if self.folders.has_several_accounts:
            return super().home
        only = self.folders.only_id or UNNAMED
        if self.options.account not in (None, only):
            raise InputError(f"--account {self.options.account}: {self._no_such_account()}")
        return only

    @property
    def _counts_by_account(self) -> bool:
        return self.folders.has_several_accounts

    def _no_such_account(self) -> str:
        if not (ids := sorted(self.folders.ids)):
            return "the files name no account: add the output of aws sts get-caller-identity"
        return f"the files hold no such account, but do hold {', '.join(ids[:3])}"


class OfflineInputs(FileInputs):
    """The files hold RIs too. They are then the only source, and nothing is read from AWS."""

    def clock(self) -> datetime:
        return self.now

    def snapshot(self) -> Snapshot:
        return self._census(pool_types).snapshot()

    def pools(self) -> Sequence[Offering]:
        return self.snapshot().offerings

    def _census(self, listing: Listing) -> Census:
        home = self.home  # which also refuses a wrong --account
        files = self.folders.of_account(home, self.region) if self._counts_by_account else self.exports
        return take_census(files, self.now, self._warn)

    def _own_account(self) -> str | None:
        return self.folders.only_id

    def _completed(self, found: Exports, *, prices: bool) -> Exports:
        return found

    def _require_region_of_pools(self) -> None:
        regions = regions_in(self.exports, [RIS]) or self.folders.regions
        choosing.require_region(self.exports, regions, "the RIs are")
