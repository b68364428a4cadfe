"""What sync saves, and what it loses without refill, on a live cluster.

Each bill was first seen on the real controller. The stand-in must arrive at the same ones, the bad included.
"""

from collections import defaultdict

import pytest

from harness.objects import ON_DEMAND, need, original
from harness.processes.tools import stop
from harness.world import G5, A
from tests.system.live_api import path_of
from tests.system.scenes import AT_ONCE, CATEGORY, GENERAL, burst, fleet, report, start_sync

pytestmark = pytest.mark.system

# Offered types with several GPUs, Karpenter packs a whole burst onto one of them, whatever it costs.
ONE_GPU = need("karpenter.k8s.aws/instance-gpu-count", "In", "1")
GPUS = original("gpu", ON_DEMAND, need(CATEGORY, "In", "g"), ONE_GPU, disruption=AT_ONCE)
G4 = "g4dn.xlarge"
M5 = "m5.2xlarge"


@pytest.fixture(autouse=True)
def _report(live):
    """Shown by `pytest -rP`."""
    yield
    report(live, "at the end")


def train(live, name, replicas):
    live.deploy(name, replicas, 2, "8Gi", gpus=1)
    live.settle(quiet=0.5)


def test_six_gpu_pods_take_four_slots_and_the_slots_stay_idle_when_their_pods_end(live):
    live.api.create(GPUS)
    live.world.reserve(4, G5, A)
    start_sync(live)
    for name in ("stays", "ends", "late"):
        train(live, name, 2)
    report(live, "launched")
    assert (fleet(live), live.bill()) == ({G5: 4, G4: 2}, 1.052)

    live.scale("ends", 0)
    live.until(lambda: fleet(live)[G5] == 2)
    live.settle()
    assert (fleet(live), live.bill(), live.evicted()) == ({G5: 2, G4: 2}, 1.052, [])


@pytest.mark.parametrize(
    ("case", "nodes", "bill"),
    [("without us", {G4: 6}, 3.156), ("sync", {G5: 4, G4: 2}, 1.052), ("no capacity", {G4: 6}, 3.156)],
)
def test_launching_six_gpu_pods_at_once(live, case, nodes, bill):
    live.api.create(GPUS)
    live.world.reserve(4, G5, A)
    if case == "no capacity":
        live.no_capacity(G5, A)
    if case != "without us":
        start_sync(live)
    train(live, "train", 6)
    assert (fleet(live), live.bill(), live.evicted()) == (nodes, bill, [])


def shrink_evenly(live, replicas):
    """Every node loses the same share of its pods. Left alone, a ReplicaSet empties the fullest node."""
    by_node = defaultdict(list)
    for pod in live.api.list("Pod"):
        by_node[pod["spec"]["nodeName"]].append(pod)
    for pods in by_node.values():
        for position, pod in enumerate(pods):
            cost = {"controller.kubernetes.io/pod-deletion-cost": str(-100 * position // len(pods))}
            live.api.send("PATCH", path_of(pod), {"metadata": {"annotations": cost}})
    live.scale("web", replicas)
    live.until(lambda: len(live.kubelets.seen("Pod")) == replicas)


def take_our_budget_away(live, sync):
    stop(sync.process)
    for each in live.api.list("NodePool", "zonal-ri/generated=true"):
        live.api.patch("NodePool", each["metadata"]["name"], {"spec": {"disruption": AT_ONCE}})


def open_budgets(live):
    def sync_has_copied_them():
        budgets = [each["spec"]["disruption"]["budgets"] for each in live.api.list("NodePool")]
        return all({"nodes": "100%"} in each for each in budgets)

    live.api.patch("NodePool", "default", {"spec": {"disruption": AT_ONCE}})
    live.until(sync_has_copied_them)


@pytest.mark.parametrize(
    ("case", "at_50", "at_20", "slots_used"),
    [("without us", 1.224, 0.612, 0), ("no budget", 1.224, 1.224, 0), ("budget", 0, 0, 4)],
)
def test_scaling_down(live, case, at_50, at_20, slots_used):
    # Nothing may be removed until the pods have been scaled down.
    live.api.create(GENERAL)
    live.api.patch("NodePool", "default", {"spec": {"disruption": {"budgets": [{"nodes": "0"}]}}})
    live.world.reserve(4, M5, A)
    sync = None if case == "without us" else start_sync(live)
    burst(live, 100)
    assert fleet(live) == ({"c6a.16xlarge": 1} if case == "without us" else {M5: 4, "c6a.8xlarge": 1})

    with live.without_karpenter():
        shrink_evenly(live, 50)
        if case == "no budget":
            take_our_budget_away(live, sync)
        open_budgets(live)
    live.until(lambda: (live.bill(), fleet(live)[M5]) == (at_50, slots_used))
    live.settle(quiet=0.5)
    report(live, "50 pods")

    with live.without_karpenter():
        live.scale("web", 20)
        live.until(lambda: len(live.kubelets.seen("Pod")) == 20)
    live.until(lambda: live.bill() == at_20)
    live.settle()
    assert live.bill() == at_20


@pytest.mark.parametrize("case", ["without us", "sync"])
def test_a_free_slot_does_not_block_a_cheaper_replacement(live, case):
    live.api.create(GENERAL)
    burst(live, 12)
    assert fleet(live) == {"c6a.2xlarge": 1}
    live.world.reserve(1, "m5.4xlarge", A)
    if case == "sync":
        start_sync(live)

    live.scale("web", 1)
    live.until(lambda: live.bill() == 0.05132)
    live.settle()
    assert (live.bill(), len(live.evicted())) == (0.05132, 1)
