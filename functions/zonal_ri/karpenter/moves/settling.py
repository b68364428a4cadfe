"""Which slots have been idle for long enough to move work into."""

from collections import Counter
from datetime import datetime, timedelta


class Settling:
    """A slot that has just come free is often about to be taken by a pod that is Pending."""

    def __init__(self, settling_time: timedelta) -> None:
        self._settling_time = settling_time
        self._free_since: dict[str, list[datetime]] = {}  # a time for each free slot, the oldest first

    def settled(self, free: Counter[str], now: datetime) -> Counter[str]:
        """How many of each pool's slots have been free at every call for the settling time."""
        self._free_since = {
            pool_id: (self._free_since.get(pool_id, []) + [now] * count)[:count]
            for pool_id, count in free.items()
        }
        settled = Counter[str]()
        for pool_id, times in self._free_since.items():
            settled[pool_id] = sum(now - since >= self._settling_time for since in times)
        return +settled
