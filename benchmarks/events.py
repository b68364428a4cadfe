"""Calls, instance records and writes for each event, where EC2 cuts pages before it filters."""

from collections import Counter

from benchmarks import fleet
from harness.memory_aws.direct import Deployment
from zonal_ri.handlers import sweep


def run():
    yield ["Work, for each event", ">EC2 calls", ">DynamoDB calls", ">Writes", ">Records read"]
    for size in (1_000, 100_000):
        deployment = Deployment()
        rng = fleet.build(deployment.ec2, size, in_each_pool=5)
        sweep.handle({}, deployment.runtime)
        deployment.api.cuts_pages_first = True
        for what, place in {"in a pool": fleet.POOLS[0], "in no pool": ("t3.medium", "us-east-1a")}.items():
            _reset(deployment)
            fleet.launch(deployment.ec2, rng, *place)
            fleet.deliver(deployment, deployment.events[:1])
            yield [f"One launch {what}, fleet of {size:,}", *_costs(deployment, 1)]
        _reset(deployment)
        fleet.launch(deployment.ec2, rng, *fleet.POOLS[0])
        fleet.deliver(deployment, [deployment.events[0], *_strangers(deployment.events[0], 9)])
        yield [f"One launch and 9 unknown ids, as one, fleet of {size:,}", *_costs(deployment, 1)]

    _reset(deployment)
    running, delivered = [], 0
    for turn in range(2_000):
        if turn < 1_000:
            running.append(fleet.launch(deployment.ec2, rng, *fleet.POOLS[0]))
        else:
            deployment.ec2.terminate(running.pop())
        if len(deployment.events) - delivered == 10:
            fleet.deliver(deployment, deployment.events[delivered:])
            delivered += 10
            deployment.clock.advance(1)
    yield ["1,000 launches and 1,000 terminations, in batches of 10", *_costs(deployment, delivered)]


def _strangers(event, count):
    """Events about instances that EC2 does not know, too old to be worth another try."""
    details = ({"instance-id": f"i-0f{number:015x}", "state": "running"} for number in range(count))
    return [event | {"detail": detail, "time": "2020-01-01T00:00:00Z"} for detail in details]


def _reset(deployment):
    deployment.events.clear()
    deployment.calls.clear()
    deployment.api.records_served = 0


def _costs(deployment, events):
    services = Counter(service for service, _ in deployment.calls)
    writes = deployment.calls.count(("dynamodb", "update_item"))
    return [
        f"{n / events:g}"
        for n in (services["ec2"], services["dynamodb"], writes, deployment.api.records_served)
    ]
