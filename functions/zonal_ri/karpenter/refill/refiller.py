"""One step of refill: follow the moves under way, and plan the next when that is due.

Only one move at a time waits for Karpenter to launch its replacement. Each is thus planned on a cluster
that already shows the NodeClaims of those before it, and no two can count on the same slot.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from zonal_ri.accounting.not_seen import NotSeen, why_waiting
from zonal_ri.accounting.offerings import Snapshot
from zonal_ri.accounting.times import Clock
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.collector import collector_paused
from zonal_ri.consolidation.checker import UnsafePlanError
from zonal_ri.consolidation.drift import DriftModel, Replacement
from zonal_ri.karpenter.commitments import NOT_CONSIDERED, KnownCommitments
from zonal_ri.karpenter.generated import ENABLED
from zonal_ri.karpenter.protection import is_protected
from zonal_ri.karpenter.refill.choosing import Candidates
from zonal_ri.karpenter.refill.history import Entry, owner_of
from zonal_ri.karpenter.refill.mover import Mover
from zonal_ri.karpenter.refill.settings import Mode, RefillSettings
from zonal_ri.karpenter.refill.slots import Settling, free_slots, free_vcpus
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.nodepools import NodeClaim, NodePool
from zonal_ri.kube.ours import APPLY_PREFIX, ORIGINAL, POOL
from zonal_ri.kube.state import ClusterState
from zonal_ri.ledger.supply import Supply
from zonal_ri.pricing.spare import is_allowance

# Planning takes seconds in a large cluster, so it is not repeated for every pod that comes or goes.
_REPLAN_AFTER_A_CHANGE = timedelta(seconds=30)
_REPLAN_ANYWAY = timedelta(minutes=5)  # budgets, pauses and protections also change with the time


@dataclass
class Outlook:
    """What the last plan found."""

    possible: list[Replacement] = field(default_factory=list)  # as if no move had to wait
    hourly_saving_waiting: float = 0.0  # of the moves that commitments which were not read could make dearer
    notes: list[str] = field(default_factory=list)
    wait_ends: datetime | None = None  # the first time that one of those nodes passes its consolidateAfter

    @property
    def hourly_saving(self) -> float:
        return round(sum(replacement.hourly_saving for replacement in self.possible), 6)

    def note_waiting(self, hoped_for: float, doubts: Iterable[NotSeen]) -> None:
        self.hourly_saving_waiting = round(max(0, hoped_for - self.hourly_saving), 6)
        if self.hourly_saving_waiting:
            self.notes.append(why_waiting(self.hourly_saving_waiting, doubts))


@dataclass(frozen=True)
class _Situation:
    free: Counter[str]
    settled: Counter[str]
    doubts: tuple[NotSeen, ...]
    cluster: Cluster
    moves: list[tuple[bool, bool]]  # whether each has begun, and has ended


class Refiller:
    """`may_write` is asked just before a move is started."""

    def __init__(
        self,
        state: ClusterState,
        clock: Clock,
        settings: RefillSettings,
        *,
        stopwatch: Callable[[], float] = time.monotonic,
        may_write: Callable[[], bool] = lambda: True,
    ) -> None:
        self._clock = clock
        self._settings = settings
        self._may_write = may_write
        self._state = state
        self.mover = Mover(state, settings, clock, stopwatch)
        self.stand_by()

    def stand_by(self) -> None:
        """Forget what another replica, while it leads, would put out of date."""
        self.outlook = Outlook()
        self._history_is_read = False
        self._doubts: tuple[NotSeen, ...] = ()
        self._last_plan: tuple[datetime, _Situation] | None = None
        self._settling = Settling(self._settings.settling_time)

    def begun(self) -> set[str]:
        """The marked NodeClaims that Karpenter has begun to replace. This makes no request."""
        return {
            claim.name for claim in self._state.node_claims_seen() if claim.marked_by_refill and claim.leaving
        }

    def step(self, catalog: Catalog, snapshot: Snapshot, known: KnownCommitments = NOT_CONSIDERED) -> None:
        now = self._clock()
        snapshot = snapshot.at(now)
        objects = self._state.objects()
        claims = objects.node_claims
        nodepools = {each.name: each for each in objects.originals + objects.generated}
        pool_ids = {
            name: pool for name, each in nodepools.items() if (pool := each.metadata.annotations.get(POOL))
        }
        node_claims = Counter(claim.nodepool for claim in claims)
        free = free_slots(snapshot, self._settings.cluster, pool_ids, node_claims, now)
        free += free_vcpus(known, catalog, pool_ids, claims)
        settled = self._settling.settled(free, now)
        self._doubts = known.for_moves.doubts

        if self._settings.mode is Mode.ON and not self._history_is_read:
            self.mover.read_history()
            self._history_is_read = True
        if self._settings.mode is not Mode.DRY_RUN and not self.mover.follow(claims, pool_ids, free):
            return
        if not (free and any(_may_be_paid_for(claim, nodepools) for claim in claims)):
            self.outlook = Outlook()
            self._last_plan = None
        elif self._plan_is_due(free, settled, now):
            self._last_plan = (now, self._situation(free, settled))
            allowances = {name: id for name, id in pool_ids.items() if is_allowance(id)}

            def model_of(cluster: Cluster) -> DriftModel:
                commitments = known.brought_up_to_date(cluster, self._settings.cluster)
                return DriftModel(
                    cluster,
                    catalog,
                    Supply(snapshot, commitments=commitments),
                    now,
                    allowances,
                    self._settings.min_fill,
                )

            self._plan(model_of, free, settled)

    def _situation(self, free: Counter[str], settled: Counter[str]) -> _Situation:
        return _Situation(free, settled, self._doubts, self._state.cluster(), self._progress())

    def _progress(self) -> list[tuple[bool, bool]]:
        return [(move.begun, move.outcome is not None) for move in self.mover.history.moves]

    def _plan_is_due(self, free: Counter[str], settled: Counter[str], now: datetime) -> bool:
        if self._last_plan is None:
            return True
        planned_at, then = self._last_plan
        if now - planned_at >= _REPLAN_ANYWAY or self._doubts != then.doubts:
            return True
        if self.outlook.wait_ends and now >= self.outlook.wait_ends:
            return True
        if self._settings.mode is Mode.ON and (settled - then.settled or self._progress() != then.moves):
            return True
        return now - planned_at >= _REPLAN_AFTER_A_CHANGE and self._situation(free, settled) != then

    @collector_paused()
    def _plan(
        self, model_of: Callable[[Cluster], DriftModel], free: Counter[str], settled: Counter[str]
    ) -> None:
        now = self._clock()
        cluster = self._state.cluster().as_karpenter_sees_it()
        candidates = Candidates(
            cluster=cluster,
            claims={claim.node_name: claim for claim in cluster.manifests.node_claims if claim.node_name},
            history=self.mover.history,
            settings=self._settings,
            now=now,
        )
        outlook = Outlook(notes=[f"refill sets aside {each.reason}" for each in cluster.unreadable])
        if movable := {node.name for node in candidates.movable}:
            model = model_of(cluster)
            outlook.possible = list(model.refills(movable, free, self._settings.min_saving))
            if self._doubts:
                hoped_for = model.refills(movable, free, self._settings.min_saving, trusting=True)
                outlook.note_waiting(sum(each.hourly_saving for each in hoped_for), self._doubts)
            for pool_id, reason in model.held_back.items():
                if free[pool_id]:
                    outlook.notes.append(f"refill holds back a slot in {pool_id}: {reason}")
            if outlook.possible and self._settings.mode is Mode.ON:
                outlook.notes += self._start_the_best(model, candidates, settled)
                waits = (candidates.busy_until(each.node) for each in outlook.possible)
                outlook.wait_ends = min(filter(None, waits), default=None)
        self.outlook = outlook

    def _start_the_best(self, model: DriftModel, candidates: Candidates, settled: Counter[str]) -> list[str]:
        """Returns notes on whatever stood in the way."""
        history = self.mover.history
        if history.started_in_the_last_hour(candidates.now) >= self._settings.max_moves_an_hour:
            return ["refill waits: it has made the most moves that an hour allows"]
        if _apply_is_unfinished(candidates):
            return ["refill waits: consolidate --apply is running, or must be run again to finish"]

        paused = history.paused_pools(candidates.now)
        spare = Counter({pool_id: count for pool_id, count in settled.items() if pool_id not in paused})
        ready = {node.name for node in candidates.ready_now()}
        notes = [f"refill pauses {pool_id}, where a launch has failed" for pool_id in sorted(paused)]
        while best := next(model.refills(ready, spare, self._settings.min_saving), None):
            if self.mover.someone_else_is_moving():
                return ["refill waits: someone else holds the Lease for moves"]
            try:
                model.checked(best)
            except UnsafePlanError as error:
                notes.append(f"refill leaves node {best.node} alone: {error}")
                ready.remove(best.node)
                continue
            entry = self._entry(best, candidates)
            if not self._may_write() or self.mover.start(entry, candidates.claims[best.node]):
                break
            notes.append(f"refill passed over node {best.node}, which changed while the move was planned")
            ready.remove(best.node)
        return notes

    def _entry(self, replacement: Replacement, candidates: Candidates) -> Entry:
        node = candidates.cluster.nodes[replacement.node]
        claim = candidates.claims[node.name]
        pods = candidates.pods_of(node)
        return Entry(
            node=node.name,
            node_claim=claim.name,
            node_claim_uid=claim.metadata.uid or "",
            original=candidates.budgets.family(node.nodepool or ""),
            slots=replacement.slots,
            hourly_saving=replacement.hourly_saving,
            pods=len(pods),
            owners=sorted({owner_of(pod) for pod in pods}),
            started_at=self._clock(),
        )


def _may_be_paid_for(claim: NodeClaim, nodepools: dict[str, NodePool]) -> bool:
    """A quick test, which spares a cluster with nothing to refill from having its pods read."""
    nodepool = nodepools.get(claim.nodepool or "")
    if nodepool and (original := nodepool.metadata.annotations.get(ORIGINAL)):
        if is_protected({"spec": nodepool.raw_spec}):  # so it is within its cap
            return False
        nodepool = nodepools.get(original)
    return nodepool is not None and nodepool.metadata.labels.get(ENABLED) == "true"


def _apply_is_unfinished(candidates: Candidates) -> bool:
    keys = []
    for node in candidates.cluster.nodes.values():
        keys += [*node.metadata.annotations, *(taint.key for taint in node.spec.taints)]
    on_a_node = any(key.startswith(APPLY_PREFIX) for key in keys)
    return on_a_node or any(claim.marked_by_apply for claim in candidates.claims.values())
