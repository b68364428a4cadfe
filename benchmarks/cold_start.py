"""CPU to import a handler, make its clients and build its parsers: the median of 31 fresh processes."""

import os
import subprocess
import sys
from statistics import median

READY = """
from zonal_ri.handlers import runtime
from zonal_ri.inventory import records
runtime.current(None)
list(records.instances({"Reservations": []}))
"""
PROGRAMS = {
    "boto3 and the same two clients": "import boto3; boto3.client('ec2'); boto3.client('dynamodb')",
    "instance_change": f"import zonal_ri.handlers.instance_change{READY}",
    "sweep": f"""import zonal_ri.handlers.sweep{READY}
list(records.reserved_instances({{"ReservedInstances": []}}))
list(records.modifications({{"ReservedInstancesModifications": []}}))""",
}


def run():
    yield ["Start", ">CPU ms", ">Times boto3"]
    rounds = [[_cpu(program) for program in PROGRAMS.values()] for _ in range(32)][1:]
    medians = [median(times) for times in zip(*rounds, strict=True)]
    for name, seconds in zip(PROGRAMS, medians, strict=True):
        yield [name, round(seconds * 1000), f"{seconds / medians[0]:.2f}"]


def _cpu(program):
    # With bytecode, as the bundle has it.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, "-c", f"{program}\nimport time; print(time.process_time())"]
    return float(subprocess.check_output(command, env=environment))
