"""As much of DynamoDB as the ledger uses, a hundred times faster than moto. A test holds the two together."""

import math
import operator
import re
from decimal import Decimal
from functools import cache

from botocore.exceptions import ClientError

from zonal_ri.sandbox.ec2_api import refusal

COMPARISONS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
PAGE_BYTES = 2**20


class MemoryTable:
    """Items are in wire form and are never changed in place, so they can be handed out as they are."""

    def __init__(self):
        self.items, self._sizes = {}, {}
        self.on_write = lambda key, before, after: None
        self.read_units = self.write_units = 0

    def call(self, action, request):
        return getattr(self, f"_{action}")(request)

    def _get_item(self, request):
        key = _key(request["Key"])
        self.read_units += math.ceil(self._sizes.get(key, 1) / 4096)
        return {"Item": self.items[key]} if key in self.items else {}

    def _query(self, request):
        pk, start = request["ExpressionAttributeValues"][":pk"]["S"], request.get("ExclusiveStartKey")
        page, size = {"Items": []}, 0
        for key in sorted(k for k in self.items if k[0] == pk and (not start or k > _key(start))):
            page["Items"].append(self.items[key])
            if (size := size + self._sizes[key]) >= PAGE_BYTES:
                page["LastEvaluatedKey"] = self.items[key]
                break
        self.read_units += math.ceil(max(size, 1) / 4096)
        return page

    def _update_item(self, request):
        key = _key(request["Key"])
        before, size = self.items.get(key, {}), self._sizes.get(key, 1)
        if not self._holds(request):
            self.write_units += math.ceil(size / 1024)
            raise ClientError(
                {"Error": {"Code": "ConditionalCheckFailedException"}, "Item": before}, "update"
            )
        old, names, values = {"M": before}, *_substitutions(request)
        new = {"M": before or request["Key"]}
        for path, value in _update(request["UpdateExpression"]):
            new = _with(new, [names[part] for part in path], value and value(old, names, values))
        if (new_size := _size(new)) > 400 * 1024:
            raise refusal("ValidationException", "Item size has exceeded the maximum allowed size")
        self.write_units += math.ceil(max(size, new_size) / 1024)
        self.items[key], self._sizes[key] = new["M"], new_size
        self.on_write(key, before, new["M"])
        return {"Attributes": new["M"]}

    def _transact_write_items(self, request):
        deletions = [item["Delete"] for item in request["TransactItems"]]
        if not all(map(self._holds, deletions)):
            raise refusal("TransactionCanceledException")
        for key in (_key(deletion["Key"]) for deletion in deletions):
            del self._sizes[key]
            self.on_write(key, self.items.pop(key), {})
        return {}

    def _holds(self, request):
        item = {"M": self.items.get(_key(request["Key"]), {})}
        return _condition(request["ConditionExpression"])(item, *_substitutions(request))


def _key(item):
    return item["pk"]["S"], item["sk"]["S"]


def _substitutions(request):
    return request["ExpressionAttributeNames"], request.get("ExpressionAttributeValues", {})


def _size(value):
    ((kind, content),) = value.items()
    if kind == "M":
        return 3 + sum(len(name.encode()) + 1 + _size(member) for name, member in content.items())
    if kind == "L":
        return 3 + sum(1 + _size(member) for member in content)
    if kind == "N":
        return len(content) // 2 + 2
    return 1 if kind == "NULL" else len(content.encode() if kind == "S" else content)


def _with(value, path, member):
    if "M" not in (value or {}):
        raise refusal("ValidationException", "The document path is invalid for update")
    members = dict(value["M"])
    members[path[0]] = _with(members.get(path[0]), path[1:], member) if path[1:] else member
    if members[path[0]] is None:
        del members[path[0]]
    return {"M": members}


def _tokens(expression):
    if len(expression) > 4096:
        raise refusal("ValidationException", "Expression size has exceeded the maximum allowed size")
    return ["", *reversed(re.findall(r"[#:\w.]+|[<>]=?|\S", expression))]


# Each parser pops its tokens, and returns a function of (item, names, values).


@cache
def _condition(expression):
    return _either(_tokens(expression))


def _either(tokens, word="OR"):
    parts = []
    while not parts or (tokens[-1] == word and tokens.pop()):
        parts.append(_either(tokens, "AND") if word == "OR" else _test(tokens))
    combine = any if word == "OR" else all
    return lambda *scope: combine(part(*scope) for part in parts)


def _test(tokens):
    if tokens[-1] == "(":
        return _bracketed(tokens, _either)[0]
    if tokens[-1].startswith("attribute_"):
        wanted, (path,) = tokens.pop() == "attribute_exists", _bracketed(tokens, _operand)
        return lambda *scope: (path(*scope) is not None) == wanted
    left, compare, right = _operand(tokens), COMPARISONS[tokens.pop()], _operand(tokens)

    def test(*scope):
        a, b = left(*scope), right(*scope)
        if not a or not b or a.keys() != b.keys():
            return False
        return compare(Decimal(a["N"]), Decimal(b["N"])) if "N" in a else compare(a["S"], b["S"])

    return test


def _bracketed(tokens, parse):
    parts = []
    while tokens.pop() != ")":
        parts.append(parse(tokens))
    return parts


def _operand(tokens):
    token = tokens.pop()
    if token == "size":
        (path,) = _bracketed(tokens, _operand)
        return lambda *scope: (value := path(*scope)) and {"N": str(len(value["M"]))}
    if token == "if_not_exists":
        path, default = _bracketed(tokens, _operand)
        return lambda *scope: path(*scope) or default(*scope)
    if token.startswith(":"):
        return lambda item, names, values: values[token]

    def follow(item, names, values):
        for part in token.split("."):
            item = item and item.get("M", {}).get(names[part])
        return item

    return follow


@cache
def _update(expression):
    """(path, value) pairs, where a value of None removes."""
    tokens, changes = _tokens(expression), []
    setting = tokens[-1] == "SET"
    while tokens.pop():
        path = tokens.pop().split(".")
        changes.append((path, _difference(tokens) if setting and tokens.pop() else None))
    return changes


def _difference(tokens):
    left = _operand(tokens)
    if tokens[-1] != "-":
        return left
    right = tokens.pop() and _operand(tokens)
    return lambda *scope: {"N": str(Decimal(left(*scope)["N"]) - Decimal(right(*scope)["N"]))}
