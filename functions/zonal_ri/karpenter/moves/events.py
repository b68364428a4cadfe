"""Each move is told three ways: as a Kubernetes Event, in the log, and in the metrics."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from zonal_ri.accounting.times import Clock, iso
from zonal_ri.errors import ZonalRiError
from zonal_ri.karpenter.moves.history import Entry, Outcome
from zonal_ri.karpenter.moves.outlook import Proposal
from zonal_ri.pricing.spare import is_allowance

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube

STARTED = "started"


class Announcer:
    def __init__(self, kube: "Kube", clock: Clock) -> None:
        self.counts = Counter[str]()  # of moves started, and of each outcome
        self.failure: str | None = None  # of the last Event that was refused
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
        kind = "move" if move.steered else "refill"
        message = f"{kind} of {nodes_in_words([move.node, *move.others])} {what}: {detail}"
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
            self.failure = f"the Event was not recorded: {error}"
            self._lines.append(f"warning: {self.failure}")


def describe(slots: dict[str, int], pods: int, hourly_saving: float) -> str:
    filled = " and ".join(
        f"{count} vCPUs of {id}" if is_allowance(id) else f"{count} of {id}"
        for id, count in sorted(slots.items())
    )
    filling = f", filling {filled}" if filled else ""
    return f"{pods} pods move{filling}, which saves ${hourly_saving:.4f} an hour"


def in_words(move: Proposal) -> str:
    verb = "refill" if move.slots and len(move.nodes) == 1 else "empty"
    return f"{verb} {nodes_in_words(move.nodes)}: {describe(move.slots, move.evictions, move.hourly_saving)}"


def nodes_in_words(nodes: Sequence[str]) -> str:
    return f"node {nodes[0]}" if len(nodes) == 1 else f"nodes {', '.join(nodes)}"
