"""The NodePools that a cluster should have, given its own objects and the ledger. No I/O.

A generated NodePool is in one of three states:

    open     capped at the slots that no one else holds
    held     something is in doubt: capped at its own nodes, so nothing is launched and nothing evicted
    retired  no longer wanted: capped at 0, and kept until it is empty

Its nodes are protected from consolidation unless it is retired, or is open and will keep more than its cap.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from zonal_ri.accounting.not_seen import Kind, in_words
from zonal_ri.accounting.offerings import GENERATED_PREFIX, Offering, Snapshot
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.catalog.hardware import Hardware
from zonal_ri.errors import ZonalRiError
from zonal_ri.karpenter import generated
from zonal_ri.karpenter.allowances import AllowanceCaps
from zonal_ri.karpenter.commitments import NOT_CONSIDERED, KnownCommitments
from zonal_ri.karpenter.generated import CAPPED_AT, Manifest
from zonal_ri.karpenter.notes import Note, held
from zonal_ri.karpenter.pairing import Matchmaker, Pair, Pairing
from zonal_ri.karpenter.protection import hold, protected, unprotected, up_to_date
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.kube.objects import Objects
from zonal_ri.kube.ours import GENERATED, ORIGINAL, POOL, is_ours
from zonal_ri.kube.quantities import CPU, ONE
from zonal_ri.launches.model import DEFAULT_CLASS
from zonal_ri.launches.obstacles import Obstacles
from zonal_ri.pricing.spare import is_allowance

_HEAVIEST_OVERLAY = 10_000


@dataclass(frozen=True, kw_only=True)
class Inputs:
    cluster: str
    objects: Objects
    catalog: Catalog
    snapshot: Snapshot
    overlays: bool
    every_node_claim: bool  # whether having no NodeClaim in the input means having no node
    known: KnownCommitments = NOT_CONSIDERED


@dataclass
class Wanted:
    """What the cluster should have, by name."""

    nodepools: dict[str, Manifest] = field(default_factory=dict)  # the open and the held
    retired: dict[str, Manifest] = field(default_factory=dict)
    overlays: dict[str, Manifest] = field(default_factory=dict)
    conflicts: dict[str, str] = field(default_factory=dict)  # NodePools that we need, and may not write
    notes: list[str] = field(default_factory=list)


def retire_the_rest(objects: Objects, wanted: Wanted) -> Wanted:
    """Retire every generated NodePool that `wanted` does not have."""
    for existing in objects.generated:
        if existing.name not in wanted.nodepools:
            wanted.retired[existing.name] = _retired(up_to_date(existing, objects))
        if not is_ours(existing):
            wanted.conflicts[existing.name] = (
                f"NodePool {existing.name} has lost its label, so its cap is not kept current: "
                f"kubectl label nodepool {existing.name} {GENERATED}=true --overwrite"
            )
    return wanted


class Renderer:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._snapshot = inputs.snapshot
        self._pools = {pool.pool_id: pool for pool in inputs.snapshot.offerings}
        self._existing = {nodepool.name: nodepool for nodepool in inputs.objects.generated}
        claims = inputs.objects.node_claims
        self._staying = Counter(claim.nodepool for claim in claims if not claim.metadata.deletion_timestamp)
        self._draining = Counter(claim.nodepool for claim in claims if claim.metadata.deletion_timestamp)
        self._being_replaced = Counter(claim.nodepool for claim in claims if claim.being_replaced)
        self._obstacles = Obstacles(inputs.objects.manifests, inputs.catalog)
        # Two overlays of one weight conflict, and Karpenter might drop the user's.
        taken = {overlay.spec.weight for overlay in inputs.objects.overlays if not is_ours(overlay)}
        self._overlay_weight = next(w for w in range(_HEAVIEST_OVERLAY, 0, -1) if w not in taken)

    def wanted(self, pairing: Pairing) -> Wanted:
        objects = self._inputs.objects
        wanted = Wanted(notes=[f"{each.reason}; it is set aside" for each in objects.unreadable])
        wanted.notes += [*self._doubts_about_the_name(pairing), *pairing.notes]
        wanted.notes += in_words(self._inputs.known.commitments.not_seen)
        for name in pairing.conflicts:
            wanted.conflicts[name] = f"NodePool {name} has the name that one of ours needs: rename it"
        for name, pair in pairing.pairs.items():
            if (closed := self._why_closed(pair)) and not self._is_in_use(name, pair):
                line = f"{pair.pool_id} is held back from NodePool {pair.original.name}: {closed}"
                wanted.notes.append(Note(line, "pairs of NodePool and pool are held back"))
            else:
                self._add(wanted, self._for_pair(name, pair, wanted.notes), pair.hardware)
        allowances = AllowanceCaps(objects, self._inputs.catalog, self._inputs.known)
        for nodepool in allowances.wanted(pairing, wanted.notes):
            wanted.nodepools[nodepool["metadata"]["name"]] = nodepool
        for name, existing in self._existing.items():
            if name not in pairing.pairs and (doubt := self._why_not_retire(existing, pairing)):
                self._add(wanted, self._held(existing), self._hardware(existing))
                wanted.notes.append(held(name, doubt))
        if (
            self._inputs.overlays
            and (pairing.pairs.keys() & wanted.nodepools.keys()) - wanted.overlays.keys()
        ):
            wanted.notes.append("no overlay is made while another account may be using the idle slots")
        return retire_the_rest(objects, wanted)

    def everything(self) -> tuple[list[Manifest], list[str]]:
        """With the retired that have nodes, for a GitOps tool that deletes whatever is not printed."""
        inputs = self._inputs
        matchmaker = Matchmaker(inputs.objects, inputs.catalog, self._snapshot.offerings)
        wanted = self.wanted(matchmaker.pairing(inputs.known.spare.vcpus))
        nodepools = dict(wanted.nodepools)
        originals = {original.name for original in inputs.objects.originals}
        for name in sorted(self._occupied() - nodepools.keys() - originals):
            nodepool = wanted.retired.get(name) or matchmaker.rebuild(name, self._every_pool())
            if nodepool is None:
                causes = "".join(f"; {each.reason}" for each in inputs.objects.unreadable[:1])
                raise ZonalRiError(
                    f"NodePool {name} still has nodes, which a prune would delete, and it cannot be rebuilt "
                    f"from the input: add it (kubectl get nodepools -o json), or its original{causes}"
                )
            nodepools[name] = _retired(nodepool)
            line = f"{name} is no longer wanted, and is kept at a cap of 0 until it is empty"
            wanted.notes.append(Note(line, "generated NodePools are retired"))
        printed = [nodepools[name] for name in sorted(nodepools)]
        printed += [wanted.overlays[name] for name in sorted(wanted.overlays)]
        return printed, [*wanted.notes, *wanted.conflicts.values()]

    def _for_pair(self, name: str, pair: Pair, notes: list[str]) -> Manifest:
        pool = self._pools[pair.pool_id]
        per_node = pair.hardware.vcpus * ONE
        own = self._tagged(name, pool)
        # A slot whose discount another account would use saves nothing, so it is not offered.
        others = pool.used - own + self._inputs.known.spare.borrowers.get(pool.pool_id, 0)
        left_by_others = pool.reserved + pool.withheld - pool.claimed - others
        slots = max(0, left_by_others)
        ceiling = pair.original.spec.limits.get(CPU, float("inf"))
        cluster = self._inputs.cluster

        doubt = self._why_closed(pair)
        if pool.stale:
            doubt = "the count is stale"
        elif pool.withheld:
            doubt = "an RI is being modified"
        if not own and slots < self._staying[name]:
            # Under a wrong cluster name its own nodes would count against it, and be evicted.
            doubt = (
                doubt or f"the ledger shows none of its nodes in cluster {cluster}; is that the right name?"
            )
            slots += self._staying[name]

        cap = int(min(slots * per_node, ceiling))
        if doubt:
            notes.append(held(name, doubt))
            last_cap = self._existing[name].spec.limits.get(CPU, cap) if name in self._existing else cap
            nodes = self._staying[name] if self._knows_nodes_of(name) else own
            return hold(pair.nodepool, last_cap=min(last_cap, ceiling), in_use=nodes * per_node)

        # A node that is on its way out is no reason to expose the others, whichever NodePool it is in.
        nodes = max(self._staying[name], own - self._draining[name]) - self._being_replaced[name]
        slots_soon = max(0, left_by_others + self._leaving_others(name, pool))
        too_many = nodes * per_node > min(slots_soon * per_node, ceiling)
        nodepool = generated.capped(pair.nodepool, cap)
        return unprotected(nodepool) if too_many else protected(nodepool)

    def _why_closed(self, pair: Pair) -> str | None:
        """Why no more should be launched there for now, though its nodes may stay."""
        node_class = self._inputs.objects.manifests.class_of(pair.original) or DEFAULT_CLASS
        return pair.why_too_dear or self._obstacles.in_zone(node_class, self._pools[pair.pool_id].zone)

    def _is_in_use(self, name: str, pair: Pair) -> bool:
        has_nodes = (
            self._staying[name] or self._draining[name] or self._tagged(name, self._pools[pair.pool_id])
        )
        return name in self._existing or bool(has_nodes)

    def _doubts_about_the_name(self, pairing: Pairing) -> Iterator[str]:
        """Under a mistyped name, the cluster's own instances would be taken for another cluster's."""
        cluster = self._inputs.cluster
        usage = [each for pool in self._every_pool() for each in pool.usage]
        if any(each.cluster == cluster for each in usage):
            return
        ours = {original.name for original in self._inputs.objects.originals}
        ours |= pairing.pairs.keys() | self._existing.keys()
        elsewhere = {each.cluster: each.nodepool for each in usage if each.cluster and each.nodepool in ours}
        for other, nodepool in sorted(elsewhere.items()):
            yield (
                f"{nodepool} has instances in cluster {other} and none in {cluster}: "
                f"if this is that cluster, pass --cluster {other}"
            )

    def _leaving_others(self, name: str, pool: Offering) -> int:
        """The pool's instances that Karpenter is already removing from our other NodePools."""
        others = {usage.nodepool for usage in pool.usage} & (self._existing.keys() - {name})
        return sum(
            min(self._tagged(other, pool), self._draining[other] + self._being_replaced[other])
            for other in others
        )

    def _why_not_retire(self, existing: NodePool, pairing: Pairing) -> str | None:
        """A NodePool that no pair asks for is retired only when the reason is known."""
        annotations = existing.metadata.annotations
        original = annotations.get(ORIGINAL, "")
        pool_id = annotations.get(POOL, "")
        if CAPPED_AT in annotations or is_allowance(pool_id) or self._has_ended(pool_id):
            return None
        if original in pairing.in_doubt:
            return pairing.in_doubt[original]
        if original not in pairing.eligible:
            return None
        if pool_id not in self._pools:
            return "the ledger has no news of its pool"
        if not self._hardware(existing):
            return "its type is missing from the catalog"
        return None

    def _has_ended(self, pool_id: str) -> bool:
        snapshot = self._snapshot
        if pool_id in self._pools:
            return False
        if any(pool.pool_id == pool_id for pool in snapshot.retired):
            return True
        return snapshot.complete and all(damage.pool_id != pool_id for damage in snapshot.damage)

    def _held(self, existing: NodePool) -> Manifest:
        in_use = last_cap = existing.spec.limits.get(CPU, 0)
        hardware = self._hardware(existing)
        if hardware and self._knows_nodes_of(existing.name):
            in_use = self._staying[existing.name] * hardware.vcpus * ONE
        elif hardware and (pool := self._pools.get(existing.metadata.annotations.get(POOL, ""))):
            in_use = self._tagged(existing.name, pool) * hardware.vcpus * ONE
        return hold(up_to_date(existing, self._inputs.objects), last_cap=last_cap, in_use=in_use)

    def _add(self, wanted: Wanted, nodepool: Manifest, hardware: Hardware | None) -> None:
        name = nodepool["metadata"]["name"]
        wanted.nodepools[name] = nodepool
        if self._inputs.overlays and self._may_have_overlay(name):
            vcpus = hardware.vcpus if hardware else 1
            wanted.overlays[name] = generated.overlay(name, vcpus, self._overlay_weight)

    def _may_have_overlay(self, name: str) -> bool:
        """An overlay has Karpenter move pods into a slot, which raises the bill if the slot is lent."""
        known = self._inputs.known
        if known.failure or known.expired:  # one failed read must not rewrite every overlay
            return any(overlay.name == name for overlay in self._inputs.objects.overlays)
        return not any(doubt.kind is Kind.OTHER_ACCOUNTS for doubt in known.commitments.doubts)

    def _hardware(self, existing: NodePool) -> Hardware | None:
        _, _, rest = existing.metadata.annotations.get(POOL, "").partition("/")
        instance_type, _, _ = rest.partition("/")
        return self._inputs.catalog.types.get(instance_type)

    def _tagged(self, name: str, pool: Offering) -> int:
        """The NodePool's instances, as the ledger counts them."""
        clusters = (self._inputs.cluster, None)
        return sum(
            usage.instances for usage in pool.usage if usage.nodepool == name and usage.cluster in clusters
        )

    def _knows_nodes_of(self, name: str) -> bool:
        return self._inputs.every_node_claim or bool(self._staying[name] or self._draining[name])

    def _every_pool(self) -> tuple[Offering, ...]:
        return self._snapshot.offerings + self._snapshot.retired

    def _occupied(self) -> set[str]:
        """The generated NodePools that have a node, or might."""
        occupied = {name for name in (*self._staying, *self._draining) if name}
        for pool in self._every_pool():
            occupied.update(usage.nodepool for usage in pool.usage if self._tagged(usage.nodepool, pool))
        occupied = {name for name in occupied if name.startswith(GENERATED_PREFIX)}

        snapshot = self._snapshot
        trusted = snapshot.complete and not any(pool.stale for pool in snapshot.offerings)
        damaged = {damage.pool_id for damage in snapshot.damage}
        for name, existing in self._existing.items():
            # One that is live and still open could launch between now and the prune.
            could_launch = existing.metadata.uid and existing.spec.limits.get(CPU)
            if could_launch or not trusted or existing.metadata.annotations.get(POOL, "") in damaged:
                occupied.add(name)
        return occupied


def _retired(nodepool: Manifest) -> Manifest:
    return unprotected(generated.capped(nodepool, 0))
