import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.text import Text

from zonal_ri.cli.commitment_options import with_commitments
from zonal_ri.cli.ending import FAILED, nothing_to_undo
from zonal_ri.cli.options import Context, Format, Kubeconfig, Output, Region, TableName, read_duration
from zonal_ri.cli.output import print_json, say
from zonal_ri.cli.streams import flush_results
from zonal_ri.cli.tables import screen_width
from zonal_ri.errors import InputError
from zonal_ri.inputs.opening import choose_inputs
from zonal_ri.inputs.options import NO_OPTIONS, CommitmentOptions
from zonal_ri.text import printable

if TYPE_CHECKING:
    from zonal_ri.doctor.findings import Check

_COLOURS = {"ok": "green", "unknown": "cyan", "warning": "yellow", "failed": "bold red"}
_STATUS_WIDTH = 9
_NARROWEST_TEXT = 30
_LONGEST_TIMEOUT = 3600


@with_commitments
def doctor(
    table: TableName = None,
    cluster: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            envvar="ZONAL_RI_CLUSTER",
            help="The EKS cluster. Default: the name that sync has.",
        ),
    ] = None,
    region: Region = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    commitments: CommitmentOptions = NO_OPTIONS,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait for AWS and the cluster, in all.")
    ] = "7s",
    output: Output = Format.TABLE,
) -> None:
    """It only reads."""
    seconds = read_duration("--timeout", timeout).total_seconds()
    if not 0 < seconds <= _LONGEST_TIMEOUT:
        raise InputError(f"--timeout {timeout}: give more than 0s, and at most 1h")
    if cluster is not None and not cluster.strip():
        raise InputError("--cluster is empty: give the EKS cluster's name")
    with nothing_to_undo():
        from zonal_ri.doctor import checkup
        from zonal_ri.doctor.aws_view import AwsView
        from zonal_ri.doctor.cluster_view import ClusterView
        from zonal_ri.doctor.readings import Deadline

        deadline = Deadline(seconds)
        view = AwsView(table, region, deadline)
        kubernetes = ClusterView(cluster, kubeconfig, context, deadline)
        # The checks' threads must not print, so the notes of progress are dropped.
        inputs = choose_inputs([], commitments, region=region, now=datetime.now(UTC), note=lambda line: None)
        checks = checkup.run(checkup.checks_of(view, kubernetes, inputs), deadline)

    if output is Format.JSON:
        rows = [{"id": c.id, "status": c.status, "message": c.message, "fix": c.fix} for c in checks]
        print_json({"checks": rows})
    else:
        _print_checks(checks)
    if any(check.status == "failed" for check in checks):
        flush_results()
        raise typer.Exit(FAILED)


def _print_checks(checks: Sequence["Check"]) -> None:
    indent = _STATUS_WIDTH + max(len(check.id) for check in checks) + 2
    width = max(_NARROWEST_TEXT, screen_width(in_a_pipe_too=True) - indent)
    told: dict[str, str] = {}
    for check in checks:
        head = _coloured(check.status) + " " * (_STATUS_WIDTH - len(check.status))
        head += check.id.ljust(indent - _STATUS_WIDTH)
        for paragraph in _paragraphs(check, told):
            for line in textwrap.wrap(
                printable(paragraph), width, break_long_words=False, break_on_hyphens=False
            ):
                print(head + line)
                head = " " * indent
    counts = Counter(str(check.status) for check in checks)
    say()
    say(", ".join(f"{counts[status]} {status}" for status in reversed(_COLOURS) if counts[status]) + ".")


def _paragraphs(check: "Check", told: dict[str, str]) -> Iterator[str]:
    """What is well, then each fault, then the fixes. `told` has the check that first gave each cause."""
    yield " ".join(finding.saw for finding in check.findings if finding.status == "ok")
    fixes = []
    for finding in check.findings:
        first = told.setdefault(finding.cause, check.id) if finding.cause else check.id
        if finding.status == "unknown" and first != check.id:
            yield f"Not {'fully ' if len(check.findings) > 1 else ''}checked: see {first}."
        elif finding.status != "ok":
            yield finding.saw
            fixes.append(finding.fix)
    yield from (f"Fix: {fix}" for fix in dict.fromkeys(fixes))


def _coloured(status: str) -> str:
    console = Console()
    with console.capture() as captured:
        console.print(Text(status, style=_COLOURS[status]), end="")
    return captured.get()
