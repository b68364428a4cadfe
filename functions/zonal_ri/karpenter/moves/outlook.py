"""What the last plan found."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from zonal_ri.accounting.not_seen import NotSeen, why_waiting
from zonal_ri.kube.cluster import Cluster


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """A move that could be made, as a dry run shows it."""

    node: str  # the first of `nodes`
    nodes: tuple[str, ...]  # those that it empties
    nodepool: str  # the original of `node`
    slots: dict[str, int]  # the idle ones that it fills, by pool id
    evictions: int
    hourly_saving: float


def set_aside(cluster: Cluster) -> list[str]:
    return [f"refill sets aside {each.reason}" for each in cluster.unreadable]


def saving_of(moves: Iterable[Proposal]) -> float:
    return round(sum(move.hourly_saving for move in moves), 6)


@dataclass
class Outlook:
    possible: list[Proposal] = field(default_factory=list)  # each as if those before it had been made
    hourly_saving_waiting: float = 0.0  # of the moves that commitments which were not read could make dearer
    notes: list[str] = field(default_factory=list)
    wait_ends: datetime | None = None  # the first time that a paid node passes its consolidateAfter
    is_held_up: bool = False  # whether it found something to do that time alone will allow

    @property
    def hourly_saving(self) -> float:
        return saving_of(self.possible)

    def note_waiting(self, hoped_for: float, doubts: Iterable[NotSeen]) -> None:
        self.hourly_saving_waiting = round(max(0, hoped_for - self.hourly_saving), 6)
        if self.hourly_saving_waiting:
            self.notes.append(why_waiting(self.hourly_saving_waiting, doubts))
