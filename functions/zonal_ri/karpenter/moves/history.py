"""Recent moves. They are kept on a Lease, so that a restart forgets neither the limit nor a failure."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Self, TypeVar

from pydantic import AwareDatetime, BaseModel, ValidationError

from zonal_ri.kube.pods import Pod

HISTORY = "zonal-ri/refill-history"

_LONGEST_ANNOTATION = 200_000  # Kubernetes allows 256 KiB
_HOUR = timedelta(hours=1)
_REMEMBERED = timedelta(hours=12)
_EXCUSED = 2  # of a node's moves that were cancelled by chance
_FIRST_PAUSE = timedelta(minutes=15)
_LONGEST_PAUSE = timedelta(hours=4)
# An evicted pod's successor can start a while after its old node has gone.
_TIME_TO_RETURN = timedelta(minutes=10)

Subject = TypeVar("Subject")


class Outcome(StrEnum):
    DONE = "done"
    CANCELLED = "cancelled"  # the node stayed
    MISSED = "missed"  # the launch failed, or Karpenter did not launch into the slot


class Entry(BaseModel):
    node: str
    others: list[str] = []  # the other nodes that it empties
    node_claim: str
    node_claim_uid: str
    original: str
    slots: dict[str, int]  # by pool id
    offerings: list[tuple[str, str, str]] = []  # that we launch ourselves: type, zone and capacity type
    hourly_saving: float
    pods: int
    owners: list[str]  # of each pod that it moves, as `owner_of` gives them
    started_at: AwareDatetime
    steered: bool = False  # made by us, and not by drift
    begun: bool = False  # whether Karpenter has been seen to begin, or we have come to the evictions
    by_chance: bool = False  # it was cancelled because a pod came or went, or its mover was stopped
    ended_at: AwareDatetime | None = None
    outcome: Outcome | None = None


class History(BaseModel):
    moves: list[Entry] = []

    @classmethod
    def read(cls, annotation: str | None) -> Self:
        """One that has been mangled is dropped. A marked NodeClaim with no entry is then unmarked."""
        try:
            return cls.model_validate_json(annotation or "{}")
        except ValidationError:
            return cls()

    def forget(self, now: datetime) -> None:
        """A failure is remembered for longer than its pods, since the next one doubles its pause."""
        kept = []
        for move in self.moves:
            age = now - (move.ended_at or now)
            if age < _HOUR + _TIME_TO_RETURN:
                kept.append(move)
            elif age < _REMEMBERED and move.outcome is not Outcome.DONE:
                kept.append(move.model_copy(update={"owners": []}))
        self.moves = kept
        # `consolidate --apply` can move a whole cluster in an hour.
        while len(self.annotation()) > _LONGEST_ANNOTATION and self.moves[0].outcome:
            del self.moves[0]

    def annotation(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    @property
    def under_way(self) -> list[Entry]:
        return [move for move in self.moves if move.outcome is None]

    def started_in_the_last_hour(self, now: datetime) -> int:
        return sum(now - move.started_at < _HOUR for move in self.moves)

    def paused_nodes(self, now: datetime) -> set[str]:
        failed = [move for move in self.moves if move.outcome in (Outcome.CANCELLED, Outcome.MISSED)]
        failures = []
        chances = Counter[str]()
        for move in failed:
            chances[move.node] += move.by_chance
            if not move.by_chance or chances[move.node] > _EXCUSED:
                failures += [(node, move) for node in (move.node, *move.others)]
        return _paused(failures, now)

    def paused_pools(self, now: datetime) -> set[str]:
        return _paused(((pool_id, move) for move in self._missed for pool_id in move.slots), now)

    def paused_offerings(self, now: datetime) -> set[tuple[str, str, str]]:
        return _paused(((offering, move) for move in self._missed for offering in move.offerings), now)

    @property
    def _missed(self) -> list[Entry]:
        return [move for move in self.moves if move.outcome is Outcome.MISSED]

    def moved_lately(self, pods: Collection[Pod], now: datetime) -> set[str]:
        """The keys of the pods that stand for those evicted in the last hour.

        An evicted pod returns under a new name. It is taken to be its owner's first to start after the move,
        of those that are still running, since Karpenter may have moved it again. Any that started during the
        move may be it too.
        """
        # Karpenter can begin a drift just as we cancel it, so a cancelled move counts once its node has gone.
        nodes = {pod.node_name for pod in pods}
        moves = [
            move
            for move in self.moves
            if (move.begun or move.outcome is not Outcome.CANCELLED or move.node not in nodes)
            and now - (move.ended_at or now) < _HOUR + _TIME_TO_RETURN
        ]

        def start_of(pod: Pod) -> datetime:
            return pod.start_time or pod.metadata.creation_timestamp or now

        young = [pod for pod in pods if now - start_of(pod) < _HOUR] if moves else []
        awaited = [(move, Counter(move.owners)) for move in moves]
        moved = set()
        for pod in sorted(young, key=start_of):
            owner = owner_of(pod)
            for move, owners in awaited:
                if owner not in owners or start_of(pod) < move.started_at.replace(microsecond=0):
                    continue
                if owners[owner] > 0 or start_of(pod) <= (move.ended_at or now):
                    owners[owner] -= 1
                    moved.add(pod.key)
                    break
        return moved


def owner_of(pod: Pod) -> str:
    """A digest, to keep the history small."""
    owners = [f"{owner.kind}/{owner.name}" for owner in pod.metadata.owner_references]
    return hashlib.sha256(repr((pod.metadata.namespace, owners)).encode()).hexdigest()[:8]


def _paused(failures: Iterable[tuple[Subject, Entry]], now: datetime) -> set[Subject]:
    """The pause after a failure doubles with each one before it."""
    earlier = Counter[Subject]()
    paused = set()
    for subject, move in failures:
        pause = min(_FIRST_PAUSE * 2 ** min(earlier[subject], 10), _LONGEST_PAUSE)
        earlier[subject] += 1
        if now < (move.ended_at or now) + pause:
            paused.add(subject)
    return paused
