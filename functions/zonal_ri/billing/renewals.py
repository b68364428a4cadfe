"""For each Zonal RI: how many to renew, how many to let lapse, and which to move. It buys nothing."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from zonal_ri.accounting.organization import Product
from zonal_ri.accounting.pools import PoolKey, is_local
from zonal_ri.billing import aws_commands
from zonal_ri.billing.offers import Holding, Offer, Offers, most_like
from zonal_ri.billing.worth import LEAST_DAYS, Forecast, Slots

HOURS_A_YEAR = 8760
_LEAST_GAIN_OF_A_MOVE = 0.1  # as a share of the list price. Less may be chance, and a move can lose capacity


class Action(StrEnum):
    RENEW = "renew"
    LAPSE = "lapse"
    MOVE = "move"


@dataclass(frozen=True, kw_only=True)
class Advice:
    pool_id: str
    action: Action
    count: int
    zone: str  # where those slots would be
    # Of renewing against lapsing, of lapsing against renewing, and of moving against staying.
    yearly_saving: float
    reason: str
    ri_id: str | None
    account: str | None
    ends: datetime | None
    use: float  # the share of the time for which they were in use, or would have been in that zone
    break_even_use: float | None  # the share at which one pays, if its work would pay the list price
    history_days: float
    slot_cost: float  # of a new one, in USD an hour
    price_from: str  # "offering", or "own" for what this RI costs
    command: str | None


class NotAdvised(NamedTuple):
    pool_id: str
    reason: str


@dataclass(frozen=True)
class _Case:
    holding: Holding
    offer: Offer  # if none is sold, or none was asked for, one like the RI itself
    is_quoted: bool
    is_sold: bool


class Adviser:
    def __init__(self, holdings: Sequence[Holding], forecast: Forecast, offers: Offers) -> None:
        self._forecast = forecast
        self._held = Slots()
        for holding in holdings:
            self._held[holding.key] += holding.count
        self._cases: list[_Case] = []
        self.not_advised: list[NotAdvised] = []
        # The RIs that end first stand for a pool's last slots, which are the least used.
        for holding in sorted(
            holdings, key=lambda each: (each.key, each.end is None, each.end, each.id or "")
        ):
            case = self._why_no_advice(holding.key) or _priced(holding, offers)
            if isinstance(case, _Case):
                self._cases.append(case)
            elif NotAdvised(holding.key.id, case) not in self.not_advised:
                self.not_advised.append(NotAdvised(holding.key.id, case))

    def advice(self) -> Iterator[Advice]:
        """Each decision starts from those before it, so two pools cannot count on the same idle plan."""
        kept = self._held.copy()
        with_moves = self._held.copy()
        renewed = Slots()
        for case in self._cases:
            key = case.holding.key
            surplus = self._surplus(case, kept)
            moves = self._moves(case, surplus, with_moves)
            lapsing = surplus - moves.total()
            renewing = case.holding.count - surplus
            if renewing:
                beneath = kept - Slots({key: surplus + renewed[key]})
                yield self._renew(case, renewing, beneath)
                renewed[key] += renewing
            for target, count in moves.items():
                yield self._move(case, moves, target, with_moves)
                with_moves.update({key: -count, target: count})
            if lapsing:
                yield self._lapse(case, lapsing, kept - Slots({key: moves.total()}))
            kept[key] -= surplus

    def _why_no_advice(self, key: PoolKey) -> str | None:
        days = self._forecast.uses[key].days if key in self._forecast.uses else 0
        if round(days) < LEAST_DAYS:
            return (
                f"too little history: {days:.1f} days of the last 28 were counted, "
                f"and {LEAST_DAYS} are needed"
            )
        # A type that never ran has no price in a bill. Its RI saves nothing, whatever that price is.
        if Product.of(key) not in self._forecast.prices and self._forecast.uses[key].counts.any():
            return "its type's On-Demand price is unknown: add a price list with -f"
        return None

    def _worth(self, key: PoolKey, count: int, slots: Slots) -> float:
        """USD an hour, of the last `count` of the pool's slots."""
        return max(0, self._forecast.saving(slots - Slots({key: count}), slots, key))

    def _use(self, key: PoolKey, count: int, slots: Slots) -> float:
        use = self._forecast.uses[key]
        return float(min(use.filled(slots[key]) - use.filled(slots[key] - count))) / count

    def _surplus(self, case: _Case, slots: Slots) -> int:
        """Each slot is worth at least as much as the one after it, so the first that pays can be bisected."""
        key = case.holding.key

        def pays(fewer: int) -> bool:
            return self._worth(key, 1, slots - Slots({key: fewer})) > case.offer.slot_cost

        return bisect_left(range(case.holding.count), True, key=pays)

    def _moves(self, case: _Case, surplus: int, slots: Slots) -> Slots:
        key = case.holding.key
        product = Product.of(key)
        zones = [each for each in self._forecast.uses if each != key and Product.of(each) == product]
        moves = Slots()
        for _ in range(surplus if zones and not is_local(key.zone) else 0):
            gains = {each: self._forecast.saving(slots, _moved(slots, key, each, 1), key) for each in zones}
            best = max(sorted(gains), key=gains.__getitem__)
            if gains[best] <= _LEAST_GAIN_OF_A_MOVE * self._forecast.prices.get(product, 0):
                break
            moves[best] += 1
            slots = _moved(slots, key, best, 1)
        return moves

    def _renew(self, case: _Case, count: int, slots: Slots) -> Advice:
        key, offer = case.holding.key, case.offer
        worth = self._worth(key, count, slots)
        use = self._use(key, count, slots)
        if not case.is_sold:
            reason = (
                f"EC2 no longer sells this RI in this zone. Its work would cost {_yearly(worth)} a year "
                "On-Demand: a Savings Plan with a Capacity Reservation is what is nearest to it"
            )
            return self._row(case, Action.LAPSE, count, key, 0, use, reason, None)
        total = offer.slot_cost * count * offer.years
        reason = f"{self._used(case, use, worth / count)}. Renewing commits {_yearly(total)} over "
        reason += "1 year" if offer.years == 1 else f"{offer.years} years"
        command = aws_commands.to_buy(key, count, offer if case.is_quoted else offer._replace(id=None))
        return self._row(
            case, Action.RENEW, count, key, worth - offer.slot_cost * count, use, reason, command
        )

    def _lapse(self, case: _Case, count: int, slots: Slots) -> Advice:
        key = case.holding.key
        worth = self._worth(key, count, slots)
        use = self._use(key, count, slots)
        reason = self._used(case, use, worth / count) + ("" if case.is_sold else ". EC2 no longer sells it")
        reason += ". A lapse gives up the capacity that it holds"
        return self._row(
            case, Action.LAPSE, count, key, case.offer.slot_cost * count - worth, use, reason, None
        )

    def _move(self, case: _Case, moves: Slots, target: PoolKey, slots: Slots) -> Advice:
        key, count = case.holding.key, moves[target]
        after = _moved(slots, key, target, count)
        use = self._use(target, count, after)
        pays_there = (
            self._forecast.saving(after - Slots({target: count}), after, key) > case.offer.slot_cost * count
        )
        reason = (
            f"used {self._use(key, count, slots):.0%} of the time here, "
            f"and would be {use:.0%} in {target.zone}, "
            "where that type is paid for. When it ends, "
            f"{'renew it there' if pays_there else 'let it lapse'}. "
            f"A move gives up the capacity in {key.zone}, and fails if {target.zone} has none"
        )
        counts = Counter({each.zone: n for each, n in moves.items()})
        command = aws_commands.to_move(case.holding, counts)
        return self._row(
            case, Action.MOVE, count, target, self._forecast.saving(slots, after, key), use, reason, command
        )

    def _used(self, case: _Case, use: float, worth: float) -> str:
        key = case.holding.key
        product = Product.of(key)
        price = self._forecast.prices.get(product)
        if price is None:
            return "never used"
        text = f"used {use:.0%} of the time, and it breaks even at {case.offer.slot_cost / price:.0%}"
        if replacement := self._forecast.replaced.get(product):
            fall = f"other types have taken {1 - replacement.left:.0%} of its work in {replacement.region}"
            text = f"{fall}. If they do so here too, it will be {text}"
        if worth < (use - 0.01) * price:
            cause = "was steered there" if key in self._forecast.steered else "another commitment could cover"
            text += (
                f". That use is worth only {worth / (use * price):.0%} of its list price, "
                f"as it is work that {cause}"
            )
        return text

    def _row(
        self,
        case: _Case,
        action: Action,
        count: int,
        where: PoolKey,
        hourly_saving: float,
        use: float,
        reason: str,
        command: str | None,
    ) -> Advice:
        holding = case.holding
        price = self._forecast.prices.get(Product.of(holding.key))
        return Advice(
            pool_id=holding.key.id,
            action=action,
            count=count,
            zone=where.zone,
            yearly_saving=round(hourly_saving * HOURS_A_YEAR, 2),
            reason=reason,
            ri_id=holding.id,
            account=holding.account,
            ends=holding.end,
            use=round(use, 4),
            break_even_use=round(case.offer.slot_cost / price, 4) if price else None,
            history_days=round(self._forecast.uses[holding.key].days, 1),
            slot_cost=round(case.offer.slot_cost, 6),
            price_from="offering" if case.is_quoted else "own",
            command=command,
        )


def _priced(holding: Holding, offers: Offers) -> _Case | str:
    """Or why it cannot be."""
    on_sale = offers(holding.key)
    if on_sale:
        return _Case(holding, most_like(holding, on_sale), is_quoted=True, is_sold=True)
    if not holding.slot_cost:
        if on_sale is None:
            return "its own price is unknown: pass --ask-prices"
        return "EC2 no longer sells this RI in this zone, and its own price is unknown"
    own = Offer(None, holding.key, holding.slot_cost, holding.years, holding.offering_class, holding.payment)
    return _Case(holding, own, is_quoted=False, is_sold=on_sale is None)


def _moved(slots: Slots, source: PoolKey, target: PoolKey, count: int) -> Slots:
    return slots - Slots({source: count}) + Slots({target: count})


def _yearly(hourly: float) -> str:
    return f"${hourly * HOURS_A_YEAR:,.0f}"
