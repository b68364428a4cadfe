"""Brings a cluster's generated objects to what is wanted. It never deletes a NodePool with a NodeClaim."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from zonal_ri.accounting.offerings import UNREAD, Snapshot
from zonal_ri.accounting.times import Clock, iso
from zonal_ri.errors import ZonalRiError
from zonal_ri.inventory.catalog import Catalog
from zonal_ri.inventory.records import Document
from zonal_ri.karpenter.generated import GENERATED, Manifest
from zonal_ri.karpenter.render import Inputs, Renderer, Wanted
from zonal_ri.scheduling.labels import NODEPOOL
from zonal_ri.scheduling.manifests import Manifests
from zonal_ri.scheduling.pods import DaemonSet
from zonal_ri.scheduling.schema import read

if TYPE_CHECKING:
    from zonal_ri.karpenter.kube import Kube

# On the object, so that the wait outlasts a restart and spans runs of --once.
CAPPED_AT = "zonal-ri/capped-at"
_NAMES_IN_A_SELECTOR = 50


@dataclass(frozen=True)
class Change:
    action: str
    kind: str
    name: str
    cpu: str | None


@dataclass(frozen=True)
class Remnant:
    name: str
    node_claims: int


@dataclass
class Report:
    changes: list[Change] = field(default_factory=list)
    remaining: list[Remnant] = field(default_factory=list)  # retiring, and not deleted yet
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


class Syncer:
    def __init__(self, kube: "Kube", clock: Clock, wait: timedelta, *, dry_run: bool) -> None:
        self._kube, self._clock, self._wait, self._dry_run = kube, clock, wait, dry_run
        self.manifests = Manifests.parse([])  # as last read, for the metrics

    def sync(
        self, cluster: str, catalog: Catalog, ledger: Callable[[], Snapshot], *, overlays: bool
    ) -> Report:
        report = Report()
        try:
            snapshot = ledger()
        except ZonalRiError as error:
            snapshot = UNREAD
            report.errors.append(f"the ledger was not read: {error}")
        found = self._kube.export("DaemonSet", "EC2NodeClass", "NodeClass", "NodeOverlay", "NodePool")
        nodepools, own_overlays = (
            _ours(d for _, d in found.documents[k]) for k in ("NodePool", "NodeOverlay")
        )
        found.add("the cluster", self._node_claims(list(nodepools)))
        self.manifests = Manifests.from_exports(found)
        inputs = Inputs(
            cluster=cluster,
            manifests=self.manifests,
            daemonsets=read(found, "DaemonSet", DaemonSet),
            catalog=catalog,
            snapshot=snapshot,
            overlays=overlays,
            every_node_claim=True,
        )
        return self._apply(Renderer(inputs).wanted(), nodepools, own_overlays, report)

    def remove(self) -> Report:
        """One step of an uninstall. It needs no ledger, so it works after the stack is gone."""
        return self._apply(
            Wanted(), _ours(self._kube.list("NodePool")), _ours(self._kube.list("NodeOverlay")), Report()
        )

    def _apply(
        self, wanted: Wanted, nodepools: dict[str, Manifest], overlays: dict[str, Manifest], report: Report
    ) -> Report:
        report.notes += wanted.notes
        # Caps fall before an overlay goes, and exist before one comes.
        for name in sorted(nodepools.keys() - wanted.nodepools.keys()):
            self._retire(nodepools[name], report)
        for desired, live in ((wanted.nodepools, nodepools), (wanted.overlays, overlays)):
            for name, manifest in sorted(desired.items()):
                if name not in live:
                    self._write("create", manifest, report)
                elif (merged := _merged(live[name], manifest)) != live[name]:
                    self._write("update", merged, report)
        for name in sorted(overlays.keys() - wanted.overlays.keys()):
            self._write("delete", overlays[name], report)
        return report

    def _retire(self, live: Manifest, report: Report) -> None:
        name, now, limits = live["metadata"]["name"], self._clock(), live["spec"].get("limits", {})
        capped_at = _capped_at(live) if str(limits.get("cpu")) == "0" else None
        if capped_at is None:
            spec = live["spec"] | {"limits": limits | {"cpu": "0"}}
            self._write(
                "update",
                _merged(live, {"metadata": {"annotations": {CAPPED_AT: iso(now)}}, "spec": spec}),
                report,
            )
        claims = len(self._node_claims([name]))  # a fresh look, made after the wait has been judged
        empty = capped_at is not None and now - capped_at >= self._wait and not claims
        if not (empty and self._write("delete", live, report)):
            report.remaining.append(Remnant(name, claims))

    def _write(self, action: str, manifest: Manifest, report: Report) -> bool:
        """One object's failure does not hold up the others."""
        metadata = manifest["metadata"]
        if metadata.get("deletionTimestamp"):
            return False
        try:
            if not self._dry_run:
                {"create": self._kube.create, "update": self._kube.update, "delete": self._kube.delete}[
                    action
                ](manifest)
        except ZonalRiError as error:
            report.errors.append(str(error))
            return False
        report.changes.append(
            Change(action, manifest["kind"], metadata["name"], manifest["spec"].get("limits", {}).get("cpu"))
        )
        return True

    def _node_claims(self, nodepools: list[str]) -> list[Manifest]:
        chunks = (
            nodepools[n : n + _NAMES_IN_A_SELECTOR] for n in range(0, len(nodepools), _NAMES_IN_A_SELECTOR)
        )
        return [
            claim
            for names in chunks
            for claim in self._kube.list("NodeClaim", f"{NODEPOOL} in ({','.join(names)})")
        ]


def _ours(objects: Iterable[Document]) -> dict[str, Manifest]:
    return {
        o["metadata"]["name"]: dict(o)
        for o in objects
        if o["metadata"].get("labels", {}).get(GENERATED) == "true"
    }


def _merged(live: Manifest, desired: Manifest) -> Manifest:
    """Our spec, with the annotations that Karpenter and others have added left in place."""
    metadata = dict(live["metadata"])
    theirs = {key: value for key, value in metadata.get("annotations", {}).items() if key != CAPPED_AT}
    if annotations := theirs | desired["metadata"].get("annotations", {}):
        metadata["annotations"] = annotations
    return live | {"metadata": metadata, "spec": desired["spec"]}


def _capped_at(live: Manifest) -> datetime | None:
    try:
        return datetime.fromisoformat(live["metadata"]["annotations"][CAPPED_AT]).astimezone(UTC)
    except (KeyError, ValueError):
        return None
