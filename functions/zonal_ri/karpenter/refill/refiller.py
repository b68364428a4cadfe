"""One step of refill: follow the moves under way, and plan the next when that is due.

Only one move at a time waits for Karpenter to launch its replacement. Each is thus planned on a cluster
that already shows the NodeClaims of those before it, and no two can count on the same slot.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from zonal_ri.accounting.not_seen import NotSeen
from zonal_ri.accounting.offerings import Snapshot
from zonal_ri.accounting.times import Clock
from zonal_ri.capacity.rooms import is_claim_of
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.collector import collector_paused
from zonal_ri.consolidation.checker import UnsafePlanError
from zonal_ri.consolidation.drift import Replacement
from zonal_ri.karpenter.commitments import NOT_CONSIDERED, KnownCommitments
from zonal_ri.karpenter.refill.aside import Aside
from zonal_ri.karpenter.refill.choosing import Candidates
from zonal_ri.karpenter.refill.history import Entry, owner_of
from zonal_ri.karpenter.refill.mover import Mover
from zonal_ri.karpenter.refill.plan import Outlook, Plan
from zonal_ri.karpenter.refill.room import RoomForAMove
from zonal_ri.karpenter.refill.settings import Mode, RefillSettings
from zonal_ri.karpenter.refill.settling import Settling
from zonal_ri.karpenter.survey import Facts, Requests, Survey, Surveyor
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.nodepools import NodeClaim
from zonal_ri.kube.state import ClusterState

# Planning takes seconds in a large cluster, so it is not repeated for every pod that comes or goes.
_REPLAN_AFTER_A_CHANGE = timedelta(seconds=30)
_REPLAN_ANYWAY = timedelta(minutes=5)  # budgets, pauses and protections also change with the time


@dataclass(frozen=True)
class _Situation:
    free: Counter[str]
    settled: Counter[str]
    doubts: tuple[NotSeen, ...]
    own_claims: frozenset[str]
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
        self._surveyor = Surveyor()
        self.mover = Mover(state, settings, clock, stopwatch)
        self.stand_by()

    def stand_by(self) -> None:
        """Forget what another replica, while it leads, would put out of date."""
        self.outlook = Outlook()
        self._history_is_read = False
        self._doubts: tuple[NotSeen, ...] = ()
        self._own_claims: frozenset[str] = frozenset()
        self._last_plan: tuple[datetime, _Situation] | None = None
        self._settling = Settling(self._settings.settling_time)
        self._aside = Aside()
        self._room = RoomForAMove()

    @property
    def requests(self) -> Requests:
        """For `sync`'s next pass."""
        return replace(self._room.requests, paused=self._aside.paused)

    def begun(self) -> set[str]:
        """The marked NodeClaims that Karpenter has begun to replace. This makes no request."""
        return {
            claim.name for claim in self._state.node_claims_seen() if claim.marked_by_refill and claim.leaving
        }

    def step(self, catalog: Catalog, snapshot: Snapshot, known: KnownCommitments = NOT_CONSIDERED) -> None:
        now = self._clock()
        mode = self._settings.mode
        objects = self._state.objects()
        claims = objects.node_claims
        facts = Facts(
            cluster=self._settings.cluster,
            objects=objects,
            catalog=catalog,
            snapshot=snapshot.at(now),
            now=now,
            known=known,
            requests=self.requests,
        )
        survey = self._surveyor.survey(facts)
        free = survey.free_for_moves
        settled = self._settling.settled(free, now)
        self._doubts = known.for_moves.doubts
        self._own_claims = frozenset(
            each.claim_id for each in snapshot.claims if is_claim_of(self._settings.cluster, each)
        )
        self._aside.follow({claim.node_name for claim in claims if not claim.leaving}, now)
        self._aside.give_way_to_apply({claim.name for claim in claims if claim.marked_by_apply}, now)

        if mode is Mode.ON and not self._history_is_read:
            self.mover.read_history()
            self._history_is_read = True
        pool_ids = {name: survey.takers[name].pool_id for name in survey.existing}
        if mode is not Mode.DRY_RUN and not self.mover.follow(claims, pool_ids, survey.free_within_shares):
            return
        self._room.follow(now)
        if self.requests != facts.requests:
            self._last_plan = None  # the next step plans, once the caps are back
        elif mode is Mode.ON and self._apply_has_left_marks(claims) and not self.mover.undo_killed_apply():
            self.outlook.notes = ["refill waits: consolidate --apply is running"]
        elif self._aside.for_nodes:
            return  # a plan would rest on caps that are about to reopen
        elif not (free and any(_may_be_paid_for(name, survey) for name in list(survey.claims))):
            self.outlook = Outlook()
            self._last_plan = None
        elif self._room.is_ready(survey) or self._plan_is_due(free, settled, now):
            self._last_plan = (now, self._situation(free, settled))
            self._plan(survey, settled)

    def _apply_has_left_marks(self, claims: Sequence[NodeClaim]) -> bool:
        """A node that is being deleted keeps its own."""
        going = {claim.node_name for claim in claims if claim.deleting}
        on_a_node = any(node.marked_by_apply and node.name not in going for node in self._state.nodes())
        return on_a_node or any(claim.marked_by_apply and not claim.deleting for claim in claims)

    def _situation(self, free: Counter[str], settled: Counter[str]) -> _Situation:
        return _Situation(
            free, settled, self._doubts, self._own_claims, self._state.cluster(), self._progress()
        )

    def _progress(self) -> list[tuple[bool, bool]]:
        return [(move.begun, move.outcome is not None) for move in self.mover.history.moves]

    def _plan_is_due(self, free: Counter[str], settled: Counter[str], now: datetime) -> bool:
        if self._last_plan is None:
            return True
        planned_at, then = self._last_plan
        if now - planned_at >= _REPLAN_ANYWAY or self._doubts != then.doubts:
            return True
        # A launch of ours is both claimed and counted for a moment, which hides a slot from the plan.
        if then.own_claims - self._own_claims:
            return True
        if self.outlook.wait_ends and now >= self.outlook.wait_ends:
            return True
        if self._settings.mode is Mode.ON and (settled - then.settled or self._progress() != then.moves):
            return True
        return now - planned_at >= _REPLAN_AFTER_A_CHANGE and self._situation(free, settled) != then

    @collector_paused()
    def _plan(self, survey: Survey, settled: Counter[str]) -> None:
        cluster = self._state.cluster().as_karpenter_sees_it()
        candidates = Candidates(
            cluster=cluster,
            claims={claim.node_name: claim for claim in cluster.manifests.node_claims if claim.node_name},
            history=self.mover.history,
            settings=self._settings,
            now=self._clock(),
        )
        outlook = Outlook(notes=[f"refill sets aside {each.reason}" for each in cluster.unreadable])
        if candidates.movable or candidates.for_karpenter():
            plan = Plan(survey, candidates, self._settings)
            plan.estimate(outlook)
            waiting = []
            if outlook.possible and self._settings.mode is Mode.ON:
                outlook.notes += self._start_the_best(plan, candidates, settled)
                waiting += [each.node for each in outlook.possible]
            # The first reading may let refill take the node, whose pods would then be moved twice.
            awaits_first_reading = survey.facts.known.expired and not survey.facts.known.failure
            is_busy = awaits_first_reading or self._is_moving() or self._is_about_to_move(outlook, candidates)
            if self._settings.mode is not Mode.DRY_RUN and not is_busy:
                stuck = plan.stuck()
                due = [each for each in stuck if not candidates.any_busy(each.nodes)]
                self._aside.begin(due, candidates.now)
                waiting += [node for each in stuck for node in each.nodes]
            outlook.wait_ends = min(filter(None, map(candidates.busy_until, waiting)), default=None)
        self.outlook = outlook

    def _is_moving(self) -> bool:
        return bool(self.mover.history.under_way or self._room.requests.moving_out)

    def _has_moves_left(self, now: datetime) -> bool:
        return self.mover.history.started_in_the_last_hour(now) < self._settings.max_moves_an_hour

    def _is_about_to_move(self, outlook: Outlook, candidates: Candidates) -> bool:
        """Whether a move waits only for its slot to settle. A pause would delay it, and the slot will go."""
        if self._settings.mode is not Mode.ON or not self._has_moves_left(candidates.now):
            return False
        paused = self.mover.history.paused_pools(candidates.now)
        possible = {each.node for each in outlook.possible if paused.isdisjoint(each.slots)}
        return any(node.name in possible for node in candidates.ready_soon())

    def _start_the_best(self, plan: Plan, candidates: Candidates, settled: Counter[str]) -> list[str]:
        """Returns notes on whatever stood in the way."""
        if not self._has_moves_left(candidates.now):
            return ["refill waits: it has made the most moves that an hour allows"]

        paused = self.mover.history.paused_pools(candidates.now)
        spare = Counter({pool_id: count for pool_id, count in settled.items() if pool_id not in paused})
        ready = {node.name for node in candidates.ready_now()}
        if asked_for := self._room.requests.moving_out:  # the room that was made is for that node alone
            ready = {node for node in ready if candidates.claims[node].name == asked_for}
        notes = [f"refill pauses {pool_id}, where a launch has failed" for pool_id in sorted(paused)]
        while best := next(plan.refills(ready, spare), None):
            if self.mover.someone_else_is_moving():
                return ["refill waits: someone else holds the Lease for moves"]
            try:
                plan.model.checked(best)
            except UnsafePlanError as error:
                notes.append(f"refill leaves node {best.node} alone: {error}")
                ready.remove(best.node)
                continue
            entry = self._entry(best, candidates)
            if not self._may_write() or self.mover.start(entry, candidates.claims[best.node]):
                self._room.used()
                return notes
            notes.append(f"refill passed over node {best.node}, which changed while the move was planned")
            ready.remove(best.node)
        ready = {node for node in ready if self._room.may_ask_for(candidates.claims[node].name)}
        if not asked_for and (cramped := next(plan.refills_with_more_room(ready, spare), None)):
            self._room.ask(plan.requests_for(cramped), candidates.now)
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
            owners=sorted(map(owner_of, pods)),
            started_at=self._clock(),
        )


def _may_be_paid_for(nodepool: str | None, survey: Survey) -> bool:
    """A quick test, which spares a cluster with nothing to refill from having its pods read."""
    if not survey.claims[nodepool]:
        return False
    taker = survey.takers.get(nodepool or "")
    if taker is None:
        return nodepool in survey.pairing.eligible
    has_lost_slots = taker.retired or survey.capacity.shares[taker.name].overfull
    return has_lost_slots and taker.group in survey.pairing.eligible
