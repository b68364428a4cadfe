"""A launch takes a claim in the real ledger, which settles a race before either instance is counted."""

from datetime import timedelta

import pytest
from botocore.exceptions import ClientError

from harness.standin.memory import MemoryCluster
from harness.standin.scenes import budget, cluster_with, gpu
from harness.world import G5, A
from zonal_ri.karpenter.sync import Syncer
from zonal_ri.kube.labels import INSTANCE_TYPE, NODEPOOL


class Member:
    """A cluster and its sync. The ledger hears of its instances only in `tell_the_ledger`."""

    def __init__(self, world, name, beside=None):
        self.world = world
        self.cluster = cluster_with(
            gpu(disruption=budget("1")), name=name, beside=beside, start=world.clock()
        )
        self.syncer = Syncer(
            self.cluster.seen, self.cluster.clock, timedelta(0), dry_run=False, claiming=world.ledger
        )
        self.sync()
        self.cluster.deploy("train", 1, 2, "8Gi", gpus=1)

    def sync(self):
        cluster = self.cluster
        report = self.syncer.sync(cluster.name, cluster.catalog, self.world.ledger.snapshot, overlays=False)
        assert not report.errors
        self.notes = "\n".join(report.notes)

    def tell_the_ledger(self):
        (claim,) = self.cluster.api.list("NodeClaim")
        tags = {"eks:eks-cluster-name": self.cluster.name, NODEPOOL: claim["metadata"]["labels"][NODEPOOL]}
        self.world.ec2.launch(G5, A, tags=tags)
        self.world.sweep()

    def nodes(self):
        return [node.labels[INSTANCE_TYPE] for node in self.cluster.nodes()]


@pytest.mark.parametrize("names", [("a", "b"), ("b", "a")])
def test_the_cluster_that_claims_first_keeps_the_slot(world, names):
    world.reserve(1)
    first = Member(world, names[0])
    second = Member(world, names[1], beside=first.cluster)
    clusters = [first.cluster, second.cluster]
    MemoryCluster.run_together(clusters, 20)
    assert first.cluster.cloud.on_demand() == {(G5, A): 2}
    MemoryCluster.run_together(clusters, 90, lambda: (first.sync(), second.sync()))
    assert (first.nodes(), second.nodes()) == ([G5], ["g4dn.xlarge"])
    assert first.cluster.evictions == second.cluster.evictions == []


def test_the_claim_holds_the_slot_until_the_instance_is_counted(world):
    world.reserve(2)
    member = Member(world, "prod")
    member.cluster.run(20, member.sync)
    member.sync()
    assert (world.pool().claimed, world.pool().available) == (1, 1)
    member.tell_the_ledger()
    member.sync()
    assert (world.pool().claimed, world.pool().used, world.pool().available) == (0, 1, 1)
    member.cluster.run(40, member.sync)
    assert member.nodes() == [G5]


def test_a_launch_gives_way_to_another_schedulers_claim(world):
    world.reserve(1)
    member = Member(world, "prod")
    member.cluster.run(20)
    assert world.ledger.claim(world.pool().pool_id, "train-42")
    member.cluster.run(80, member.sync)
    assert (member.nodes(), member.cluster.evictions) == (["g4dn.xlarge"], [])


def test_without_the_right_to_claim_it_launches_and_says_so(world, request):
    world.reserve(1)
    member = Member(world, "prod")

    def deny(**_):
        raise ClientError({"Error": {"Code": "AccessDeniedException"}}, "UpdateItem")

    events = world.dynamodb.meta.events
    events.register("before-call.dynamodb.UpdateItem", deny)
    request.addfinalizer(lambda: events.unregister("before-call.dynamodb.UpdateItem", deny))
    member.cluster.run(60, member.sync)
    assert member.nodes() == [G5]
    assert "launches take no claims" in member.notes


def test_a_dry_run_takes_no_claim(world):
    world.reserve(1)
    member = Member(world, "prod")
    member.cluster.run(20)
    watcher = Syncer(
        member.cluster.seen, member.cluster.clock, timedelta(0), dry_run=True, claiming=world.ledger
    )
    watcher.sync("prod", member.cluster.catalog, world.ledger.snapshot, overlays=False)
    assert (len(watcher.survey.capacity.verdicts.uncounted), world.pool().claimed) == (1, 0)
