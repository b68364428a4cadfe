"""A local copy of one kind of object, kept current by a watch."""

import time
from collections.abc import Iterator
from http import HTTPStatus
from threading import Condition, Event, Lock, Thread
from typing import TYPE_CHECKING, NamedTuple

from zonal_ri.errors import KubernetesError, ZonalRiError
from zonal_ri.inputs.documents.trimming import trimmed
from zonal_ri.kube.objects import Unreadable, parse
from zonal_ri.kube.schema import Manifest, Object

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube

Key = tuple[str, str]  # namespace and name

_WRITTEN_KINDS = ("NodePool", "NodeOverlay")
_NOT_SERVED = ""  # the version of a kind that the cluster does not have

_RETRY_SECONDS = 2
# How often to ask whether a missing CRD has been installed.
_RECHECK_SECONDS = 30
_CATCH_UP_SECONDS = 2
_SHORTEST_WATCH_SECONDS = 1


class Copy(NamedTuple):
    version: str
    document: Manifest  # trimmed
    parsed: Object | Unreadable
    manifest: Manifest | None  # whole, and kept only for the kinds that we write


class Mirror:
    """Whenever no watch is running, each `refresh` lists the objects, so a reader never gets an old copy."""

    def __init__(self, kube: "Kube", kind: str) -> None:
        self.kind = kind
        self.forbidden = False  # whether RBAC refused the last watch
        # Rises when a field that we read changes, and so not for a heartbeat.
        self.generation = 0
        self._kube = kube
        self._copies: dict[Key, Copy] = {}
        self._listed_at: str | None = None  # the version of the copies, until a watch moves them on
        self._watcher: Thread | None = None  # until it is started
        self._watching = False
        self._listing = Lock()
        self._changed = Condition()

    def watch(self, stop: Event) -> None:
        """From the first `refresh` on, so that a kind which nobody asks for costs nothing."""
        self._watcher = Thread(
            target=self._keep_watching, args=[stop], name=f"watch-{self.kind}", daemon=True
        )

    def refresh(self) -> None:
        with self._listing:
            if self._watcher:
                self._watcher.start()  # it waits for the lock, and then goes on from this listing
                self._watcher = None
            if not self._watching:
                self._list()

    def copies(self) -> list[Copy]:
        with self._changed:
            return list(self._copies.values())

    def afresh(self) -> list[Copy]:
        """As the API server has them now. A watch trails our own writes, and can stall."""
        if not self._watching:
            self.refresh()
            return self.copies()
        return [self.copy_of(item) for page in self._kube.pages(self.kind) for item in page.items]

    def copy_of(self, manifest: Manifest) -> Copy:
        """It is parsed only if it differs from the copy that we have."""
        version = manifest["metadata"]["resourceVersion"]
        before = self._copies.get(_key(manifest))
        if before and before.version == version:
            return before
        whole = manifest if self.kind in _WRITTEN_KINDS else None
        document = trimmed(manifest)
        if before and before.document == document:
            return before._replace(version=version, manifest=whole)
        return Copy(version, document, parse(document), whole)

    def manifests(self) -> dict[str, Manifest]:
        """By name, for a kind that we write."""
        return {copy.parsed.name: copy.manifest for copy in self.copies() if copy.manifest}

    def catch_up(self, written: Manifest) -> None:
        """Wait for our own write to come back, or the next pass would make it again."""
        key = _key(written)
        replaced = written["metadata"].get("resourceVersion")

        def arrived() -> bool:
            copy = self._copies.get(key)
            return not self._watching or (copy.version if copy else None) != replaced

        with self._changed:
            if not self._changed.wait_for(arrived, _CATCH_UP_SECONDS):
                self._watching = False  # the watch has stalled, so it must start again from a list

    def _keep_watching(self, stop: Event) -> None:
        while not stop.is_set():
            try:
                self._follow(stop)
            except ZonalRiError as error:
                # It is not logged here: `refresh` lists instead, and raises if that fails too.
                # A refusal does not mend itself, so the controller reports it even while lists work.
                self.forbidden = isinstance(error, KubernetesError) and error.status == HTTPStatus.FORBIDDEN
            finally:
                self._watching = False
            stop.wait(_RETRY_SECONDS)

    def _follow(self, stop: Event) -> None:
        with self._listing:
            version = self._list() if self._listed_at is None else self._listed_at
        events = iter(()) if version == _NOT_SERVED else self._kube.watch(self.kind, version)
        with self._listing:
            self.forbidden = False
            if self._listed_at != version:  # a later listing has overtaken this watch
                return
            self._listed_at = None
            self._watching = True
        if version == _NOT_SERVED:
            while not stop.wait(_RECHECK_SECONDS) and not self._kube.serves(self.kind):
                pass
            return
        while True:
            began = time.monotonic()
            version = self._apply(events) or version
            # A proxy that ends every watch at once would have us spin, on a copy that never changes.
            cut_short = time.monotonic() - began < _SHORTEST_WATCH_SECONDS
            if stop.is_set() or cut_short or not self._watching:
                return
            events = self._kube.watch(self.kind, version)

    def _list(self) -> str:
        """Only one page is held at a time. The copies are replaced at the end, so all or none of them are."""
        copies = {}
        version = _NOT_SERVED
        for items, version in self._kube.pages(self.kind):
            if version == self._listed_at:
                return version
            copies.update({_key(copy.document): copy for copy in map(self.copy_of, items)})
        with self._changed:
            if len(copies) != len(self._copies) or any(self._is_news(*each) for each in copies.items()):
                self.generation += 1
            self._copies = copies
        self._listed_at = version
        return version

    def _apply(self, events: Iterator[tuple[str, Manifest]]) -> str | None:
        """Returns the version that the watch has reached, if it had any event."""
        version = None
        for change, manifest in events:
            version = manifest["metadata"]["resourceVersion"]
            with self._changed:
                if not self._watching:
                    break
                if change == "DELETED":
                    self._drop(_key(manifest))
                elif change != "BOOKMARK":
                    self._put(self.copy_of(manifest))
                self._changed.notify_all()
        return version

    def _put(self, copy: Copy) -> None:
        key = _key(copy.document)
        self.generation += self._is_news(key, copy)
        self._copies[key] = copy

    def _is_news(self, key: Key, copy: Copy) -> bool:
        return key not in self._copies or self._copies[key].parsed is not copy.parsed

    def _drop(self, key: Key) -> None:
        if self._copies.pop(key, None):
            self.generation += 1


def _key(manifest: Manifest) -> Key:
    metadata = manifest["metadata"]
    return metadata.get("namespace", ""), metadata["name"]
