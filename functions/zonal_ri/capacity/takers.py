"""Who wants slots. For Karpenter, a taker is a generated NodePool, and its group is the original.

A slot is one instance of a pool, or one vCPU of an allowance.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from zonal_ri.catalog.hardware import Hardware
from zonal_ri.pricing.spare import is_allowance


def slots_in(pool_id: str, hardware: Hardware) -> int:
    """How many of the pool's or allowance's slots one such node holds."""
    return hardware.vcpus if is_allowance(pool_id) else 1


@dataclass(frozen=True, kw_only=True)
class Launch:
    """A node that is starting. No work has landed on it, so it can still be called off."""

    id: str
    began_at: datetime
    slots: int = 1
    last_chance: bool = False  # work is about to land
    had_claim: bool = False  # the ledger granted it a slot
    undecided_for: timedelta = timedelta(0)


@dataclass(frozen=True, kw_only=True)
class Taker:
    name: str  # as its instances are tagged
    pool_id: str
    group: str = ""
    slot_size: Mapping[str, float] = field(default_factory=dict)  # what a slot uses of the group's limits

    # The slots that its nodes hold, by the node's stage of life.
    launches: tuple[Launch, ...] = ()
    running: int = 0
    being_replaced: int = 0
    draining: int = 0
    lingering: int = 0  # draining for so long that no launch can count on their slots
    lists_every_node: bool = True  # if not, the ledger's count of its instances stands in
    largest_node: int = 1

    moving_in: int = 0  # the slots that a move under way is about to launch into
    last_share: int | None = None  # what it was last allowed
    notice: timedelta = timedelta(0)  # how long a slot must last to be worth a launch
    why_held: str | None = None  # the scheduler's own reason to launch no more
    paused: bool = False
    retired: bool = False

    @property
    def nodes(self) -> int:
        """The slots that count against its share."""
        return self.running + sum(launch.slots for launch in self.launches)

    @property
    def leaving(self) -> int:
        return self.being_replaced + self.draining + self.lingering
