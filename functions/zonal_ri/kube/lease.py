"""One holder at a time, by a Kubernetes Lease, with the timing that client-go uses.

    the holder    renews every 2 s, and stops acting 10 s after it began its last good renewal
    anyone else   takes over once it has seen the Lease unchanged for 15 s, or sees it released

Each side measures on its own stopwatch, so the machines' clocks need not agree.
"""

import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http import HTTPStatus
from threading import Event, RLock, Thread
from typing import TYPE_CHECKING, Any

from zonal_ri.errors import KubernetesError, ZonalRiError

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube

# NodePools belong to the whole cluster, so every install and every laptop must meet in one place.
NAMESPACE = "kube-system"

SYNC = "zonal-ri-sync"  # whoever holds it is the one that writes the NodePools
MOVES = "zonal-ri-moves"  # held while nodes are being moved, by `sync` or by `consolidate --apply`

_RENEW_SECONDS = 2
_ACT_SECONDS = 10
DURATION_SECONDS = 15
_RELEASE_SECONDS = 0.5
# The second is what the loser gets when two create the Lease at once.
_LOST_THE_RACE = (HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)


class Lease:
    def __init__(self, kube: "Kube", name: str, stopwatch: Callable[[], float] = time.monotonic) -> None:
        self.name = name
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self.holder: str | None = None  # as last seen
        self.forbidden = False  # whether RBAC refused the last attempt
        self.error: str | None = None  # why the last attempt failed
        self._kube = kube
        self._stopwatch = stopwatch
        self._seen: dict[str, Any] | None = None
        self._seen_since = 0.0
        self._act_until = float("-inf")
        self._unsent: dict[str, str] = {}  # annotations for the next renewal
        self._writing = RLock()  # a renewal in the background must not overtake an annotation

    @property
    def held(self) -> bool:
        return self._stopwatch() < self._act_until

    @property
    def is_free(self) -> bool:
        """As last seen."""
        return self.holder is None or self._stopwatch() - self._seen_since >= DURATION_SECONDS

    @property
    def renewed_at(self) -> datetime | None:
        """As last seen, and by the holder's clock."""
        time = self._seen and self._seen["spec"].get("renewTime")
        return datetime.fromisoformat(time) if time else None

    @contextmanager
    def contending(self, stop: Event | None = None) -> Iterator[None]:
        """Try at once, go on trying or renewing in the background, and release it at the end or at `stop`."""
        done = stop or Event()
        self.contend()

        def keep_contending() -> None:
            while not done.wait(_RENEW_SECONDS):
                self.contend()
            self.release()

        thread = Thread(target=keep_contending, name=f"lease-{self.name}", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join(_RELEASE_SECONDS)

    def contend(self) -> None:
        """Take the Lease if it is free, or renew it if it is ours."""
        began = self._stopwatch()
        try:
            with self._writing:
                if not self.held:  # the holder has the latest version already
                    self.look()
                if self.holder == self.identity or self.is_free:
                    annotations, self._unsent = self._unsent, {}
                    self._write(annotations)
                    self._act_until = began + _ACT_SECONDS
            self.forbidden = False
            self.error = None
        except ZonalRiError as error:
            status = error.status if isinstance(error, KubernetesError) else None
            self.error = None if status in _LOST_THE_RACE else str(error)
            if status is not None:  # with no answer, we know no more about our rights than before
                self.forbidden = status == HTTPStatus.FORBIDDEN
            if self.forbidden or status in _LOST_THE_RACE:
                self._act_until = float("-inf")

    def look(self) -> None:
        self._observe(self._kube.get("Lease", self.name, NAMESPACE))

    def annotation(self, key: str) -> str | None:
        """As last seen."""
        annotations: dict[str, str] = self._seen["metadata"].get("annotations", {}) if self._seen else {}
        return annotations.get(key)

    def annotate(self, key: str, value: str) -> None:
        """For the holder. It is refused if anyone else has written the Lease since we did."""
        with self._writing:
            self._write({key: value})

    def annotate_at_renewal(self, annotations: dict[str, str]) -> None:
        """With no write of its own. They are lost if that renewal fails, or a later call comes first."""
        self._unsent = annotations

    def release(self) -> None:
        """So that the next holder need not wait for it to expire."""
        if self.held:
            self._act_until = float("-inf")
            with suppress(ZonalRiError):
                self._observe(self._kube.update(self._record(None)))

    def _write(self, annotations: dict[str, str]) -> None:
        lease = self._record(self.identity)
        if annotations:
            metadata = lease["metadata"]
            lease["metadata"] = metadata | {"annotations": metadata.get("annotations", {}) | annotations}
        self._observe(self._kube.update(lease))

    def _observe(self, lease: dict[str, Any] | None) -> None:
        if lease is None or self._seen is None or lease["spec"] != self._seen["spec"]:
            self._seen_since = self._stopwatch()
        self._seen = lease
        self.holder = (lease and lease["spec"].get("holderIdentity")) or None

    def _record(self, holder: str | None) -> dict[str, Any]:
        """An update creates a Lease that does not exist, and so RBAC can limit us to this one name."""
        lease = self._seen or {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": self.name, "namespace": NAMESPACE},
            "spec": {},
        }
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = lease["spec"] | {
            "holderIdentity": holder,
            "leaseDurationSeconds": DURATION_SECONDS,
            "renewTime": now,
        }
        if holder and holder != self.holder:
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        return lease | {"spec": spec}
