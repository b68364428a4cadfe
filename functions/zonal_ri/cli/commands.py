"""Every command. Each has a module; those that need an extra import it when they run."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from zonal_ri.cli import (
    bill,
    claim,
    consolidate,
    demo,
    doctor,
    explain,
    history,
    instance_types,
    mark_unavailable,
    metrics,
    offerings,
    package,
    place,
    remove,
    render,
    report,
    sandbox,
    savings,
    sync,
    watchdog,
)


def _add(group: typer.Typer, command: Callable[..., None]) -> None:
    """Left to itself, Typer cuts the summary off at the edge of the screen. Given one, it wraps it."""
    summary, _, _ = (command.__doc__ or "").partition(". ")
    group.command(short_help=f"{summary.rstrip('.')}.")(command)


app = typer.Typer(
    help="A live count of free EC2 Zonal Reserved Instance slots, for schedulers.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    sandbox.sandbox,
    savings.savings,
    report.report,
    bill.bill,
    explain.explain,
    doctor.doctor,
    offerings.offerings,
    history.history,
    claim.claim,
    claim.release,
    mark_unavailable.mark_unavailable,
    instance_types.instance_types,
    place.place,
    consolidate.consolidate,
    metrics.metrics,
    package.package,
):
    _add(app, command)
karpenter = typer.Typer(
    help="Make stock Karpenter fill idle RIs.", no_args_is_help=True, rich_markup_mode=None
)
for subcommand in (render.render, sync.sync, watchdog.watchdog, remove.remove):
    _add(karpenter, subcommand)
app.add_typer(karpenter, name="karpenter")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("zonal-ri"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass
