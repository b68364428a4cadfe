"""What `sync` tells the ledger that its nodes' work would cost elsewhere."""

from datetime import timedelta
from threading import Event, Thread
from unittest.mock import Mock

import pytest

from harness.objects import ON_DEMAND, need, original
from harness.processes.tools import eventually
from harness.standin.scenes import budget, cluster_with, general, gpu
from harness.world import G5, POOL, A
from zonal_ri.accounting.users import Work
from zonal_ri.errors import AwsError
from zonal_ri.karpenter.sync import Syncer
from zonal_ri.kube.labels import INSTANCE_TYPE
from zonal_ri.service.controller import Controller, Options
from zonal_ri.service.publisher import Publisher

G4DN = 0.526


class Syncing:
    def __init__(self, nodepool, instance_type=G5, slots=2):
        self.cluster = cluster = cluster_with(nodepool)
        cluster.reserve(instance_type, A, slots)
        self.syncer = Syncer(cluster.seen, cluster.clock, timedelta(0), dry_run=False)
        self.put = Mock()
        ledger = Mock(publish_costs_elsewhere=self.put)
        self.publisher = Publisher(ledger, "prod", cluster.seen, lambda: self.syncer.survey, cluster.clock)
        self.sync()

    def sync(self):
        self.syncer.sync("prod", self.cluster.catalog, self.cluster.snapshot, overlays=False)

    def published(self, after=60):
        self.cluster.run(after, self.sync)
        self.publisher.step()
        (work,) = self.put.call_args.args[1].values()
        return work


def test_work_is_priced_at_the_node_that_its_original_would_launch_with_no_pod_read():
    syncing = Syncing(gpu())
    assert syncing.published(after=5) == Work("gpu", 0, 0)
    syncing.cluster.deploy("train", 3, 2, "8Gi", gpus=1)
    assert syncing.published() == Work("gpu", 2, 2 * G4DN)
    cluster, work = syncing.put.call_args.args
    assert (cluster, [pool_id for pool_id, _ in work]) == ("prod", [POOL])
    assert syncing.cluster.seen.mirrors["Pod"].generation == 0


def test_work_that_needs_the_slots_type_saves_its_list_price():
    syncing = Syncing(original("gpu", ON_DEMAND, need(INSTANCE_TYPE, "In", G5)))
    syncing.cluster.deploy("train", 1, 2, "8Gi", gpus=1)
    assert syncing.published() == Work("gpu", 1, 1.006)


def test_pods_that_have_been_read_take_the_place_of_those_at_launch():
    syncing = Syncing(general(disruption=budget("0")), "m5.4xlarge", slots=1)
    cluster = syncing.cluster
    cluster.deploy("web", 14, 1, "1Gi")
    at_launch = syncing.published().hourly_cost
    cluster.scale("web", 1)
    assert syncing.published().hourly_cost == at_launch
    cluster.seen.cluster()
    assert 0 < syncing.published().hourly_cost < at_launch / 3
    cluster.scale("web", 0)
    cluster.run(60)
    cluster.seen.cluster()
    assert syncing.published() == Work("default", 1, 0)


def test_an_unchanged_figure_is_renewed_before_it_lapses_and_no_sooner():
    syncing = Syncing(gpu())
    for _ in range(9):
        syncing.publisher.step()
        syncing.cluster.clock.advance(60)
    assert syncing.put.call_count == 3


def test_a_cluster_with_no_generated_nodepool_writes_nothing():
    syncing = Syncing(gpu(), "m5.4xlarge")
    syncing.publisher.step()
    assert not syncing.put.called


@pytest.mark.parametrize("error", [AwsError("dynamodb:UpdateItem was denied"), KeyError("was denied")])
def test_a_failure_is_logged_once_and_tried_again(error, capsys):
    syncing = Syncing(gpu())
    syncing.put.side_effect = [error, error, None]
    for _ in range(4):
        syncing.publisher.step()
    assert (syncing.put.call_count, capsys.readouterr().err.count("was denied")) == (3, 1)


@pytest.mark.parametrize("dry_run", [False, True])
def test_the_leader_publishes_and_its_passes_do_not_wait_for_that(monkeypatch, dry_run):
    for name in ("service.controller._PASS_SECONDS", "service.publisher._STEP_SECONDS"):
        monkeypatch.setattr(f"zonal_ri.{name}", 0.01)
    cluster = cluster_with(gpu())
    cluster.reserve(G5, A, 2)
    stop = Event()
    put, snapshot = Mock(side_effect=lambda *_: stop.wait()), Mock(side_effect=cluster.snapshot)
    options = Options(cluster="prod", overlays=False, wait=timedelta(0), dry_run=dry_run)
    ledger = Mock(publish_costs_elsewhere=put)
    controller = Controller(
        cluster.api, snapshot, lambda: cluster.catalog, cluster.clock, options, claiming=ledger
    )
    thread = Thread(target=controller.run, args=[stop])
    thread.start()
    try:
        eventually(lambda: put.called or dry_run)
        passes = snapshot.call_count
        eventually(lambda: snapshot.call_count > passes + 5)
        assert (put.called, controller.health.ready) == (not dry_run, True)
    finally:
        stop.set()
        thread.join()
