"""What used slots saved: what their work would have cost without them. The RIs are paid for either way."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import NamedTuple, TypeVar

from zonal_ri.accounting.history import HOUR, Totals
from zonal_ri.accounting.users import NOT_RECORDED, Use, User

Key = TypeVar("Key")

NO_OWNERS = "no sweep recorded who used some of the slots"
NO_FIGURE = (
    "some instances were steered into slots, and sync did not say what their work would cost elsewhere"
)
NO_LIST_PRICE = "the list price of some instances is unknown"


class Saving(NamedTuple):
    """Used time by the basis on which it is priced. Times are slot-milliseconds, and the rest is USD."""

    elsewhere_time: int = 0
    elsewhere: float = 0.0
    list_price_time: int = 0
    list_price: float = 0.0
    unpriced_time: int = 0
    unpriced_at_most: float | None = 0.0  # its list price, which a small pod in a large slot does not save
    why_unpriced: frozenset[str] = frozenset()

    @classmethod
    def of(cls, user: User, use: Use, list_price: float | None) -> "Saving":
        reasons = {NO_OWNERS if user.kind == NOT_RECORDED else NO_FIGURE} if use.unpriced else set()
        if list_price is None:
            unpriced = use.unpriced + use.own_choice
            reasons |= {NO_LIST_PRICE} if use.own_choice else set()
            at_most = None if unpriced else 0.0
            return cls(use.priced, use.cost_elsewhere, 0, 0.0, unpriced, at_most, frozenset(reasons))
        return cls(
            elsewhere_time=use.priced,
            elsewhere=use.cost_elsewhere,
            list_price_time=use.own_choice,
            list_price=use.own_choice * list_price / HOUR,
            unpriced_time=use.unpriced,
            unpriced_at_most=use.unpriced * list_price / HOUR,
            why_unpriced=frozenset(reasons),
        )

    @property
    def time(self) -> int:
        return self.elsewhere_time + self.list_price_time + self.unpriced_time

    @property
    def priced(self) -> float:
        return self.elsewhere + self.list_price

    @property
    def whole(self) -> float | None:
        return None if self.why_unpriced else self.priced

    @property
    def why_unknown(self) -> str | None:
        return "; ".join(sorted(self.why_unpriced)) or None

    def plus(self, other: "Saving") -> "Saving":
        mine, theirs = self.unpriced_at_most, other.unpriced_at_most
        return Saving(
            self.elsewhere_time + other.elsewhere_time,
            self.elsewhere + other.elsewhere,
            self.list_price_time + other.list_price_time,
            self.list_price + other.list_price,
            self.unpriced_time + other.unpriced_time,
            None if mine is None or theirs is None else mine + theirs,
            self.why_unpriced | other.why_unpriced,
        )


class Tag(NamedTuple):
    key: str | None  # None for time in which no tag was recorded
    value: str | None  # None for instances that lack the tag


class Savings(NamedTuple):
    """One total, split in three ways. Owners and tags are in order, the largest saving first."""

    total: Saving
    by_pool: Mapping[str, Saving]
    by_owner: Mapping[User, Saving]
    by_tag: Mapping[Tag, Saving]  # empty if no tag was named at any time

    @classmethod
    def of(cls, pools: Mapping[str, Totals], list_prices: Mapping[str, float]) -> "Savings":
        """Both are by pool id. `list_prices` are in USD an hour."""
        by_pool = dict.fromkeys(pools, Saving())
        by_user: defaultdict[User, Saving] = defaultdict(Saving)
        for pool_id, each in pools.items():
            for user, use in each.all_users.items():
                saving = Saving.of(user, use, list_prices.get(pool_id))
                by_user[user] = by_user[user].plus(saving)
                by_pool[pool_id] = by_pool[pool_id].plus(saving)
        tagged = any(user.tag for user in by_user)
        return cls(
            total=sum_of(by_pool.values()),
            by_pool=by_pool,
            by_owner=_ranked(by_user, lambda user: user.owner),
            by_tag=_ranked(by_user, lambda user: Tag(user.tag, user.value)) if tagged else {},
        )


def sum_of(savings: Iterable[Saving]) -> Saving:
    return reduce(Saving.plus, savings, Saving())


def wanting_list_prices(pools: Mapping[str, Totals]) -> set[str]:
    """The ids of the pools that have used time which `sync` did not price."""
    return {
        pool_id
        for pool_id, each in pools.items()
        if each.used > sum(use.priced for use in each.users.values())
    }


def _ranked(by_user: Mapping[User, Saving], key: Callable[[User], Key]) -> dict[Key, Saving]:
    groups: defaultdict[Key, Saving] = defaultdict(Saving)
    for user in sorted(by_user, key=lambda user: user.order):
        groups[key(user)] = groups[key(user)].plus(by_user[user])
    return dict(sorted(groups.items(), key=lambda group: (-group[1].priced, -group[1].time)))
