"""Every command. Its module is imported only when it is run, since most take far longer than Typer does."""

import gc
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_command

from zonal_ri.cli.ending import nothing_to_undo

# Each is the function of that name, in the module of that name. Its docstring is the rest of its help.
COMMANDS = {
    "demo": "Watch the whole pipeline work, on embedded stand-ins.",
    "sandbox": "Serve local stand-ins for AWS, with sample accounts or your own exports.",
    "savings": "Say what zonal-ri would save you, and what each part takes.",
    "report": "Count idle slots, and say who fills the others, from files or live EC2.",
    "bill": "Show what is paid On-Demand, and each commitment's use.",
    "explain": "Say why a pool or commitment is idle, or why a pod, node or instance is not on an RI.",
    "doctor": "Check an install from end to end, and say how to fix what is wrong.",
    "offerings": "Show the ledger's pools as a scheduler sees them.",
    "history": "Show who used the slots, what they saved, and what the idle ones cost.",
    "audit": "Read AWS's own bill, and set our figures beside it.",
    "renewals": "Say which Zonal RIs to renew, to let lapse, and to move.",
    "claim": "Hold free slots for one launch.",
    "release": "Give back a claim whose launch failed, unless another caller holds it too.",
    "mark-unavailable": "Hide an offering from every scheduler for 3 minutes, after EC2 had no capacity.",
    "instance-types": "Show instance types as Karpenter sees them: labels and allocatable resources.",
    "place": "Choose a launch for each NodeClaim: free RI slots first, then Karpenter's choice.",
    "consolidate": "Plan a cheaper fleet, and with --apply move the live cluster to it.",
    "metrics": "Serve Prometheus metrics of the pools, and of offerings and their prices.",
    "package": "Write a CloudFormation template and its code, which deploy without CDK.",
}
KARPENTER_COMMANDS = {
    "render": "Print a capped NodePool for each opted-in NodePool and each pool that it can use.",
    "sync": "Keep the capped NodePools current in a cluster, and serve the metrics.",
    "watchdog": "Close the NodePools' caps whenever sync is gone.",
    "remove": "Take the generated objects out.",
}
_IN_ANOTHER_MODULE = {"release": "claim"}
# The others keep what they read until they end, so they have little garbage to collect.
_LONG_RUNNING = {"consolidate", "demo", "metrics", "remove", "sandbox", "sync", "watchdog"}


class _LazyGroup(TyperGroup):
    """Help and completion see stubs that have only a name and a summary."""

    summaries = COMMANDS

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # Left to itself, Typer cuts a summary off at the edge of the screen. Given one, it wraps it.
        stubs = {name: TyperCommand(name, short_help=summary) for name, summary in self.summaries.items()}
        self.commands = {**stubs, **self.commands}

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if ctx.resilient_parsing and not args:
            return []  # a command's name is being completed, and Typer would load pydantic for the defaults
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if name not in self.summaries:
            return name, command, rest
        if name in _LONG_RUNNING:
            gc.enable()  # `main` has paused it
        return name, _load(name, self.summaries[name]), rest


class _KarpenterGroup(_LazyGroup):
    summaries = KARPENTER_COMMANDS


def _load(name: str, summary: str) -> Any:
    function_name = name.replace("-", "_")
    with nothing_to_undo():
        module = import_module(f"zonal_ri.cli.{_IN_ANOTHER_MODULE.get(name, function_name)}")
    function = getattr(module, function_name)
    alone = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    alone.command(name, help=f"{summary} {function.__doc__ or ''}")(function)
    return get_command(alone)


app = typer.Typer(
    cls=_LazyGroup,
    help="A live count of free EC2 Zonal Reserved Instance slots, for schedulers.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_karpenter = typer.Typer(
    cls=_KarpenterGroup,
    help="Make stock Karpenter fill idle RIs.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.add_typer(_karpenter, name="karpenter")


@app.callback()
def _options(
    _: Annotated[bool | None, typer.Option("--version", help="Print the version.")] = None,
) -> None:
    pass  # `main` answers it
