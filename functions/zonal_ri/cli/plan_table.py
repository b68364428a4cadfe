"""A consolidation plan, for people to read."""

import time
from collections import Counter

from zonal_ri.cli.output import differs, hourly, per_hour_and_month, say, say_wrapped
from zonal_ri.cli.streams import note
from zonal_ri.cli.tables import print_table
from zonal_ri.consolidation.plan import Launch, Move, Plan, Use
from zonal_ri.consolidation.search.passes import Progress

_SECONDS_BETWEEN_NOTES = 2
_MOST_ROWS = 20  # of nodes left alone


def search_progress() -> Progress:
    """A search that ends within a second or two says nothing."""
    last = time.monotonic()

    def tell(cost: float, bound: float) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_NOTES:
            last = time.monotonic()
            note(f"Searching: ${cost:,.2f} an hour so far, and no fleet is below ${max(0, bound):,.2f}")

    return tell


def print_plan(plan: Plan) -> None:
    for number, move in enumerate(plan.moves, start=1):
        _print_move(number, move)
    if plan.left_alone:
        _print_left_alone(plan)
    if plan.held_back:
        print_table(["Slot held back in", "Why"], ((pool.name, pool.reason) for pool in plan.held_back))
        say()
    before = _fleet_row("before", plan.hourly_cost_before, plan.use_before)
    after = _fleet_row("after", plan.hourly_cost_after, plan.use_after)
    print_table(["Fleet", ">$/h", ">CPU used", ">Memory used"], [before, after])
    say()
    _print_summary(plan)


def _print_left_alone(plan: Plan) -> None:
    shown = plan.left_alone[:_MOST_ROWS]
    print_table(["Left alone", "Why"], [(node.name, node.reason) for node in shown])
    if hidden := len(plan.left_alone) - len(shown):
        say(f"... and {hidden} more; -o json lists every node and pinned pod.")
    say()


def _fleet_row(when: str, cost: float | None, use: Use) -> list[str]:
    return [when, hourly(cost), f"{use.cpu:.0%}", f"{use.memory:.0%}"]


def _print_summary(plan: Plan) -> None:
    if plan.moves:
        say_wrapped(
            f"Saves {per_hour_and_month(plan.hourly_saving)}, "
            f"for {plan.evictions} evictions of {plan.pods_moved} pods."
        )
        if differs(if_full := plan.hourly_saving_if_compute_plans_are_full, plan.hourly_saving):
            say_wrapped(f"If other usage takes all of the Compute plans, it saves {_dollars(if_full)}.")
    else:
        say("No move was found that saves money.")
    if plan.lower_bound is not None:
        say(f"Under the same rules, no fleet costs less than ${plan.lower_bound:,.4f} an hour.")


def _print_move(number: int, move: Move) -> None:
    say(f"Move {number} saves {per_hour_and_month(move.hourly_saving)}")
    if differs(if_full := move.hourly_saving_if_compute_plans_are_full, move.hourly_saving):
        _step("or", f"{_dollars(if_full)}, if other usage takes all of the Compute plans")
    _step("remove", ", ".join(move.deleted))
    for new in move.launch:
        if new.reuses:
            _step("reuse", f"{new.reuses} as {new.name}, once the pods that leave it have gone")
        else:
            offering = f"{new.instance_type}, {new.zone}, {new.capacity_type}"
            _step("launch", f"{new.name}: {offering}, NodePool {new.nodepool}, {_price(new)}")
    if move.evicted:
        arrivals = Counter(move.pods[key] for key in move.evicted)
        _step("evict", ", ".join(f"{pods} to {node}" for node, pods in arrivals.items()))
    for over in move.overruns:
        _step("budget", f"needs {over.needs} nodes at once; NodePool {over.nodepool} allows {over.allows}")
    for risk in move.risks:
        _step("risk", risk.detail)
    say()


def _step(verb: str, text: str) -> None:
    say_wrapped(text, bullet=f"  {verb:8}")


def _dollars(per_hour: float | None) -> str:
    return f"${hourly(per_hour)} an hour"


def _price(launch: Launch) -> str:
    price = "at an unknown price" if launch.hourly_cost is None else f"${launch.hourly_cost:,.4f} an hour"
    return f"{price} in RI pool {launch.pool_id}" if launch.pool_id else price
