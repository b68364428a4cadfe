"""Offerings for which EC2 lately had no capacity. Each mark is an item of its own, apart from the pools."""

import re
from datetime import timedelta

from zonal_ri.accounting.pools import ON_DEMAND, SPOT
from zonal_ri.accounting.times import MILLISECOND
from zonal_ri.errors import InputError, LedgerFormatError
from zonal_ri.ledger.items import FORMAT, MARKS
from zonal_ri.ledger.table import Key, Table, assignments

LIFETIME = timedelta(minutes=3)


def put(table: Table, instance_type: str, zone: str, capacity_type: str, now: int) -> None:
    for value, pattern, what in (
        (instance_type, r"[a-z0-9-]{1,40}\.[a-z0-9-]{1,40}", "an instance type, such as g5.xlarge"),
        (zone, r"[a-z]+(-[a-z]+){1,2}-[0-9]+[a-z-][a-z0-9-]{0,30}", "a zone name, such as us-east-1a"),
        (capacity_type, f"{ON_DEMAND}|{SPOT}", f"a capacity type: {ON_DEMAND} or {SPOT}"),
    ):
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise InputError(f"{value!r:.80} is not {what}")
    expires_at = now + LIFETIME // MILLISECOND
    values = {"format": FORMAT, "expires_at": expires_at, "ttl": expires_at // 1000 + 3600}
    table.update(
        Key(MARKS, f"{instance_type}/{zone}/{capacity_type}"),
        f"SET {assignments(values)}",
        "attribute_not_exists(#expires_at) OR #expires_at < :expires_at",  # a slow clock cannot shorten it
        values,
    )


def read(table: Table, now: int) -> frozenset[tuple[str, str, str]]:
    marked = set()
    for item in table.query(MARKS):
        try:
            instance_type, zone, capacity_type = item["sk"].split("/")
            if item["expires_at"] > now:
                marked.add((instance_type, zone, capacity_type))
        except (KeyError, TypeError, ValueError) as error:
            raise LedgerFormatError(f"the mark {item['sk']} is damaged: {error!r}") from error
    return frozenset(marked)
