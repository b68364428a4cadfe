"""This command runs beside sync in every cluster, so it imports only what it uses: no AWS and no planner."""

from typing import Annotated

import typer

from zonal_ri.cli.options import Context, Kubeconfig, needs_extra, read_duration
from zonal_ri.errors import InputError
from zonal_ri.service.log import log
from zonal_ri.service.process import stop_signal
from zonal_ri.service.watchdog import Watchdog

_LEAST_SECONDS = 5  # a heartbeat comes every 2 to 4 seconds


def watchdog(
    after: Annotated[
        str, typer.Option(metavar="DURATION", help="How long sync may go without a heartbeat.")
    ] = "90s",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """It evicts nothing, and needs no AWS."""
    patience = read_duration("--after", after).total_seconds()
    if patience < _LEAST_SECONDS:
        raise InputError(
            f"--after {after}: give at least {_LEAST_SECONDS}s, or a healthy sync would seem gone"
        )
    with needs_extra("karpenter"):
        from zonal_ri.kube.client import Kube
    kube = Kube(kubeconfig, context)
    with stop_signal() as stop:
        log(f"using the cluster at {kube.server}")
        Watchdog(kube, patience).run(stop)
