"""Options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from enum import StrEnum
from typing import Annotated

import typer

from zonal_ri.accounting.times import parse_duration
from zonal_ri.cli.ending import nothing_to_undo
from zonal_ri.errors import InputError


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


Output = Annotated[Format, typer.Option("--output", "-o", help="A table to read, or JSON for programs.")]
Files = Annotated[
    list[str] | None,
    typer.Option(
        "--file", "-f", metavar="PATH", help="AWS CLI or kubectl output: a file, a folder or -. Repeatable."
    ),
]
TableName = Annotated[
    str | None,
    typer.Option("--table", envvar="ZONAL_RI_TABLE", metavar="NAME", help="The ledger's DynamoDB table."),
]
At = Annotated[
    str | None,
    typer.Option(
        "--at", metavar="TIME", help="The clock for files: ISO 8601, in UTC unless it says otherwise."
    ),
]
Region = Annotated[str | None, typer.Option("--region", metavar="NAME", help="Default: your AWS settings.")]
Ttl = Annotated[str, typer.Option(metavar="DURATION", help="How long a claim holds its slot, such as 90s.")]
AllowAccelerated = Annotated[
    bool,
    typer.Option(
        "--allow-accelerated", help="Let work that needs no accelerator use accelerated and metal types."
    ),
]
AllTypes = Annotated[
    bool, typer.Option("--all-types", help="Cover the whole catalog, not only types with RIs.")
]
Kubeconfig = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="Default: the same as kubectl, or in a pod its service account."),
]
Context = Annotated[str | None, typer.Option(metavar="NAME", help="The kubeconfig's context.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")]
Wait = Annotated[
    str, typer.Option(metavar="DURATION", help="How long a NodePool stays at 0 before it may be deleted.")
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="List every warning, with no summary.")]
Pools = Annotated[
    list[str] | None,
    typer.Option("--pools", metavar="GLOB", help="Use only these RI pools, such as '*/g5.*'. Repeatable."),
]
MinFill = Annotated[
    float,
    typer.Option(metavar="SHARE", help="Keep a slot from work that would use less of it, such as 0.5."),
]
Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on; 0 picks a free one.")]


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """A block that imports an extra. Ctrl-C ends the process on the spot, so change nothing in it."""
    try:
        with nothing_to_undo():
            yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{error.name} is not installed: add the {extra} extra, with pip install 'zonal-ri[{extra}]'"
        ) from error


def read_duration(option: str, text: str) -> timedelta:
    duration = parse_duration(text, bare_seconds=True)
    if duration is None:
        raise InputError(f"{option} {text}: not a duration, such as 90s, 5m or 1h30m")
    return duration


def _require_name(cluster: str) -> str:
    if not cluster.strip():
        raise InputError("--cluster is empty: give the EKS cluster's name")
    return cluster


Cluster = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        envvar="ZONAL_RI_CLUSTER",
        callback=_require_name,
        help="The EKS cluster, as its instances are tagged.",
    ),
]
ClusterIfKnown = Annotated[
    str | None,
    typer.Option(
        "--cluster",
        metavar="NAME",
        envvar="ZONAL_RI_CLUSTER",
        help="Default: as its nodes' instances are tagged.",
    ),
]
Overlays = Annotated[
    bool,
    typer.Option(
        "--overlays",
        help="Price free slots near zero. This moves running pods: Karpenter evicts them to fill a slot.",
    ),
]
