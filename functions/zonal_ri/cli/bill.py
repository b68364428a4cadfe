from collections.abc import Sequence

from zonal_ri.accounting.not_seen import in_words
from zonal_ri.cli.commitment_options import with_commitments
from zonal_ri.cli.inputs import open_inputs
from zonal_ri.cli.options import At, Files, Format, Output, Region
from zonal_ri.cli.output import differs, hourly, per_hour_and_month, print_json, say, say_wrapped, warn
from zonal_ri.cli.tables import print_table
from zonal_ri.inputs.options import NO_OPTIONS, CommitmentOptions
from zonal_ri.pricing.auto_mode import fees_of
from zonal_ri.pricing.statement import Statement, Use


@with_commitments
def bill(
    files: Files = None,
    commitments: CommitmentOptions = NO_OPTIONS,
    at: At = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    inputs = open_inputs(files, at=at, region=region, commitments=commitments)
    organization = inputs.organization
    warn(in_words(inputs.not_seen))
    whole = Statement.of(organization)
    statement = whole.of_account(commitments.account)
    uses = statement.commitments
    idle_costs = [use.idle_hourly_cost for use in uses if use.idle_hourly_cost is not None]
    all_known = len(idle_costs) == len(uses) and not statement.unread
    idle_cost = round(sum(idle_costs), 8)
    fees = fees_of(organization, commitments.account)
    if output is Format.JSON:
        print_json(
            {
                "account": statement.account,
                "on_demand_hourly_cost": statement.on_demand_hourly_cost,
                "on_demand_hourly_cost_at_least": statement.on_demand_at_least,
                "on_demand_hourly_cost_if_compute_plans_are_full": statement.if_compute_plans_are_full,
                "organization_on_demand_hourly_cost": whole.on_demand_hourly_cost,
                "auto_mode_hourly_fee": fees,
                "idle_hourly_cost": idle_cost if all_known else None,
                "why_unknown": statement.why_unknown,
                "warnings": list(statement.missing_rates.values()),
                "not_seen": inputs.not_seen,
                "commitments": uses,
                "skipped": [{"id": each.name, "reason": each.reason} for each in organization.not_in_force],
            }
        )
        return
    if statement.account:
        say(f"Account {statement.account}")
    if uses:
        _print_uses(uses, show_accounts=len({account.id for account in organization.accounts}) > 1)
        say()
        say(f"Idle:      {_idle_total(idle_cost, all_known)}")
    elif not statement.unread:
        say("No commitment is in force.")
    _print_on_demand(statement)
    if fees != 0:
        say(f"Auto Mode: {'unknown fees' if fees is None else per_hour_and_month(fees)}, besides")
    if (total := whole.on_demand_hourly_cost) and differs(total, statement.on_demand_hourly_cost):
        say_wrapped(f"The whole Organization pays {per_hour_and_month(total)}.")
    for line in statement.missing_rates.values():
        say_wrapped(f"But {line}.")
    if skipped := len(organization.not_in_force):
        say(f"Not in force, and left out: {skipped:,}. -o json says which, and why.")


def _print_uses(uses: Sequence[Use], *, show_accounts: bool) -> None:
    """Each account's under its id, since a row has no room for that too."""
    rows: list[Sequence[object]] = []
    for account in dict.fromkeys(use.account if show_accounts else None for use in uses):
        rows += [[f"Account {account}", "", "", "", ""]] if account else []
        rows += [
            [use.id, use.kind, use.family, _percent(use.used), hourly(use.idle_hourly_cost)]
            for use in uses
            if account in (None, use.account)
        ]
    print_table(["Commitment", "Kind", "Family", ">Used", ">Idle $/h"], rows)
    for use in uses:
        if use.used is not None and use.why_unknown:
            say_wrapped(f"What {use.id} idles is unknown: {use.why_unknown}.")


def _percent(used: float | None) -> str:
    """Only a commitment that is wholly used shows 100%."""
    if used is None:
        return "unknown"
    return f"{used if used == 1 else min(used, 0.99):.0%}"


def _idle_total(known_cost: float, all_known: bool) -> str:
    if all_known:
        return per_hour_and_month(known_cost)
    return f"at least {per_hour_and_month(known_cost)}" if known_cost else "unknown"


def _print_on_demand(statement: Statement) -> None:
    cost = statement.on_demand_hourly_cost
    if cost is None:
        floor = statement.on_demand_at_least
        say(f"On-Demand: at least {per_hour_and_month(floor)}" if floor else "On-Demand: unknown")
        for reason in statement.why_unknown:
            say_wrapped(f"Because {reason}.")
        return
    say(f"On-Demand: {per_hour_and_month(cost)}")
    dearest = statement.if_compute_plans_are_full
    if dearest is not None and differs(dearest, cost):
        say()
        say_wrapped(
            "Fargate, Lambda and other Regions also draw on Compute plans. If they take all of them, "
            f"On-Demand is {per_hour_and_month(dearest)}. Give their share with --compute-plans-elsewhere."
        )
