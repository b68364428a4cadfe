from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial

from zonal_ri.accounting.census import Census
from zonal_ri.accounting.holdings import Holding, Totals
from zonal_ri.accounting.offerings import Offering
from zonal_ri.cli.commitment_options import with_commitments
from zonal_ri.cli.inputs import open_inputs
from zonal_ri.cli.options import At, Files, Format, Output, Region
from zonal_ri.cli.output import hourly, per_hour_and_month, print_json, say, say_wrapped, warn
from zonal_ri.cli.tables import print_table
from zonal_ri.inputs.counts import Counts
from zonal_ri.inputs.options import NO_OPTIONS, CommitmentOptions

# A report is often saved or pasted into a ticket, so it keeps to the screen's width there too.
_print_table = partial(print_table, in_a_pipe_too=True)
_say_wrapped = partial(say_wrapped, in_a_pipe_too=True)


@with_commitments
def report(
    files: Files = None,
    commitments: CommitmentOptions = NO_OPTIONS,
    at: At = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    """Count idle slots, from files or live EC2."""
    counts = open_inputs(files, at=at, region=region, commitments=commitments).counts()
    skipped = []
    for _, census in counts.censuses:
        skipped += [{"id": each.ri.id, "reason": each.reason} for each in census.verdicts if each.reason]
        warn(f"{instance.id}: {instance.problem}" for instance in census.instances if instance.problem)
    warn(f"{each.name} was not read: {each.reason}" for each in counts.unread)
    if output is Format.JSON:
        print_json(
            {
                "pools": list(map(_fields, counts.holdings)),
                "skipped": skipped,
                "totals": counts.totals,
                "unread": counts.unread,
            }
        )
        return
    if counts.holdings:
        _print_accounts(counts)
        say()
        _print_totals(counts.totals)
        _print_usage(counts.holdings)
    else:
        _say_wrapped(_why_no_pools([census for _, census in counts.censuses]))
    if skipped:
        say()
        _print_table(["Skipped RI", "Why"], [(ri["id"], ri["reason"]) for ri in skipped])


def _fields(holding: Holding) -> Mapping[str, object]:
    return asdict(holding.pool) | {
        "account": holding.account,
        "lent": holding.lent,
        "why_unknown": holding.why_unknown,
    }


def _print_accounts(counts: Counts) -> None:
    for number, account in enumerate(dict.fromkeys(holding.account for holding in counts.holdings)):
        if number:
            say()
        if account:
            say(f"Account {account}")
        own = [holding for holding in counts.holdings if holding.account == account]
        _print_pools(own, show_lent=counts.totals.lent != 0)


def _print_pools(holdings: Sequence[Holding], *, show_lent: bool) -> None:
    headers = ["Pool", ">Slots", ">Used", ">Idle", "Expires", ">Idle $/h"]
    if show_lent:
        headers.insert(4, ">Lent")
    rows = []
    for holding in holdings:
        pool = holding.pool
        cost = hourly(holding.idle_hourly_cost)
        row = [pool.pool_id, pool.reserved, pool.used, pool.available, _expires(pool), cost]
        if show_lent:
            row.insert(4, "?" if holding.lent is None else holding.lent)
        rows.append(row)
    _print_table(headers, rows)


def _expires(pool: Offering) -> str | None:
    if pool.next_expiry is None:
        return None
    day = pool.next_expiry.date().isoformat()
    return day if pool.expiring == pool.reserved else f"{pool.expiring} on {day}"


def _print_totals(totals: Totals) -> None:
    summary = f"{totals.available} of {totals.reserved} slots are idle"
    if totals.priced_idle_hourly_cost:
        at_least = "at least " if totals.why_unknown else ""
        summary += f", costing {at_least}{per_hour_and_month(totals.priced_idle_hourly_cost)}"
    _say_wrapped(f"{summary}.")
    if totals.why_unknown:
        _say_wrapped(f"The whole cost is unknown: {totals.why_unknown}.")
    if totals.lent:
        _say_wrapped(
            f"Lent: {totals.lent}. Another account's instance takes a lent slot's discount, so it is not "
            "wasted, and filling it is not free. `zonal-ri bill` gives what is wasted."
        )


def _print_usage(holdings: Sequence[Holding]) -> None:
    """Which clusters and NodePools fill each pool."""
    rows = []
    for holding in holdings:
        for usage in holding.pool.usage:
            rows.append((holding.pool.pool_id, usage.cluster, usage.nodepool, usage.instances))
    if rows:
        say()
        _print_table(["Pool", "Cluster", "NodePool", ">Instances"], rows)


def _why_no_pools(censuses: Sequence[Census]) -> str:
    verdicts = [verdict for census in censuses for verdict in census.verdicts]
    if not verdicts:
        where = "this account and Region" if len(censuses) == 1 else "the accounts that were read"
        return f"There are no Reserved Instances in {where}."
    if any(verdict.unreadable for verdict in verdicts):
        return "No Zonal RI counts, and some of EC2's records cannot be read."
    if any(verdict.ri.zonal for verdict in verdicts):
        return "No Zonal RI counts at this time. For an old export, set the clock with --at."
    return (
        "There are only regional RIs here. EC2 applies their discount in any zone and they reserve no "
        "capacity, so there are no slots to count. `zonal-ri bill` shows how well they are used."
    )
