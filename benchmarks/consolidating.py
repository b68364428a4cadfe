"""From a saving appearing to `sync --consolidate` starting its move, at 500 nodes and 15,000 pods."""

import os
import time
from concurrent.futures import ThreadPoolExecutor, wait

from benchmarks import eks_objects
from harness.market import catalog
from harness.standin.memory import MemoryCluster
from harness.standin.scenes import syncing
from zonal_ri.karpenter.moves.loop import MoveLoop
from zonal_ri.karpenter.moves.settings import MoveSettings

PODS = 15_000
SEEDS = (17, 18)
STEP_SECONDS = 2  # the longest that `sync` takes to notice
REST_SECONDS = 10  # the least time from one plan's start to the next
NO_SAVING_IS_ENOUGH = 1000


def run():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        yield [
            ">Seed",
            ">Nodes",
            ">A plan that finds nothing, s",
            ">To plan and start",
            ">At worst",
            ">A cap meanwhile",
        ]
        yield from map(measure, SEEDS)
    finally:
        os.sched_setaffinity(0, cores)


def large_cluster(seed):
    objects, replicas = eks_objects.build(PODS, seed)
    cluster = MemoryCluster(catalog())
    pods = ({"apiVersion": "v1", "kind": "Pod"} | eks_objects.pod_of(replica) for replica in replicas)
    for each in [*objects, *pods]:
        cluster.store.create(each)
    return cluster


def measure(seed):
    """At worst, the saving appears just after a plan that finds nothing has begun."""
    cluster = large_cluster(seed)
    cluster.reserve(eks_objects.RESERVED, eks_objects.ZONES[0], 1)
    cluster.cloud.launch(eks_objects.RESERVED, eks_objects.ZONES[0], "on-demand", {})
    sync = syncing(cluster)
    cluster.seen.cluster()  # the watches have it already

    fruitless, caps = _timed_step(cluster, sync, min_saving=NO_SAVING_IS_ENOUGH)
    assert not cluster.api.list("Event")
    _end_most_pods_of_some_nodes(cluster)
    to_start, more_caps = _timed_step(cluster, sync)
    assert [event["reason"] for event in cluster.api.list("Event")] == ["RefillStarted"]
    at_worst = max(fruitless + STEP_SECONDS, REST_SECONDS) + to_start
    nodes = len(cluster.store.list("Node"))
    return [seed, nodes, *(f"{each:.1f}" for each in (fruitless, to_start, at_worst, max(caps + more_caps)))]


def _end_most_pods_of_some_nodes(cluster):
    """Several, since one may hold a pod that cannot be moved."""
    nodes = {node["metadata"]["name"] for node in cluster.store.list("Node")[-3:]}
    pods = [pod for pod in cluster.store.list("Pod") if pod["spec"]["nodeName"] in nodes]
    for number, pod in enumerate(pods):
        if number % 5:
            cluster.store.remove(pod)


def _timed_step(cluster, sync, **settings):
    """Its seconds, and those of each pass of sync that sets a cap beside it."""
    loop = MoveLoop(
        cluster.seen, cluster.clock, MoveSettings(consolidates=True, cluster=cluster.name, **settings)
    )
    snapshot = cluster.snapshot()
    passes = []
    ended = []
    began = time.monotonic()
    with ThreadPoolExecutor(1) as thread:
        step = thread.submit(loop.step, cluster.catalog, snapshot)
        step.add_done_callback(lambda _: ended.append(time.monotonic()))
        while not wait([step], STEP_SECONDS).done:
            cluster.reserve(eks_objects.RESERVED, eks_objects.ZONES[1], 1)
            pass_began = time.monotonic()
            sync()
            passes.append(time.monotonic() - pass_began)
        step.result()
    cluster.cloud.reservations[1:] = []
    sync()
    return ended[0] - began, passes or [0]
