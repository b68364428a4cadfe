"""The ledger's history beside the bill, by pool and UTC day."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date

import numpy as np

from zonal_ri.accounting.history import HOUR, Totals
from zonal_ri.accounting.pools import region_of
from zonal_ri.billing.report import Report, pool_of

# A sweep sees a start or a stop up to a minute late, and an RI is withdrawn some minutes before it ends.
_CLOSE_SHARE = 0.01
_CLOSE_HOURS = 0.1


@dataclass(frozen=True, kw_only=True)
class PoolDay:
    date: str
    pool_id: str
    billed_used_hours: float  # by the RIs' own account, which is all that the ledger counts
    billed_lent_hours: float
    billed_idle_hours: float
    used_hours: float
    idle_hours: float
    unknown_hours: float
    agrees: bool
    why: str | None


def pool_days(
    report: Report, history: Mapping[tuple[date, str], Totals], account: str | None
) -> Iterator[PoolDay]:
    """Only the days that both have whole. The ledger's first and last may be short of the bill's."""
    days = (
        (np.arange(report.hours.length) + report.hours.first).astype("datetime64[h]").astype("datetime64[D]")
    )
    billed: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((3, report.hours.length)))
    regions = {region_of(pool_id.partition("/")[0]) for _, pool_id in history}
    for ri in report.commitments:
        is_the_ledgers = ri.item and ri.item.product.region in regions and account in (None, ri.account)
        if is_the_ledgers and ri.item and ri.item.zone and ri.held is not None:
            billed[pool_of(ri.item).id] += [ri.used - ri.lent, ri.lent, np.maximum(0, ri.held - ri.used)]
    counted: dict[date, dict[str, Totals]] = defaultdict(dict)
    for (day, pool_id), totals in history.items():
        counted[day][pool_id] = totals
    for day, pools in sorted(counted.items()):
        hours = (days == np.datetime64(day)) & report.is_covered
        for pool_id in sorted({*pools, *billed}) if hours.sum() == 24 else ():
            used, lent, idle = billed[pool_id][:, hours].sum(axis=1).tolist()
            if used + lent + idle or pool_id in pools:
                yield _compared(day, pool_id, used, lent, idle, pools.get(pool_id, Totals()))


def _compared(day: date, pool_id: str, used: float, lent: float, idle: float, ledger: Totals) -> PoolDay:
    slot_hours = used + lent + idle
    close = _CLOSE_HOURS + _CLOSE_SHARE * slot_hours
    uncounted = max(ledger.unknown / HOUR, slot_hours - (ledger.used + ledger.idle) / HOUR)
    more = used - ledger.used / HOUR
    agrees = abs(more) <= close and uncounted <= close and ledger.time / HOUR <= slot_hours + close
    if agrees:
        why = "the ledger calls a lent slot idle, since it counts one account" if lent else None
    elif not slot_hours:
        why = "the bill shows no Zonal RI in this pool. It may not name RIs' zones, or be another account's"
    elif ledger.time / HOUR > slot_hours + close:
        why = "the ledger has more slots than the bill"
    elif uncounted > close and -close <= more <= uncounted + close:
        why = "no sweep counted some of the day"
    elif more > 0:
        why = "AWS pools an RI's seconds within each hour, which a count by the minute cannot follow"
    else:
        why = "the ledger counted use that AWS did not bill to these RIs"
    return PoolDay(
        date=day.isoformat(),
        pool_id=pool_id,
        billed_used_hours=round(used, 6),
        billed_lent_hours=round(lent, 6),
        billed_idle_hours=round(idle, 6),
        used_hours=round(ledger.used / HOUR, 6),
        idle_hours=round(ledger.idle / HOUR, 6),
        unknown_hours=round(ledger.unknown / HOUR, 6),
        agrees=agrees,
        why=why,
    )
