"""`savings` against what `sync --consolidate` then saves, and its time and `explain`'s at 500 nodes."""

import json
import subprocess
import sys
import time
from itertools import product
from multiprocessing import Pool
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import eks_objects, trace
from benchmarks.consolidating import PODS, large_cluster
from harness.day_load import DAY, HOUR
from harness.day_run import Day, nodepools
from harness.policies import Consolidate
from harness.standin import exporting
from harness.trace_load import TRACE, catalog_for, load_of, pods_between, read_trace
from harness.world import DATA

MOMENTS = list(product(["nothing", "sync"], [133, 136, 139, 142, 145, 148], [15]))
_HOURS_TO_SETTLE = 3  # the loop makes 20 moves an hour, and moves no pod twice in one
_FOR_EVER = 10**8


def run():
    yield ["Work", ">Foreseen, USD an hour", ">Then saved", ">Seconds"]
    with Pool() as processes:
        compared = processes.starmap(_foreseen_and_saved, MOMENTS, chunksize=1)
    for (policy, day, hour), figures in zip(MOMENTS, compared, strict=True):
        yield [f"Day {day}, {hour:02}:00, after {policy}", *(f"{each:.2f}" for each in figures)]
    foreseen, saved, _ = map(sum, zip(*compared, strict=True))
    yield ["In all", f"{foreseen:.2f}", f"{saved:.2f}", ""]
    yield from _at_scale()


def _foreseen_and_saved(policy, day, hour):
    """That policy runs until then. After that no pod comes or ends."""
    purchases = trace.purchases_in(trace.MIXED)
    hardware = catalog_for(purchases)
    seconds = hour * HOUR
    pods = pods_between(read_trace(TRACE), day * DAY, day * DAY + seconds, hardware)
    pods = [pod._replace(ends=_FOR_EVER) if pod.ends >= seconds else pod for pod in pods]
    replay = Day(load_of(pods, purchases, seconds + (1 + _HOURS_TO_SETTLE) * HOUR), policy, hardware)
    cluster = replay.cluster
    replay.run(seconds + HOUR)  # so that what Karpenter would save by itself is not counted

    with TemporaryDirectory() as folder:
        out, taken = _timed(["savings", *_files(cluster, exporting.of_the_catalog(cluster), folder)])
    foreseen = sum(part["hourly_saving"] for part in out["parts"] if part["kind"] == "movable")
    before = cluster.bill()
    replay.policy = Consolidate(cluster, nodepools())
    replay.run()
    return foreseen, before - cluster.bill(), taken


def _at_scale():
    cluster = large_cluster(seed=19)
    cluster.reserve(eks_objects.RESERVED, eks_objects.ZONES[0], 20)
    metadata = cluster.store.list("Pod")[-1]["metadata"]
    with TemporaryDirectory() as folder:
        files = [*_files(cluster, [], folder), "-f", DATA / "catalog"]
        out, taken = _timed(["savings", *files])
        yield [f"savings, {PODS:,} pods", f"{out['hourly_saving']:.2f}", "", f"{taken:.1f}"]
        _, taken = _timed(["explain", f"pod/{metadata['namespace']}/{metadata['name']}", *files])
        yield [f"explain pod/..., {PODS:,} pods", "", "", f"{taken:.1f}"]


def _files(cluster, more, folder):
    for number, document in enumerate([*exporting.of_ec2(cluster), *exporting.of_kubectl(cluster), *more]):
        Path(folder, f"{number}.json").write_text(json.dumps(document, default=str), encoding="utf-8")
    return ["-f", folder, "--at", cluster.clock().isoformat()]


def _timed(arguments):
    began = time.monotonic()
    command = [sys.executable, "-m", "zonal_ri", *arguments, "-o", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return json.loads(done.stdout), time.monotonic() - began
