"""What the demo does to the account. Every number that it shows is read back from the ledger."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.platforms import LINUX
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.kube import labels
from zonal_ri.ledger.client import Ledger
from zonal_ri.sandbox.clock import ManualClock
from zonal_ri.sandbox.ec2_api import Ec2Api
from zonal_ri.sandbox.pipeline import Pipeline
from zonal_ri.sandbox.server import TABLE, Sandbox
from zonal_ri.scheduling import Catalog, Manifests, Plan, place

POOL = PoolKey("us-east-1a", "g5.xlarge", LINUX, "default")


@dataclass(frozen=True)
class Step:
    minute: int
    what: str
    pools: list[Offering]


class Story:
    # Once the steps have run:
    plan: Plan
    holder: str  # an instance that fills a slot

    def __init__(self, aws: Sandbox, clock: ManualClock) -> None:
        self._ec2, self._clock, self._began = aws.ec2, clock, clock()
        self._api, self._pipeline = aws.api, Pipeline(aws)
        self._ledger = Ledger(TABLE, client=aws.client("dynamodb"), clock=clock)

    def steps(self) -> Iterator[Step]:
        ec2, where = self._ec2, (POOL.instance_type, POOL.zone)
        ec2.buy(*where, 3, hourly=0.634)
        ec2.buy(*where, 1, hourly=0.634, term=timedelta(minutes=30))
        yield self._step("Buy 4 Zonal RIs; one has 30 minutes left")
        first, second = ec2.launch(*where), ec2.launch(*where)
        yield self._step("Launch two instances")
        ec2.launch(*where, InstanceLifecycle="spot")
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
        self.holder = first
        yield self._step("Start the stopped instance")
        self._sweep_until(minute=30)
        yield self._step("The short RI ends")
        self._clock.advance(300)
        yield self._step("Sweeps stop: a stale ledger offers nothing")
        self._sweep_until(minute=36)
        yield self._step("Sweeps resume")
        self.plan = place(
            Manifests.parse(map(_node_claim, range(1, 6))), _catalog(self._api), self._ledger, claim=True
        )
        yield self._step("Place five one-GPU NodeClaims, and claim slots")
        for p in self.plan.placements:
            ec2.launch(p.instance_type, p.zone, tags=p.claim.tags if p.claim else {})
        yield self._step("Launch them: the claims become instances")

    def _step(self, what: str) -> Step:
        self._pipeline.deliver()
        self._clock.advance(5)
        return Step((self._clock() - self._began) // timedelta(minutes=1), what, self._ledger.offerings())

    def _sweep_until(self, minute: int) -> None:
        while self._clock() < self._began + timedelta(minutes=minute):
            self._clock.advance(60 - (self._clock() - self._began).seconds % 60)
            self._pipeline.sweep()


def _catalog(api: Ec2Api) -> Catalog:
    """Not by way of the cache, so that the demo leaves nothing on disk."""
    found = Exports()
    for action in ("describe_instance_types", "describe_instance_type_offerings", "get_products"):
        found.add("the sandbox", api.call(action, {}))
    return Catalog.from_exports(found)


def _node_claim(number: int) -> dict[str, object]:
    requirements = [{"key": labels.CAPACITY_TYPE, "operator": "In", "values": ["on-demand"]}]
    spec = {"requirements": requirements, "resources": {"requests": {"cpu": "2", "nvidia.com/gpu": "1"}}}
    return {"kind": "NodeClaim", "metadata": {"name": f"gpu-{number}"}, "spec": spec}
