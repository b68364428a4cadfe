"""The planner, as the loop asks it: what to move now, and which nodes we want back."""

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache

from zonal_ri.consolidation.eviction import runs_to_completion
from zonal_ri.consolidation.next_moves import NextMoves
from zonal_ri.consolidation.plan import Move, Settings
from zonal_ri.karpenter.moves.chances import Chances
from zonal_ri.karpenter.moves.choosing import Candidates
from zonal_ri.karpenter.moves.outlook import Proposal
from zonal_ri.karpenter.moves.settings import Mode, MoveSettings
from zonal_ri.karpenter.moves.steering.move import slots_filled_by
from zonal_ri.karpenter.moves.steering.recheck import passing, undrainable, unprotected_launches
from zonal_ri.karpenter.moves.view import View
from zonal_ri.kube.nodes import Node

_SEARCH_SECONDS = 6
_MOST_MOVES = 3  # only one is made, and the others stand in if it cannot be
_MOST_WANTED_BACK = 5  # moves
_ASK_AGAIN_AFTER = timedelta(minutes=5)


class Consolidator:
    def __init__(self, settings: MoveSettings, stopwatch: Callable[[], float] = time.monotonic) -> None:
        self.settings = Settings(
            time_limit=_SEARCH_SECONDS,
            min_saving=settings.min_saving,
            min_fill=settings.min_fill,
            unattended=True,
        )
        self.wanted_back: set[str] = set()
        self._is_dry_run = settings.mode is Mode.DRY_RUN
        self._stopwatch = stopwatch
        self._fruitless: Chances | None = None  # at the last search, if it found nothing
        self._wanted_back_at: datetime | None = None

    def has_news(self, view: View, candidates: Candidates) -> bool:
        """False if the last search found nothing, and nothing has changed for the better since."""
        return self._fruitless is None or self._chances(view, candidates).are_better_than(self._fruitless)

    def moves(self, view: View, candidates: Candidates) -> list[Move]:
        """In a dry run, every move in turn, as if none had to wait."""
        chances = self._chances(view, candidates)
        found = self._search(view, candidates) if chances.paid else []
        self._fruitless = None if found else chances
        return found

    def _chances(self, view: View, candidates: Candidates) -> Chances:
        nodes = candidates.steerable(waiting_too=self._is_dry_run)
        return Chances.of(view, nodes, _paid(view, nodes))

    def _search(self, view: View, candidates: Candidates) -> list[Move]:
        nodes = candidates.steerable(waiting_too=self._is_dry_run)
        others = view.cluster.nodes.keys() - {node.name for node in nodes}
        staying = dict.fromkeys(others, "it must stay for now") | undrainable(view)
        found = self._planner(view).find(staying, None if self._is_dry_run else _MOST_MOVES)
        # Karpenter would undo a move into a slot that no generated NodePool protects.
        found = [move for move in found if not unprotected_launches(move, view)]
        return passing(found, view, self.settings) if self._is_dry_run else found

    def find_wanted_back(self, view: View, candidates: Candidates) -> None:
        """The nodes that would be worth emptying, but for pods that will end by themselves."""
        if self._wanted_back_at and view.now - self._wanted_back_at < _ASK_AGAIN_AFTER:
            return
        cluster = view.cluster
        ours = candidates.within_reach
        running_jobs = {node.name for node in ours if any(map(runs_to_completion, candidates.pods_of(node)))}
        worth_asking = running_jobs | self.wanted_back
        self.wanted_back = set()
        if worth_asking and _paid(view, ours):
            self._wanted_back_at = view.now
            others = cluster.nodes.keys() - {node.name for node in ours}
            staying = dict.fromkeys(others, "it is not ours to move")
            moves = self._planner(view).find(staying, _MOST_WANTED_BACK, once_work_ends=True)
            self.wanted_back = {name for move in moves for name in move.remove} & worth_asking

    def _planner(self, view: View) -> NextMoves:
        return NextMoves(
            cluster=view.cluster,
            launches=view.launches,
            supply=view.supply,
            settings=self.settings,
            now=view.now,
            stopwatch=self._stopwatch,
        )


def proposal_of(move: Move) -> Proposal:
    nodes = (*move.deleted, *filter(None, [move.reused]))
    return Proposal(
        node=nodes[0],
        nodes=nodes,
        slots=dict(slots_filled_by(move)),
        evictions=len(move.evicted),
        hourly_saving=move.hourly_saving,
    )


def _paid(view: View, nodes: list[Node]) -> list[Node]:
    """Every move that saves money removes one of these."""
    saving = cache(lambda instance: -(view.bill.cost_of(remove=[instance]) or 0))
    instances = view.billed_as(node.name for node in nodes)
    return [node for node, instance in zip(nodes, instances, strict=True) if saving(instance) > 0]
