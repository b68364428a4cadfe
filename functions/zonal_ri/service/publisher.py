"""Tells the ledger what the slots' work would cost elsewhere. It has its own thread, so no pass waits."""

from collections.abc import Callable
from datetime import datetime
from threading import Event, Thread

from zonal_ri.accounting.times import Clock
from zonal_ri.accounting.users import Work
from zonal_ri.errors import ZonalRiError
from zonal_ri.karpenter.costs_elsewhere import costs_elsewhere
from zonal_ri.karpenter.survey import Survey
from zonal_ri.kube.pods import Pod
from zonal_ri.kube.state import ClusterState
from zonal_ri.last_result import LastResult
from zonal_ri.ledger.client import Ledger
from zonal_ri.ledger.elsewhere import LIFETIME
from zonal_ri.service.log import StateLog

_STEP_SECONDS = 60  # as often as the sweep reads it
_RENEW_AFTER = LIFETIME * 0.4  # so that one failed write leaves no gap
_CONSEQUENCE = "what the slots save is not reaching the history"

Rows = dict[tuple[str, str], Work]


class Publisher:
    """`survey` gives the last pass's, or None unless this replica leads and that pass is recent."""

    def __init__(
        self,
        ledger: Ledger,
        cluster: str,
        state: ClusterState,
        survey: Callable[[], Survey | None],
        clock: Clock,
    ) -> None:
        self._ledger = ledger
        self._cluster = cluster
        self._pods = state.mirrors["Pod"]
        self._survey = survey
        self._clock = clock
        self._work = LastResult[Rows]()
        self._written: Rows = {}
        self._written_at: datetime | None = None
        self._log = StateLog()

    def start(self, stop: Event) -> None:
        Thread(target=self._run, args=[stop], name="publisher", daemon=True).start()

    def step(self) -> None:
        """Nothing but the history rests on it, so no failure of any kind may stop the controller."""
        try:
            self._publish()
        except ZonalRiError as error:
            self._log.state([f"warning: {_CONSEQUENCE}: {error}"])
        except Exception as error:
            self._log.state([f"warning: {_CONSEQUENCE}: {error!r}"])
        else:
            self._log.state([])

    def _run(self, stop: Event) -> None:
        while not stop.wait(_STEP_SECONDS):
            self.step()

    def _publish(self) -> None:
        survey = self._survey()
        if survey is None:
            self._written_at = None  # another leader may be writing
            return
        facts = survey.facts
        depends_on = (facts.objects, survey.pairing, list(survey.takers), self._pods.generation)
        work = self._work.of(depends_on, lambda: costs_elsewhere(survey, self._pods_already_read()))
        now = self._clock()
        is_recent = self._written_at is not None and now - self._written_at < _RENEW_AFTER
        if work == self._written and (is_recent or not work):
            return
        self._ledger.publish_costs_elsewhere(self._cluster, work)
        self._written, self._written_at = work, now

    def _pods_already_read(self) -> list[Pod] | None:
        """Only a move reads them. If they cannot be watched, that reading may be old."""
        if not self._pods.generation or self._pods.forbidden:
            return None
        return [copy.parsed for copy in self._pods.copies() if isinstance(copy.parsed, Pod)]
