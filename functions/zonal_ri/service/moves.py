"""`sync`'s moves. They have a thread of their own, because a plan takes longer than a cap may wait."""

from collections.abc import Callable, Iterator
from threading import Event, Thread

from prometheus_client.core import CounterMetricFamily, Metric

from zonal_ri.accounting.offerings import Snapshot
from zonal_ri.accounting.times import Clock
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.errors import ZonalRiError
from zonal_ri.karpenter.commitments import KnownCommitments
from zonal_ri.karpenter.moves.events import STARTED, in_words
from zonal_ri.karpenter.moves.history import Outcome
from zonal_ri.karpenter.moves.loop import MoveLoop
from zonal_ri.karpenter.moves.settings import Mode, MoveSettings
from zonal_ri.karpenter.survey import NO_REQUESTS, Requests
from zonal_ri.kube.state import ClusterState
from zonal_ri.service.log import StateLog, log
from zonal_ri.service.metrics import gauge

_STEP_SECONDS = 2
_STEERING_SECONDS = 1
_GLANCE_SECONDS = 0.1
# With refill off, an error only costs an estimate, so the next try can wait.
_ESTIMATE_RETRY_SECONDS = 60


class MoveThread:
    """`snapshot` gives the count that the caps were last set from, and `leading` whether we may write."""

    def __init__(
        self,
        state: ClusterState,
        settings: MoveSettings,
        *,
        catalog: Callable[[], Catalog],
        snapshot: Callable[[], Snapshot],
        commitments: Callable[[], KnownCommitments],
        leading: Callable[[], bool],
        clock: Clock,
    ) -> None:
        self.error: str | None = None  # of the last step, when refill is on
        self._loop = MoveLoop(state, clock, settings, may_write=leading)
        self._mode = settings.mode
        self._consolidates = settings.consolidates and settings.mode is Mode.ON
        self._catalog = catalog
        self._snapshot = snapshot
        self._commitments = commitments
        self._leading = leading
        self._log = StateLog()
        self._has_estimate = False
        self._thread: Thread | None = None

    @property
    def died(self) -> bool:
        return self._thread is not None and not self._thread.is_alive()

    @property
    def requests(self) -> Requests:
        """A step that fails cannot withdraw them, so they lapse with it."""
        return self._loop.requests if self._has_estimate else NO_REQUESTS

    def start(self, stop: Event) -> None:
        self._thread = Thread(target=self._run, args=[stop], name="moves", daemon=True)
        self._thread.start()

    def join(self) -> None:
        if self._thread:
            self._thread.join()

    def collect(self) -> Iterator[Metric]:
        yield gauge(
            "refill_enabled", "1 if this replica was told to refill.", (), [((), self._mode is Mode.ON)]
        )
        yield gauge(
            "consolidate_enabled", "1 if it was told to consolidate too.", (), [((), self._consolidates)]
        )
        yield gauge(
            "refill_possible_saving",
            "USD an hour that the moves which are possible now would save.",
            (),
            [((), self._loop.outlook.hourly_saving)] if self._has_estimate else [],
        )
        yield gauge(
            "refill_waiting_saving",
            "USD an hour that more moves may save, once the commitments that were not read are ruled out.",
            (),
            [((), self._loop.outlook.hourly_saving_waiting)] if self._has_estimate else [],
        )
        yield gauge(
            "opt_in_possible_saving",
            "USD an hour that moves would save, were this NodePool alone opted in.",
            ("nodepool",),
            [
                ((name,), saving)
                for name, saving in self._loop.opting_in.savings.items()
                if self._has_estimate
            ],
        )
        moves = CounterMetricFamily(
            "zonal_ri_refill_moves", "Moves started, and how they ended.", labels=["event"]
        )
        for event in (STARTED, *Outcome):
            moves.add_metric([event], self._loop.record.announcer.counts[event])
        yield moves

    def _run(self, stop: Event) -> None:
        stop.wait(_STEP_SECONDS)
        while not stop.is_set():
            begun = self._loop.mover.begun()
            failure = self._step()
            self.error = failure if self._mode is Mode.ON else None
            for line in self._loop.record.announcer.take_lines():
                log(line)
            self._log.state(self._standing(failure))
            if failure and self._mode is Mode.OFF:
                stop.wait(_ESTIMATE_RETRY_SECONDS)
            elif self._loop.mover.steers:
                stop.wait(_STEERING_SECONDS)
            elif self._loop.record.history.under_way:
                self._pause_unless_a_move_begins(begun, stop)
            else:
                stop.wait(_STEP_SECONDS)
        try:
            self._loop.hand_over()
        except ZonalRiError as error:
            log(f"warning: a move or a taint of ours could not be undone: {error}")

    def _pause_unless_a_move_begins(self, already_begun: set[str], stop: Event) -> None:
        """The hash must be put back before a failed launch is tried again, which can take only a second."""
        for _ in range(round(_STEP_SECONDS / _GLANCE_SECONDS)):
            if self._loop.mover.begun() - already_begun or stop.wait(_GLANCE_SECONDS):
                return

    def _step(self) -> str | None:
        if not self._leading():
            self._has_estimate = False
            self._loop.stand_by()
            return None
        try:
            self._loop.step(self._catalog(), self._snapshot(), self._commitments())
        except ZonalRiError as error:
            self._has_estimate = False
            return str(error)
        self._has_estimate = True
        return None

    def _standing(self, failure: str | None) -> Iterator[str]:
        outlook = self._loop.outlook
        yield from outlook.notes
        for name, saving in self._loop.opting_in.savings.items():
            if saving:
                yield f"opting in NodePool {name} would save ${saving:.4f} an hour"
        if failure and self._mode is not Mode.ON:
            yield f"warning: what idle slots lose is not known: {failure}"
        elif self._mode is Mode.DRY_RUN:
            for move in outlook.possible:
                yield f"would {in_words(move)}"
        elif self._mode is Mode.OFF and outlook.possible:
            yield f"--refill would save ${outlook.hourly_saving:.4f} an hour"
