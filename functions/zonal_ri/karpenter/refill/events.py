"""Each move is told three ways: as a Kubernetes Event, in the log, and in the metrics."""

from collections import Counter
from typing import TYPE_CHECKING

from zonal_ri.accounting.times import Clock, iso
from zonal_ri.errors import ZonalRiError
from zonal_ri.karpenter.refill.history import Entry, Outcome
from zonal_ri.pricing.spare import is_allowance

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube

STARTED = "started"


class Announcer:
    def __init__(self, kube: "Kube", clock: Clock) -> None:
        self.counts = Counter[str]()  # of moves started, and of each outcome
        self._kube = kube
        self._clock = clock
        self._lines: list[str] = []

    def take_lines(self) -> list[str]:
        lines = self._lines
        self._lines = []
        return lines

    def tell(self, lines: list[str]) -> None:
        self._lines += lines

    def started(self, move: Entry) -> None:
        self._announce(move, STARTED, describe(move.slots, move.pods, move.hourly_saving))

    def ended(self, move: Entry, reason: str) -> None:
        self._announce(move, str(move.outcome), reason)

    def _announce(self, move: Entry, what: str, detail: str) -> None:
        message = f"refill of node {move.node} {what}: {detail}"
        self.counts[what] += 1
        self._lines.append(message)
        now = iso(self._clock().replace(microsecond=0))
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": f"{move.node_claim}.", "namespace": "default"},
            "involvedObject": {
                "apiVersion": "karpenter.sh/v1",
                "kind": "NodeClaim",
                "name": move.node_claim,
                "uid": move.node_claim_uid,
            },
            "type": "Warning" if move.outcome is Outcome.MISSED else "Normal",
            "reason": f"Refill{what.capitalize()}",
            "message": message,
            "source": {"component": "zonal-ri"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            self._kube.create(event)
        except ZonalRiError as error:
            self._lines.append(f"warning: the Event was not recorded: {error}")


def describe(slots: dict[str, int], pods: int, hourly_saving: float) -> str:
    filled = " and ".join(
        f"{count} vCPUs of {id}" if is_allowance(id) else f"{count} of {id}"
        for id, count in sorted(slots.items())
    )
    return f"{pods} pods move, filling {filled}, which saves ${hourly_saving:.4f} an hour"
