import time
from dataclasses import replace
from datetime import UTC, datetime
from threading import Event
from typing import TYPE_CHECKING, Annotated

import typer

from zonal_ri.cli.commitment_options import with_commitments
from zonal_ri.cli.inputs import open_cluster, open_inputs
from zonal_ri.cli.metrics import METRICS_PORT, registry
from zonal_ri.cli.options import (
    AllTypes,
    At,
    Cluster,
    Context,
    DryRun,
    Files,
    Format,
    Host,
    Kubeconfig,
    MinFill,
    Output,
    Overlays,
    Port,
    Region,
    TableName,
    Verbose,
    Wait,
    read_duration,
)
from zonal_ri.cli.sync_report import finish
from zonal_ri.collector import collector_paused
from zonal_ri.consolidation.search.deadline import Deadline
from zonal_ri.errors import InputError
from zonal_ri.inputs.documents.home import node_instance_ids
from zonal_ri.inputs.from_files import OfflineInputs
from zonal_ri.inputs.interface import Inputs
from zonal_ri.inputs.options import NO_OPTIONS, CommitmentOptions
from zonal_ri.karpenter.commitments import KnownCommitments
from zonal_ri.karpenter.generated import ENABLED
from zonal_ri.karpenter.moves.preview import PREVIEW_SECONDS, Preview, outlook_for
from zonal_ri.karpenter.moves.settings import Mode, MoveSettings
from zonal_ri.karpenter.moves.view import without_marks
from zonal_ri.karpenter.notes import summarized
from zonal_ri.karpenter.survey import Facts
from zonal_ri.karpenter.sync import Report, Syncer
from zonal_ri.kube.state import ClusterState
from zonal_ri.service.catalog import LatestCatalog
from zonal_ri.service.commitments import LatestCommitments
from zonal_ri.service.process import run_until_stopped

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube


@with_commitments
def sync(
    cluster: Cluster,
    once: Annotated[bool, typer.Option("--once", help="Make one pass, and serve no metrics.")] = False,
    dry_run: DryRun = False,
    opt_in: Annotated[
        list[str] | None,
        typer.Option(metavar="NODEPOOL", help="With --once --dry-run, take it to be opted in. Repeatable."),
    ] = None,
    overlays: Overlays = False,
    refill: Annotated[
        bool, typer.Option("--refill", help="Move pods from paid nodes into idle slots. This evicts them.")
    ] = False,
    consolidate: Annotated[
        bool,
        typer.Option("--consolidate", help="Make any move that pays, refills included. This evicts pods."),
    ] = False,
    refill_after: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a slot is idle before it is refilled.")
    ] = "1m",
    min_saving: Annotated[
        float, typer.Option(metavar="USD", help="The least that a move must save an hour.")
    ] = MoveSettings.min_saving,
    max_moves: Annotated[
        int, typer.Option(metavar="N", help="The most moves to start in an hour.")
    ] = MoveSettings.max_moves_an_hour,
    move_spot: Annotated[bool, typer.Option(help="Whether a move may empty a Spot node.")] = True,
    min_fill: MinFill = 0,
    verbose: Verbose = False,
    wait: Wait = "30s",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    all_types: AllTypes = False,
    host: Host = "127.0.0.1",
    port: Port = METRICS_PORT,
    files: Files = None,
    commitments: CommitmentOptions = NO_OPTIONS,
    table: TableName = None,
    at: At = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    commitments = replace(commitments, own_by_default=True)
    inputs = open_inputs(files, table=table, at=at, region=region, commitments=commitments)
    if not isinstance(inputs, OfflineInputs):
        _ = inputs.ledger  # a missing table is refused before the cluster is touched
    elif not (once or dry_run):
        raise InputError(
            "RIs in files never change, so a loop would keep old caps: use the ledger, or --once"
        )
    refill = refill or consolidate
    if refill and once and not dry_run:
        raise InputError("a move must be followed until it ends: leave out --once, or add --dry-run")
    if opt_in and not (once and dry_run):
        raise InputError(
            f"--opt-in only previews: add --once --dry-run, or label the NodePool {ENABLED}=true"
        )
    move_settings = MoveSettings(
        mode=_refill_mode(refill, dry_run),
        consolidates=consolidate,
        cluster=cluster,
        settling_time=read_duration("--refill-after", refill_after),
        min_saving=min_saving,
        max_moves_an_hour=max_moves,
        move_spot=move_spot,
        min_fill=min_fill,
    )
    duration = read_duration("--wait", wait)
    kube = open_cluster(kubeconfig, context)
    if once:
        state = ClusterState(kube)
        syncer = Syncer(state, _now, duration, dry_run=dry_run, overflow=consolidate, opting_in=opt_in or ())
        inputs = _in_the_cluster(inputs, kube)
        priced_by = inputs.commitments
        catalog = inputs.catalog(prices=refill or priced_by.reach_beyond_the_pools)
        known = KnownCommitments.as_far_as_known(priced_by, catalog, cluster, inputs.clock())
        report = syncer.sync(cluster, catalog, inputs.snapshot, overlays=overlays, known=known)
        for name in sorted(set(opt_in or ()) - {original.name for original in syncer.objects.originals}):
            raise InputError(f"--opt-in {name}: the cluster has no such NodePool")
        if refill and syncer.survey and not report.errors:
            _add_moves(report, state, syncer.survey.facts, move_settings)
        if known.failure:
            report.errors.append(known.failure)
        if not verbose:
            report.notes = summarized(report.notes)
        finish(kube, report, dry_run, output)
        return

    from zonal_ri.service.controller import Controller, Options
    from zonal_ri.service.server import serving

    def work(stop: Event) -> None:
        catalog = LatestCatalog(inputs.catalog)
        catalog.keep_fresh(stop)
        options = Options(
            cluster=cluster,
            overlays=overlays,
            wait=duration,
            dry_run=dry_run,
            moves=move_settings,
            verbose=verbose,
        )

        def read_commitments() -> KnownCommitments:
            """Files are read again too, since a job may be renewing them."""
            renewed = open_inputs(files, table=table, at=at, region=region, commitments=commitments)
            return KnownCommitments.of(_in_the_cluster(renewed, kube).commitments, catalog(), cluster, _now())

        known = LatestCommitments(read_commitments, _now)
        known.keep_fresh(stop)
        claiming = None if isinstance(inputs, OfflineInputs) else inputs.ledger
        controller = Controller(kube, inputs.snapshot, catalog, _now, options, known, claiming=claiming)
        metrics = registry(inputs, catalog, lambda: controller.syncer.objects.manifests, all_types=all_types)
        metrics.register(controller)
        with serving(metrics, controller.health, host, port):
            controller.run(stop)

    run_until_stopped(work, has_marks_to_undo=consolidate and not dry_run)


def _in_the_cluster(inputs: Inputs, kube: "Kube") -> Inputs:
    """Its instances tell which account of an Organization it is in."""
    return inputs.for_cluster(node_instance_ids(kube.export("NodeClaim")))


def _refill_mode(refill: bool, dry_run: bool) -> Mode:
    if dry_run:
        return Mode.DRY_RUN
    return Mode.ON if refill else Mode.OFF


def _add_moves(report: Report, state: ClusterState, facts: Facts, settings: MoveSettings) -> None:
    """As they would be once the NodePools shown had been written."""
    with collector_paused():
        preview = Preview.of(without_marks(state.cluster()).as_karpenter_sees_it(), facts, settings)
        outlook = outlook_for(preview, Deadline(time.monotonic, PREVIEW_SECONDS))
    report.notes += outlook.notes
    report.hourly_saving_waiting = outlook.hourly_saving_waiting
    report.refills = outlook.possible


def _now() -> datetime:
    return datetime.now(UTC)
