"""The sample accounts' bill for the last five weeks, of which the ledger's made-up week is the last.

Our own pricing/ hands out its discounts, so `audit` agrees with it by construction.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from functools import cache

from zonal_ri.accounting.organization import Organization
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.pricing.discounts import Cover, Item, add_to
from zonal_ri.pricing.order import Order, by_family
from zonal_ri.pricing.regional import RegionalRi
from zonal_ri.pricing.usage import demand_of, discounts_of, item_of
from zonal_ri.sandbox import past
from zonal_ri.sandbox.bill_rows import HOUR, Bought, Charge, MadeUpBill
from zonal_ri.sandbox.ec2 import ACCOUNT, YEAR

_LENGTH = timedelta(weeks=5)
_ANY_ZONE = "us-east-1a"  # for a Capacity Reservation's empty slots


def bill_of(organization: Organization, now: datetime) -> MadeUpBill:
    end = now.replace(minute=0, second=0, microsecond=0)
    start = end - _LENGTH
    bought = {each.id: each for each in _commitments(organization, start)}

    @cache
    def charges_with(jobs: tuple[PoolKey, ...]) -> list[Charge]:
        return list(_charges(organization, bought, jobs, start))

    hours = [start + number * HOUR for number in range(_LENGTH // HOUR)]
    charges = [each._replace(hour=hour) for hour in hours for each in charges_with(past.jobs_at(now - hour))]
    return MadeUpBill(payer=ACCOUNT, start=start, end=end, commitments=list(bought.values()), charges=charges)


def _commitments(organization: Organization, start: datetime) -> Iterator[Bought]:
    for account in organization.accounts:
        for ri in account.ris:
            yield Bought(
                ri.id, account.id, ri.count, ri.start, ri.end, ri.instance_type, ri.zone, ri.slot_cost or 0
            )
    for plan in organization.plans:
        yield Bought(
            plan.id, plan.account, plan.commitment, start, plan.end or start + YEAR, family=plan.family
        )


def _charges(
    organization: Organization, bought: Mapping[str, Bought], jobs: tuple[PoolKey, ...], hour: datetime
) -> Iterator[Charge]:
    demand = demand_of(organization)
    for key, count in Counter(jobs).items():
        add_to(demand, item_of(key), ACCOUNT, count)
    order = Order(discounts_of(organization), organization.prices, ())
    coverage = order.across_families(
        [order.within_family(*family) for family in by_family(demand).items()], 1
    )

    def charge(item: Item, account: str, amount: float) -> Charge:
        product = item.product
        use = "UnusedBox" if item.empty else "BoxUsage"
        price = organization.prices[product]
        return Charge(hour, account, item.zone or _ANY_ZONE, product.instance_type, amount, price, use=use)

    # Only a Zonal RI's cover names a zone, so the others are taken from any zone that has such usage left.
    for cover in coverage.covers:
        wanted = cover.amount
        for item, by_account in demand.items():
            is_like = cover.item in (item, item._replace(zone=None))
            if is_like and (amount := min(wanted, by_account.get(cover.account, 0))) > 0:
                by_account[cover.account] -= amount
                wanted -= amount
                under = bought[cover.discount.id]
                yield charge(item, cover.account, amount)._replace(under=under, rate=_rate(cover, under))
    for item, by_account in demand.items():
        yield from (charge(item, account, amount) for account, amount in by_account.items() if amount > 0)


def _rate(cover: Cover, under: Bought) -> float:
    """A regional RI's units are normalized ones in pricing/, and its own instances in a bill."""
    return (
        cover.rate * under.units / cover.discount.units
        if isinstance(cover.discount, RegionalRi)
        else cover.rate
    )
