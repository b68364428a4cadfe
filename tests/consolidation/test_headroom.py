"""No move sells the room that a CapacityBuffer keeps."""

import pytest

from harness.clusters import container
from harness.objects import TAINT
from tests.karpenter.refilling import Refilling, gpu_node, marked, paid_gpus
from tests.launches.reports import Report, needs_reports

pytestmark = needs_reports


def buffer(replicas=1, ready="True", **spec):
    return {
        "apiVersion": "autoscaling.x-k8s.io/v1beta1",
        "kind": "CapacityBuffer",
        "metadata": {"name": "spare", "namespace": "default"},
        "spec": spec or {"podTemplateRef": {"name": "spare"}},
        "status": {"replicas": replicas, "conditions": [{"type": "ReadyForProvisioning", "status": ready}]},
    }


def template(cpu, **spec):
    return {
        "apiVersion": "v1",
        "kind": "PodTemplate",
        "metadata": {"name": "spare", "namespace": "default"},
        "template": {"spec": {"containers": [container(cpu)], **spec}},
    }


def of_workload(kind, name):
    return buffer(scalableRef={"apiGroup": "apps", "kind": kind, "name": name})


@pytest.mark.parametrize(
    ("given", "nodes_left"),
    [
        ([], 1),
        ([buffer(), template("2")], 2),
        ([buffer(), template("500m")], 1),
        ([buffer(4), template("500m")], 2),
        ([buffer(ready="False"), template("2")], 1),
        ([buffer(0), template("2")], 1),
        ([buffer(), template("2", nodeSelector={"team": "other"})], 1),
        ([buffer()], 2),
        ([of_workload("Deployment", "web")], 2),
    ],
)
def test_nodes_are_merged_only_if_the_buffer_still_fits(given, nodes_left):
    case = Report("nodepool-not-ready")
    case.drop("NodePool", "other")
    for pod in case.all("Pod"):
        pod["spec"]["containers"] = [container("1500m", "1Gi")]
        pod["metadata"]["ownerReferences"][0]["name"] = "web-7d4b9c"
    case += given
    plan = case.plan()
    assert 2 + sum(len(move.launch) - len(move.remove) for move in plan.moves) == nodes_left
    if nodes_left == 2:
        assert "CapacityBuffer default/spare" in plan.left_alone[0].reason


@pytest.mark.parametrize(("replicas", "moving"), [(1, ["b"]), (2, [])])
def test_refill_leaves_the_nodes_that_hold_a_buffer(replicas, moving):
    headroom = [buffer(replicas), template("1", tolerations=[TAINT])]
    cluster = paid_gpus(gpu_node("a"), gpu_node("b"), headroom)
    Refilling(cluster)()
    assert marked(cluster) == moving
