"""`karpenter sync` on a real kube-apiserver, with the full catalog, 100 pools and 460 generated NodePools."""

import json
import os
import random
import time
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from statistics import median
from subprocess import DEVNULL
from tempfile import TemporaryDirectory

from botocore import xform_name
from botocore.exceptions import ClientError
from werkzeug import Request, Response

from harness.market import MissingError, catalog
from harness.memory_aws.dynamodb import MemoryTable
from harness.objects import need, original
from harness.processes.kubernetes import api_server
from harness.processes.replicas import replica
from harness.processes.tools import TOOLS, eventually
from harness.world import DATA, START, World
from zonal_ri.kube.client import Kube
from zonal_ri.kube.labels import ZONE
from zonal_ri.sandbox.clock import ManualClock
from zonal_ri.sandbox.ec2 import ZONE_IDS
from zonal_ri.sandbox.server import Sandbox, client_environment

FAMILIES = ("c6i", "c6a", "m5", "m6a", "r5")
TYPES = [f"{family}.{size}" for family in FAMILIES for size in ("xlarge", "2xlarge", "4xlarge", "8xlarge")]
ZONES = list(ZONE_IDS)[:5]
NODEPOOLS = 460
CHANGES = 20
REST_SECONDS = 60
SCRAPE_SECONDS = 30


def run():
    if not (catalog() and TOOLS.is_dir()):
        raise MissingError("it needs the servers that .ci/tools installs")
    yield [">Millicores", ">MB", ">LISTs at rest", ">Median s to a cap", ">Longest s", ">SIGTERM s"]
    with (
        TemporaryDirectory() as folder,
        api_server(Path(folder), log=DEVNULL) as server,
        Sandbox(ManualClock(START)) as aws,
    ):
        world = World(aws)
        aws._moto = _with_a_fast_table(aws._moto)
        kube = Kube(server.admin)
        # Four originals can use all 100 pools, and the fifth the 60 in three zones.
        server.apply(*(original(name) for name in "abcd"), original("e", need(ZONE, "In", *ZONES[:3])))
        for instance_type, zone in product(TYPES, ZONES):
            world.ec2.buy(instance_type, zone, CHANGES)
        world.sweep()
        with replica(folder, server.ours, "-f", DATA / "catalog", **client_environment(aws.url)) as sync:
            eventually(lambda: len(kube.list("NodePool", "zonal-ri/generated")) == NODEPOOLS)
            sync.wait_for_passes(2)
            lists = server.requests("LIST")
            millicores = _millicores_at_rest(sync)
            lists = server.requests("LIST") - lists
            delays = list(_delays(world, kube))
            megabytes = peak_megabytes(sync.process.pid)
            stop_seconds = _stop_while_retiring(sync, server)
    figures = (millicores, megabytes, lists)
    yield [*(f"{n:.0f}" for n in figures), *(f"{n:.1f}" for n in (median(delays), max(delays), stop_seconds))]


def _with_a_fast_table(moto):
    """moto takes most of a second to list 100 pools, and that would be counted as our delay."""
    table = MemoryTable(lambda: datetime.now(UTC))

    def serve(environ, start_response):
        service, _, action = environ.get("HTTP_X_AMZ_TARGET", "").partition(".")
        if not service.startswith("DynamoDB"):
            return moto(environ, start_response)
        try:
            response = Response(json.dumps(table.call(xform_name(action), json.loads(Request(environ).data))))
        except ClientError as error:
            refusal = error.response | {"__type": error.response["Error"]["Code"]}
            response = Response(json.dumps(refusal), 400)
        return response(environ, start_response)

    return serve


def _millicores_at_rest(sync):
    before = cpu_seconds(sync.process.pid)
    for _ in range(REST_SECONDS // SCRAPE_SECONDS):
        sync.status("/metrics")
        time.sleep(SCRAPE_SECONDS)
    return (cpu_seconds(sync.process.pid) - before) / REST_SECONDS * 1000


def _delays(world, kube):
    """From a launch being counted, at a random moment, to the last of the pool's five new caps."""
    pool_id = f"{ZONES[0]}/{TYPES[0]}/linux-unix/default"
    nodepools = kube.list("NodePool", "zonal-ri/generated")
    name = max(p["metadata"]["name"] for p in nodepools if pool_id in p["metadata"]["annotations"].values())
    world.sweep(after=(datetime.now(UTC) - world.clock()).total_seconds())
    for free in reversed(range(CHANGES)):
        time.sleep(random.Random(free).uniform(0, 2))
        world.ec2.launch(TYPES[0], ZONES[0])
        world.deliver()
        began = time.perf_counter()
        eventually(lambda free=free: kube.get("NodePool", name)["spec"]["limits"]["cpu"] == str(free * 4))
        yield time.perf_counter() - began


def _stop_while_retiring(sync, server):
    writes = server.requests("PUT")
    server.kubectl("label", "nodepools", *"abcde", "zonal-ri/enabled-")
    eventually(lambda: server.requests("PUT") > writes)
    began = time.perf_counter()
    sync.process.terminate()
    sync.process.wait()
    return time.perf_counter() - began


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system = fields[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pid):
    (line,) = (line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if "VmHWM" in line)
    return int(line.split()[1]) * 1024 / 1e6
