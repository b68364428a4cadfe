"""A cluster's NodePools and NodeClaims, in the terms of capacity/."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from zonal_ri.accounting.pools import RESERVED
from zonal_ri.capacity.takers import Launch, Taker, slots_in
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.kube import labels
from zonal_ri.kube.nodepools import NodeClaim
from zonal_ri.kube.quantities import NODES, ONE
from zonal_ri.kube.requirements import Requirements
from zonal_ri.launches.template import NodeTemplate
from zonal_ri.pricing.spare import is_allowance

# A NodeClaim has these from its generated NodePool, which hides what its pods asked of them.
_PINNED = {labels.INSTANCE_TYPE, labels.ZONE, labels.CAPACITY_TYPE, labels.NODEPOOL}
# A drained node hands its slot to the node that takes its pods, unless something holds the drain up.
_LONGEST_DRAIN = timedelta(minutes=5)


@dataclass(frozen=True)
class Races:
    """What `sync` remembers of launches, by NodeClaim name."""

    undecided_for: Mapping[str, timedelta] = field(default_factory=dict)
    had_claim: Collection[str] = frozenset()
    too_late: Collection[str] = frozenset()  # pods have landed, though the node is not initialized


def with_nodes(
    taker: Taker, claims: Iterable[NodeClaim], catalog: Catalog, races: Races | None, now: datetime
) -> Taker:
    """Without `races`, as in `render`, nobody follows a node over time, so none is a launch or lingers."""
    launches = []
    running = being_replaced = draining = lingering = 0
    largest = 1
    for claim in claims:
        slots = slots_of(claim, taker.pool_id, catalog)
        deleted_at = claim.metadata.deletion_timestamp
        if races and deleted_at and now - deleted_at > _LONGEST_DRAIN:
            lingering += slots
        elif deleted_at:
            draining += slots
        elif claim.being_replaced:
            being_replaced += slots
        elif races and claim.created_at and may_be_called_off(claim) and claim.name not in races.too_late:
            launch = Launch(
                id=claim.name,
                began_at=claim.created_at,
                slots=slots,
                last_chance=claim.registered,
                had_claim=claim.name in races.had_claim,
                undecided_for=races.undecided_for.get(claim.name, timedelta(0)),
            )
            launches.append(launch)
        else:
            running += slots
            largest = max(largest, slots)
    return replace(
        taker,
        launches=tuple(launches),
        running=running,
        being_replaced=being_replaced,
        draining=draining,
        lingering=lingering,
        largest_node=largest,
    )


def slots_of(claim: NodeClaim, pool_id: str, catalog: Catalog) -> int:
    """Until it has launched, it is taken to become the smallest type that it lists, as EC2 prefers that."""
    if not is_allowance(pool_id):
        return 1
    listed = claim.spec.requirements.get(labels.INSTANCE_TYPE)
    names = [claim.instance_type] if claim.instance_type else (listed and listed.only) or ()
    return min((slots_in(pool_id, catalog.types[name]) for name in names if name in catalog.types), default=0)


def may_be_called_off(claim: NodeClaim) -> bool:
    """Karpenter makes another only for one of its own. A Capacity Reservation costs the same when empty."""
    by_karpenter = claim.owner("NodePool") is not None and not claim.marked_by_apply
    asked_for = claim.spec.requirements.get(labels.CAPACITY_TYPE)
    capacity_types = (
        [claim.labels.get(labels.CAPACITY_TYPE)] if claim.launched else asked_for and asked_for.only
    )
    return by_karpenter and claim.starting and not claim.leaving and RESERVED not in (capacity_types or ())


def cost_elsewhere(claim: NodeClaim, pool_id: str, original: NodeTemplate) -> float | None:
    """What the original would launch the NodeClaim's pods on. None unless that is cheaper."""
    grid = original.grid
    instance_type = claim.instance_type or pool_id.split("/")[1]
    if instance_type not in grid.axes.type_index:
        return None
    needs = Requirements(each for key, each in claim.spec.requirements.items() if key not in _PINNED)
    cheapest = original.cheapest(grid.launch_checks(needs, claim.requests))
    own = original.list_price([instance_type])
    return cheapest if cheapest and own and cheapest < own else None


def size_of(claim: NodeClaim, taker: Taker | None, catalog: Catalog) -> Mapping[str, float]:
    """What it counts for in a limit. `taker` is its NodePool's, unless that is an original."""
    size: Mapping[str, float] = claim.capacity or claim.requests
    if taker and not claim.capacity:
        slots = slots_of(claim, taker.pool_id, catalog)
        size = {resource: each * slots for resource, each in taker.slot_size.items()}
    return {**size, NODES: ONE}
