"""Each hour of a bill, put through our own rules. Two figures agree if they leave the same On-Demand cost.

Both are taken at list prices, so that the free tier and private discounts make no difference.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from zonal_ri.accounting.organization import Product
from zonal_ri.billing.commitments import Commitment
from zonal_ri.billing.report import Report
from zonal_ri.billing.repricing import Repricing
from zonal_ri.pricing.order import Order, Scope
from zonal_ri.pricing.plans import ComputePlan

# The bill's amounts have six decimals or more, and each of an hour's rows is rounded.
_ROUNDING = 1e-6
_LEAST_DOLLARS = 1e-5
_LEAST_HOURS = 1e-3
_HOURS_A_NOTE = 2000


@dataclass(frozen=True, kw_only=True)
class Difference:
    """The hours that differ most in one family, for one reason. It holds no id and no tag."""

    region: str
    family: str
    why: str
    hours: int
    first_hour: datetime
    # The whole On-Demand cost of those hours, at list prices.
    billed: float
    ours: float


class Comparison(NamedTuple):
    hours_compared: int
    hours_agreed: int
    # Those of the agreed in which AWS covered other types than we did, for the same cost.
    hours_with_other_instances: int
    differences: Sequence[Difference]


def compare(report: Report, not_sharing: Collection[str], note: Callable[[str], None]) -> Comparison:
    if not report.is_hourly:
        return Comparison(0, 0, 0, [])
    repricing = Repricing(report, not_sharing)
    products = sorted({item.product for item, _ in repricing.columns})
    hours = np.flatnonzero(repricing.running.any(axis=1))
    ours = _left_by_our_rules(repricing, products, hours, note)
    billed = _left_by_aws(report, products)[hours]

    prices = np.array([report.prices.get(each, 0) for each in products])
    at_list_price = repricing.running[hours] @ [
        report.prices.get(item.product, 0) for item, _ in repricing.columns
    ]
    is_other = abs(billed - ours) > _LEAST_HOURS
    agrees = abs((billed - ours) @ prices) <= _LEAST_DOLLARS + _ROUNDING * at_list_price
    agrees &= ~is_other[:, prices == 0].any(axis=1)

    rows_by_cause: dict[tuple[Scope, str], list[int]] = defaultdict(list)
    for row in np.flatnonzero(~agrees).tolist():
        gaps: dict[Scope, float] = defaultdict(float)
        for product, gap in zip(
            products, (billed[row] - ours[row]) * np.where(prices, prices, 1), strict=True
        ):
            gaps[product.scope] += gap
        scope = max(gaps, key=lambda each: abs(gaps[each]))
        why = _why(report, repricing.commitments, scope, hours[row], billed_more=gaps[scope] > 0)
        rows_by_cause[scope, why].append(row)
    differences = [
        Difference(
            region=region,
            family=family,
            why=why,
            hours=len(rows),
            first_hour=report.hours.time_of(hours[rows[0]]),
            billed=round(float((billed[rows] @ prices).sum()), 6),
            ours=round(float((ours[rows] @ prices).sum()), 6),
        )
        for ((region, family), why), rows in rows_by_cause.items()
    ]
    differences.sort(key=lambda each: -abs(each.billed - each.ours))
    return Comparison(len(hours), int(agrees.sum()), int((agrees & is_other.any(axis=1)).sum()), differences)


def _left_by_aws(report: Report, products: Sequence[Product]) -> np.ndarray:
    """[hours, products] the instance-hours that no commitment covered."""
    left = np.zeros((report.hours.length, len(products)))
    position = {product: number for number, product in enumerate(products)}
    for lines in report.on_demand:
        if lines.item:
            left[:, position[lines.item.product]] += report.hours.spread(lines, lines.amount)
    return left


def _left_by_our_rules(
    repricing: Repricing, products: Sequence[Product], hours: np.ndarray, note: Callable[[str], None]
) -> np.ndarray:
    # What Fargate and Lambda leave of a Compute plan changes by the hour, and the rest seldom does.
    compute_plans = [each for each in repricing.commitments if each.kind == ComputePlan.kind]
    others = [each for each in repricing.commitments if each.kind != ComputePlan.kind]
    order_across, order_within = _orders(repricing, compute_plans), _orders(repricing, others)
    left = np.zeros((len(hours), len(products)))
    position = {product: number for number, product in enumerate(products)}
    for row, hour in enumerate(hours):
        if row and not row % _HOURS_A_NOTE:
            note(f"Pricing hour {row:,} of {len(hours):,}")
        within = order_within(hour)
        families = [
            within.within_family(*each) for each in repricing.demand_in(repricing.running[hour]).items()
        ]
        for item, by_account in order_across(hour).across_families(families, 1).uncovered.items():
            left[row, position[item.product]] += sum(by_account.values())
    return left


def _orders(repricing: Repricing, commitments: Sequence[Commitment]) -> Callable[[int], Order]:
    """By hour."""
    units = np.array([each.held - each.elsewhere for each in commitments if each.held is not None]).round(9)

    @lru_cache(maxsize=1)
    def order(amounts: tuple[float, ...]) -> Order:
        return repricing.order(dict(zip(commitments, amounts, strict=True)))

    return lambda hour: order(tuple(units[:, hour].tolist()) if commitments else ())


def _why(
    report: Report, commitments: Sequence[Commitment], scope: Scope, hour: int, *, billed_more: bool
) -> str:
    near = slice(max(0, hour - 1), hour + 2)
    in_reach = [
        (each, each.held)
        for each in commitments
        if each.held is not None and each.held[near].any()
        if (each.item.product.scope == scope if each.item else any(p.scope == scope for p in each.rates))
    ]
    if any(np.ptp(held[near]) > _LEAST_HOURS for _, held in in_reach):
        return "a commitment began or ended in or beside that hour, and we count it for the whole hour"
    idle = [each for each, held in in_reach if held[hour] - each.used[hour] > _LEAST_HOURS]
    if not billed_more:
        return "AWS covered usage that our rules would have left On-Demand"
    if not idle:
        return "AWS gave a commitment to other usage than our rules would have"
    paying = {
        lines.account
        for lines in report.on_demand
        if lines.item and lines.item.product.scope == scope and report.hours.first + hour in lines.starts
    }
    if paying.isdisjoint(each.account for each in idle):
        return "a commitment idled while another account paid: if sharing is off, pass --no-sharing ACCOUNT"
    if not report.names_ri_zones and any(each.item and not each.item.zone for each in idle):
        return "an RI idled beside usage that it matches. It may be zonal, which this bill does not say"
    return "AWS left a commitment idle that our rules would have used"
