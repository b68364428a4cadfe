"""From the end of a slot's settling time to its move starting, at 500 nodes, with the full catalog."""

import time

from benchmarks import clusters
from harness.clusters import pod
from harness.market import catalog
from harness.objects import OPT_IN
from harness.standin.memory import MemoryCluster
from harness.standin.scenes import syncing
from harness.standin.view import HASH, HASH_VERSION
from zonal_ri.consolidation import Cluster
from zonal_ri.karpenter.moves.loop import MoveLoop
from zonal_ri.karpenter.moves.settings import MoveSettings

NODES = 500
SEED = 10
SETTLING_TIME = MoveSettings.settling_time
STEP_SECONDS = 2  # the longest that `sync` takes to notice


def run():
    yield ["Cluster", ">Nodes", ">Pods", ">CPU s to plan and start", ">With the wait for a step", "Started"]
    for profile in clusters.PROFILES:
        yield measure(profile)


def _fillers(objects):
    """A pod for each node's spare CPU. Karpenter itself removes a node whose pods fit on the others."""
    parsed = Cluster.parse(objects)
    for name, node in parsed.nodes.items():
        spare = node.status.allocatable["cpu"] - sum(each.requests["cpu"] for each in parsed.pods_on[name])
        yield pod(
            f"filler-{name}", name, f"{spare}m", "0", app="filler", tolerations=[{"operator": "Exists"}]
        )


def measure(profile):
    objects, _ = clusters.build(profile, NODES, SEED)
    for nodepool in (each for each in objects if each["kind"] == "NodePool"):
        nodepool["metadata"] |= OPT_IN
    objects += list(_fillers(objects))
    cluster = MemoryCluster(catalog())
    cluster.apply(*objects)
    for zone in clusters.ZONES:
        cluster.reserve("m6a.4xlarge", zone, 10)
    sync = syncing(cluster)
    for nodepool in cluster.store.list("NodePool"):  # Karpenter is not run, or it would consolidate
        hashes = {HASH: cluster.karpenter.hash_of(nodepool), HASH_VERSION: "v3"}
        cluster.store.patch("NodePool", nodepool["metadata"]["name"], {"metadata": {"annotations": hashes}})
    loop = MoveLoop(cluster.seen, cluster.clock, MoveSettings(settling_time=SETTLING_TIME))
    loop.step(cluster.catalog, cluster.snapshot())
    cluster.clock.advance(SETTLING_TIME.total_seconds())
    sync()

    began = time.process_time()
    loop.step(cluster.catalog, cluster.snapshot())
    seconds = time.process_time() - began
    started = loop.record.announcer.counts["started"]
    pods = len(cluster.store.list("Pod"))
    return [profile, NODES, pods, f"{seconds:.1f}", f"{seconds + STEP_SECONDS:.1f}", started]
