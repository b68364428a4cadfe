from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any

import typer

from zonal_ri.accounting.times import to_millis
from zonal_ri.billing.audit import compare
from zonal_ri.billing.commitments import Commitment
from zonal_ri.billing.pool_days import PoolDay, pool_days
from zonal_ri.billing.report import Report
from zonal_ri.cli.bill_options import BillSource, with_bill_source
from zonal_ri.cli.commitment_options import NoSharing, accounts_not_sharing
from zonal_ri.cli.history_statement import dollars
from zonal_ri.cli.ledger_history import LedgerHistory
from zonal_ri.cli.options import Format, Output, TableName
from zonal_ri.cli.output import print_json, say, say_wrapped, warn
from zonal_ri.cli.streams import note
from zonal_ri.cli.tables import print_table
from zonal_ri.errors import InputError, ZonalRiError
from zonal_ri.ledger.history import Detail

Fields = dict[str, Any]

_MOST_ROWS = 20
_NOT_HOURLY = "the bill is by the day or the month, so no hour can be compared: create an hourly one"


@with_bill_source
def audit(
    source: BillSource,
    no_sharing: NoSharing = None,
    summary: Annotated[
        bool, typer.Option("--summary", help="Print only what holds no id or tag, for a bug report.")
    ] = False,
    table: TableName = None,
    output: Output = Format.TABLE,
) -> None:
    """With --table, it sets the ledger's history beside the bill too."""
    if not source.is_given:
        raise InputError("no bill was given: pass its file, folder or S3 prefix with -f, or --athena")
    not_sharing = accounts_not_sharing(no_sharing)
    report = source.read()
    comparison = compare(report, not_sharing, note)
    warnings = [*report.warnings, *[_NOT_HOURLY] * (not report.is_hourly)]
    days = _beside_the_ledger(report, table, source.region) if table else None
    warn(warnings)
    found: Fields = {
        "format": report.format,
        "since": report.hours.time_of(0),
        "until": report.hours.time_of(report.hours.length),
        "on_demand_cost": round(report.on_demand_cost, 6),
        "commitments_by_kind": dict(Counter(each.kind for each in report.commitments)),
        **comparison._asdict(),
        "warnings": warnings,
    }
    if days is not None:
        found["pool_days_compared"] = len(days)
        found["pool_days_agreed"] = sum(each.agrees for each in days)
        found["pool_days_by_cause"] = dict(
            Counter(each.why for each in days if not each.agrees).most_common()
        )
    commitments = sorted(map(_fields_of, report.commitments), key=_the_most_idle_first)
    if output is Format.JSON:
        details = {"commitments": commitments} | ({} if days is None else {"pool_days": days})
        print_json(found if summary else found | details)
        return
    if not summary:
        _print_commitments(commitments)
        _print_pool_days(days or [])
    _print_summary(found)


def _beside_the_ledger(report: Report, table: str, region: str | None) -> list[PoolDay] | None:
    try:
        ledger = LedgerHistory.open(table, region)
        first, last = (to_millis(report.hours.time_of(hour)) for hour in (0, report.hours.length))
        history = ledger.between(first, last, Detail.HOURS)
    except ZonalRiError as error:
        warn([f"the ledger was not compared: {error}"])
        return None
    warn(history.warnings)
    return list(pool_days(report, history.totals, ledger.snapshot.account))


def _fields_of(commitment: Commitment) -> Fields:
    item = commitment.item
    totals = commitment.totals._asdict()
    del totals["unseen_hours"]
    return {
        "id": commitment.id,
        "arn": commitment.arn,
        "kind": commitment.kind,
        "account": commitment.account,
        "instance_type": item and item.product.instance_type,
        "zone": item and item.zone,
        **{name: None if total is None else round(float(total), 6) for name, total in totals.items()},
    }


def _the_most_idle_first(commitment: Fields) -> tuple[bool, float, str]:
    return commitment["idle_cost"] is None, -(commitment["idle_cost"] or 0), commitment["id"]


def _print_commitments(commitments: Sequence[Fields]) -> None:
    if not commitments:
        return
    rows = [
        (
            each["id"],
            " ".join(filter(None, [each["instance_type"] or each["kind"], each["zone"]])),
            *(_hours(each[name]) for name in ("used_hours", "lent_hours", "idle_hours")),
            dollars(each["idle_cost"]),
        )
        for each in commitments[:_MOST_ROWS]
    ]
    print_table(["Commitment", "Is", ">Used h", ">Lent h", ">Idle h", ">Idle cost"], rows, in_a_pipe_too=True)
    if len(commitments) > _MOST_ROWS:
        say(f"And {len(commitments) - _MOST_ROWS:,} more that idled less, which -o json lists.")
    say()


def _print_pool_days(days: Sequence[PoolDay]) -> None:
    differing = [each for each in days if not each.agrees]
    differing.sort(key=lambda each: -abs(each.billed_used_hours - each.used_hours))
    if not differing:
        return
    rows = [
        (each.pool_id, each.date, *map(_hours, (each.billed_used_hours, each.used_hours, each.unknown_hours)))
        for each in differing[:_MOST_ROWS]
    ]
    print_table(["Pool", "Day", ">Billed h", ">Ledger h", ">Unknown"], rows, in_a_pipe_too=True)
    say("Those are the used hours of the days that differ most. -o json has every day.")
    say()


def _print_summary(found: Fields) -> None:
    last_day = found["until"] - timedelta(hours=1)
    kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(found["commitments_by_kind"].items()))
    say("Summary, which holds no ids or tags:")
    _say(
        f"A {found['format']} of {found['since']:%Y-%m-%d} to {last_day:%Y-%m-%d}, "
        f"with {kinds or 'no commitment'}."
    )
    _say(f"AWS billed {dollars(found['on_demand_cost'])} for instances at On-Demand rates.")
    if found["hours_compared"]:
        _say(
            f"Our rules give AWS's On-Demand cost in {found['hours_agreed']:,} of "
            f"{found['hours_compared']:,} hours."
        )
    if hours := found["hours_with_other_instances"]:
        _say(f"In {hours:,} of those, AWS covered other types than our rules did, for the same cost.")
    for each in found["differences"][:_MOST_ROWS]:
        _say(
            f"{each.hours:,} h from {each.first_hour:%Y-%m-%d %H:%M}, "
            f"{each.family} in {each.region}: AWS has "
            f"{dollars(each.billed)} and we have {dollars(each.ours)}. Probably {each.why}."
        )
    if "pool_days_compared" in found:
        agreed, compared = found["pool_days_agreed"], found["pool_days_compared"]
        _say(
            f"The ledger is within 1% of the bill on {agreed:,} of {compared:,} pool-days."
            if compared
            else "The ledger's history and the bill have no whole day in common."
        )
        for why, count in found["pool_days_by_cause"].items():
            _say(f"On {count:,}, {why}.")


def _hours(hours: float | None) -> str:
    return "unknown" if hours is None else f"{hours:,.1f}"


def _say(text: str) -> None:
    say_wrapped(text, in_a_pipe_too=True, bullet="  - ")
