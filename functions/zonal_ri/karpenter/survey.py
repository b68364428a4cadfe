"""Which generated NodePools a cluster has or should have, and each one's share of its pool. No I/O.

The renderer and refill both start from this, so they agree on which slots may be used.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

from zonal_ri.accounting.offerings import Snapshot
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.capacity.races import mostly_covered
from zonal_ri.capacity.rooms import has_ended, instances_of
from zonal_ri.capacity.shares import allot
from zonal_ri.capacity.takers import Launch, Taker, slots_in
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.karpenter import takers
from zonal_ri.karpenter.commitments import NOT_CONSIDERED, KnownCommitments
from zonal_ri.karpenter.generated import CAPPED_AT, vcpus_by_name
from zonal_ri.karpenter.notes import Note
from zonal_ri.karpenter.pairing import Matchmaker, Pair, Pairing, users_objects
from zonal_ri.kube.nodepools import NodeClaim, NodePool
from zonal_ri.kube.objects import Objects
from zonal_ri.kube.ours import ORIGINAL, POOL, is_for_slots
from zonal_ri.kube.quantities import CPU, ONE
from zonal_ri.last_result import LastResult
from zonal_ri.launches.model import DEFAULT_CLASS
from zonal_ri.launches.obstacles import Obstacles
from zonal_ri.launches.template import NodeTemplate
from zonal_ri.pricing.spare import is_allowance


@dataclass(frozen=True)
class Requests:
    """What refill asks of the caps."""

    paused: frozenset[str] = frozenset()  # NodePools that are to launch nothing for a moment
    # A move that needs more room than the caps leave: its NodeClaim, and its slots in each NodePool.
    moving_out: str | None = None
    moving_in: Mapping[str, int] = field(default_factory=dict)


NO_REQUESTS = Requests()


@dataclass(frozen=True, kw_only=True)
class Facts:
    cluster: str | None  # as its instances are tagged. None takes every cluster's for its own
    objects: Objects
    catalog: Catalog
    snapshot: Snapshot
    now: datetime
    known: KnownCommitments = NOT_CONSIDERED
    every_node_claim: bool = True  # whether having no NodeClaim in the input means having no node
    races: takers.Races | None = None
    requests: Requests = NO_REQUESTS


@dataclass(frozen=True, kw_only=True)
class Paid:
    """Our nodes in one pool that no commitment covers."""

    pool_id: str
    hourly_cost: float | None  # at the list price
    overhang: bool  # of a node that an allowance mostly covers, and that is meant to stay


class Survey:
    def __init__(self, facts: Facts, pairing: Pairing) -> None:
        self.facts = facts
        self.pairing = pairing
        self.existing = {each.name: each for each in facts.objects.generated if is_for_slots(each)}
        self._overflow_of = {
            each.name: each.metadata.annotations.get(ORIGINAL, "")
            for each in facts.objects.generated
            if not is_for_slots(each)
        }
        self.notes: list[str] = []
        self.claims: dict[str | None, list[NodeClaim]] = defaultdict(list)  # by NodePool
        for claim in facts.objects.node_claims:
            self.claims[claim.nodepool].append(claim)
        self._claims_by_name = {claim.name: claim for claim in facts.objects.node_claims}
        self._pools = {pool.pool_id: pool for pool in facts.snapshot.offerings}
        self._obstacles = Obstacles(facts.objects.manifests, facts.catalog)

        self.takers = {taker.name: taker for taker in map(self._with_nodes, self._takers())}
        self.limits = {
            original.name: self._left_of_limits(original)
            for original in facts.objects.originals
            if original.spec.limits and original.name in pairing.eligible
        }
        self.capacity = allot(
            sorted(self.takers.values(), key=self._precedence, reverse=True),
            self.limits,
            cluster=facts.cluster,
            snapshot=facts.snapshot,
            spare=replace(facts.known.spare, doubt=facts.known.why_allowances_are_held),
            now=facts.now,
            cost_elsewhere=self._cost_elsewhere,
        )

    @property
    def free_for_moves(self) -> Counter[str]:
        """By pool id. An allowance's cap can rest on an old reading, but a move cannot."""
        free = self.capacity.free_for_moves
        return Counter({id: free[id] for id in free if not (is_allowance(id) and self.facts.known.failure)})

    @property
    def free_within_shares(self) -> Counter[str]:
        """Those of `free_for_moves` that some NodePool may launch into."""
        unused = Counter[str]()
        for name, taker in self.takers.items():
            unused[taker.pool_id] += max(0, self.capacity.shares[name].slots - taker.nodes)
        return self.free_for_moves & unused

    @cached_property
    def originals(self) -> dict[str, str]:
        """By generated NodePool, whether it exists or is wanted."""
        return {name: taker.group for name, taker in self.takers.items()} | self._overflow_of

    def slot_in_millicores(self, taker: Taker) -> int:
        if is_allowance(taker.pool_id):
            return ONE
        _, _, rest = taker.pool_id.partition("/")
        hardware = self.facts.catalog.types.get(rest.partition("/")[0])
        return (hardware.vcpus if hardware else vcpus_by_name(taker.name, taker.group) or 1) * ONE

    def paid_for(self) -> Iterator[Paid]:
        catalog = self.facts.catalog
        for pool_id, slots in self.capacity.paid.items():
            rivals = [taker for taker in self.takers.values() if taker.pool_id == pool_id]
            types = {claim.instance_type for taker in rivals for claim in self.claims[taker.name]}
            types &= catalog.types.keys()
            zone, name, *_ = pool_id.split("/")
            slot_prices = [
                price / slots_in(pool_id, catalog.types[instance_type])
                for (instance_type, *billed_as), price in catalog.on_demand.items()
                if instance_type in types and PoolKey(zone, name, *billed_as).id == pool_id
            ]
            largest = max(taker.largest_node for taker in rivals)
            yield Paid(
                pool_id=pool_id,
                hourly_cost=round(slots * max(slot_prices), 6) if slot_prices else None,
                overhang=is_allowance(pool_id) and mostly_covered(largest, largest - slots),
            )

    def _takers(self) -> Iterator[Taker]:
        for name, pair in self.pairing.pairs.items():
            closed = self._why_closed(pair)
            if closed and not self._is_in_use(name, pair):
                line = f"{pair.pool_id} is held back from NodePool {pair.original.name}: {closed}"
                self.notes.append(Note(line, "pairs of NodePool and pool are held back"))
                continue
            yield Taker(
                name=name,
                pool_id=pair.pool_id,
                group=pair.original.name,
                slot_size=pair.slot_size,
                notice=pair.notice,
                why_held=closed,
                paused=name in self.facts.requests.paused,
                moving_in=self.facts.requests.moving_in.get(name, 0),
            )
        for name, existing in self.existing.items():
            if name not in self.pairing.pairs:
                doubt = self._why_not_retire(existing)
                annotations = existing.metadata.annotations
                pool_id, original = annotations.get(POOL, ""), annotations.get(ORIGINAL, "")
                yield Taker(name=name, pool_id=pool_id, group=original, why_held=doubt, retired=not doubt)

    def _with_nodes(self, taker: Taker) -> Taker:
        facts = self.facts
        claims = self.claims[taker.name]
        existing = self.existing.get(taker.name)
        if existing and CPU in existing.spec.limits:
            taker = replace(taker, last_share=existing.spec.limits[CPU] // self.slot_in_millicores(taker))
        if claims:
            return takers.with_nodes(taker, claims, facts.catalog, facts.races, facts.now)
        if facts.every_node_claim or is_allowance(taker.pool_id):
            return taker
        if taker.why_held and taker.pool_id not in self._pools:
            return replace(taker, running=taker.last_share or 0)  # nothing says how many nodes it has
        return replace(taker, lists_every_node=False)

    def _why_closed(self, pair: Pair) -> str | None:
        """Why no more should be launched there for now, though its nodes may stay."""
        pool = self._pools.get(pair.pool_id)
        node_class = self.facts.objects.manifests.class_of(pair.original) or DEFAULT_CLASS
        return pair.why_too_dear or (self._obstacles.in_zone(node_class, pool.zone) if pool else None)

    def _is_in_use(self, name: str, pair: Pair) -> bool:
        pool = self._pools.get(pair.pool_id)
        counted = pool and instances_of(self.facts.cluster, pool)[name]
        return bool(name in self.existing or self.claims[name] or counted)

    def _why_not_retire(self, existing: NodePool) -> str | None:
        """A NodePool that no pair asks for is retired only when the reason is known."""
        annotations = existing.metadata.annotations
        original = annotations.get(ORIGINAL, "")
        pool_id = annotations.get(POOL, "")
        if CAPPED_AT in annotations or (
            not is_allowance(pool_id) and has_ended(pool_id, self.facts.snapshot)
        ):
            return None
        if original not in self.pairing.eligible:
            return self.pairing.in_doubt.get(original)
        if is_allowance(pool_id):
            return self.facts.known.why_allowances_are_held
        if pool_id not in self._pools:
            return "the ledger has no news of its pool"
        if self._pools[pool_id].instance_type not in self.facts.catalog.types:
            return "its type is missing from the catalog"
        return None

    def _precedence(self, taker: Taker) -> tuple[int, str]:
        pair = self.pairing.pairs.get(taker.name)
        return pair.nodepool["spec"].get("weight", 0) if pair else 0, taker.name

    def _left_of_limits(self, original: NodePool) -> dict[str, float]:
        """As for Karpenter, a node that is being replaced does not count."""
        facts = self.facts
        family = [original.name, *(name for name, its in self.originals.items() if its == original.name)]
        sizes = [
            takers.size_of(claim, self.takers.get(name), facts.catalog)
            for name in family
            for claim in self.claims[name]
            if not claim.leaving and claim.name != facts.requests.moving_out
        ]
        if not (facts.every_node_claim or self.claims[original.name]):
            sizes.append(original.status.resources)
        return {
            resource: limit - sum(size.get(resource, 0) for size in sizes)
            for resource, limit in original.spec.limits.items()
        }

    def _cost_elsewhere(self, launch: Launch) -> float | None:
        claim = self._claims_by_name[launch.id]
        taker = self.takers[claim.nodepool or ""]
        launches = self.pairing.launches
        original = launches.manifests.nodepools.get(taker.group)
        if original is None:
            return None
        return takers.cost_elsewhere(claim, taker.pool_id, NodeTemplate.of(launches, original))


class Surveyor:
    """Repeats a survey only when its facts change, and the pairing only when an original or pool does."""

    def __init__(self) -> None:
        self._pairing = LastResult[Pairing]()
        self._survey = LastResult[Survey]()

    def survey(self, facts: Facts) -> Survey:
        facts = replace(facts, now=facts.now.replace(second=0, microsecond=0))
        return self._survey.of(facts, lambda: Survey(facts, self._pair(facts)))

    def _pair(self, facts: Facts) -> Pairing:
        pools = facts.snapshot.offerings
        allowances = list(facts.known.spare.vcpus)
        places = [(pool.pool_id, pool.zone_id) for pool in pools]
        depends_on = (users_objects(facts.objects), facts.catalog, places, allowances)
        return self._pairing.of(
            depends_on, lambda: Matchmaker(facts.objects, facts.catalog, pools).pairing(allowances)
        )
