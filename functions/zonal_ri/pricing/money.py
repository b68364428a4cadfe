"""Amounts of money, all for one hour."""

from dataclasses import dataclass

MICROS = 10**6  # in a dollar. A search counts in these, so that its sums are exact


@dataclass(frozen=True, slots=True)
class Cost:
    """USD, in two cases, since we cannot see how much of the Compute plans Fargate and others take.

    The two are equal if there is no such plan, or if the user has said how much is taken.
    """

    plans_free: float  # if unseen usage takes none of the Compute plans
    plans_full: float  # if it takes all of them

    @property
    def highest(self) -> float:
        return max(self.plans_free, self.plans_full)


def to_micros(dollars: float | None) -> int:
    """An unknown price counts as 0. `Bill.unpriced` says when that makes a total unknown."""
    return round((dollars or 0) * MICROS)


def total_of(*costs: float | None) -> float | None:
    """The sum is unknown if any part is."""
    known = [cost for cost in costs if cost is not None]
    return round(sum(known), 10) + 0.0 if len(known) == len(costs) else None
