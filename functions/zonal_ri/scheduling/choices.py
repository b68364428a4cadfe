"""What one NodeClaim can choose between: the RI pools that it fits, and its fallback.

The fallback is what Karpenter would launch for it if there were no RIs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.pools import ON_DEMAND, SPOT
from zonal_ri.kube.nodepools import NodeClaim
from zonal_ri.launches.axes import CAPACITY_TYPES, Mask
from zonal_ri.launches.fences import NO_FENCES, POOLS, Fences
from zonal_ri.launches.fit import Fit, fit, why_not_in_pool
from zonal_ri.launches.grid import Check, Grid, amounts_at
from zonal_ri.launches.model import LaunchModel
from zonal_ri.launches.reservations import ReservedLaunch
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.pricing.price_arrays import Prices
from zonal_ri.scheduling.alternatives import Alternatives
from zonal_ri.scheduling.ranking import Ranking


@dataclass(frozen=True, kw_only=True)
class Choices:
    name: str
    nodepool: str | None
    grid: Grid
    pools: Mask  # by position in the chooser's pools: whether the NodeClaim fits it, free or not
    fees: Prices | None  # likewise: Auto Mode's fee for a node there. None outside Auto Mode
    reservations: Sequence[ReservedLaunch]
    fenced: Mapping[str, str] = field(default_factory=dict)  # by pool id: why it may not use one that it fits
    fallback: BilledAs | None = None
    fallback_cost: float | None = None
    why_no_fallback: str = ""
    alternatives: tuple[BilledAs, ...] = ()

    def billed_like(self, instance: BilledAs) -> BilledAs:
        """That EC2 instance, as this NodeClaim's node."""
        return instance._replace(auto_mode=True) if self.grid.node_class.auto_mode else instance


class Chooser:
    def __init__(
        self,
        launches: LaunchModel,
        bill: Bill,
        pools: Sequence[Offering],
        in_stock: Mask,
        *,
        allow_accelerated: bool,
        fences: Fences,
    ) -> None:
        """`in_stock` is the offerings that are not marked as out of capacity."""
        axes = launches.axes
        self._launches = launches
        self._pools = pools
        self._in_stock = in_stock
        self._allow_accelerated = allow_accelerated
        self._fences = fences
        annotated = any(POOLS in each.metadata.annotations for each in launches.manifests.nodepools.values())
        self._has_fences = annotated or fences != NO_FENCES
        self._idle = np.array([pool.reserved + pool.withheld > pool.used for pool in pools], dtype=bool)
        self._bill = bill.holding_slots_for([])
        plans_full = self._bill.with_plans_full()
        self._pool_cells = [axes.cell(pool.instance_type, pool.zone) for pool in pools]
        # Each pool's index in a flattened grid. One that the catalog lacks gets 0, and never fits.
        self._pool_indexes = np.array(
            [np.ravel_multi_index(cell, axes.shape) if cell else 0 for cell in self._pool_cells], dtype=int
        )
        reserved = axes.only((pool.instance_type, pool.zone, ON_DEMAND) for pool in pools)
        self._obtainable = axes.offered | reserved
        self._on_offer = axes.offered & in_stock
        for pool, cell in zip(pools, self._pool_cells, strict=True):
            if cell is None:
                launches.warn(f"{pool.pool_id} is not offered: the catalog has no {pool.instance_type}")

        # Thousands of NodeClaims share a few grids and fallbacks.
        self._pools_billed_like = cache(self._find_pools_billed_like)
        self._fees = cache(self._find_fees)
        self._ranking = cache(Ranking.of_karpenter)
        self._cost_of = cache(lambda instance: self._bill.cost_of([instance]))
        self._alternatives = cache(
            lambda grid: Alternatives(self._bill, plans_full, grid, self._ranking(grid), in_stock)
        )
        self._offering = cache(Grid.billed_at)

    def is_for_sale(self, pool: Offering) -> bool:
        """Whether its instance can be launched without a slot, at a price that we know."""
        cell = self._launches.axes.cell(pool.instance_type, pool.zone)
        in_stock = cell is not None and self._on_offer[cell]
        return bool(in_stock) and self._bill.list_price(BilledAs.in_pool(pool)) is not None

    def choices(self, claim: NodeClaim) -> Choices:
        fitting = self._fit(claim)
        pools = self._pools_billed_like(fitting.grid)
        if pools.any():
            pools = pools & fitting.allowed.take(self._pool_indexes)
        if fenced := self._fenced(claim, fitting.grid, pools):
            pools = pools.copy()
            pools[[pool.pool_id in fenced for pool in self._pools]] = False
            fitting = self._outside_of(fenced, fitting)
        fallback = self._fallback(fitting)
        choices = Choices(
            name=claim.name,
            nodepool=claim.nodepool,
            grid=fitting.grid,
            pools=pools,
            fees=self._fees(fitting.grid),
            reservations=fitting.reservations,
            fenced=fenced,
            fallback=fallback,
            fallback_cost=self._cost_of(fallback) if fallback else None,
            why_no_fallback="" if fallback else fitting.why_nothing(self._in_stock),
            alternatives=self._alternatives(fitting.grid).within(fitting.allowed),
        )
        return self._without_dear_slots(choices)

    def why_not(self, claim: NodeClaim, pool: Offering) -> str | None:
        fitting = self._fit(claim)
        return why_not_in_pool(fitting.grid, fitting.checks, pool)

    def _fit(self, claim: NodeClaim) -> Fit:
        return fit(self._launches, claim, self._obtainable, allow_accelerated=self._allow_accelerated)

    def _fenced(self, claim: NodeClaim, grid: Grid, fitting_pools: Mask) -> dict[str, str]:
        """A launch into a full pool takes nobody's slot, so only idle ones are guarded."""
        if not self._has_fences:
            return {}
        fenced = {}
        nodepools = self._launches.manifests.nodepools
        for position in np.flatnonzero(fitting_pools & self._idle).tolist():
            pool_id = self._pools[position].pool_id
            reason = self._fences.why_closed(pool_id, nodepools, claim.nodepool)
            if not reason and self._fences.min_fill and (cell := self._pool_cells[position]):
                reason = self._fences.why_too_small(
                    claim.spec.resources.requests, amounts_at(grid.allocatable, cell)
                )
            if reason:
                fenced[pool_id] = reason
        return fenced

    def _outside_of(self, fenced: Mapping[str, str], fitting: Fit) -> Fit:
        reasons = {
            cell: f"it would take a slot in {pool.pool_id}, and {fenced[pool.pool_id]}"
            for pool, cell in zip(self._pools, self._pool_cells, strict=True)
            if cell and pool.pool_id in fenced
        }
        axes = self._launches.axes
        outside = Check(axes.without(map(axes.names, reasons)), reasons.__getitem__)
        return replace(fitting, checks=[*fitting.checks, outside], allowed=fitting.allowed & outside.passes)

    def _without_dear_slots(self, choices: Choices) -> Choices:
        """Closes each pool whose fee is above the fallback's full price, or is unknown."""
        if choices.fees is None or choices.fallback is None:
            return choices
        price = self._bill.list_price(choices.fallback)
        fee = self._bill.fee(choices.fallback)
        if price is None or fee is None:
            return choices
        worth_it = choices.fees <= price + fee
        reason = f"Auto Mode's fee for it may be more than all that {choices.fallback.instance_type} costs"
        positions = np.flatnonzero(choices.pools & ~worth_it).tolist()
        dear = {self._pools[position].pool_id: reason for position in positions}
        return replace(choices, pools=choices.pools & worth_it, fenced={**choices.fenced, **dear})

    def _find_fees(self, grid: Grid) -> Prices | None:
        if not grid.node_class.auto_mode:
            return None
        return np.array([grid.fees[cell.type] if cell else np.nan for cell in self._pool_cells])

    def _fallback(self, fitting: Fit) -> BilledAs | None:
        launchable = fitting.allowed & self._on_offer
        best = self._ranking(fitting.grid).best(launchable)
        if best is None:
            return None
        fallback = self._offering(fitting.grid, best)
        spot = CAPACITY_TYPES.index(SPOT)
        may_be_spot = fallback.capacity_type != SPOT and launchable[spot].any()
        if may_be_spot and np.isnan(fitting.grid.prices[spot][launchable[spot]]).all():
            self._launches.warn("no Spot price is known for some NodeClaims, so they fall back to On-Demand")
        return fallback

    def _find_pools_billed_like(self, grid: Grid) -> Mask:
        """The pools whose platform and tenancy the grid's nodes have."""
        matches = [
            cell is not None and grid.billed_as(cell).to_ec2 == BilledAs.in_pool(pool)
            for pool, cell in zip(self._pools, self._pool_cells, strict=True)
        ]
        return np.array(matches, dtype=bool)
