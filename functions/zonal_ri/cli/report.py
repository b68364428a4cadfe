from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Annotated

import typer

from zonal_ri.accounting.census import Census
from zonal_ri.accounting.holdings import Holding, Totals
from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.slot_savings import Tag
from zonal_ri.accounting.users import users_of
from zonal_ri.cli.commitment_options import with_commitments
from zonal_ri.cli.inputs import open_inputs
from zonal_ri.cli.options import At, Files, Format, Output, Region
from zonal_ri.cli.output import fields_of, hourly, per_hour_and_month, print_json, say, say_wrapped, warn
from zonal_ri.cli.tables import print_table
from zonal_ri.cli.users import Users, print_users, tag_in_words, users_fields
from zonal_ri.errors import InputError
from zonal_ri.inputs.counts import Counts
from zonal_ri.inputs.options import NO_OPTIONS, CommitmentOptions

# A report is often saved or pasted into a ticket, so it keeps to the screen's width there too.
_print_table = partial(print_table, in_a_pipe_too=True)
_say_wrapped = partial(say_wrapped, in_a_pipe_too=True)

_LONGEST_TAG_KEY = 128

# By account and pool id.
Filling = Mapping[tuple[str | None, str], Users]


@with_commitments
def report(
    files: Files = None,
    owner_tag: Annotated[
        str | None,
        typer.Option(
            metavar="KEY", envvar="ZONAL_RI_OWNER_TAG", help="Also split the use by this tag, such as team."
        ),
    ] = None,
    commitments: CommitmentOptions = NO_OPTIONS,
    at: At = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    if owner_tag is not None and not 0 < len(owner_tag.strip()) <= _LONGEST_TAG_KEY:
        raise InputError(f"--owner-tag: a tag's key has 1 to {_LONGEST_TAG_KEY} characters, such as team")
    counts = open_inputs(files, at=at, region=region, commitments=commitments).counts()
    skipped = []
    for _, census in counts.censuses:
        skipped += [{"id": each.ri.id, "reason": each.reason} for each in census.verdicts if each.reason]
        warn(f"{instance.id}: {instance.problem}" for instance in census.instances if instance.problem)
    warn(f"{each.name} was not read: {each.reason}" for each in counts.unread)
    filling = {
        (account, key.id): users_of(key.id, census.holders.get(key, ()), owner_tag, {})
        for account, census in counts.censuses
        for key in census.pools
    }
    if owner_tag:
        warn(_doubts_about(owner_tag, counts))
    if output is Format.JSON:
        print_json(
            {
                "pools": [_fields(holding, filling) for holding in counts.holdings],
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
        _print_users(filling, owner_tag)
    else:
        _say_wrapped(_why_no_pools([census for _, census in counts.censuses]))
    if skipped:
        say()
        _print_table(["Skipped RI", "Why"], [(ri["id"], ri["reason"]) for ri in skipped])


def _doubts_about(tag: str, counts: Counts) -> Iterator[str]:
    holders = [
        instance
        for _, census in counts.censuses
        for key in census.pools
        for instance in census.holders.get(key, ())
    ]
    keys = {key for instance in holders for key in instance.tags}
    if holders and tag not in keys:
        meant = tag.partition("=")[0].strip().lower()
        near = min((key for key in keys if key.lower() == meant), default=None)
        yield f"no instance in a slot has the tag {tag}" + (f": did you mean {near}?" if near else "")


def _fields(holding: Holding, filling: Filling) -> Mapping[str, object]:
    return fields_of(holding.pool) | {
        "account": holding.account,
        "lent": holding.lent,
        "why_unknown": holding.why_unknown,
        "owners": users_fields(filling[holding.account, holding.pool.pool_id]),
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


def _print_users(filling: Filling, tag: str | None) -> None:
    if not any(filling.values()):
        return
    several = len({account for account, _ in filling}) > 1
    pools = {
        f"{pool_id} of {account}" if several else pool_id: users
        for (account, pool_id), users in filling.items()
    }
    say()
    print_users(pools, in_a_pipe_too=True)
    if tag:
        instances = Counter[str]()
        for users in filling.values():
            for user, use in users.items():
                instances[tag_in_words(Tag(tag, user.value))] += use.total
        say()
        _print_table(["Tag", ">Instances"], sorted(instances.items(), key=lambda row: (-row[1], row[0])))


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
