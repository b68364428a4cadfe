"""The flags that say which commitments, and whose, a command reads."""

from typing import Annotated

import typer

from zonal_ri.cli.option_groups import option_group
from zonal_ri.inputs.options import CommitmentOptions
from zonal_ri.inventory.commitment_records import account_id
from zonal_ri.inventory.listings import naming

NoSharing = Annotated[
    list[str] | None,
    typer.Option("--no-sharing", metavar="ACCOUNT", help="An account that shares no discounts. Repeatable."),
]


def _commitment_flags(
    own_commitments: Annotated[
        bool,
        typer.Option("--commitments", help="Read this account's RIs, Savings Plans and reservations live."),
    ] = False,
    organization: Annotated[
        bool, typer.Option("--organization", help="Read those of every account in the Organization.")
    ] = False,
    role: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The role to assume in each account. Default: zonal-ri-read."),
    ] = None,
    no_sharing: NoSharing = None,
    compute_plans_elsewhere: Annotated[
        float | None,
        typer.Option(
            metavar="USD", help="What Fargate, Lambda and other Regions take of the Compute plans, an hour."
        ),
    ] = None,
    account: Annotated[
        str | None, typer.Option(metavar="ID", help="Which account to plan for or show, of several.")
    ] = None,
) -> CommitmentOptions:
    return CommitmentOptions(
        organization=organization,
        role=role,
        own=own_commitments,
        not_sharing=accounts_not_sharing(no_sharing),
        compute_plans_elsewhere=compute_plans_elsewhere,
        account=None if account is None else _read_account("--account", account),
    )


with_commitments = option_group("commitments", _commitment_flags)


def accounts_not_sharing(given: list[str] | None) -> frozenset[str]:
    return frozenset(
        _read_account("--no-sharing", each) for listed in given or () for each in listed.split(",")
    )


def _read_account(option: str, text: str) -> str:
    """The console shows an id as 1111-2222-3333."""
    with naming(option):
        return account_id(text.replace("-", ""))
