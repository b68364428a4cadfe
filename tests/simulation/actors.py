"""Handlers and schedulers as coroutines, which can be paused, failed and killed between any two AWS calls."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from greenlet import greenlet

TIMEOUTS = {"events": 30, "sweep": 180, "scheduler": 600, "reader": 600}


@dataclass(eq=False)
class Actor:
    kind: str
    began: datetime
    born: int  # the step in which it began
    thread: greenlet
    pace: float  # how often it gets a turn
    skew: timedelta  # how far its system clock is ahead
    asked_at: datetime = None  # when it made the request now in flight
    served: list = field(default_factory=list)  # the instance records that EC2 gave it
    failed: bool = False  # whether any call failed, other than by a hot item's throttling
    throttled: int = 0  # how many of its writes a hot item refused
    pool: object = None  # the referee of the pool that it claims from
    wants: int = 1  # how many slots it claims
    claim_id: str = None  # under which it claims them
    hurried: bool = False  # whether its calls go through with no pause and no fault
    unread_zones: set = field(default_factory=set)  # where an EC2 read failed

    def pause(self):
        self.thread.parent.switch()

    @property
    def unlucky(self):
        return self.failed or self.throttled > 0

    def timed_out(self, now):
        return (now - self.began).total_seconds() >= TIMEOUTS[self.kind]

    def __str__(self):
        return f"{self.kind} {self.born}"
