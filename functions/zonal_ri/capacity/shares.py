"""Each taker's share of its pool, and why it is no larger."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum

from zonal_ri.accounting.offerings import Snapshot
from zonal_ri.accounting.times import iso
from zonal_ri.capacity.ending import NOTICE_FOR_MOVES
from zonal_ri.capacity.races import CostElsewhere, Verdicts, mostly_covered
from zonal_ri.capacity.rooms import Room, room_in
from zonal_ri.capacity.takers import Taker
from zonal_ri.pricing.spare import Spare, is_allowance

# By group and then by resource, what its limits leave once its nodes are counted.
Limits = Mapping[str, Mapping[str, float]]

_ROUNDING = 1e-9


class Bound(StrEnum):
    """What keeps a share from being larger."""

    POOL = "pool"  # there are no more slots, or others hold them
    ENDING = "ending"
    LIMIT = "limit"
    PAUSED = "paused"
    DOUBT = "doubt"  # it is held at the nodes that it has
    RETIRED = "retired"


@dataclass(frozen=True, kw_only=True)
class Share:
    slots: int  # in all, those that it holds included
    bound: Bound
    reason: str
    overfull: bool = False  # some of the pool's running nodes are being paid for, and its own may be


@dataclass
class Capacity:
    shares: dict[str, Share] = field(default_factory=dict)  # by taker
    verdicts: Verdicts = field(default_factory=Verdicts)  # the shares take the lost launches as called off
    # The rest are by pool id.
    rooms: dict[str, Room] = field(default_factory=dict)
    free_for_moves: Counter[str] = field(default_factory=Counter)
    paid: Counter[str] = field(default_factory=Counter)  # the takers' slots that no commitment covers


def allot(
    takers: Sequence[Taker],
    limits: Limits,
    *,
    cluster: str | None,
    snapshot: Snapshot,
    spare: Spare,
    now: datetime,
    cost_elsewhere: CostElsewhere,
) -> Capacity:
    """The takers come in the order in which the scheduler tries them.

    Several are offered the same free slots, since any one may need them all. races.py settles who keeps them.
    """
    capacity = Capacity()
    by_pool = defaultdict(list)
    for taker in takers:
        by_pool[taker.pool_id].append(taker)
    for pool_id, rivals in by_pool.items():
        room = capacity.rooms[pool_id] = room_in(pool_id, rivals, cluster, snapshot, spare)
        capacity.verdicts.judge(room, rivals, now, cost_elsewhere)
        _share_out(pool_id, list(map(capacity.verdicts.carried_out, rivals)), capacity, cluster, now)
    for group, left in limits.items():
        members = [capacity.verdicts.carried_out(taker) for taker in takers if taker.group == group]
        _keep_within(dict(left), members, capacity)
    return capacity


def _share_out(
    pool_id: str, rivals: Sequence[Taker], capacity: Capacity, cluster: str | None, now: datetime
) -> None:
    room = capacity.rooms[pool_id]
    held = sum(map(room.held_by, rivals))
    excess = sum(_staying(room, taker) + taker.lingering for taker in rivals) - max(0, room.slots)
    largest = max(taker.largest_node for taker in rivals)
    overfull = not mostly_covered(largest, largest - excess)
    for taker in rivals:
        share = _share(room, taker, held - room.held_by(taker), cluster, now)
        if overfull and share.bound is not Bound.DOUBT and _staying(room, taker):
            share = replace(share, overfull=True)
        capacity.shares[taker.name] = share
    if room.doubt:
        return
    if excess > 0:
        capacity.paid[pool_id] = excess
    if (free := room.slots - room.claimed - held - room.ending_within(NOTICE_FOR_MOVES, now)) > 0:
        capacity.free_for_moves[pool_id] = free


def _share(room: Room, taker: Taker, held_by_rivals: int, cluster: str | None, now: datetime) -> Share:
    if taker.retired:
        return Share(slots=0, bound=Bound.RETIRED, reason="it is no longer wanted")
    slots = max(0, room.slots - room.claimed - held_by_rivals - taker.lingering)
    own = _nodes(room, taker)
    doubt = room.doubt or taker.why_held
    if not is_allowance(taker.pool_id) and not room.counted[taker.name] and taker.running > slots:
        # Under a wrong cluster name its own nodes would count against it, and be evicted.
        doubt = doubt or f"the ledger shows none of its nodes in cluster {cluster}; is that the right name?"
        slots += own
    if doubt:
        last_share = slots if taker.last_share is None else taker.last_share
        return Share(slots=min(last_share, own), bound=Bound.DOUBT, reason=doubt)
    if taker.paused and own < slots:
        return Share(
            slots=own, bound=Bound.PAUSED, reason="for a moment, to show the scheduler a cheaper move"
        )

    lasting = max(own, slots - room.ending_within(taker.notice, now))
    if room.next_expiry and lasting < slots:
        reason = f"an RI or plan ends at {iso(room.next_expiry)}, and work launched now could be stranded"
        return Share(slots=lasting, bound=Bound.ENDING, reason=reason)
    if taker.moving_in and mostly_covered(taker.moving_in, slots - own) and is_allowance(taker.pool_id):
        slots = max(slots, own + taker.moving_in)
    return Share(slots=slots, bound=Bound.POOL, reason="no other slot is free")


def _keep_within(left: dict[str, float], takers: Sequence[Taker], capacity: Capacity) -> None:
    """Divides what a group's limits leave. Its takers could all launch at once, so they cannot share."""

    def take(taker: Taker, slots: int) -> None:
        for resource in left:
            left[resource] -= slots * taker.slot_size.get(resource, 0)

    own = {taker.name: _nodes(capacity.rooms[taker.pool_id], taker) for taker in takers}
    for taker in takers:
        take(taker, own[taker.name] - taker.nodes)  # those that only the ledger shows
    for taker in sorted(takers, key=lambda each: not each.moving_in):
        share = capacity.shares[taker.name]
        more = max(0, share.slots - own[taker.name])
        for resource in left:
            size = taker.slot_size.get(resource, 0)
            if size and (fitting := max(0, int(left[resource] / size + _ROUNDING))) < more:
                more = fitting
                reason = f"the limit of {taker.group} on {resource} leaves no more"
                share = replace(share, slots=own[taker.name] + more, bound=Bound.LIMIT, reason=reason)
        capacity.shares[taker.name] = share
        take(taker, more)


def _nodes(room: Room, taker: Taker) -> int:
    if taker.lists_every_node:
        return taker.nodes
    return max(taker.nodes, room.counted[taker.name] - taker.leaving)


def _staying(room: Room, taker: Taker) -> int:
    """A node that is starting may yet be called off."""
    return _nodes(room, taker) - (taker.nodes - taker.running)
