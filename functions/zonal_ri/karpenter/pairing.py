"""Which NodePools to generate: one for each user's NodePool (an original) and each RI pool that it can use.

There is also one for each allowance: the types that some regional RIs or EC2 Instance plans match.

This does not depend on how many slots are free, so `sync` works it out again only when an original or
the set of pools changes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cache
from itertools import product

from zonal_ri.accounting.offerings import Offering
from zonal_ri.capacity.ending import notice_for_launches
from zonal_ri.capacity.takers import slots_in
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.catalog.hardware import Hardware
from zonal_ri.karpenter import generated, protection
from zonal_ri.karpenter.eligibility import Eligibility
from zonal_ri.karpenter.generated import ENABLED, Manifest
from zonal_ri.karpenter.notes import Note
from zonal_ri.karpenter.overflow import could_overflow, why_no_overflow
from zonal_ri.kube.labels import NODEPOOL
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.kube.objects import Objects, Unreadable
from zonal_ri.kube.ours import is_ours
from zonal_ri.launches.fences import POOLS, why_closed_to
from zonal_ri.launches.model import LaunchModel
from zonal_ri.launches.template import NodeTemplate, why_not_ready
from zonal_ri.pricing.spare import Allowance


@dataclass(frozen=True, kw_only=True)
class Pair:
    original: NodePool
    pool_id: str  # or the allowance's
    nodepool: Manifest  # the generated one, before its CPU limit is set
    slot_size: Mapping[str, float]  # the most of each resource that one slot counts for in a limit
    notice: timedelta  # how long a slot must last to be worth a launch
    why_too_dear: str | None  # prices change, so this holds the NodePool and does not retire it


@dataclass
class Pairing:
    launches: LaunchModel  # of the user's own NodePools
    pairs: dict[str, Pair] = field(default_factory=dict)  # by the generated NodePool's name
    # For `--consolidate`: the overflow NodePools by name, and why some originals have none.
    overflow: dict[str, Manifest] = field(default_factory=dict)
    overflow_notes: list[str] = field(default_factory=list)
    eligible: set[str] = field(default_factory=set)  # the originals that may have generated NodePools
    # Originals that an unreadable object concerns, and why. Their generated NodePools stay as they are.
    in_doubt: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # why each other original is not eligible
    unmatched: dict[tuple[str, str], str] = field(default_factory=dict)  # why, by eligible original and pool
    conflicts: list[str] = field(default_factory=list)  # names that we need, and a user's NodePool has
    notes: list[str] = field(default_factory=list)


def users_objects(objects: Objects) -> Objects:
    """All that a pairing depends on, besides the catalog and which pools there are."""
    overlays = tuple(overlay for overlay in objects.overlays if not is_ours(overlay))
    return replace(
        objects, generated=(), node_claims=(), nodes=(), shifted_zones=frozenset(), overlays=overlays
    )


class Matchmaker:
    def __init__(self, objects: Objects, catalog: Catalog, pools: Sequence[Offering]) -> None:
        self._objects = users_objects(objects)
        self._catalog = catalog
        self._pools = sorted(pools, key=lambda pool: pool.pool_id)
        self._launches = LaunchModel(catalog, self._objects.manifests, self._pools)
        self._rules = Eligibility(self._launches, objects.daemonsets, objects.pods)
        self._template = cache(lambda name: NodeTemplate.of(self._launches, self._rules.originals[name]))

    def pairing(self, allowances: Iterable[Allowance] = ()) -> Pairing:
        pairing = Pairing(self._launches)
        for original in self._objects.originals:
            if doubt := next(self._doubts(original), None):
                pairing.in_doubt[original.name] = doubt
            elif reason := self._rules.why_not_original(original):
                pairing.left_out[original.name] = reason
                opted_in = original.metadata.labels.get(ENABLED) == "true"
                topic = "NodePools are opted in but left out" if opted_in else "NodePools are not opted in"
                pairing.notes.append(Note(f"NodePool {original.name} is left out: {reason}", topic))
            else:
                pairing.eligible.add(original.name)
        for pool in self._pools:
            self._add_pool(pool, pairing)
        pairing.notes += self._shadowed_pools(pairing)
        for allowance, name in product(allowances, sorted(pairing.eligible)):
            self._add_allowance(self._rules.originals[name], allowance, pairing)
        for name in sorted({pair.original.name for pair in pairing.pairs.values()}):
            self._add_overflow(self._rules.originals[name], pairing)
        pairing.notes += self._launches.warnings
        return pairing

    def rebuild(self, name: str, pools: Sequence[Offering]) -> Manifest | None:
        """Generate a retired NodePool again, by finding the original and the RI pool that give its name."""
        unreadable = {each.name for each in self._objects.unreadable if each.kind == "NodePool"}
        originals = [original for original in self._objects.originals if original.name not in unreadable]
        for pool in pools:
            hardware = self._catalog.types.get(pool.instance_type)
            for original in originals:
                if hardware and generated.name_for(original.name, pool, hardware) == name:
                    return self._nodepool(name, original, pool, hardware)
        return None

    def _doubts(self, original: NodePool) -> Iterator[str]:
        for unreadable in self._objects.unreadable:
            if _concerns(unreadable, original):
                yield f"{unreadable.kind} {unreadable.name} cannot be read"

    def _add_pool(self, pool: Offering, pairing: Pairing) -> None:
        reasons: dict[str, str | None] = {}  # by original; None for a fence, which has its own note
        for name in sorted(pairing.eligible):
            original = self._rules.originals[name]
            if why_closed_to(original, pool.pool_id):
                fence = pairing.unmatched[name, pool.pool_id] = f"its annotation {POOLS} leaves it out"
                line = f"{pool.pool_id} is held back from NodePool {name}: {fence}"
                pairing.notes.append(Note(line, "pairs of NodePool and pool are fenced apart"))
                reasons[name] = None
            elif reason := self._add(original, pool, pairing):
                reasons[name] = pairing.unmatched[name, pool.pool_id] = reason

        if not pairing.eligible:
            line = f"{pool.pool_id} is left out: no NodePool is opted in and eligible"
            pairing.notes.append(Note(line, "pools are left out"))
        # Few NodePools suit every pool. That matters only if no other can fill it.
        is_filled = len(reasons) < len(pairing.eligible)
        for name, reason in reasons.items():
            if reason:
                line = f"{pool.pool_id} is left out of NodePool {name}: {reason}"
                topic = "pairs do not match, in pools that no NodePool can fill"
                pairing.notes.append(Note(line, topic, is_minor=is_filled))

    def _add(self, original: NodePool, pool: Offering, pairing: Pairing) -> str | None:
        """Add the NodePool for this original and pool to the pairing, or return the reason not to."""
        hardware = self._catalog.types.get(pool.instance_type)
        if not hardware:
            return f"the catalog has no {pool.instance_type}"
        if reason := self._rules.why_not_pool(original, pool, hardware):
            return reason
        name = generated.name_for(original.name, pool, hardware)
        if name in self._rules.originals:
            pairing.conflicts.append(name)
            return f"a NodePool that is not ours has the name {name}"
        nodepool = self._nodepool(name, original, pool, hardware)
        pairing.pairs[name] = self._pair(original, pool.pool_id, nodepool, [hardware.name])
        pairing.notes += self._warnings(name, pairing.pairs[name], hardware)
        return None

    def _pair(self, original: NodePool, pool_id: str, nodepool: Manifest, types: Sequence[str]) -> Pair:
        template = self._template(original.name)
        slot_size = {}
        for resource in original.spec.limits:
            slot_size[resource] = max(
                template.size_of(name, resource) / slots_in(pool_id, self._catalog.types[name])
                for name in types
            )
        disruption = original.spec.disruption
        consolidates = (
            disruption.consolidation_policy != "WhenEmpty" and disruption.consolidate_after != "Never"
        )
        return Pair(
            original=original,
            pool_id=pool_id,
            nodepool=nodepool,
            slot_size=slot_size,
            notice=notice_for_launches(
                template.list_price(types), template.cheapest(), consolidates=consolidates
            ),
            why_too_dear=self._rules.why_too_dear(original, types),
        )

    def _shadowed_pools(self, pairing: Pairing) -> Iterator[str]:
        """A heavier NodePool takes the pods first, so slots idle unless it can fill them too."""
        filled_by = defaultdict(set)
        for pair in pairing.pairs.values():
            filled_by[pair.original.name].add(pair.pool_id)
        for name, pool_ids in filled_by.items():
            for rival in self._rules.heavier_rivals(self._rules.originals[name]):
                if idle := pool_ids - filled_by.get(rival, set()):
                    line = (
                        f"NodePool {rival} is tried before the RIs of {name}, so {min(idle)} stays idle for "
                        f"any pod that both can run: give {name} the higher weight, "
                        f"or opt {rival} in and let it launch that type On-Demand"
                    )
                    yield Note(line, "NodePools are tried before RIs")

    def _add_allowance(self, original: NodePool, allowance: Allowance, pairing: Pairing) -> None:
        """Most of an Organization's allowances do not suit a given NodePool, so that gets no note."""
        if why_closed_to(original, allowance.id):
            return
        instance_types = self._rules.types_for(original, allowance)
        name = generated.name_for_allowance(original.name, allowance)
        if instance_types and name in self._rules.originals:
            pairing.conflicts.append(name)
        elif instance_types:
            weight = self._rules.allowance_weight(original)
            nodepool = generated.for_allowance(name, original, allowance, instance_types, weight)
            generated.keep_out_of(self._rules.local_zones_of(original), nodepool["spec"])
            nodepool = protection.noting_users_budget(nodepool, original)
            pairing.pairs[name] = self._pair(original, allowance.id, nodepool, instance_types)

    def _add_overflow(self, original: NodePool, pairing: Pairing) -> None:
        name = generated.name_for_overflow(original.name)
        if name in self._rules.originals or not could_overflow(self._launches, original):
            return
        if reason := why_no_overflow(self._rules, original):
            pairing.overflow_notes.append(f"NodePool {original.name} gets no overflow NodePool: {reason}")
        else:
            pairing.overflow[name] = protection.noting_users_budget(
                generated.for_overflow(original), original
            )

    def _nodepool(self, name: str, original: NodePool, pool: Offering, hardware: Hardware) -> Manifest:
        weight = self._rules.weight(original, hardware)
        reserved = self._rules.has_reservation_in(original, pool)
        nodepool = generated.from_original(name, original, pool, weight, reserved=reserved)
        return protection.noting_users_budget(nodepool, original)

    def _warnings(self, name: str, pair: Pair, hardware: Hardware) -> Iterator[str]:
        original = pair.original
        if reason := why_not_ready(original, self._objects.manifests.class_of(original)):
            yield Note(f"{name} may not launch for now: {reason}", "generated NodePools are not Ready")
        if resource := self._rules.limit_below_one_node(original, hardware):
            line = f"{name} cannot launch: {original.name}'s limit on {resource} is below one node"
            yield Note(line, "generated NodePools cannot launch")
        for other in self._rules.overtaken(original):
            yield f"NodePool {other} has the weight of {original.name}, whose RIs are now tried first"
        for other in self._rules.still_ahead(original):
            yield f"NodePool {other} is tried before the RIs of {original.name}: no weight is free above"
        if not protection.is_protected(protection.protected(pair.nodepool)):
            yield f"NodePool {original.name} has no room for another budget, so its RI nodes can be emptied"


def _concerns(unreadable: Unreadable, original: NodePool) -> bool:
    if unreadable.kind == "NodePool":
        return unreadable.name == original.name
    if original.metadata.labels.get(ENABLED) != "true":
        return False
    if unreadable.kind in ("DaemonSet", "NodeOverlay"):
        # These matter only if they select the original by name.
        return {NODEPOOL, original.name} <= unreadable.words
    node_class = original.spec.template.spec.node_class_ref
    return node_class is not None and (node_class.kind, node_class.name) == (unreadable.kind, unreadable.name)
