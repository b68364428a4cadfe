"""The part of `consolidate` that --apply turns on."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import typer

from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.not_seen import in_words, why_waiting
from zonal_ri.cli.ending import FAILED
from zonal_ri.cli.options import Format
from zonal_ri.cli.output import hourly, per_hour_and_month, print_json, say, warn
from zonal_ri.cli.plan_table import print_plan
from zonal_ri.cli.streams import flush_results, note
from zonal_ri.consolidation.plan import Plan, Settings
from zonal_ri.errors import InputError
from zonal_ri.inputs.documents.exports import KINDS
from zonal_ri.inputs.documents.home import node_instance_ids
from zonal_ri.inputs.interface import Inputs
from zonal_ri.karpenter.moves.record import Record, holding
from zonal_ri.karpenter.moves.steering.session import Session
from zonal_ri.karpenter.moves.turn import Outcome, Turn
from zonal_ri.karpenter.moves.view import Viewer
from zonal_ri.kube.lease import MOVES, Lease
from zonal_ri.kube.state import ClusterState

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube


def check_apply_options(
    inputs: Inputs, *, at: str | None, yes: bool, timeout: timedelta, output: Format
) -> None:
    if at:
        raise InputError("--apply acts now, so it takes no --at")
    if kinds := [kind for kind in KINDS if inputs.exports.has(kind)]:
        file = inputs.exports.first_file(kinds[0])
        raise InputError(f"{file} holds a {kinds[0]}, but --apply reads the live cluster: leave it out")
    if output is Format.JSON and not yes:
        raise InputError("-o json cannot show the plan and ask: add --yes")
    if not timeout:
        raise InputError("--timeout must be above 0 seconds")


def apply_plan(
    kube: "Kube", inputs: Inputs, settings: Settings, timeout: timedelta, *, yes: bool, output: Format
) -> None:
    def approve(plan: Plan) -> bool:
        warn(plan.warnings)
        waiting = plan.hourly_saving_waiting
        warn([why_waiting(waiting, plan.not_seen)] if waiting else in_words(plan.not_seen))
        if output is Format.TABLE:
            print_plan(plan)
            flush_results()
        return yes or not plan.moves or _confirmed()

    inputs = inputs.for_cluster(node_instance_ids(kube.export("Node")))
    first = [inputs.commitments]

    def read_commitments() -> Commitments:
        return first.pop() if first else inputs.renewed().commitments

    pools = inputs.pools()
    if pools and not inputs.table:
        warn([inputs.why_pools_age])
    lease = Lease(kube, MOVES)
    state = ClusterState(kube)
    session = Session(
        state=state,
        clock=lambda: datetime.now(UTC),
        progress=note,
        timeout=timeout,
        may_write=lambda: lease.held,
    )
    record = Record(kube, lease, session.clock)
    viewer = Viewer(state, session.clock, inputs.catalog(), pools, inputs.exports, read_commitments)
    with _ending_as_on_ctrl_c(), _watching(state), holding(lease, time.sleep, note):
        plan, outcome = Turn(session, record, viewer, settings, approve=approve, sleep=time.sleep).run()
    if record.announcer.failure:
        warn([record.announcer.failure])

    if output is Format.JSON:
        print_json(asdict(plan) | {"applied": outcome})
    elif plan.moves:
        _print_outcome(outcome)
    if outcome.stopped:
        note(f"error: {outcome.stopped}")
        raise typer.Exit(FAILED)


def _confirmed() -> bool:
    note("Carry out this plan, and evict these pods? [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _print_outcome(outcome: Outcome) -> None:
    reached = outcome.hourly_saving_reached
    say()
    say(f"Moves made:     {outcome.moves_made}")
    say(f"Saving planned: {per_hour_and_month(outcome.hourly_saving_planned)}")
    say(f"Saving reached: {'unknown' if reached is None else per_hour_and_month(reached)}")
    say(f"Fleet now, $/h: {hourly(outcome.hourly_cost_reached)}")


@contextmanager
def _watching(state: ClusterState) -> Iterator[None]:
    stop = threading.Event()
    state.watch(stop)
    try:
        yield
    finally:
        stop.set()


@contextmanager
def _ending_as_on_ctrl_c() -> Iterator[None]:
    """So that a move is undone too when a Job is deleted, or the terminal is closed."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    names = ("SIGTERM", "SIGHUP") if on_main_thread else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    # One that is ignored, as under nohup, stays so.
    fatal = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
