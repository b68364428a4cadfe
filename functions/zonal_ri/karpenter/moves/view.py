"""The cluster and the ledger as they are now, as if our moves had left no mark on them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property

from zonal_ri.accounting.commitments import NOT_GIVEN, Commitments
from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.pools import ON_DEMAND, PoolKey
from zonal_ri.accounting.times import Clock
from zonal_ri.capacity.runs import OwnLaunches, within_reach, without_the_departed
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.consolidation.plan import Launch
from zonal_ri.consolidation.search.hosts import node_billed_as
from zonal_ri.errors import InputError
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.karpenter.moves.history import History
from zonal_ri.karpenter.moves.steering import marks
from zonal_ri.karpenter.moves.steering.session import StoppedError
from zonal_ri.karpenter.survey import Survey
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.nodepools import NodeClaim, NodePool
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.ours import POOL, was_generated
from zonal_ri.kube.quantities import CPU, ONE
from zonal_ri.kube.state import ClusterState
from zonal_ri.launches.model import LaunchModel
from zonal_ri.ledger.client import Ledger
from zonal_ri.ledger.supply import Supply, require_supply
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.pricing.spare import is_allowance

_READ_COMMITMENTS_EVERY = timedelta(minutes=5)


@dataclass(frozen=True, kw_only=True)
class View:
    cluster: Cluster
    catalog: Catalog
    supply: Supply
    now: datetime

    @property
    def node_claims(self) -> Sequence[NodeClaim]:
        return self.cluster.manifests.node_claims

    @cached_property
    def launches(self) -> LaunchModel:
        return LaunchModel(self.catalog, self.cluster.manifests, self.supply.snapshot.offerings)

    @cached_property
    def bill(self) -> Bill:
        return Bill.of(
            self.catalog, self.supply.snapshot.offerings, _instances(self.cluster), self.supply.commitments
        )

    def billed_as(self, nodes: Iterable[str]) -> list[BilledAs]:
        return [node_billed_as(self.cluster, self.cluster.nodes[name]) for name in nodes]

    def slots_under_cap(self, generated: NodePool, instance_type: str) -> int:
        """How many more nodes a generated NodePool may have. Launches under way count."""
        hardware = self.catalog.types.get(instance_type)
        if hardware is None:
            return 0
        cap = generated.spec.limits.get(CPU, 0) // (hardware.vcpus * ONE)
        return max(0, cap - len(self.staying_in(generated.name)))

    def staying_in(self, nodepool: str) -> list[NodeClaim]:
        """Its NodeClaims that are not being deleted."""
        return [claim for claim in self.node_claims if claim.nodepool == nodepool and not claim.deleting]

    def for_allowances(self) -> list[NodePool]:
        """The generated NodePools that fill regional RIs and EC2 Instance plans."""
        nodepools = filter(was_generated, self.cluster.manifests.nodepools.values())
        return [each for each in nodepools if is_allowance(each.metadata.annotations.get(POOL, ""))]

    def generated_for(self, pool_id: str | None) -> list[NodePool]:
        nodepools = self.cluster.manifests.nodepools.values()
        return [
            each
            for each in nodepools
            if was_generated(each) and each.metadata.annotations.get(POOL) == pool_id
        ]


class Viewer:
    """Takes the views of one `--apply`, and remembers what a single reading cannot show."""

    def __init__(
        self,
        state: ClusterState,
        clock: Clock,
        catalog: Catalog,
        pools: Ledger | Iterable[Offering],
        files: Exports,
        read_commitments: Callable[[], Commitments],
    ) -> None:
        """If the commitments come from files, `read_commitments` returns the same object each time."""
        self._read_commitments = read_commitments
        self._commitments = NOT_GIVEN
        self._next_read: datetime | None = None
        self._fleet_when_read: list[PoolKey] = []
        self._state = state
        self._clock = clock
        self._catalog = catalog
        self._pools = pools if isinstance(pools, Ledger) else tuple(pools)
        self._files = files
        self._own_launches = OwnLaunches(count_is_live=isinstance(pools, Ledger))
        self._sold_out: set[tuple[str, str, str]] = set()

    def avoid(self, launch: Launch) -> None:
        """Its offering is left out of every later view."""
        self._sold_out.add(launch.offering)

    def view(self, *, fresh: bool = True) -> View:
        """With `fresh`, a ledger that is stale stops the run."""
        supply = require_supply(self._pools)
        if fresh:
            _require_fresh(supply)
        cluster = self._state.cluster_afresh()
        if cluster.unreadable:  # a run promises a saving on the whole fleet
            raise InputError(f"the cluster: {cluster.unreadable[0].reason}")
        view = View(
            cluster=replace(without_marks(cluster), files=self._files),
            catalog=self._catalog,
            supply=supply,
            now=self._clock(),
        )
        running = Counter(instance.to_ec2 for instance in _instances(view.cluster))
        pools = []
        for pool in supply.snapshot.offerings:
            counted = self._own_launches.caught_up(pool, running[BilledAs.in_pool(pool)])
            pools.append(within_reach(counted, self._most_launches(pool, view)))
        snapshot = replace(supply.snapshot, offerings=tuple(pools))
        unavailable = supply.unavailable | self._sold_out
        commitments = self._commitments_for(view)
        return replace(
            view, supply=replace(supply, snapshot=snapshot, unavailable=unavailable, commitments=commitments)
        )

    def _commitments_for(self, view: View) -> Commitments:
        """Between reads, the listing is brought up to date with our own launches and removals."""
        nodes = [
            node for node in view.cluster.nodes.values() if node.is_ec2 and node.capacity_type == ON_DEMAND
        ]
        fleet = list(map(view.cluster.billing, nodes))
        if self._next_read is None or view.now >= self._next_read:
            latest = self._read_commitments()
            self._next_read = view.now + _READ_COMMITMENTS_EVERY
            if latest is not self._commitments:
                self._commitments = latest
                self._fleet_when_read = fleet
        return self._commitments.replacing(self._fleet_when_read, fleet)

    def _most_launches(self, pool: Offering, view: View) -> int:
        """Where `sync` runs, its caps say how many of the pool's slots may be used."""
        if (pool.instance_type, pool.zone, ON_DEMAND) in self._sold_out:
            return 0
        generated = view.generated_for(pool.pool_id)
        return max(
            (view.slots_under_cap(each, pool.instance_type) for each in generated), default=pool.reserved
        )


def supply_for(survey: Survey, cluster: Cluster) -> Supply:
    """For the loop, whose ledger and commitments trail the cluster."""
    facts = survey.facts
    karpenters = [node for node in cluster.nodes.values() if node.nodepool and node.is_ec2]
    running = Counter(node_billed_as(cluster, node).to_ec2 for node in karpenters)
    pools = [
        without_the_departed(pool, facts.cluster, running[BilledAs.in_pool(pool)])
        for pool in facts.snapshot.offerings
    ]
    return Supply(
        replace(facts.snapshot, offerings=tuple(pools)),
        commitments=facts.known.brought_up_to_date(cluster, facts.cluster),
    )


def view_for_the_loop(survey: Survey, cluster: Cluster, history: History, now: datetime) -> View:
    """It offers the slots that capacity/ leaves for moves, less those where a launch has failed lately."""
    supply = supply_for(survey, cluster)
    _require_fresh(supply)
    # Outside a generated NodePool, Karpenter would consolidate an RI node away.
    reachable = {survey.takers[name].pool_id for name in survey.existing} - history.paused_pools(now)
    free = survey.free_within_shares
    pools = [
        within_reach(pool, free[pool.pool_id] if pool.pool_id in reachable else 0)
        for pool in supply.snapshot.offerings
    ]
    supply = replace(
        supply,
        snapshot=replace(supply.snapshot, offerings=tuple(pools)),
        unavailable=frozenset(history.paused_offerings(now)),
    )
    return View(cluster=cluster, catalog=survey.facts.catalog, supply=supply, now=now)


def without_marks(cluster: Cluster) -> Cluster:
    if not any(node.marked_by_apply for node in cluster.objects["Node"]):
        return cluster
    documents = list(map(dict, cluster.documents["Node"]))
    nodes = list(cluster.objects["Node"])
    for position, document in enumerate(documents):
        if marks.is_marked(document):
            documents[position] = marks.unmarked(document)
            nodes[position] = Node.model_validate(documents[position])
    return cluster.replacing("Node", documents, nodes)


def _instances(cluster: Cluster) -> list[BilledAs]:
    return [node_billed_as(cluster, node) for node in cluster.nodes.values() if node.is_ec2]


def _require_fresh(supply: Supply) -> None:
    stale = [pool.pool_id for pool in supply.snapshot.offerings if pool.stale]
    if stale or not supply.snapshot.complete:
        reason = f"the count of {stale[0]} is stale" if stale else "no sweep has finished lately"
        raise StoppedError(f"nothing is moved without a fresh ledger: {reason}")
