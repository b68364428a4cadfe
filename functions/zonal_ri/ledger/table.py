"""DynamoDB requests in plain Python values."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from boto3.dynamodb.types import TypeDeserializer, TypeSerializer
from botocore.exceptions import ClientError

from zonal_ri.aws import calling
from zonal_ri.errors import InputError

Item = dict[str, Any]

_encode = TypeSerializer().serialize
_decode = TypeDeserializer().deserialize


class Key(NamedTuple):
    pk: str
    sk: str


class Outcome(NamedTuple):
    """A conditional write's result, and the item as it then stood (empty if there is none)."""

    written: bool
    item: Item


@dataclass(frozen=True)
class Table:
    """In an expression `#x` is the attribute x, unless `names` maps it to a user's text."""

    name: str
    client: Any

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[\w.-]{3,255}|arn:\S+", self.name, re.ASCII):
            raise InputError(f"{self.name!r} is not a DynamoDB table name")

    def get(self, key: Key) -> Item:
        with calling("dynamodb:GetItem", self.name):
            response = self.client.get_item(**self._request(key), ConsistentRead=True)
        return _decoded(response.get("Item", {}))

    def query(self, pk: str) -> Iterator[Item]:
        with calling("dynamodb:Query", self.name):
            for page in self.client.get_paginator("query").paginate(
                TableName=self.name,
                ConsistentRead=True,
                KeyConditionExpression="pk = :pk",
                ExpressionAttributeValues={":pk": {"S": pk}},
            ):
                yield from map(_decoded, page["Items"])

    def update(
        self, key: Key, change: str, condition: str, values: Item, names: Mapping[str, str] | None = None
    ) -> Outcome:
        request = self._request(key, values, names, UpdateExpression=change, ConditionExpression=condition)
        with calling("dynamodb:UpdateItem", self.name):
            try:
                response = self.client.update_item(
                    **request, ReturnValues="ALL_NEW", ReturnValuesOnConditionCheckFailure="ALL_OLD"
                )
            except ClientError as error:
                refusal: Mapping[str, Any] = error.response
                if refusal["Error"]["Code"] != "ConditionalCheckFailedException":
                    raise
                return Outcome(False, _decoded(refusal.get("Item", {})))
        return Outcome(True, _decoded(response["Attributes"]))

    def delete_together(self, *deletions: tuple[Key, str, Item]) -> None:
        """Delete all of (key, condition, values), or none if any condition fails."""
        items = [
            {"Delete": self._request(key, values, ConditionExpression=condition)}
            for key, condition, values in deletions
        ]
        with calling("dynamodb:DeleteItem", self.name):
            try:
                self.client.transact_write_items(TransactItems=items)
            except ClientError as error:
                if error.response["Error"]["Code"] != "TransactionCanceledException":
                    raise

    def _request(
        self, key: Key, values: Item | None = None, names: Mapping[str, str] | None = None, **expressions: str
    ) -> Item:
        request: Item = {"TableName": self.name, "Key": {"pk": {"S": key.pk}, "sk": {"S": key.sk}}}
        if expressions:
            used = re.findall(r"#(\w+)", " ".join(expressions.values()))
            request["ExpressionAttributeNames"] = {f"#{n}": (names or {}).get(n, n) for n in used}
        if values:
            request["ExpressionAttributeValues"] = {f":{n}": _encode(value) for n, value in values.items()}
        return request | expressions


def assignments(values: Item) -> str:
    return ", ".join(f"#{name} = :{name}" for name in values)


def _decoded(item: Item) -> Item:
    return {name: _decode(value) for name, value in item.items()}
