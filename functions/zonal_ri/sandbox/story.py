"""What the demo does to the account. Every number that it shows is read back from the ledger."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.platforms import LINUX
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.ledger.client import Ledger
from zonal_ri.sandbox.clock import ManualClock
from zonal_ri.sandbox.pipeline import Pipeline
from zonal_ri.sandbox.server import TABLE, Sandbox

POOL = PoolKey("us-east-1a", "g5.xlarge", LINUX, "default")


@dataclass(frozen=True)
class Step:
    minute: int
    what: str
    pools: list[Offering]


class Story:
    def __init__(self, aws: Sandbox, clock: ManualClock) -> None:
        self._ec2, self._clock, self._began = aws.ec2, clock, clock()
        self._pipeline = Pipeline(aws)
        self._ledger = Ledger(TABLE, client=aws.client("dynamodb"), clock=clock)

    def steps(self) -> Iterator[Step]:
        ec2, place = self._ec2, (POOL.instance_type, POOL.zone)
        ec2.buy(*place, 3, hourly=0.634)
        ec2.buy(*place, 1, hourly=0.634, term=timedelta(minutes=30))
        yield self._step("Buy 4 Zonal RIs; one has 30 minutes left")
        first, second = ec2.launch(*place), ec2.launch(*place)
        yield self._step("Launch two instances")
        ec2.launch(*place, InstanceLifecycle="spot")
        ec2.launch(POOL.instance_type, "us-east-1b")
        yield self._step("Launch one on Spot, and one in another zone")
        ec2.stop(first)
        yield self._step("Stop an instance")
        ec2.terminate(second)
        self._pipeline.undelivered.clear()
        yield self._step("Terminate the other, and lose its events")
        self._sweep_until(minute=1)
        yield self._step("The next sweep notices")
        ec2.start(first)
        yield self._step("Start the stopped instance")
        self._sweep_until(minute=30)
        yield self._step("The short RI ends")
        self._clock.advance(300)
        yield self._step("Sweeps stop: a stale ledger offers nothing")
        self._sweep_until(minute=36)
        yield self._step("Sweeps resume")

    def _step(self, what: str) -> Step:
        self._pipeline.deliver()
        self._clock.advance(5)
        return Step((self._clock() - self._began) // timedelta(minutes=1), what, self._ledger.offerings())

    def _sweep_until(self, minute: int) -> None:
        while self._clock() < self._began + timedelta(minutes=minute):
            self._clock.advance(60 - (self._clock() - self._began).seconds % 60)
            self._pipeline.sweep()
