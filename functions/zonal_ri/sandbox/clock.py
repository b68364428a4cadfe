from dataclasses import dataclass
from datetime import datetime, timedelta


@dataclass
class ManualClock:
    """A clock that moves only when told to."""

    now: datetime

    def __call__(self) -> datetime:
        return self.now

    def advance(self, seconds: float) -> None:
        self.now += timedelta(seconds=seconds)
