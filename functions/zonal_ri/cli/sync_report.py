"""What one pass of `sync` or `remove` did."""

from contextlib import suppress
from typing import TYPE_CHECKING

import typer

from zonal_ri.cli.options import (
    Format,
)
from zonal_ri.cli.output import print_json, say, warn
from zonal_ri.cli.streams import note
from zonal_ri.cli.tables import print_table
from zonal_ri.errors import ZonalRiError
from zonal_ri.karpenter.moves.events import in_words
from zonal_ri.karpenter.sync import Report
from zonal_ri.kube.lease import SYNC, Lease

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube


def _warn_of_a_leader(kube: "Kube") -> None:
    lease = Lease(kube, SYNC)
    with suppress(ZonalRiError):  # the user may have no right to read it
        lease.look()
    if lease.holder:
        warn([f"{lease.holder} holds sync's Lease. If it is still running, it may undo this"])


def finish(kube: "Kube", report: Report, dry_run: bool, output: Format) -> None:
    warn(report.notes)
    if report.changes:
        _warn_of_a_leader(kube)
    if output is Format.JSON:
        print_json(
            {
                "dry_run": dry_run,
                "changes": report.changes,
                "remaining": report.remaining,
                "refills": report.refills,
                "hourly_saving_waiting": report.hourly_saving_waiting,
                "not_seen": report.not_seen,
                "errors": report.errors,
            }
        )
    else:
        if report.changes:
            rows = ((c.action, c.kind, c.name, c.cpu) for c in report.changes)
            print_table(["Would" if dry_run else "Did", "Kind", "Name", ">CPU cap"], rows)
        else:
            say("Nothing was changed.")
        for move in report.refills:
            say(f"Would {in_words(move)}.")
        for remnant in report.remaining:
            say(
                f"NodePool {remnant.name} remains, with {remnant.node_claims} NodeClaims. "
                "A later run deletes it once it is empty."
            )
    for line in report.errors:
        note(f"error: {line}")
    if report.errors:
        raise typer.Exit(1)
