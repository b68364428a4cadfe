"""The kinds of commitment that a result was worked out without."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    SAVINGS_PLANS = "Savings Plans"
    REGIONAL_RIS = "regional RIs"
    CAPACITY_RESERVATIONS = "Capacity Reservations"
    OTHER_ACCOUNTS = "other accounts"


@dataclass(frozen=True)
class NotSeen:
    kind: Kind
    remedy: str  # the flag, right or export that would show it
    # Files are the whole truth, so what they lack does not exist. What AWS did not tell us may exist.
    may_exist: bool = False


def none_seen(remedy: str, *, may_exist: bool = False) -> tuple[NotSeen, ...]:
    return tuple(NotSeen(kind, remedy, may_exist) for kind in Kind)


def in_words(not_seen: Iterable[NotSeen]) -> list[str]:
    """One line for each remedy."""
    by_remedy = defaultdict(list)
    for each in not_seen:
        by_remedy[each.remedy].append(each.kind)
    return [f"{_listed(kinds)} were not considered: {remedy}" for remedy, kinds in by_remedy.items()]


def why_waiting(hourly_saving: float, doubts: Iterable[NotSeen]) -> str:
    causes = "; ".join(in_words(doubts))
    return f"moves that may save ${hourly_saving:.4f} an hour wait, as they could raise the bill: {causes}"


def _listed(kinds: list[Kind]) -> str:
    *first, last = kinds
    return f"{', '.join(first)} and {last}" if first else last
