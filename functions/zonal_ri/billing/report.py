"""A bill, once it has been read."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Self

import numpy as np

from zonal_ri.accounting.organization import Product
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.accounting.reserved import ReservedInstance
from zonal_ri.accounting.times import iso
from zonal_ri.billing.commitments import Billed, Commitment
from zonal_ri.billing.lines import Hours, Kind, Lines, hours_at, lines_of, time_at
from zonal_ri.billing.query import FOCUS, Reduced
from zonal_ri.errors import InputError
from zonal_ri.pricing.discounts import Item
from zonal_ri.pricing.regional import RegionalRi, Sizes
from zonal_ri.pricing.zonal import ZonalRi

_MOST_HOURS = 5 * 366 * 24
_A_DAY = 24
_HALF_AN_INSTANCE = 0.5

_NO_RI_ZONES = (
    "this bill has no column for an RI's zone, so a Zonal RI may pass for a regional one: "
    "add the output of aws ec2 describe-reserved-instances with -f"
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Report:
    format: str
    hours: Hours
    is_covered: np.ndarray  # by hour: False in a month that was not given
    usage: Sequence[Lines]  # of instances, and of Capacity Reservations' empty slots
    commitments: Sequence[Commitment]
    names_ri_zones: bool
    warnings: Sequence[str]

    @classmethod
    def of(cls, reduced: Reduced, now: datetime, ris: Sequence[ReservedInstance] = ()) -> Self:
        """`ris` are EC2's own records, which settle an RI's zone. Raises InputError."""
        lines = list(lines_of(reduced))
        if not lines:
            raise InputError("the bill has no EC2 instance, RI or Savings Plan in the months that were read")
        _require_dollars(lines)
        layouts = reduced.layouts
        hours, warnings = _hours_of(lines, now, has_invoices=any(each.has("invoice") for each in layouts))
        accounts = {each.account for each in lines}
        payers = {each.texts["payer"].zfill(12) for each in lines if each.texts["payer"]}
        is_a_members = len(accounts) == 1 and bool(payers - accounts)

        by_arn = defaultdict(list)
        for each in lines:
            by_arn[each.commitment].append(each)
        by_arn.pop("", None)
        sizes = Sizes({each.item.product.instance_type for each in lines if each.item})
        is_focus = layouts[0].format is FOCUS
        commitments = [
            Billed(arn=arn, lines=own, hours=hours, is_focus=is_focus, is_a_members=is_a_members).commitment(
                sizes
            )
            for arn, own in sorted(by_arn.items())
        ]
        report = cls(
            format=layouts[0].format.name,
            hours=hours,
            is_covered=_covered(lines, hours),
            usage=[each for each in lines if each.is_usage and each.item],
            commitments=commitments,
            names_ri_zones=any(each.has("ri_zone") for each in layouts),
            warnings=[*warnings, *_gaps_in(commitments, is_a_members)],
        )
        known = {ri.id: ri.zone if ri.zonal else None for ri in ris if ri.zone or not ri.zonal}
        zoned = [report._with_its_zone(each, known) for each in commitments]
        is_unsure = any(each.kind == RegionalRi.kind and each.id not in known for each in zoned)
        # FOCUS has no such column, and names the zone on the RI's own rows.
        if is_unsure and not (report.names_ri_zones or is_focus):
            report = replace(report, warnings=[*report.warnings, _NO_RI_ZONES])
        return replace(report, commitments=zoned)

    @cached_property
    def is_hourly(self) -> bool:
        return all((each.ends - each.starts <= 1).all() for each in self.usage)

    @property
    def on_demand_cost(self) -> float:
        return float(sum(each.numbers["cost"].sum() for each in self.on_demand))

    @cached_property
    def on_demand(self) -> list[Lines]:
        return [each for each in self.usage if each.kind is Kind.ON_DEMAND]

    @cached_property
    def prices(self) -> dict[Product, float]:
        """On-Demand list prices. A row that states none may show one in its cost."""
        stated: dict[Product, float] = {}
        charged: dict[Product, float] = {}
        for each in self.usage:
            assert each.item
            cost_each = each.numbers["cost"].sum() / (each.amount.sum() or np.nan)
            for prices, price in ((stated, np.fmax.reduce(each.numbers["list_price"])), (charged, cost_each)):
                if price > prices.get(each.item.product, 0):
                    prices[each.item.product] = float(price)
        return charged | stated

    def running(self) -> dict[PoolKey, np.ndarray]:
        """By hour, the On-Demand instances in every account, whatever paid for them."""
        by_pool = defaultdict(list)
        for each in self.usage:
            if each.item and each.item.zone:
                by_pool[pool_of(each.item)].append(each)
        return {key: self.hours.instance_hours(lines) for key, lines in by_pool.items()}

    def _with_its_zone(self, ri: Commitment, known: Mapping[str, str | None]) -> Commitment:
        if ri.item is None:
            return ri
        zone = known[ri.id] if ri.id in known else ri.item.zone or self._zone_that_it_kept_to(ri)
        return replace(ri, item=ri.item._replace(zone=zone), kind=ZonalRi.kind if zone else RegionalRi.kind)

    def _zone_that_it_kept_to(self, ri: Commitment) -> str | None:
        """For a bill that names no zone. A regional RI would not idle while its owner paid for its type."""
        if self.names_ri_zones or ri.held is None or ri.item is None:
            return None
        covered = {each.item for each in self.usage if each.commitment == ri.arn}
        if len(covered) != 1 or not (item := covered.pop()) or item.product != ri.item.product:
            return None
        elsewhere = [
            each
            for each in self.on_demand
            if each.item
            and (each.account, each.item.product) == (ri.account, item.product)
            and each.item != item
        ]
        paid_while_idle = np.minimum(ri.held - ri.used, self.hours.instance_hours(elsewhere))
        # Two hours are left aside, since it may have begun or ended within them.
        return item.zone if self.is_hourly and (paid_while_idle >= _HALF_AN_INSTANCE).sum() > 2 else None


def pool_of(item: Item) -> PoolKey:
    return PoolKey(str(item.zone), item.product.instance_type, item.product.platform, item.product.tenancy)


def _require_dollars(lines: Sequence[Lines]) -> None:
    currencies = sorted({each.texts["currency"] for each in lines} - {""})
    if len(currencies) > 1:
        raise InputError(f"the bill has costs in {' and '.join(currencies)}, which cannot be added up")
    if currencies not in ([], ["USD"]):
        raise InputError(f"the bill is in {currencies[0]}, and every figure here is USD")


def _hours_of(lines: Sequence[Lines], now: datetime, *, has_invoices: bool) -> tuple[Hours, list[str]]:
    """A month that is not over has fees for hours that are still to come."""
    first = int(min(each.starts.min() for each in lines))
    last = max(each.ends.max() for each in lines)
    if last - first > _MOST_HOURS:
        raise InputError("the bill spans more than 5 years: choose some months with --since and --until")
    last_used = max((each.ends.max() for each in lines if each.is_usage), default=min(last, hours_at(now)))
    is_invoiced = any(each.texts["invoice"] for each in lines if each.ends.max() == last)
    warnings = []
    if last > last_used and not is_invoiced:
        when = iso(time_at(last_used))
        if has_invoices or last > hours_at(now):
            warnings.append(
                f"the last month has no invoice yet, so it is read only until its last usage, at {when}"
            )
            last = last_used
        elif last - last_used > _A_DAY:
            warnings.append(
                f"nothing ran after {when}: if the bill was delivered then, its idle hours are too many"
            )
    return Hours(first, max(1, int(np.ceil(last)) - first)), warnings


def _covered(lines: Sequence[Lines], hours: Hours) -> np.ndarray:
    """In each month, from its first row's hour to its last's."""
    months = (np.arange(hours.length) + hours.first).astype("datetime64[h]").astype("datetime64[M]")
    has_rows = sum((hours.spread(each, np.ones(len(each.starts))) for each in lines), hours.zeros()) > 0
    covered = np.zeros(hours.length, bool)
    for month in np.unique(months[has_rows]):
        positions = np.flatnonzero(has_rows & (months == month))
        covered[positions[0] : positions[-1] + 1] = True
    return covered


def _gaps_in(commitments: Sequence[Commitment], is_a_members: bool) -> Iterator[str]:
    partial = "a member account's report has only its own rows, so use the management account's"
    if is_a_members:
        yield f"all the rows are of one account, which is not the payer: {partial}"
    if unseen := sum(each.totals.unseen_hours for each in commitments):
        yield (
            f"AWS counts {unseen:,.0f} used hours of commitments that no row shows, "
            "and they are taken as lent. "
            f"The bill may be filtered or cut short, and {partial}"
        )
    if unknown := sum(each.held is None for each in commitments):
        yield (
            f"the bill does not say how large {unknown} of its commitments are, "
            "so the usage that they covered "
            f"is not compared. It may lack their fees or some columns, and {partial}"
        )
