"""DynamoDB requests in plain Python values."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from zonal_ri.aws import calling
from zonal_ri.errors import InputError
from zonal_ri.ledger import clock

Item = dict[str, Any]


class Key(NamedTuple):
    pk: str
    sk: str

    @property
    def id(self) -> str:
        """How a message names the item."""
        return f"{self.pk}/{self.sk}"


class Outcome(NamedTuple):
    """A conditional write's result, and the item as it then stood (empty if there is none)."""

    written: bool
    item: Item


@dataclass(frozen=True)
class Table:
    """In an expression `#x` is the attribute x, unless `names` maps it to a user's text."""

    name: str
    client: Any
    server_clock: clock.ServerClock | None = None  # is shown the Date of each response

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[\w.-]{3,255}|arn:\S+", self.name, re.ASCII):
            raise InputError(f"{self.name!r} is not a DynamoDB table name")

    def get(self, key: Key) -> Item:
        with calling("dynamodb:GetItem", self.name):
            response = self.client.get_item(**self._request(key), ConsistentRead=True)
        return _decoded(response.get("Item", {}))

    def query(self, pk: str) -> Iterator[Item]:
        return self._query(KeyConditionExpression="pk = :pk", ExpressionAttributeValues={":pk": {"S": pk}})

    def query_back_from(self, key: Key, page_size: int) -> Iterator[Item]:
        """This item and those that sort before it, the last first. A page is read only once it is wanted."""
        return self._query(
            KeyConditionExpression="pk = :pk AND sk <= :sk",
            ExpressionAttributeValues={":pk": {"S": key.pk}, ":sk": {"S": key.sk}},
            ScanIndexForward=False,
            Limit=page_size,
        )

    def _query(self, **request: Any) -> Iterator[Item]:
        sent_at = clock.system_time()
        with calling("dynamodb:Query", self.name):
            for page in self.client.get_paginator("query").paginate(
                TableName=self.name, ConsistentRead=True, **request
            ):
                self._observe(page, sent_at)
                yield from map(_decoded, page["Items"])

    def update(
        self, key: Key, change: str, condition: str, values: Item, names: Mapping[str, str] | None = None
    ) -> Outcome:
        request = self._request(key, values, names, UpdateExpression=change, ConditionExpression=condition)
        sent_at = clock.system_time()
        with calling("dynamodb:UpdateItem", self.name):
            try:
                response = self.client.update_item(
                    **request, ReturnValues="ALL_NEW", ReturnValuesOnConditionCheckFailure="ALL_OLD"
                )
            except ClientError as error:
                refusal: Mapping[str, Any] = error.response
                self._observe(refusal, sent_at)
                if refusal["Error"]["Code"] != "ConditionalCheckFailedException":
                    raise
                return Outcome(False, _decoded(refusal.get("Item", {})))
        self._observe(response, sent_at)
        return Outcome(True, _decoded(response["Attributes"]))

    def delete_together(self, *deletions: tuple[Key, str, Item]) -> bool:
        """Delete all of (key, condition, values), or none if any condition fails. Returns which."""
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
                return False
        return True

    def _observe(self, response: Mapping[str, Any], sent_at: datetime) -> None:
        date = response.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("date")
        if date and self.server_clock:
            self.server_clock.observe(date, sent_at)

    def _request(
        self, key: Key, values: Item | None = None, names: Mapping[str, str] | None = None, **expressions: str
    ) -> Item:
        request: Item = {"TableName": self.name, "Key": {"pk": {"S": key.pk}, "sk": {"S": key.sk}}}
        if expressions:
            used = re.findall(r"#(\w+)", " ".join(expressions.values()))
            request["ExpressionAttributeNames"] = {f"#{n}": (names or {}).get(n, n) for n in used}
        if values:
            request["ExpressionAttributeValues"] = _encoded(
                {f":{name}": value for name, value in values.items()}
            )
        return request | expressions


def assignments(values: Item) -> str:
    return ", ".join(f"#{name} = :{name}" for name in values)


def unchanged(seen: Item, *names: str) -> tuple[str, Item]:
    """A condition, with its values, that these attributes are still as `seen`, whatever their type."""
    clauses = (
        f"#{name} = :seen_{name}" if name in seen else f"attribute_not_exists(#{name})" for name in names
    )
    return " AND ".join(clauses), {f"seen_{name}": seen[name] for name in names if name in seen}


def _encoded(item: Item) -> Item:
    from zonal_ri.ledger import wire

    return {name: wire.encode(value) for name, value in item.items()}


def _decoded(item: Item) -> Item:
    from zonal_ri.ledger import wire

    return {name: wire.decode(value) for name, value in item.items()}
