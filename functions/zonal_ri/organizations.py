"""Where the Organization comes from, folders of exports or live AWS, and which account in it is home."""

import logging
import math
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property

from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.explain import Omission
from zonal_ri.accounting.not_seen import Kind, NotSeen, none_seen
from zonal_ri.accounting.organization import UNNAMED, Organization, Product
from zonal_ri.catalog import choosing, download
from zonal_ri.catalog.catalog import on_demand_prices
from zonal_ri.errors import AwsError, InputError
from zonal_ri.inputs.documents import home
from zonal_ri.inputs.documents.exports import Exports, load
from zonal_ri.inputs.documents.folders import INSTANCES, RIS, Folders
from zonal_ri.inventory import live_organization
from zonal_ri.inventory.commitment_records import ACCOUNTS, CAPACITY_RESERVATIONS, PLANS, RATES
from zonal_ri.inventory.live_access import Siblings
from zonal_ri.inventory.organization import AccountDocuments, assemble
from zonal_ri.settings import read_settings

_log = logging.getLogger("zonal_ri")


@dataclass(frozen=True, kw_only=True)
class CommitmentOptions:
    organization: bool = False  # read every account live
    role: str | None = None
    own: bool = False  # read the caller's account live
    not_sharing: frozenset[str] = frozenset()
    compute_plans_elsewhere: float | None = None
    account: str | None = None
    own_by_default: bool = False  # read it with no flag too, and go on without what cannot be read

    def __post_init__(self) -> None:
        if not 0 <= (self.compute_plans_elsewhere or 0) < math.inf:
            raise InputError("--compute-plans-elsewhere must be 0 or more, in USD an hour")

    @property
    def live_flag(self) -> str | None:
        """The flag that asks for live reading, if any does."""
        if self.organization:
            return "--organization"
        if self.role is not None:
            return "--role"
        return "--commitments" if self.own else None


NO_OPTIONS = CommitmentOptions()
_NO_SIBLINGS = Siblings()
_LISTING_OF = {
    Kind.SAVINGS_PLANS: PLANS,
    Kind.REGIONAL_RIS: RIS,
    Kind.CAPACITY_RESERVATIONS: CAPACITY_RESERVATIONS,
}
_ADD_EXPORTS = "add their exports, as docs/bill.md shows"


@dataclass(frozen=True)
class Reading:
    """Each account's records at one time."""

    accounts: Sequence[AccountDocuments]
    unread: Sequence[Omission]
    now: datetime
    caller: str | None = None  # None for files
    left_out: Siblings = _NO_SIBLINGS

    @property
    def live(self) -> bool:
        return self.caller is not None

    def names(self, account: str) -> bool:
        is_read = account in self.left_out.ids or any(each.id == account for each in self.accounts)
        return is_read or any(account in omission.name for omission in self.unread)


class Organizations:
    """Reads the Organization, as often as it is asked."""

    def __init__(
        self,
        exports: Exports,
        options: CommitmentOptions,
        *,
        region: str | None,
        now: datetime,
        note: Callable[[str], None],
    ) -> None:
        self.options = options
        self.folders = Folders(exports)
        self._exports = exports
        self._region = region
        self._now = now
        self._note = note
        self.last: Reading | None = None
        self._home: str | None = None
        if options.live_flag and (file := self.folders.first_file_of_bill):
            raise InputError(
                f"{options.live_flag} reads from AWS, but {file} is an export of the same facts: "
                "leave one of them out"
            )

    @property
    def in_files(self) -> bool:
        return self.folders.first_file_of_bill is not None

    @property
    def reads_accounts(self) -> bool:
        """Whether there may be more to count than one account's own Zonal RIs."""
        return bool(self.options.live_flag) or (self.in_files and self.folders.has_several_accounts)

    def latest(self) -> Reading:
        return self.last or self.read()

    def read(self) -> Reading:
        """From the files if they hold commitments, and else from AWS, afresh each time."""
        reading = self._files if self.in_files else self._read_live()
        named = {"--no-sharing": self.options.not_sharing, "--account": {self.options.account} - {None}}
        for flag, accounts in named.items():
            for account in sorted(map(str, accounts)):
                if not reading.names(account):
                    raise InputError(f"{flag} {account}: {self._no_such_account()}")
        self.last = reading
        return reading

    def commitments(self, instance_ids: Collection[str] = ()) -> Commitments:
        """What a plan is priced by. The ids are of a cluster's nodes, and tell which account it is in."""
        if self.in_files and not self.folders.has_other_commitments:
            return Commitments.none(self._not_in_files())
        if self.in_files or self.options.live_flag:
            reading = self.read()
            return Commitments(
                self.organization(reading), self.home(instance_ids), not_seen=self.not_seen(reading)
            )
        if not self.options.own_by_default:
            return Commitments.none(none_seen("add --commitments or --organization"))
        try:
            return self._own_as_far_as_readable()
        except AwsError as error:
            return Commitments.none(none_seen(str(error), may_exist=True))

    def not_seen(self, reading: Reading) -> tuple[NotSeen, ...]:
        """The kinds that nobody tried to read. What was tried and failed is in `reading.unread`."""
        if not reading.live:
            return self._not_in_files()
        siblings = reading.left_out
        not_sharing = self.options.not_sharing
        if reading.caller in not_sharing or (siblings.complete and not_sharing.issuperset(siblings.ids)):
            return ()
        remedy = f"add --organization, or --no-sharing {reading.caller} if this account shares no discounts"
        return (NotSeen(Kind.OTHER_ACCOUNTS, siblings.failure or remedy, may_exist=True),)

    def _own_as_far_as_readable(self) -> Commitments:
        """A missing right stops no plan, but puts in doubt whatever it would have shown."""
        reading = self.read()
        organization = self.organization(reading)
        doubts = []
        if organization.unread:
            remedy = "; ".join(dict.fromkeys(omission.reason for omission in organization.unread))
            doubts = [NotSeen(kind, remedy, may_exist=True) for kind in _missing_from(reading)]
        return Commitments(
            replace(organization, unread=()), str(reading.caller), not_seen=(*doubts, *self.not_seen(reading))
        )

    def _not_in_files(self) -> tuple[NotSeen, ...]:
        """An empty listing shows that the user has looked. A plan can be in any account's folder."""
        kinds = [kind for kind, listing in _LISTING_OF.items() if not self._exports.has(listing)]
        keeps_to_itself = self.folders.only_id in self.options.not_sharing
        if not (self._exports.has(ACCOUNTS) or self.folders.has_several_accounts or keeps_to_itself):
            kinds.append(Kind.OTHER_ACCOUNTS)
        return tuple(NotSeen(kind, _ADD_EXPORTS) for kind in kinds)

    def organization(self, reading: Reading) -> Organization:
        lag = read_settings(os.environ).lag
        found = assemble(reading.accounts, reading.now, live=reading.live, unread=reading.unread, lag=lag)
        elsewhere = self.options.compute_plans_elsewhere
        committed = sum(plan.commitment for plan in found.plans if plan.family is None)
        if elsewhere and elsewhere > round(committed, 8) and not found.unread:
            self._warn([f"--compute-plans-elsewhere is above the ${committed:g} an hour of Compute plans"])
        return replace(
            found,
            prices=self._prices(found),
            not_sharing=self.options.not_sharing,
            compute_plans_elsewhere=elsewhere,
        )

    def with_ris_alone(self, reading: Reading) -> Organization:
        """Zonal RIs are applied first, so who takes their discount depends on no plan and no price."""
        accounts = []
        for account in reading.accounts:
            later = (PLANS, RATES, CAPACITY_RESERVATIONS)
            documents = {kind: each for kind, each in account.documents.items() if kind not in later}
            accounts.append(replace(account, documents=documents))
        lag = read_settings(os.environ).lag
        found = assemble(accounts, reading.now, live=reading.live, unread=reading.unread, lag=lag)
        return replace(found, not_sharing=self.options.not_sharing)

    def home(self, instance_ids: Collection[str]) -> str:
        """The first answer is kept, so that the pools, the catalog and the bill are all of one account."""
        if self.in_files and not self.folders.has_several_accounts:
            return self._only_account()
        reading = self.latest()
        hosts = home.hosts_of(reading.accounts, {*instance_ids, *home.node_instance_ids(self._exports)})
        if self.options.account:
            if hosts and self.options.account not in hosts and self._home is None:
                self._warn([f"the nodes run in account {hosts[0]}, not in {self.options.account}"])
            self._home = self.options.account
        elif len(hosts) > 1:
            raise InputError(f"the nodes run in both {hosts[0]} and {hosts[1]}: choose one with --account")
        elif self._home is None:
            self._home = hosts[0] if hosts else reading.caller or home.likeliest(reading.accounts, self._note)
        elif hosts and hosts[0] != self._home:
            raise InputError(f"the nodes run in account {hosts[0]}, not {self._home}: name it with --account")
        return self._home

    def _only_account(self) -> str:
        only = self.folders.only_id or UNNAMED
        if self.options.account not in (None, only):
            raise InputError(f"--account {self.options.account}: {self._no_such_account()}")
        return only

    def _no_such_account(self) -> str:
        if not self.in_files:
            every_account = self.options.organization or self.options.role
            return "no such account is active" if every_account else "not the caller: add --organization"
        if not (ids := sorted(self.folders.ids)):
            return "the files name no account: add the output of aws sts get-caller-identity"
        return f"the files hold no such account, but do hold {', '.join(ids[:3])}"

    @cached_property
    def _files(self) -> Reading:
        accounts, unread = self.folders.for_bill()
        self._warn(self.folders.warnings())
        return Reading(accounts, unread, self._now)

    def _read_live(self) -> Reading:
        if self._exports.has(INSTANCES) and not self.options.live_flag:
            self._warn(["the files hold no commitments, so their instances are ignored and AWS is read"])
        now = datetime.now(UTC)
        options = self.options
        found = live_organization.read_accounts(
            self._region, organization=options.organization, role=options.role, now=now, progress=self._note
        )
        return Reading(found.accounts, found.unread, now, found.caller, found.left_out)

    def _prices(self, organization: Organization) -> dict[Product, float]:
        regions = {account.region for account in organization.accounts if account.region}
        found = self._exports
        choosing.require_region(found, regions, "the accounts are")
        if not (self.in_files or found.has("PriceList")):
            found = self._download_prices(organization)
            self._warn(found.warnings)
        prices, warnings = on_demand_prices(found, regions)
        self._warn(warnings)
        return prices

    def _download_prices(self, organization: Organization) -> Exports:
        running = {each.charged_as for account in organization.accounts for each in account.instances}
        running |= {reservation.key for reservation in organization.capacity_reservations}
        # A listing that is given is not downloaded, and a bill needs none of these.
        unwanted = Exports()
        unwanted.add("", {"InstanceTypes": [], "InstanceTypeOfferings": [], "SpotPriceHistory": []})
        return download.complete(
            unwanted, self._region, datetime.now(UTC), self._note, running=set(filter(None, running))
        )

    def _warn(self, lines: Iterable[str]) -> None:
        for line in dict.fromkeys(lines):
            self._note(f"warning: {line}")


def _missing_from(reading: Reading) -> list[Kind]:
    """The kinds that a faulty reading of one account may lack. An odd record could be of any kind."""
    failed = [
        kind
        for kind in (Kind.SAVINGS_PLANS, Kind.CAPACITY_RESERVATIONS)
        for account in reading.accounts
        if not account.has(_LISTING_OF[kind])
    ]
    return failed or list(_LISTING_OF)


def read_commitments(
    *paths: str | os.PathLike[str],
    region: str | None = None,
    organization: bool = False,
    role: str | None = None,
    no_sharing: Iterable[str] = (),
    compute_plans_elsewhere: float | None = None,
    account: str | None = None,
    now: datetime | None = None,
) -> Commitments:
    """For `place` and `consolidate`: from exports or, with no path, from AWS.

    The keywords are the commands' flags, and `now` is the clock for files.
    """
    options = CommitmentOptions(
        organization=organization,
        role=role,
        own=not paths,
        not_sharing=frozenset([no_sharing] if isinstance(no_sharing, str) else no_sharing),
        compute_plans_elsewhere=compute_plans_elsewhere,
        account=account,
    )
    reader = Organizations(
        load(map(str, paths)), options, region=region, now=now or datetime.now(UTC), note=_log.info
    )
    if paths and not reader.in_files:
        raise InputError("the files hold no RIs, Savings Plans or Capacity Reservations")
    return reader.commitments()
