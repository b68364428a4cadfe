"""The zones that the cluster has been shifted away from, where Karpenter neither launches nor terminates.

No object's status holds a shift. It shows as EKS's taint on the zone's nodes, and as Karpenter's Events.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from zonal_ri.accounting.times import EPOCH
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.inventory.validation import Document, Time, validated
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.schema import Model

_TAINT = "eks-arc-zonal-shift/impaired-zone"
_ACTIVE = "ZonalShiftActive"
_CLEARED = "ZonalShiftCleared"
_ZONE_IN_MESSAGE = re.compile(r"in zone ([a-z0-9-]+)")


class _Event(Model):
    message: str = ""
    note: str = ""  # what events.k8s.io calls the message
    last_timestamp: Time | None = None
    deprecated_last_timestamp: Time | None = None
    event_time: Time | None = None


class _Change(NamedTuple):
    at: datetime
    shifted: bool
    zone: str


def shifted_zones(nodes: Iterable[Node], found: Exports) -> frozenset[str]:
    tainted = {node.zone for node in nodes if any(taint.key == _TAINT for taint in node.spec.taints)}
    latest = {change.zone: change.shifted for change in sorted(found.parse("Event", _changes))}
    return frozenset(tainted | {zone for zone, shifted in latest.items() if shifted})


def _changes(document: Document) -> Iterator[_Change]:
    reason = document.get("reason")
    if reason not in (_ACTIVE, _CLEARED):
        return
    event = validated(_Event, document, "Event")
    if named := _ZONE_IN_MESSAGE.search(event.message or event.note):
        at = event.last_timestamp or event.deprecated_last_timestamp or event.event_time or EPOCH
        yield _Change(at, reason == _ACTIVE, named[1])
