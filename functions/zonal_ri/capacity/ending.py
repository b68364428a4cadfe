"""How long before a commitment's end work stops going onto it.

Work that arrives late saves money for a short while, and then costs more than before until it is moved again.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.pools import EXPIRY_WINDOW, ON_DEMAND, region_of
from zonal_ri.pricing.instances import BilledAs

NOTICE_FOR_MOVES = timedelta(hours=1)

# How long stranded work is taken to stay, if the scheduler consolidates it and if it does not.
_SHORT_STAY = timedelta(minutes=15)
_LONG_STAY = timedelta(hours=1)
_SAME_PRICE = 1.05


def notice_for_launches(slot_price: float | None, cheapest: float | None, *, consolidates: bool) -> timedelta:
    """Long enough for the smallest work to have saved what its stay would cost. That is at most a day.

    `cheapest` is the price of the node that such work would otherwise get.
    """
    if not slot_price or not cheapest:
        return EXPIRY_WINDOW
    times_dearer = slot_price / cheapest
    if times_dearer < _SAME_PRICE:
        return timedelta(0)
    stay = _SHORT_STAY if consolidates else _LONG_STAY
    return min(max(stay * times_dearer, NOTICE_FOR_MOVES), EXPIRY_WINDOW)


def ends_soon(end: datetime | None, now: datetime) -> bool:
    return end is not None and end - now < NOTICE_FOR_MOVES


class Ending:
    """The instances that a Zonal RI, a regional RI or an EC2 Instance plan in its last hour could pay for."""

    def __init__(self, pools: Iterable[Offering], commitments: Commitments, now: datetime) -> None:
        self._pools = {BilledAs.in_pool(pool) for pool in pools if ends_soon(pool.next_expiry, now)}
        self._families: set[tuple[str | None, str | None]] = set()  # each with its Region
        organization = commitments.organization
        for account in organization.accounts:
            for ri in account.ris:
                if not ri.zonal and ends_soon(ri.end, now):
                    self._families.add((account.region, _family(ri.instance_type)))
        self._families.update(
            (plan.region, plan.family) for plan in organization.plans if ends_soon(plan.end, now)
        )

    def __contains__(self, instance: BilledAs) -> bool:
        if instance.to_ec2 in self._pools:
            return True
        if not self._families or instance.capacity_type != ON_DEMAND:
            return False
        return (region_of(instance.zone), _family(instance.instance_type)) in self._families


def _family(instance_type: str) -> str:
    return instance_type.partition(".")[0]
