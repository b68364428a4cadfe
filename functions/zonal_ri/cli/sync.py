import time
from collections.abc import Callable
from datetime import UTC, datetime
from threading import Event
from typing import Annotated

import typer

from zonal_ri.cli import serving
from zonal_ri.cli.options import (
    AllTypes,
    At,
    Cluster,
    Context,
    Files,
    Format,
    Host,
    Kubeconfig,
    Output,
    Overlays,
    Port,
    Region,
    TableName,
    read_duration,
)
from zonal_ri.cli.output import note, print_json, print_table, say, warn
from zonal_ri.cli.signals import stop_signal
from zonal_ri.cli.sources import Sources, open_cluster
from zonal_ri.errors import InputError, ZonalRiError
from zonal_ri.karpenter.sync import Report, Syncer

_PASS_SECONDS = 2

DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")]
Wait = Annotated[
    str, typer.Option(metavar="DURATION", help="How long a NodePool stays at 0 before it may be deleted.")
]


def sync(
    cluster: Cluster,
    once: Annotated[bool, typer.Option("--once", help="Make one pass, and serve no metrics.")] = False,
    dry_run: DryRun = False,
    overlays: Overlays = False,
    wait: Wait = "30s",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    all_types: AllTypes = False,
    host: Host = "127.0.0.1",
    port: Port = serving.METRICS_PORT,
    files: Files = None,
    table: TableName = None,
    at: At = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    """Keep the capped NodePools current in a cluster, and serve the metrics."""
    sources = Sources(files, table=table, at=at, region=region)
    ledger = sources.snapshot if sources.offline else sources.ledger.snapshot
    if sources.offline and not (once or dry_run):
        raise InputError(
            "RIs in files never change, so a loop would keep old caps: use the ledger, or --once"
        )
    syncer = _syncer(kubeconfig, context, wait, dry_run)
    if once:
        _finish(
            syncer.sync(cluster, sources.catalog(prices=False), ledger, overlays=overlays), dry_run, output
        )
        return
    with stop_signal() as stop:
        catalog = serving.refreshed_catalog(sources, stop)
        metrics = serving.registry(sources, catalog, lambda: syncer.manifests, all_types=all_types)
        from prometheus_client import Gauge

        succeeded = Gauge(
            "zonal_ri_sync_last_success_timestamp_seconds", "The last pass with no error.", registry=metrics
        )
        with serving.serving(metrics, host, port):
            _loop(
                lambda: syncer.sync(cluster, catalog(), ledger, overlays=overlays),
                succeeded.set_to_current_time,
                stop,
                dry_run,
            )


def _loop(one_pass: Callable[[], Report], succeeded: Callable[[], None], stop: Event, dry_run: bool) -> None:
    log = serving.Log()
    while not stop.is_set():
        try:
            report = one_pass()
        except ZonalRiError as error:
            report = Report(errors=[str(error)])
        changes = [
            f"{'would ' * dry_run}{c.action} {c.kind} {c.name}{f', cpu {c.cpu}' * bool(c.cpu)}"
            for c in report.changes
        ]
        log.state([*report.notes, *changes, *(f"error: {line}" for line in report.errors)])
        if not report.errors:
            succeeded()
        stop.wait(_PASS_SECONDS)
    serving.log("stopped")


def remove(
    dry_run: DryRun = False,
    wait: Wait = "30s",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    cluster: Annotated[str | None, typer.Option(hidden=True)] = None,  # so that sync's flags can be reused
    output: Output = Format.TABLE,
) -> None:
    """Take the generated objects out. A NodePool with NodeClaims stays, capped at 0. Stop sync first."""
    syncer = _syncer(kubeconfig, context, wait, dry_run)
    report = syncer.remove()
    if not dry_run and any(not remnant.node_claims for remnant in report.remaining):
        note(f"Waiting {wait} for launches that were under way.")
        time.sleep(read_duration("--wait", wait).total_seconds())
        first, report = report, syncer.remove()
        report.changes[:0] = first.changes
    _finish(report, dry_run, output)


def _syncer(kubeconfig: str | None, context: str | None, wait: str, dry_run: bool) -> Syncer:
    duration = read_duration("--wait", wait)
    return Syncer(open_cluster(kubeconfig, context), lambda: datetime.now(UTC), duration, dry_run=dry_run)


def _finish(report: Report, dry_run: bool, output: Format) -> None:
    warn(report.notes)
    if output is Format.JSON:
        print_json(
            {
                "dry_run": dry_run,
                "changes": report.changes,
                "remaining": report.remaining,
                "errors": report.errors,
            }
        )
    else:
        if report.changes:
            rows = ((c.action, c.kind, c.name, c.cpu) for c in report.changes)
            print_table(["Would" if dry_run else "Did", "Kind", "Name", ">CPU cap"], rows)
        else:
            say("Nothing was changed.")
        for remnant in report.remaining:
            say(
                f"NodePool {remnant.name} remains, with {remnant.node_claims} NodeClaims. "
                "A later run deletes it once it is empty."
            )
    for line in report.errors:
        note(f"error: {line}")
    if report.errors:
        raise typer.Exit(1)
