"""NodePools and outsiders that want the same slots."""

from datetime import timedelta

from harness.objects import ON_DEMAND, original, types
from harness.standin.cloud import Instance
from harness.world import A
from zonal_ri.karpenter.sync import Syncer

P5 = "p5.48xlarge"
WHEN_EMPTY = {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "30s"}


def team(name, *instance_types):
    allowed = types(*instance_types or (P5, "g4dn.xlarge"))
    return original(name, ON_DEMAND, allowed, labels={"team": name}, disruption=WHEN_EMPTY)


def train(cluster, name, pods=1):
    cluster.deploy(name, pods, 2, "8Gi", gpus=1, nodeSelector={"team": name})


def outsider(cluster, instance_type):
    cluster.cloud.instances["i-outsider"] = Instance(instance_type, A, "on-demand", {})


def caps(cluster):
    generated = [
        each for each in cluster.api.list("NodePool") if each["metadata"]["name"].startswith("zonal-ri-")
    ]
    return sorted(int(each["spec"]["limits"]["cpu"]) for each in generated)


def one_pass(cluster):
    syncer = Syncer(cluster.seen, cluster.clock, timedelta(minutes=1), dry_run=False)
    report = syncer.sync(cluster.name, cluster.catalog, cluster.snapshot, overlays=False)
    return syncer.survey, "\n".join(report.notes)


def edit_the_template(cluster):
    cluster.api.patch("NodePool", "gpu", {"spec": {"template": {"metadata": {"labels": {"image": "new"}}}}})
