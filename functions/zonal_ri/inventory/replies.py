"""Reads EC2's XML replies in botocore's place, for two reasons.

botocore converts every field of every record, and most of an EKS node's record is interfaces and
addresses that we never read. It also fails a whole reply over one number or date that it cannot
convert. So we take only the fields that we want, as text, and `records` judges each record alone.
botocore still signs, sends, retries and pages, and its service model still names the fields.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any
from xml.etree.ElementTree import Element, fromstring

from zonal_ri.inventory.records import INSTANCE_FIELDS

# Most of a node's XML. Cutting these out is several times quicker than parsing them.
_BULK = (b"networkInterfaceSet", b"blockDeviceMapping")

_ours = ContextVar("ours", default=False)


def install(client: Any) -> None:
    """Prepare a client for `read_as_text`. Its other callers get botocore's replies, as before."""
    from botocore.client import BaseClient  # which a command that only reads files need not import

    if isinstance(client, BaseClient):
        client.meta.events.register("before-parse.ec2", _read, unique_id=__name__)


@contextmanager
def read_as_text() -> Iterator[None]:
    token = _ours.set(True)
    try:
        yield
    finally:
        _ours.reset(token)


def _read(
    operation_model: Any, response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any
) -> None:
    if _ours.get() and response_dict["status_code"] == 200:
        root = fromstring(_without_bulk(response_dict["body"]))
        customized_response_dict.update(_value(root, operation_model.output_shape))
        response_dict["body"] = b"<Response/>"  # all that is left for botocore to parse


def _without_bulk(body: bytes) -> bytes:
    """No tag's text can match these names, since XML escapes its "<"."""
    for name in _BULK:
        head, *parts = body.split(b"<%b>" % name)
        body = head + b"".join(part.partition(b"</%b>" % name)[2] for part in parts)
    return body


def _value(element: Element, shape: Any) -> Any:
    if shape.type_name == "list":
        return [_value(item, shape.member) for item in element]
    if shape.type_name != "structure":
        return element.text
    wanted = _wanted_members(shape)
    structure = {}
    for child in element:
        if member := wanted.get(child.tag.rpartition("}")[2]):
            name, member_shape = member
            structure[name] = _value(child, member_shape)
    return structure


@lru_cache(maxsize=64)
def _wanted_members(shape: Any) -> dict[str, tuple[str, Any]]:
    """Each member's name in boto3 and its shape, by its name in XML."""
    return {
        member.serialization.get("name", name): (name, member)
        for name, member in shape.members.items()
        if shape.name != "Instance" or name in INSTANCE_FIELDS
    }
