"""Reads that run side by side, and that nobody waits for beyond one deadline."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Lock, Thread
from typing import Generic, TypeVar

from zonal_ri.doctor.findings import Finding, unknown
from zonal_ri.errors import AccessDeniedError, ConfigurationError, KubernetesError, ZonalRiError

T = TypeVar("T")

MORE_TIME = "Check the way to that endpoint. If it is only slow, pass --timeout 1m"
_FORBIDDEN = 403


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    @property
    def left(self) -> float:
        return max(0, self._end - time.monotonic())


class NotReadError(Exception):
    """A check cannot go on. `error` is the refusal, if there was one."""

    def __init__(self, what: str, cause: str, fix: str, error: ZonalRiError | None = None) -> None:
        super().__init__(f"Could not read {what}: {cause}")
        self.cause = cause
        self.fix = fix
        self.error = error

    @property
    def finding(self) -> Finding:
        return unknown(str(self), self.fix, cause=self.cause)


class Reading(Generic[T]):
    """One read, which starts when it is first wanted. Every check that wants it gets the same answer.

    Its thread is a daemon, so a call that hangs cannot hold up the exit. `read` must not print, because
    Python aborts if such a thread holds a stream at exit.
    """

    def __init__(self, what: str, read: Callable[[], T], deadline: Deadline, slow: str = MORE_TIME) -> None:
        self._what = what
        self._deadline = deadline
        self._slow = slow
        self._outcome: Future[T] = Future()
        self._thread = Thread(target=self._run, args=(read,), name="doctor", daemon=True)
        self._starting = Lock()

    def start(self) -> None:
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()

    def __call__(self) -> T:
        """Raises NotReadError."""
        self.start()
        if not wait([self._outcome], self._deadline.left).done:
            raise NotReadError(self._what, f"no answer within {self._deadline.seconds:g} s", self._slow)
        try:
            return self._outcome.result()
        except ZonalRiError as error:
            raise NotReadError(self._what, str(error), _remedy(error), error) from error

    def if_known(self, patience: float | None = None) -> T | None:
        """For a check that can do without it."""
        self.start()
        seconds = self._deadline.left if patience is None else min(patience, self._deadline.left)
        answered = wait([self._outcome], seconds).done and not self._outcome.exception()
        return self._outcome.result() if answered else None

    def _run(self, read: Callable[[], T]) -> None:
        try:
            self._outcome.set_result(read())
        except Exception as error:
            self._outcome.set_exception(error)


def _remedy(error: ZonalRiError) -> str:
    if isinstance(error, AccessDeniedError):
        return "Run doctor with that right. docs/runbook.md lists all that it uses"
    if isinstance(error, KubernetesError) and error.status == _FORBIDDEN:
        return "Run doctor as a user who has that right. docs/runbook.md lists all that it uses"
    if isinstance(error, KubernetesError):
        return "Check that kubectl can read it, with the same --kubeconfig and --context"
    if isinstance(error, ConfigurationError):
        return "Check your AWS profile, --region and --table"
    return "Put that right, and run doctor again"
