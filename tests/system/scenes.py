"""NodePools, workloads and rights that several system tests start from."""

from collections import Counter

from harness.objects import ON_DEMAND, OPT_IN, need, nodepool, original, types
from harness.world import G5, ROOT
from tests.system.live_api import holds

CATEGORY = "karpenter.k8s.aws/instance-category"
MODERN = need("karpenter.k8s.aws/instance-generation", "Gt", "4")
# Karpenter may remove every node at once. Under the default budget it takes one at a time, and luck decides
# whether a paid node's pods move to an RI node before that node goes.
AT_ONCE = {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}
GENERAL = nodepool(
    "default", ON_DEMAND, need(CATEGORY, "In", "c", "m", "r"), MODERN, metadata=OPT_IN, disruption=AT_ONCE
)
RIGHTS = ROOT / "infra/kubernetes/refill/rbac.yaml"
G4DN = 0.526


def burst(live, replicas):
    """Karpenter sees the pods as one batch, however slowly they are created."""

    def unschedulable():
        # Karpenter ignores a pod until kube-scheduler has tried it, which gives the pod its first condition.
        return [pod for pod in live.kubelets.seen("Pod") if pod["status"].get("conditions")]

    with live.without_karpenter():
        live.deploy("web", replicas, "500m", "1Gi")
        live.until(lambda: len(unschedulable()) == replicas)
    live.settle(quiet=0.5)


def events(live):
    found = live.server.get("events", "--field-selector=source=zonal-ri")
    return sorted(event["reason"] for event in found)


def one_paid_gpu_node(live):
    live.api.create(original("gpu", ON_DEMAND, types(G5, "g4dn.xlarge")))
    live.deploy("train", 1, 2, "8Gi", gpus=1)
    live.settle(quiet=0.5)
    assert live.bill() == G4DN


def report(live, when):
    print(f"{when}: ${live.bill()} an hour, {len(live.evicted())} evictions, {dict(fleet(live))}")


def fleet(live):
    return Counter(instance["InstanceType"] for instance in live.world.running())


def offers_slots(live, nodepools=1):
    generated = live.api.list("NodePool", "zonal-ri/generated=true")
    # The stand-in writes no conditions on a NodePool.
    return sum(holds(each, "Ready") or not live.karpenter.is_real for each in generated) >= nodepools


def start_sync(live, *flags, nodepools=1):
    """Returns once Karpenter can launch into the slots."""
    replica = live.sync(*flags)
    live.until(lambda: offers_slots(live, nodepools))
    return replica
