"""How large a document, and the values in it, may be. docs/command-line.md states each limit."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator

from zonal_ri.errors import InputError
from zonal_ri.inventory.records import YEARS

MAX_JSON_BYTES = 4 * 2**30
MAX_YAML_BYTES = 256 * 2**20
MAX_DEPTH = 100
MAX_NUMBER_LENGTH = 1000
# How much a file's YAML aliases may expand to, all together.
MAX_ALIASED_VALUES = 1_000_000
MAX_ALIASED_CHARACTERS = 16_000_000

TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


def check_depth(documents: Iterable[Any]) -> None:
    """Refuses nesting that could overflow the stack when a document is copied, compared or printed."""
    level: Iterable[Any] = [documents]
    for _ in range(MAX_DEPTH + 1):
        # Keyed by identity, so that a part which is shared, or holds itself, is visited once a level.
        next_level = {}
        for parent in level:
            children = parent.values() if isinstance(parent, dict) else parent
            for child in children:
                if isinstance(child, (dict, list)):
                    next_level[id(child)] = child
        if not next_level:
            return
        level = next_level.values()
    raise InputError(TOO_DEEP)


def check_number_length(text: str) -> None:
    if len(text) > MAX_NUMBER_LENGTH:
        raise InputError(f"the number {text[:20]}... is longer than {MAX_NUMBER_LENGTH} characters")


def without_nan(fields: dict[str, Any]) -> dict[str, Any]:
    """For fields that we copy into our output unread. Every field that we do read has its own bounds."""
    try:
        json.dumps(fields, allow_nan=False, default=str)
    except ValueError:
        raise InputError("it holds NaN or Infinity, which Kubernetes cannot store") from None
    return fields


def plausible(time: datetime) -> datetime:
    """Refuses an impossible year. A time that names no time zone is taken to be in UTC."""
    if time.year not in YEARS:
        raise InputError(f"the year {time.year} is out of range ({YEARS[0]} to {YEARS[-1]})")
    return time if time.tzinfo else time.replace(tzinfo=UTC)


Timestamp = Annotated[datetime, AfterValidator(plausible)]
