"""Rows of JSON, compressed into one attribute. A write is paid for by the KB."""

import json
import zlib
from collections.abc import Collection, Sequence
from types import NoneType
from typing import Any

from zonal_ri.accounting.history import DAY
from zonal_ri.ledger.fields import MOST_SLOTS

MAX_UNPACKED_BYTES = 8_000_000  # a damaged item must not take the sweep's memory
_LARGEST_NUMBER = MOST_SLOTS * DAY

# The types that one position of a row may have.
WHOLE = (int,)
NUMBER = (int, float)
TEXT = (str,)
TEXT_OR_NULL = (str, NoneType)


def as_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def pack(value: object) -> bytes:
    return zlib.compress(as_json(value))


def unpack(packed: Any) -> Any:
    """None if it is damaged."""
    try:
        unpacker = zlib.decompressobj()
        value = json.loads(unpacker.decompress(packed, MAX_UNPACKED_BYTES))
    except (TypeError, ValueError, RecursionError, zlib.error):
        return None
    return value if unpacker.eof else None  # only at its end has a stream's checksum been compared


def all_fit(rows: Collection[object], positions: Sequence[tuple[type, ...]]) -> bool:
    """A column at a time, which is several times faster.

    A later release may have added columns at the end.
    """
    lists = [row for row in rows if isinstance(row, list) and len(row) >= len(positions)]
    if len(lists) < len(rows):
        return False
    for column, types in zip(zip(*lists, strict=False), positions, strict=False):
        if not set(map(type, column)).issubset(types):
            return False
        numbers = set(column) - {None} if int in types else ()
        if not all(0 <= number <= _LARGEST_NUMBER for number in numbers):
            return False
    return True
