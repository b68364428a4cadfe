"""What a bill's recent hours would have cost with other Zonal RIs, under every other commitment.

A slot saves less than its list price if a regional RI or a plan would cover its instance anyway.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from functools import cached_property

import numpy as np

from zonal_ri.accounting.organization import Product
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.billing.commitments import Commitment
from zonal_ri.billing.offers import Holding
from zonal_ri.billing.report import Report
from zonal_ri.billing.repricing import Repricing
from zonal_ri.billing.worth import HOURS, Replacement, Slots
from zonal_ri.pricing.discounts import Item
from zonal_ri.pricing.order import Coverage, Order, Scope
from zonal_ri.pricing.plans import ComputePlan
from zonal_ri.pricing.zonal import ZonalRi

# Another commitment counts if it lasts through this much of a renewed RI's first year.
_LONG_ENOUGH = timedelta(days=182)
_MANY_RIS = 20
_STRIDE = (
    5  # with more RIs than that, every fifth hour stands for those after it. It meets every hour of the day
)


class WholeBill:
    def __init__(
        self,
        report: Report,
        holdings: Sequence[Holding],
        not_sharing: Collection[str],
        replaced: Mapping[Product, Replacement],
    ) -> None:
        self._report = report
        self._holdings = holdings
        self._repricing = Repricing(report, not_sharing, {Product.of(each.key) for each in holdings})
        self._hours = np.flatnonzero(report.is_covered)[-HOURS:]
        self._replaced = replaced
        self._costs: dict[tuple[object, ...], np.ndarray] = {}
        self._rest: dict[tuple[Commitment, ...], list[dict[Scope, Coverage]]] = {}

    def costs(self, key: PoolKey, slots: Slots) -> np.ndarray | None:
        """By hour. None if only Zonal RIs bear on that pool."""
        product = Product.of(key)
        others = self._lasting_beyond(key)
        if not any(_reaches(each, product) for each in others):
            return None
        in_the_family = {
            each: count for each, count in slots.items() if Product.of(each).scope == product.scope
        }
        asked = (others, product.scope, frozenset(in_the_family.items()))
        if asked not in self._costs:
            self._costs[asked] = self._priced(others, product.scope, in_the_family)
        return self._costs[asked]

    def _priced(
        self, others: tuple[Commitment, ...], scope: Scope, slots: Mapping[PoolKey, int]
    ) -> np.ndarray:
        order = self._order(others, slots)
        has_compute_plans = any(each.kind == ComputePlan.kind for each in others)
        costs = []
        for sample, demand in enumerate(self._demands):
            rest = self._other_families(others)[sample] if has_compute_plans else {}
            families = {**rest, scope: order.within_family(scope, demand.get(scope, {}))}
            costs.append(order.across_families(families.values(), 1).priced_cost)
        _, sample_of_hour = self._samples
        by_hour: np.ndarray = np.array(costs)[sample_of_hour]
        return by_hour

    def _other_families(self, others: tuple[Commitment, ...]) -> list[dict[Scope, Coverage]]:
        """What they leave to the Compute plans, with the Zonal RIs that they have now."""
        if others not in self._rest:
            held = Slots()
            for holding in self._holdings:
                held[holding.key] += holding.count
            order = self._order(others, held)
            self._rest[others] = [
                {scope: order.within_family(scope, each) for scope, each in demand.items()}
                for demand in self._demands
            ]
        return self._rest[others]

    def _order(self, others: Sequence[Commitment], slots: Mapping[PoolKey, int]) -> Order:
        last = self._hours[-1]
        units = {
            each: each.held[last] - each.elsewhere[self._hours].mean()
            for each in others
            if each.held is not None
        }
        owners = {Product.of(each.key): each.account or "" for each in self._holdings}
        zonal = [
            self._repricing.ri(key.id, owners[Product.of(key)], Item(Product.of(key), key.zone), count)
            for key, count in slots.items()
        ]
        return self._repricing.order(units, zonal)

    def _lasting_beyond(self, key: PoolKey) -> tuple[Commitment, ...]:
        ends = [each.end for each in self._holdings if each.key == key and each.end]
        needed = min(ends, default=self._report.hours.time_of(self._hours[-1])) + _LONG_ENOUGH
        return tuple(
            each
            for each in self._repricing.commitments
            if each.kind != ZonalRi.kind and each.held is not None and each.held[self._hours[-1]]
            if (each.end or needed) >= needed
        )

    @cached_property
    def _samples(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct hours' usage, and which of them stands for each hour."""
        stride = _STRIDE if len(self._holdings) > _MANY_RIS else 1
        hours = self._hours[np.arange(len(self._hours)) // stride * stride]
        left = [
            self._replaced.get(item.product, Replacement("", 1)).left for item, _ in self._repricing.columns
        ]
        samples, sample_of_hour = np.unique(
            self._repricing.running[hours] * left, axis=0, return_inverse=True
        )
        return samples, sample_of_hour.ravel()

    @cached_property
    def _demands(self) -> list[dict[Scope, dict[Item, dict[str, float]]]]:
        samples, _ = self._samples
        return list(map(self._repricing.demand_in, samples))


def _reaches(commitment: Commitment, product: Product) -> bool:
    return commitment.item.product.scope == product.scope if commitment.item else product in commitment.rates
