"""A month at 100 pools of 25 slots and 10,000 events a day, at list prices with no free tier."""

import gc
import io
import json
import logging
import random
import re
import shutil
import tempfile
import time
from contextlib import redirect_stdout
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

from aws_lambda_powertools import Logger

from benchmarks import fleet
from harness.market import MissingError
from harness.memory_aws.direct import Deployment, is_about_slot_hours
from zonal_ri.accounting.platforms import LINUX
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.accounting.users import Work
from zonal_ri.handlers import sweep
from zonal_ri.handlers.runtime import NAMESPACE, Runtime
from zonal_ri.inventory.ec2 import Ec2
from zonal_ri.sandbox.pipeline import SCHEDULED
from zonal_ri.sandbox.server import Sandbox
from zonal_ri.settings import read_settings

MINUTES, MONTH = 120, 730 * 60
EVENTS_A_MINUTE = 10_000 / (24 * 60)
# Lambda's duration cannot be measured without AWS. It is modelled as assumed waits, plus CPU.
WAIT = {"ec2": 0.2, "dynamodb": 0.01}
CPU_A_CALL = 0.002
GB, GB_A_VCPU = 0.5, 1769 / 1024
LAMBDA_LOG_BYTES = 300  # the lines that Lambda adds to each invocation
IDLE_POLLS = 650_000

USD_A_READ, USD_A_WRITE, USD_A_GB_SECOND = 0.125e-6, 0.625e-6, 0.0000133


class _Metered(Deployment):
    """It also adds up what the history's own requests cost."""

    history_cost = 0

    def call(self, service, action, request):
        reads, writes = self.table.read_units, self.table.write_units
        response = super().call(service, action, request)
        if is_about_slot_hours(request):
            self.history_cost += (self.table.read_units - reads) * USD_A_READ
            self.history_cost += (self.table.write_units - writes) * USD_A_WRITE
            self.history_cost += (GB * WAIT[service] + GB_A_VCPU * CPU_A_CALL) * USD_A_GB_SECOND
        return response


def run():
    metrics, alarmed_metrics, dashboards = _monitoring()
    cpu_a_record = _cpu_a_record()
    deployment, logs = _Metered(), io.StringIO()
    ec2, table = deployment.ec2, deployment.table
    rng = fleet.build(ec2, 2_000, in_each_pool=20)
    sweep.handle({}, deployment.runtime)
    logger = Logger(service="zonal-ri", logger_handler=logging.StreamHandler(logs))
    deployment.runtime = replace(deployment.runtime, logger=logger, emit_metrics=True)
    table.read_units = table.write_units = events = gb_seconds = 0

    def invoke(handler, *arguments):
        deployment.calls.clear()
        deployment.api.records_served = 0
        with redirect_stdout(logs):
            handler(*arguments)
        waiting = sum(WAIT[service] for service, _ in deployment.calls)
        cpu = deployment.api.records_served * cpu_a_record + len(deployment.calls) * CPU_A_CALL
        return GB * waiting + GB_A_VCPU * cpu

    for minute in range(1, MINUTES + 1):
        deployment.clock.advance(60)
        gb_seconds += invoke(sweep.handle, SCHEDULED, deployment.runtime)
        # The dearest case: every event is in a pool, and comes in a batch of its own.
        while events < minute * EVENTS_A_MINUTE:
            instance = fleet.launch(ec2, rng, *rng.choice(fleet.POOLS))
            for step in ("running", "terminated"):
                if step == "terminated":
                    ec2.terminate(instance)
                for event in deployment.events[-2:]:
                    gb_seconds += invoke(fleet.deliver, deployment, [event])
                    events += 1

    scale, invocations = MONTH / MINUTES, events + MINUTES
    lines = {
        "DynamoDB write units": (table.write_units * scale, USD_A_WRITE),
        "DynamoDB read units": (table.read_units * scale, USD_A_READ),
        f"Lambda GB-seconds, at {cpu_a_record * 1000:.2f} ms of CPU a record": (
            gb_seconds * scale,
            USD_A_GB_SECOND,
        ),
        "Lambda requests": (invocations * scale, 0.2e-6),
        "SQS requests": (3 * events * scale + IDLE_POLLS, 0.4e-6),
        "Log MB": ((logs.tell() + invocations * LAMBDA_LOG_BYTES) * scale / 1e6, 0.5e-3),
        "Metrics": (metrics, 0.3),
        "Metrics that alarms watch": (alarmed_metrics, 0.1),
        "Dashboard": (dashboards, 3),
    }
    yield ["Item", ">A month", ">USD"]
    for name, (amount, price) in lines.items():
        yield [name, f"{amount:,.0f}", f"{amount * price:.2f}"]
    yield ["Total", "", f"{sum(amount * price for amount, price in lines.values()):.2f}"]
    yield ["  of which the history", "", f"{deployment.history_cost * scale:.2f}"]
    for name, tags_of in {"5 owners in each pool": _five_owners, "the longest tags": _longest_tags}.items():
        yield [f"The history instead, with {name}", "", f"{_history_cost(tags_of):.2f}"]


def _five_owners(rng, pool):
    """A node group, an Auto Scaling group and three clusters' NodePools, among 12 teams and 20 originals."""
    owner = rng.randrange(5)
    own = random.Random(f"{pool} {owner}")
    name = f"{own.choice(['train', 'serve', 'batch', 'render'])}-{own.randrange(5)}"
    if owner < 3:
        nodepool = f"zonal-ri-{name}-{own.randbytes(8).hex()}"
        tags = {"karpenter.sh/nodepool": nodepool, "eks:eks-cluster-name": f"cluster-{owner}"}
    else:
        tags = {"eks:nodegroup-name" if owner == 3 else "aws:autoscaling:groupName": name}
    return tags | {"team": f"team-{own.randrange(12)}"}


def _longest_tags(rng, pool):
    """Each instance has its own, which do not compress."""
    return {"eks:nodegroup-name": rng.randbytes(128).hex(), "team": rng.randbytes(128).hex()}


def _history_cost(tags_of):
    """A month in which each minute costs what one does late in a day, when the day's item is largest.

    Each cluster publishes every minute, as it does while its nodes keep changing.
    """
    deployment, rng = _Metered(), random.Random(0)
    # Sweeps that are hours apart fill the day's rows as 1,440 would.
    given = {"ZONAL_RI_TABLE": "simulated", "ZONAL_RI_OWNER_TAG": "team", "ZONAL_RI_MAX_AGE_SECONDS": "86400"}
    runtime = Runtime.of(read_settings(given), deployment.client, deployment.clock, quiet=True)
    fleet.build(deployment.ec2, 0, in_each_pool=0)
    running = []
    for _ in range(6):
        for instance_id in running:
            deployment.ec2.terminate(instance_id)
        deployment.clock.advance(rng.uniform(3, 4) * 3600)
        launches = [(pool, tags_of(rng, pool)) for pool in fleet.POOLS for _ in range(rng.randint(15, 25))]
        running = [deployment.ec2.launch(*pool, tags=tags) for pool, tags in launches]
        deployment.history_cost = 0
        _publish(deployment.ledger, rng, launches)
        sweep.handle(SCHEDULED, runtime)
    return deployment.history_cost * MONTH


def _publish(ledger, rng, launches):
    clusters = {}
    for (instance_type, zone), tags in launches:
        if nodepool := tags.get("karpenter.sh/nodepool"):
            work = clusters.setdefault(tags["eks:eks-cluster-name"], {})
            key = (PoolKey(zone, instance_type, LINUX, "default").id, nodepool)
            original, nodes, cost = work.get(key, (nodepool.removeprefix("zonal-ri-")[:-17], 0, 0))
            work[key] = Work(original, nodes + 1, round(cost + rng.uniform(0.1, 5), 4))
    for cluster, work in clusters.items():
        ledger.publish_costs_elsewhere(cluster, work)


def _cpu_a_record():
    """Seconds to fetch and read one node's record over HTTP. The stand-in works in other threads."""
    instance_type, zone = fleet.POOLS[0]
    with Sandbox(lambda: datetime.now(UTC)) as aws:
        rng = fleet.build(aws.ec2, 0, in_each_pool=0)
        for _ in range(500):
            fleet.launch(aws.ec2, rng, instance_type, zone)
        ec2 = Ec2(aws.client("ec2"))
        gc.freeze()  # as the handlers do; otherwise collections of the stand-in's heap would be timed too
        samples = []
        for _ in range(9):
            began = time.thread_time()
            listing = ec2.listing([instance_type], [zone])
            samples.append((time.thread_time() - began) / len(listing))
        gc.unfreeze()
    return median(samples)


def _monitoring():
    """How many custom metrics, metrics under alarms and dashboards the synthesized stack has."""
    if not shutil.which("node"):
        raise MissingError("CDK needs Node")
    from harness.templates import of_type, synthesize

    with tempfile.TemporaryDirectory() as folder:
        resources = synthesize(Path(folder))
    alarms = of_type(resources, "CloudWatch::Alarm").values()
    dashboards = of_type(resources, "CloudWatch::Dashboard")
    # An alarm on an expression is billed for each metric in it.
    watched = [metric for alarm in alarms for metric in _metrics_of(alarm)]
    custom = {metric["MetricName"] for metric in watched if metric["Namespace"] == NAMESPACE}
    graphed = re.findall(rf'"{NAMESPACE}","(\w+)"', json.dumps(dashboards).replace("\\", ""))
    return len(custom.union(graphed)), len(watched), len(dashboards)


def _metrics_of(alarm):
    if "Metrics" not in alarm:
        return [alarm]
    return [query["MetricStat"]["Metric"] for query in alarm["Metrics"] if "MetricStat" in query]
