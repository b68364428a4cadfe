"""A deployment whose table a test can edit by hand, and whose sweeps' logs and metrics it can read."""

import io
import json
import zlib
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from unittest.mock import Mock

from boto3.dynamodb.types import TypeDeserializer, TypeSerializer

from harness.memory_aws.direct import Deployment
from harness.world import G5, POOL, A, B
from zonal_ri import Ledger
from zonal_ri.accounting.times import iso, to_millis
from zonal_ri.handlers import instance_change, sweep
from zonal_ri.sandbox.pipeline import SCHEDULED

OTHER = POOL.replace(A, B)
HEADER = ("ledger", "header")
PUBLIC = ("ledger", f"pool#{POOL}")
EVIDENCE = ("evidence", f"pool#{POOL}")
GONE = object()  # as a value, removes the attribute
HOUR = 3_600_000


@dataclass
class Swept:
    summary: dict
    logged: list  # the anomalies
    metrics: list  # the lines that hold Anomalies
    warnings: list  # the others

    def said(self, *words):
        """Each anomaly is logged and counted, and one of them has these words."""
        assert [line["Anomalies"] for line in self.metrics] == [[len(self.logged)]]
        assert any(all(word in str(line) for word in words) for line in self.logged), self.logged


class Account:
    """On the in-memory table, or on the sandbox's if it is given a `world`."""

    def __init__(self, world=None, backend=None):
        self.backend = backend = world or backend or Deployment()
        self.clock, self.ec2, self.api, self.ledger = backend.clock, backend.ec2, backend.api, backend.ledger
        self.dynamodb = world.dynamodb if world else backend.client("dynamodb")
        self.runtime = world.pipeline.runtime if world else backend.runtime
        self.table = self.runtime.reconciler.store.table.name

    def with_two_pools(self):
        """POOL has 2 slots, one of them used. OTHER has one, which is free."""
        self.ri = self.ec2.buy(G5, A, 2)
        self.ec2.buy(G5, B, 1)
        self.instance = self.ec2.launch(G5, A, tags={"karpenter.sh/nodepool": "gpu"})
        self.sweep()
        return self

    def now(self):
        return to_millis(self.clock())

    def sweep(self, after=0, *, ahead=0, event=SCHEDULED):
        self.clock.advance(after)
        reconciler = replace(self.runtime.reconciler, clock=lambda: self.clock() + timedelta(seconds=ahead))
        logger = Mock()
        with redirect_stdout(io.StringIO()) as out:
            summary = sweep.handle(
                event, replace(self.runtime, reconciler=reconciler, logger=logger, emit_metrics=True)
            )
        logged = [call.kwargs for call in logger.warning.mock_calls if call.args == ("ledger anomaly",)]
        metrics = [json.loads(line) for line in out.getvalue().splitlines() if "Anomalies" in line]
        warnings = [call.args[0] for call in logger.warning.mock_calls if not call.kwargs]
        return Swept(summary, logged, metrics, warnings)

    def notify(self, instance_id, state):
        event = {"time": iso(self.clock()), "detail": {"instance-id": instance_id, "state": state}}
        return instance_change.handle(event, self.runtime)

    def scheduler(self, **options):
        return Ledger(self.table, client=self.dynamodb, **options)

    def available(self):
        return {pool.pool_id: pool.available for pool in self.ledger.offerings()}

    def pool(self):
        return next(pool for pool in self.ledger.offerings() if pool.pool_id == POOL)

    def damage(self):
        return self.ledger.snapshot().damage

    def read(self, key):
        return {name: TypeDeserializer().deserialize(value) for name, value in self._wire(key).items()}

    def edit(self, key, **changes):
        item = self._wire(key) | _key(key)
        for name, value in changes.items():
            if value is GONE:
                del item[name]
            else:
                item[name] = _Serializer().serialize(value)
        self.dynamodb.put_item(TableName=self.table, Item=item)

    def delete(self, key):
        self.dynamodb.delete_item(TableName=self.table, Key=_key(key))

    def rows(self, key=EVIDENCE, name="entries"):
        return json.loads(zlib.decompress(bytes(self.read(key)[name])))

    def _wire(self, key):
        return self.dynamodb.get_item(TableName=self.table, Key=_key(key)).get("Item", {})


class _Serializer(TypeSerializer):
    def _serialize_n(self, value):
        return f"{Decimal(value):f}"  # in full, as DynamoDB returns a number


def packed(rows):
    return zlib.compress(json.dumps(rows).encode())


def _key(key):
    return {"pk": {"S": key[0]}, "sk": {"S": key[1]}}
