"""Describe calls. Each returns a whole answer or raises: a partial read is never handed on."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, product
from typing import Any
from xml.etree.ElementTree import ParseError

from botocore.exceptions import ClientError

from zonal_ri.accounting.instances import UNKNOWN, Instance
from zonal_ri.accounting.reserved import Modification, ReservedInstance
from zonal_ri.aws import calling
from zonal_ri.errors import AwsError, InputError
from zonal_ri.inventory import records, replies
from zonal_ri.inventory.validation import Document

MAY_FILL_A_SLOT = ("pending", "running", "stopping")
_FILTER_VALUES = 200
_IDS_A_CALL = 200  # a reply to ids has no pages, so this bounds its size
_NO_SUCH_ID = ("InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed")


class Ec2:
    """An instance's tags can take 20 KB, so a reader whose memory is short names the `only_tags` to keep."""

    def __init__(self, client: Any, *, only_tags: Collection[str] | None = None) -> None:
        self._client = client
        self._only_tags = only_tags
        self.page_size = 1000  # the most that EC2 allows
        replies.install(client)

    def reserved_instances(self) -> list[ReservedInstance]:
        with _reading("ec2:DescribeReservedInstances"):
            return list(records.reserved_instances(self._client.describe_reserved_instances(), live=True))

    def modifications(self) -> list[Modification]:
        with _reading("ec2:DescribeReservedInstancesModifications"):
            pages = self._client.get_paginator("describe_reserved_instances_modifications").paginate()
            return [change for page in pages for change in records.modifications(page, live=True)]

    def zone_ids(self) -> dict[str, str]:
        with _reading("ec2:DescribeAvailabilityZones"):
            return records.zone_ids(self._client.describe_availability_zones())

    def look_up(self, ids: Collection[str]) -> dict[str, Instance]:
        """The instances that EC2 knows, of these.

        By `InstanceIds`, because EC2 may answer a filter by paging through the whole fleet. One unknown
        id fails such a call, so it is made again without the ids that the error names.
        """
        found: list[Instance] = []
        batches = list(_chunks(sorted(ids), _IDS_A_CALL))
        with _reading("ec2:DescribeInstances"):
            while batches:
                batch = batches.pop()
                try:
                    found += self._describe(InstanceIds=batch)
                except ClientError as error:
                    if error.response["Error"].get("Code") not in _NO_SUCH_ID:
                        raise
                    batches += _to_ask_again(batch, error.response["Error"].get("Message") or "")
        return {instance.id: instance for instance in found if instance.id != UNKNOWN}

    def listing(
        self,
        types: Collection[str],
        zones: Collection[str] = (),
        states: Collection[str] = MAY_FILL_A_SLOT,
        on_page: Callable[[list[Instance]], None] = lambda page: None,
    ) -> dict[str, Instance]:
        """By id. A record that names no type or zone is listed once for each that it could have."""
        narrowed = [{"Name": "instance-state-name", "Values": list(states)}]
        if zones:
            narrowed.append({"Name": "availability-zone", "Values": list(zones)})
        room = _FILTER_VALUES - sum(len(each["Values"]) for each in narrowed)
        found: list[Instance] = []
        with _reading("ec2:DescribeInstances"):
            for chunk in _chunks(sorted(types), room):
                filters = [{"Name": "instance-type", "Values": chunk}, *narrowed]
                for page in self._pages(Filters=filters, PaginationConfig={"PageSize": self.page_size}):
                    found += page
                    on_page(page)

        listing = {}
        for instance in _numbered(found):
            if instance.located:
                listing[instance.id] = instance
            else:
                listing |= _possibilities(instance, types, zones or self.zone_ids())
        return listing

    def every_instance(self, with_tags: Collection[str] = ()) -> list[Instance]:
        """Of any type and in any state, each once. Only those of the types `with_tags` keep their tags."""
        with _reading("ec2:DescribeInstances"):
            found = [
                instance if instance.instance_type in with_tags else replace(instance, tags={})
                for instance in self._described(PaginationConfig={"PageSize": self.page_size})
            ]
        return list({instance.id: instance for instance in _numbered(found)}.values())

    def capacity_reservation_pages(self) -> list[Document]:
        with _reading("ec2:DescribeCapacityReservations"):
            paginator = self._client.get_paginator("describe_capacity_reservations")
            return list(paginator.paginate(PaginationConfig={"PageSize": self.page_size}))

    def _describe(self, **request: Any) -> list[Instance]:
        return list(self._described(**request))

    def _described(self, **request: Any) -> Iterator[Instance]:
        return chain.from_iterable(self._pages(**request))

    def _pages(self, **request: Any) -> Iterator[list[Instance]]:
        paginator = self._client.get_paginator("describe_instances")
        for page in paginator.paginate(IncludeManagedResources=True, **request):
            yield list(records.instances(page, live=True, only_tags=self._only_tags))


@contextmanager
def _reading(action: str) -> Iterator[None]:
    with calling(action), replies.read_as_text():
        try:
            yield
        except (InputError, ParseError) as error:
            raise AwsError(f"{action}: EC2's reply cannot be read: {error}") from error


def _chunks(values: list[str], size: int) -> Iterator[list[str]]:
    return (values[start : start + size] for start in range(0, len(values), size))


def _to_ask_again(refused: list[str], message: str) -> list[list[str]]:
    """Never an empty batch, which would describe the whole fleet."""
    named = set(re.findall(r"[\w-]+", message))
    others = [instance_id for instance_id in refused if instance_id not in named]
    if len(refused) == 1 or not others:
        return []
    if len(others) < len(refused):
        return [others]
    # AWS does not promise the message's wording. Halving finds the unknown ids without it.
    middle = len(refused) // 2
    return [refused[:middle], refused[middle:]]


def _numbered(instances: Iterable[Instance]) -> Iterator[Instance]:
    """Names the records that have no id, so that each still takes a slot."""
    nameless = 0
    for instance in instances:
        if instance.id == UNKNOWN:
            nameless += 1
            instance = replace(instance, id=f"no-id-{nameless}")
        yield instance


def _possibilities(instance: Instance, types: Iterable[str], zones: Iterable[str]) -> dict[str, Instance]:
    """The instance as a member of each pool that it could be in, so that none of them over-offers."""
    its_types = types if instance.instance_type == UNKNOWN else [instance.instance_type]
    its_zones = zones if instance.zone == UNKNOWN else [instance.zone]
    return {
        f"{instance.id} as {instance_type} in {zone}": replace(
            instance, instance_type=instance_type, zone=zone
        )
        for instance_type, zone in product(its_types, its_zones)
    }
