"""Whether a move could raise the bill, when some commitments may exist that we have not read.

Any of those may already pay for an On-Demand node, so removing one is sure to save nothing. Another account
may be using the discount of an idle slot, so filling one is not sure to be free.
"""

from collections import Counter
from collections.abc import Collection, Iterable

from zonal_ri.accounting.not_seen import Kind, NotSeen
from zonal_ri.accounting.pools import SPOT
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.discounts import NOTHING
from zonal_ri.pricing.instances import BilledAs

# A launch can take a Savings Plan from another account's usage, which then pays its list price. AWS's
# deepest discount is 72%, so that usage costs at most this many times the list price of the launch.
_MOST_DISPLACED = 1 / (1 - 0.72)


def may_raise(
    bill: Bill, doubts: Collection[NotSeen], launch: Iterable[BilledAs], remove: Iterable[BilledAs]
) -> bool:
    """`bill` is what we can see. With no doubts it is the whole truth, and the caller judges by it alone."""
    if not doubts:
        return False
    change = Counter(launch)
    change.subtract(remove)
    added = list((+change).elements())
    removed_spot = [each for each in (-change).elements() if each.capacity_type == SPOT]

    cost = bill.after(launch=added, remove=removed_spot).minus(bill)
    if cost is None:
        return True
    removed_on_demand = [each for each in (-change).elements() if each.capacity_type != SPOT]
    # No commitment covers Auto Mode's fee, so that much is sure to be saved.
    worst = cost.highest - sum(bill.fee(instance) or 0 for instance in removed_on_demand)
    if any(doubt.kind is Kind.OTHER_ACCOUNTS for doubt in doubts):
        for instance in added:
            if instance.capacity_type != SPOT:
                worst += (bill.list_price(instance) or float("inf")) * _MOST_DISPLACED
    return worst > NOTHING
