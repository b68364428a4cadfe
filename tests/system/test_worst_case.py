"""What it costs on a live cluster when an offered slot is not free after all, and what a slot must not hide.

test_watchdog.py has the case where `sync` is gone. `pytest -rP` shows each bill.
"""

import signal
import subprocess
from contextlib import contextmanager
from datetime import timedelta

import pytest

from harness.objects import GPU, ON_DEMAND, original, types
from harness.processes.tools import environment, stopping
from harness.world import G5, ROOT, A, B
from tests.system.applying import AFTER, apply_command, karpenter_waiting, marked
from tests.system.live import Live, control_plane
from tests.system.live_api import is_deleting, name_of
from tests.system.live_cloud import ZONES
from tests.system.scenes import (
    AT_ONCE,
    G4DN,
    GENERAL,
    RIGHTS,
    fleet,
    offers_slots,
    one_paid_gpu_node,
    report,
    start_sync,
)
from zonal_ri.kube.labels import DO_NOT_DISRUPT, NODEPOOL
from zonal_ri.sandbox.ec2 import YEAR

pytestmark = pytest.mark.system

P5 = "p5.48xlarge"
G4 = "g4dn.xlarge"
WHEN_EMPTY = {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "30s"}


def team(name, *instance_types, disruption=WHEN_EMPTY, **spec):
    allowed = types(*instance_types)
    return original(name, ON_DEMAND, allowed, labels={"team": name}, disruption=disruption, **spec)


def train(live, name, pods=1):
    live.deploy(name, pods, 2, "8Gi", gpus=1, nodeSelector={"team": name})


def caps(live):
    return sorted(int(each["spec"]["limits"]["cpu"]) for each in generated(live))


def generated(live):
    return live.api.list("NodePool", "zonal-ri/generated=true")


def refilling(live):
    live.server.kubectl("apply", "-f", RIGHTS)
    return live.sync("--refill", "--refill-after=2s")


def moves_done(sync):
    return sync.samples("refill_moves")[("done",)]


def called_off(sync):
    return sync.samples("sync_launches_called_off")[()]


def end_every_ri(live, after=timedelta(0)):
    ec2 = live.world.ec2
    end = live.world.clock().replace(microsecond=0) + after
    for ri in list(ec2.ris.at(live.world.clock())):
        dates = {"Start": end - YEAR, "End": end}
        ec2.ris.change(ri["ReservedInstancesId"], **dates, State="active" if after else "retired")
    live.world.sweep()


@contextmanager
def paused(*syncs):
    """So that every launch falls between two passes, however slow the machine is."""
    for sync in syncs:
        sync.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for sync in syncs:
            sync.process.send_signal(signal.SIGCONT)


def outcome(live):
    report(live, "at the end")
    return fleet(live), live.bill(), live.evicted()


# Races. No node boots until the race is settled.


@pytest.mark.parametrize(("slot", "slots"), [(P5, 1), (G5, 4)])
def test_of_two_nodepools_that_race_for_slots_the_losers_are_called_off(live, slot, slots):
    for name in ("blue", "green"):
        live.api.create(team(name, slot, G4))
    live.world.reserve(slots, slot, A)
    sync = start_sync(live, nodepools=2)
    live.kubelets.registering = False
    with paused(sync):
        train(live, "blue", slots)
        train(live, "green", slots)
        live.until(lambda: fleet(live) == {slot: 2 * slots})
    live.until(lambda: fleet(live) == {slot: slots, G4: slots})
    live.kubelets.registering = True
    live.settle(quiet=1)
    assert outcome(live) == ({slot: slots, G4: slots}, slots * G4DN, [])
    assert called_off(sync) == slots


def test_a_lone_job_gets_every_slot_that_two_nodepools_are_offered(live):
    for name in ("blue", "green"):
        live.api.create(team(name, G5, G4))
    live.world.reserve(8, G5, A)
    sync = start_sync(live, nodepools=2)
    assert caps(live) == [32, 32]
    live.kubelets.seconds_to_boot = 4
    train(live, "blue", 8)
    live.settle(quiet=1)
    assert (*outcome(live), called_off(sync)) == ({G5: 8}, 0, [], 0)


@pytest.fixture
def staging(live, tmp_path_factory):
    """A second cluster in the same account."""
    folder = tmp_path_factory.mktemp("staging")
    with control_plane(folder) as plane, Live(plane, live.world, folder, "staging").running() as cluster:
        yield cluster


def test_of_two_clusters_that_race_for_a_slot_only_one_gives_way(live, staging):
    clusters = (live, staging)
    live.world.reserve(1, P5, A)
    for cluster in clusters:
        cluster.api.create(team("blue", P5, G4))
        cluster.kubelets.registering = False
    syncs = [start_sync(cluster) for cluster in clusters]
    with paused(*syncs):
        for cluster in clusters:
            train(cluster, "blue")
        live.until(lambda: fleet(live) == {P5: 2})
    live.until(lambda: fleet(live) == {P5: 1, G4: 1})
    for sync in syncs:
        sync.wait_for_passes(2)
    for cluster in clusters:
        cluster.kubelets.registering = True
        cluster.settle(quiet=1)
    assert (*outcome(live), staging.evicted()) == ({P5: 1, G4: 1}, G4DN, [], [])
    assert sorted(map(called_off, syncs)) == [0, 1]


# The end of an RI


def test_launches_stop_before_ris_end_and_what_is_stranded_is_reported_in_dollars(live):
    large = {"plain": "m5.8xlarge", "idle": "r5.4xlarge", "pinned": "c5.9xlarge"}
    for name, slot in large.items():
        disruption = WHEN_EMPTY if name == "idle" else AT_ONCE
        live.api.create(team(name, slot, "c6a.large", disruption=disruption, taints=[]))
        live.world.reserve(1, slot, A)
    live.api.create(team("late", "m6i.8xlarge", "c6a.large", taints=[]))
    live.world.reserve(1, "m6i.8xlarge", A)
    sync = start_sync(live, nodepools=4)
    for name in large:
        annotations = {DO_NOT_DISRUPT: "true"} if name == "pinned" else None
        live.deploy(name, 3, "250m", "256Mi", annotations=annotations, nodeSelector={"team": name})
    live.settle(quiet=1)
    assert (live.bill(), sync.samples("paid_hourly_cost")) == (0, {})

    end_every_ri(live, after=timedelta(hours=2))
    live.until(lambda: caps(live)[0] == 0)
    assert "could be stranded" in sync.log
    live.deploy("late", 1, "250m", "256Mi", nodeSelector={"team": "late"})
    live.settle(quiet=1)
    assert (live.bill(), live.evicted()) == (0.0765, [])

    end_every_ri(live)
    left = {"c6a.large": 2, "r5.4xlarge": 1, "c5.9xlarge": 1}
    live.until(lambda: fleet(live) == left)
    live.settle(quiet=1)
    report(live, "at the end")
    assert [name.partition("-")[0] for name in live.evicted()] == ["plain"] * 3
    paid = {
        ("false", f"{A}/r5.4xlarge/linux-unix/default"): 1.008,
        ("false", f"{A}/c5.9xlarge/linux-unix/default"): 1.53,
    }
    live.until(lambda: sync.samples("paid_hourly_cost") == paid)
    assert live.bill() == pytest.approx(sum(paid.values()) + 2 * 0.0765)


# An original's limits and budgets


def test_our_nodepools_together_keep_within_the_originals_limit(live):
    live.api.create(team("gpu", G5, G4, limits={GPU: 2}, disruption=AT_ONCE))
    for zone in ZONES:
        live.world.reserve(2, G5, zone)
    sync = start_sync(live, nodepools=3)
    assert caps(live) == [0, 0, 8]
    assert "it can still launch up to that limit itself" in sync.log
    train(live, "gpu", 10)
    live.until(lambda: len(live.pending()) == 6 and len(live.world.running()) >= 4)
    live.settle(quiet=2, pending=True)
    assert outcome(live) == ({G5: 2, G4: 2}, 2 * G4DN, [])

    # The original is full, so those two have nowhere to go.
    end_every_ri(live)
    live.until(lambda: list(sync.samples("paid_hourly_cost").values()) == [2.012])
    live.settle(pending=True)
    assert outcome(live) == ({G5: 2, G4: 2}, 3.064, [])


def test_an_edited_template_drifts_the_nodes_of_three_nodepools_one_at_a_time(live):
    one = {"consolidateAfter": "0s", "budgets": [{"nodes": "1"}]}
    live.api.create(team("gpu", G5, G4, disruption=one))
    live.world.reserve(1, G5, A)
    live.world.reserve(1, G5, B)
    sync = start_sync(live, nodepools=2)
    train(live, "gpu", 3)
    live.settle(quiet=1)
    sync.wait_for_passes(1)
    assert len({node["metadata"]["labels"][NODEPOOL] for node in live.api.list("Node")}) == 3
    at_once = set()

    def is_leaving(node):
        taints = [taint["key"] for taint in node["spec"].get("taints", [])]
        return is_deleting(node) or "karpenter.sh/disrupted" in taints

    def images():
        return [node["metadata"]["labels"].get("image") for node in live.kubelets.seen("Node")]

    live.kubelets.seconds_to_boot = 3
    edit = {"spec": {"template": {"metadata": {"labels": {"image": "new"}}}}}
    with live.threads.repeating(lambda: at_once.add(sum(map(is_leaving, live.kubelets.seen("Node")))), 0.05):
        live.api.patch("NodePool", "gpu", edit)
        live.until(lambda: images() == ["new"] * 3)
    live.settle(quiet=1)
    report(live, "at the end")
    assert (max(at_once), len(live.evicted())) == (1, 3)


# What a free slot must not hide


def test_a_job_on_a_large_paid_node_gets_karpenters_cheaper_replacement(live):
    live.api.create(GENERAL)
    live.deploy("web", 1, 12, "4Gi")
    live.settle(quiet=0.5)
    container = {"name": "c", "image": "none", "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}}}
    spec = {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}
    metadata = {"name": "small", "namespace": "default"}
    live.api.add({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
    live.world.reserve(1, "m5.8xlarge", A)
    sync = refilling(live)
    live.until(lambda: offers_slots(live) and len(live.kubelets.seen("Pod")) == 2 and not live.pending())
    assert live.bill() == 0.612

    live.scale("web", 0)
    live.until(lambda: live.evicted() and caps(live) == [32])
    # A Job waits before it replaces a pod. If the small node is removed meanwhile, the pod takes the slot.
    live.until(lambda: {name_of(pod) for pod in live.api.list("Pod")} - set(live.evicted()))
    live.until(lambda: not live.pending() and fleet(live) in ({"c7a.medium": 1}, {"m5.8xlarge": 1}))
    report(live, "at the end")
    assert live.bill() <= 0.05132
    assert (len(live.evicted()), moves_done(sync)) == (1, 0)


# Refill


def test_new_replicas_are_not_taken_for_a_pod_that_was_just_moved(live):
    one_paid_gpu_node(live)
    live.world.reserve(1, G5, A)
    sync = refilling(live)
    live.until(lambda: moves_done(sync) == 1)
    live.scale("train", 3)
    live.settle(quiet=0.5)
    assert fleet(live) == {G5: 1, G4: 2}

    live.world.reserve(2, G5, A)
    live.until(lambda: moves_done(sync) == 3)
    live.settle(quiet=0.5)
    report(live, "at the end")
    assert (fleet(live), live.bill(), len(live.evicted())) == ({G5: 3}, 0, 3)


def test_refill_undoes_an_apply_that_was_killed_while_it_drained(live):
    with karpenter_waiting(live):
        live.load("stuck", consolidate_after=AFTER)
        command = [*apply_command(live), "--yes"]
        with stopping(subprocess.Popen(command, cwd=ROOT, env=environment())) as process:
            live.until(live.evicted)
            process.kill()
        assert marked(live)
        sync = refilling(live)
        live.until(lambda: not marked(live))
        report(live, "undone")
        live.until(lambda: "took the marks of a move off" in sync.log)
        live.until(lambda: live.bill() == 0)
        live.settle(quiet=1)
    report(live, "at the end")
    assert (live.bill(), live.pending(), marked(live)) == (0, [], [])


@pytest.mark.parametrize(("spare_vcpus", "paid"), [(16, []), (12, [0.192])])
def test_a_regional_ri_takes_a_node_that_it_covers_all_or_most_of(live, spare_vcpus, paid):
    live.api.create(GENERAL)
    live.deploy("web", 1, 10, "8Gi")
    live.settle(quiet=0.5)
    assert fleet(live) == {"c6a.4xlarge": 1}
    live.world.ec2.buy("m5.large", None, spare_vcpus // 2)
    sync = refilling(live)
    live.until(lambda: moves_done(sync) == 1)
    live.until(lambda: caps(live) == [spare_vcpus])
    live.settle()
    assert (fleet(live), len(live.evicted())) == ({"m5.4xlarge": 1}, 1)
    assert list(sync.samples("paid_hourly_cost").values()) == paid
