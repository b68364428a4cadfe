"""The one record of moves. It is on a Lease, which whoever moves nodes must hold."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from zonal_ri.accounting.times import Clock
from zonal_ri.errors import KubernetesError
from zonal_ri.karpenter.moves.events import Announcer
from zonal_ri.karpenter.moves.history import HISTORY, Entry, History, Outcome
from zonal_ri.karpenter.moves.steering.session import StoppedError
from zonal_ri.kube.lease import Lease

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube

_LEASE_SECONDS = 20  # longer than the Lease of a killed run takes to lapse


class Record:
    def __init__(self, kube: "Kube", lease: Lease, clock: Clock) -> None:
        self.history = History()
        self.announcer = Announcer(kube, clock)
        self.lease = lease
        self._clock = clock
        self._saved: str | None = None  # what we last wrote, if `history` is still that

    def read(self) -> None:
        """Without taking the Lease."""
        if not self.lease.held:
            self.lease.look()
            self._catch_up()

    def take(self) -> bool:
        """Takes or renews the Lease. False if someone else is moving nodes."""
        self.lease.contend()
        if self.lease.error:
            raise KubernetesError(self.lease.error)
        self._catch_up()
        return self.lease.held

    def release_if_idle(self) -> None:
        if not self.history.under_way:
            self.lease.release()

    def someone_else_is_moving(self) -> bool:
        if not self.take():
            return True
        self.release_if_idle()
        return False

    def add(self, move: Entry) -> None:
        self.history.moves.append(move)
        self._save()

    def note_begun(self, move: Entry) -> None:
        if not move.begun:
            move.begun = True
            self._save()

    def end(self, move: Entry, outcome: Outcome, reason: str) -> None:
        move.outcome = outcome
        move.ended_at = self._clock()
        self._save()
        self.announcer.ended(move, reason)

    def end_interrupted(self, reason: str) -> None:
        """For the steered moves that nobody is making any more."""
        for move in self.history.under_way:
            if move.steered:
                move.by_chance = True
                self.end(move, Outcome.CANCELLED, reason)

    def _catch_up(self) -> None:
        """The entries stay the same objects for as long as nobody else has written."""
        stored = self.lease.annotation(HISTORY)
        if self._saved is None or stored != self._saved:
            self.history = History.read(stored)
            self._saved = stored

    def _save(self) -> None:
        self._saved = None
        self.history.forget(self._clock())
        annotation = self.history.annotation()
        self.lease.annotate(HISTORY, annotation)
        self._saved = annotation


@contextmanager
def holding(lease: Lease, sleep: Callable[[float], None], progress: Callable[[str], None]) -> Iterator[None]:
    """For a command: takes the Lease and keeps it renewed. Refuses if its holder is alive."""
    for waited in range(_LEASE_SECONDS):
        lease.contend()
        if lease.held:
            break
        if lease.error:
            raise StoppedError(f"{lease.error}. infra/kubernetes/apply has the rights that --apply needs")
        if not waited:
            progress(f"{lease.holder} holds the Lease {lease.name}; waiting to see whether it lapses.")
        sleep(1)
    else:
        raise StoppedError(f"{lease.holder} is moving nodes, by sync or another --apply: try again later")
    with lease.contending():
        yield
