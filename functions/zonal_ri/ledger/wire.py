"""DynamoDB's attribute values, to and from plain Python ones.

It imports boto3, which a command that only reads files can do without. So it is imported on first use.
"""

from base64 import b64decode
from decimal import Decimal

from boto3.dynamodb.types import TypeDeserializer, TypeSerializer


class _Serializer(TypeSerializer):
    def _serialize_n(self, value: Decimal | int) -> str:
        return str(value)


class _Deserializer(TypeDeserializer):
    """boto3's own raises on a number that DynamoDB accepts, such as 1e40 written out in full."""

    def _deserialize_n(self, value: str) -> Decimal:
        return Decimal(value)

    def _deserialize_b(self, value: bytes | str) -> bytes:
        return b64decode(value) if isinstance(value, str) else value  # see aws.client


encode = _Serializer().serialize
decode = _Deserializer().deserialize
