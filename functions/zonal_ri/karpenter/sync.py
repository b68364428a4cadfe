"""Brings a cluster's generated objects to what is wanted. It never deletes a NodePool with a NodeClaim."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from zonal_ri.accounting.not_seen import NotSeen
from zonal_ri.accounting.offerings import UNREAD, Snapshot
from zonal_ri.accounting.times import Clock, iso
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.errors import ZonalRiError
from zonal_ri.karpenter.call_off import Referee
from zonal_ri.karpenter.commitments import NOT_CONSIDERED, KnownCommitments
from zonal_ri.karpenter.drift_marks import unmark
from zonal_ri.karpenter.generated import CAPPED_AT, Manifest
from zonal_ri.karpenter.moves.outlook import Proposal
from zonal_ri.karpenter.moves.supposing import opted_in
from zonal_ri.karpenter.protection import SHARED_BUDGETS, USERS_BUDGET
from zonal_ri.karpenter.render import Renderer, Wanted, retire_the_rest
from zonal_ri.karpenter.survey import NO_REQUESTS, Facts, Requests, Survey, Surveyor
from zonal_ri.karpenter.turns import Turns
from zonal_ri.kube.labels import NODEPOOL
from zonal_ri.kube.objects import KARPENTER_KINDS, Objects
from zonal_ri.kube.ours import GENERATED
from zonal_ri.kube.state import ClusterState
from zonal_ri.last_result import LastResult
from zonal_ri.ledger.client import Ledger


@dataclass(frozen=True)
class Change:
    action: str
    kind: str
    name: str
    cpu: str | None

    @property
    def calls_off_a_launch(self) -> bool:
        return (self.action, self.kind) == ("delete", "NodeClaim")


@dataclass(frozen=True)
class Remnant:
    name: str
    node_claims: int


@dataclass
class Report:
    changes: list[Change] = field(default_factory=list)
    remaining: list[Remnant] = field(default_factory=list)  # retired, and not deleted yet
    refills: list[Proposal] = field(default_factory=list)  # that a dry run would make
    hourly_saving_waiting: float = 0.0  # of those that it would not, until more commitments are read
    not_seen: tuple[NotSeen, ...] = ()
    conflicts: list[str] = field(default_factory=list)  # the names of NodePools that we may not write
    not_set: list[str] = field(default_factory=list)  # the NodePools whose update failed
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


class Syncer:
    """`may_write` is asked before each write, so that a replica stops as soon as it ceases to lead.

    With `claiming`, each launch takes a claim in that ledger, which settles a race with another cluster.
    With `overflow`, it keeps the NodePools of overflow.py too. `opting_in` is for a dry run.
    """

    def __init__(
        self,
        state: ClusterState,
        clock: Clock,
        wait: timedelta,
        *,
        dry_run: bool,
        may_write: Callable[[], bool] = lambda: True,
        claiming: Ledger | None = None,
        overflow: bool = False,
        opting_in: Collection[str] = (),
    ) -> None:
        self.survey: Survey | None = None  # of the last pass
        self.objects = Objects.of([])  # as last read
        self._state = state
        self._kube = state.kube
        self._clock = clock
        self._wait = wait
        self._dry_run = dry_run
        self._overflow = overflow
        self._opting_in = opting_in
        self._may_write = may_write
        self._last_snapshot = UNREAD
        self._surveyor = Surveyor()
        self._referee = Referee(state, clock, None if dry_run else claiming)
        self._turns = Turns(state.nodes)
        self._wanted = LastResult[Wanted]()

    def read_cluster(self, kinds: Iterable[str] = KARPENTER_KINDS) -> Objects:
        objects = self._state.objects(kinds)
        self.objects = opted_in(objects, self._opting_in) if self._opting_in else objects
        return self.objects

    def sync(
        self,
        cluster: str,
        catalog: Catalog,
        ledger: Callable[[], Snapshot],
        *,
        overlays: bool,
        known: KnownCommitments = NOT_CONSIDERED,
        requests: Requests = NO_REQUESTS,
    ) -> Report:
        report = Report(not_seen=known.for_moves.not_seen)
        facts = Facts(
            cluster=cluster,
            snapshot=self._read_ledger(ledger, report),
            objects=self.read_cluster(),
            catalog=catalog,
            now=self._clock(),
            known=known,
            races=self._referee.races(),
            requests=requests,
        )
        survey = self.survey = self._surveyor.survey(facts)
        renderer = Renderer(survey, overlays=overlays, overflow=self._overflow)
        wanted = self._wanted.of((survey, overlays), renderer.wanted)
        self._apply(self._turns.shared_out(wanted, survey, facts.now), report)
        self._call_off_lost_launches(survey, report)
        if self._may_write():
            report.notes += self._referee.follow(survey)
        return report

    def remove(self) -> Report:
        """One step of an uninstall. It needs no ledger, so it works after the stack is gone."""
        objects = self.read_cluster(["NodePool", "NodeOverlay", "NodeClaim"])
        report = Report()
        for claim in objects.node_claims:
            if claim.marked_by_refill:
                self._cancel_refill(claim.name, report)
        return self._apply(retire_the_rest(objects, Wanted()), report)

    def _call_off_lost_launches(self, survey: Survey, report: Report) -> None:
        """After the caps have fallen, or Karpenter would launch the same node again."""
        for name in sorted(survey.capacity.verdicts.lost):
            try:
                claim = self._referee.still_without_work(name)
            except ZonalRiError as error:
                report.errors.append(str(error))
                continue
            nodepool = claim and claim["metadata"].get("labels", {}).get(NODEPOOL)
            if claim and nodepool not in (*report.not_set, *report.conflicts):
                self._write("delete", claim, report)

    def _cancel_refill(self, node_claim: str, report: Report) -> None:
        try:
            if not self._dry_run:
                unmark(self._kube, node_claim)
            report.changes.append(Change("update", "NodeClaim", node_claim, None))
        except ZonalRiError as error:
            report.errors.append(str(error))

    def _read_ledger(self, ledger: Callable[[], Snapshot], report: Report) -> Snapshot:
        try:
            self._last_snapshot = ledger()
        except ZonalRiError as error:
            # Every write reopens consolidation, so one failed read must not rewrite every NodePool.
            report.errors.append(f"the ledger was not read: {error}")
            return self._last_snapshot.at(self._clock())
        return self._last_snapshot

    def _apply(self, wanted: Wanted, report: Report) -> Report:
        report.notes += wanted.notes
        report.conflicts += wanted.conflicts
        report.errors += wanted.conflicts.values()
        nodepools = self._state.mirrors["NodePool"].manifests()
        overlays = self._state.mirrors["NodeOverlay"].manifests()
        node_claims = Counter(claim.nodepool for claim in self.objects.node_claims)

        # Caps fall before an overlay goes, and exist before one comes.
        for name, desired in wanted.retired.items():
            if name in nodepools and _labelled(nodepools[name]):
                self._retire(nodepools[name], desired, node_claims[name], report)
        for name, desired in sorted(wanted.nodepools.items()):
            if name not in wanted.conflicts:
                self._bring_to(desired, nodepools.get(name), report)
        for name, desired in sorted(wanted.overlays.items()):
            self._bring_to(desired, overlays.get(name), report)
        for name in sorted(overlays.keys() - wanted.overlays.keys()):
            if _labelled(overlays[name]):
                self._write("delete", overlays[name], report)
        return report

    def _bring_to(self, desired: Manifest, live: Manifest | None, report: Report) -> None:
        if live is None:
            self._write("create", desired, report)
        elif not _labelled(live):
            name = live["metadata"]["name"]
            report.errors.append(
                f"{live['kind']} {name} has the name of one of ours, but not {GENERATED}=true"
            )
        elif (merged := _merged(live, desired)) != live:
            self._write("update", merged, report)

    def _retire(self, live: Manifest, desired: Manifest, node_claims: int, report: Report) -> None:
        name = live["metadata"]["name"]
        now = self._clock()
        capped_at = _capped_at(live)
        waited = capped_at is not None and now - capped_at >= self._wait
        if waited and not node_claims and self._delete_if_empty(live, report):
            return
        annotations = desired["metadata"]["annotations"] | {CAPPED_AT: iso(capped_at or now)}
        self._bring_to(desired | {"metadata": {"annotations": annotations}}, live, report)
        report.remaining.append(Remnant(name, node_claims))

    def _delete_if_empty(self, live: Manifest, report: Report) -> bool:
        """Deleting a NodePool deletes its nodes, so the API server is asked, and not our copy."""
        if not self._may_write() or self._kube.list("NodeClaim", f"{NODEPOOL}={live['metadata']['name']}"):
            return False
        return self._write("delete", live, report)

    def _write(self, action: str, manifest: Manifest, report: Report) -> bool:
        """One object's failure does not hold up the others."""
        metadata = manifest["metadata"]
        if metadata.get("deletionTimestamp") or not self._may_write():
            return False
        if not self._dry_run:
            send = {"create": self._kube.create, "update": self._kube.update, "delete": self._kube.delete}
            try:
                answer = send[action](manifest)
            except ZonalRiError as error:
                report.errors.append(str(error))
                if (action, manifest["kind"]) == ("update", "NodePool"):
                    report.not_set.append(metadata["name"])
                return False
            # The server's defaults can make an update change nothing, and then no event follows.
            if action == "update" and answer["metadata"]["resourceVersion"] == metadata["resourceVersion"]:
                return True
            self._state.mirrors[manifest["kind"]].catch_up(manifest)
        cap = manifest["spec"].get("limits", {}).get("cpu")
        report.changes.append(Change(action, manifest["kind"], metadata["name"], cap))
        return True


def _labelled(live: Manifest) -> bool:
    return bool(live["metadata"].get("labels", {}).get(GENERATED) == "true")


def _merged(live: Manifest, desired: Manifest) -> Manifest:
    """Our spec, with the annotations that Karpenter and others have added left in place."""
    metadata = dict(live["metadata"])
    annotations = dict(metadata.pop("annotations", {}))
    for passing in (CAPPED_AT, SHARED_BUDGETS, USERS_BUDGET):
        annotations.pop(passing, None)
    annotations |= desired["metadata"].get("annotations", {})
    if annotations:
        metadata["annotations"] = annotations
    return live | {"metadata": metadata, "spec": desired["spec"]}


def _capped_at(live: Manifest) -> datetime | None:
    """None unless it has been at 0 ever since."""
    if str(live["spec"].get("limits", {}).get("cpu")) != "0":
        return None
    try:
        return datetime.fromisoformat(live["metadata"]["annotations"][CAPPED_AT]).astimezone(UTC)
    except (KeyError, ValueError, OverflowError):
        return None
