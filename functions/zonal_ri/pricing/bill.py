"""The On-Demand and Spot dollars an hour that are left after every commitment is applied.

A commitment is paid for whether or not it is used, so its own cost is no part of a bill. `Bill` knows only
the pools' Zonal RIs, which is all that the ledger shows. whole_bill.py adds the other commitments.
Auto Mode's fees are part of a fleet's bill, and no commitment covers them.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

from zonal_ri.accounting.offerings import Offering
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.pricing.auto_mode import fee_for
from zonal_ri.pricing.instances import BilledAs, list_price
from zonal_ri.pricing.zonal import SLOT_COST, ZonalRis


class Charge(NamedTuple):
    """What one launch adds to the bill, and the pool whose slot it fills."""

    hourly_cost: float | None
    pool_id: str | None


@dataclass(frozen=True)
class Bill:
    """A fleet's bill. `after` gives the bill of a changed fleet, under the same commitments."""

    catalog: Catalog
    fleet: Counter[BilledAs]  # as EC2 sees it
    zonal_ris: ZonalRis
    in_auto_mode: Counter[BilledAs] = field(kw_only=True)  # the part of the fleet that pays a fee

    @classmethod
    def of(cls, catalog: Catalog, pools: Iterable[Offering] = (), fleet: Iterable[BilledAs] = ()) -> Self:
        """`fleet` is the instances that the caller may remove. The pools' counts include them."""
        running, in_auto_mode = split_by_biller(Counter(fleet))
        return cls(catalog, running, ZonalRis.available_to(running, pools), in_auto_mode=in_auto_mode)

    def after(self, launch: Iterable[BilledAs] = (), remove: Iterable[BilledAs] = ()) -> Self:
        launched, launched_in_auto_mode = split_by_biller(Counter(launch))
        removed, removed_in_auto_mode = split_by_biller(Counter(remove))
        return replace(
            self,
            fleet=self.fleet + launched - removed,
            in_auto_mode=self.in_auto_mode + launched_in_auto_mode - removed_in_auto_mode,
        )

    def holding_slots_for(self, launches: Iterable[BilledAs]) -> Self:
        """The same bill, but with a free Zonal RI slot for each of these launches, and no other.

        This is the view of a scheduler that has been granted just those slots.
        """
        granted, _ = split_by_biller(Counter(launches))
        covered_now = self.fleet & self.zonal_ris.slots
        return replace(self, zonal_ris=replace(self.zonal_ris, slots=covered_now + granted))

    @cached_property
    def uncovered(self) -> Counter[BilledAs]:
        """What is simply charged its list price."""
        return self.zonal_ris.leave_uncovered(self.fleet)

    @cached_property
    def discounted_costs(self) -> tuple[float, ...]:
        """Of the rest of the fleet. There are two if it depends on what Compute plans do elsewhere."""
        return (SLOT_COST,)

    @property
    def total(self) -> float | None:
        """None if anything that is charged has no known price."""
        is_unknown = self.unpriced or self.why_not_comparable(replace(self, fleet=Counter()))
        return None if is_unknown else self.priced_total

    @cached_property
    def priced_total(self) -> float:
        """The part of the total that is known."""
        costs = ((self.list_price(instance) or 0.0) * count for instance, count in self.uncovered.items())
        fees = ((self.fee(instance) or 0.0) * count for instance, count in self.in_auto_mode.items())
        return sum(costs, self.discounted_costs[0]) + sum(fees)

    @property
    def unpriced(self) -> list[BilledAs]:
        without_price = [instance for instance in self.uncovered if self.list_price(instance) is None]
        return without_price + [instance for instance in self.in_auto_mode if self.fee(instance) is None]

    @property
    def warnings(self) -> list[str]:
        return []

    def why_not_comparable(self, other: "Bill") -> str | None:
        """The unknown price or rate, of usage beside the fleet, that the difference of the two depends on."""
        return None

    def cost_of(self, launch: Iterable[BilledAs] = (), remove: Iterable[BilledAs] = ()) -> float | None:
        """What the change adds to the bill, which is negative for a saving."""
        return self.after(launch, remove).excess_over(self)

    def excess_over(self, other: "Bill") -> float | None:
        """This bill less the other, if no unseen usage draws on the Compute plans beyond what was stated."""
        excesses = self.excesses_over(other)
        return None if excesses is None else excesses[0]

    def excesses_over(self, other: "Bill") -> list[float] | None:
        """`excess_over`, and then what it would be if unseen usage took all of the Compute plans, if it may.

        An unknown price makes it None only if the two differ in how many such instances are charged.
        """
        if self.why_not_comparable(other):
            return None
        cost = total_of(
            _priced_difference(self.uncovered, other.uncovered, self.list_price),
            _priced_difference(self.in_auto_mode, other.in_auto_mode, self.fee),
        )
        if cost is None:
            return None
        pairs = zip(self.discounted_costs, other.discounted_costs, strict=True)
        return [cost + ours - theirs for ours, theirs in pairs]

    def charges_in_turn(self, launches: Iterable[BilledAs]) -> list[Charge]:
        """For each launch, `cost_of` and `pool_filled_by` on the bill that has those before it.

        It takes one pass, because a whole bill for each of 10,000 launches would be slow.
        """
        launches = list(launches)
        charges = self._ec2_charges_in_turn([instance.to_ec2 for instance in launches])
        return [
            Charge(total_of(charge.hourly_cost, self.fee(instance)), charge.pool_id)
            if instance.auto_mode
            else charge
            for instance, charge in zip(launches, charges, strict=True)
        ]

    def _ec2_charges_in_turn(self, launches: Sequence[BilledAs]) -> list[Charge]:
        launched = Counter[BilledAs]()
        charges = []
        for instance in launches:
            if launched[instance] < self.free_slots(instance):
                charges.append(Charge(SLOT_COST, self.zonal_ris.pool_ids[instance]))
            else:
                charges.append(Charge(self.list_price(instance), None))
            launched[instance] += 1
        return charges

    def list_price(self, instance: BilledAs) -> float | None:
        return list_price(self.catalog, instance)

    def fee(self, instance: BilledAs) -> float | None:
        """What it costs besides its list price, or whatever pays that."""
        return fee_for(self.catalog, instance.instance_type) if instance.auto_mode else 0.0

    def is_discountable(self, instance: BilledAs) -> bool:
        """Whether a commitment could pay for it, other than a Compute plan, which could for nearly any."""
        return instance.to_ec2 in self.zonal_ris.slots

    def compute_rates(self, instance: BilledAs) -> list[float | None]:
        """For each Compute plan."""
        return []

    @property
    def priced_slots(self) -> Counter[BilledAs]:
        """The Zonal RIs' slots that can be filled at a known cost."""
        return self.zonal_ris.slots

    def free_slots(self, instance: BilledAs) -> int:
        """How many more such instances would fill a Zonal RI, and so also have capacity reserved for them."""
        return max(0, self.zonal_ris.slots[instance.to_ec2] - self.fleet[instance.to_ec2])

    def pool_filled_by(self, instance: BilledAs) -> str | None:
        """The pool in which one more such instance would take a free slot."""
        return self.zonal_ris.pool_ids[instance.to_ec2] if self.free_slots(instance) else None


def split_by_biller(instances: Counter[BilledAs]) -> tuple[Counter[BilledAs], Counter[BilledAs]]:
    """All of them as EC2 sees them, and those that Auto Mode charges for too."""
    in_auto_mode = Counter({each: count for each, count in instances.items() if each.auto_mode})
    if not in_auto_mode:
        return instances, in_auto_mode
    to_ec2 = Counter({each.to_ec2: count for each, count in in_auto_mode.items()})
    return instances - in_auto_mode + to_ec2, in_auto_mode


def total_of(*costs: float | None) -> float | None:
    """Unknown if any part is. It is rounded, since sums of floats end in noise."""
    known = [cost for cost in costs if cost is not None]
    return round(sum(known), 10) + 0.0 if len(known) == len(costs) else None


def _priced_difference(
    ours: Counter[BilledAs], theirs: Counter[BilledAs], price_of: Callable[[BilledAs], float | None]
) -> float | None:
    difference = ours.copy()
    difference.subtract(theirs)
    cost = 0.0
    for instance, count in difference.items():
        if count:
            price = price_of(instance)
            if price is None:
                return None
            cost += price * count
    return cost
