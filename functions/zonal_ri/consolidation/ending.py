"""The one rule for a commitment that is about to end: no work is moved onto it.

The move would save money for minutes, and could then cost more than before until the work is moved again.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.pools import ON_DEMAND, region_of
from zonal_ri.pricing.instances import BilledAs

_LAST_HOUR = timedelta(hours=1)


def ends_soon(end: datetime | None, now: datetime) -> bool:
    return end is not None and end - now < _LAST_HOUR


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
