"""The controller's loop, when RBAC refuses it something."""

from contextlib import contextmanager
from datetime import timedelta
from threading import Event, Thread

import pytest

from harness.processes.tools import eventually
from harness.standin.api import Client
from harness.standin.scenes import cluster_with, gpu, syncing
from harness.world import G5, POOL, A
from zonal_ri.errors import KubernetesError
from zonal_ri.karpenter.heartbeat import last_heartbeat
from zonal_ri.kube.lease import SYNC, Lease
from zonal_ri.service import controller as loop
from zonal_ri.service.controller import Controller, Options


class Restricted(Client):
    """`refused` holds each verb and kind that gets a 403. A watch ends at once, so each pass lists."""

    def __init__(self, store, refused):
        super().__init__(store)
        self.refused = refused

    def watch(self, kind, version):
        self._authorize("watch", kind)
        return iter(())

    def get(self, kind, name, namespace=None):
        self._authorize("get", kind)
        return super().get(kind, name, namespace)

    def update(self, manifest):
        self._authorize("update", manifest["kind"])
        return super().update(manifest)

    def _authorize(self, verb, kind):
        if (verb, kind) in self.refused:
            raise KubernetesError(f"cannot {verb} {kind}: forbidden", 403)


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(loop, "_PASS_SECONDS", 0.01)
    monkeypatch.setattr("zonal_ri.kube.lease._RENEW_SECONDS", 0.01)
    made = cluster_with(gpu())
    made.reserve(G5, A, 2)
    return made


@contextmanager
def replica(cluster, refused, dry_run=False):
    api = Restricted(cluster.store, refused)
    options = Options(cluster=cluster.name, overlays=False, wait=timedelta(0), dry_run=dry_run)
    controller = Controller(api, cluster.snapshot, lambda: cluster.catalog, cluster.clock, options)
    stop = Event()
    thread = Thread(target=controller.run, args=[stop])
    thread.start()
    try:
        yield controller
    finally:
        stop.set()
        thread.join()


def standing(controller):
    """Whether it leads, whether it is ready, and the rights that its metric calls missing."""
    samples = {family.name: family.samples for family in controller.collect()}
    missing = [each.labels["right"] for each in samples["zonal_ri_sync_missing_right"] if each.value]
    return bool(samples["zonal_ri_sync_leader"][0].value), controller.health.ready, missing


def caps(cluster):
    return [each["spec"]["limits"]["cpu"] for each in cluster.api.list("NodePool", "zonal-ri/generated")]


@pytest.mark.parametrize("verb", ["get", "update"])
def test_without_the_right_to_the_lease_no_replica_writes_until_it_is_granted(cluster, capsys, verb):
    refused = {(verb, "Lease")}
    log = []

    def both_named_the_right():
        log.append(capsys.readouterr().err)
        return "".join(log).count("get, create and update the Lease kube-system/zonal-ri-sync") == 2

    with replica(cluster, refused) as first, replica(cluster, refused) as second:
        eventually(both_named_the_right)
        assert standing(first) == standing(second) == (False, False, ["lease"])
        assert caps(cluster) == []

        refused.clear()
        eventually(lambda: caps(cluster) == ["8"])
        eventually(lambda: {standing(each)[:2] for each in (first, second)} == {(True, True), (False, True)})


def test_a_leader_that_loses_the_right_to_the_lease_stops_leading(cluster):
    refused = set()
    with replica(cluster, refused) as leader:
        eventually(lambda: standing(leader) == (True, True, []))
        refused.add(("update", "Lease"))
        eventually(lambda: standing(leader) == (False, False, ["lease"]))


def test_a_refused_watch_is_an_error_that_leaves_no_cap_out_of_date(cluster, capsys):
    with replica(cluster, {("watch", "DaemonSet")}) as leader:
        eventually(lambda: standing(leader) == (True, False, ["watch"]) and caps(cluster) == ["8"])
        cluster.reserve(G5, A, 1)
        eventually(lambda: caps(cluster) == ["12"])
    assert "error: this replica lacks the right to list and watch DaemonSet" in capsys.readouterr().err


def test_a_dry_run_still_needs_no_lease(cluster):
    with replica(cluster, {("get", "Lease")}, dry_run=True) as dry_run:
        eventually(lambda: standing(dry_run) == (True, True, []))
    assert caps(cluster) == []


def heartbeat(cluster):
    lease = Lease(cluster.api, SYNC)
    lease.look()
    return last_heartbeat(lease)


def test_each_pass_gives_a_heartbeat_that_names_the_caps_it_could_not_set(cluster):
    refused = set()
    with replica(cluster, refused):
        first = eventually(lambda: heartbeat(cluster).id)
        eventually(lambda: heartbeat(cluster).id != first)
        assert (caps(cluster), heartbeat(cluster).not_set) == (["8"], set())
        refused.add(("update", "NodePool"))
        cluster.reserve(G5, A, 1)
        (name,) = eventually(lambda: heartbeat(cluster).not_set)
        assert cluster.api.get("NodePool", name)["spec"]["limits"]["cpu"] == "8"


def test_a_leader_whose_passes_fail_gives_no_heartbeat(cluster, monkeypatch):
    passes = []

    def failing(*arguments, **options):
        passes.append(cluster.store.versions["Lease"])
        raise KubernetesError("cannot list NodePool", 500)

    monkeypatch.setattr(loop.Syncer, "sync", failing)
    with replica(cluster, set()):
        eventually(lambda: len(set(passes)) > 3)
    assert not heartbeat(cluster).id


def test_a_node_that_has_lost_its_slot_is_a_metric_in_dollars(cluster):
    cluster.deploy("train", 1, 2, "8Gi", gpus=1)
    cluster.run(60, syncing(cluster))
    cluster.cloud.reservations.clear()

    def paid_for():
        (family,) = (each for each in controller.collect() if each.name == "zonal_ri_paid_hourly_cost")
        return [(each.labels, each.value) for each in family.samples]

    with replica(cluster, set()) as controller:
        eventually(paid_for)
        assert paid_for() == [({"pool_id": POOL, "overhang": "false"}, 1.006)]
