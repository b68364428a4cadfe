"""The planner, as the loop asks it: what to move now, and which nodes we want back."""

import time
from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from functools import cache

from zonal_ri.consolidation.blockers import Ended
from zonal_ri.consolidation.eviction import runs_to_completion
from zonal_ri.consolidation.next_moves import NextMoves
from zonal_ri.consolidation.plan import Move, Settings
from zonal_ri.consolidation.search.deadline import Deadline
from zonal_ri.karpenter.moves.chances import Chances
from zonal_ri.karpenter.moves.choosing import Candidates
from zonal_ri.karpenter.moves.outlook import Proposal
from zonal_ri.karpenter.moves.settings import MoveSettings
from zonal_ri.karpenter.moves.steering.move import slots_filled_by
from zonal_ri.karpenter.moves.steering.recheck import passing, undrainable, unprotected_launches
from zonal_ri.karpenter.moves.view import View
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.shared_budgets import family_of

_SEARCH_SECONDS = 6
_MOST_MOVES = 3  # only one is made, and the others stand in if it cannot be
_MOST_WANTED_BACK = 5  # moves
_ASK_AGAIN_AFTER = timedelta(minutes=5)


class Consolidator:
    def __init__(self, settings: MoveSettings, stopwatch: Callable[[], float] = time.monotonic) -> None:
        self.settings = Settings(
            min_saving=settings.min_saving,
            min_fill=settings.min_fill,
            unattended=True,
        )
        self.wanted_back: set[str] = set()
        self._stopwatch = stopwatch
        self._fruitless: Chances | None = None  # at the last search, if it found nothing
        self._wanted_back_at: datetime | None = None

    def has_news(self, view: View, candidates: Candidates) -> bool:
        """False if the last search found nothing, and nothing has changed for the better since."""
        return self._fruitless is None or self._chances(view, candidates).are_better_than(self._fruitless)

    def moves(self, view: View, candidates: Candidates) -> list[Move]:
        chances = self._chances(view, candidates)
        nodes = candidates.steerable(waiting_too=False)
        found = self._search(view, nodes, self._deadline(), _MOST_MOVES) if chances.paid else []
        self._fruitless = None if found else chances
        return found

    def every_move(
        self, view: View, candidates: Candidates, deadline: Deadline, only: Collection[str] | None
    ) -> list[Move]:
        """In turn, as if none had to wait. With `only`, no other paid node is removed."""
        nodes = candidates.steerable(waiting_too=True)
        paid = {node.name for node in _paid(view, nodes)}
        others = set() if only is None else paid.difference(only)
        nodes = [node for node in nodes if node.name not in others]
        return (
            passing(self._search(view, nodes, deadline, None), view, self.settings) if paid - others else []
        )

    def _chances(self, view: View, candidates: Candidates) -> Chances:
        nodes = candidates.steerable(waiting_too=False)
        return Chances.of(view, nodes, _paid(view, nodes))

    def _search(self, view: View, nodes: list[Node], deadline: Deadline, most: int | None) -> list[Move]:
        others = view.cluster.nodes.keys() - {node.name for node in nodes}
        staying = dict.fromkeys(others, "it must stay for now") | undrainable(view)
        found = self._planner(view, deadline).find(staying, most)
        # Karpenter would undo a move into a slot that no generated NodePool protects.
        return [move for move in found if not unprotected_launches(move, view)]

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
            moves = self._planner(view, self._deadline()).find(staying, _MOST_WANTED_BACK, ended=Ended.JOBS)
            self.wanted_back = {name for move in moves for name in move.remove} & worth_asking

    def _deadline(self) -> Deadline:
        return Deadline(self._stopwatch, _SEARCH_SECONDS)

    def _planner(self, view: View, deadline: Deadline) -> NextMoves:
        return NextMoves(
            cluster=view.cluster,
            launches=view.launches,
            supply=view.supply,
            settings=self.settings,
            now=view.now,
            deadline=deadline,
        )


def proposal_of(move: Move, cluster: Cluster) -> Proposal:
    nodes = (*move.deleted, *filter(None, [move.reused]))
    # An earlier move of the same plan may be the one that launches a node.
    nodepools = [cluster.nodes[name].nodepool for name in nodes if name in cluster.nodes]
    nodepools += [new.nodepool for new in move.launch]
    return Proposal(
        node=nodes[0],
        nodes=nodes,
        nodepool=family_of(cluster.manifests.nodepools, next(filter(None, nodepools), "")),
        slots=dict(slots_filled_by(move)),
        evictions=len(move.evicted),
        hourly_saving=move.hourly_saving,
    )


def _paid(view: View, nodes: list[Node]) -> list[Node]:
    """Every move that saves money removes one of these."""
    saving = cache(lambda instance: -(view.bill.cost_of(remove=[instance]) or 0))
    instances = view.billed_as(node.name for node in nodes)
    return [node for node, instance in zip(nodes, instances, strict=True) if saving(instance) > 0]
