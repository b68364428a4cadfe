"""Rows of JSON, compressed into one attribute. A write is paid for by the KB."""

import json
import zlib
from collections.abc import Sequence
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


def fits(row: object, positions: Sequence[tuple[type, ...]]) -> bool:
    """A later release may have added positions at the end."""
    if not isinstance(row, list) or len(row) < len(positions):
        return False
    for value, types in zip(row, positions, strict=False):
        if type(value) not in types:
            return False
        if isinstance(value, int | float) and not 0 <= value <= _LARGEST_NUMBER:
            return False
    return True
