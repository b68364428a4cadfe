"""What most tests and benchmarks work with: an account with the pipeline deployed, and the command line."""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import count
from pathlib import Path

import pytest

from zonal_ri import Ledger
from zonal_ri.accounting.times import iso
from zonal_ri.cli import main
from zonal_ri.handlers import instance_change, sweep
from zonal_ri.sandbox.clock import ManualClock
from zonal_ri.sandbox.ec2_api import refusal
from zonal_ri.sandbox.pipeline import Pipeline
from zonal_ri.sandbox.server import TABLE

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared/data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public test data is not in ../shared/data")

# The real time, because commands that read the ledger use the real clock.
START = datetime.now(UTC).replace(microsecond=0)
A, B = "us-east-1a", "us-east-1b"
G5 = "g5.xlarge"
POOL = f"{A}/{G5}/linux-unix/default"


class World:
    def __init__(self, sandbox):
        self.clock = ManualClock(datetime.now(UTC).replace(microsecond=0))
        sandbox.reset(self.clock)
        self.sandbox, self.ec2, self.api = sandbox, sandbox.ec2, sandbox.api
        self.dynamodb = sandbox.client("dynamodb")
        self.pipeline = Pipeline(sandbox)
        self.ledger = Ledger(TABLE, client=self.dynamodb, clock=self.clock)

    def sweep(self, after=0):
        self.clock.advance(after)
        self.pipeline.undelivered.clear()
        return sweep.handle({}, self.pipeline.runtime)

    def reserve(self, slots, instance_type=G5, zone=A, **fields):
        ri = self.ec2.buy(instance_type, zone, slots, **fields)
        self.sweep()
        return ri

    def deliver(self):
        self.pipeline.deliver()

    def event(self, instance_id, state, time=None):
        return {"time": iso(time or self.clock()), "detail": {"instance-id": instance_id, "state": state}}

    def notify(self, instance_id, state, time=None):
        return instance_change.handle(self.event(instance_id, state, time), self.pipeline.runtime)

    def pool(self, pool_id=POOL):
        return {offering.pool_id: offering for offering in self.ledger.offerings()}[pool_id]

    def items(self):
        return self.dynamodb.scan(TableName=TABLE)["Items"]

    def refuse(self, code, when=lambda action, params: True):
        def before(action, params):
            if when(action, params):
                raise refusal(code)

        self.api.before = before

    def exports(self):
        """What the AWS CLI would print now."""
        return [
            self.api.call("describe_reserved_instances", {}),
            self.api.call("describe_instances", {"IncludeManagedResources": True}),
            self.api.call("describe_reserved_instances_modifications", {}),
        ]


@dataclass
class Result:
    status: int
    out: str
    err: str

    @cached_property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refused(self, *words, status=2):
        """One clear line, and nothing on standard output."""
        assert words, "name the cause that the message must give"
        assert all(words), "an empty word is in every message"
        errors = [line for line in self.err.splitlines() if not line.startswith("warning: ")]
        assert (self.status, self.out, len(errors)) == (status, "", 1), self
        assert all(word in errors[0] for word in words), errors[0]


class Cli:
    """Runs a command. An argument that is a dict or list is saved as a file, and passed with -f."""

    def __init__(self, capsys, folder):
        self._capsys, self._folder, self._serial = capsys, folder, count()

    def __call__(self, *arguments):
        words = []
        for argument in arguments:
            words += ["-f", self.save(argument)] if isinstance(argument, dict | list) else [argument]
        self._capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(word) for word in words])
        return Result(stopped.value.code, *self._capsys.readouterr())

    def json(self, *arguments):
        return self(*arguments, "-o", "json").json

    def save(self, content, name=None):
        path = self._folder / (name or f"input-{next(self._serial)}.json")
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content, default=iso).encode())
        return path


@contextmanager
def recorded(world, *services):
    """Yields a list that fills with (IAM action, request)."""
    calls = []
    names = {"TransactWriteItems": "DeleteItem", "ChangeMessageVisibilityBatch": "ChangeMessageVisibility"}

    def record(params, model, **_):
        calls.append(
            (f"{model.service_model.service_name}:{names.get(model.name, model.name)}", dict(params))
        )

    emitters = [world.sandbox.client(service).meta.events for service in services]
    for emitter in emitters:
        emitter.register("provide-client-params", record)
    yield calls
    for emitter in emitters:
        emitter.unregister("provide-client-params", record)
