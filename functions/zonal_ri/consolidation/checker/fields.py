"""Reads one field of a raw manifest, by its path.

The manifests have been validated, but not tidied. A null is an absent field, and YAML may have read a text
as a number or a boolean.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter

from zonal_ri.inputs.documents.limits import Timestamp
from zonal_ri.kube import quantities

Raw = Mapping[str, Any]

_FLAG = TypeAdapter(bool)
_NUMBER = TypeAdapter(int)
_TIME: TypeAdapter[datetime] = TypeAdapter(Timestamp)


def find(raw: Raw, *path: str) -> Any:
    """None if any step of the path is absent."""
    found: Any = raw
    for name in path:
        found = found.get(name)
        if found is None:
            return None
    return found


def items(raw: Raw, *path: str) -> list[Any]:
    return list(find(raw, *path) or ())


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def text(raw: Raw, *path: str) -> str:
    found = find(raw, *path)
    return "" if found is None else as_text(found)


def texts(raw: Raw, *path: str) -> dict[str, str]:
    found = find(raw, *path) or {}
    return {key: as_text(value) for key, value in found.items() if value is not None}


def amounts(raw: Raw, *path: str) -> dict[str, int]:
    """Quantities, in thousandths."""
    return {resource: quantities.parse(amount) for resource, amount in texts(raw, *path).items()}


def flag(raw: Raw, *path: str) -> bool:
    return _FLAG.validate_python(find(raw, *path) or False)


def number(raw: Raw, *path: str) -> int:
    return _NUMBER.validate_python(find(raw, *path) or 0)


def time(raw: Raw, *path: str) -> datetime | None:
    found = find(raw, *path)
    return None if found is None else _TIME.validate_python(found)


def name_of(manifest: Raw) -> str:
    return text(manifest, "metadata", "name")


def namespace_of(manifest: Raw) -> str:
    return text(manifest, "metadata", "namespace") or "default"


def is_being_deleted(manifest: Raw) -> bool:
    return find(manifest, "metadata", "deletionTimestamp") is not None
