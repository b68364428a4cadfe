"""One Region of every account, read from AWS. What cannot be read is named, so that no bill is too small."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from math import ceil
from typing import Any

from zonal_ri import aws
from zonal_ri.accounting.explain import Omission
from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.organization import UnreadInAccount
from zonal_ri.accounting.pools import is_local, location_of, region_of
from zonal_ri.accounting.reserved import Modification, ReservedInstance
from zonal_ri.errors import AwsError, InputError
from zonal_ri.inventory import commitment_records as records
from zonal_ri.inventory.commitment_records import CAPACITY_RESERVATIONS, PLANS
from zonal_ri.inventory.ec2 import Ec2
from zonal_ri.inventory.live_access import Access, Member, Siblings
from zonal_ri.inventory.live_plans import PlanRates, Rates, plan_pages
from zonal_ri.inventory.organization import AccountDocuments, Reading
from zonal_ri.inventory.parallel import in_parallel
from zonal_ri.inventory.validation import Document

Progress = Callable[[str], None]

_MOST_PROGRESS_LINES = 20
# How EC2 answers an account that has not enabled the Region.
_NOT_ENABLED = ("AuthFailure", "OptInRequired")


def read_accounts(
    region: str | None, *, organization: bool, role: str | None, now: datetime, progress: Progress
) -> Reading:
    """Raises only if the caller is not known, or the accounts cannot be listed."""
    access = Access(region, role)
    every_account = organization or role is not None
    members = _active_members(access, progress) if every_account else [Member(access.account)]
    visits = [_Visit(member, access, now) for member in members]
    reading = in_parallel(_Visit.read, visits)
    _wait_for(reading, len(visits), f"accounts in {access.region}", progress if len(visits) > 1 else None)
    _read_rates(visits, access.region, progress)
    if closed := [str(visit.member) for visit in visits if visit.region_is_closed]:
        progress(
            f"Accounts that have not enabled {access.region} bring only their plans: {', '.join(closed)}"
        )
    return Reading(
        now=now,
        caller=access.account,
        accounts=[documents for visit in visits if (documents := visit.documents())],
        unread=[omission for visit in visits if (omission := visit.omission())],
        left_out=Siblings() if every_account else access.siblings(),
    )


def _active_members(access: Access, progress: Progress) -> list[Member]:
    members = access.members()
    if left_out := [str(member) for member in members if not member.active]:
        progress(f"Accounts that are not active are left out: {', '.join(left_out)}")
    return [member for member in members if member.active]


def _read_rates(visits: Sequence["_Visit"], region: str, progress: Progress) -> None:
    """Plan by plan, and not account by account, because one account often holds every plan."""
    local = {location_of(zone) for visit in visits for zone in visit.zones() if is_local(zone)}
    wanted = [(visit, plan) for visit in visits for plan in visit.plan_rates([region, *sorted(local)])]
    uncached = sum(not plan.cached for _, plan in wanted)
    reading = in_parallel(lambda job: job[0].read_rates(job[1]), wanted)
    _wait_for(reading, len(wanted), "Savings Plans' rates", progress if uncached else None)
    for warning in dict.fromkeys(warning for _, plan in wanted for warning in plan.warnings):
        progress(f"warning: {warning}")


def _wait_for(reading: Iterator[None], total: int, what: str, progress: Progress | None) -> None:
    if progress:
        progress(f"Reading {what}: 0 of {total:,}")
    for done, _ in enumerate(reading, start=1):
        if progress and (done == total or done % ceil(total / _MOST_PROGRESS_LINES) == 0):
            progress(f"Reading {what}: {done:,} of {total:,}")


@dataclass(frozen=True)
class _Ec2Records:
    ris: list[ReservedInstance]
    modifications: list[Modification]
    zone_ids: dict[str, str]
    instances: list[Instance]


@dataclass(frozen=True, eq=False, kw_only=True)
class _LiveAccount(AccountDocuments):
    """EC2's pages are parsed as they arrive, since a large fleet's would fill the memory."""

    ec2: _Ec2Records

    def reserved_instances(self, *, live: bool = True) -> list[ReservedInstance]:
        return self.ec2.ris

    def modifications(self, *, live: bool = True) -> list[Modification]:
        return self.ec2.modifications

    def zone_ids(self) -> dict[str, str]:
        return self.ec2.zone_ids

    def instances(self, *, live: bool = True) -> list[Instance]:
        return self.ec2.instances


@dataclass
class _Visit:
    """The reading of one account. A part that fails is noted, and the other parts are kept."""

    member: Member
    access: Access
    now: datetime
    region_is_closed: bool = False  # the account has not enabled it, and so runs nothing there
    _ec2: _Ec2Records | None = None
    _capacity_reservations: list[Document] = field(default_factory=list)
    _plans: list[Document] = field(default_factory=list)
    _plans_client: Any = None
    _plans_to_rate: list[str] = field(default_factory=list)
    _rates: dict[str, Rates] = field(default_factory=dict)
    _failures: set[str] = field(default_factory=set)

    def read(self) -> None:
        with self._noting_failure():
            clients = self.access.enter(self.member.id)
            ec2 = Ec2(clients("ec2"))
            try:
                ris = ec2.reserved_instances()
            except AwsError as error:
                code, _ = aws.answer_behind(error)
                if code not in _NOT_ENABLED or self.member.id == self.access.account:
                    raise
                self._read_outside_the_region(clients("savingsplans"))
                return
            in_pools = {ri.instance_type for ri in ris if ri.zonal}
            # All or nothing: without the instances, every RI would look idle.
            self._ec2 = _Ec2Records(ris, ec2.modifications(), ec2.zone_ids(), ec2.every_instance(in_pools))
            with self._noting_failure():
                self._capacity_reservations = ec2.capacity_reservation_pages()
            self._read_plans(clients("savingsplans"))

    def zones(self) -> set[str]:
        """Those in which it runs instances, or could."""
        return {*self._ec2.zone_ids, *(each.zone for each in self._ec2.instances)} if self._ec2 else set()

    def plan_rates(self, locations: Sequence[str]) -> list[PlanRates]:
        return [PlanRates(self._plans_client, plan, locations, self.now) for plan in self._plans_to_rate]

    def read_rates(self, plan: PlanRates) -> None:
        with self._noting_failure():
            self._rates[plan.plan_id] = plan.read()

    def documents(self) -> AccountDocuments | None:
        if self._ec2 is None:
            return None
        source = f"account {self.member}"
        documents = {CAPACITY_RESERVATIONS: [(source, page) for page in self._capacity_reservations]}
        # A plan whose rates failed would be reported a second time, with advice that is meant for files.
        if len(self._rates) == len(self._plans_to_rate):
            documents[PLANS] = [(source, page) for page in self._plans]
        return _LiveAccount(self.member.id, self.access.region, documents, self._rates, ec2=self._ec2)

    def omission(self) -> Omission | None:
        if not self._failures:
            return None
        return UnreadInAccount(f"account {self.member}", "; ".join(sorted(self._failures)), self.member.id)

    def _read_outside_the_region(self, client: Any) -> None:
        """Its Compute plans reach every Region. That they can be listed also shows that its keys are good."""
        self._read_plans(client)
        self._ec2 = _Ec2Records([], [], {}, [])
        self.region_is_closed = True

    def _read_plans(self, client: Any) -> None:
        pages = plan_pages(client)
        region = self.access.region
        plans = {plan.id: plan for page in pages for plan in records.plans(page)}
        self._plans = pages
        self._plans_client = client
        self._plans_to_rate = [
            plan.id
            for plan in plans.values()
            if not (plan.why_not_in_force(self.now) or plan.why_unusable())
            and (plan.type == "Compute" or region_of(str(plan.region)) == region)
        ]

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (AwsError, InputError) as error:
            self._failures.add(self._reason(error))

    def _reason(self, error: Exception) -> str:
        """In another account the rights and credentials are the role's, so the usual advice would mislead."""
        if self.member.id == self.access.account:
            return str(error)
        reason = str(error).replace("denied: the caller", f"denied: its role {self.access.role}")
        _, message = aws.answer_behind(error)
        if "service control policy" in message:
            return (
                f"{reason}, which a service control policy denies. Its instances and commitments would still "
                f"count: exempt the role, or pass --no-sharing {self.member.id} if it has sharing turned off"
            )
        return reason.removesuffix(": sign in again")
