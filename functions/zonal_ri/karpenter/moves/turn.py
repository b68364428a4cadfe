"""`consolidate --apply`: plan, ask, steer each move as the loop would, clean up, and sum up."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from zonal_ri.consolidation.plan import Plan, Settings
from zonal_ri.errors import ZonalRiError
from zonal_ri.karpenter.moves.record import Record
from zonal_ri.karpenter.moves.steering import marks
from zonal_ri.karpenter.moves.steering.launch import NotLaunchedError
from zonal_ri.karpenter.moves.steering.move import Steerer
from zonal_ri.karpenter.moves.steering.session import ChangedError, Session, StoppedError, Waiting
from zonal_ri.karpenter.moves.steering.undo import undo_leftovers
from zonal_ri.karpenter.moves.view import View, Viewer
from zonal_ri.karpenter.moves.whole_plan import plan_for

_MOST_PLANS = 5  # a cluster that outruns this many is too busy to consolidate
_POLL_SECONDS = 1
_LEDGER_SECONDS = 10  # for an instance's event to reach the ledger, as a rule
_DECIMALS = 6


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """Money is USD an hour. What was reached is read from the cluster, and is None if that is unknown."""

    moves_made: int
    plans: int
    hourly_saving_planned: float  # by the first plan
    hourly_saving_reached: float | None
    hourly_cost_reached: float | None
    stopped: str | None  # why the run ended early


class Turn:
    """`approve` is shown each plan, and says whether to carry it out. The caller holds the Lease."""

    def __init__(
        self,
        session: Session,
        record: Record,
        viewer: Viewer,
        settings: Settings,
        *,
        approve: Callable[[Plan], bool],
        sleep: Callable[[float], None],
        stopwatch: Callable[[], float] = time.monotonic,
    ) -> None:
        self._session = session
        self._record = record
        self._steerer = Steerer(session=session, record=record, settings=settings, look=viewer.view)
        self._viewer = viewer
        self._settings = settings
        self._approve = approve
        self._sleep = sleep
        self._stopwatch = stopwatch
        self._moves_made = 0
        self._plans = 0

    def run(self) -> tuple[Plan, Outcome]:
        """The first plan, and what came of it. Raises if it cannot begin."""
        self._require_no_refill()
        self._record.take()
        undone = self._undo()
        for line in undone:
            self._session.progress(f"Left by an earlier run: {line}.")
        if undone or any(map(marks.is_marked, self._session.kube.list("Node"))):
            self._let_settle()
        first_view = self._viewer.view()
        first_plan = self._plan(first_view)
        stopped = None
        try:
            self._pursue(first_plan, first_view)
        except ZonalRiError as error:
            stopped = "; ".join([str(error), *getattr(error, "__notes__", ())])
        saving, cost = self._reached(first_view)
        return first_plan, Outcome(
            moves_made=self._moves_made,
            plans=self._plans,
            hourly_saving_planned=first_plan.hourly_saving,
            hourly_saving_reached=saving,
            hourly_cost_reached=cost,
            stopped=stopped,
        )

    def _pursue(self, plan: Plan, view: View) -> None:
        while True:
            if not self._approve(plan):
                raise StoppedError("the plan was not approved")
            try:
                with self._cleaning_up():
                    self._carry_out(plan, view)
                return
            except ChangedError as change:
                if self._plans >= _MOST_PLANS:
                    raise StoppedError(f"{change}, and {self._plans} plans in a row have failed") from None
                self._session.progress(f"Planning afresh, because {change}.")
                if isinstance(change, NotLaunchedError):
                    self._viewer.avoid(change.launch)
                self._let_settle()
                view = self._viewer.view()
                plan = self._plan(view)
                if not plan.moves:
                    raise StoppedError(f"{change}, and no other move saves money") from None

    def _plan(self, view: View) -> Plan:
        self._plans += 1
        return plan_for(view, self._settings, self._stopwatch)

    def _carry_out(self, plan: Plan, planned_on: View) -> None:
        nodes: dict[str, str] = {}  # the real name of each new node
        for number, move in enumerate(plan.moves, start=1):
            self._session.progress(f"Move {number} of {len(plan.moves)}: {', '.join(move.remove)}")
            self._see_through(self._steerer.steps(move, planned_on, nodes))
            self._see_through(self._session.wait(partial(self._node_left, move.deleted)))
            self._session.progress(f"  removed {', '.join(move.deleted)}")
            self._moves_made += 1

    def _see_through(self, work: Waiting) -> None:
        for _ in work:
            self._sleep(_POLL_SECONDS)

    def _node_left(self, nodes: Iterable[str]) -> str | None:
        """Until it has gone, it uses the budget up, and is paid for."""
        left = (name for name in nodes if self._session.kube.get("Node", name))
        return next((f"Karpenter to remove node {name}" for name in left), None)

    @contextmanager
    def _cleaning_up(self) -> Iterator[None]:
        """However the block ends, Ctrl-C included."""
        try:
            yield
            self._undo()
        except BaseException as failure:
            try:
                lines = self._undo()
            except (ZonalRiError, KeyboardInterrupt) as error:
                cause = str(error) or "interrupted"
                note = f"the move was not undone ({cause}): run --apply again, or karpenter remove"
                if isinstance(failure, ChangedError):  # a new plan must not start on top of this one
                    raise StoppedError(f"{failure}; {note}") from None
                failure.add_note(note)
            else:
                for line in lines:
                    self._session.progress(f"  {line}")
            raise

    def _undo(self) -> list[str]:
        self._session.require_lease()
        lines = undo_leftovers(self._session.state, dry_run=False)
        self._record.end_interrupted("it was interrupted")
        return lines

    def _let_settle(self) -> None:
        """Until a node that we deleted has gone, and the ledger knows it, it uses up a budget and a slot."""

        def leaving() -> str | None:
            for kind in ("NodeClaim", "Node"):
                for manifest in filter(marks.is_marked, self._session.kube.list(kind)):
                    return f"Karpenter to remove {kind} {manifest['metadata']['name']}"
            return None

        self._see_through(self._session.wait(leaving))
        self._sleep(_LEDGER_SECONDS)

    def _require_no_refill(self) -> None:
        for claim in self._session.state.node_claims_afresh():
            if claim.marked_by_refill:
                raise StoppedError(f"a refill is moving NodeClaim {claim.name}: try again later")

    def _reached(self, first_view: View) -> tuple[float | None, float | None]:
        """Nodes that are being deleted are left out, although they may take a minute more to go."""
        try:
            view = self._viewer.view(fresh=False)
        except ZonalRiError:
            return None, None
        deleted = {claim.node_name for claim in view.node_claims if claim.deleting}
        bill = view.bill.after(remove=view.billed_as(name for name in view.cluster.nodes if name in deleted))
        return _rounded(first_view.bill.excess_over(bill)), _rounded(bill.total)


def _rounded(dollars: float | None) -> float | None:
    return None if dollars is None else round(dollars, _DECIMALS)
