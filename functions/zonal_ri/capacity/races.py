"""Which launches lose, when more were made than there are slots.

A scheduler that takes no claims, such as Karpenter, launches on a count that is seconds old. Its node takes
a minute or more to start, which is time enough to notice that the slot was taken, and to call it off.

Two clusters that raced must not both give way, and they cannot talk. So each waits for a different time:

    contested   5 s              15 s                 30 s            work lands
    ├───────────┼────────────────┼────────────────────┼───────────────┤
                the first by     the next by name,    the one whose claim was granted,
                name gives way   if it still must     if it still must
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from math import inf

from zonal_ri.capacity.rooms import Room
from zonal_ri.capacity.takers import Launch, Taker
from zonal_ri.pricing.spare import is_allowance

# What a launch's work would cost an hour if it were called off. None unless that is less than its own price.
CostElsewhere = Callable[[Launch], float | None]

_FIRST_TURN = timedelta(seconds=5)  # a peer's launch is both claimed and counted for one of its passes
_EACH_TURN = timedelta(seconds=10)
_LAST_TURN = timedelta(seconds=30)


@dataclass
class Verdicts:
    """By the launch's id, its pool's."""

    lost: dict[str, str] = field(default_factory=dict)
    undecided: dict[str, str] = field(default_factory=dict)
    uncounted: dict[str, str] = field(default_factory=dict)  # the ledger does not show its instance yet

    def judge(
        self, room: Room, takers: Sequence[Taker], now: datetime, cost_elsewhere: CostElsewhere
    ) -> None:
        """Adds the launches into one pool."""
        if room.doubt:
            return
        launches = [(taker, launch) for taker in takers for launch in taker.launches]
        left = room.slots - room.claimed - sum(taker.running + taker.lingering for taker in takers)
        left += sum(min(room.namesakes[taker.name], taker.nodes + taker.leaving) for taker in takers)
        ending = max(room.ending_within(taker.notice, now) for taker in takers)
        costs = {}
        if sum(launch.slots for _, launch in launches) > left - ending:
            costs = {launch.id: cost_elsewhere(launch) for _, launch in launches}

        # A slot saves the most under the work that would cost the most without it.
        launches.sort(key=lambda each: (-(costs.get(each[1].id) or inf), each[1].began_at, each[1].id))
        uncounted = {launch.id for taker in takers for launch in _uncounted(room, taker)}
        for taker, launch in launches:
            # A replacement strands no new work, and the scheduler would only launch it again.
            lasting = left - (0 if taker.being_replaced else room.ending_within(taker.notice, now))
            if costs.get(launch.id) is None or mostly_covered(launch.slots, lasting):
                if left > 0 and launch.id in uncounted:
                    self.uncounted[launch.id] = taker.pool_id
            elif mostly_covered(launch.slots, lasting + room.held_by_peers) and _may_wait(room, launch):
                self.undecided[launch.id] = taker.pool_id
            else:
                self.lost[launch.id] = taker.pool_id
                continue
            left -= launch.slots

    def carried_out(self, taker: Taker) -> Taker:
        """As it will be once the launches that it has lost are called off."""
        kept = tuple(launch for launch in taker.launches if launch.id not in self.lost)
        called_off = sum(launch.slots for launch in taker.launches if launch.id in self.lost)
        return replace(taker, launches=kept, draining=taker.draining + called_off) if called_off else taker


def mostly_covered(size: int, slots: int) -> bool:
    """A node may overhang an allowance, and pay for the part that does. In a pool it has a slot or none."""
    return slots * 2 >= size


def _uncounted(room: Room, taker: Taker) -> list[Launch]:
    """The ledger counts instances, not which they are. So those that it lacks are taken to be the newest."""
    if is_allowance(taker.pool_id):
        return []
    lacking = max(0, taker.nodes + taker.leaving - room.counted[taker.name])
    return sorted(taker.launches, key=lambda launch: launch.began_at, reverse=True)[:lacking]


def _may_wait(room: Room, launch: Launch) -> bool:
    turn = _LAST_TURN if launch.had_claim else min(_FIRST_TURN + room.rank * _EACH_TURN, _LAST_TURN)
    return not launch.last_chance and launch.undecided_for < turn
