"""What a team can do about its RIs, with us and without, on the cluster in memory.

Each alternative has the settings that gave it the lowest bill on the trace's tuning days.
"""

from copy import deepcopy
from datetime import timedelta

from harness.objects import ON_DEMAND, need, overlay, types
from harness.standin.view import HASH, HASH_VERSION, reference_to
from zonal_ri.karpenter.moves.loop import MoveLoop
from zonal_ri.karpenter.moves.settings import Mode, MoveSettings
from zonal_ri.karpenter.protection import NO_CONSOLIDATION
from zonal_ri.karpenter.survey import NO_REQUESTS
from zonal_ri.karpenter.sync import Syncer
from zonal_ri.kube.labels import GPU_COUNT, NODEPOOL, ZONE
from zonal_ri.kube.state import ClusterState


class Nothing:
    """Karpenter alone, which fills a slot only by luck. `originals` are the NodePools that it starts with."""

    is_busy = False  # whether the next step must come soon
    is_draining = False  # whether it must come at once

    def __init__(self, cluster, originals):
        self.cluster = cluster
        self.originals = originals

    def step(self, *, quiet):
        """`quiet` says that nothing has changed in the cluster for some minutes."""


class _ForEachPool(Nothing):
    """A team that writes something for each of its pools, and edits it when an RI ends."""

    _written_for = None
    has_one_gpu_nodepool = True

    def __init__(self, cluster, originals):
        """It can write by hand what `--consolidate` generates: a NodePool of paid nodes with one GPU each."""
        super().__init__(cluster, originals)
        if self.has_one_gpu_nodepool:
            nodepool = deepcopy(originals[1])
            nodepool["metadata"]["name"] += "-one"  # a later name wins the tie
            nodepool["spec"]["template"]["spec"]["requirements"].append(need(GPU_COUNT, "In", "1"))
            cluster.apply(nodepool)

    def step(self, *, quiet):
        reserved = self.cluster.cloud.reserved()
        if reserved != self._written_for:
            self._written_for = reserved
            pools = {(each.instance_type, each.zone) for each in self.cluster.cloud.reservations}
            smallest_first = sorted(pools, key=lambda pool: (self.cluster.cloud.price(pool[0]), pool))
            for rank, (instance_type, zone) in enumerate(smallest_first):
                name = f"{instance_type}-{zone}".replace(".", "-")
                self._write(name, instance_type, zone, reserved[instance_type, zone], rank)

    def _pinned(self, name, instance_type, zone):
        """A copy of the original that has such types."""
        general, accelerated = self.originals
        original = general if self.cluster.catalog.types[instance_type].plain else accelerated
        template = original["spec"]["template"]
        requirements = [ON_DEMAND, types(instance_type), need(ZONE, "In", zone)]
        template = template | {"spec": template["spec"] | {"requirements": requirements}}
        return original | {"metadata": {"name": name}, "spec": original["spec"] | {"template": template}}


class ByHand(_ForEachPool):
    """A weighted NodePool for each pool, pinned to it and limited to its slots, the smallest first."""

    def _write(self, name, instance_type, zone, slots, rank):
        nodepool = self._pinned(name, instance_type, zone)
        spec = nodepool["spec"]
        spec["weight"] = 100 - rank
        spec["limits"] = {"cpu": str(slots * self.cluster.catalog.types[instance_type].vcpus)}
        if slots:  # or Karpenter would empty the RI nodes onto paid ones, which it takes to cost as much
            budgets = [*spec["disruption"]["budgets"], NO_CONSOLIDATION]
            spec["disruption"] = spec["disruption"] | {"budgets": budgets}
        self.cluster.apply(nodepool)


class AlwaysOn(_ForEachPool):
    """A static NodePool for each pool, which keeps a node running in every slot.

    The larger nodes are tainted PreferNoSchedule, so that small pods go to the small ones first.
    """

    def _write(self, name, instance_type, zone, slots, rank):
        store = self.cluster.store
        nodepool = self._pinned(name, instance_type, zone)
        nodepool["spec"]["replicas"] = slots
        node = nodepool["spec"]["template"]["spec"]
        node["taints"] = [*node.get("taints", []), *self._taints_for(instance_type)]
        self.cluster.apply(nodepool)
        claims = store.list("NodeClaim", f"{NODEPOOL}={name}")
        for claim in claims[slots:]:
            store.delete(claim)
        for _ in range(slots - len(claims)):
            store.create(self._node_claim(store.get("NodePool", name)))

    def _taints_for(self, instance_type):
        """One for each size of pool that is at most a third of this one's. kube-scheduler counts them."""
        catalog = self.cluster.catalog
        own = catalog.types[instance_type]
        others = [catalog.types[each.instance_type] for each in self.cluster.cloud.reservations]
        smaller = {each.vcpus for each in others if each.plain == own.plain and 3 * each.vcpus <= own.vcpus}
        return [{"key": f"above-{vcpus}", "effect": "PreferNoSchedule"} for vcpus in sorted(smaller)]

    def _node_claim(self, nodepool):
        name = nodepool["metadata"]["name"]
        metadata = {
            "generateName": f"{name}-",
            "labels": {NODEPOOL: name},
            "annotations": {HASH: self.cluster.karpenter.hash_of(nodepool), HASH_VERSION: "v3"},
            "ownerReferences": [reference_to(nodepool)],
        }
        spec = nodepool["spec"]["template"]["spec"]
        return {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": spec}


class AlwaysOnPlain(AlwaysOn):
    """A node in every slot, and nothing more."""

    has_one_gpu_nodepool = False

    def _taints_for(self, instance_type):
        return []


class Overlay(_ForEachPool):
    """A NodeOverlay that prices an RI's type near 0 in its zone, for as long as the team has the RI."""

    def _write(self, name, instance_type, zone, slots, rank):
        store = self.cluster.store
        if slots:
            price = f"{(rank + 1) / 10**6:.6f}"  # so that the smaller RI still looks cheaper
            requirements = [types(instance_type), need(ZONE, "In", zone), ON_DEMAND]
            self.cluster.apply(overlay(name, *requirements, price=price))
        elif existing := store.get("NodeOverlay", name):
            store.delete(existing)


class Sync(Nothing):
    """`karpenter sync`, as the chart runs it."""

    settings = MoveSettings(mode=Mode.OFF, cluster="prod")

    def __init__(self, cluster, originals):
        super().__init__(cluster, originals)
        # They get the store itself, because copying every pod at every step would take most of the time.
        state = ClusterState(cluster.store)
        wait = timedelta(minutes=1)
        self._syncer = Syncer(state, cluster.clock, wait, dry_run=False, overflow=self.settings.consolidates)
        self.loop = MoveLoop(state, cluster.clock, self.settings, stopwatch=cluster.stopwatch)

    @property
    def is_busy(self):
        return self.loop.requests != NO_REQUESTS or self.loop.mover.steers

    @property
    def is_draining(self):
        return self.loop.mover.steers and any(move.begun for move in self.loop.record.history.under_way)

    def step(self, *, quiet):
        cluster = self.cluster
        requests = self.loop.requests
        report = self._syncer.sync(
            cluster.name, cluster.catalog, cluster.snapshot, overlays=False, requests=requests
        )
        if report.errors:
            raise RuntimeError(report.errors[0])
        # With nothing to move, the loop only stands aside for Karpenter, and that follows some change.
        if not quiet or self.is_busy or self.settings.mode is Mode.ON:
            self.loop.step(cluster.catalog, cluster.snapshot())


class Refill(Sync):
    settings = MoveSettings(cluster="prod")


class Consolidate(Sync):
    settings = MoveSettings(consolidates=True, cluster="prod")


ALTERNATIVES = {"nothing": Nothing, "by-hand": ByHand, "always-on": AlwaysOn, "overlay": Overlay}
POLICIES = ALTERNATIVES | {"sync": Sync, "refill": Refill, "consolidate": Consolidate}
EVERY_POLICY = POLICIES | {"always-on-plain": AlwaysOnPlain}
