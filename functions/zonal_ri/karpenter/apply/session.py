"""What every step of a run needs, and the ways in which a step can fail."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from zonal_ri.accounting.times import Clock
from zonal_ri.errors import ZonalRiError
from zonal_ri.karpenter.apply import marks
from zonal_ri.kube.lease import MOVES, Lease
from zonal_ri.kube.state import ClusterState

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube

_POLL_SECONDS = 1
_WORTH_SAYING = timedelta(seconds=5)
_LEASE_SECONDS = 20  # longer than the Lease of a killed run takes to lapse


class StoppedError(ZonalRiError):
    """The run cannot go on."""


class ChangedError(StoppedError):
    """The plan no longer holds, but a new one might."""


@dataclass(frozen=True, kw_only=True)
class Session:
    state: ClusterState
    clock: Clock
    sleep: Callable[[float], None]
    progress: Callable[[str], None]
    timeout: timedelta  # for any one thing that is waited for
    may_write: Callable[[], bool]  # whether we still hold the Lease

    @property
    def kube(self) -> "Kube":
        return self.state.kube

    def wait(self, step: Callable[[], str | None]) -> None:
        """Repeats `step` until it returns None. Otherwise it returns what it is waiting for.

        Each thing that it waits for has its own timeout, so a slow drain that makes headway is not stuck.
        """
        since: dict[str, datetime] = {}
        announced = set()
        while awaited := step():
            waited = self.clock() - since.setdefault(awaited, self.clock())
            if waited >= self.timeout:
                raise StoppedError(f"waited {self.timeout.total_seconds():.0f} s for {awaited}")
            if waited >= _WORTH_SAYING and awaited not in announced:
                announced.add(awaited)
                self.progress(f"  waiting for {awaited}")
            self.sleep(_POLL_SECONDS)
            self.require_lease()

    def mark(self, node: str, edit: marks.Edit) -> None:
        self.require_lease()
        marks.change(self.kube, "Node", node, edit)

    def require_lease(self) -> None:
        if not self.may_write():
            raise StoppedError(f"the Lease {MOVES} was lost")


@contextmanager
def holding(lease: Lease, sleep: Callable[[float], None], progress: Callable[[str], None]) -> Iterator[None]:
    """Takes the Lease and keeps it renewed. Refuses if its holder is alive."""
    for waited in range(0, _LEASE_SECONDS, _POLL_SECONDS):
        lease.contend()
        if lease.held:
            break
        if lease.error:
            raise StoppedError(f"{lease.error}. infra/kubernetes/apply has the rights that --apply needs")
        if not waited:
            progress(f"{lease.holder} holds the Lease {lease.name}; waiting to see whether it lapses.")
        sleep(_POLL_SECONDS)
    else:
        raise StoppedError(f"{lease.holder} is moving nodes, by a refill or another --apply: try again later")
    with lease.contending():
        yield
