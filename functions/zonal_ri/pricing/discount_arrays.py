"""Where a list price may mislead, as arrays over all the offerings that a planner compares."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.host_pools import Ints, Mask
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.pricing.tariff import compute_rates


@dataclass(frozen=True, eq=False)
class DiscountArrays:
    # The same number for offerings that the same RIs and EC2 Instance plans match, and 0 where none does.
    contest: Ints
    compute_rates: list[Ints]  # for each Compute plan, in millionths. NOT_FOR_SALE where it has no rate

    @property
    def contested(self) -> Mask:
        return self.contest > 0

    @cached_property
    def apply_to_any(self) -> bool:
        return bool(self.compute_rates or self.contest.any())


def discount_arrays(bill: Bill, shape: tuple[int, ...], offerings: Iterable[BilledAs]) -> DiscountArrays:
    """`offerings` is in the order of the flattened shape."""
    if not bill.margin.order.discounts:  # it saves a walk over thousands of offerings
        return DiscountArrays(np.zeros(shape, dtype=np.int64), [])
    offerings = list(offerings)
    numbers: dict[object, int] = {(): 0}
    contest = []
    for item in map(bill.outside.item_of, offerings):
        discounts = tuple(bill.margin.discounts_for(item)) if item else ()
        contest.append(numbers.setdefault(discounts, len(numbers)))
    by_plan = compute_rates(bill, offerings).T
    return DiscountArrays(np.reshape(contest, shape), [plan.reshape(shape) for plan in by_plan])
