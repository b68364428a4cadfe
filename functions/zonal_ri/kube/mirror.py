"""A local copy of one kind of object, kept current by a watch."""

import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from threading import Condition, Event, Thread
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from zonal_ri.errors import KubernetesError, ZonalRiError

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube

Manifest = dict[str, Any]
Parsed = TypeVar("Parsed")
Key = tuple[str, str]  # namespace and name

_RETRY_SECONDS = 2
# How often to ask whether a missing CRD has been installed.
_RECHECK_SECONDS = 30
_CATCH_UP_SECONDS = 2
_SHORTEST_WATCH_SECONDS = 1


class Copy(NamedTuple, Generic[Parsed]):
    version: str
    parsed: Parsed
    manifest: Manifest | None  # kept only for the kinds that we write


class Mirror(Generic[Parsed]):
    """Whenever no watch is running, each `refresh` lists the objects, so a reader never gets an old copy."""

    def __init__(
        self, kube: "Kube", kind: str, parse: Callable[[Manifest], Parsed], *, keep_manifests: bool = False
    ) -> None:
        self.kind = kind
        self.forbidden = False  # whether RBAC refused the last watch
        # Rises when a parsed value changes, and so not for the many updates of fields that we ignore.
        self.generation = 0
        self._kube = kube
        self._parse = parse
        self._keep_manifests = keep_manifests
        self._copies: dict[Key, Copy[Parsed]] = {}
        self._watching = False
        self._changed = Condition()

    def start(self, stop: Event) -> None:
        Thread(target=self._keep_watching, args=[stop], name=f"watch-{self.kind}", daemon=True).start()

    def refresh(self) -> None:
        if self._watching:
            return
        items = self._kube.list(self.kind)
        with self._changed:
            if not self._watching:  # a watch that began meanwhile has its own, continuous history
                self._replace(items)

    def parsed(self) -> list[Parsed]:
        with self._changed:
            return [copy.parsed for copy in self._copies.values()]

    def manifests(self) -> dict[str, Manifest]:
        """By name, for a kind that has no namespace."""
        with self._changed:
            return {name: copy.manifest for (_, name), copy in self._copies.items() if copy.manifest}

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
        items, version = self._kube.listing(self.kind)
        if version is None:
            self._begin([])
            while not stop.wait(_RECHECK_SECONDS) and not self._kube.serves(self.kind):
                pass
            return
        events = self._kube.watch(self.kind, version)
        self._begin(items)
        items.clear()  # or the whole listing would stay in memory while the watch lasts
        while True:
            began = time.monotonic()
            version = self._apply(events) or version
            # A proxy that ends every watch at once would have us spin, on a copy that never changes.
            cut_short = time.monotonic() - began < _SHORTEST_WATCH_SECONDS
            if stop.is_set() or cut_short or not self._watching:
                return
            events = self._kube.watch(self.kind, version)

    def _begin(self, items: list[Manifest]) -> None:
        with self._changed:
            self._replace(items)
            self._watching = True
            self.forbidden = False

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
                    self._put(manifest)
                self._changed.notify_all()
        return version

    def _replace(self, items: list[Manifest]) -> None:
        for key in self._copies.keys() - map(_key, items):
            self._drop(key)
        for manifest in items:
            self._put(manifest)

    def _put(self, manifest: Manifest) -> None:
        key = _key(manifest)
        version = manifest["metadata"]["resourceVersion"]
        before = self._copies.get(key)
        if before and before.version == version:
            return
        parsed = self._parse(manifest)
        if before and before.parsed == parsed:
            parsed = before.parsed
        else:
            self.generation += 1
        self._copies[key] = Copy(version, parsed, manifest if self._keep_manifests else None)

    def _drop(self, key: Key) -> None:
        if self._copies.pop(key, None):
            self.generation += 1


def _key(manifest: Manifest) -> Key:
    metadata = manifest["metadata"]
    return metadata.get("namespace", ""), metadata["name"]
