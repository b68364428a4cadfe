"""What `history` found, as one value that each of its formats prints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from math import ceil

from zonal_ri.accounting.history import HOUR, Totals, total_of
from zonal_ri.accounting.slot_savings import Saving, Savings

UNKNOWN_SHARE = 0.1  # with this much of it unknown, a day's bar would mislead


@dataclass(frozen=True, kw_only=True)
class Statement:
    totals: Mapping[tuple[date, str], Totals]
    by_pool: Mapping[str, Totals]
    list_prices: Mapping[str, float]
    since: datetime | None  # None if no day can be read
    until: datetime
    account: str | None
    caveats: Sequence[str]  # what could not be seen, for a page that is read apart from standard error

    @cached_property
    def savings(self) -> Savings:
        return Savings.of(self.by_pool, self.list_prices)

    @cached_property
    def total(self) -> Totals:
        return total_of(self.by_pool.values())

    @cached_property
    def pools(self) -> dict[str, Totals]:
        """The dearest first. A cost that is unknown may be the largest."""
        pools = self.by_pool

        def rank(pool_id: str) -> tuple[bool, float, str]:
            return pools[pool_id].idle_cost is not None, -pools[pool_id].priced_idle_cost, pool_id

        return {pool_id: pools[pool_id] for pool_id in sorted(pools, key=rank)}

    @property
    def period(self) -> str:
        return f"{self.since or self.until:%Y-%m-%d %H:%M} to {self.until:%Y-%m-%d %H:%M} UTC"

    def periods(self, most: int) -> list[list[date]]:
        """The days, in runs that are as short as `most` of them allow."""
        first = (self.since or self.until).date()
        last = max(day for day, _ in self.totals)
        dates = [first + timedelta(days=n) for n in range((last - first).days + 1)]
        step = ceil(len(dates) / most)
        return [dates[n : n + step] for n in range(0, len(dates), step)]

    def in_period(self, period: Sequence[date], pool_id: str) -> Totals:
        return total_of(each for day in period if (each := self.totals.get((day, pool_id))))

    def pools_in(self, period: Sequence[date]) -> dict[str, Totals]:
        return {pool_id: self.in_period(period, pool_id) for pool_id in self.pools}


def hours(slot_millis: int) -> str:
    number = slot_millis / HOUR
    return f"{number:,.2f}" if number < 10_000 else f"{number:,.0f}"


def dollars(amount: float | None) -> str:
    return "unknown" if amount is None else f"${amount:,.2f}"


def saved(saving: Saving) -> str:
    if saving.whole is None and saving.unpriced_time < saving.time:
        return f"at least {dollars(saving.priced)}"
    return dollars(saving.whole)


def percent(part: float, whole: float) -> str:
    """Only none and all are 0% and 100%."""
    share = round(100 * part / whole)
    if 0 < part < whole and share in (0, 100):
        return "<1%" if share == 0 else ">99%"
    return f"{share}%"


def bases(saving: Saving) -> str:
    """How much of it was priced on each basis."""
    parts = (
        ("elsewhere", saving.elsewhere_time, dollars(saving.elsewhere)),
        ("list price", saving.list_price_time, dollars(saving.list_price)),
        ("unpriced", saving.unpriced_time, f"{hours(saving.unpriced_time)} h"),
    )
    used = {name: amount for name, time, amount in parts if time}
    if len(used) == 1:
        return next(iter(used))
    return ", ".join(f"{amount} {name}" for name, amount in used.items())


def why_unpriced(saving: Saving) -> str:
    text = f"{hours(saving.unpriced_time)} used slot-hours have no price: {saving.why_unknown}."
    if saving.unpriced_at_most is None:
        return text
    return f"{text} At the most, they saved their list price of {dollars(saving.unpriced_at_most)}."
