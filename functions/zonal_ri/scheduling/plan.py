"""What `place` returns."""

from dataclasses import dataclass

from zonal_ri.accounting.claims import Claim
from zonal_ri.accounting.explain import Omission
from zonal_ri.accounting.not_seen import NotSeen


@dataclass(frozen=True, kw_only=True)
class Placement:
    name: str
    instance_type: str
    zone: str
    capacity_type: str
    pool_id: str | None
    hourly_cost: float | None
    claim: Claim | None = None
    capacity_reservation_id: str | None = None  # with the capacity type `reserved`
    auto_mode_fee: float | None = 0.0  # the part of `hourly_cost` that is due whatever pays for the instance

    @property
    def ec2_charges_for_it(self) -> bool:
        return bool(self.hourly_cost) and self.hourly_cost != self.auto_mode_fee


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A total is None if any price in it is unknown."""

    placements: tuple[Placement, ...]
    unplaced: tuple[Omission, ...]
    skipped: tuple[Omission, ...]
    hourly_cost: float | None
    hourly_cost_without_ris: float | None
    hourly_saving: float | None
    warnings: tuple[str, ...]
    # What it costs if usage that we cannot see takes all of the Compute plans. None unless that may be so.
    hourly_cost_if_compute_plans_are_full: float | None = None
    held_back: tuple[Omission, ...] = ()  # pools in which a fence keeps a slot idle
    not_seen: tuple[NotSeen, ...] = ()  # the kinds of commitment that its costs leave out
