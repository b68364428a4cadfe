"""The clusters of the runs on the real controller, for tests to start from."""

from datetime import timedelta

from harness.objects import ON_DEMAND, OPT_IN, need, node_class, nodepool, original
from harness.standin.memory import MemoryCluster
from zonal_ri.karpenter.survey import NO_REQUESTS
from zonal_ri.karpenter.sync import Syncer

CATEGORY = "karpenter.k8s.aws/instance-category"


def general(name="default", **spec):
    return nodepool(name, ON_DEMAND, need(CATEGORY, "In", "c", "m", "r"), metadata=OPT_IN, **spec)


def gpu(name="gpu", **spec):
    return original(name, ON_DEMAND, need(CATEGORY, "In", "g"), **spec)


def budget(nodes, **rest):
    return {"consolidateAfter": "10s", "budgets": [{"nodes": nodes, **rest}]}


def cluster_with(*manifests, **settings):
    cluster = MemoryCluster(**settings)
    cluster.apply(node_class(), *manifests)
    return cluster


def syncing(cluster, *, overlays=False, overflow=False):
    """Runs the real `Syncer` once, and returns what runs it again."""
    syncer = Syncer(cluster.seen, cluster.clock, timedelta(minutes=1), dry_run=False, overflow=overflow)

    def sync(requests=NO_REQUESTS):
        report = syncer.sync(
            cluster.name, cluster.catalog, cluster.snapshot, overlays=overlays, requests=requests
        )
        assert not report.errors
        return report

    sync()
    return sync
