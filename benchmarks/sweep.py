"""A quiet fleet of 100,000, of which 2,000 are in 100 pools. CPU and memory are the client's."""

import os
import subprocess
import sys
from datetime import UTC, datetime

from benchmarks import fleet
from zonal_ri.sandbox.server import Sandbox, client_environment

# Each runs in a process of its own, over HTTP, so that the stand-in's work is not counted.
MEASURE = """
import re, time
began = time.process_time()
available = count()
seconds = time.process_time() - began
print(available, seconds, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
OURS = """
from zonal_ri.handlers import runtime, sweep
runtime.current(None)
def count():
    return sweep.handler({}, None)["available"]
"""
BASELINE = """
import boto3, collections
ec2 = boto3.client("ec2")
def count():
    slots = collections.Counter()
    for ri in ec2.describe_reserved_instances()["ReservedInstances"]:
        slots[ri["InstanceType"], ri["AvailabilityZone"]] += ri["InstanceCount"]
    for page in ec2.get_paginator("describe_instances").paginate(PaginationConfig={"PageSize": 1000}):
        for i in (i for reservation in page["Reservations"] for i in reservation["Instances"]):
            slots[i["InstanceType"], i["Placement"]["AvailabilityZone"]] -= 1
    return (+slots).total()
"""


def run():
    yield ["Counter", ">Slots found free", ">EC2 calls", ">CPU s", ">Times the sweep", ">Peak MB"]
    with Sandbox(lambda: datetime.now(UTC)) as aws:
        fleet.build(aws.ec2, 100_000, in_each_pool=20)
        calls = []
        aws.api.before = lambda action, params: calls.append(action)

        def measure(program):
            calls.clear()
            environment = os.environ | client_environment(aws.url)
            printed = subprocess.check_output([sys.executable, "-c", program + MEASURE], env=environment)
            available, seconds, kilobytes = map(float, printed.splitlines()[-1].split())
            return int(available), len(calls), seconds, round(kilobytes / 1024)

        measure(OURS)  # fills the ledger
        ours = sorted((measure(OURS) for _ in range(3)), key=lambda result: result[2])[1]
        results = {"The sweep, renewing every pool": ours, "List everything and subtract": measure(BASELINE)}
    for name, (available, count, seconds, megabytes) in results.items():
        yield [name, available, count, f"{seconds:.2f}", f"{seconds / ours[2]:.1f}", megabytes]
