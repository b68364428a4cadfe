"""Each account's documents, from files or from AWS, turned into one `Organization`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Self

from zonal_ri.accounting.discounts import discounts
from zonal_ri.accounting.explain import Omission
from zonal_ri.accounting.organization import (
    UNNAMED,
    Account,
    CapacityReservation,
    Organization,
    Product,
    SavingsPlan,
    UnreadInAccount,
)
from zonal_ri.accounting.pools import PoolKey, region_of
from zonal_ri.errors import InputError
from zonal_ri.inventory import commitment_records as records
from zonal_ri.inventory.commitment_records import CAPACITY_RESERVATIONS, PLANS, RATES, Odcr, Plan
from zonal_ri.inventory.listings import Documents, Listings, naming
from zonal_ri.inventory.live_access import Siblings
from zonal_ri.inventory.validation import Document
from zonal_ri.settings import Settings

_LAG = Settings.model_validate({}).lag


@dataclass(frozen=True, eq=False)
class AccountDocuments(Listings):
    """One account in one Region. Plans and their rates may be among any account's documents."""

    id: str | None
    region: str | None
    documents: Documents
    # Rates that are already parsed, by the id of their plan. Such a plan needs no pages of rates.
    rates: Mapping[str, Mapping[Product, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Reading:
    """Each account's records at one time."""

    accounts: Sequence[AccountDocuments]  # those whose instances and RIs were both read
    unread: Sequence[Omission]
    now: datetime
    caller: str | None = None  # the account whose credentials were used. None for files
    left_out: Siblings = field(default_factory=Siblings)  # the accounts that we were not asked to read

    @property
    def live(self) -> bool:
        return self.caller is not None

    def organization(self, lag: timedelta = _LAG) -> Organization:
        return assemble(self.accounts, self.now, live=self.live, unread=self.unread, lag=lag)

    def with_ris_alone(self) -> Self:
        """Zonal RIs are applied first, so who takes their discount depends on no plan and no price."""
        later = (PLANS, RATES, CAPACITY_RESERVATIONS)
        accounts = []
        for account in self.accounts:
            documents = {kind: each for kind, each in account.documents.items() if kind not in later}
            accounts.append(replace(account, documents=documents))
        return replace(self, accounts=accounts)


def assemble(
    accounts: Sequence[AccountDocuments],
    now: datetime,
    *,
    live: bool = False,
    unread: Sequence[Omission] = (),
    lag: timedelta = _LAG,
) -> Organization:
    """What is in force at `now`, without prices. `unread` is what the caller could not read.

    A damaged or incomplete file raises an InputError, since its owner can mend it. The same fault in AWS's
    own answer, when `live`, is put in `unread`.
    """
    reader = _Reader(accounts, now, live, lag)
    return Organization(
        accounts=reader.accounts(),
        plans=reader.plans(),
        capacity_reservations=reader.capacity_reservations(),
        unread=tuple(dict.fromkeys([*unread, *reader.unread])),
        not_in_force=tuple(reader.not_in_force),
    )


class _Reader:
    def __init__(
        self, accounts: Sequence[AccountDocuments], now: datetime, live: bool, lag: timedelta
    ) -> None:
        self._accounts = accounts
        self._now = now
        self._live = live
        self._lag = lag
        self._ids = {account.id or UNNAMED for account in accounts}
        self._regions = {account.region for account in accounts if account.region}
        self.unread: list[Omission] = []
        self.not_in_force: list[Omission] = []

    def accounts(self) -> list[Account]:
        found = []
        for documents in self._accounts:
            with self._reading(documents.id or UNNAMED, documents):
                found.append(self._account(documents))
        return found

    def plans(self) -> list[SavingsPlan]:
        listed: dict[str, tuple[AccountDocuments, Plan]] = {}
        for documents in self._accounts:
            with self._reading(documents.id or UNNAMED, documents):
                for plan in documents.parse(PLANS, records.plans):
                    if listed.setdefault(plan.id, (documents, plan))[1] != plan:
                        raise InputError(f"two exports disagree about plan {plan.id}: keep only the newer")
        for plan_id, pages in self._rate_pages.items():
            with self._reading(plan_id):
                if plan_id not in listed:
                    raise InputError(
                        f"{pages[0][0]}: rates of plan {plan_id}, which is not listed: add the output of "
                        "aws savingsplans describe-savings-plans"
                    )
        found = []
        for plan_id, (documents, plan) in sorted(listed.items()):
            if reason := plan.why_not_in_force(self._now) or self._why_elsewhere(plan):
                self.not_in_force.append(Omission(plan_id, reason))
                continue
            with self._reading(plan_id, documents), naming(f"plan {plan_id}"):
                found.append(self._plan(documents, plan))
        return found

    def capacity_reservations(self) -> list[CapacityReservation]:
        views = defaultdict(list)
        for documents in self._accounts:
            with self._reading(documents.id or UNNAMED, documents):
                for odcr in documents.parse(CAPACITY_RESERVATIONS, records.capacity_reservations):
                    views[odcr.id].append((documents, odcr))
        found = []
        for odcr_id, seen in sorted(views.items()):
            # The owner's record is the one that says who pays.
            documents, odcr = min(seen, key=lambda view: view[0].id != view[1].owner_id)
            payer = self._account_for(odcr.payer, documents)
            if reason := odcr.why_not_in_force(self._now):
                self.not_in_force.append(Omission(odcr_id, reason))
            elif payer not in self._ids:
                reason = f"account {payer} pays for its empty slots, and is not among those read"
                self.not_in_force.append(Omission(odcr_id, reason))
            else:
                with self._reading(odcr_id), naming(odcr_id):
                    if any(other != odcr for lister, other in seen if lister is documents):
                        raise InputError("two exports disagree about it: keep only the newer")
                    found.append(self._capacity_reservation(odcr, payer, seen))
        return found

    @contextmanager
    def _reading(self, name: str, within: AccountDocuments | None = None) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if not self._live:
                raise
            self._note_unread(Omission(name, str(error).removeprefix(f"plan {name}: ")), within)

    def _note_unread(self, omission: Omission, within: AccountDocuments | None) -> None:
        if within and within.id:
            omission = UnreadInAccount(omission.name, omission.reason, within.id)
        self.unread.append(omission)

    def _account(self, documents: AccountDocuments) -> Account:
        instances = documents.instances(live=self._live)
        for instance in instances:
            if instance.problem and not instance.located and instance.billed and instance.on_demand:
                self._note_unread(Omission(instance.id, instance.problem), documents)
        found = discounts(
            documents.reserved_instances(live=self._live),
            documents.modifications(live=self._live),
            documents.zone_ids(),
            now=self._now,
            lag=self._lag,
        )
        for omission in found.unread:
            self._note_unread(omission, documents)
        self.not_in_force += found.not_in_force
        zones = [each.zone for each in instances if each.located] + [ri.zone for ri in found.ris if ri.zone]
        region = documents.region or region_of(zones[0] if zones else "")
        return Account(id=documents.id or UNNAMED, region=region, instances=instances, ris=found.ris)

    def _account_for(self, named: str | None, documents: AccountDocuments) -> str:
        """When nothing names the only account, whatever it lists is its own."""
        if self._ids == {UNNAMED}:
            return UNNAMED
        return named or documents.id or UNNAMED

    @cached_property
    def _rate_pages(self) -> dict[str, list[tuple[str, Document]]]:
        pages = defaultdict(list)
        for documents in self._accounts:
            for source, page in documents.documents.get(RATES, ()):
                with self._reading(documents.id or UNNAMED), naming(source):
                    pages[records.rated_plan(page)].append((source, page))
        return dict(pages)

    def _why_elsewhere(self, plan: Plan) -> str | None:
        region = region_of(plan.region or "")
        if plan.type == "EC2Instance" and region and self._regions and region not in self._regions:
            return f"it covers only {plan.region}, which was not read"
        return None

    def _plan(self, documents: AccountDocuments, plan: Plan) -> SavingsPlan:
        if reason := plan.why_unusable():
            raise InputError(reason)
        owner = self._account_for(plan.owner, documents)
        if owner not in self._ids:
            raise InputError(
                f"its account, {owner}, has no instance listing, so the plan would look idle: add a folder "
                "with that account's aws sts get-caller-identity and aws ec2 describe-instances"
            )
        is_compute = plan.type == "Compute"
        return SavingsPlan(
            id=plan.id,
            account=owner,
            commitment=plan.commitment,
            rates=documents.rates.get(plan.id) or self._rates(plan),
            region=None if is_compute else region_of(str(plan.region)),
            family=None if is_compute else plan.family,
            end=plan.end,
            may_lack_rates=not self._live,
        )

    def _rates(self, plan: Plan) -> dict[Product, float]:
        pages = self._rate_pages.get(plan.id, [])
        if pages and all(page.get("nextToken") for _, page in pages):
            raise InputError(
                f"{pages[-1][0]}: its rates are cut short (the last page has a nextToken): "
                "export the other pages with --next-token"
            )
        rates: dict[Product, float] = {}
        for source, page in pages:
            with naming(source):
                for product, rate in records.rates(page):
                    if rates.setdefault(product, rate) != rate:
                        raise InputError(f"two rates for {', '.join(product)}: {rates[product]} and {rate}")
        needed = self._regions if plan.type == "Compute" else {region_of(str(plan.region))}
        missing = sorted(needed - {product.region for product in rates})
        if missing or not rates:
            where = f" for {missing[0]}" if missing else ""
            raise InputError(
                f"it has no EC2 rates{where}: add the output of aws savingsplans "
                f"describe-savings-plan-rates --savings-plan-id {plan.id}"
            )
        return rates

    def _capacity_reservation(
        self, odcr: Odcr, payer: str, seen: list[tuple[AccountDocuments, Odcr]]
    ) -> CapacityReservation:
        """Its zone is named as its payer names it, since names differ between accounts and ids do not."""
        zones = [
            name
            for documents in self._accounts
            if (documents.id or UNNAMED) == payer
            for name, zone_id in documents.zone_ids().items()
            if zone_id == odcr.availability_zone_id
        ]
        # Only the Region bears on the bill, so another account's name for the zone is the last resort.
        for _, view in sorted(seen, key=lambda view: view[0].id != payer):
            if view.availability_zone:
                zones.append(view.availability_zone)
        if not zones:
            raise InputError("its zone has no name here: add the output of describe-availability-zones")
        return CapacityReservation(
            id=odcr.id,
            account=payer,
            key=PoolKey(zones[0], odcr.instance_type, odcr.platform, odcr.tenancy),
            total=odcr.total_instance_count,
            empty=odcr.available_instance_count,
        )
