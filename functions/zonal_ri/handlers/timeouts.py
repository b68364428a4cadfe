"""How long the functions may run, and how their AWS calls stay inside that.

A function that Lambda kills logs no error and counts no failure, so ours give up just before.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from zonal_ri.accounting.evidence import SLOWEST_WRITER
from zonal_ri.aws import Patience
from zonal_ri.errors import UnavailableError

# The stack gives the functions these timeouts. All times here are in seconds.
INSTANCE_CHANGE = 30
SWEEP = SLOWEST_WRITER // 1000

# Kept back to parse the last answer, log the failure and count it.
_TIME_TO_REPORT = 2
# The most that botocore adds to its own backoff when a service asks it to wait.
_RETRY_AFTER = 5


@dataclass(frozen=True)
class CallLimits:
    connect: int
    read: int
    attempts: int

    @property
    def patience(self) -> Patience:
        return Patience(self.connect, self.read, self.attempts)

    @property
    def slowest_attempt(self) -> int:
        # The connect timeout applies twice: to TCP, and then to the TLS handshake.
        return 2 * self.connect + self.read

    @property
    def longest_backoffs(self) -> list[int]:
        return [2**retry + _RETRY_AFTER for retry in range(self.attempts - 1)]

    @property
    def slowest_call(self) -> int:
        return self.attempts * self.slowest_attempt + sum(self.longest_backoffs)


# Enough to look a few instances up by id. The queue tries a failed event again.
SHORT_CALLS = CallLimits(connect=1, read=5, attempts=2)
# Enough for a page of 1,000 instances.
LONG_CALLS = CallLimits(connect=2, read=15, attempts=3)


class Deadline:
    """Refuses any request that might still be unanswered when Lambda ends the invocation."""

    def __init__(self, context: object) -> None:
        # Outside Lambda there is no context, and no deadline.
        self._millis_left: Callable[[], float] = getattr(
            context, "get_remaining_time_in_millis", lambda: math.inf
        )
        timeout = self._seconds_left()
        # One zone that never answers must leave a sweep the time to count the others.
        self.limits = LONG_CALLS if timeout >= 2 * LONG_CALLS.slowest_call else SHORT_CALLS
        needed = self.limits.slowest_attempt + max(self.limits.longest_backoffs) + _TIME_TO_REPORT
        # A function deployed with a shorter timeout than the stack's must still get to make its calls.
        self._reserve = needed if timeout > 1.5 * needed else timeout / 3

    def check(self, action: str) -> None:
        if self._seconds_left() < self._reserve:
            raise UnavailableError(f"{action}: not sent, because the function is out of time")

    def _seconds_left(self) -> float:
        return self._millis_left() / 1000


class Watchdog:
    """Holds clients, which outlive an invocation, to the deadline of the one that is running."""

    def __init__(self) -> None:
        self.deadline = Deadline(None)

    def watch(self, client: Any) -> None:
        # botocore creates a request for every attempt, so this stops retries and further pages too.
        client.meta.events.register("request-created", self._before_attempt)

    def _before_attempt(self, event_name: str, **_: object) -> None:
        _event, service, operation = event_name.split(".")
        self.deadline.check(f"{service}:{operation}")
