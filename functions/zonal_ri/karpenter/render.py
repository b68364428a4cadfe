"""The NodePools that a cluster should have, given its own objects and the ledger. No I/O.

A generated NodePool is in one of three states:

    open      capped at the slots that no one else holds
    held      the count is in doubt: capped at its own nodes, so nothing is launched and nothing evicted
    retiring  no longer wanted: capped at 0, and kept until it is empty
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from zonal_ri.accounting.offerings import GENERATED_PREFIX, Offering, Snapshot
from zonal_ri.errors import ZonalRiError
from zonal_ri.inventory.catalog import Catalog
from zonal_ri.inventory.hardware import Hardware
from zonal_ri.karpenter import generated
from zonal_ri.karpenter.eligibility import Eligibility
from zonal_ri.karpenter.generated import ORIGINAL, POOL, Manifest, is_ours
from zonal_ri.scheduling.manifests import Manifests
from zonal_ri.scheduling.market import Market
from zonal_ri.scheduling.objects import NodePool
from zonal_ri.scheduling.pods import DaemonSet
from zonal_ri.scheduling.quantities import CPU, ONE

_HEAVIEST_OVERLAY = 10_000


@dataclass(frozen=True, kw_only=True)
class Inputs:
    cluster: str
    manifests: Manifests
    daemonsets: Sequence[DaemonSet]
    catalog: Catalog
    snapshot: Snapshot
    overlays: bool
    every_node_claim: bool  # whether having no NodeClaim in the input means having no node


@dataclass
class Wanted:
    """The open and the held, by name."""

    nodepools: dict[str, Manifest] = field(default_factory=dict)
    overlays: dict[str, Manifest] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Renderer:
    def __init__(self, inputs: Inputs) -> None:
        self._in, self._types = inputs, inputs.catalog.types
        self._pools = sorted(inputs.snapshot.offerings, key=lambda pool: pool.pool_id)
        self._market = Market(inputs.catalog, inputs.manifests, self._pools)
        self._rules = Eligibility(self._market, inputs.daemonsets)
        self._existing = {n: p for n, p in sorted(inputs.manifests.nodepools.items()) if is_ours(p)}
        claims = inputs.manifests.node_claims
        self._claims = Counter(claim.nodepool for claim in claims)
        self._staying = Counter(claim.nodepool for claim in claims if not claim.metadata.deletion_timestamp)
        # Two overlays of one weight conflict, and Karpenter might drop the user's.
        taken = {overlay.spec.weight for overlay in inputs.manifests.overlays if not is_ours(overlay)}
        self._overlay_weight = next(w for w in range(_HEAVIEST_OVERLAY, 0, -1) if w not in taken)

    def wanted(self) -> Wanted:
        wanted, eligible = Wanted(), {}
        for name, original in self._rules.originals.items():
            if reason := self._rules.why_not_original(original):
                wanted.notes.append(f"NodePool {name} is left out: {reason}")
            else:
                eligible[name] = original
        for pool in self._pools:
            if not eligible:
                wanted.notes.append(f"{pool.pool_id} is left out: no NodePool is opted in and eligible")
            for original in eligible.values():
                if reason := self._pair(original, pool, wanted):
                    wanted.notes.append(f"{pool.pool_id} is left out of NodePool {original.name}: {reason}")
        for name, existing in self._existing.items():
            if existing.metadata.annotations.get(ORIGINAL) in eligible and name not in wanted.nodepools:
                self._hold_if_unknown(existing, wanted)
        wanted.notes += self._market.warnings
        return wanted

    def everything(self) -> tuple[list[Manifest], list[str]]:
        """With the retiring, for a GitOps tool that deletes whatever is not printed."""
        wanted = self.wanted()
        nodepools = dict(wanted.nodepools)
        for name in sorted(self._occupied() - nodepools.keys() - self._rules.originals.keys()):
            nodepools[name] = self._retiring(name)
            wanted.notes.append(f"{name} is no longer wanted, and is kept at a cap of 0 until it is empty")
        return [found[name] for found in (nodepools, wanted.overlays) for name in sorted(found)], wanted.notes

    def _pair(self, original: NodePool, pool: Offering, wanted: Wanted) -> str | None:
        """Add their NodePool, or say why not."""
        if not (hardware := self._types.get(pool.instance_type)):
            return f"the catalog has no {pool.instance_type}"
        name = generated.name_for(original.name, pool, hardware)
        if name in self._rules.originals:
            return f"a NodePool that is not ours has the name {name}"
        if reason := self._rules.why_not_pool(original, pool, hardware):
            return reason
        cap = self._cap(name, pool, hardware, wanted.notes)
        cap = min(cap, original.spec.limits.get(CPU, cap))
        weight = self._rules.weight(original, hardware)
        self._add(wanted, generated.from_original(name, original, pool, weight, cap), hardware)
        if resource := self._rules.limit_below_one_node(original, hardware):
            wanted.notes.append(
                f"{name} cannot launch: {original.name}'s limit on {resource} is below one node"
            )
        for other in self._rules.overtaken(original):
            wanted.notes.append(
                f"NodePool {other} has the weight of {original.name}, whose RIs are now tried first"
            )
        return None

    def _cap(self, name: str, pool: Offering, hardware: Hardware, notes: list[str]) -> int:
        each, own, cluster = hardware.vcpus * ONE, self._own(name, pool), self._in.cluster
        slots = pool.reserved + pool.withheld - pool.claimed - (pool.used - own)
        doubt = "the count is stale" if pool.stale else "an RI is being modified" if pool.withheld else None
        if not own and max(0, slots) < self._staying[name]:
            # Under a wrong cluster name its own nodes would count against it, and be evicted.
            doubt = (
                doubt or f"the ledger shows none of its nodes in cluster {cluster}; is that the right name?"
            )
            slots += self._staying[name]
        elif not own and (others := [u.cluster for u in pool.usage if u.nodepool == name]):
            notes.append(f"{name} has instances in cluster {others[0]} and none in {cluster}")
        cap = max(0, slots) * each
        if not doubt:
            return cap
        notes.append(f"{name} is held at its own nodes: {doubt}")
        last = self._existing[name].spec.limits.get(CPU, cap) if name in self._existing else cap
        return min(last, self._nodes(name, own) * each)

    def _hold_if_unknown(self, existing: NodePool, wanted: Wanted) -> None:
        """Its original still wants it. Unless its pool is known to be gone or unusable, it stays."""
        pool_id, snapshot = existing.metadata.annotations.get(POOL, ""), self._in.snapshot
        hardware = self._types.get(pool_id.partition("/")[2].partition("/")[0])
        if any(pool.pool_id == pool_id for pool in snapshot.offerings):
            doubt = None if hardware else "its type is missing from the catalog"
        else:
            ended = snapshot.complete or any(pool.pool_id == pool_id for pool in snapshot.retired)
            doubt = None if ended else "the ledger has no news of its pool"
        if doubt:
            cap = existing.spec.limits.get(CPU, 0)
            if hardware and (self._in.every_node_claim or self._claims[existing.name]):
                cap = min(cap, self._staying[existing.name] * hardware.vcpus * ONE)
            self._add(wanted, generated.recapped(existing, cap), hardware)
            wanted.notes.append(f"{existing.name} is held at its own nodes: {doubt}")

    def _add(self, wanted: Wanted, nodepool: Manifest, hardware: Hardware | None) -> None:
        name = nodepool["metadata"]["name"]
        wanted.nodepools[name] = nodepool
        if self._in.overlays:
            wanted.overlays[name] = generated.overlay(
                name, hardware.vcpus if hardware else 1, self._overlay_weight
            )

    def _own(self, name: str, pool: Offering) -> int:
        return sum(
            u.instances for u in pool.usage if u.nodepool == name and u.cluster in (self._in.cluster, None)
        )

    def _nodes(self, name: str, tagged: int) -> int:
        return self._staying[name] if self._in.every_node_claim or self._claims[name] else tagged

    def _occupied(self) -> set[str]:
        """The generated NodePools that have a node, or might."""
        pools = (*self._pools, *self._in.snapshot.retired)
        tagged = {u.nodepool for pool in pools for u in pool.usage if self._own(u.nodepool, pool)}
        trusted = self._in.snapshot.complete and not any(pool.stale for pool in self._pools)
        # One that is live and still open could launch between now and the prune.
        unsure = {
            n for n, p in self._existing.items() if not trusted or (p.metadata.uid and p.spec.limits.get(CPU))
        }
        return unsure | {
            name for name in (*tagged, *self._claims) if name and name.startswith(GENERATED_PREFIX)
        }

    def _retiring(self, name: str) -> Manifest:
        if name in self._existing:
            return generated.recapped(self._existing[name], 0)
        for pool in (*self._pools, *self._in.snapshot.retired):
            for original in self._rules.originals.values():
                hardware = self._types.get(pool.instance_type)
                if hardware and generated.name_for(original.name, pool, hardware) == name:
                    return generated.from_original(
                        name, original, pool, self._rules.weight(original, hardware), 0
                    )
        raise ZonalRiError(
            f"NodePool {name} still has nodes, which a prune would delete, and it cannot be rebuilt from the "
            "input: add it (kubectl get nodepools -o json), or its original"
        )
