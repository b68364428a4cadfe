"""How AWS hands out one kind of discount. RIs and Savings Plans differ only in what they match."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from zonal_ri.accounting.organization import Product

# What is left after subtracting fractions is rarely exactly 0.
NOTHING = 1e-9


class Item(NamedTuple):
    """One kind of usage on the bill."""

    product: Product
    zone: str | None = None  # None once Zonal RIs have been applied, since nothing else depends on it
    empty: bool = False  # an empty slot of a Capacity Reservation, and not an instance


# How many of each item each account has. A discount can cover a fraction of one.
Demand = dict[Item, dict[str, float]]


def add_to(demand: Demand, item: Item, account: str, amount: float) -> None:
    if amount > NOTHING:
        by_account = demand.setdefault(item, {})
        by_account[account] = by_account.get(account, 0) + amount


def copy_of(demand: Demand) -> Demand:
    return {item: by_account.copy() for item, by_account in demand.items()}


@dataclass(frozen=True, kw_only=True, eq=False)
class Discount(ABC):
    """A number of units that are paid for each hour, whether or not anything uses them."""

    kind: ClassVar[str]
    id: str
    account: str
    scope: tuple[str, str] | None  # the Region and family that it is limited to
    units: float
    hourly_cost: float | None

    @abstractmethod
    def rate(self, item: Item) -> float | None:
        """The units that one of the item takes, or None if it does not match."""

    @abstractmethod
    def matches_as(self, other: Self) -> bool:
        """Whether one of the same kind and scope covers the same usage, at the same rates."""

    def rank(self, rate: float, price: float | None) -> tuple[float, float]:
        """The item with the lowest rank is covered first. For an RI, that is the smallest size."""
        return rate, 0


class Cover(NamedTuple):
    """Some of one account's usage that one discount pays for."""

    discount: Discount
    item: Item
    account: str
    amount: float
    rate: float


class _Match(NamedTuple):
    rank: tuple[float, float]
    discount: Discount
    item: Item
    rate: float


class Step:
    """Discounts of one kind, which act together."""

    def __init__(
        self, discounts: Iterable[Discount], prices: Mapping[Product, float], not_sharing: Collection[str]
    ) -> None:
        self.discounts = list(discounts)
        self._prices = prices
        self._not_sharing = not_sharing
        # A search applies a step thousands of times to much the same items, so the order is kept.
        self._items_seen: set[Item] = set()
        self._instance_matches: list[_Match] = []
        self._empty_slot_matches: list[_Match] = []

    def apply(self, demand: Demand, share: float = 1) -> list[Cover]:
        """Takes what it covers out of `demand`. Only `share` of each discount's units is on offer."""
        if not self.discounts or not share:
            return []
        self._learn(demand)
        left = {discount: discount.units * share for discount in self.discounts}
        covers: list[Cover] = []
        for matches in (self._instance_matches, self._empty_slot_matches):
            covers += self._hand_out(matches, left, demand, to_siblings=False)
            covers += self._hand_out(matches, left, demand, to_siblings=True)
        return covers

    def _hand_out(
        self, matches: list[_Match], left: dict[Discount, float], demand: Demand, *, to_siblings: bool
    ) -> Iterator[Cover]:
        for _, discount, item, rate in matches:
            if not left:
                return
            if discount not in left or not (waiting := demand.get(item)):
                continue
            if not to_siblings and discount.account not in waiting:
                continue
            for account in self._siblings(discount, waiting) if to_siblings else [discount.account]:
                amount = min(waiting[account], left[discount] / rate)
                yield Cover(discount, item, account, amount, rate)
                waiting[account] -= amount
                if waiting[account] < NOTHING:
                    del waiting[account]
                left[discount] -= amount * rate
                if left[discount] < NOTHING:
                    del left[discount]
                    break

    def _siblings(self, discount: Discount, waiting: Iterable[str]) -> list[str]:
        if discount.account in self._not_sharing:
            return []
        return sorted(account for account in waiting if account not in self._not_sharing)

    def _learn(self, demand: Demand) -> None:
        new_items = demand.keys() - self._items_seen
        if not new_items:
            return
        self._items_seen |= new_items
        for item in new_items:
            matches = self._empty_slot_matches if item.empty else self._instance_matches
            for discount in self.discounts:
                if rate := discount.rate(item):
                    rank = discount.rank(rate, self._prices.get(item.product))
                    matches.append(_Match(rank, discount, item, rate))
        for matches in (self._instance_matches, self._empty_slot_matches):
            matches.sort(key=lambda match: (match.rank, match.discount.id, match.item))
