"""The Zonal RIs to advise on. EC2's records say the most about them, then a bill, and then the ledger."""

from collections.abc import Iterable, Iterator
from datetime import datetime

import numpy as np

from zonal_ri.accounting.history import Day
from zonal_ri.accounting.offerings import Snapshot
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.accounting.reserved import ReservedInstance
from zonal_ri.billing.offers import Holding
from zonal_ri.billing.report import Report, pool_of


def from_ec2(ris: Iterable[ReservedInstance], account: str | None, now: datetime) -> Iterator[Holding]:
    for ri in ris:
        if ri.zonal and ri.zone and ri.state == "active" and ri.end > now and ri.count and not ri.problem:
            yield Holding(
                id=ri.id,
                account=account,
                key=PoolKey(ri.zone, ri.instance_type, ri.platform, ri.tenancy),
                count=ri.count,
                slot_cost=ri.slot_cost,
                end=ri.end,
                term=ri.term,
                offering_class=ri.offering_class,
                payment=ri.payment,
            )


def from_the_bill(report: Report) -> Iterator[Holding]:
    """Those of its last hour."""
    for ri in report.commitments:
        if ri.item and ri.item.zone and ri.held is not None and ri.held[-1]:
            yield Holding(
                id=ri.id,
                account=ri.account,
                key=pool_of(ri.item),
                count=round(ri.held[-1]),
                slot_cost=ri.slot_cost,
                end=ri.end,
                term=ri.term,
                offering_class=ri.terms.get("ri_class") or None,
                payment=ri.terms.get("payment") or None,
            )


def from_the_ledger(snapshot: Snapshot, latest: Day | None) -> Iterator[Holding]:
    """It knows a pool's RIs only as one."""
    for pool in snapshot.offerings:
        reading = latest.last.readings.get(pool.pool_id) if latest else None
        if pool.reserved:
            yield Holding(
                id=None,
                account=snapshot.account,
                key=PoolKey(pool.zone, pool.instance_type, pool.platform, pool.tenancy),
                count=pool.reserved,
                slot_cost=reading.slot_cost if reading else None,
                end=pool.next_expiry,
            )


def hours_held(report: Report) -> dict[PoolKey, int]:
    """For how many of the bill's last hours each pool has had any RI."""
    longest: dict[PoolKey, int] = {}
    for ri in report.commitments:
        if ri.item and ri.item.zone and ri.held is not None and ri.held.any():
            hours = int(report.is_covered[np.argmax(ri.held > 0) :].sum())
            longest[pool_of(ri.item)] = max(hours, longest.get(pool_of(ri.item), 0))
    return longest
