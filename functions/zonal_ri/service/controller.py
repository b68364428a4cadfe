"""`karpenter sync` as a controller: one replica leads, and makes a pass every 2 seconds."""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import timedelta
from math import nan
from threading import Event
from typing import TYPE_CHECKING

from prometheus_client.core import CounterMetricFamily, Metric

from zonal_ri.accounting.offerings import UNREAD, Snapshot
from zonal_ri.accounting.times import Clock
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.errors import ZonalRiError
from zonal_ri.karpenter.commitments import NOT_CONSIDERED, KnownCommitments
from zonal_ri.karpenter.heartbeat import beat
from zonal_ri.karpenter.moves.settings import Mode, MoveSettings
from zonal_ri.karpenter.notes import summarized
from zonal_ri.karpenter.survey import Survey
from zonal_ri.karpenter.sync import Change, Report, Syncer
from zonal_ri.kube.lease import NAMESPACE, SYNC, Lease
from zonal_ri.kube.state import ClusterState
from zonal_ri.ledger.client import Ledger
from zonal_ri.service.health import Health
from zonal_ri.service.log import StateLog, log
from zonal_ri.service.metrics import gauge
from zonal_ri.service.moves import MoveThread
from zonal_ri.service.publisher import Publisher

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube

_PASS_SECONDS = 2
_FRESH_SECONDS = 15
_OLDEST_SURVEY = timedelta(minutes=2)  # a survey's time is rounded down to the minute
_REMEDY = "The chart and infra/kubernetes grant it"
_NO_MOVES = MoveSettings(mode=Mode.OFF)


@dataclass(frozen=True, kw_only=True)
class Options:
    cluster: str
    overlays: bool
    wait: timedelta
    dry_run: bool
    moves: MoveSettings = _NO_MOVES
    verbose: bool = False


class Controller:
    def __init__(
        self,
        kube: "Kube",
        ledger: Callable[[], Snapshot],
        catalog: Callable[[], Catalog],
        clock: Clock,
        options: Options,
        commitments: Callable[[], KnownCommitments] = lambda: NOT_CONSIDERED,
        *,
        claiming: Ledger | None = None,
    ) -> None:
        self.health = Health()
        self.health.ready = False
        self._state = ClusterState(kube)
        self.syncer = Syncer(
            self._state,
            clock,
            options.wait,
            dry_run=options.dry_run,
            may_write=self._may_write,
            claiming=claiming,
            overflow=options.moves.consolidates,
        )
        self._lease = Lease(kube, SYNC)
        self._ledger = ledger
        self._catalog = catalog
        self._commitments = commitments
        self._clock = clock
        self._options = options
        self._stop = Event()
        self._log = StateLog()
        self._report = Report()
        self._last_success = 0.0
        self._called_off = 0
        self._last_count = (float("-inf"), UNREAD)  # with when it was read
        self._moves = MoveThread(
            self._state,
            options.moves,
            catalog=catalog,
            snapshot=self._fresh_count,
            commitments=commitments,
            leading=self._may_move,
            clock=clock,
        )
        self._publisher = None
        if claiming and not options.dry_run:
            self._publisher = Publisher(claiming, options.cluster, self._state, self._current_survey, clock)

    def run(self, stop: Event) -> None:
        self._stop = stop
        self._state.watch(stop)
        self._moves.start(stop)
        if self._publisher:
            self._publisher.start(stop)
        # A dry run writes nothing, so it must not take the lead from a replica that does.
        with nullcontext() if self._options.dry_run else self._lease.contending(stop):
            while not stop.is_set():
                began = time.monotonic()
                self._one_pass()
                if self._moves.died and not stop.is_set():
                    raise ZonalRiError("refill has stopped, for the reason above")
                stop.wait(began + _PASS_SECONDS - time.monotonic())
        self._moves.join()
        log("stopped")

    def collect(self) -> Iterator[Metric]:
        yield gauge(
            "sync_last_success_timestamp_seconds",
            "The last pass with no error.",
            (),
            [((), self._last_success)],
        )
        yield gauge("sync_leader", "1 if this replica is the one that writes.", (), [((), self._leading)])
        unreadable = {(each.kind, each.name) for each in self.syncer.objects.unreadable}
        yield gauge(
            "sync_unreadable_object",
            "1 for each object that could not be read, and was set aside.",
            ("kind", "name"),
            [(labels, 1) for labels in unreadable],
        )
        yield gauge(
            "sync_conflict",
            "1 for each NodePool whose cap we should keep, and that is not labelled as ours.",
            ("nodepool",),
            [((name,), 1) for name in self._report.conflicts],
        )
        missing = self._missing_rights()
        yield gauge(
            "sync_missing_right",
            "1 if RBAC refuses it, and so this replica is not ready.",
            ("right",),
            [((right,), right in missing) for right in ("lease", "watch")],
        )
        survey = self.syncer.survey if self._leading else None
        yield gauge(
            "paid_hourly_cost",
            "USD an hour, at list price, of the generated NodePools' nodes that no RI or plan covers.",
            ("pool_id", "overhang"),
            [
                (
                    (paid.pool_id, str(paid.overhang).lower()),
                    nan if paid.hourly_cost is None else paid.hourly_cost,
                )
                for paid in (survey.paid_for() if survey else ())
            ],
        )
        yield CounterMetricFamily(
            "zonal_ri_sync_launches_called_off", "Launches that found their slot taken.", self._called_off
        )
        yield from self._moves.collect()

    @property
    def _leading(self) -> bool:
        return self._options.dry_run or self._lease.held

    def _may_write(self) -> bool:
        self.health.progress()  # a pass with hundreds of writes is slow, but it is not stuck
        return self._leading and not self._stop.is_set()

    def _may_move(self) -> bool:
        return self._leading and not self._stop.is_set()

    def _current_survey(self) -> Survey | None:
        survey = self.syncer.survey
        is_current = survey is not None and self._clock() - survey.facts.now < _OLDEST_SURVEY
        return survey if is_current and self._may_move() else None

    def _read_ledger(self) -> Snapshot:
        snapshot = self._ledger()
        self._last_count = (time.monotonic(), snapshot)
        return snapshot

    def _fresh_count(self) -> Snapshot:
        """The caps can rest on a count for minutes, but a move cannot."""
        read_at, snapshot = self._last_count
        return snapshot if time.monotonic() - read_at < _FRESH_SECONDS else UNREAD

    def _one_pass(self) -> None:
        self.health.progress()
        options = self._options
        leading = self._leading
        known = self._commitments()
        missing = self._missing_rights()
        report = Report()
        try:
            if leading:
                report = self.syncer.sync(
                    options.cluster,
                    self._catalog(),
                    self._read_ledger,
                    overlays=options.overlays,
                    known=known,
                    requests=self._moves.requests,
                )
                if self._lease.held and not self._stop.is_set():  # or the pass may have skipped writes
                    beat(self._lease, report.not_set)
            else:
                self.syncer.read_cluster()  # so that it is ready to take over
            self.health.ready = not missing
        except ZonalRiError as error:
            report.errors.append(str(error))
            self.health.ready = False
        report.errors += missing.values()
        if known.failure:
            report.errors.append(
                f"the commitments were not read, so moves that they could make dearer wait: {known.failure}"
            )
        if self._moves.error:
            report.errors.append(f"refill: {self._moves.error}")
        self._report = report
        self._called_off += sum(change.calls_off_a_launch for change in report.changes)
        if leading and self._leading and not report.errors:
            self._last_success = self._clock().timestamp()

        lines = [*self._standing(), *(report.notes if options.verbose else summarized(report.notes))]
        lines += [self._describe(change) for change in report.changes]
        lines += [f"error: {error}" for error in report.errors]
        self._log.state(lines)

    def _standing(self) -> Iterator[str]:
        lease = self._lease
        if lease.forbidden:
            return  # the missing right is among the pass's errors
        if lease.error:
            yield f"error: {lease.error}"
        elif lease.held:
            yield f"leading, as {lease.identity}"
        elif lease.holder:
            yield f"standing by: {lease.holder} leads"

    def _missing_rights(self) -> dict[str, str]:
        """An error for each right that RBAC refuses, by its label in the metric."""
        missing = {}
        if self._lease.forbidden:
            missing["lease"] = (
                "this replica writes nothing, because it lacks the right to get, create and update "
                f"the Lease {NAMESPACE}/{SYNC}. {_REMEDY}: {self._lease.error}"
            )
        if kinds := sorted(kind for kind, mirror in self._state.mirrors.items() if mirror.forbidden):
            missing["watch"] = f"this replica lacks the right to list and watch {', '.join(kinds)}. {_REMEDY}"
        return missing

    def _describe(self, change: Change) -> str:
        line = f"{change.action} {change.kind} {change.name}"
        if change.calls_off_a_launch:
            line += ", whose slot was taken before it could start"
        elif change.cpu:
            line += f", cpu {change.cpu}"
        return f"would {line}" if self._options.dry_run else line
