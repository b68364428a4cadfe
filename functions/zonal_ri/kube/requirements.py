"""Karpenter's requirements. Each says which values a label may have, and whether it may be absent."""

import re
from collections.abc import ItemsView, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from zonal_ri.errors import InputError
from zonal_ri.kube.labels import canonical

OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte")

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_VALUES_SHOWN = 6  # in a message


@dataclass(frozen=True)
class Requirement:
    """Build one with `of`, and intersect two on the same key with `&`."""

    key: str
    only: frozenset[str] | None = None  # the values of In; None if the values are not listed
    never: frozenset[str] = frozenset()  # the values of NotIn
    lowest: int | None = None  # inclusive, from Gt or Gte
    highest: int | None = None  # inclusive, from Lt or Lte
    may_be_absent: bool = False
    min_values: int = 0
    spelling: str = field(default="", compare=False)  # the key as the user wrote it

    @classmethod
    def of(cls, key: str, operator: str, values: Iterable[str] = (), min_values: int = 0) -> Self:
        listed = frozenset(values)
        exists = cls(canonical(key), min_values=min_values, spelling=key)
        if operator not in OPERATORS:
            raise InputError(f"the operator {operator!r:.40} is not one of {', '.join(OPERATORS)}")
        if operator == "In":
            if len(listed) < max(1, min_values):
                needed = f"minValues ({min_values}) values" if min_values else "one value"
                raise InputError(f"In needs at least {needed}")
            return replace(exists, only=listed)
        if operator == "NotIn":
            return replace(exists, never=listed, may_be_absent=True)
        if operator == "DoesNotExist":
            return replace(exists, only=frozenset(), may_be_absent=True)
        if operator == "Exists":
            return exists

        if len(listed) != 1 or not _INTEGER.fullmatch(min(listed)):
            raise InputError(f"{operator} needs one whole number in values, not {_abbreviated(listed)}")
        bound = int(min(listed))
        if operator == "Gt":
            return replace(exists, lowest=bound + 1)
        if operator == "Gte":
            return replace(exists, lowest=bound)
        if operator == "Lt":
            return replace(exists, highest=bound - 1)
        return replace(exists, highest=bound)

    def admits(self, value: str | None) -> bool:
        """Whether the label may have this value. None stands for an absent label."""
        if value is None:
            return self.may_be_absent
        if value in self.never:
            return False
        if self.only is not None and value not in self.only:
            return False
        if self.lowest is None and self.highest is None:
            return True
        if not _INTEGER.fullmatch(value):
            return False
        if self.lowest is not None and int(value) < self.lowest:
            return False
        return self.highest is None or int(value) <= self.highest

    @property
    def satisfiable(self) -> bool:
        """False if the requirements that were intersected contradict each other."""
        if self.may_be_absent:
            return True
        if self.only is not None:
            return bool(self.only)
        if self.lowest is None or self.highest is None:
            return True
        return self.lowest <= self.highest

    def __and__(self, other: Self) -> Self:
        both = replace(
            self,
            may_be_absent=self.may_be_absent and other.may_be_absent,
            min_values=max(self.min_values, other.min_values),
        )
        # If either side lists its values, the result is those of them that the other side admits.
        if self.only is not None:
            return both._listing(filter(other.admits, self.only))
        if other.only is not None:
            return both._listing(filter(self.admits, other.only))
        lower_bounds = [bound for bound in (self.lowest, other.lowest) if bound is not None]
        upper_bounds = [bound for bound in (self.highest, other.highest) if bound is not None]
        return replace(
            both,
            never=self.never | other.never,
            lowest=max(lower_bounds, default=None),
            highest=min(upper_bounds, default=None),
        )

    def _listing(self, values: Iterable[str]) -> Self:
        """A copy that admits exactly these values."""
        return replace(self, only=frozenset(values), never=frozenset(), lowest=None, highest=None)

    def __str__(self) -> str:
        if self.only:
            return f"In {_abbreviated(self.only)}"
        if self.only is not None:
            return "DoesNotExist" if self.may_be_absent else "nothing"
        parts = []
        if self.lowest is not None:
            parts.append(f"Gte {self.lowest}")
        if self.highest is not None:
            parts.append(f"Lte {self.highest}")
        if self.never:
            parts.append(f"NotIn {_abbreviated(self.never)}")
        return " and ".join(parts) or "Exists"

    def mismatch(self, subject: str, value: str | None) -> str:
        """A message that says why `subject`, whose label has this value, does not match."""
        if not self.satisfiable:
            return f"{self.spelling}: the requirements on it contradict each other"
        if value is None:
            found = "no such label"
        elif value == "":
            found = "an empty value"
        else:
            found = value
        return f"{self.spelling}: wanted {self}, and {subject} has {found}"


class Requirements(Mapping[str, Requirement]):
    """Requirements by canonical label key. Several on one key are intersected into one."""

    def __init__(self, requirements: Iterable[Requirement] = ()) -> None:
        self._by_key: dict[str, Requirement] = {}
        for new in requirements:
            if new.key in self._by_key:
                self._by_key[new.key] &= new
            else:
                self._by_key[new.key] = new

    @classmethod
    def from_labels(cls, labels: Mapping[str, str]) -> Self:
        return cls(Requirement.of(key, "In", [value]) for key, value in labels.items())

    def admits(self, key: str, value: str | None) -> bool:
        return key not in self._by_key or self._by_key[key].admits(value)

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Whether these labels, whose keys must be canonical, meet every requirement."""
        return all(requirement.admits(labels.get(key)) for key, requirement in self._by_key.items())

    def __and__(self, other: "Requirements") -> "Requirements":
        return Requirements((*self._by_key.values(), *other._by_key.values()))

    def __getitem__(self, key: str) -> Requirement:
        return self._by_key[key]

    def items(self) -> ItemsView[str, Requirement]:
        return self._by_key.items()  # Mapping's own looks each key up again

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_key)

    def __len__(self) -> int:
        return len(self._by_key)

    def __hash__(self) -> int:
        return hash(frozenset(self._by_key.values()))

    def __repr__(self) -> str:
        terms = "; ".join(f"{key} {requirement}" for key, requirement in self.items())
        return f"Requirements({terms})"


def _abbreviated(values: frozenset[str]) -> str:
    shown = ", ".join(sorted(values)[:_VALUES_SHOWN])
    if len(values) > _VALUES_SHOWN:
        return f"[{shown} and {len(values) - _VALUES_SHOWN} more]"
    return f"[{shown}]"
