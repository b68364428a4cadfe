"""Tables, JSON and notes. Whatever comes from a user's tags or files is shown as text, never as markup."""

import json
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import fields
from datetime import datetime
from itertools import islice
from typing import Any

from zonal_ri.accounting.times import HOURS_A_MONTH, iso
from zonal_ri.cli.streams import note
from zonal_ri.cli.tables import screen_width
from zonal_ri.text import printable

_ROWS_AT_ONCE = 2_000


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
    print(_as_json(value, sort_keys=sort_keys))


def print_long_json(name: str, rows: Iterable[object], rest: Mapping[str, object]) -> None:
    """An object whose first field is a list that is too long to hold as text."""
    rows = iter(rows)
    print(f'{{\n  "{name}": [', end="")
    separator = ""
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        inside = _as_json(some).removeprefix("[").removesuffix("\n]")
        print(separator + inside.replace("\n", "\n  "), end="")
        separator = ","
    print(f"\n  ],{_as_json(rest).removeprefix('{')}")


def _as_json(value: object, *, sort_keys: bool = False) -> str:
    """It is ASCII, so no text of a user's can drive a terminal."""
    try:
        compact = json.dumps(value, default=_plain, sort_keys=sort_keys, allow_nan=False)
    except ValueError:  # JSON has no NaN or Infinity. Such a number is unknown, and so is null
        finite = json.loads(json.dumps(value, default=_plain), parse_constant=lambda _: None)
        compact = json.dumps(finite, sort_keys=sort_keys)
    import msgspec  # it indents several times faster than json does

    return msgspec.json.format(compact, indent=2)


def fields_of(record: Any) -> dict[str, Any]:
    """Unlike `asdict`, it copies nothing."""
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _plain(unknown: Any) -> object:
    return iso(unknown) if isinstance(unknown, datetime) else fields_of(unknown)


def differs(other: float | None, dollars: float | None) -> bool:
    """Whether a second figure is known, and is worth showing beside the first: a dollar a month apart."""
    return other is not None and (dollars is None or abs(other - dollars) * HOURS_A_MONTH >= 1)


def hourly(dollars: float | None) -> str:
    return "unknown" if dollars is None else f"{dollars:,.4f}"


def per_hour_and_month(dollars: float) -> str:
    return f"${dollars:,.4f} an hour (${dollars * HOURS_A_MONTH:,.0f} a month)"
