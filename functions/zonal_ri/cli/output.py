"""Tables, JSON and notes. Whatever comes from a user's tags or files is shown as text, never as markup."""

import json
import textwrap
from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime
from typing import Any

from zonal_ri.accounting.times import HOURS_A_MONTH, iso
from zonal_ri.cli.streams import note
from zonal_ri.cli.tables import screen_width
from zonal_ri.text import printable


def say(line: str = "") -> None:
    print(printable(line))


def say_wrapped(text: str, *, in_a_pipe_too: bool = False, bullet: str = "") -> None:
    """A line breaks only at a space, so ids and flags stay whole."""
    for line in textwrap.wrap(
        printable(text),
        screen_width(in_a_pipe_too=in_a_pipe_too),
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    ):
        print(line)


def warn(lines: Iterable[str]) -> None:
    for line in dict.fromkeys(lines):
        note(f"warning: {line}")


def print_json(value: object, *, sort_keys: bool = False) -> None:
    def plain(unknown: Any) -> object:
        return iso(unknown) if isinstance(unknown, datetime) else asdict(unknown)

    # JSON has no NaN or Infinity. Such a number is unknown, and so is null.
    finite = json.loads(json.dumps(value, default=plain), parse_constant=lambda _: None)
    print(json.dumps(finite, indent=2, sort_keys=sort_keys))


def hourly(dollars: float | None) -> str:
    return "unknown" if dollars is None else f"{dollars:,.4f}"


def per_hour_and_month(dollars: float) -> str:
    return f"${dollars:,.4f} an hour (${dollars * HOURS_A_MONTH:,.0f} a month)"
