import time
from dataclasses import replace
from typing import Annotated

import typer

from zonal_ri.accounting.times import HOURS_A_MONTH
from zonal_ri.advice.savings import Kind, Part, Savings, find_savings
from zonal_ri.cli.commitment_options import with_commitments
from zonal_ri.cli.inputs import open_inputs
from zonal_ri.cli.options import (
    At,
    ClusterIfKnown,
    Context,
    Files,
    Format,
    Kubeconfig,
    MinFill,
    Output,
    Region,
    TableName,
    read_duration,
)
from zonal_ri.cli.output import per_hour_and_month, print_json, say, say_wrapped, warn
from zonal_ri.cli.situation import read_situation
from zonal_ri.cli.streams import note
from zonal_ri.consolidation.search.deadline import Deadline
from zonal_ri.errors import InputError
from zonal_ri.inputs.options import NO_OPTIONS, CommitmentOptions
from zonal_ri.karpenter.moves.preview import PREVIEW_SECONDS
from zonal_ri.karpenter.moves.settings import Mode, MoveSettings

_HEADINGS = {
    Kind.MOVABLE: "Movable now",
    Kind.WHEN_WORK_ENDS: "When running work ends",
    Kind.OUTSIDE_KARPENTER: "Outside Karpenter",
}
_MOST_SHOWN = 8  # of each kind


@with_commitments
def savings(
    files: Files = None,
    time_limit: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to search for moves.")
    ] = f"{PREVIEW_SECONDS}s",
    min_fill: MinFill = 0,
    cluster: ClusterIfKnown = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    commitments: CommitmentOptions = NO_OPTIONS,
    table: TableName = None,
    at: At = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    """It needs nothing deployed."""
    seconds = read_duration("--time-limit", time_limit).total_seconds()
    if seconds <= 0:
        raise InputError("--time-limit must be above 0")
    settings = MoveSettings(mode=Mode.DRY_RUN, consolidates=True, min_fill=min_fill)
    commitments = replace(commitments, own_by_default=True)
    inputs = open_inputs(files, table=table, at=at, region=region, commitments=commitments)
    situation = read_situation(inputs, cluster, kubeconfig, context, needs_a_cluster=False)
    if situation.cluster:
        note(f"Looking for moves among {len(situation.cluster.nodes):,} nodes, for up to {seconds:g} s")
    deadline = Deadline(time.monotonic, seconds)
    found = find_savings(situation, settings, deadline, lambda moves: note(f"Moves so far: {moves}"))
    warn(found.warnings)
    if output is Format.JSON:
        print_json(found)
    else:
        _print(found, has_ris=bool(situation.snapshot.offerings))


def _print(found: Savings, *, has_ris: bool) -> None:
    if found.parts:
        _say(f"You could save {per_hour_and_month(found.hourly_saving)}.")
    else:
        _say("Nothing that was read could be made cheaper now.")
    if not has_ris:
        _say("No Zonal RI counts here. `zonal-ri report` says why.")
    if found.hourly_saving_waiting:
        _say(
            f"Another {per_hour_and_month(found.hourly_saving_waiting)} may be movable. It is not counted, "
            "because commitments that were not read could turn it into a loss. "
            "The warnings say how to read them."
        )
    for kind, heading in _HEADINGS.items():
        parts = [part for part in found.parts if part.kind is kind]
        if parts:
            say()
            _say(f"{heading}: {per_hour_and_month(sum(part.hourly_saving for part in parts))}")
        for part in parts[:_MOST_SHOWN]:
            _print_part(part)
        _say_how_many_more(len(parts))
    if found.stays_idle:
        say()
        _say("Idle whatever is done. These are paid for already, so their cost is no saving:")
    dearest_first = sorted(found.stays_idle, key=lambda idle: -(idle.idle_hourly_cost or 0))
    for idle in dearest_first[:_MOST_SHOWN]:
        cost = "an unknown cost" if idle.idle_hourly_cost is None else _monthly(idle.idle_hourly_cost)
        _say(f"{idle.slots} of {idle.pool_id}, at {cost}: {idle.why}.", "  - ")
    _say_how_many_more(len(dearest_first))


def _print_part(part: Part) -> None:
    price = (
        f"instances replaced: {len(part.nodes)}" if part.evictions is None else f"evictions: {part.evictions}"
    )
    _say(f"{part.what}.", "  - ")
    _say(f"{_monthly(part.hourly_saving)}; {price}", "    ")
    say(f"    Fix: {part.fix}")  # on one line, so that a command can be copied


def _say_how_many_more(count: int) -> None:
    if count > _MOST_SHOWN:
        say(f"  And {count - _MOST_SHOWN} smaller ones, which -o json lists.")


def _monthly(hourly: float) -> str:
    return f"${hourly * HOURS_A_MONTH:,.0f} a month"


def _say(text: str, bullet: str = "") -> None:
    say_wrapped(text, in_a_pipe_too=True, bullet=bullet)
