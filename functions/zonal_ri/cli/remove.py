import time
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Annotated

import typer

from zonal_ri.cli.inputs import open_cluster
from zonal_ri.cli.options import (
    Context,
    DryRun,
    Format,
    Kubeconfig,
    Output,
    Wait,
    read_duration,
)
from zonal_ri.cli.output import warn
from zonal_ri.cli.streams import note
from zonal_ri.cli.sync_report import finish
from zonal_ri.errors import InputError, KubernetesError
from zonal_ri.karpenter.moves.clearing import keep_clear
from zonal_ri.karpenter.moves.record import holding
from zonal_ri.karpenter.moves.steering.undo import undo_leftovers
from zonal_ri.karpenter.sync import Syncer
from zonal_ri.kube.lease import MOVES, Lease
from zonal_ri.kube.ours import KEEP_CLEAR
from zonal_ri.kube.state import ClusterState


def remove(
    dry_run: DryRun = False,
    wait: Wait = "30s",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    cluster: Annotated[str | None, typer.Option(hidden=True)] = None,  # so that sync's flags can be reused
    output: Output = Format.TABLE,
) -> None:
    """A NodePool with NodeClaims stays, capped at 0. Stop sync first."""
    duration = read_duration("--wait", wait)
    kube = open_cluster(kubeconfig, context)
    state = ClusterState(kube)
    syncer = Syncer(state, lambda: datetime.now(UTC), duration, dry_run=dry_run)
    _take_marks_off(state, dry_run)
    report = syncer.remove()
    if not dry_run and any(not remnant.node_claims for remnant in report.remaining):
        note(f"Waiting {wait} for launches that were under way.")
        time.sleep(duration.total_seconds())
        first_changes = report.changes
        report = syncer.remove()
        report.changes[:0] = first_changes
    finish(kube, report, dry_run, output)


def _take_marks_off(state: ClusterState, dry_run: bool) -> None:
    try:
        lines = undo_leftovers(state, dry_run=True)
    except (InputError, KubernetesError) as error:
        if isinstance(error, KubernetesError) and error.status != HTTPStatus.FORBIDDEN:
            raise
        warn([f"the marks that a move may have left were not looked for: {error}"])
        return
    if lines and not dry_run:
        with holding(Lease(state.kube, MOVES), time.sleep, note):
            lines = undo_leftovers(state, dry_run=False)
    tainted = [node for node in state.nodes() if node.kept_clear and not node.leaving]
    if not dry_run:
        keep_clear(state, {}, tainted)
    lines += [f"{'would take' if dry_run else 'took'} {KEEP_CLEAR} off Node {node.name}" for node in tainted]
    for line in lines:
        note(line)
