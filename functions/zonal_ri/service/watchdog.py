"""Holds the generated NodePools when sync is gone, since an open cap then promises a slot that may be taken.

    heartbeats ──► none for `patience` ──► held, and lowered as nodes go ──► a heartbeat: sync reopens them
    SIGTERM    ──► a short last watch, in which less silence is enough: sync may be being uninstalled too

It also takes off the taints and holds of sync's moves, which would otherwise stay for good.

It needs no AWS, and parses no object as sync does, so that whatever stopped sync does not stop it.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from threading import Event
from typing import TYPE_CHECKING

from zonal_ri.errors import KubernetesError, ZonalRiError
from zonal_ri.karpenter.drift_marks import unmark
from zonal_ri.karpenter.generated import CAPPED_AT, Manifest, vcpus_by_name
from zonal_ri.karpenter.heartbeat import last_heartbeat
from zonal_ri.karpenter.moves.steering import marks
from zonal_ri.karpenter.protection import SHARED_BUDGETS, hold, without_shared_budgets
from zonal_ri.kube import quantities
from zonal_ri.kube.labels import NODEPOOL
from zonal_ri.kube.lease import MOVES, SYNC, Lease
from zonal_ri.kube.ours import GENERATED, ORIGINAL, REFILL
from zonal_ri.kube.quantities import CPU, ONE
from zonal_ri.service.log import StateLog, log

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube

_LOOK_SECONDS = 5
# A standby's first heartbeat comes sooner than this after a clean stop. The last watch is twice as long,
# because sync's pods may be told to stop a little later than ours.
_LAST_PATIENCE_SECONDS = 10


class Watchdog:
    def __init__(
        self, kube: "Kube", patience: float, stopwatch: Callable[[], float] = time.monotonic
    ) -> None:
        """`patience` is the seconds for which it may see no new heartbeat."""
        self._kube = kube
        self._patience = patience
        self._stopwatch = stopwatch
        self._lease = Lease(kube, SYNC, stopwatch)
        self._moves_lease = Lease(kube, MOVES, stopwatch)
        self._marks_are_off = False
        self._heartbeat_id: str | None = None
        self._heard_at = stopwatch()
        # For each NodePool that sync is failing to write: the last heartbeat before that began.
        self._not_set_since: dict[str, float] = {}
        self._log = StateLog()
        self._lines: list[str] = []

    def run(self, stop: Event, sleep: Callable[[float], None] = time.sleep) -> None:
        while not stop.is_set():
            self.look()
            stop.wait(min(_LOOK_SECONDS, self._patience / 4))
        self._patience = min(self._patience, _LAST_PATIENCE_SECONDS)
        log("stopping, after a last watch of sync's heartbeat")
        until = self._stopwatch() + 2 * self._patience
        self.look()
        while self._stopwatch() < until:
            sleep(self._patience / 5)
            self.look()
        log("stopped")

    def look(self) -> None:
        self._lines = []
        with self._noting_errors():  # a Lease that cannot be read gives no heartbeat
            self._listen()
        too_old = self._stopwatch() - self._patience
        with self._noting_errors():
            if self._heard_at <= too_old:
                self._lines.append(
                    f"sync has given no heartbeat for {self._patience:g} s, so the caps are held"
                )
                with self._noting_errors():
                    self._hold()
                self._take_marks_off()
            elif failing := {name for name, since in self._not_set_since.items() if since <= too_old}:
                self._lines += [
                    f"sync keeps failing to write {name}, so it is held" for name in sorted(failing)
                ]
                self._hold(only=failing)
            else:
                self._lines.append("watching sync's heartbeat")
        self._log.state(self._lines)

    def _listen(self) -> None:
        self._lease.look()
        heartbeat = last_heartbeat(self._lease)
        # The first that we see may be of any age, and a deleted Lease has none.
        if heartbeat.id and self._heartbeat_id not in (None, heartbeat.id):
            since = self._not_set_since
            self._not_set_since = {name: since.get(name, self._heard_at) for name in heartbeat.not_set}
            self._heard_at = self._stopwatch()
            self._marks_are_off = False
        self._heartbeat_id = heartbeat.id

    def _take_marks_off(self) -> None:
        """Karpenter then removes any spare node, since it is empty."""
        if self._marks_are_off:
            return
        try:
            found = [
                (kind, each["metadata"]["name"], marks.is_marked(each))
                for kind in ("NodeClaim", "Node")
                for each in self._staying(kind)
                if marks.is_marked(each) or marks.is_kept_clear(each)
            ]
        except KubernetesError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            found = []  # the right comes with --consolidate, without which sync leaves no such mark
        if any(of_a_move for _, _, of_a_move in found):
            self._moves_lease.look()  # `consolidate --apply` runs without sync
        for kind, name, of_a_move in found:
            if self._moves_lease.is_free or not of_a_move:
                marks.change(self._kube, kind, name, marks.unmarked if of_a_move else marks.kept_clear(None))
                log(f"took our marks off {kind} {name}")
        self._marks_are_off = not found

    def _hold(self, only: set[str] | None = None) -> None:
        """NodePools are read first. If sync returns and writes one meanwhile, our write is refused."""
        nodepools = {
            nodepool["metadata"]["name"]: nodepool
            for nodepool in self._kube.list("NodePool", f"{GENERATED}=true")
            if only is None or nodepool["metadata"]["name"] in only
        }
        if not nodepools:
            return
        in_use = Counter[str]()
        for claim in self._staying("NodeClaim"):
            metadata = claim["metadata"]
            # Before the caps: once its slot is closed, Karpenter would replace the node with a paid one.
            if only is None and REFILL in metadata.get("annotations", {}):
                self._cancel_refill(metadata["name"])
            if (name := metadata.get("labels", {}).get(NODEPOOL)) in nodepools:
                with self._noting_errors():
                    in_use[name] += _size(claim, nodepools[name])
        for name, nodepool in nodepools.items():
            with self._noting_errors():
                self._hold_one(nodepool, in_use[name])

    def _staying(self, kind: str) -> Iterator[Manifest]:
        """A page at a time, so that memory does not grow with the cluster."""
        for page in self._kube.pages(kind):
            yield from (each for each in page.items if "deletionTimestamp" not in each["metadata"])

    def _cancel_refill(self, node_claim: str) -> None:
        """Karpenter still finishes a replacement that it has begun."""
        with self._noting_errors():
            unmark(self._kube, node_claim)
            log(f"took the refill mark off NodeClaim {node_claim}")

    def _hold_one(self, nodepool: Manifest, in_use: int) -> None:
        metadata = nodepool["metadata"]
        limit = nodepool["spec"].get("limits", {}).get(CPU)
        last_cap = float("inf") if limit is None else quantities.parse(str(limit))
        wanted = without_shared_budgets(nodepool)
        is_retired = CAPPED_AT in metadata.get("annotations", {}) and last_cap == 0
        if not is_retired:
            wanted = hold(wanted, last_cap=last_cap, in_use=in_use)
        if wanted == nodepool:
            return
        changes = {
            "metadata": {
                "resourceVersion": metadata["resourceVersion"],
                "annotations": {SHARED_BUDGETS: None},
            },
            "spec": {part: wanted["spec"][part] for part in ("limits", "disruption")},
        }
        self._kube.patch("NodePool", metadata["name"], changes)
        log(f"update NodePool {metadata['name']}, cpu {wanted['spec']['limits'][CPU]}")

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        """One object's failure does not hold up the others, and the next look tries again."""
        try:
            yield
        except ZonalRiError as error:
            self._lines.append(f"error: {error}")


def _size(claim: Manifest, nodepool: Manifest) -> int:
    """In millicores. A NodeClaim that has not launched yet has no capacity, but its NodePool's name tells."""
    if capacity := claim.get("status", {}).get("capacity", {}).get(CPU):
        return quantities.parse(str(capacity))
    metadata = nodepool["metadata"]
    return vcpus_by_name(metadata["name"], metadata.get("annotations", {}).get(ORIGINAL, "")) * ONE
