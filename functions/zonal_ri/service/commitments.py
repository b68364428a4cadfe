"""The Organization's commitments, read again every few minutes. No event tells of most changes to them."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from threading import Event, Thread

from zonal_ri.accounting.times import Clock
from zonal_ri.errors import ZonalRiError
from zonal_ri.karpenter.commitments import KnownCommitments

_READ_EVERY = timedelta(minutes=5)
_RETRY_AFTER = timedelta(minutes=1)
# A read that hangs does not fail, so an old reading counts as a failure too.
_TOO_OLD_FOR_MOVES = timedelta(minutes=10)
# Every write to a NodePool reopens consolidation, so one failed read does not close the caps.
_TOO_OLD_FOR_CAPS = timedelta(minutes=20)


class LatestCommitments:
    """Read on a thread, because an Organization takes longer to read than a pass may."""

    def __init__(self, read: Callable[[], KnownCommitments], clock: Clock) -> None:
        self._read = read
        self._clock = clock
        self._last: tuple[datetime, KnownCommitments] | None = None  # with when its read began
        self._failure: str | None = None
        self._given = KnownCommitments(expired=True)

    def __call__(self) -> KnownCommitments:
        """The same object until something changes, so that a pass at rest has no work."""
        read_at, reading = self._last or (None, self._given)
        age = self._clock() - read_at if read_at else _TOO_OLD_FOR_CAPS
        too_old = read_at is not None and age >= _TOO_OLD_FOR_MOVES
        failure = self._failure or ("the last read is too old" if too_old else None)
        expired = age >= _TOO_OLD_FOR_CAPS
        given = self._given
        if (given.spare, given.failure, given.expired) != (reading.spare, failure, expired):
            self._given = replace(reading, failure=failure, expired=expired)
        return self._given

    def keep_fresh(self, stop: Event) -> None:
        Thread(target=self._keep_reading, args=[stop], name="commitments", daemon=True).start()

    def refresh(self) -> timedelta:
        """Returns how long to wait before the next."""
        began = self._clock()
        try:
            self._last = (began, self._read())
        except ZonalRiError as error:
            self._failure = str(error)
            return _RETRY_AFTER
        self._failure = None
        return _READ_EVERY

    def _keep_reading(self, stop: Event) -> None:
        while not stop.wait(self.refresh().total_seconds()):
            pass
