"""Starts a move by drift, follows it, and cancels it if it must.

    marked ──► begun: Karpenter has tainted the node and is launching ──► done: the NodeClaim is gone
      │          └──► missed: the replacement did not start, or was a paid node
      └──► cancelled: the slot went, a pod or a blocker came, or Karpenter did not begin

All of the state is in the cluster: the mark on the NodeClaim, and the history on the Lease.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta

from zonal_ri.accounting.times import Clock
from zonal_ri.karpenter import drift_marks
from zonal_ri.karpenter.moves.choosing import Candidates
from zonal_ri.karpenter.moves.history import Entry, Outcome, owner_of
from zonal_ri.karpenter.moves.record import Record
from zonal_ri.karpenter.moves.settings import Mode, MoveSettings
from zonal_ri.kube.nodepools import NodeClaim
from zonal_ri.kube.objects import parse_node_claim
from zonal_ri.kube.state import ClusterState

# Karpenter looks every 10 seconds, unless it is busy with a large consolidation.
_TIME_TO_BEGIN = timedelta(minutes=5)


class Drifter:
    """Its callers hold the record's Lease."""

    def __init__(self, state: ClusterState, record: Record, settings: MoveSettings, clock: Clock) -> None:
        self._kube = state.kube
        self._state = state
        self._record = record
        self._settings = settings
        self._clock = clock

    @property
    def _under_way(self) -> list[Entry]:
        return [move for move in self._record.history.under_way if not move.steered]

    def follow(self, claims: Sequence[NodeClaim], pool_ids: Mapping[str, str], free: Counter[str]) -> bool:
        """Returns whether another move may start. `pool_ids` has the pool of each generated NodePool."""
        marked = {claim.name for claim in claims if claim.marked_by_refill}
        for name in marked - {move.node_claim for move in self._under_way}:
            drift_marks.unmark(self._kube, name)
        has_its_slots = []
        for move in self._under_way:
            manifest = self._kube.get("NodeClaim", move.node_claim)  # our copy may not show the mark yet
            if manifest is None:
                self._record.end(move, *_how_it_went(move, claims, pool_ids))
                continue
            claim = parse_node_claim(manifest)
            if claim.leaving:
                self._record.note_begun(move)
                if not claim.deleting:
                    drift_marks.restore_hash(self._kube, manifest)
                has_its_slots.append(claim.deleting or not _launched_in(move, claims).isdisjoint(pool_ids))
            elif reason := self._why_cancel(move, claim, free):
                drift_marks.unmark(self._kube, move.node_claim)
                self._record.end(move, Outcome.MISSED if move.begun else Outcome.CANCELLED, reason)
            else:
                has_its_slots.append(False)
        return all(has_its_slots)

    def start(self, move: Entry, planned_on: NodeClaim) -> bool:
        """False if the cluster has changed since the plan."""
        manifest = self._kube.get("NodeClaim", move.node_claim)
        if (
            manifest is None
            or _standing(parse_node_claim(manifest)) != _standing(planned_on)
            or self._new_blocker(move, planned_on)
        ):
            return False
        # The entry comes first. One with no mark is harmless, but a mark with no entry is undone.
        self._record.add(move)
        drift_marks.mark(self._kube, manifest)
        self._record.announcer.started(move)
        return True

    def hand_over(self) -> None:
        """Before a clean stop. Nobody will follow a move that has not begun, so it is cancelled."""
        for move in self._under_way:
            manifest = self._kube.get("NodeClaim", move.node_claim)
            if manifest and not parse_node_claim(manifest).leaving:
                drift_marks.unmark(self._kube, move.node_claim)
                self._record.end(move, Outcome.CANCELLED, "sync is stopping")

    def _why_cancel(self, move: Entry, claim: NodeClaim, free: Counter[str]) -> str | None:
        if move.begun:
            return "its replacement did not start"
        if not claim.marked_by_refill:
            return "its NodeClaim is not marked"
        if self._settings.mode is not Mode.ON:
            return "refill is off"
        if not Counter(move.slots) <= free:
            return "its slot is no longer free"
        if self._clock() - move.started_at >= _TIME_TO_BEGIN:
            return "Karpenter did not begin it, and the NodeClaim's events may say why"
        return self._new_blocker(move, claim)

    def _new_blocker(self, move: Entry, claim: NodeClaim) -> str | None:
        cluster = self._state.before_emptying([move.node])
        node = cluster.nodes.get(move.node)
        if node is None or not cluster.pods:
            return "its node cannot be read, or has no pods"
        if node.leaving and claim.marked_by_refill:
            return None  # Karpenter taints the node a moment before it updates the NodeClaim
        candidates = Candidates(
            cluster=cluster,
            claims={move.node: claim},
            history=self._record.history,
            settings=self._settings,
            now=self._clock(),
        )
        pods = candidates.pods_of(node)
        if len(pods) > move.pods or any(owner_of(pod) not in move.owners for pod in pods):
            return "another pod has come to the node"
        return candidates.why_not_movable(node)


def _standing(claim: NodeClaim) -> tuple[object, ...]:
    """What a plan rests on. Karpenter changes its other conditions at any time."""
    marked = (claim.hash, claim.marked_by_refill, claim.marked_by_apply)
    return claim.metadata.uid, claim.node_name, claim.last_pod_event, claim.drifted, claim.leaving, marked


def _how_it_went(
    move: Entry, claims: Sequence[NodeClaim], pool_ids: Mapping[str, str]
) -> tuple[Outcome, str]:
    launched_in = _launched_in(move, claims)
    if move.original in launched_in and launched_in.isdisjoint(pool_ids):
        return Outcome.MISSED, "Karpenter replaced it with another paid node"
    return Outcome.DONE, "Karpenter has replaced it"


def _launched_in(move: Entry, claims: Sequence[NodeClaim]) -> set[str | None]:
    """The NodePools that have launched a node since the move started."""
    started = move.started_at.replace(microsecond=0)  # the API server's times are whole seconds
    newer = [claim for claim in claims if claim.created_at and claim.created_at >= started]
    return {claim.nodepool for claim in newer if claim.launched}
