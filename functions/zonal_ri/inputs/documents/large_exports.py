"""Reads a large listing of instances or of Kubernetes objects, and skips the fields that we never use.

Those are nine tenths of its bytes. This reader takes only what the AWS CLI and kubectl write. It leaves any
other file to the one in files.py, which is several times slower, and can say on which line a fault is.
"""

from functools import cache
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.json import Decoder

from zonal_ri.inputs.documents import limits, trimming
from zonal_ri.inventory.records import INSTANCE_FIELDS, SIGNS_OF_A_WHOLE_RECORD

# People edit smaller files by hand, so those are worth checking for a repeated key at any depth.
LARGE = 4 * 2**20

_RESERVATION: trimming.Fields = {
    "OwnerId": None,
    "Instances": dict.fromkeys(INSTANCE_FIELDS | SIGNS_OF_A_WHOLE_RECORD),
}


class _Key:
    """No two are equal, so a key that is repeated is seen twice."""

    def __init__(self, _: type, name: str) -> None:
        self.name = name


class _Item(msgspec.Struct):
    kind: str = ""


def parse(data: bytes | bytearray) -> list[Any] | None:
    """Every document in it, or None if it is not such a file."""
    if len(data) < LARGE:
        return None
    try:
        documents = Decoder(dict[_Key, Raw], dec_hook=_Key).decode_lines(data)
        parts = [{key.name: raw for key, raw in document.items()} for document in documents]
        if sum(map(len, parts)) < sum(map(len, documents)):
            return None
        return [{name: _decoded(name, raw) for name, raw in document.items()} for document in parts]
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return None


def _decoded(name: str, raw: Raw) -> Any:
    if (
        name == "Reservations"
    ):  # nothing of an instance's is copied or printed whole, so its depth is no danger
        return msgspec.json.decode(raw, type=trimming.type_keeping(_RESERVATION))
    is_a_list_of_objects = name == "items"
    value = (
        [*map(_kubernetes_object, _decoder(list[Raw]).decode(raw))]
        if is_a_list_of_objects
        else msgspec.json.decode(raw)
    )
    limits.check_depth([{name: value}])
    return value


def _kubernetes_object(raw: Raw) -> Any:
    if _decoder(_Item).decode(raw).kind == "Pod":
        return trimming.sharing_parts(_pod_decoder().decode(raw))
    return msgspec.json.decode(raw)


_decoder = cache(Decoder)


@cache
def _pod_decoder() -> Decoder[Any]:
    return Decoder(trimming.type_of("Pod"))
