"""What the checks read from AWS."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from threading import Lock
from typing import Any, NamedTuple, TypeVar

from zonal_ri import aws
from zonal_ri.accounting.census import Census
from zonal_ri.accounting.instances import ENDED
from zonal_ri.accounting.offerings import Snapshot
from zonal_ri.doctor.readings import MORE_TIME, Deadline, NotReadError, Reading
from zonal_ri.inputs.counts import take_census
from zonal_ri.inventory.ec2 import MAY_FILL_A_SLOT, Ec2
from zonal_ri.ledger.clock import ServerClock
from zonal_ri.ledger.public import Public, read_public
from zonal_ri.ledger.table import Table
from zonal_ri.settings import read_settings

T = TypeVar("T")

_EVERY_STATE = (*MAY_FILL_A_SLOT, "stopped", *sorted(ENDED))
# The count prefers to read EC2 after the ledger, but a ledger that hangs must not hide the RIs.
_HEAD_START_SECONDS = 2


class Caller(NamedTuple):
    arn: str
    account: str
    region: str

    @property
    def partition(self) -> str:
        return self.arn.split(":")[1]


@dataclass(frozen=True)
class LedgerState:
    public: Public
    snapshot: Snapshot
    now: datetime  # by DynamoDB's clock


class AwsView:
    def __init__(self, table: str | None, region: str | None, deadline: Deadline) -> None:
        """Raises InputError for a table's name or a setting that cannot be right."""
        if table is not None:
            Table(table, client=None)
        self.settings = read_settings(os.environ)
        self.given_table = table
        self.given_region = region
        self.clock = ServerClock()
        self._deadline = deadline
        self._patience = aws.Patience(2, deadline.seconds, attempts=2)
        self._session: Any = None
        self._clients: dict[tuple[str, str | None], Any] = {}
        self._lock = Lock()

        self.caller = self.reading("the caller's identity", self._read_caller)
        self.ledger = self.reading("the ledger", self._read_ledger)
        self.census = self.reading("EC2's RIs and instances", self._take_census)

    def reading(self, what: str, read: Callable[[], T], slow: str = MORE_TIME) -> Reading[T]:
        return Reading(what, read, self._deadline, slow)

    def client(self, service: str, region: str | None = None) -> Any:
        """One session loads each service's model once, but is not thread-safe."""
        with self._lock, aws.calling(service):
            self._session = self._session or aws.new_session()
            if (service, region) not in self._clients:
                self._clients[service, region] = aws.client(
                    service, self._patience, region=region or self.given_region, session=self._session
                )
            return self._clients[service, region]

    def call(self, action: str, **request: Any) -> Any:
        """`action` is the IAM name of a call, such as sqs:GetQueueAttributes."""
        service, _, operation = action.partition(":")
        client = self.client(service)
        (method,) = (name for name, api in client.meta.method_to_api_mapping.items() if api == operation)
        with aws.calling(action):
            return getattr(client, method)(**request)

    @property
    def region(self) -> str:
        """STS falls back on its global endpoint, so it takes another client to notice that none is set."""
        return str(self.client("dynamodb").meta.region_name)

    @property
    def table_name(self) -> str:
        if self.given_table is None:
            fix = "Pass --table with the stack's TableName, or set ZONAL_RI_TABLE"
            raise NotReadError("the ledger", "no table was named", fix)
        return self.given_table

    def table(self) -> Table:
        return Table(self.table_name, self.client("dynamodb"), self.clock)

    def ec2(self) -> Ec2:
        return Ec2(self.client("ec2"))

    def _read_caller(self) -> Caller:
        region = self.region
        identity = self.call("sts:GetCallerIdentity")
        return Caller(identity["Arn"], identity["Account"], region)

    def _read_ledger(self) -> LedgerState:
        public = read_public(self.table())
        public.require_a_sweep(self.table_name)
        now = self.clock()
        return LedgerState(public, public.snapshot(now), now)

    def _take_census(self) -> Census:
        """With the instances that have stopped or ended, which the ledger may still be counting."""
        ec2 = self.ec2()
        self.ledger.if_known(_HEAD_START_SECONDS)
        return take_census(
            ec2,
            self.clock(),
            lambda warnings: None,
            lambda _, keys: ec2.listing({key.instance_type for key in keys}, states=_EVERY_STATE),
        )
