"""A bill's usage and commitments, hour by hour, as pricing/ takes them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from zonal_ri.accounting.organization import Account, Product, SavingsPlan
from zonal_ri.accounting.reserved import ReservedInstance
from zonal_ri.accounting.times import EPOCH
from zonal_ri.billing.commitments import Commitment
from zonal_ri.billing.lines import Lines
from zonal_ri.billing.report import Report
from zonal_ri.pricing.discounts import NOTHING, Demand, Discount, Item
from zonal_ri.pricing.order import Order, Scope
from zonal_ri.pricing.plans import InstancePlan, discount_of
from zonal_ri.pricing.regional import RegionalRi, Sizes
from zonal_ri.pricing.zonal import ZonalRi

_ANY_OTHER_ACCOUNT = "other"


class Repricing:
    """It leaves out the usage that a commitment of unknown size covered, and that commitment with it."""

    def __init__(self, report: Report, not_sharing: Collection[str], zonal: Collection[Product] = ()) -> None:
        """`zonal` are products whose zones matter, beyond those of the bill's own Zonal RIs."""
        self.commitments = [each for each in report.commitments if each.held is not None]
        self._report = report
        self._not_sharing = not_sharing
        self._sizes = Sizes({product.instance_type for product in report.prices})

        # A large bill has thousands of kinds of usage. Those that no discount can tell apart are added up.
        in_zones = {*zonal, *(each.item.product for each in self.commitments if each.item and each.item.zone)}
        told_apart = {*not_sharing, *(each.account for each in self.commitments)}
        known = {"", *(each.arn for each in self.commitments)}
        alike: dict[tuple[Item, str], list[Lines]] = defaultdict(list)
        for lines in report.usage:
            if lines.item and lines.commitment in known:
                item = lines.item if lines.item.product in in_zones else lines.item._replace(zone=None)
                alike[item, lines.account if lines.account in told_apart else _ANY_OTHER_ACCOUNT].append(
                    lines
                )
        self.columns = list(alike)
        by_column = [report.hours.instance_hours(each) for each in alike.values()]
        self.running = np.array(by_column).reshape(len(alike), report.hours.length).T  # [hours, columns]
        self._scopes = [item.product.scope for item, _ in self.columns]

    def demand_in(self, running: np.ndarray) -> dict[Scope, Demand]:
        """`running` is one hour's row."""
        families: dict[Scope, Demand] = defaultdict(dict)
        for (item, account), scope, amount in zip(self.columns, self._scopes, running.tolist(), strict=True):
            if amount > NOTHING:
                families[scope].setdefault(item, {})[account] = amount
        return families

    def order(self, units: Mapping[Commitment, float], more: Iterable[Discount] = ()) -> Order:
        discounts = [self._discount(each, amount) for each, amount in units.items() if amount > NOTHING]
        return Order([*discounts, *more], self._report.prices, self._not_sharing)

    def _discount(self, commitment: Commitment, units: float) -> Discount:
        if commitment.item:
            return self.ri(commitment.id, commitment.account, commitment.item, round(units))
        region, family = None, None
        if commitment.kind == InstancePlan.kind and commitment.rates:
            region, family = min(commitment.rates).scope
        plan = SavingsPlan(
            id=commitment.id,
            account=commitment.account,
            commitment=units,
            rates=commitment.rates,
            region=region,
            family=family,
        )
        return discount_of(plan)

    def ri(self, ri_id: str, account: str, item: Item, count: int) -> Discount:
        ri = ReservedInstance(
            id=ri_id,
            zonal=bool(item.zone),
            zone=item.zone,
            zone_id=None,
            instance_type=item.product.instance_type,
            platform=item.product.platform,
            tenancy=item.product.tenancy,
            count=count,
            state="active",
            start=EPOCH,
            end=EPOCH,
            slot_cost=None,
        )
        owner = Account(id=account, region=item.product.region)
        return ZonalRi.of(ri, owner) if ri.zonal else RegionalRi.of(ri, owner, self._sizes)
