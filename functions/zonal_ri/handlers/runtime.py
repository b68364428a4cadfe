"""What a handler needs, made on its first invocation and kept while the container lives."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any

import boto3
from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from zonal_ri import aws
from zonal_ri.accounting.times import Clock
from zonal_ri.errors import InputError
from zonal_ri.handlers.cold_start import making_lasting_objects
from zonal_ri.handlers.timeouts import CallLimits, Deadline, Watchdog
from zonal_ri.inventory.ec2 import Ec2
from zonal_ri.ledger.store import Store
from zonal_ri.ledger.table import Table
from zonal_ri.reconciler.recount import Reconciler
from zonal_ri.settings import Settings, read_settings

SERVICE = "zonal-ri"
NAMESPACE = "ZonalRI"


@dataclass(frozen=True)
class Runtime:
    reconciler: Reconciler
    clients: Callable[[str], Any]
    logger: Logger
    emit_metrics: bool = True

    @classmethod
    def of(
        cls, settings: Settings, clients: Callable[[str], Any], clock: Clock, *, quiet: bool = False
    ) -> "Runtime":
        """`quiet` keeps logs and metrics off standard output, for running outside Lambda."""
        if not settings.table:
            raise InputError("ZONAL_RI_TABLE is not set: it names the ledger's DynamoDB table")
        store = Store(Table(settings.table, clients("dynamodb")))
        logger = Logger(service=f"{SERVICE}-quiet", level="CRITICAL") if quiet else Logger(service=SERVICE)
        ec2 = Ec2(clients("ec2"), only_tags=[settings.owner_tag] if settings.owner_tag else [])
        return cls(Reconciler(ec2, store, settings, clock), clients, logger, not quiet)

    def count(self, values: dict[str, int], **dimensions: str) -> None:
        if not self.emit_metrics:
            return
        metrics = EphemeralMetrics(namespace=NAMESPACE, service=SERVICE)
        for name, dimension in {"ledger": self.reconciler.store.table.name, **dimensions}.items():
            metrics.add_dimension(name, dimension)
        for name, value in values.items():
            metrics.add_metric(name, MetricUnit.Count, value)
        metrics.flush_metrics()


_watchdog = Watchdog()


def current(context: object) -> Runtime:
    deadline = Deadline(context)
    _watchdog.deadline = deadline
    runtime = _for(read_settings(os.environ), deadline.limits)
    runtime.logger.append_keys(request_id=getattr(context, "aws_request_id", None))
    return runtime


@cache
def _for(settings: Settings, limits: CallLimits) -> Runtime:
    session = boto3.Session()

    @cache
    def clients(service: str) -> Any:
        client = aws.client(service, limits.patience, session=session)
        _watchdog.watch(client)
        return client

    with making_lasting_objects():
        return Runtime.of(settings, clients, lambda: datetime.now(UTC))
