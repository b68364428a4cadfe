"""Which of several accounts a cluster runs in."""

from collections.abc import Callable, Sequence, Set

from zonal_ri.errors import InputError
from zonal_ri.inputs.documents.exports import KINDS, Exports
from zonal_ri.inputs.documents.regions import texts_at
from zonal_ri.inventory.commitment_records import CALLER
from zonal_ri.inventory.organization import AccountDocuments


def node_instance_ids(exports: Exports) -> set[str]:
    """A node's provider id ends in that of its instance."""
    return {
        provider_id.rpartition("/")[2]
        for kind, part in (("Node", "spec"), ("NodeClaim", "status"))
        for _, manifest in exports.documents.get(kind, ())
        for provider_id in texts_at(manifest, part, "providerID")
    }


def hosts_of(accounts: Sequence[AccountDocuments], instance_ids: Set[str]) -> list[str]:
    """The accounts that list any of these instances."""
    if not instance_ids:
        return []
    return _those(accounts, lambda account: any(each.id in instance_ids for each in account.instances()))


def likeliest(accounts: Sequence[AccountDocuments], note: Callable[[str], None]) -> str:
    """When no node says, by the strongest sign that only one account shows."""
    for shows in (_holds_cluster, _has_caller):
        if len(found := _those(accounts, shows)) == 1:
            return found[0]
    if len(found := _those(accounts, _owns_zonal_ris)) == 1:
        note(f"warning: account {found[0]} is used, as the only one with Zonal RIs: --account names another")
        return found[0]
    example = found[0] if found else accounts[0].id
    raise InputError(f"the files hold several accounts: choose one with --account, such as {example}")


def _those(accounts: Sequence[AccountDocuments], shows: Callable[[AccountDocuments], bool]) -> list[str]:
    return sorted({str(account.id) for account in accounts if shows(account)})


def _holds_cluster(account: AccountDocuments) -> bool:
    return any(map(account.has, KINDS))


def _has_caller(account: AccountDocuments) -> bool:
    return account.has(CALLER)


def _owns_zonal_ris(account: AccountDocuments) -> bool:
    return any(ri.zonal and ri.may_be_active for ri in account.reserved_instances())
