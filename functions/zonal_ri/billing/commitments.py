"""Each RI and Savings Plan, as AWS billed it. An RI's unit is one of its instances, and a plan's a dollar."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zonal_ri.accounting.organization import Product
from zonal_ri.billing.lines import Hours, Kind, Lines, account_in, parse_time
from zonal_ri.pricing.discounts import Item
from zonal_ri.pricing.plans import ComputePlan, InstancePlan
from zonal_ri.pricing.regional import RegionalRi, Sizes
from zonal_ri.pricing.zonal import ZonalRi

_ROUNDING = 1e-4  # of the bill's own numbers, in an hour
_SECOND = 1 / 3600


class Totals(NamedTuple):
    """A plan's hour is one hour's commitment. None where the bill does not say."""

    used_hours: float | None
    lent_hours: float | None  # the part of those that went to other accounts
    idle_hours: float | None = None
    idle_cost: float | None = None
    unseen_hours: float = 0  # the part of the lent ones that AWS counted, and that no row shows


@dataclass(frozen=True, kw_only=True, eq=False)
class Commitment:
    arn: str
    account: str
    kind: str
    totals: Totals
    # By hour, in its units.
    held: np.ndarray | None  # None if the bill does not say what it is, as of one that another account owns
    used: np.ndarray
    lent: np.ndarray
    elsewhere: np.ndarray  # what a plan spent on anything but the instances in this bill
    item: Item | None = None  # what an RI was bought for. It has a zone if the RI is zonal
    rates: Mapping[Product, float] = field(default_factory=dict)  # a plan's, for all that it ever covered
    slot_cost: float | None = None  # of one of an RI's instances, in USD an hour
    terms: Mapping[str, str] = field(default_factory=dict)  # the texts of its latest fee

    @property
    def id(self) -> str:
        return self.arn.rpartition("/")[2]

    @property
    def is_plan(self) -> bool:
        return self.kind in (InstancePlan.kind, ComputePlan.kind)

    @property
    def end(self) -> datetime | None:
        return parse_time(self.terms["term_end"]) if self.terms.get("term_end") else None

    @property
    def term(self) -> timedelta | None:
        start = self.terms.get("term_start")
        return self.end - parse_time(start) if start and self.end else None


@dataclass(frozen=True, kw_only=True)
class Billed:
    """One commitment's rows."""

    arn: str
    lines: Sequence[Lines]
    hours: Hours
    is_focus: bool
    is_a_members: bool  # whether the bill may lack the other accounts' use of it

    def commitment(self, sizes: Sizes) -> Commitment:
        return self._plan() if ":savingsplans:" in self.arn else self._ri(sizes)

    def _of(self, *kinds: Kind) -> list[Lines]:
        return sorted((each for each in self.lines if each.kind in kinds), key=lambda each: each.starts.max())

    @cached_property
    def _account(self) -> str:
        """An anonymized bill may name the owner otherwise in the ARN than on the commitment's own rows."""
        own = self._of(Kind.FEE, Kind.UNUSED)
        return own[-1].account if own else account_in(self.arn.split(":")[4])

    def _use(self, units: Mapping[Lines, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """By hour: all that was used, and the part that was lent."""
        used, lent = self.hours.zeros(), self.hours.zeros()
        for lines, values in units.items():
            by_hour = self.hours.spread(lines, values)
            used += by_hour
            lent += by_hour * (lines.account != self._account)
        return used, lent

    def _held_beside(self, used: np.ndarray, unused: Mapping[Lines, np.ndarray]) -> np.ndarray:
        """FOCUS states no size. It is what was used plus what was not, and is the same throughout a row."""
        held = sum((self.hours.spread(*each) for each in unused.items()), used.copy())
        for lines in unused:
            for row in np.flatnonzero(lines.ends - lines.starts > 1):
                span = self.hours.touched_by(lines.starts[row], lines.ends[row])
                held[span] = held[span].mean() if held[span].size else 0
        return held

    def _unused_cost(self) -> dict[Lines, np.ndarray]:
        return {lines: lines.numbers["effective_cost"] for lines in self._of(Kind.UNUSED)}

    def _sum(self, values: Mapping[Lines, np.ndarray]) -> float:
        return float(sum(self.hours.spread(*each).sum() for each in values.items()))

    # Savings Plans

    def _plan(self) -> Commitment:
        covered, fees = self._of(Kind.COVERED), self._of(Kind.FEE)
        spent = {lines: _spent_on(lines) for lines in covered}
        used, lent = self._use(spent)
        on_instances, _ = self._use({lines: each for lines, each in spent.items() if lines.item})
        unseen = self.hours.zeros()
        held = None
        if self.is_focus and self._of(Kind.FEE, Kind.UNUSED):
            held = self._held_beside(used, self._unused_cost())
        elif fees:
            held = sum((self.hours.spread(fee, _committed(fee)) for fee in fees), self.hours.zeros())
            counted = sum(
                (self.hours.spread(fee, fee.numbers["plan_used"]) for fee in fees), self.hours.zeros()
            )
            if not np.isnan(counted).any():
                unseen = np.where(counted - used > _ROUNDING, counted - used, 0)
            elif self.is_a_members:
                held = None
        # A fee with no column for the commitment leaves out what was paid up front.
        if held is not None and not (held.any() and (used <= held * (1 + _ROUNDING) + _ROUNDING).all()):
            held = None
        is_for_one_family = any("EC2SP" in fee.texts["usage_type"] for fee in fees)
        return Commitment(
            arn=self.arn,
            account=self._account,
            kind=InstancePlan.kind if is_for_one_family else ComputePlan.kind,
            totals=_plans_totals(held, used + unseen, lent + unseen, unseen),
            held=held,
            used=used + unseen,
            lent=lent + unseen,
            elsewhere=used + unseen - on_instances,
            rates={
                lines.item.product: float(each.sum() / lines.amount.sum())
                for lines, each in spent.items()
                if lines.item and each.sum() > 0 and lines.amount.sum() > 0
            },
            terms=fees[-1].texts if fees else {},
        )

    # Reserved Instances

    def _ri(self, sizes: Sizes) -> Commitment:
        covered, fees = self._of(Kind.COVERED), self._of(Kind.FEE)
        item = self._bought_for()
        used, lent = self._use(
            {lines: lines.amount * _times_as_large(lines, item, sizes) for lines in covered}
        )
        ri = Commitment(
            arn=self.arn,
            account=self._account,
            kind=ZonalRi.kind if item and item.zone else RegionalRi.kind,
            totals=Totals(float(used.sum()), float(lent.sum())),
            held=None,
            used=used,
            lent=lent,
            elsewhere=self.hours.zeros(),
            item=item,
            terms=fees[-1].texts if fees else {},
        )
        if self.is_focus and self._of(Kind.FEE, Kind.UNUSED):
            ri = self._with_unused_rows(ri, sizes)
        elif fees:
            ri = self._with_fees(ri, fees)
        return ri if item and all(lines.item for lines in covered) else replace(ri, held=None)

    def _bought_for(self) -> Item | None:
        """Its own rows name its type, and only those that it covered are sure to name its tenancy."""
        named = [lines.item for lines in self._of(Kind.FEE, Kind.UNUSED) if lines.item]
        covered = {lines.item.product for lines in self._of(Kind.COVERED) if lines.item}
        if not named:
            zones = {lines.texts["zone"] for lines in self._of(Kind.FEE, Kind.UNUSED)}
            zones &= {lines.item.zone for lines in self._of(Kind.COVERED) if lines.item}
            return Item(min(covered), min(zones, default=None)) if len(covered) == 1 else None
        product = named[-1].product
        product = product._replace(tenancy=min(covered).tenancy) if covered else product
        return Item(product, max((each.zone for each in named if each.zone), default=None))

    def _with_unused_rows(self, ri: Commitment, sizes: Sizes) -> Commitment:
        paid = self._sum({lines: lines.numbers["effective_cost"] for lines in self._of(Kind.COVERED)})
        slot_cost = paid / ri.used.sum() if paid > 0 and ri.used.any() else np.nan
        units = sizes.units(ri.item.product.instance_type) if ri.item else None
        unused = {lines: _unused_hours(lines, units, slot_cost) for lines in self._of(Kind.UNUSED)}
        idle_hours, idle_cost = self._sum(unused), self._sum(self._unused_cost())
        held = self._held_beside(ri.used, unused)
        return replace(
            ri,
            totals=ri.totals._replace(idle_hours=_known(idle_hours), idle_cost=_known(idle_cost)),
            held=None if np.isnan(held).any() else np.ceil(held - 0.01),
            slot_cost=_known((paid + idle_cost) / held.sum()) or None if held.any() else None,
        )

    def _with_fees(self, ri: Commitment, fees: Sequence[Lines]) -> Commitment:
        held = self.hours.zeros()
        idle_hours = idle_cost = unseen = 0.0
        slot_cost = np.nan
        for month in self._months(fees):
            held[month.span] += month.count
            slot_cost = month.slot_cost
            not_in_its_rows = max(0, month.reserved - ri.used[month.span].sum())
            if month.is_over and not np.isnan(month.idle_hours):
                idle_hours += month.idle_hours
                idle_cost += month.idle_hours * slot_cost if np.isnan(month.idle_cost) else month.idle_cost
                # An RI covers all of its first and last clock hours, while its fee is by the second.
                unseen += gap if (gap := not_in_its_rows - month.idle_hours) > month.count else 0
            else:
                idle_hours += np.nan if self.is_a_members else not_in_its_rows
                idle_cost += not_in_its_rows and (
                    np.nan if self.is_a_members else not_in_its_rows * slot_cost
                )
        totals = Totals(
            used_hours=float(ri.used.sum() + unseen),
            lent_hours=float(ri.lent.sum() + unseen),
            idle_hours=_known(idle_hours),
            idle_cost=_known(idle_cost),
            unseen_hours=float(unseen),
        )
        return replace(ri, totals=totals, held=held, slot_cost=_known(slot_cost))

    def _months(self, fees: Sequence[Lines]) -> Iterator["_Month"]:
        last = self.hours.first + self.hours.length
        for fee in fees:
            for row in np.argsort(fee.starts):
                numbers = {name: float(values[row]) for name, values in fee.numbers.items()}
                start, end = fee.starts[row], fee.ends[row]
                length = max(end - start, _SECOND)
                count = float(fee.texts["ri_count"] or round(fee.amount[row] / length))
                reserved = fee.amount[row] or count * length
                yield _Month(
                    span=self.hours.touched_by(start, end),
                    count=count,
                    reserved=reserved * max(0, min(end, last) - start) / length,
                    is_over=end <= last,
                    idle_hours=numbers["idle_hours"],
                    idle_cost=numbers["idle_fee"] + np.nan_to_num(numbers["idle_upfront"]),
                    slot_cost=_slot_cost(numbers, reserved, fee.texts["payment"]),
                )


class _Month(NamedTuple):
    """One row of an RI's fee. What the bill does not say is NaN."""

    span: slice
    count: float  # type: ignore[assignment]
    reserved: float  # instance-hours, until the bill's last hour
    is_over: bool  # if not, AWS's idle figures may include hours that are still to come
    idle_hours: float
    idle_cost: float
    slot_cost: float


def _slot_cost(fee: Mapping[str, float], reserved: float, payment: str) -> float:
    """With its share of what was paid up front."""
    if not reserved:
        return np.nan
    if not np.isnan(fee["upfront"]):
        return (fee["cost"] + fee["upfront"]) / reserved or np.nan
    if fee["idle_hours"] > 0 and not np.isnan(idle_cost := fee["idle_fee"] + fee["idle_upfront"]):
        return idle_cost / fee["idle_hours"]
    return fee["cost"] / reserved if fee["cost"] and payment in ("", "No Upfront") else np.nan


def _unused_hours(unused: Lines, units: float | None, slot_cost: float) -> np.ndarray:
    """A row that names no type is counted by its cost, since its unit could be any size."""
    quantity = unused.numbers["idle_hours"]
    if "ormal" in unused.texts["unit"]:  # normalized units
        quantity = quantity / (units or np.nan)
    stated = np.where(np.isnan(quantity), unused.numbers["amount"], quantity)
    by_cost = unused.numbers["effective_cost"] / slot_cost
    first, second = (stated, by_cost) if unused.item else (by_cost, stated)
    return np.where(np.isnan(first), second, first)


def _times_as_large(covered: Lines, ri: Item | None, sizes: Sizes) -> float:
    if not (covered.item and ri):
        return 1
    instance, reserved = (sizes.units(each.product.instance_type) for each in (covered.item, ri))
    return instance / reserved if instance and reserved else 1


def _spent_on(covered: Lines) -> np.ndarray:
    stated = covered.numbers["effective_cost"]
    return np.where(np.isnan(stated), covered.numbers["plan_rate"] * covered.amount, stated)


def _committed(fee: Lines) -> np.ndarray:
    return np.where(np.isnan(fee.numbers["committed"]), fee.numbers["cost"], fee.numbers["committed"])


def _plans_totals(held: np.ndarray | None, used: np.ndarray, lent: np.ndarray, unseen: np.ndarray) -> Totals:
    if held is None:
        return Totals(None, None)
    hourly = held[held > 0].mean()
    idle = max(0, float(held.sum() - used.sum()))
    return Totals(used.sum() / hourly, lent.sum() / hourly, idle / hourly, idle, unseen.sum() / hourly)


def _known(number: float) -> float | None:
    return None if np.isnan(number) else float(number)
