"""What a pool's slots would save in the coming year, going by the last four weeks.

A slot is judged on those weeks and on the later two alone, and is worth the lower figure. So work that has
just begun is not yet counted on, and nor is work that has just stopped. No trend is projected: on real
demand, every way of doing so saved less.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from zonal_ri.accounting.history import DAY, HOUR, Day, Totals
from zonal_ri.accounting.organization import Product
from zonal_ri.accounting.pools import PoolKey, key_of

DAYS = 28
LEAST_DAYS = 14
HOURS = 24 * DAYS

_WEEK = 168
_WEEKS_OF_MEMORY = 52
# A type is being replaced in a Region if this little is left of its peak, and other types took this much of
# it.
_LEFT, _TAKEN_OVER = 0.25, 0.5
# That says something about another Region only if the peak was this large beside the use there.
_COMPARABLE = 0.25

Slots = Counter[PoolKey]


class Use(NamedTuple):
    """How many instances one pool had, and for what share of the time."""

    counts: np.ndarray
    shares: np.ndarray  # [2, counts] of the four weeks, and of the later two
    days: float

    @classmethod
    def of(cls, counts: np.ndarray, hours: np.ndarray, later_hours: np.ndarray) -> Self:
        times = np.array([hours, later_hours], float)
        days = hours.sum() / 24 if later_hours.any() else 0
        return cls(counts, times / np.maximum(times.sum(axis=1, keepdims=True), 1e-9), float(days))

    def filled(self, slots: int) -> np.ndarray:
        """[2] the mean number of that many slots that are in use."""
        filled: np.ndarray = self.shares @ np.minimum(self.counts, slots)
        return filled


class Steered(NamedTuple):
    """The work that was sent to a pool because its slots were free."""

    unsteered: float  # the mean number of slots that other work filled. That would be there anyway
    hourly_cost: float  # what one instance's work would have cost elsewhere


class Replacement(NamedTuple):
    region: str
    left: float  # the share of the type's peak there that still runs


@dataclass(frozen=True, kw_only=True, eq=False)
class Forecast:
    uses: Mapping[PoolKey, Use]
    prices: Mapping[Product, float]
    replaced: Mapping[Product, Replacement] = field(default_factory=dict)
    steered: Mapping[PoolKey, Steered] = field(default_factory=dict)
    # The On-Demand cost of each hour with these slots, if another commitment bears on the pool.
    whole_bill: Callable[[PoolKey, Slots], np.ndarray | None] = lambda *_: None

    @classmethod
    def from_hours(
        cls,
        running: Mapping[PoolKey, np.ndarray],
        prices: Mapping[Product, float],
        hours_held: Mapping[PoolKey, int],
    ) -> Self:
        """Every array ends at the same hour. A pool is judged only since it has had RIs, by `hours_held`."""
        replaced = _being_replaced(running, prices)
        uses = {}
        for key, counts in running.items():
            age = np.arange(min(len(counts), HOURS))[::-1]
            is_counted = age < hours_held.get(key, HOURS)
            left = replaced[Product.of(key)].left if Product.of(key) in replaced else 1
            uses[key] = Use.of(counts[-HOURS:] * left, is_counted, is_counted & (age < HOURS // 2))
        return cls(uses=uses, prices=prices, replaced=replaced)

    @classmethod
    def from_history(cls, days: Sequence[Day], now: int, prices: Mapping[Product, float]) -> Self:
        seconds: dict[str, Counter[int]] = defaultdict(Counter)
        later: dict[str, Counter[int]] = defaultdict(Counter)
        for day in days:
            for window, length in ((seconds, DAYS), (later, DAYS // 2)):
                for pool_id, at_each_count in (
                    day.seconds_at.items() if now - day.last.read_at < length * DAY else ()
                ):
                    window[pool_id].update(at_each_count)
        uses = {}
        for pool_id, at_each_count in seconds.items():
            if key := key_of(pool_id):
                hours = np.array(
                    [[each[pool_id][count] for count in at_each_count] for each in (seconds, later)]
                )
                uses[key] = Use.of(np.array(list(at_each_count)), *hours / 3600)
        return cls(uses=uses, prices=prices)

    def with_steering(self, history: Mapping[PoolKey, Totals], slots: Slots) -> Self:
        """`history` is the ledger's, for the same weeks."""
        steered = {}
        for key, totals in history.items():
            time = sum(use.priced for use in totals.users.values())
            if time and key in self.uses:
                cost = sum(use.cost_elsewhere for use in totals.users.values())
                filled = self.uses[key].filled(slots[key])[0]
                steered[key] = Steered(filled * (1 - time / totals.used), cost * HOUR / time)
        return replace(self, steered=steered)

    def saving(self, before: Slots, after: Slots, judged_in: PoolKey) -> float:
        """USD an hour, of having the slots `after` in place of those `before`."""
        changed = [key for key in {*before, *after} if before[key] != after[key] and key in self.uses]
        price = self.prices.get(Product.of(judged_in), 0)
        costs = [self.whole_bill(judged_in, slots) for slots in (before, after)]
        if costs[0] is None or costs[1] is None:
            saving = price * self._gain(
                changed, before, after, lambda key, slots: self.uses[key].filled(slots)
            )
        else:
            saving = self.uses[judged_in].shares @ (costs[0] - costs[1])
        return float(min(saving - self._gain(changed, before, after, self._overstated)))

    @staticmethod
    def _gain(
        keys: Iterable[PoolKey], before: Slots, after: Slots, of: Callable[[PoolKey, int], np.ndarray]
    ) -> np.ndarray:
        return sum((of(key, after[key]) - of(key, before[key]) for key in keys), np.zeros(2))

    def _overstated(self, key: PoolKey, slots: int) -> np.ndarray:
        """Steered work fills the last slots, and without them would not pay their list price."""
        steered = self.steered.get(key)
        if steered is None:
            return np.zeros(2)
        too_much = max(0, self.prices.get(Product.of(key), 0) - steered.hourly_cost)
        overstated: np.ndarray = too_much * np.maximum(0, self.uses[key].filled(slots) - steered.unsteered)
        return overstated


def _being_replaced(
    running: Mapping[PoolKey, np.ndarray], prices: Mapping[Product, float]
) -> dict[Product, Replacement]:
    """A fleet moves to a new type one Region at a time, and the old type's RIs are then a loss.

    Use that has only moved between Regions is no sign of that, since no other type takes it over.
    """
    weekly: dict[Product, np.ndarray] = {}
    for key, counts in running.items():
        weeks = min(len(counts) // _WEEK, _WEEKS_OF_MEMORY)
        if weeks:
            dollars = counts[-weeks * _WEEK :].reshape(weeks, _WEEK).mean(axis=1) * prices.get(
                Product.of(key), 0
            )
            weekly[Product.of(key)] = weekly.get(Product.of(key), 0) + dollars
    replaced = {}
    for there, dollars in weekly.items():
        peak = int(dollars.argmax())
        if dollars[peak] and dollars[-1] <= _LEFT * dollars[peak]:
            others = _sum_of(
                weekly, [each for each in weekly if each.region == there.region and each != there]
            )
            if others[-1] - others[peak] >= _TAKEN_OVER * (dollars[peak] - dollars[-1]):
                for here, own in weekly.items():
                    is_alike = here.region != there.region and here[1:] == there[1:]
                    if is_alike and dollars[peak] >= _COMPARABLE * own[-1]:
                        replaced[here] = Replacement(there.region, float(dollars[-1] / dollars[peak]))
    return replaced


def _sum_of(weekly: Mapping[Product, np.ndarray], products: Collection[Product]) -> np.ndarray:
    return sum((weekly[each] for each in products), np.zeros_like(next(iter(weekly.values()))))
