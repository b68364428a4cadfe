"""Open caps lapse when sync is gone, and nothing is evicted or left Pending by that."""

import json
import subprocess
import sys
from datetime import timedelta
from threading import Event

import pytest

from harness.objects import ON_DEMAND, catalog, original, types
from harness.standin.api import Client
from harness.standin.scenes import budget, cluster_with, gpu
from harness.world import G5, A, B
from zonal_ri.accounting.offerings import UNREAD
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.errors import KubernetesError
from zonal_ri.inputs.documents import exports
from zonal_ri.karpenter.heartbeat import beat
from zonal_ri.karpenter.protection import NO_CONSOLIDATION, SHARED_BUDGETS
from zonal_ri.karpenter.sync import Syncer
from zonal_ri.kube.labels import HASH, NODEPOOL
from zonal_ri.kube.lease import NAMESPACE, SYNC, Lease
from zonal_ri.kube.ours import GENERATED, REFILL
from zonal_ri.kube.state import ClusterState
from zonal_ri.service.watchdog import Watchdog

P5 = "p5.48xlarge"
G4DN = 0.526
NO_DRIFT = {"nodes": "0", "reasons": ["Drifted"]}


class Leader:
    """sync's pass and its Lease, in one thread. test_controller.py shows that the real loop beats so."""

    def __init__(self, cluster, api=None):
        self.cluster = cluster
        self.syncer = Syncer(
            ClusterState(api or cluster.api), cluster.clock, timedelta(minutes=1), dry_run=False
        )
        self.lease = Lease(cluster.api, SYNC, cluster.stopwatch)

    def __call__(self):
        cluster = self.cluster
        self.lease.contend()
        if self.lease.held:
            report = self.syncer.sync(cluster.name, cluster.catalog, cluster.snapshot, overlays=False)
            beat(self.lease, report.not_set)


class Refusing(Client):
    def __init__(self, store):
        super().__init__(store)
        self.refused = set()  # names

    def update(self, manifest):
        self._admit(manifest["metadata"]["name"])
        return super().update(manifest)

    def patch(self, kind, name, changes):
        self._admit(name)
        return super().patch(kind, name, changes)

    def _admit(self, name):
        if name in self.refused:
            raise KubernetesError(f"a webhook denied {name}", 400)


def watching(cluster, api=None):
    return Watchdog(api or cluster.api, 90, cluster.stopwatch)


def together(*steps):
    return lambda: [step() for step in steps]


def generated(cluster):
    return sorted(cluster.api.list("NodePool", GENERATED), key=lambda each: each["metadata"]["name"])


def caps(cluster):
    return [int(each["spec"]["limits"]["cpu"]) for each in generated(cluster)]


def budgets(cluster):
    return generated(cluster)[0]["spec"]["disruption"]["budgets"]


def synced(slots=3, pods=0, zones=(A,)):
    """A cluster whose sync has just stopped, and its watchdog."""
    cluster = cluster_with(gpu(disruption=budget("100%")), startup_seconds=10)
    for zone in zones:
        cluster.reserve(G5, zone, slots)
    leader = Leader(cluster)
    leader()
    watchdog = watching(cluster)
    cluster.deploy("serve", pods, 2, "8Gi", gpus=1)
    cluster.run(60, together(leader, watchdog.look))
    return cluster, watchdog


@pytest.mark.parametrize(("watched", "bill"), [(True, G4DN), (False, 55.04)])
def test_a_slot_that_is_taken_while_sync_is_gone_is_not_launched_into(watched, bill):
    prices = Catalog.from_exports(exports.of(catalog({P5: 55.04, "g4dn.xlarge": G4DN})))
    spec = {"disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "10s"}}
    cluster = cluster_with(original("gpu", ON_DEMAND, types(P5, "g4dn.xlarge"), **spec), catalog=prices)
    cluster.reserve(P5, A, 1)
    look = watching(cluster).look if watched else lambda: None
    cluster.run(20, together(Leader(cluster), look))
    assert caps(cluster) == [192]

    cluster.run(95, look)
    outsider = cluster.cloud.launch(P5, A, "on-demand", {})
    cluster.deploy("serve", 1, 2, "8Gi", gpus=1)
    cluster.run(90, look)
    assert (cluster.bill(), cluster.pending(), cluster.evictions) == (bill, [], [])

    cluster.cloud.terminate(outsider)
    cluster.run(200, together(Leader(cluster), look))
    assert caps(cluster) == [192]


def test_while_sync_beats_nothing_is_written_or_listed():
    cluster, _ = synced()
    api = Client(cluster.store)
    api.list = api.pages = None
    cluster.run(400, together(Leader(cluster), watching(cluster, api).look))
    assert (caps(cluster), api.writes) == ([12], [])


def test_caps_fall_to_the_nodes_and_follow_them_down_without_an_eviction():
    cluster, watchdog = synced(pods=2)
    cluster.run(85, watchdog.look)
    assert caps(cluster) == [12]
    cluster.run(5, watchdog.look)
    assert caps(cluster) == [8]

    writes = len(cluster.api.writes)
    cluster.run(300, watchdog.look)
    assert (cluster.bill(), cluster.evictions, len(cluster.api.writes)) == (0, [], writes)

    cluster.scale("serve", 1)
    cluster.run(90, watchdog.look)
    assert caps(cluster) == [4]
    cluster.scale("serve", 2)
    cluster.run(90, watchdog.look)
    assert (caps(cluster), cluster.bill(), cluster.pending()) == ([4], G4DN, [])


def test_it_holds_a_nodepool_just_as_sync_does_without_a_ledger():
    by_watchdog, watchdog = synced(pods=2)
    by_watchdog.run(90, watchdog.look)
    by_sync, _ = synced(pods=2)
    Leader(by_sync).syncer.sync(by_sync.name, by_sync.catalog, lambda: UNREAD, overlays=False)
    assert caps(by_sync) == [8]
    assert generated(by_watchdog)[0]["spec"] == generated(by_sync)[0]["spec"]


def test_a_renewed_lease_is_no_heartbeat():
    cluster, watchdog = synced()
    stuck = Lease(cluster.api, SYNC, cluster.stopwatch)
    cluster.run(90, together(stuck.contend, watchdog.look))
    assert (stuck.held, caps(cluster)) == (True, [0])


@pytest.mark.parametrize("lease_is_deleted", [False, True])
def test_a_watchdog_that_starts_after_sync_has_gone_waits_once(lease_is_deleted):
    cluster, _ = synced()
    watchdog = watching(cluster)
    cluster.run(85, watchdog.look)
    assert caps(cluster) == [12]
    if lease_is_deleted:
        cluster.api.delete(cluster.api.get("Lease", SYNC, NAMESPACE))
    cluster.run(5, watchdog.look)
    assert caps(cluster) == [0]


def test_a_cap_below_its_nodes_is_not_raised_and_they_are_protected_again():
    cluster, watchdog = synced(pods=2)
    spec = {"limits": {"cpu": 4}, "disruption": {"budgets": [{"nodes": "100%"}]}}
    cluster.clock.advance(90)
    cluster.api.patch("NodePool", generated(cluster)[0]["metadata"]["name"], {"spec": spec})
    cluster.run(120, watchdog.look)
    assert (caps(cluster), cluster.evictions) == ([4], [])
    assert budgets(cluster) == [{"nodes": "100%"}, NO_CONSOLIDATION]


def add_claim(cluster, nodepool, name, **parts):
    claim = {"kind": "NodeClaim", "metadata": {"name": name, "labels": {NODEPOOL: nodepool}}, "spec": {}}
    return cluster.api.create(claim | parts | {"metadata": claim["metadata"] | parts.get("metadata", {})})


def test_a_launch_under_way_counts_and_a_node_that_is_being_deleted_does_not():
    cluster, watchdog = synced()
    name = generated(cluster)[0]["metadata"]["name"]
    add_claim(cluster, name, "launching")
    cluster.api.delete(add_claim(cluster, name, "going", metadata={"finalizers": ["karpenter"]}))
    cluster.clock.advance(90)
    watchdog.look()
    assert caps(cluster) == [4]


def test_the_nodes_of_an_allowance_count_by_their_vcpus():
    cluster = cluster_with()
    name = "zonal-ri-gpu-0000000-g5-any-0123abcd"
    metadata = {"name": name, "labels": {GENERATED: "true"}, "annotations": {"zonal-ri/original": "gpu"}}
    cluster.api.create({"kind": "NodePool", "metadata": metadata, "spec": {"limits": {"cpu": "1k"}}})
    for vcpus in (4, 16):
        add_claim(cluster, name, f"of-{vcpus}", status={"capacity": {"cpu": str(vcpus)}})
    add_claim(cluster, name, "launching")
    watchdog = watching(cluster)
    cluster.clock.advance(90)
    watchdog.look()
    assert caps(cluster) == [20]


@pytest.mark.parametrize("retired", [False, True])
def test_shared_budgets_go_and_a_retired_nodepool_stays_open_to_consolidation(retired):
    cluster, watchdog = synced()
    if retired:
        Leader(cluster).syncer.remove()
    name = generated(cluster)[0]["metadata"]["name"]
    metadata = {"annotations": {SHARED_BUDGETS: json.dumps([NO_DRIFT])}}
    spec = {"disruption": {"budgets": [*budgets(cluster), NO_DRIFT]}}
    cluster.api.patch("NodePool", name, {"metadata": metadata, "spec": spec})
    cluster.run(90, watchdog.look)
    assert budgets(cluster) == [{"nodes": "100%"}, *([] if retired else [NO_CONSOLIDATION])]
    assert SHARED_BUDGETS not in generated(cluster)[0]["metadata"]["annotations"]


def test_a_refill_that_has_not_begun_is_cancelled_before_its_slot_closes():
    cluster, watchdog = synced()
    annotations = {HASH: "zonal-ri-refill", REFILL: "true hash"}
    add_claim(cluster, "gpu", "paid", metadata={"annotations": annotations})
    cluster.clock.advance(90)
    watchdog.look()
    assert cluster.api.get("NodeClaim", "paid")["metadata"]["annotations"] == {HASH: "true hash"}
    assert [kind for _, kind, _ in cluster.api.writes[-2:]] == ["NodeClaim", "NodePool"]


def test_only_the_nodepool_that_sync_keeps_failing_to_write_is_held():
    cluster, watchdog = synced(zones=(A, B))
    api = Refusing(cluster.store)
    api.refused = {generated(cluster)[0]["metadata"]["name"]}
    for zone in (A, B):
        cluster.cloud.launch(G5, zone, "on-demand", {})
    cluster.run(120, together(Leader(cluster, api), watchdog.look))
    assert caps(cluster) == [0, 8]


def test_one_refused_write_holds_up_no_other_and_is_tried_again(capsys):
    cluster, _ = synced(zones=(A, B))
    api = Refusing(cluster.store)
    api.refused = {generated(cluster)[0]["metadata"]["name"]}
    watchdog = watching(cluster, api)
    cluster.run(120, watchdog.look)
    assert (caps(cluster), capsys.readouterr().err.count("error: a webhook denied")) == ([12, 0], 1)
    api.refused = set()
    watchdog.look()
    assert caps(cluster) == [0, 0]


@pytest.mark.parametrize(("sync_lasts", "cap"), [(0, 0), (8, 0), (60, 12)])
def test_when_told_to_stop_it_holds_the_caps_only_if_sync_stops_too(sync_lasts, cap):
    cluster, watchdog = synced()
    leader = Leader(cluster)
    cluster.run(30, together(leader, watchdog.look))
    told_at = cluster.stopwatch()
    stop = Event()
    stop.set()

    def sleep(seconds):
        cluster.run(seconds, lambda: cluster.stopwatch() - told_at > sync_lasts or leader())

    watchdog.run(stop, sleep)
    assert (caps(cluster), cluster.stopwatch() - told_at) == ([cap], 20)


def test_too_short_a_wait_is_refused(cli):
    cli("karpenter", "watchdog", "--after=1s").refused("at least 5s")


def test_it_loads_neither_aws_nor_the_planners():
    """It gets as far as the kubeconfig, which the tests leave empty."""
    command = [sys.executable, "-X", "importtime", "-m", "zonal_ri", "karpenter", "watchdog"]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert "no usable kubeconfig" in said
    assert loaded & {"kubernetes", "botocore", "highspy", "numpy"} == {"kubernetes"}
