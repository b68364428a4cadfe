"""Starts the best of the moves that a plan has found: by drift if that does as well, and else by steering."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from zonal_ri.consolidation.checker import UnsafePlanError
from zonal_ri.consolidation.plan import Move
from zonal_ri.karpenter.moves.choosing import Candidates
from zonal_ri.karpenter.moves.mover import Mover
from zonal_ri.karpenter.moves.refills import Refills
from zonal_ri.karpenter.moves.room import RoomForAMove
from zonal_ri.karpenter.moves.steering.move import slots_filled_by
from zonal_ri.karpenter.moves.steering.session import ChangedError

_ROUNDING = 1e-5  # USD an hour


class LeaseHeldError(Exception):
    """Someone else is moving nodes. It never leaves the loop."""


@dataclass(kw_only=True)
class Starter:
    mover: Mover
    room: RoomForAMove
    candidates: Candidates
    refills: Refills | None  # None if no free slot could take a pod
    spare: Counter[str]  # the slots that may be filled now
    steer: Callable[[Move], None]
    notes: list[str] = field(default_factory=list)  # on whatever stood in the way

    def start_the_best(self, moves: list[Move]) -> None:
        """`moves` are the planner's. If none of them can start, a refill may."""
        candidates = self.candidates
        may_drift = {node.name for node in candidates.ready_now()}
        if asked_for := self.room.requests.moving_out:  # the room that was made is for that node alone
            self._refill_one_of({node for node in may_drift if candidates.claims[node].name == asked_for})
            return
        for move in moves:
            if not slots_filled_by(move) <= self.spare:
                may_drift.difference_update(move.remove)  # its slot is settling, and a refill would save less
            elif may_drift.issuperset(move.remove) and self._drift_does_as_well(move):
                if self._refill_one_of(set(move.remove)):
                    return
                may_drift.difference_update(move.remove)
            elif self._steered(move):
                return
        if not self._refill_one_of(may_drift):
            self._ask_for_room(may_drift)

    def _drift_does_as_well(self, move: Move) -> bool:
        """Then Karpenter makes the move, which needs no taint and survives us."""
        if self.refills is None or len(move.remove) > 1:
            return False
        replacement = next(self.refills.refills(move.remove, self.spare), None)
        return replacement is not None and replacement.hourly_saving >= move.hourly_saving - _ROUNDING

    def _steered(self, move: Move) -> bool:
        self._require_the_lease_free()
        try:
            self.steer(move)
        except ChangedError as error:
            self.notes.append(f"the move of node {move.deleted[0]} was passed over: {error}")
            return False
        return True

    def _refill_one_of(self, nodes: set[str]) -> bool:
        """Takes those that turn out not to be movable out of `nodes`."""
        while self.refills and (best := next(self.refills.refills(nodes, self.spare), None)):
            self._require_the_lease_free()
            try:
                self.refills.model.checked(best)
            except UnsafePlanError as error:
                self.notes.append(f"refill leaves node {best.node} alone: {error}")
            else:
                entry = self.refills.entry_for(best, self.candidates.now)
                if self.mover.drift(entry, self.candidates.claims[best.node]):
                    self.room.used()
                    return True
                self.notes.append(
                    f"refill passed over node {best.node}, which changed while the move was planned"
                )
            nodes.remove(best.node)
        return False

    def _ask_for_room(self, nodes: set[str]) -> None:
        askable = {node for node in nodes if self.room.may_ask_for(self.candidates.claims[node].name)}
        if self.refills and (cramped := next(self.refills.refills_with_more_room(askable, self.spare), None)):
            self.room.ask(self.refills.requests_for(cramped), self.candidates.now)

    def _require_the_lease_free(self) -> None:
        if self.mover.record.someone_else_is_moving():
            raise LeaseHeldError
