"""Kubernetes quantities, held exactly as whole thousandths."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from zonal_ri.errors import InputError

Resources = Mapping[str, int]

CPU = "cpu"
MEMORY = "memory"
NODES = "nodes"  # in a NodePool's limits
PODS = "pods"
STORAGE = "ephemeral-storage"

ONE = 1000  # one CPU, byte, pod or GPU, in thousandths
MIB = 2**20 * ONE
GIB = 2**30 * ONE

_LARGEST = 2**63 * ONE  # 8Ei, which is also the most that Kubernetes holds
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", start=1)}
_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40}))([KMGTPE]i|[numkMGTPE]?|[eE][+-]?\d{1,2})", re.ASCII
)


@lru_cache(maxsize=4096)
def parse(text: str) -> int:
    """A quantity such as 500m or 16Gi, in thousandths. It is rounded up, as Kubernetes does."""
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        raise InputError(f"{text!r:.60} is not a Kubernetes quantity, such as 500m, 2 or 16Gi")
    number, suffix = match.groups()
    amount = math.ceil(Fraction(number) * _multiplier(suffix) * ONE)
    if amount < 0:
        raise InputError(f"{text} is negative")
    if amount > _LARGEST:
        raise InputError(f"{text} is more than the largest quantity, 8Ei")
    return amount


def _multiplier(suffix: str) -> Fraction:
    if suffix in _BINARY:
        return Fraction(_BINARY[suffix])
    if suffix in _EXPONENTS:
        return Fraction(10) ** _EXPONENTS[suffix]
    return Fraction(10) ** int(suffix[1:])  # scientific notation, such as e3


def spell(resource: str, amount: int) -> str:
    """An amount in thousandths, written as Kubernetes would write it."""
    whole, fraction = divmod(amount, ONE)
    if fraction:
        return f"{amount}m"
    in_bytes = resource in (MEMORY, STORAGE) or resource.startswith("hugepages-")
    if whole and in_bytes:
        for suffix, unit in reversed(_BINARY.items()):
            if whole % unit == 0:
                return f"{whole // unit}{suffix}"
    return str(whole)
