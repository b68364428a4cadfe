"""Has `sync` raise a cap for one move.

The cap must rise before the node is marked, or Karpenter could replace it with another paid node.

    asked ──► ready: the cap has risen ──► used: the move has started ──► its replacement has launched
      └──► given up
"""

from datetime import datetime, timedelta

from zonal_ri.karpenter.survey import NO_REQUESTS, Requests, Survey
from zonal_ri.kube.quantities import CPU

_GIVE_UP_AFTER = timedelta(seconds=30)


class RoomForAMove:
    def __init__(self) -> None:
        self.requests = NO_REQUESTS
        self._asked_at: datetime | None = None  # None once it is used

    def ask(self, requests: Requests, now: datetime) -> None:
        self.requests = requests
        self._asked_at = now

    def used(self) -> None:
        self._asked_at = None

    def follow(self, now: datetime) -> None:
        """Call it only while no move is waiting for its replacement to launch."""
        if self._asked_at is None or now - self._asked_at >= _GIVE_UP_AFTER:
            self.requests = NO_REQUESTS

    def is_ready(self, survey: Survey) -> bool:
        def has_room(name: str, slots: int) -> bool:
            taker = survey.takers[name]
            cap = survey.existing[name].spec.limits.get(CPU, 0)
            return cap >= (taker.nodes + slots) * survey.slot_in_millicores(taker)

        wanted = self.requests.moving_in
        return bool(wanted) and all(
            name in survey.existing and has_room(name, wanted[name]) for name in wanted
        )
