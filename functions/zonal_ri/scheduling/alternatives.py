"""The launches that regional RIs or Savings Plans may make cheaper than a NodeClaim's fallback."""

from functools import cache, cached_property

from zonal_ri.launches.axes import Mask
from zonal_ri.launches.grid import Grid
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.discount_arrays import discount_arrays
from zonal_ri.pricing.discounts import NOTHING
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.scheduling.ranking import GroupRanking, Ranking


class Alternatives:
    """For the NodeClaims of one grid."""

    def __init__(
        self, bill: Bill, bill_with_plans_full: Bill, grid: Grid, ranking: Ranking, in_stock: Mask
    ) -> None:
        self._bill = bill
        self._bill_with_plans_full = bill_with_plans_full
        self._ranking = ranking
        self._for_sale = grid.for_sale & in_stock
        self._discounts = discount_arrays(bill, grid.axes.shape, grid.billed_as_all())
        self._offering = cache(grid.billed_at)
        self._is_discounted = cache(self._find_is_discounted)

    def within(self, allowed: Mask) -> tuple[BilledAs, ...]:
        """Karpenter's choice for each set of discounts, and the lowest rate under each Compute plan."""
        if not self._discounts.apply_to_any:
            return ()
        launchable = allowed & self._for_sale
        karpenters_choice = self._ranking.best(launchable)
        if karpenters_choice is None:
            return ()
        lowest_rates = (ranking.best(launchable) for ranking in self._by_compute_rate)
        found = self._by_discounts.best_of_each(launchable)
        found += (index for index in lowest_rates if index is not None)
        # A fallback that competes for a discount may cost more than its list price, and so more than any.
        if not self._discounts.contest.flat[karpenters_choice]:
            found = list(filter(self._is_discounted, found))
        return tuple(map(self._offering, found))

    @cached_property
    def _by_discounts(self) -> GroupRanking:
        return GroupRanking(self._ranking, self._discounts.contest)

    @cached_property
    def _by_compute_rate(self) -> list[Ranking]:
        return [self._ranking.by(rates) for rates in self._discounts.compute_rates]

    def _find_is_discounted(self, index: int) -> bool:
        offering = self._offering(index)
        cost = self._bill_with_plans_full.cost_of([offering.to_ec2])
        return cost is not None and cost < (self._bill.list_price(offering) or 0) - NOTHING
