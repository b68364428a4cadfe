"""As much of DynamoDB as the ledger uses, a hundred times faster than moto. A test holds the two together."""

import math
from email.utils import format_datetime
from functools import lru_cache

from botocore.exceptions import ClientError

from harness.memory_aws import expressions
from zonal_ri.sandbox.ec2_api import refusal

PAGE_BYTES = 2**20
ITEM_BYTES = 400 * 1024


class MemoryTable:
    """Items are in wire form and are never changed in place, so they can be handed out as they are."""

    def __init__(self, clock):
        self.clock = clock
        self.items, self._sizes = {}, {}
        self.on_write = lambda key, before, after: None
        self.read_units = self.write_units = 0

    def call(self, action, request):
        metadata = {"ResponseMetadata": _metadata(self.clock())}
        try:
            return getattr(self, f"_{action}")(request) | metadata
        except ClientError as error:
            error.response |= metadata
            raise

    def edit(self, key, item):
        """Replace an item as someone at the console would. An empty one deletes it."""
        self._store(key, item, _size({"M": item}))

    def copy(self):
        twin = MemoryTable(self.clock)
        twin.items, twin._sizes = dict(self.items), dict(self._sizes)
        return twin

    def _get_item(self, request):
        key = _key(request["Key"])
        self.read_units += math.ceil(self._sizes.get(key, 1) / 4096)
        return {"Item": self.items[key]} if key in self.items else {}

    def _query(self, request):
        values = request["ExpressionAttributeValues"]
        wanted = expressions.condition(request["KeyConditionExpression"])
        keys = sorted(
            k for k in self.items if k[0] == values[":pk"]["S"] and wanted(self.items[k], {}, values)
        )
        forward = request.get("ScanIndexForward", True)
        if start := request.get("ExclusiveStartKey"):
            keys = [k for k in keys if (k > _key(start) if forward else k < _key(start))]
        page, size = {"Items": []}, 0
        for key in keys if forward else reversed(keys):
            page["Items"].append(self.items[key])
            size += self._sizes[key]
            if size >= PAGE_BYTES or len(page["Items"]) == request.get("Limit"):
                page["LastEvaluatedKey"] = self.items[key]
                break
        self.read_units += math.ceil(max(size, 1) / 4096)
        return page

    def _update_item(self, request):
        key, before = self._admit(request, request["Key"])
        names, values = _substitutions(request)
        after = dict(before or request["Key"])
        for path, value in expressions.update(request["UpdateExpression"]):
            _assign(after, [names.get(part, part) for part in path], value and value(before, names, values))
        self._write(key, before, after)
        return {"Attributes": after}

    def _put_item(self, request):
        self._write(*self._admit(request, request["Item"]), request["Item"])
        return {}

    def _delete_item(self, request):
        self._write(*self._admit(request, request["Key"]), {})
        return {}

    def _transact_write_items(self, request):
        deletions = {_key(item["Delete"]["Key"]): item["Delete"] for item in request["TransactItems"]}
        if not all(_holds(deletion, self.items.get(key, {})) for key, deletion in deletions.items()):
            raise refusal("TransactionCanceledException")
        for key in deletions:
            self._write(key, self.items.get(key, {}), {})
        return {}

    def _admit(self, request, keyed):
        """Returns the key and the item of a write whose condition holds."""
        key = _key(keyed)
        item = self.items.get(key, {})
        if not _holds(request, item):
            self.write_units += math.ceil(self._sizes.get(key, 1) / 1024)
            raise ClientError({"Error": {"Code": "ConditionalCheckFailedException"}, "Item": item}, "write")
        return key, item

    def _write(self, key, before, after):
        old_size = self._sizes.get(key, _size({"M": {}}))
        size = old_size + _size_beyond(after, before) - _size_beyond(before, after)
        if size > ITEM_BYTES:
            raise refusal("ValidationException", "Item size has exceeded the maximum allowed size")
        self.write_units += math.ceil(max(old_size, size) / 1024)
        self._store(key, after, size)
        self.on_write(key, before, after)

    def _store(self, key, item, size):
        if item:
            self.items[key], self._sizes[key] = item, size
        elif key in self.items:
            del self.items[key], self._sizes[key]


@lru_cache(maxsize=1)
def _metadata(now):
    return {"HTTPHeaders": {"date": format_datetime(now, usegmt=True)}, "RetryAttempts": 0}


def _key(item):
    return item["pk"]["S"], item["sk"]["S"]


def _substitutions(request):
    return request.get("ExpressionAttributeNames", {}), request.get("ExpressionAttributeValues", {})


def _holds(request, item):
    condition = request.get("ConditionExpression", "")
    names, values = _substitutions(request)
    if expressions.placeholders(condition, request.get("UpdateExpression", "")) != {*names, *values}:
        raise refusal("ValidationException", "A name or value is unused, or is not defined")
    return not condition or expressions.condition(condition)(item, names, values)


def _size_beyond(item, other):
    """Of the attributes that `other` does not have just as they are."""
    return _size({"M": {name: value for name, value in item.items() if other.get(name) != value}})


def _size(value):
    ((kind, content),) = value.items()
    if kind == "N":
        return len(content) // 2 + 2
    if kind == "M":
        return 3 + sum([len(name.encode()) + 1 + _size(member) for name, member in content.items()])
    if kind == "L":
        return 3 + sum([1 + _size(member) for member in content])
    if kind in ("NULL", "BOOL"):
        return 1
    return len(content.encode() if kind == "S" else content)


def _assign(members, path, value):
    """Copies each map on the way down, because older versions of the item share them."""
    for name in path[:-1]:
        if "M" not in members.get(name, {}):
            raise refusal("ValidationException", "The document path is invalid for update")
        members[name] = {"M": dict(members[name]["M"])}
        members = members[name]["M"]
    if value is None:
        members.pop(path[-1], None)
    else:
        members[path[-1]] = value
