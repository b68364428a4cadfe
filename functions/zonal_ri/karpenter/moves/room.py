"""Has `sync` raise a cap for one move.

The cap must rise before the node is marked, or Karpenter could replace it with another paid node.

    asked ──► ready: the cap has risen ──► used: the move has started ──► its replacement has launched
      └──► given up
"""

from datetime import datetime, timedelta

from zonal_ri.karpenter.survey import NO_REQUESTS, Requests, Survey
from zonal_ri.kube.quantities import CPU

_GIVE_UP_AFTER = timedelta(seconds=30)
_ASK_AGAIN_AFTER = timedelta(minutes=15)


class RoomForAMove:
    def __init__(self) -> None:
        self.requests = NO_REQUESTS
        self._asked_at: dict[str | None, datetime] = {}  # by NodeClaim
        self._is_used = False

    def may_ask_for(self, node_claim: str) -> bool:
        """A move that keeps failing must not keep the cap raised."""
        return node_claim not in self._asked_at

    def ask(self, requests: Requests, now: datetime) -> None:
        self.requests = requests
        self._asked_at[requests.moving_out] = now
        self._is_used = False

    def used(self) -> None:
        self._is_used = True

    def follow(self, now: datetime) -> None:
        """Call it only while no move is waiting for its replacement to launch."""
        if self._is_used or now - self._asked_at.get(self.requests.moving_out, now) >= _GIVE_UP_AFTER:
            self.requests = NO_REQUESTS
        self._asked_at = {name: at for name, at in self._asked_at.items() if now - at < _ASK_AGAIN_AFTER}

    def is_ready(self, survey: Survey) -> bool:
        def has_room(name: str, slots: int) -> bool:
            taker = survey.takers[name]
            cap = survey.existing[name].spec.limits.get(CPU, 0)
            return cap >= (taker.nodes + slots) * survey.slot_in_millicores(taker)

        wanted = self.requests.moving_in
        return bool(wanted) and all(
            name in survey.existing and has_room(name, wanted[name]) for name in wanted
        )
