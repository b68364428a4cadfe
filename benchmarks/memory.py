"""`karpenter sync --refill` in its own process, on pods as EKS writes them, through two plans and a rest."""

import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from benchmarks import eks_objects
from benchmarks.paging_server import paging_server
from benchmarks.sync import cpu_seconds, peak_megabytes
from harness.market import catalog
from harness.processes.replicas import replica
from harness.standin.api import Store
from harness.world import DATA, START, World
from zonal_ri.kube.ours import REFILL
from zonal_ri.sandbox.clock import ManualClock
from zonal_ri.sandbox.server import Sandbox, client_environment

SIZES = os.environ.get("PODS", "15000,150000")
SEED = 17
REST_SECONDS = 20
PASS_SECONDS = 2
LONGEST_WAIT_SECONDS = 1200


def run():
    catalog()  # raises if there is none
    yield [">Pods", ">KB a pod", ">Peak MB", ">CPU s to the first move", ">To the second", ">A pass at rest"]
    for pods in SIZES.split(","):
        yield measure(int(pods))


def measure(pods):
    objects, replicas = eks_objects.build(pods, SEED)
    store = Store(lambda: START)
    for each in objects:
        store.create(each)
    with (
        TemporaryDirectory() as folder,
        paging_server(store, replicas, Path(folder)) as (kubeconfig, lock),
        Sandbox(ManualClock(START)) as aws,
    ):
        world = World(aws)
        for zone in eks_objects.ZONES:
            world.ec2.buy(eks_objects.RESERVED, zone, 10)
        _sweep(world)
        options = ("--refill", "--refill-after=0s", "-f", DATA / "catalog")
        with replica(folder, kubeconfig, *options, **client_environment(aws.url)) as sync:
            first = _cpu_seconds_to_move(1, sync, world)
            with lock:  # this cancels the move, and so another is planned
                for claim in store.list("NodeClaim"):
                    if REFILL in claim["metadata"]["annotations"]:
                        store.patch(
                            "NodeClaim",
                            claim["metadata"]["name"],
                            {"metadata": {"annotations": {REFILL: None}}},
                        )
            second = _cpu_seconds_to_move(2, sync, world)
            _sweep(world)
            time.sleep(REST_SECONDS)
            a_pass = (cpu_seconds(sync.process.pid) - second) / REST_SECONDS * PASS_SECONDS
            megabytes = peak_megabytes(sync.process.pid)
    size = mean(len(json.dumps(eks_objects.pod_of(each), separators=(",", ":"))) for each in replicas[::50])
    return [
        pods,
        f"{size / 1000:.1f}",
        f"{megabytes:.0f}",
        f"{first:.0f}",
        f"{second - first:.0f}",
        f"{a_pass:.2f}",
    ]


def _cpu_seconds_to_move(number, sync, world):
    """Since the process began."""
    for second in range(LONGEST_WAIT_SECONDS):
        if sync.log.count(" started: ") >= number:
            return cpu_seconds(sync.process.pid)
        if sync.process.poll() is not None:
            break
        if second % 30 == 0:
            _sweep(world)
        time.sleep(1)
    raise AssertionError(f"move {number} did not start:\n{sync.log}")


def _sweep(world):
    world.sweep(after=(datetime.now(UTC) - world.clock()).total_seconds())
