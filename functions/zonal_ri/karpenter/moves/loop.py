"""One step of `sync`'s moves: follow those under way, and plan the next when that is due.

Only one move at a time is steered, or waits for Karpenter to launch its replacement. Each is thus planned on
a cluster that already shows the NodeClaims of those before it, and no two can count on the same slot.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from zonal_ri.accounting.not_seen import NotSeen
from zonal_ri.accounting.offerings import Snapshot
from zonal_ri.accounting.times import Clock
from zonal_ri.capacity.rooms import is_claim_of
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.collector import collector_paused
from zonal_ri.consolidation.plan import Move
from zonal_ri.consolidation.search.deadline import Deadline
from zonal_ri.karpenter.commitments import NOT_CONSIDERED, KnownCommitments
from zonal_ri.karpenter.moves.aside import Aside
from zonal_ri.karpenter.moves.choosing import Candidates
from zonal_ri.karpenter.moves.clearing import Clearing
from zonal_ri.karpenter.moves.consolidating import Consolidator, proposal_of
from zonal_ri.karpenter.moves.mover import Mover
from zonal_ri.karpenter.moves.opting_in import OptingIn
from zonal_ri.karpenter.moves.outlook import Outlook, saving_of, set_aside
from zonal_ri.karpenter.moves.preview import PREVIEW_SECONDS, Preview, outlook_for
from zonal_ri.karpenter.moves.refills import Refills, could_fill, may_be_paid_for
from zonal_ri.karpenter.moves.room import RoomForAMove
from zonal_ri.karpenter.moves.settings import Mode, MoveSettings
from zonal_ri.karpenter.moves.settling import Settling
from zonal_ri.karpenter.moves.starting import LeaseHeldError, Starter
from zonal_ri.karpenter.moves.steering.session import StoppedError
from zonal_ri.karpenter.moves.view import View
from zonal_ri.karpenter.survey import NO_REQUESTS, Facts, Requests, Survey, Surveyor
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.state import ClusterState

# Planning takes seconds in a large cluster, so it is not repeated for every pod that comes or goes.
_REFILL_AFTER_A_CHANGE = timedelta(seconds=30)
_CONSOLIDATE_AFTER_A_CHANGE = timedelta(seconds=10)
_REPLAN_ANYWAY = timedelta(minutes=5)  # budgets, pauses and protections also change with the time
_ROUNDING = 1e-5  # USD an hour


@dataclass(frozen=True)
class _Situation:
    free: Counter[str]
    settled: Counter[str]
    doubts: tuple[NotSeen, ...]
    own_claims: frozenset[str]
    cluster: Cluster
    moves: list[tuple[bool, bool]]  # whether each has begun, and has ended


class MoveLoop:
    """`may_write` is asked just before each write."""

    def __init__(
        self,
        state: ClusterState,
        clock: Clock,
        settings: MoveSettings,
        *,
        stopwatch: Callable[[], float] = time.monotonic,
        may_write: Callable[[], bool] = lambda: True,
    ) -> None:
        self._clock = clock
        self._settings = settings
        self._stopwatch = stopwatch
        self._may_write = may_write
        self._state = state
        self._surveyor = Surveyor()
        self._clearing = Clearing(state, is_on=settings.consolidates)
        self.mover = Mover(state, settings, clock, stopwatch, may_write)
        self.record = self.mover.record
        self.stand_by()

    def stand_by(self) -> None:
        """Forget what another replica, while it leads, would put out of date."""
        self.outlook = Outlook()
        self.mover.stand_by()
        self._doubts: tuple[NotSeen, ...] = ()
        self._own_claims: frozenset[str] = frozenset()
        self._last_plan: tuple[datetime, _Situation] | None = None
        self._settling = Settling(self._settings.settling_time)
        self._aside = Aside()
        self._room = RoomForAMove()
        self._consolidator = Consolidator(self._settings, self._stopwatch)
        self.opting_in = OptingIn(self._settings, self._stopwatch)

    def hand_over(self) -> None:
        """Before a clean stop, so that no mark outlives us."""
        self.mover.hand_over()
        self._clearing.hand_over()

    @property
    def requests(self) -> Requests:
        """For `sync`'s next pass."""
        return replace(self._room.requests, paused=self._aside.paused)

    def step(self, catalog: Catalog, snapshot: Snapshot, known: KnownCommitments = NOT_CONSIDERED) -> None:
        now = self._clock()
        settings = self._settings
        objects = self._state.objects()
        claims = objects.node_claims
        facts = Facts(
            cluster=settings.cluster,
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
            each.claim_id for each in snapshot.claims if is_claim_of(settings.cluster, each)
        )
        self._aside.follow({claim.node_name for claim in claims if not claim.leaving}, now)
        if not self.mover.steers:  # our own moves are not planned during a pause
            self._aside.give_way_to_apply({claim.name for claim in claims if claim.marked_by_apply}, now)

        if settings.mode is not Mode.DRY_RUN:
            may_start = self.mover.follow(survey)
            if self._may_write():
                self._clearing.step(self._consolidator.wanted_back, now, during_a_move=self.mover.steers)
            if self.mover.note:
                self.outlook.notes = [self.mover.note]
            if not may_start:
                return
        self._room.follow(now)
        has_a_chance = (free or settings.consolidates) and any(
            may_be_paid_for(name, survey) for name in list(survey.claims)
        )
        if self.requests != facts.requests:
            self._last_plan = None  # the next step plans, once the caps are back
        elif self._aside.for_nodes:
            return  # a plan would rest on caps that are about to reopen
        elif not has_a_chance:
            self.outlook = Outlook()
            self._last_plan = None
            self._consolidator.wanted_back = set()
        elif self._room.is_ready(survey) or self._plan_is_due(free, settled, now):
            then = self._last_plan and self._last_plan[1]
            same_slots = (
                then and (then.free, then.settled) == (free, settled) and not self._room.is_ready(survey)
            )
            self._last_plan = (now, self._situation(free, settled))
            self._plan(survey, settled, slots_changed=not same_slots)
        if self.requests == NO_REQUESTS and not self.record.history.under_way:
            self.opting_in.step(survey, self.mover.cluster, now)

    def _situation(self, free: Counter[str], settled: Counter[str]) -> _Situation:
        return _Situation(
            free, settled, self._doubts, self._own_claims, self._state.cluster(), self._progress()
        )

    def _progress(self) -> list[tuple[bool, bool]]:
        return [(move.begun, move.outcome is not None) for move in self.record.history.moves]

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
        rest = _CONSOLIDATE_AFTER_A_CHANGE if self._settings.consolidates else _REFILL_AFTER_A_CHANGE
        return now - planned_at >= rest and self._situation(free, settled) != then

    @collector_paused()
    def _plan(self, survey: Survey, settled: Counter[str], *, slots_changed: bool) -> None:
        cluster = self.mover.cluster()
        if self._settings.mode is Mode.DRY_RUN:
            preview = Preview.of(cluster, survey.facts, self._settings, surveyor=self._surveyor)
            self.outlook = outlook_for(preview, Deadline(self._stopwatch, PREVIEW_SECONDS))
            return
        candidates = Candidates.of(cluster, self.record.history, self._settings, self._clock())
        outlook = Outlook(notes=set_aside(cluster))
        view = self._view(survey, outlook) if self._settings.consolidates else None
        moves: list[Move] = []
        if view:
            has_news = self._consolidator.has_news(view, candidates)
            moves = self._consolidator.moves(view, candidates) if has_news else []
            if not moves:
                self._consolidator.find_wanted_back(view, candidates)
            if not (has_news or slots_changed or self.outlook.is_held_up):
                self.outlook.wait_ends = self._first_wait_to_end(candidates, ())
                return

        refills = Refills(survey, candidates, self._settings) if could_fill(survey, candidates) else None
        if refills:
            refills.estimate(outlook)
        may_refill = bool(outlook.possible)
        proposals = [proposal_of(move, cluster) for move in moves]
        if saving_of(proposals) > outlook.hourly_saving + _ROUNDING:
            outlook.possible = proposals

        awaited = [each.node for each in outlook.possible] if self._settings.mode is Mode.ON else []
        lease_is_held = False
        if self._settings.mode is Mode.ON and (moves or may_refill):
            try:
                outlook.notes += self._start_the_best(moves, view, refills, candidates, settled)
            except LeaseHeldError:
                outlook.notes.append("refill waits: someone else holds the Lease for moves")
                lease_is_held = True
        stuck = refills.stuck() if refills and self._may_stand_aside(survey, outlook, candidates) else []
        self._aside.begin([each for each in stuck if not candidates.any_busy(each.nodes)], candidates.now)
        awaited += [node for each in stuck for node in each.nodes]

        outlook.is_held_up = lease_is_held or bool(stuck)
        outlook.wait_ends = self._first_wait_to_end(candidates, awaited)
        if lease_is_held:  # if its holder was killed, nothing else in the cluster will change
            outlook.wait_ends = candidates.now + _CONSOLIDATE_AFTER_A_CHANGE
        outlook.notes += filter(None, [self.mover.note])
        self.outlook = outlook

    def _first_wait_to_end(self, candidates: Candidates, nodes: Iterable[str]) -> datetime | None:
        """Of the consolidateAfter of these nodes, and of any that the planner could then move."""
        names = set(nodes)
        if self._settings.consolidates:
            names.update(node.name for node in candidates.steerable(waiting_too=True))
        return min(filter(None, map(candidates.busy_until, names)), default=None)

    def _view(self, survey: Survey, outlook: Outlook) -> View | None:
        try:
            return self.mover.look(survey)
        except StoppedError as error:
            outlook.notes.append(str(error))
            self._consolidator.wanted_back = set()
            return None

    def _may_stand_aside(self, survey: Survey, outlook: Outlook, candidates: Candidates) -> bool:
        known = survey.facts.known
        # The first reading may let refill take the node, whose pods would then be moved twice.
        awaits_first_reading = known.expired and not known.failure
        is_moving = self.record.history.under_way or self._room.requests.moving_out
        if awaits_first_reading or is_moving:
            return False
        return not self._is_about_to_move(outlook, candidates)

    def _has_moves_left(self, now: datetime) -> bool:
        return self.record.history.started_in_the_last_hour(now) < self._settings.max_moves_an_hour

    def _is_about_to_move(self, outlook: Outlook, candidates: Candidates) -> bool:
        """Whether a move waits only for its slot to settle. A pause would delay it, and the slot will go."""
        if self._settings.mode is not Mode.ON or not self._has_moves_left(candidates.now):
            return False
        paused = self.record.history.paused_pools(candidates.now)
        possible = {each.node for each in outlook.possible if paused.isdisjoint(each.slots)}
        return any(node.name in possible for node in candidates.ready_soon())

    def _start_the_best(
        self,
        moves: list[Move],
        view: View | None,
        refills: Refills | None,
        candidates: Candidates,
        settled: Counter[str],
    ) -> list[str]:
        """Returns notes on whatever stood in the way."""
        if not self._has_moves_left(candidates.now):
            return ["refill waits: it has made the most moves that an hour allows"]

        def steer(move: Move) -> None:
            if view:
                self.mover.steer(move, view, self._consolidator.settings)

        paused = self.record.history.paused_pools(candidates.now)
        starter = Starter(
            mover=self.mover,
            room=self._room,
            candidates=candidates,
            refills=refills,
            spare=Counter({pool_id: count for pool_id, count in settled.items() if pool_id not in paused}),
            steer=steer,
            notes=[f"refill pauses {pool_id}, where a launch has failed" for pool_id in sorted(paused)],
        )
        starter.start_the_best(moves)
        return starter.notes
