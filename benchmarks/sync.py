"""From a change in the ledger to the new cap on a real kube-apiserver, 20 times, with the full catalog."""

import random
import sys
import time
from pathlib import Path
from statistics import median
from subprocess import DEVNULL
from tempfile import TemporaryDirectory

from benchmarks.market import MissingError, catalog
from tests.objects import original
from tests.system.kubernetes import api_server
from tests.system.tools import TOOLS, eventually, free_port, serving
from tests.world import DATA, G5, START, A, World
from zonal_ri.karpenter.kube import Kube
from zonal_ri.sandbox.clock import ManualClock
from zonal_ri.sandbox.server import Sandbox, client_environment


def run():
    if not (catalog() and TOOLS.is_dir()):
        raise MissingError("it needs the servers that .ci/tools installs")
    yield [">Median s", ">Longest s"]
    with (
        TemporaryDirectory() as folder,
        api_server(Path(folder), log=DEVNULL) as server,
        Sandbox(ManualClock(START)) as aws,
    ):
        world, kube, port, delays = World(aws), Kube(server.admin), free_port(), []
        server.apply(original())
        world.reserve(20)
        command = ("karpenter", "sync", "--cluster=prod", f"--port={port}", "-f", DATA / "catalog")
        with serving(
            port,
            sys.executable,
            "-m",
            "zonal_ri",
            *command,
            log=DEVNULL,
            KUBECONFIG=server.ours,
            **client_environment(aws.url),
        ):
            for free in reversed(range(20)):
                time.sleep(random.Random(free).uniform(0, 2))
                world.ec2.launch(G5, A)
                world.deliver()
                began, cap = time.perf_counter(), [str(free * 4)]
                eventually(
                    lambda cap=cap: (
                        [p["spec"]["limits"]["cpu"] for p in kube.list("NodePool", "zonal-ri/generated")]
                        == cap
                    )
                )
                delays.append(time.perf_counter() - began)
    yield [f"{median(delays):.1f}", f"{max(delays):.1f}"]
