"""The history for a terminal: a chart and totals for each pool, then the saving, in 80 columns."""

import sys
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from zonal_ri.accounting.history import Totals
from zonal_ri.accounting.slot_savings import Saving, Savings, sum_of
from zonal_ri.cli.history_statement import (
    UNKNOWN_SHARE,
    Statement,
    dollars,
    hours,
    saved,
    why_unpriced,
)
from zonal_ri.cli.output import say
from zonal_ri.cli.users import owner_in_words, tag_in_words
from zonal_ri.text import printable

_WIDTH = 80
_MOST_MARKS = 31
_MOST_ROWS = 20
_LABEL_WIDTH = 31


class _Marks(NamedTuple):
    none_idle: str
    idle: str  # from a little to all
    legend: str


_BLOCKS = _Marks("·", "▁▂▃▄▅▆▇█", "▁ to █ share idle")
_ASCII = _Marks(".", "123456789#", "1 to 9 tenths idle, # all")


def print_statement(statement: Statement) -> None:
    _print_pools(statement)
    if statement.total.used:
        _print_savings(statement.savings)


def _print_pools(statement: Statement) -> None:
    periods = statement.periods(_MOST_MARKS)
    marks = _BLOCKS if (sys.stdout.encoding or "").lower().startswith("utf") else _ASCII

    say(f"Slot-hours from {statement.period}, the dearest first")
    say()
    say(_line("Pool", "Used", "Idle", "Unknown", "Idle cost"))
    for pool_id, totals in statement.pools.items():
        chart = "".join(_mark(statement.in_period(period, pool_id), marks) for period in periods)
        say(pool_id)
        say(_line(f"  {chart}", *_figures(totals)))
        if reason := totals.why_no_cost:
            _say_wrapped(f"The cost is unknown: {reason}.", indent="  ")
    total = statement.total
    say()
    say(_line("Total", *_figures(total)))
    if total.idle_cost is None and total.priced_idle_cost:
        say(f"The idle time that has a price cost {dollars(total.priced_idle_cost)}.")
    say()
    period = "a day" if len(periods[0]) == 1 else f"{len(periods[0])} days"
    say(f"A mark is {period}:  {marks.none_idle} none idle   {marks.legend}   ? 10% or more unknown")
    say("Unknown time is time that no sweep could count. It is not in the idle cost.")


def _print_savings(savings: Savings) -> None:
    total = savings.total
    say()
    say(f"What the used slots saved: {saved(total)}")
    if total.elsewhere_time:
        _say_wrapped(
            f"{dollars(total.elsewhere)} is what the work of {hours(total.elsewhere_time)} slot-hours "
            "would have cost elsewhere, on its own NodePool.",
            indent="  ",
        )
    if total.list_price_time:
        _say_wrapped(
            f"{dollars(total.list_price)} is the list price of {hours(total.list_price_time)} slot-hours "
            "whose owners chose the instance type themselves.",
            indent="  ",
        )
    if total.unpriced_time:
        _say_wrapped(why_unpriced(total), indent="  ")
    _print_split("Owner", [(owner_in_words(owner), each) for owner, each in savings.by_owner.items()])
    if savings.by_tag:
        _print_split("Tag", [(tag_in_words(tag), each) for tag, each in savings.by_tag.items()])


def _print_split(title: str, rows: Sequence[tuple[str, Saving]]) -> None:
    if len(rows) > _MOST_ROWS + 1:
        rest = [each for _, each in rows[_MOST_ROWS:]]
        rows = [*rows[:_MOST_ROWS], (f"{len(rest):,} more, which -o json lists", sum_of(rest))]
    say()
    say(_split_line(title, "Used", "Elsewhere", "List price", "Unpriced h"))
    for name, each in rows:
        label = printable(name)
        if cell_len(label) > _LABEL_WIDTH:
            say(label)
            label = ""
        elsewhere = dollars(each.elsewhere) if each.elsewhere_time else "-"
        list_price = dollars(each.list_price) if each.list_price_time else "-"
        unpriced = hours(each.unpriced_time) if each.unpriced_time else "-"
        say(_split_line(label, hours(each.time), elsewhere, list_price, unpriced))


def _split_line(label: str, *figures: str) -> str:
    used, elsewhere, list_price, unpriced = figures
    return f"{set_cell_size(label, _LABEL_WIDTH)} {used:>9} {elsewhere:>13} {list_price:>13} {unpriced:>10}"


def _mark(totals: Totals, marks: _Marks) -> str:
    if not totals.time:
        return " "
    if totals.unknown >= UNKNOWN_SHARE * totals.time:
        return "?"
    if not totals.idle:
        return marks.none_idle
    height = round(len(marks.idle) * totals.idle / totals.time)
    return marks.idle[max(height, 1) - 1]


def _figures(totals: Totals) -> tuple[str, ...]:
    return hours(totals.used), hours(totals.idle), hours(totals.unknown), dollars(totals.idle_cost)


def _line(label: str, *figures: str) -> str:
    used, idle, unknown, cost = figures
    return f"{label:<33} {used:>10} {idle:>9} {unknown:>9} {cost:>14}"


def _say_wrapped(text: str, indent: str) -> None:
    for line in textwrap.wrap(
        text, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    ):
        say(line)
