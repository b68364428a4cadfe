from collections.abc import Callable
from threading import Event
from typing import TYPE_CHECKING, Annotated

import typer

from zonal_ri.catalog.catalog import Catalog
from zonal_ri.cli.inputs import open_inputs
from zonal_ri.cli.options import (
    AllTypes,
    At,
    Files,
    Format,
    Host,
    Output,
    Port,
    Region,
    TableName,
    needs_extra,
)
from zonal_ri.cli.output import print_json, warn
from zonal_ri.inputs.interface import Inputs
from zonal_ri.kube.manifests import Manifests
from zonal_ri.ledger.supply import Supply, read_supply
from zonal_ri.service.catalog import LatestCatalog
from zonal_ri.service.health import Health
from zonal_ri.service.log import StateLog
from zonal_ri.service.process import run_until_stopped

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

METRICS_PORT = 9464


def metrics(
    once: Annotated[bool, typer.Option("--once", help="Print the metrics, and serve nothing.")] = False,
    all_types: AllTypes = False,
    host: Host = "127.0.0.1",
    port: Port = METRICS_PORT,
    files: Files = None,
    table: TableName = None,
    at: At = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    inputs = open_inputs(files, table=table, at=at, region=region)
    manifests = inputs.manifests
    if once or not inputs.table:
        inputs.snapshot()  # a server rides out a failing ledger, but one look should fail
    if once:
        catalog = inputs.catalog()
        warn(catalog.warnings)
        _print(registry(inputs, lambda: catalog, lambda: manifests, all_types=all_types), output)
        return

    with needs_extra("metrics"):
        from zonal_ri.service.server import serving

    def work(stop: Event) -> None:
        latest = LatestCatalog(inputs.catalog)
        latest.keep_fresh(stop)
        with serving(registry(inputs, latest, lambda: manifests, all_types=all_types), Health(), host, port):
            stop.wait()

    run_until_stopped(work)


def registry(
    inputs: Inputs, catalog: Callable[[], Catalog], manifests: Callable[[], Manifests], *, all_types: bool
) -> "CollectorRegistry":
    with needs_extra("metrics"):
        from prometheus_client import CollectorRegistry

        from zonal_ri.service.metrics import Collector

    pools = inputs.pools()
    troubles = StateLog()

    def supply() -> Supply:
        found = read_supply(pools)
        troubles.state(f"warning: {line}" for line in found.warnings)
        return found

    metrics = CollectorRegistry()
    metrics.register(Collector(supply, catalog, manifests, inputs.clock, all_types=all_types))
    return metrics


def _print(metrics: "CollectorRegistry", output: Format) -> None:
    from prometheus_client import generate_latest

    if output is Format.JSON:
        samples = (sample for family in metrics.collect() for sample in family.samples)
        print_json({"samples": [{"name": s.name, "labels": s.labels, "value": s.value} for s in samples]})
    else:
        print(generate_latest(metrics).decode(), end="")
