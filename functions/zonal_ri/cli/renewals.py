from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from zonal_ri import aws
from zonal_ri.accounting.history import DAY, Totals, by_pool
from zonal_ri.accounting.organization import Product
from zonal_ri.accounting.pools import PoolKey, key_of
from zonal_ri.billing import holdings as held
from zonal_ri.billing import offers
from zonal_ri.billing.offers import Holding
from zonal_ri.billing.renewals import Action, Advice, Adviser, NotAdvised
from zonal_ri.billing.report import Report
from zonal_ri.billing.whole_bill import WholeBill
from zonal_ri.billing.worth import DAYS, Forecast, Slots
from zonal_ri.catalog.pool_prices import pool_prices
from zonal_ri.cli.bill_options import BillSource, with_bill_source
from zonal_ri.cli.commitment_options import NoSharing, accounts_not_sharing
from zonal_ri.cli.ledger_history import LedgerHistory, Stretch
from zonal_ri.cli.options import Format, Output, TableName
from zonal_ri.cli.output import print_json, say, say_wrapped, warn
from zonal_ri.cli.streams import note
from zonal_ri.errors import AwsError, InputError, ZonalRiError
from zonal_ri.inventory.ec2 import Ec2
from zonal_ri.ledger.history import Detail

_OLD = timedelta(days=45)
_MOST_SHOWN = 20


@with_bill_source
def renewals(
    source: BillSource,
    no_sharing: NoSharing = None,
    ask_prices: Annotated[
        bool, typer.Option("--ask-prices", help="Ask EC2 what it sells now, though the bill is in files.")
    ] = False,
    table: TableName = None,
    output: Output = Format.TABLE,
) -> None:
    """It reads AWS's bill, the ledger, or both. It prints commands, and buys nothing."""
    if not (source.is_given or table):
        raise InputError(
            "nothing to judge by: pass AWS's bill with -f or --athena, or the ledger with --table"
        )
    warnings: list[str] = []
    if source.is_given:
        holdings, forecast = _by_the_bill(source, accounts_not_sharing(no_sharing), warnings)
        try:
            if table:
                ledger = LedgerHistory.open(table, source.region)
                forecast = _with_steering(forecast, holdings, _last_weeks(ledger), warnings)
        except ZonalRiError as error:
            warnings.append(f"the ledger was not read, so steered work counts at its list price: {error}")
    else:
        holdings, forecast = _by_the_ledger(source, LedgerHistory.open(table, source.region), warnings)

    on_sale = offers.listed(source.exports.parse(offers.LISTING, offers.offers_in))
    if not source.exports.has(offers.LISTING) and (ask_prices or source.is_in_aws or not source.is_given):
        on_sale = offers.asked_of_ec2(note)
    adviser = Adviser(holdings, forecast, on_sale)
    advice = sorted(adviser.advice(), key=lambda each: (each.ends is None, each.ends, each.pool_id))
    if any(each.price_from == "own" for each in advice):
        warnings.append(
            "some prices are the RIs' own. EC2 may ask more now, or sell none: --ask-prices checks"
        )
    warn(warnings)
    if output is Format.JSON:
        not_advised = [each._asdict() for each in adviser.not_advised]
        print_json({"advice": advice, "not_advised": not_advised, "warnings": warnings})
    else:
        _print(advice, adviser.not_advised)


def _by_the_bill(
    source: BillSource, not_sharing: Collection[str], warnings: list[str]
) -> tuple[list[Holding], Forecast]:
    report = source.read()
    if not report.is_hourly:
        raise InputError(
            "the bill is by the day or the month, and a slot is judged by the hour: create an hourly one"
        )
    warnings += report.warnings
    last = report.hours.time_of(report.hours.length)
    if datetime.now(UTC) - last > _OLD:
        warnings.append(f"the bill ends on {last.date()}, so this is advice for that time")
    holdings = _holdings_in(report, source, last)
    running = {each.key: report.hours.zeros() for each in holdings} | report.running()
    running = {key: counts[report.is_covered] for key, counts in running.items()}
    prices = _listed_prices(running, source, warnings) if source.exports.has("PriceList") else {}
    prices |= report.prices
    forecast = Forecast.from_hours(running, prices, held.hours_held(report))
    whole_bill = WholeBill(report, holdings, not_sharing, forecast.replaced)
    return holdings, replace(forecast, whole_bill=whole_bill.costs)


def _holdings_in(report: Report, source: BillSource, last: datetime) -> list[Holding]:
    ris = source.exports.reserved_instances()
    billed = {each.id: each for each in held.from_the_bill(report)}
    recorded = [
        replace(each, account=billed[each.id].account, slot_cost=each.slot_cost or billed[each.id].slot_cost)
        if each.id in billed
        else each
        for each in held.from_ec2(ris, None, last)
    ]
    known = {ri.id for ri in ris}
    return recorded + [each for each in billed.values() if each.id not in known]


def _by_the_ledger(
    source: BillSource, ledger: LedgerHistory, warnings: list[str]
) -> tuple[list[Holding], Forecast]:
    history = _last_weeks(ledger)
    days = history.recorded.days
    try:
        ris = (
            source.exports.reserved_instances()
            or Ec2(aws.client("ec2", aws.PATIENT, region=source.region)).reserved_instances()
        )
        holdings = list(held.from_ec2(ris, ledger.snapshot.account, datetime.now(UTC)))
    except AwsError as error:
        warnings.append(f"the RIs were not read, so each pool's are taken as one: {error}")
        holdings = list(held.from_the_ledger(ledger.snapshot, days[-1] if days else None))
    warnings.append(
        "the ledger sees only its own pools: other zones, other accounts, "
        "regional RIs and plans need the bill"
    )
    prices = _listed_prices({each.key for each in holdings}, source, warnings)
    return holdings, _with_steering(
        Forecast.from_history(days, ledger.now, prices), holdings, history, warnings
    )


def _last_weeks(ledger: LedgerHistory) -> Stretch:
    return ledger.between(ledger.now - DAYS * DAY, ledger.now, Detail.COUNTS)


def _listed_prices(
    keys: Collection[PoolKey], source: BillSource, warnings: list[str]
) -> dict[Product, float]:
    by_pool, faults = pool_prices(keys, source.exports, datetime.now(UTC), note)
    warnings += faults
    return {Product.of(key): by_pool[key.id] for key in keys if key.id in by_pool}


def _with_steering(
    forecast: Forecast, holdings: Sequence[Holding], history: Stretch, warnings: list[str]
) -> Forecast:
    warnings += history.warnings
    totals = {key: each for pool_id, each in by_pool(history.totals).items() if (key := key_of(pool_id))}
    warnings += _unpriced_steering(totals)
    return forecast.with_steering(totals, sum((Slots({each.key: each.count}) for each in holdings), Slots()))


def _unpriced_steering(totals: Mapping[PoolKey, Totals]) -> list[str]:
    return [
        f"some work was steered into {key.id}, and sync did not price it, "
        "so renewing may save less than is shown"
        for key, each in totals.items()
        if sum(use.unpriced for use in each.users.values()) > each.used / 10
    ]


def _print(advice: Sequence[Advice], not_advised: Sequence[NotAdvised]) -> None:
    if not (advice or not_advised):
        say("No Zonal RI was found, so there is none to renew.")
    heading = None
    for row in advice[:_MOST_SHOWN]:
        if heading != (row.pool_id, row.ri_id):
            heading = (row.pool_id, row.ri_id)
            say(row.pool_id)
            ends = f", which ends on {row.ends.date()}" if row.ends else ""
            _say(f"RI {row.ri_id or 'of this pool'}{ends}", "  ")
        action = {
            Action.RENEW: f"Renew {row.count}",
            Action.LAPSE: f"Let {row.count} lapse",
            Action.MOVE: f"Move {row.count} to {row.zone}",
        }[row.action]
        _say(
            f"{action}: saves ${row.yearly_saving:,.0f} a year, by {row.history_days:g} days of history.",
            "  - ",
        )
        _say(f"{row.reason[0].upper()}{row.reason[1:]}.", "    ")
        if row.command:
            say(f"    {row.command}")  # on one line, so that it can be copied
        say()
    if len(advice) > _MOST_SHOWN:
        say(f"And {len(advice) - _MOST_SHOWN:,} more rows for RIs that end later, which -o json lists.")
    for each in not_advised:
        _say(f"No advice on {each.pool_id}: {each.reason}.")
    if any(row.action is Action.RENEW for row in advice):
        _say(
            "A Zonal RI's renewal cannot be queued or cancelled. On the day, "
            "run its command without --dry-run."
        )


def _say(text: str, bullet: str = "") -> None:
    say_wrapped(text, in_a_pipe_too=True, bullet=bullet)
