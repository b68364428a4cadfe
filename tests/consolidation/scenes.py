"""Small clusters for the planner, and a summary of its plan."""

from datetime import timedelta

from harness.clusters import REQUIRED, container, node, pod
from harness.objects import nodepool, types
from harness.world import START
from zonal_ri.accounting.times import iso

C5A, M6A = "c5a.xlarge", "m6a.xlarge"
HANDS_OFF = {"karpenter.sh/do-not-disrupt": "true"}
CLAIM = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
ARM = "m6g.large"
EFA = {"vpc.amazonaws.com/efa": 1}


def default(*requirements, budgets=({"nodes": "100%"},), policy=None, **spec):
    return nodepool(
        "default",
        types(C5A, M6A),
        *requirements,
        disruption={"budgets": list(budgets), **(policy or {})},
        **spec,
    )


def mergeable(a=None, b=None, node_b=None):
    """Two nodes that one m6a.xlarge could replace, and a full one between them."""
    return [
        node("A", C5A),
        node("X", C5A),
        node("B", C5A, **node_b or {}),
        pod("a", "A", "1500m", "5900Mi", **a or {}),
        pod("x", "X", "3800m", "6000Mi", app="x"),
        pod("b", "B", "1500m", "5900Mi", **b or {}),
    ]


def summary(plan):
    return [
        (m["remove"], [new["instance_type"] for new in m["launch"]], m["hourly_saving"])
        for m in plan["moves"]
    ]


def port(number):
    return {"containers": [container("1500m", "5900Mi", ports=[{"containerPort": 80, "hostPort": number}])]}


def started(minutes_ago):
    return {
        "annotations": {"karpenter.sh/do-not-disrupt": "30m"},
        "status": {"startTime": iso(START - timedelta(minutes=minutes_ago))},
    }


def requiring(*expressions):
    return {
        "affinity": {
            "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": list(expressions)}]}}
        }
    }
