"""Describe calls. Each returns a whole answer or raises: a partial read is never handed on."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeVar

from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.reserved import Modification, ReservedInstance
from zonal_ri.aws import calling
from zonal_ri.errors import AwsError, InputError
from zonal_ri.inventory import records
from zonal_ri.inventory.records import Document

T = TypeVar("T")

MAY_FILL_A_SLOT = ("pending", "running", "stopping")
_FILTER_VALUES = 200


class Ec2:
    def __init__(self, client: Any) -> None:
        self._client = client

    def reserved_instances(self) -> list[ReservedInstance]:
        with calling("ec2:DescribeReservedInstances"):
            return _parsed(records.reserved_instances, [self._client.describe_reserved_instances()])

    def modifications(self) -> list[Modification]:
        with calling("ec2:DescribeReservedInstancesModifications"):
            pages = self._client.get_paginator("describe_reserved_instances_modifications").paginate()
            return _parsed(records.modifications, pages)

    def zone_ids(self) -> dict[str, str]:
        with calling("ec2:DescribeAvailabilityZones"):
            return records.zone_ids(self._client.describe_availability_zones())

    def look_up(self, ids: Collection[str]) -> dict[str, Instance]:
        """By filter, because one unknown id would fail a whole `InstanceIds` call."""
        return self._instances("instance-id", ids, {})

    def listing(
        self, types: Collection[str], zone: str | None = None, states: Collection[str] = MAY_FILL_A_SLOT
    ) -> dict[str, Instance]:
        narrowed = {"instance-state-name": states} | ({"availability-zone": [zone]} if zone else {})
        return self._instances("instance-type", types, narrowed)

    def _instances(
        self, name: str, values: Collection[str], narrowed: dict[str, Collection[str]]
    ) -> dict[str, Instance]:
        found: dict[str, Instance] = {}
        room = _FILTER_VALUES - sum(map(len, narrowed.values()))
        for chunk in _chunks(sorted(values), room):
            filters = [{"Name": n, "Values": list(v)} for n, v in {name: chunk, **narrowed}.items()]
            with calling("ec2:DescribeInstances"):
                pages = self._client.get_paginator("describe_instances").paginate(
                    Filters=filters, IncludeManagedResources=True, PaginationConfig={"PageSize": 1000}
                )
                found |= {instance.id: instance for instance in _parsed(records.instances, pages)}
        return found


def _chunks(values: list[str], size: int) -> Iterator[list[str]]:
    return (values[start : start + size] for start in range(0, len(values), size))


def _parsed(parse: Callable[[Document], Iterable[T]], pages: Iterable[Document]) -> list[T]:
    try:
        return [record for page in pages for record in parse(page)]
    except InputError as error:
        raise AwsError(f"EC2 sent a record that cannot be read: {error}") from error
