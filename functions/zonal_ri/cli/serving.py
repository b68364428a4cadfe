"""What the commands that keep running share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from threading import Event, Thread
from typing import TYPE_CHECKING

from zonal_ri.accounting.times import iso
from zonal_ri.cli.options import needs_extra
from zonal_ri.cli.output import note, warn
from zonal_ri.cli.sources import Sources
from zonal_ri.errors import InputError, ZonalRiError
from zonal_ri.inventory.catalog import Catalog
from zonal_ri.scheduling.manifests import Manifests
from zonal_ri.scheduling.supply import Supply, read_supply

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

METRICS_PORT = 9464
_CATALOG_SECONDS = 900


class Log:
    """A line is written when it starts to be true, and not again at every pass."""

    def __init__(self) -> None:
        self._standing: dict[str, None] = {}

    def state(self, lines: Iterable[str]) -> None:
        before, self._standing = self._standing, dict.fromkeys(lines)
        for line in self._standing:
            if line not in before:
                log(line)


def log(line: str) -> None:
    note(f"{iso(datetime.now(UTC).replace(microsecond=0))} {line}")


def refreshed_catalog(sources: Sources, stop: Event) -> Callable[[], Catalog]:
    """Reloaded on a thread, because prices take longer to load than a pass may."""
    latest = sources.catalog()
    warn(latest.warnings)

    def reload() -> None:
        nonlocal latest
        while not stop.wait(_CATALOG_SECONDS):
            try:
                latest = sources.catalog()
                warn(latest.warnings)
            except ZonalRiError as error:
                log(f"warning: the catalog was not refreshed: {error}")

    Thread(target=reload, daemon=True).start()
    return lambda: latest


def registry(
    sources: Sources, catalog: Callable[[], Catalog], manifests: Callable[[], Manifests], *, all_types: bool
) -> "CollectorRegistry":
    with needs_extra("metrics"):
        from prometheus_client import CollectorRegistry

        from zonal_ri.karpenter.metrics import Collector

    source, troubles = sources.snapshot().offerings if sources.offline else sources.ledger, Log()

    def supply() -> Supply:
        found = read_supply(source)
        troubles.state(f"warning: {line}" for line in found.warnings)
        return found

    def clock() -> datetime:
        return sources.now if sources.offline else datetime.now(UTC)

    metrics = CollectorRegistry()
    metrics.register(Collector(supply, catalog, manifests, clock, all_types=all_types))
    return metrics


@contextmanager
def serving(metrics: "CollectorRegistry", host: str, port: int) -> Iterator[None]:
    from prometheus_client import start_http_server

    try:
        server, _ = start_http_server(port, host, metrics)
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    log(f"serving http://{host}:{server.server_port}/metrics")
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
