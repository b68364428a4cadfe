"""What every step of a steered move needs, and the ways in which a step can fail."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from zonal_ri.accounting.times import Clock
from zonal_ri.errors import ZonalRiError
from zonal_ri.karpenter.moves.steering import marks
from zonal_ri.kube.lease import MOVES
from zonal_ri.kube.state import ClusterState

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube

# Work that yields whenever it must wait, so that its caller can sleep or get on with something else.
Waiting = Iterator[None]

_WORTH_SAYING = timedelta(seconds=5)


class StoppedError(ZonalRiError):
    """The move cannot go on."""


class ChangedError(StoppedError):
    """The plan no longer holds, but a new one might."""


class TimedOutError(StoppedError):
    """What the move was waiting for did not come."""


class OvertakenError(StoppedError):
    """Other pods have taken room that the move needed."""


@dataclass(frozen=True, kw_only=True)
class Session:
    state: ClusterState
    clock: Clock
    progress: Callable[[str], None]
    timeout: timedelta  # for any one thing that is waited for
    may_write: Callable[[], bool]  # whether we still hold the Lease

    @property
    def kube(self) -> "Kube":
        return self.state.kube

    def wait(self, step: Callable[[], str | None]) -> Waiting:
        """Repeats `step` until it returns None. Otherwise it returns what it is waiting for.

        Each thing that it waits for has its own timeout, so a slow drain that makes headway is not stuck.
        """
        since: dict[str, datetime] = {}
        announced = set()
        while awaited := step():
            waited = self.clock() - since.setdefault(awaited, self.clock())
            if waited >= self.timeout:
                raise TimedOutError(f"waited {self.timeout.total_seconds():.0f} s for {awaited}")
            if waited >= _WORTH_SAYING and awaited not in announced:
                announced.add(awaited)
                self.progress(f"  waiting for {awaited}")
            yield
            self.require_lease()

    def mark(self, node: str, edit: marks.Edit) -> None:
        self.require_lease()
        marks.change(self.kube, "Node", node, edit)

    def require_lease(self) -> None:
        if not self.may_write():
            raise StoppedError(f"the Lease {MOVES} was lost")
