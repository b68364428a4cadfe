"""The last release's handlers and client, in a process of their own."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

from tests.released import released_tree
from zonal_ri.accounting.times import iso

# Evaluates one expression a line, with the released handlers and client, at the test's time.
RELEASED = """
import json, os, sys
from datetime import datetime, timedelta
import boto3, zonal_ri
from zonal_ri.handlers import instance_change, sweep
from zonal_ri.handlers.runtime import Runtime
from zonal_ri.settings import read_settings

runtime = Runtime.of(read_settings(os.environ), boto3.client, lambda: now, quiet=True)
ledger = zonal_ri.Ledger(os.environ["ZONAL_RI_TABLE"], client=boto3.client("dynamodb"), clock=lambda: now)
for line in sys.stdin:
    time, expression = json.loads(line)
    now = datetime.fromisoformat(time)
    print(json.dumps(eval(expression)), flush=True)
"""
AVAILABLE = "{pool.pool_id: pool.available for pool in ledger.offerings()}"


@contextmanager
def released(account):
    source = released_tree() / "functions"
    environment = os.environ | {"PYTHONPATH": str(source), "ZONAL_RI_TABLE": account.table}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", RELEASED], env=environment, **pipes) as process:

        def run(expression):
            print(json.dumps([iso(account.clock()), expression]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        assert run("zonal_ri.__file__").startswith(str(source))
        yield run
