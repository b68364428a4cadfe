"""A cluster in an Organization that has regional RIs and Savings Plans."""

from datetime import timedelta

from harness.clusters import node, pod
from harness.organizations import Builder
from harness.standin.memory import PRICES
from harness.standin.scenes import budget, cluster_with, general
from harness.world import B
from zonal_ri.accounting.commitments import Commitments
from zonal_ri.errors import UnavailableError
from zonal_ri.karpenter.commitments import KnownCommitments
from zonal_ri.karpenter.moves.loop import MoveLoop
from zonal_ri.karpenter.moves.settings import MoveSettings
from zonal_ri.karpenter.sync import Syncer
from zonal_ri.kube.labels import NODEPOOL
from zonal_ri.kube.ours import POOL
from zonal_ri.pricing.statement import Statement
from zonal_ri.service.commitments import LatestCommitments

M5 = "any-zone/m5/linux-unix/default"
M5_RATES = {name: round(price * 0.625, 6) for name, price in PRICES.items() if name.startswith("m5.")}


class Company:
    """A cluster in account A, with `sync --refill`. `owns` adds to a Builder whatever else there is."""

    def __init__(self, cluster, owns, **fields):
        self.cluster = cluster
        self.owns = owns
        self.fields = fields
        self.outage = None
        self.latest = LatestCommitments(self._read, cluster.clock)
        self._next_read = cluster.clock()
        self._syncer = Syncer(cluster.seen, cluster.clock, timedelta(minutes=1), dry_run=False)
        settings = MoveSettings(cluster=cluster.name, settling_time=timedelta(0))
        self.loop = MoveLoop(cluster.seen, cluster.clock, settings, stopwatch=cluster.stopwatch)

    def organization(self):
        builder = Builder(PRICES)
        for each in self.cluster.cloud.instances.values():
            builder.run(1, each.instance_type, each.zone, cluster="prod", nodepool=each.tags.get(NODEPOOL))
        for ri in self.cluster.cloud.reservations:
            builder.ri(ri.slots, ri.instance_type, ri.zone)
        self.owns(builder)
        return builder.build(**self.fields)

    def commitments(self):
        return Commitments(self.organization(), "A")

    def bill(self):
        return Statement.of(self.organization()).on_demand_hourly_cost

    def sync(self):
        cluster = self.cluster
        if cluster.clock() >= self._next_read:
            self._next_read = cluster.clock() + self.latest.refresh()
        report = self._syncer.sync(
            cluster.name,
            cluster.catalog,
            cluster.snapshot,
            overlays=False,
            known=self.latest(),
            requests=self.loop.requests,
        )
        assert not report.errors

    def refill(self):
        self.sync()
        self.loop.step(self.cluster.catalog, self.cluster.snapshot(), self.latest())

    def generated(self):
        nodepools = self.cluster.api.list("NodePool")
        return [each for each in nodepools if POOL in each["metadata"].get("annotations", {})]

    def caps(self):
        return {
            each["metadata"]["annotations"][POOL]: each["spec"]["limits"]["cpu"] for each in self.generated()
        }

    def _read(self):
        if self.outage:
            raise UnavailableError(self.outage)
        return KnownCommitments.of(
            self.commitments(), self.cluster.catalog, self.cluster.name, self.cluster.clock()
        )


def paid_nodes(*instance_types, original=None):
    """Each is nearly full, so Karpenter itself finds nothing to consolidate."""
    manifests = []
    for number, instance_type in enumerate(instance_types):
        manifests.append(node(f"n{number}", instance_type, B))
        manifests.append(pod(f"p{number}", f"n{number}", "3", "2Gi", app=f"app{number}"))
    cluster = cluster_with(original or general(disruption=budget("100%")), *manifests, startup_seconds=10)
    cluster.run(15)
    return cluster
