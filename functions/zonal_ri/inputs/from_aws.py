"""Inputs whose accounts are read from live AWS."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Self

from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.not_seen import Kind, NotSeen, none_seen
from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.organization import Organization
from zonal_ri.catalog import download
from zonal_ri.errors import AwsError
from zonal_ri.inputs.counts import take_census
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.inputs.documents.folders import INSTANCES
from zonal_ri.inputs.interface import LISTING_OF, Inputs
from zonal_ri.inventory import live_organization
from zonal_ri.inventory.organization import Reading
from zonal_ri.ledger.client import Ledger


class AwsInputs(Inputs):
    where = "this account and Region"
    why_pools_age = "with no ledger the RIs are counted once, so a slot that is taken later will look free"

    def renewed(self) -> Self:
        """The account is named, because the instances that told it may have been moved away."""
        account = self.home if self._plans_have_accounts else self.options.account
        return replace(self, instance_ids=(), options=replace(self.options, account=account))

    def pools(self) -> Ledger | Sequence[Offering]:
        """With no ledger, they are counted from the same reading as the commitments."""
        if self.table or not self._plans_have_accounts:
            return super().pools()
        for account in self.reading.accounts:
            if account.id == self.home:
                return take_census(account, self.reading.now, self._warn, live=True).snapshot().offerings
        return ()

    @property
    def reading(self) -> Reading:
        if isinstance(self._answer, AwsError):
            raise self._answer
        return self._answer

    @cached_property
    def commitments(self) -> Commitments:
        if self.options.live_flag:
            return Commitments(self.organization, self.home, not_seen=self.not_seen)
        if not self._reads_own_by_default:
            return Commitments.none(none_seen("add --commitments or --organization"))
        try:
            return self._own_as_far_as_readable()
        except AwsError as error:
            return Commitments.none(none_seen(str(error), may_exist=True))

    @property
    def not_seen(self) -> tuple[NotSeen, ...]:
        caller, siblings = self.reading.caller, self.reading.left_out
        not_sharing = self.options.not_sharing
        if caller in not_sharing or (siblings.complete and not_sharing.issuperset(siblings.ids)):
            return ()
        remedy = f"add --organization, or --no-sharing {caller} if this account shares no discounts"
        return (NotSeen(Kind.OTHER_ACCOUNTS, siblings.failure or remedy, may_exist=True),)

    def bill_beyond_the_pools(self, *, search: bool) -> Organization | None:
        return self.organization if search or self.options.live_flag else None

    @property
    def _reads_own_by_default(self) -> bool:
        """Not if the plan is of whatever the files describe, and not of the AWS account at hand."""
        in_files = self.exports.has("Node") or self.exports.has("InstanceTypes")
        return self.options.own_by_default and bool(self.table or not in_files)

    @property
    def _plans_have_accounts(self) -> bool:
        is_read = bool(self.options.live_flag) or self._reads_own_by_default
        return is_read and isinstance(self._answer, Reading)

    @cached_property
    def _answer(self) -> Reading | AwsError:
        """A failure is kept too, so that no plan has its pools from one attempt and its bill from another."""
        options = self.options
        if self.exports.has(INSTANCES) and not options.live_flag:
            self._warn(["the files hold no commitments, so their instances are ignored and AWS is read"])
        now = datetime.now(UTC)
        try:
            reading = live_organization.read_accounts(
                self.region, organization=options.organization, role=options.role, now=now, progress=self.note
            )
        except AwsError as error:
            return error
        every_account = options.organization or options.role
        why_missing = "no such account is active" if every_account else "not the caller: add --organization"
        options.require_accounts_in(reading, why_missing)
        return reading

    def _own_as_far_as_readable(self) -> Commitments:
        """A missing right stops no plan, but puts in doubt whatever it would have shown."""
        doubts = []
        if unread := self.organization.unread:
            remedy = "; ".join(dict.fromkeys(omission.reason for omission in unread))
            doubts = [NotSeen(kind, remedy, may_exist=True) for kind in _missing_from(self.reading)]
        readable = replace(self.organization, unread=())
        return Commitments(readable, str(self.reading.caller), not_seen=(*doubts, *self.not_seen))

    def _price_list(self, organization: Organization) -> Exports:
        if self.exports.has("PriceList"):
            return self.exports
        running = {each.charged_as for account in organization.accounts for each in account.instances}
        running |= {reservation.key for reservation in organization.capacity_reservations}
        # A listing that is given is not downloaded, and a bill needs none of these.
        unwanted = Exports()
        unwanted.add("", {"InstanceTypes": [], "InstanceTypeOfferings": [], "SpotPriceHistory": []})
        found = download.complete(
            unwanted, self.region, datetime.now(UTC), self.note, running=set(filter(None, running))
        )
        self._warn(found.warnings)
        return found


def _missing_from(reading: Reading) -> list[Kind]:
    """The kinds that a faulty reading of one account may lack. An odd record could be of any kind."""
    failed = [
        kind
        for kind in (Kind.SAVINGS_PLANS, Kind.CAPACITY_RESERVATIONS)
        for account in reading.accounts
        if not account.has(LISTING_OF[kind])
    ]
    return failed or list(LISTING_OF)
