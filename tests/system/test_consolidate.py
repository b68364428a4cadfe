"""`sync --consolidate` under its own RBAC, with the real scheduler. With -rP, each test prints its bills."""

import time

import pytest

from harness.day_load import HOUR, Purchase
from harness.objects import GPU, ON_DEMAND, OPT_IN, need, nodepool, original
from harness.trace_load import TRACE, catalog_for, pods_between, read_trace
from harness.world import ROOT, A, B
from tests.system.applying import marked
from tests.system.live_api import name_of, path
from tests.system.scenes import RIGHTS, events, fleet, report, start_sync
from zonal_ri.kube.labels import DO_NOT_DISRUPT

pytestmark = pytest.mark.system

CONSOLIDATE = ("--consolidate", "--refill-after=2s")
FAMILY = "karpenter.k8s.aws/instance-family"
ONE_AT_A_TIME = {"consolidateAfter": "2s", "budgets": [{"nodes": "1"}]}


@pytest.fixture(autouse=True)
def rights(live):
    live.server.kubectl("apply", "-f", RIGHTS, "-f", ROOT / "infra/kubernetes/consolidate/rbac.yaml")


def general(live, disruption=ONE_AT_A_TIME):
    families = need(FAMILY, "In", "c6a", "m5", "m6a")
    live.api.create(nodepool("default", ON_DEMAND, families, metadata=OPT_IN, disruption=disruption))


def deploy_in_turn(live, *workloads):
    for workload in workloads:
        live.deploy(*workload)
        live.settle(quiet=0.5)


def half_empty_slots(live):
    general(live)
    live.world.reserve(2, "m5.2xlarge", A)
    with start_sync(live):
        deploy_in_turn(live, ("a", 2, "3500m"), ("b", 2, "3500m"), ("whole", 1, 7))
        live.scale("a", 1)
        live.scale("b", 1)
        live.settle(quiet=0.5)


def cheap_work_in_a_slot(live):
    general(live)
    live.world.reserve(1, "m5.2xlarge", A)
    with start_sync(live):
        deploy_in_turn(live, ("cheap", 1, "1500m"), ("dear", 1, 7, "20Gi"))


def two_for_one(live):
    general(live)
    with live.without_karpenter():
        live.deploy("busy", 1, 7)
        live.deploy("small", 1, "1500m")
        live.until(lambda: sum(bool(each["status"].get("conditions")) for each in live.api.list("Pod")) == 2)
    live.settle(quiet=0.5)


def consolidated(live, bill):
    replica = live.sync(*CONSOLIDATE)
    live.until(lambda: live.bill() == bill and not marked(live))
    live.settle()
    assert (live.bill(), live.pending(), marked(live)) == (bill, [], [])
    assert "RBAC" not in replica.log
    return replica


@pytest.mark.parametrize(
    ("scene", "before", "after"),
    [(half_empty_slots, 0.306, 0), (cheap_work_in_a_slot, 0.3456, 0.0765), (two_for_one, 0.612, 0.3825)],
)
def test_it_makes_the_moves_that_karpenter_and_refill_cannot(live, scene, before, after):
    scene(live)
    report(live, "before")
    assert live.bill() == before
    consolidated(live, after)
    report(live, "after")
    assert (len(live.evicted()), events(live)) == (2, ["RefillDone", "RefillStarted"])


@pytest.mark.parametrize("once", ["it has launched", "it has evicted"])
def test_a_killed_leaders_swap_is_put_right_by_the_next(live, once):
    cheap_work_in_a_slot(live)
    live.kubelets.seconds_to_boot = 3
    first = live.sync(*CONSOLIDATE)
    if once == "it has launched":
        live.until(lambda: len(live.kubelets.seen("NodeClaim")) == 3)
    else:
        live.until(live.evicted)
    first.process.kill()
    assert marked(live)
    consolidated(live, 0.0765)
    assert sorted(name.partition("-")[0] for name in live.evicted()) == ["cheap", "dear"]


def test_a_clean_stop_undoes_a_swap(live):
    cheap_work_in_a_slot(live)
    live.kubelets.registering = False
    with live.sync(*CONSOLIDATE):
        live.until(lambda: len(live.kubelets.seen("NodeClaim")) == 3)
    live.until(lambda: live.bill() == 0.3456 and not marked(live))
    assert (live.evicted(), events(live)) == ([], ["RefillCancelled", "RefillStarted"])


# Half an hour of the trace, in which a protected 8-GPU job arrives while small pods hold both large slots.
_ARRIVES = 11_234_436
_BEFORE, _AFTER = 300, 1500
_MOVES_FROM = 420
_TIMES_AS_FAST = 20
_RIS = [
    Purchase("g5.48xlarge", A, 2),
    Purchase("g5.4xlarge", A, 8),
    Purchase("g5.12xlarge", B, 2),
    Purchase("g5.2xlarge", B, 4),
]


def start(live, pod):
    requests = (f"{pod.millicores}m", f"{pod.memory_mib}Mi")
    if pod.latency_sensitive:
        live.deploy(pod.name, 1, *requests, gpus=pod.gpus)
        return
    resources = {"requests": dict(zip(("cpu", "memory"), requests, strict=True)), "limits": {GPU: pod.gpus}}
    spec = {
        "containers": [{"name": "c", "image": "none", "resources": resources}],
        "tolerations": [{"key": GPU, "operator": "Exists"}],
        "restartPolicy": "Never",
    }
    template = {"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}, "spec": spec}
    metadata = {"name": pod.name, "namespace": "default"}
    live.api.add(
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": template}}
    )


def end(live, pod):
    kind, change = ("Deployment", {"replicas": 0}) if pod.latency_sensitive else ("Job", {"suspend": True})
    live.api.send("PATCH", path(kind, "default", pod.name), {"spec": change})


@pytest.mark.skipif(not TRACE.is_file(), reason="the public test data is not in ../shared/data")
def test_a_stretch_of_the_trace_gets_a_large_slot_back_for_a_large_job(live):
    begin = _ARRIVES - _BEFORE
    pods = pods_between(read_trace(TRACE), begin, _ARRIVES + _AFTER, catalog_for(_RIS))
    pods = [pod for pod in pods if pod.gpus]
    disruption = {"consolidateAfter": "3s", "budgets": [{"nodes": "10%"}]}
    live.api.create(original("gpu", ON_DEMAND, need(FAMILY, "In", "g5"), disruption=disruption))
    for each in _RIS:
        live.world.reserve(each.slots, each.instance_type, each.zone)

    changes = [(pod.starts, start, pod) for pod in pods if pod.starts]
    changes += [(pod.ends, end, pod) for pod in pods if pod.ends < _BEFORE + _AFTER]
    changes.sort(key=lambda each: each[0])
    bills = []

    def replay(since, until):
        began = time.monotonic()
        while (now := since + (time.monotonic() - began) * _TIMES_AS_FAST) < until:
            while changes and changes[0][0] <= now:
                _, change, pod = changes.pop(0)
                change(live, pod)
            bills.append(live.bill())
            time.sleep(0.25)

    # The hour for which a moved pod stays put is not sped up, so nothing is moved until the job has come.
    with start_sync(live, nodepools=len(_RIS)):
        for latency_sensitive in (False, True):  # Jobs that come one by one mostly take small slots
            with live.without_karpenter():
                wave = [pod for pod in pods if not pod.starts and pod.latency_sensitive == latency_sensitive]
                for pod in wave:
                    start(live, pod)
                time.sleep(2)
            live.settle(quiet=2)
        report(live, "at the start")
        replay(0, _MOVES_FROM)
        live.until(lambda: fleet(live)["g5.48xlarge"] > 2)  # the job is on a paid node, beside the two slots
        before_the_moves = live.bill()
    live.sync(*CONSOLIDATE)
    replay(_MOVES_FROM, _BEFORE + _AFTER)
    live.until(lambda: fleet(live)["g5.48xlarge"] <= 2 and not live.pending() and not marked(live), 240)
    live.settle(quiet=12)  # longer than the rest between two plans
    report(live, "at the end")
    dollars = sum(bills) / len(bills) * (_BEFORE + _AFTER) / HOUR
    print(f"the stretch: ${dollars:.2f}, and at most ${max(bills)} an hour")

    jobs = tuple(f"{pod.name}-" for pod in pods if not pod.latency_sensitive)
    assert [name_of(pod) for pod in live.kubelets.evicted.values() if name_of(pod).startswith(jobs)] == []
    assert fleet(live)["g5.48xlarge"] == 2
    assert live.bill() < before_the_moves
    assert "RefillDone" in events(live)
