"""The whole Organization's bill for one steady hour, and how well each commitment is used."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from zonal_ri.accounting.explain import Omission
from zonal_ri.accounting.organization import CapacityReservation, Organization, Product
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.pricing.discounts import Demand, Discount, Item
from zonal_ri.pricing.order import Coverage, Order, by_family
from zonal_ri.pricing.plans import ComputePlan, Plan
from zonal_ri.pricing.remedies import why_unpriced, why_unrated
from zonal_ri.pricing.usage import demand_of, discounts_of, item_of
from zonal_ri.pricing.zonal import ZonalRi

CAPACITY_RESERVATION = "capacity-reservation"
_DECIMALS = 8


@dataclass(frozen=True, kw_only=True)
class Use:
    id: str
    kind: str  # zonal-ri, regional-ri, ec2-instance-plan, compute-plan or capacity-reservation
    account: str
    region: str | None  # None for a Compute plan
    family: str | None
    used: float | None  # from 0 to 1. None if an account that may use it was not read
    idle_hourly_cost: float | None
    why_unknown: str | None = None


class _Usage(NamedTuple):
    """Some of one account's usage that no commitment covers."""

    product: Product
    account: str
    amount: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Statement:
    """Its costs take the Compute plans to be free, less what the user says that unseen usage takes."""

    organization: Organization
    demand: Demand
    coverage: Coverage
    order: Order
    _families: list[Coverage]
    account: str | None = None  # the one whose part of the bill is stated. None for the whole

    @classmethod
    def of(cls, organization: Organization) -> Self:
        order = Order(discounts_of(organization), organization.prices, organization.not_sharing)
        demand = demand_of(organization)
        families = [order.within_family(*family) for family in by_family(demand).items()]
        share = order.compute_share(organization.compute_plans_elsewhere or 0)
        coverage = order.across_families(families, share)
        return cls(
            organization=organization, demand=demand, coverage=coverage, order=order, _families=families
        )

    def of_account(self, account: str | None) -> Self:
        """That account's On-Demand usage and commitments, with every account's discounts still applied."""
        return replace(self, account=account)

    @property
    def on_demand_hourly_cost(self) -> float | None:
        return None if self.why_unknown else self._cost(self._charged(self.coverage))

    @property
    def on_demand_at_least(self) -> float | None:
        """The part of an unknown cost that is sure to be charged. None if the whole cost is known."""
        if not self.why_unknown:
            return None
        sure = [
            usage
            for usage in self._charged(self.coverage)
            if not self.organization.unread_for(usage.account)
            and not self.plans_with_no_rate_for(usage.product, usage.account)
        ]
        return self._cost(sure)

    @cached_property
    def if_compute_plans_are_full(self) -> float | None:
        """The cost if unseen usage takes all of them. None if that is unknown, or cannot happen."""
        in_question = self.order.compute_commitment and self.organization.compute_plans_elsewhere is None
        if not in_question or self.why_unknown:
            return None
        charged = self._charged(self.order.across_families(self._families, compute_share=0))
        is_priced = all(usage.product in self.organization.prices for usage in charged)
        return self._cost(charged) if is_priced else None

    @cached_property
    def unread(self) -> Sequence[Omission]:
        if self.account is None:
            return self.organization.unread
        return self.organization.unread_for(self.account)

    @cached_property
    def why_unknown(self) -> tuple[str, ...]:
        reasons = [f"{each.name} was not read: {each.reason}" for each in self.unread]
        if unpriced := sorted(set(self._unpriced())):
            reasons.append(why_unpriced(unpriced))
        return tuple(reasons)

    @cached_property
    def missing_rates(self) -> dict[str, str]:
        """By id, a line for each plan that has no rate for some usage that it should cover."""
        unrated = defaultdict(set)
        for usage in _usage_in(self.coverage):
            for plan in self.plans_with_no_rate_for(usage.product, usage.account):
                if self.account in (None, plan.account, usage.account):
                    unrated[plan.id].add(usage.product)
        return {
            plan: f"{why_unrated(plan, sorted(products))}. The plan may cover more than is shown"
            for plan, products in sorted(unrated.items())
        }

    @cached_property
    def commitments(self) -> tuple[Use, ...]:
        """Worst first: those that idle at an unknown cost, and then by the dollars that idle."""
        uses = [self.use_of(discount) for discount in self.order.discounts]
        uses += map(self.use_of_reservation, self.organization.capacity_reservations)
        uses.sort(key=lambda use: (use.idle_hourly_cost is not None, -(use.idle_hourly_cost or 0), use.id))
        return tuple(use for use in uses if self.account in (None, use.account))

    def plans_with_no_rate_for(self, product: Product, account: str) -> list[Plan]:
        """The plans that should cover the product in that account, and have no rate for it."""
        lacking = [plan for plan in self._plans if plan.has_no_rate_for(product)]
        return [plan for plan in lacking if self.organization.shares(plan.account, account)]

    def like(self, discount: Discount) -> list[Discount]:
        """The discount, with its owner's others that match the same usage. AWS may leave any of them idle."""
        return self._like[discount]

    def lent(self, account: str, pool: PoolKey) -> int:
        """How many of the account's idle slots give their discount to another account's instances."""
        return round(self._lent[account, item_of(pool)])

    def use_of(self, discount: Discount) -> Use:
        share = 1.0
        if isinstance(discount, ComputePlan):
            share = self.order.compute_share(self.organization.compute_plans_elsewhere or 0)
        like = self.like(discount)
        idle = sum(self.coverage.units_idle(each, share) for each in like) / sum(each.units for each in like)
        used: float | None = _rounded(1 - idle)
        idle_cost: float | None = _rounded(idle * (discount.hourly_cost or 0))
        why_unknown = None
        if idle and (unread := self.organization.unread_for(discount.account)):
            used = idle_cost = None
            why_unknown = f"{unread[0].name} was not read, and may use it"
        elif idle and discount.hourly_cost is None:
            idle_cost = None
            why_unknown = "EC2's record does not say what was paid for it in USD"
        region, family = discount.scope or (None, None)
        return Use(
            id=discount.id,
            kind=discount.kind,
            account=discount.account,
            region=region,
            family=family,
            used=used,
            idle_hourly_cost=idle_cost,
            why_unknown=why_unknown,
        )

    def use_of_reservation(self, reservation: CapacityReservation) -> Use:
        """Its empty slots are waste at their On-Demand price, even where a discount pays for them."""
        product = Product.of(reservation.key)
        price = self.organization.prices.get(product) if reservation.empty else 0
        return Use(
            id=reservation.id,
            kind=CAPACITY_RESERVATION,
            account=reservation.account,
            region=product.region,
            family=product.family,
            used=_rounded(1 - reservation.empty / max(1, reservation.total)),
            idle_hourly_cost=None if price is None else _rounded(price * reservation.empty),
            why_unknown=why_unpriced([product]) if price is None else None,
        )

    @cached_property
    def _lent(self) -> dict[tuple[str, Item], float]:
        lent: dict[tuple[str, Item], float] = defaultdict(float)
        for cover in self.coverage.covers:
            if isinstance(cover.discount, ZonalRi) and cover.account != cover.discount.account:
                lent[cover.discount.account, cover.item] += cover.amount
        return lent

    @cached_property
    def _like(self) -> dict[Discount, list[Discount]]:
        groups: dict[object, list[list[Discount]]] = defaultdict(list)
        like = {}
        for discount in self.order.discounts:
            candidates = groups[discount.kind, discount.account, discount.scope]
            group = next((group for group in candidates if discount.matches_as(group[0])), [])
            if not group:
                candidates.append(group)
            group.append(discount)
            like[discount] = group
        return like

    @cached_property
    def _plans(self) -> list[Plan]:
        return [discount for discount in self.order.discounts if isinstance(discount, Plan)]

    def _charged(self, coverage: Coverage) -> list[_Usage]:
        return [usage for usage in _usage_in(coverage) if self.account in (None, usage.account)]

    def _cost(self, charged: Iterable[_Usage]) -> float:
        """Usage whose price is unknown counts as nothing."""
        return _rounded(sum(self.organization.prices.get(each.product, 0) * each.amount for each in charged))

    def _unpriced(self) -> Iterator[Product]:
        """A plan goes by the percentage saved, so another account's unknown price can decide who gets it."""
        serving = {cover.discount for cover in self.coverage.covers if cover.account == self.account}
        for usage in _usage_in(self.coverage):
            if usage.product in self.organization.prices:
                continue
            competes = any(
                plan in serving
                and plan.account != self.account
                and plan.rate(Item(usage.product))
                and self.organization.shares(plan.account, usage.account)
                for plan in self._plans
            )
            if competes or self.account in (None, usage.account):
                yield usage.product


def _usage_in(coverage: Coverage) -> Iterator[_Usage]:
    for item, by_account in coverage.uncovered.items():
        for account, amount in by_account.items():
            yield _Usage(item.product, account, amount)


def _rounded(number: float) -> float:
    """Sums of floats end in noise, which would show in JSON."""
    return round(float(number), _DECIMALS)
