"""The real code on in-memory stand-ins, with no HTTP between them."""

from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

from harness.memory_aws.dynamodb import MemoryTable
from zonal_ri import Ledger
from zonal_ri.handlers.runtime import Runtime
from zonal_ri.sandbox.clock import ManualClock
from zonal_ri.sandbox.ec2 import Ec2Model
from zonal_ri.sandbox.ec2_api import Ec2Api
from zonal_ri.settings import read_settings

SETTINGS = read_settings({"ZONAL_RI_TABLE": "simulated"})
BEGINNING = datetime(2026, 7, 1, tzinfo=UTC)


class DirectClient:
    """Looks like a boto3 client, and hands each request to `call`."""

    meta = SimpleNamespace(endpoint_url="simulated")

    def __init__(self, call):
        self._call = call

    def __getattr__(self, action):
        return lambda **request: self._call(action, request)

    def get_paginator(self, action):
        return SimpleNamespace(paginate=partial(self._pages, action))

    def _pages(self, action, PaginationConfig=None, **request):
        while True:
            yield (page := self._call(action, request))
            if "NextToken" in page:
                request = request | {"NextToken": page["NextToken"]}
            elif "LastEvaluatedKey" in page:
                request = request | {"ExclusiveStartKey": page["LastEvaluatedKey"]}
            else:
                return


def is_about_slot_hours(request):
    """Whether it reads or writes the items behind `zonal-ri history`."""
    pk = request.get("Key", {}).get("pk") or request.get("ExpressionAttributeValues", {}).get(":pk")
    return pk in ({"S": "history"}, {"S": "elsewhere"})


class Deployment:
    """Every AWS request passes through `call`, which a subclass can delay or break."""

    def __init__(self):
        self.clock = ManualClock(BEGINNING)
        self.ec2, self.table = Ec2Model(self.clock), MemoryTable(self.clock)
        self.api, self.events, self.calls = Ec2Api(self.ec2), [], []
        self.ec2.on_event = self.events.append
        self.runtime = Runtime.of(SETTINGS, self.client, self.clock, quiet=True)
        self.ledger = Ledger(SETTINGS.table, client=self.client("dynamodb"), clock=self.clock)

    def client(self, service):
        return DirectClient(partial(self.call, service))

    def call(self, service, action, request):
        self.calls.append((service, action))
        return {"ec2": self.api, "dynamodb": self.table}[service].call(action, request)
