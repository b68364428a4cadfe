"""The way of one plan: describe the problem, search it, name the moves, check them, and sum up."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from zonal_ri.accounting.commitments import NOT_GIVEN, Commitments
from zonal_ri.accounting.explain import Omission
from zonal_ri.accounting.offerings import Offering
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.collector import collector_paused
from zonal_ri.consolidation.blockers import busy_nodes
from zonal_ri.consolidation.checker import Checker
from zonal_ri.consolidation.plan import Move, Plan, Settings
from zonal_ri.consolidation.risks import with_risks
from zonal_ri.consolidation.search.fleet import bill_after
from zonal_ri.consolidation.search.hosts import node_billed_as
from zonal_ri.consolidation.search.moves import MoveBuilder
from zonal_ri.consolidation.search.passes import Progress, Search
from zonal_ri.consolidation.search.problem import Problem, build_problem
from zonal_ri.errors import ZonalRiError
from zonal_ri.kube.cluster import Cluster
from zonal_ri.launches.model import LaunchModel
from zonal_ri.ledger.client import Ledger
from zonal_ri.ledger.supply import Supply, require_supply
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.pricing.money import MICROS

_DECIMALS = 6


class WrongBoundError(ZonalRiError):
    """A checked plan costs less than the lower bound. This is a bug, and the plan is not shown."""


def consolidate(
    cluster: Cluster,
    catalog: Catalog,
    pools: Ledger | Iterable[Offering] = (),
    settings: Settings | None = None,
    *,
    commitments: Commitments | None = None,
    now: datetime | None = None,
    stopwatch: Callable[[], float] = time.monotonic,
) -> Plan:
    """A checked plan for a cheaper fleet. `now` judges budgets and annotations.

    A ledger that cannot be read is an error: without it, the plan would empty nodes that RIs pay for.
    Without `commitments`, from `read_commitments`, all but the pools' slots is at list price.
    """
    now = now or datetime.now(UTC)
    supply = require_supply(pools, commitments or NOT_GIVEN)
    return make_plan(cluster, catalog, supply, settings or Settings(), now, stopwatch)


@collector_paused()
def make_plan(
    cluster: Cluster,
    catalog: Catalog,
    supply: Supply,
    settings: Settings,
    now: datetime,
    stopwatch: Callable[[], float] = time.monotonic,
    *,
    carried_out: bool = False,
    staying: Mapping[str, str] | None = None,
    progress: Progress = lambda *_: None,
) -> Plan:
    """With `carried_out`, every move keeps within the disruption budgets, and can launch before it drains.

    `staying` has the caller's own reasons for which nodes stay, by name.
    """
    launches = LaunchModel(catalog, cluster.manifests, supply.snapshot.offerings)
    launches.warn(*supply.warnings, *supply.damage_warnings)
    staying = {**busy_nodes(cluster, now), **(staying or {})}
    problem = build_problem(cluster, launches, supply, settings, now, staying=staying)
    if carried_out:
        problem = problem.to_carry_out()
    search = Search(problem, stopwatch, progress)
    search.run()
    moves = MoveBuilder(problem).plan(search.best.steps)

    checker = Checker(cluster, launches, supply.snapshot.offerings, settings, now, supply.commitments)
    use_before = checker.use()
    for move in moves:
        checker.replay(move)

    before = problem.bill
    after = bill_after(problem, search.best.steps)
    launches.warn(*_warnings(problem, search))
    moved = set[str]().union(*(move.evicted for move in moves))
    return Plan(
        hourly_cost_before=_rounded_total(before),
        hourly_cost_after=_rounded_total(after),
        lower_bound=_checked_bound(search.bound / MICROS, after),
        hourly_saving=_rounded(before.priced_total - after.priced_total),
        moves=tuple(with_risks(cluster, launches, with_charges(problem, launches, moves))),
        evictions=sum(len(move.evicted) for move in moves),
        pods_moved=len(moved),
        use_before=use_before,
        use_after=checker.use(),
        left_alone=tuple(Omission(name, reason) for name, reason in problem.left_alone.items()),
        pinned=tuple(Omission(key, reason) for key, reason in sorted(problem.pinned.items())),
        warnings=tuple(launches.warnings),
        hourly_saving_if_compute_plans_are_full=_saving_if_plans_are_full(before, after),
        held_back=tuple(_held_back(problem, supply, after)),
        not_seen=supply.commitments.not_seen,
        hourly_saving_waiting=_saving_given_up(problem, after, stopwatch),
    )


def _saving_given_up(problem: Problem, after: Bill, stopwatch: Callable[[], float]) -> float:
    """How much more the plan would save if the commitments that were not read turned out not to matter."""
    if not problem.doubts:
        return 0.0
    trusting = replace(problem, doubts=())
    search = Search(trusting, stopwatch)
    search.run()
    return _rounded(max(0, after.priced_total - bill_after(trusting, search.best.steps).priced_total))


def _held_back(problem: Problem, supply: Supply, after: Bill) -> Iterator[Omission]:
    for pool in supply.snapshot.offerings:
        reason = problem.gate.held_back.get(pool.pool_id)
        if reason and after.free_slots(BilledAs.in_pool(pool)):
            yield Omission(pool.pool_id, reason)


def with_charges(problem: Problem, launches: LaunchModel, moves: Iterable[Move]) -> Iterator[Move]:
    """Gives each launch its pool and cost, as billed once its move is done and the old nodes are gone."""
    cluster = problem.cluster
    bill = problem.bill
    for move in moves:
        before = bill
        bill = bill.after(remove=[node_billed_as(cluster, cluster.nodes[name]) for name in move.remove])
        instances = []
        for new in move.launch:
            grid = launches.grid_of(cluster.manifests.nodepools[new.nodepool])
            instance = BilledAs(
                new.zone, new.instance_type, grid.node_class.platform, grid.tenancy, new.capacity_type
            )
            instances.append(instance._replace(auto_mode=grid.node_class.auto_mode))
        charged = [
            replace(new, pool_id=charge.pool_id, hourly_cost=charge.hourly_cost)
            for new, charge in zip(move.launch, bill.charges_in_turn(instances), strict=True)
        ]
        bill = bill.after(launch=instances)
        if_full = _saving_if_plans_are_full(before, bill)
        yield replace(move, launch=tuple(charged), hourly_saving_if_compute_plans_are_full=if_full)


def _saving_if_plans_are_full(before: Bill, after: Bill) -> float | None:
    saving = before.minus(after)
    return _rounded(saving.plans_full) if saving and before.outside.plans_may_be_full else None


def _checked_bound(bound: float, after: Bill) -> float | None:
    cost = _rounded_total(after)
    if cost is None:
        return None
    # The search rounds each node's price to a millionth of a dollar, and the totals are rounded once more.
    rounding = (after.fleet.total() / 2 + 1) / MICROS
    if bound > cost + rounding:
        raise WrongBoundError(
            f"the plan failed its check, and is not shown: it costs ${cost:.6f} an hour, "
            f"which is below its lower bound of ${bound:.6f}"
        )
    if bound > cost:  # only by rounding, so the plan is the optimum
        return cost
    return _rounded(max(0, bound))


def _warnings(problem: Problem, search: Search) -> list[str]:
    warnings = list(problem.bill.warnings)
    if unpriced := problem.unpriced_nodes():
        warnings.append(f"the totals are unknown: {len(unpriced)} nodes have no price, such as {unpriced[0]}")
    if unbound := len(problem.cluster.unbound_pods):
        warnings.append(
            f"no room is kept for {unbound} pods that are pending, or on nodes that were not given"
        )
    if gap := problem.cluster.gap:
        warnings.append(gap.message)
    if search.cut_short:
        warnings.append("the time limit ended the search early; a longer one will find more")
    return warnings


def _rounded_total(bill: Bill) -> float | None:
    return None if bill.total is None else _rounded(bill.total)


def _rounded(dollars: float) -> float:
    return round(float(dollars), _DECIMALS)
