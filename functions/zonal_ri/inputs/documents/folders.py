"""Which account and Region each export belongs to.

An RI's record names no account, and a regional one names no Region. So both are told by the other files
in its folder.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from zonal_ri.accounting.explain import Omission
from zonal_ri.accounting.organization import UNNAMED, UnreadInAccount
from zonal_ri.errors import InputError
from zonal_ri.inputs.documents.exports import STANDARD_INPUT, Exports, check_pages
from zonal_ri.inputs.documents.regions import regions_in, texts_at
from zonal_ri.inventory import commitment_records as records
from zonal_ri.inventory.commitment_records import ACCOUNTS, CALLER, CAPACITY_RESERVATIONS, PLANS, RATES
from zonal_ri.inventory.listings import Documents, Listings
from zonal_ri.inventory.organization import AccountDocuments
from zonal_ri.inventory.validation import Document

RIS, INSTANCES, ZONES = "ReservedInstances", "Reservations", "AvailabilityZones"
# A folder that has none of these, such as a catalog's, is no account.
_OF_AN_ACCOUNT = (RIS, INSTANCES, "ReservedInstancesModifications", CAPACITY_RESERVATIONS, CALLER)

_ADD_CALLER = "add the output of aws sts get-caller-identity to its folder"
_ADD_INSTANCES = "add the output of aws ec2 describe-instances --include-managed-resources"
_ONE_EACH = "give each account and Region a folder of its own"


@dataclass(frozen=True, eq=False)
class _Folder(Listings):
    name: str
    documents: Documents

    @cached_property
    def ids(self) -> set[str]:
        callers = self.parse(CALLER, lambda document: [records.caller(document)])
        return {*callers, *self.parse(INSTANCES, records.owners)}

    @cached_property
    def regions(self) -> set[str]:
        return regions_in(self, (INSTANCES, RIS, CAPACITY_RESERVATIONS)) or regions_in(self, [ZONES])

    @property
    def is_account(self) -> bool:
        return any(map(self.has, _OF_AN_ACCOUNT))


class Folders:
    def __init__(self, exports: Exports) -> None:
        self._exports = exports
        by_name: dict[str, dict[str, list[tuple[str, Document]]]] = defaultdict(lambda: defaultdict(list))
        for kind, documents in exports.documents.items():
            for source, document in documents:
                by_name[_folder_of(source)][kind].append((source, document))
        folders = [_Folder(name, dict(documents)) for name, documents in by_name.items()]
        self._of_accounts = [folder for folder in folders if folder.is_account]
        self.loose = _joined(folder for folder in folders if not folder.is_account)

    @cached_property
    def ids(self) -> set[str]:
        """Every account that the documents name. A shared Capacity Reservation's owner is not one."""
        named = {account for folder in self._of_accounts for account in folder.ids}
        for folder in self._of_accounts:
            # An empty listing names no owner, so this could be a second account's whole export.
            if named and not folder.ids and folder.has(INSTANCES) and _ri_ids(folder):
                raise InputError(f"{folder.first_file(RIS)}: these RIs have no owner: {_ADD_CALLER}")
        return named | self._plan_owners | self._members

    @property
    def has_several_accounts(self) -> bool:
        return len(self.ids) > 1

    @cached_property
    def first_file_of_bill(self) -> str | None:
        """The file that makes these the source of a bill, in place of AWS."""
        for kind in (RIS, PLANS, RATES, CAPACITY_RESERVATIONS):
            if self._exports.has(kind):
                return self._exports.first_file(kind)
        if self._exports.has(INSTANCES) and self.has_several_accounts:
            return self._exports.first_file(INSTANCES)
        return None

    @property
    def has_other_commitments(self) -> bool:
        """Whether anything but one account's Zonal RIs bears on the bill."""
        if self.first_file_of_bill is None:
            return False
        lists = (
            (kind, self._exports.documents.get(kind, ())) for kind in (PLANS, RATES, CAPACITY_RESERVATIONS)
        )
        return (
            self.has_several_accounts
            or any(page[kind] for kind, pages in lists for _, page in pages)
            or any(ri.may_be_active and not ri.zonal for ri in self._exports.reserved_instances())
        )

    def of_account(self, account: str, region: str | None) -> AccountDocuments:
        """One of several accounts: in that Region if it has several, or else in them all."""
        own = [each for each in self.accounts if each.id == account]
        own = [each for each in own if each.region == region] or own
        return AccountDocuments(account, own[0].region if len(own) == 1 else None, _joined(own))

    @cached_property
    def only_id(self) -> str | None:
        """The account's id, when there are not several."""
        odcrs = self._exports.parse(CAPACITY_RESERVATIONS, records.capacity_reservations)
        ids = self.ids or {odcr.owner_id for odcr in odcrs if odcr.owner_id}
        return min(ids) if len(ids) == 1 else None

    @cached_property
    def regions(self) -> set[str]:
        """Those in which the accounts have instances or commitments, or else the catalog's only one."""
        if named := {region for folder in self._of_accounts for region in folder.regions}:
            return named
        of_catalog = regions_in(self._exports, (ZONES, "InstanceTypeOfferings", "PriceList"))
        return of_catalog if len(of_catalog) == 1 else set()

    @cached_property
    def accounts(self) -> list[AccountDocuments]:
        """Each account in each Region, with every document in its folders."""
        if not self.has_several_accounts and len(self.regions) <= 1:
            for folder in self._of_accounts:
                self._region_of(folder, self.only_id)
            return [AccountDocuments(self.only_id, min(self.regions, default=None), self._exports.documents)]

        grouped = defaultdict(list)
        for folder in self._of_accounts:
            for account, part in self._by_account(folder):
                grouped[account, self._region_of(part, account)].append(part)
        accounts = [AccountDocuments(*key, _joined(grouped[key])) for key in sorted(grouped, key=str)]
        for each in accounts:
            check_pages(each)
        _refuse_ris_with_two_owners(accounts)
        return accounts

    def for_bill(self) -> tuple[list[AccountDocuments], list[Omission]]:
        """The accounts that have an instance listing, holding all the plans, and those that have none."""
        listed = [account for account in self.accounts if account.has(INSTANCES)]
        unread = []
        for account in self.accounts:
            if not account.has(INSTANCES):
                _refuse_commitments_with_no_listing(account)
                if account.region or all(other.id != account.id for other in listed):
                    unread.append(_unread(account.id, "its folder has no instance listing"))
        for missing in sorted(self._members - {account.id for account in self.accounts}):
            source = self._exports.first_file(ACCOUNTS)
            unread.append(_unread(missing, f"{source} lists it, and no folder holds its exports"))
        if not listed:
            raise InputError(f"the files hold no instance listing: {_ADD_INSTANCES}")

        # A plan names its own account, so it can be in any folder.
        strays = _Folder(
            "", _joined([_Folder("", self.loose), *(a for a in self.accounts if a not in listed)])
        )
        if self.has_several_accounts and any(not plan.owner for plan in strays.parse(PLANS, records.plans)):
            raise InputError(f"{strays.first_file(PLANS)}: a plan has no savingsPlanArn, and so no owner")
        plans = _Folder("", {kind: strays.documents.get(kind, ()) for kind in (PLANS, RATES)})
        first = listed[0]
        if first.documents is not self._exports.documents:
            listed[0] = AccountDocuments(first.id, first.region, _joined([first, plans]))
        return listed, unread

    def warnings(self) -> Iterator[str]:
        """What a bill assumes about folders that say too little."""
        for account in self.accounts:
            if account.has(INSTANCES) and not account.has(RIS):
                yield f"the files hold no RI listing for {_name(account.id)}, so it is taken to have no RIs"
        if self.has_several_accounts and len(self.regions) == 1:
            for folder in self._of_accounts:
                if not folder.regions and _ri_ids(folder):
                    yield f"{folder.name}: nothing names its Region, so it is taken to be {min(self.regions)}"

    @cached_property
    def _plan_owners(self) -> set[str]:
        return {plan.owner for plan in self._exports.parse(PLANS, records.plans) if plan.owner}

    @cached_property
    def _members(self) -> set[str]:
        return set(self._exports.parse(ACCOUNTS, records.active_accounts))

    def _by_account(self, folder: _Folder) -> Iterator[tuple[str | None, _Folder]]:
        if not self.has_several_accounts:
            yield self.only_id, folder
        elif len(folder.ids) == 1:
            yield min(folder.ids), folder
        elif _ri_ids(folder):
            names = " and ".join(sorted(folder.ids)[:2])
            remedy = f"their folder names both {names}: {_ONE_EACH}" if folder.ids else _ADD_CALLER
            raise InputError(f"{folder.first_file(RIS)}: these RIs have no owner: {remedy}")
        elif folder.ids:
            yield from ((account, _share_of(account, folder)) for account in sorted(folder.ids))
        else:
            raise InputError(f"{folder.name}: nothing says whose exports these are: {_ADD_CALLER}")

    def _region_of(self, folder: _Folder, account: str | None) -> str | None:
        if len(folder.regions) > 1:
            names = " and ".join(sorted(folder.regions)[:2])
            raise InputError(f"{folder.name}: the folder mixes Regions ({names}): {_ONE_EACH}")
        if folder.regions:
            return min(folder.regions)
        # A second whole export of one account, with other RIs, is most likely of another Region.
        is_second = folder.has(INSTANCES) and any(
            other.regions and other.has(RIS) and other.ids == {account} and _ri_ids(other) != _ri_ids(folder)
            for other in self._of_accounts
        )
        if _ri_ids(folder) and (is_second or len(self.regions) > 1):
            raise InputError(
                f"{folder.first_file(RIS)}: nothing names these RIs' Region: "
                "add the output of aws ec2 describe-availability-zones to their folder"
            )
        return min(self.regions) if len(self.regions) == 1 else None


def _name(account: str | None) -> str:
    return f"account {account}" if account else "the account"


def _unread(account: str | None, reason: str) -> Omission:
    return UnreadInAccount(_name(account), reason, account or UNNAMED)


def _folder_of(source: str) -> str:
    return source if source == STANDARD_INPUT else os.path.dirname(os.path.abspath(source))  # noqa: PTH100, PTH120


def _joined(parts: Iterable[Listings]) -> Documents:
    joined: dict[str, list[tuple[str, Document]]] = {}
    for part in parts:
        for kind, documents in part.documents.items():
            joined.setdefault(kind, []).extend(documents)
    return joined


def _ri_ids(listings: Listings) -> set[str]:
    documents = listings.documents.get(RIS, ())
    return {ri for _, document in documents for ri in texts_at(document, RIS, "ReservedInstancesId")}


def _share_of(account: str, folder: _Folder) -> _Folder:
    """One account's part of a folder that has several accounts' instances, which name their owners."""
    pages = []
    for source, page in folder.documents.get(INSTANCES, ()):
        if not all(reservation.get("OwnerId") for reservation in page[INSTANCES]):
            raise InputError(f"{source}: some instances have no OwnerId: {_ONE_EACH}")
        if own := [each for each in page[INSTANCES] if records.owner_of(each) == account]:
            pages.append((source, {**page, INSTANCES: own}))
    others = {kind: documents for kind, documents in folder.documents.items() if kind not in (ZONES, CALLER)}
    return _Folder(folder.name, others | {INSTANCES: pages})


def _refuse_ris_with_two_owners(accounts: list[AccountDocuments]) -> None:
    owners: dict[str, AccountDocuments] = {}
    for account in accounts:
        for ri in sorted(_ri_ids(account)):
            if (first := owners.setdefault(ri, account)) is not account:
                raise InputError(
                    f"RI {ri} is in both {first.first_file(RIS)} and {account.first_file(RIS)}, which are of "
                    "different accounts or Regions: export each folder with its own profile and Region"
                )


def _refuse_commitments_with_no_listing(account: AccountDocuments) -> None:
    for kind, name in ((RIS, "RIs"), (CAPACITY_RESERVATIONS, "Capacity Reservations"), (PLANS, "plans")):
        for source, document in account.documents.get(kind, ()):
            if document[kind]:
                raise InputError(
                    f"{source}: {name} but no instance listing, so they would look idle: {_ADD_INSTANCES}"
                )
