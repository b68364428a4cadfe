"""The flags that say which commitments, and whose, a command reads."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from zonal_ri.inputs.options import CommitmentOptions
from zonal_ri.inventory.commitment_records import account_id
from zonal_ri.inventory.listings import naming

NoSharing = Annotated[
    list[str] | None,
    typer.Option("--no-sharing", metavar="ACCOUNT", help="An account that shares no discounts. Repeatable."),
]


def with_commitments(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags of `_commitment_flags`, which it gets as its `commitments` argument.

    Typer has no option groups, so the flags take that argument's place in the signature that Typer reads.
    """
    flags = inspect.signature(_commitment_flags).parameters
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        parameters += flags.values() if parameter.name == "commitments" else [parameter]

    @wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in flags}
        command(**arguments, commitments=_commitment_flags(**given))

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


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


def accounts_not_sharing(given: list[str] | None) -> frozenset[str]:
    return frozenset(
        _read_account("--no-sharing", each) for listed in given or () for each in listed.split(",")
    )


def _read_account(option: str, text: str) -> str:
    """The console shows an id as 1111-2222-3333."""
    with naming(option):
        return account_id(text.replace("-", ""))
