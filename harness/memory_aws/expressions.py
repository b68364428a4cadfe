"""DynamoDB's condition and update expressions, over items in wire form.

Each parser pops its tokens, and returns a function of (item, names, values).
"""

import operator
import re
from decimal import Decimal
from functools import cache

from zonal_ri.sandbox.ec2_api import refusal

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@cache
def condition(expression):
    return _any_of(_tokens(expression))


@cache
def update(expression):
    """(path, value) pairs, where a value of None removes."""
    tokens, changes = _tokens(expression), []
    while separator := tokens.pop():
        if separator != ",":
            setting = {"SET": True, "REMOVE": False}[separator]
        path = tokens.pop().split(".")
        changes.append((path, _difference(tokens) if setting and _take(tokens, "=") else None))
    return changes


@cache
def placeholders(*expressions):
    return set(re.findall(r"[#:]\w+", " ".join(expressions)))


def _tokens(expression):
    if len(expression) > 4096:
        raise refusal("ValidationException", "Expression size has exceeded the maximum allowed size")
    return ["", *reversed(re.findall(r"[#:\w.]+|<>|[<>]=?|\S", expression))]


def _take(tokens, word):
    return tokens[-1] == word and tokens.pop()


def _any_of(tokens):
    left = _all_of(tokens)
    if not _take(tokens, "OR"):
        return left
    right = _any_of(tokens)
    return lambda *scope: left(*scope) or right(*scope)


def _all_of(tokens):
    left = _test(tokens)
    if not _take(tokens, "AND"):
        return left
    right = _all_of(tokens)
    return lambda *scope: left(*scope) and right(*scope)


def _test(tokens):
    if _take(tokens, "NOT"):
        negated = _test(tokens)
        return lambda *scope: not negated(*scope)
    if tokens[-1] == "(":
        return _bracketed(tokens, _any_of)[0]
    if _take(tokens, "attribute_type"):
        path, kind = _bracketed(tokens, _operand)
        return lambda *scope: kind(*scope)["S"] in (path(*scope) or {})
    if tokens[-1] in ("attribute_exists", "attribute_not_exists"):
        wanted = tokens.pop() == "attribute_exists"
        (path,) = _bracketed(tokens, _operand)
        return lambda *scope: (path(*scope) is not None) == wanted
    left, comparator, right = _operand(tokens), tokens.pop(), _operand(tokens)
    if comparator == "BETWEEN" and _take(tokens, "AND"):
        above, below = _ordered(left, ">=", right), _ordered(left, "<=", _operand(tokens))
        return lambda *scope: above(*scope) and below(*scope)
    if comparator in ("=", "<>"):
        return lambda *scope: _equal(left(*scope), right(*scope)) == (comparator == "=")
    return _ordered(left, comparator, right)


def _equal(a, b):
    if not a or not b:
        return False
    return a == b or ("N" in a and "N" in b and Decimal(a["N"]) == Decimal(b["N"]))


def _ordered(left, comparator, right):
    compare = ORDERINGS[comparator]

    def test(*scope):
        a, b = left(*scope) or {}, right(*scope) or {}
        if "N" in a and "N" in b:
            return compare(Decimal(a["N"]), Decimal(b["N"]))
        return "S" in a and "S" in b and compare(a["S"], b["S"])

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
        return lambda *scope: _length(path(*scope))
    if token == "if_not_exists":
        path, default = _bracketed(tokens, _operand)
        return lambda *scope: path(*scope) or default(*scope)
    if token.startswith(":"):
        return lambda item, names, values: values[token]
    first, *rest = token.split(".")

    def follow(item, names, values):
        value = item.get(names.get(first, first))
        for part in rest:
            value = value and value.get("M", {}).get(names.get(part, part))
        return value

    return follow


def _length(value):
    for kind, content in (value or {}).items():
        if kind not in ("N", "NULL", "BOOL"):
            return {"N": str(len(content))}
    return None


def _difference(tokens):
    left = _operand(tokens)
    if not _take(tokens, "-"):
        return lambda *scope: _present(left(*scope))
    right = _operand(tokens)
    return lambda *scope: {"N": str(_number(left(*scope)) - _number(right(*scope)))}


def _present(value):
    if value is None:
        raise refusal("ValidationException", "The expression refers to an attribute that does not exist")
    return value


def _number(value):
    if "N" not in _present(value):
        raise refusal("ValidationException", "An operand in the update expression has an incorrect data type")
    return Decimal(value["N"])
