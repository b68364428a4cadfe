from typing import Annotated

import typer

from zonal_ri.cli import serving
from zonal_ri.cli.options import AllTypes, At, Files, Format, Host, Output, Port, Region, TableName
from zonal_ri.cli.output import print_json
from zonal_ri.cli.signals import stop_signal
from zonal_ri.cli.sources import Sources


def metrics(
    once: Annotated[bool, typer.Option("--once", help="Print the metrics, and serve nothing.")] = False,
    all_types: AllTypes = False,
    host: Host = "127.0.0.1",
    port: Port = serving.METRICS_PORT,
    files: Files = None,
    table: TableName = None,
    at: At = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    """Serve Prometheus metrics of the pools, and of offerings and their prices."""
    sources = Sources(files, table=table, at=at, region=region)
    manifests = sources.manifests
    if once or not (table or sources.offline):
        sources.snapshot()  # a server rides out a failing ledger, but one look should fail
    with stop_signal() as stop:
        catalog = serving.refreshed_catalog(sources, stop)
        registry = serving.registry(sources, catalog, lambda: manifests, all_types=all_types)
        if not once:
            with serving.serving(registry, host, port):
                stop.wait()
        elif output is Format.JSON:
            samples = (sample for family in registry.collect() for sample in family.samples)
            print_json({"samples": [{"name": s.name, "labels": s.labels, "value": s.value} for s in samples]})
        else:
            from prometheus_client import generate_latest

            print(generate_latest(registry).decode(), end="")
