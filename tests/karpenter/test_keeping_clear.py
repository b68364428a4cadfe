"""`sync --consolidate` steers new pods away from a few nodes, and no pod waits for that."""

import pytest

from harness.standin.scenes import syncing
from tests.karpenter.consolidating import (
    LARGE,
    PROTECTED,
    SMALL,
    consolidating,
    gpu_cluster,
    marks_in,
    type_under,
)
from tests.karpenter.refilling import Refilling
from zonal_ri.cli import remove
from zonal_ri.kube.labels import INSTANCE_TYPE
from zonal_ri.kube.ours import KEEP_CLEAR
from zonal_ri.service.watchdog import Watchdog


def kept_clear(cluster):
    """Each such node's type, and why."""
    return sorted(
        (node.labels[INSTANCE_TYPE], taint.value)
        for node in cluster.nodes()
        for taint in node.taints
        if taint.key == KEEP_CLEAR
    )


def notebook(cluster, name, seconds=100_000):
    cluster.job(name, 1, 6, "8Gi", gpus=1, seconds=seconds, annotations=PROTECTED)


@pytest.mark.parametrize(("start", "bill"), [(consolidating, 0), (Refilling, 5.672)])
def test_in_a_burst_the_large_pod_gets_the_node_that_was_launched_for_it(start, bill):
    cluster = gpu_cluster((LARGE, 1), (SMALL, 2))
    process = start(cluster)
    cluster.run(10, process)
    notebook(cluster, "first")
    notebook(cluster, "second")
    cluster.job("training", 1, 40, "100Gi", gpus=4, seconds=100_000, annotations=PROTECTED)
    cluster.run(200, process)
    assert (cluster.bill(), cluster.pending(), cluster.evictions, kept_clear(cluster)) == (bill, [], [], [])


def test_the_second_node_that_karpenter_launches_meanwhile_is_called_off_before_it_starts():
    cluster = gpu_cluster((LARGE, 1), (SMALL, 2))
    cluster.kubelets.startup_seconds_of = {LARGE: 90, SMALL: 90}
    process = consolidating(cluster)
    cluster.run(10, process)
    notebook(cluster, "first")
    cluster.job("training", 1, 40, "100Gi", gpus=4, seconds=100_000, annotations=PROTECTED)
    bills = []
    cluster.run(200, lambda: (process(), bills.append(cluster.bill())))
    assert 0 < bills.count(5.672) * cluster.tick <= 30
    assert (len(cluster.nodes()), cluster.bill(), cluster.pending()) == (2, 0, [])


def test_a_large_pod_that_is_alone_needs_no_taint():
    cluster = gpu_cluster((LARGE, 2))
    process = consolidating(cluster)
    cluster.run(10, process)
    cluster.job("training", 2, 40, "100Gi", gpus=4, seconds=100_000)
    cluster.run(100, process)
    assert (cluster.pending(), [each for each in cluster.api.writes if each[1] == "Node"]) == ([], [])


def large_and_small_with_room(start=consolidating):
    cluster = gpu_cluster((LARGE, 1), (SMALL, 1))
    cluster.store.patch("NodePool", "gpu", {"spec": {"disruption": {"consolidateAfter": "10m"}}})
    process = start(cluster)
    for name in ("brief", "serve"):
        cluster.deploy(name, 1, 6, "8Gi", gpus=1)
        cluster.run(70, process)
    cluster.scale("brief", 0)
    cluster.run(15, process)
    return cluster, process


@pytest.mark.parametrize(("start", "lands_on"), [(consolidating, SMALL), (Refilling, LARGE)])
def test_small_work_starts_in_a_small_slot(start, lands_on):
    cluster, process = large_and_small_with_room(start)
    notebook(cluster, "notebook")
    cluster.run(15, process)
    assert (type_under(cluster, "notebook"), kept_clear(cluster)) == ([lands_on], [])


def test_a_pod_that_fits_nowhere_else_does_not_wait():
    cluster, process = large_and_small_with_room()
    assert kept_clear(cluster) == [(LARGE, "for-large-work")]
    cluster.deploy("wide", 1, 20, "8Gi", gpus=1)
    cluster.run(5, process)
    assert type_under(cluster, "wide") == [LARGE]


@pytest.mark.parametrize(("start", "bill"), [(consolidating, 0), (Refilling, 5.672)])
def test_a_node_that_we_want_back_gets_no_new_job_and_goes_once_its_own_have_ended(start, bill):
    cluster = gpu_cluster((LARGE, 1))
    sync = syncing(cluster)
    notebook(cluster, "first", seconds=600)
    cluster.run(60, sync)
    cluster.job("training", 1, 40, "100Gi", gpus=4, seconds=100_000, annotations=PROTECTED)
    cluster.run(60, sync)
    # A small slot comes free, and its node is still running when the next Job comes.
    cluster.reserve(SMALL, "us-east-1a", 1)
    cluster.store.patch("NodePool", "gpu", {"spec": {"disruption": {"consolidateAfter": "2m"}}})
    process = start(cluster)
    cluster.run(10, process)
    cluster.job("filler", 1, 6, "8Gi", gpus=1, seconds=30, nodeSelector={INSTANCE_TYPE: SMALL})
    cluster.run(100, process)
    if start is consolidating:
        assert kept_clear(cluster) == [(LARGE, "wanted-back")]
    notebook(cluster, "second")
    cluster.run(700, process)
    assert (cluster.bill(), cluster.evictions, cluster.pending()) == (bill, [], [])


@pytest.mark.parametrize("ending", ["a clean stop", "the watchdog", "sync without it", "remove"])
def test_no_taint_outlives_us(ending, cli, monkeypatch):
    cluster, process = large_and_small_with_room()
    assert marks_in(cluster)
    if ending == "a clean stop":
        process.loop.hand_over()
    elif ending == "the watchdog":
        cluster.run(100, Watchdog(cluster.api, 90, cluster.stopwatch).look)
    elif ending == "sync without it":
        cluster.run(5, Refilling(cluster))
    else:
        monkeypatch.setattr(remove, "open_cluster", lambda *_: cluster.api)
        assert f"took {KEEP_CLEAR} off Node" in cli("karpenter", "remove", "--wait", "0s").err
    assert marks_in(cluster) == []
