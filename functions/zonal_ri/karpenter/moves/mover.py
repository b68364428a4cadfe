"""Makes the loop's moves, by drift or by steering, and puts right whatever a killed mover has left."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from zonal_ri.accounting.times import Clock
from zonal_ri.consolidation.plan import Move, Settings
from zonal_ri.errors import KubernetesError
from zonal_ri.karpenter.moves.drifting import Drifter
from zonal_ri.karpenter.moves.history import Entry, History
from zonal_ri.karpenter.moves.record import Record
from zonal_ri.karpenter.moves.settings import Mode, MoveSettings
from zonal_ri.karpenter.moves.steering.move import Steerer
from zonal_ri.karpenter.moves.steering.session import Session, StoppedError, Waiting
from zonal_ri.karpenter.moves.steering.undo import undo_leftovers
from zonal_ri.karpenter.moves.view import View, view_for_the_loop, without_marks
from zonal_ri.karpenter.survey import Survey
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.lease import MOVES, Lease
from zonal_ri.kube.nodepools import NodeClaim
from zonal_ri.kube.state import ClusterState
from zonal_ri.last_result import LastResult

_WAITING = "refill waits: consolidate --apply is running, or a mover has just been killed"
_NO_RIGHT_TO_UNDO = (
    "some nodes have the marks of a move. "
    "If no consolidate --apply is running, karpenter remove takes them off"
)
_PATIENCE = timedelta(minutes=10)  # for any one thing. Karpenter gives a replacement as long


class Mover:
    def __init__(
        self,
        state: ClusterState,
        settings: MoveSettings,
        clock: Clock,
        stopwatch: Callable[[], float],
        may_write: Callable[[], bool],
    ) -> None:
        self.record = Record(state.kube, Lease(state.kube, MOVES, stopwatch), clock)
        self._state = state
        self._settings = settings
        self._clock = clock
        self._may_write = may_write
        self._drifter = Drifter(state, self.record, settings, clock)
        self._cluster = LastResult[Cluster]()
        self._has_marked = False
        self._survey: Survey  # of the last `follow`
        self.stand_by()

    def stand_by(self) -> None:
        """A move that we were steering is left for the next leader to undo."""
        self.note: str | None = None  # why it waits
        self._has_read_the_record = False
        self._steps: Waiting | None = None
        self._history: History | None = None  # the record's, when that move began

    @property
    def steers(self) -> bool:
        return self._steps is not None

    def begun(self) -> set[str]:
        """The marked NodeClaims that Karpenter has begun to replace. This makes no request."""
        claims = self._state.node_claims_seen()
        return {claim.name for claim in claims if claim.marked_by_refill and claim.leaving}

    def cluster(self) -> Cluster:
        """Each pod's preferences bind, or Karpenter and kube-scheduler would work against the move."""
        cluster = self._state.cluster()
        return self._cluster.of(cluster, lambda: without_marks(cluster).as_karpenter_sees_it())

    def look(self, survey: Survey) -> View:
        """Raises StoppedError without a fresh ledger."""
        return view_for_the_loop(survey, self.cluster(), self.record.history, self._clock())

    def follow(self, survey: Survey) -> bool:
        """Takes each move under way a step further. Returns whether another may start."""
        self._survey = survey
        self.note = None
        record = self.record
        claims = survey.facts.objects.node_claims
        is_on = self._settings.mode is Mode.ON
        if is_on and not self._has_read_the_record:
            record.read()
            self._has_read_the_record = True
        has_leftovers = not self.steers and self._has_steering_marks(survey)
        if not (has_leftovers or record.history.under_way or any(each.marked_by_refill for each in claims)):
            return True
        try:
            holds_the_lease = self._may_write() and record.take()
        except KubernetesError:
            if is_on or not (has_leftovers and record.lease.forbidden):
                raise
            self.note = _NO_RIGHT_TO_UNDO
            return True
        if not holds_the_lease:
            self._steps = None
            self.note = _WAITING if has_leftovers else None
            return False
        try:
            pool_ids = {name: survey.takers[name].pool_id for name in survey.existing}
            may_start = self._drifter.follow(claims, pool_ids, survey.free_within_shares)
            if self.steers:
                self._advance()
                return False  # the next plan must see its writes
            if has_leftovers or any(move.steered for move in record.history.under_way):
                self._undo("whoever was making it has gone")
                return False
            return may_start
        finally:
            record.release_if_idle()

    def drift(self, move: Entry, planned_on: NodeClaim) -> bool:
        """False if the cluster has changed since the plan, or someone else is moving nodes."""
        try:
            return self._may_write() and self.record.take() and self._drifter.start(move, planned_on)
        finally:
            self.record.release_if_idle()

    def steer(self, move: Move, planned_on: View, settings: Settings) -> None:
        """Raises ChangedError, with nothing written, if the move does not pass its check."""
        session = Session(
            state=self._state,
            clock=self._clock,
            progress=lambda line: self.record.announcer.tell([line]),
            timeout=_PATIENCE,
            may_write=self._is_still_ours,
        )
        steerer = Steerer(
            session=session, record=self.record, settings=settings, look=lambda: self.look(self._survey)
        )
        steps = steerer.steps(move, planned_on, {})
        try:
            if self._may_write() and self.record.take():
                self._steps = steps
                self._has_marked = True
                self._history = self.record.history
                self._advance()
        finally:
            self.record.release_if_idle()

    def hand_over(self) -> None:
        """Before a clean stop."""
        record = self.record
        is_ours = record.lease.holder == record.lease.identity
        if (self._has_marked or (is_ours and record.history.under_way)) and record.take():
            self._drifter.hand_over()
            if self._has_marked:
                self._undo("sync is stopping")
        record.lease.release()

    def _advance(self) -> None:
        """An error that is not the move's own ends the step, and the next one undoes the move."""
        steps, self._steps = self._steps, None
        with suppress(StopIteration, StoppedError):  # either way, the record says how it ended
            next(steps or iter(()))
            self._steps = steps
        if not self.steers and self._may_write() and self.record.take():
            self._undo("the Lease was lost")

    def _is_still_ours(self) -> bool:
        """The record has a new history once anyone else has written it, and they have undone the move."""
        record = self.record
        return self._may_write() and (record.lease.held or record.take()) and record.history is self._history

    def _undo(self, reason: str) -> None:
        """`reason` is for a move that the record still shows under way."""
        self.record.announcer.tell(undo_leftovers(self._state, dry_run=False))
        self.record.end_interrupted(reason)
        self._has_marked = False

    def _has_steering_marks(self, survey: Survey) -> bool:
        """A node that is being deleted keeps its own."""
        claims = survey.facts.objects.node_claims
        going = {claim.node_name for claim in claims if claim.deleting}
        on_a_node = any(node.marked_by_apply and node.name not in going for node in self._state.nodes())
        return on_a_node or any(claim.marked_by_apply and not claim.deleting for claim in claims)
