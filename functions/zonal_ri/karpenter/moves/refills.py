"""What could be moved by drift, on the cluster as it is at one moment. No I/O."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import islice
from math import inf

from zonal_ri.capacity.shares import Bound
from zonal_ri.capacity.takers import Taker
from zonal_ri.consolidation.blockers import Ended
from zonal_ri.consolidation.drift import DriftModel, Replacement
from zonal_ri.consolidation.stuck import Stuck
from zonal_ri.karpenter.moves.choosing import Candidates
from zonal_ri.karpenter.moves.history import Entry, owner_of
from zonal_ri.karpenter.moves.outlook import Outlook, Proposal
from zonal_ri.karpenter.moves.settings import MoveSettings
from zonal_ri.karpenter.moves.view import supply_for
from zonal_ri.karpenter.survey import Requests, Survey
from zonal_ri.kube.ours import is_ours
from zonal_ri.kube.quantities import CPU
from zonal_ri.pricing.spare import is_allowance

_MOST_TRIES = 5  # each is a whole simulation


def could_fill(survey: Survey, candidates: Candidates) -> bool:
    """A quick test, so that an idle GPU slot does not keep a cluster of small pods planning."""
    free = survey.free_for_moves
    open_to = [
        (tuple(nodepool.spec.template.spec.taints), _largest_pod(survey, survey.takers[name]))
        for name, nodepool in survey.existing.items()
        if free[survey.takers[name].pool_id]
    ]
    return any(
        pod.requests.get(CPU, 0) <= millicores and pod.spec.tolerates(taints)
        for node in (*candidates.movable, *candidates.for_karpenter())
        if may_be_paid_for(node.nodepool, survey)
        for pod in candidates.pods_of(node)
        for taints, millicores in open_to
    )


def may_be_paid_for(nodepool: str | None, survey: Survey) -> bool:
    """By its NodePool alone, which spares a cluster with nothing to move from having its pods read."""
    if not survey.claims[nodepool]:
        return False
    taker = survey.takers.get(nodepool or "")
    if taker is None:
        return survey.originals.get(nodepool or "", nodepool) in survey.pairing.eligible
    has_lost_slots = taker.retired or survey.capacity.shares[taker.name].overfull
    return has_lost_slots and taker.group in survey.pairing.eligible


def _largest_pod(survey: Survey, taker: Taker) -> float:
    """In millicores."""
    return inf if is_allowance(taker.pool_id) else survey.slot_in_millicores(taker)


class Refills:
    def __init__(
        self, survey: Survey, candidates: Candidates, settings: MoveSettings, ended: Ended = Ended.NOTHING
    ) -> None:
        self._survey = survey
        self._candidates = candidates
        self._least = settings.min_saving
        facts = survey.facts
        self.model = DriftModel(
            candidates.cluster,
            facts.catalog,
            supply_for(survey, candidates.cluster),
            candidates.now,
            {name: taker.pool_id for name, taker in survey.takers.items() if is_allowance(taker.pool_id)},
            settings.min_fill,
            ended,
        )

    def estimate(self, outlook: Outlook) -> None:
        movable = {node.name for node in self._candidates.movable}
        outlook.possible = list(map(self.proposal_of, self.possible(movable)))
        if doubts := self._survey.facts.known.for_moves.doubts:
            hoped_for = self.model.refills(movable, self._survey.free_for_moves, self._least, trusting=True)
            outlook.note_waiting(sum(each.hourly_saving for each in hoped_for), doubts)
        outlook.notes += self.held_back()

    def possible(self, nodes: Collection[str]) -> list[Replacement]:
        """In turn, as if none had to wait."""
        free = self._survey.free_for_moves
        return list(self.refills(nodes, free)) or list(islice(self.refills_with_more_room(nodes, free), 1))

    def held_back(self) -> list[str]:
        free = self._survey.free_for_moves
        reasons = self.model.held_back
        return [f"refill holds back a slot in {id}: {reason}" for id, reason in reasons.items() if free[id]]

    def proposal_of(self, replacement: Replacement) -> Proposal:
        node = self._candidates.cluster.nodes[replacement.node]
        return Proposal(
            node=node.name,
            nodes=(node.name,),
            nodepool=self._candidates.budgets.family(node.nodepool or ""),
            slots=dict(replacement.slots),
            evictions=replacement.evictions,
            hourly_saving=replacement.hourly_saving,
        )

    def refills(self, nodes: Collection[str], spare: Counter[str]) -> Iterator[Replacement]:
        room_was_made = self._survey.facts.requests.moving_out is not None
        return self.model.refills(nodes, spare, self._least, lifted={} if room_was_made else None)

    def refills_with_more_room(self, nodes: Collection[str], spare: Counter[str]) -> Iterator[Replacement]:
        """Those that a cap would allow if it were asked, each on its own.

        The node that goes gives back its part of a limit, and the one that comes may overhang an allowance.
        """
        lifted = dict(self._lifted_caps(spare))
        left = set(nodes)
        for _ in range(_MOST_TRIES if lifted else 0):
            best = next(self.model.refills(left, spare, self._least, lifted=lifted), None)
            if best is None:
                return
            if len(best.launches) == 1 and self._would_grant(self.requests_for(best)):
                yield best
            left.remove(best.node)

    def entry_for(self, replacement: Replacement, now: datetime) -> Entry:
        candidates = self._candidates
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
            started_at=now,
        )

    def requests_for(self, replacement: Replacement) -> Requests:
        claim = self._candidates.claims[replacement.node]
        return Requests(moving_out=claim.name, moving_in=dict(replacement.launches))

    def stuck(self) -> list[Stuck]:
        """Under our overlay a slot is the cheapest replacement, so its cap hides nothing."""
        overlaid = {each.name for each in self._survey.facts.objects.overlays if is_ours(each)}
        nodes = {node.name for node in self._candidates.for_karpenter()}
        return list(self.model.stuck(nodes, self._survey.existing.keys() - overlaid))

    def _lifted_caps(self, spare: Counter[str]) -> Iterator[tuple[str, int]]:
        survey = self._survey
        if not all(claim.initialized for claim in survey.facts.objects.node_claims):
            return  # the model's bill does not show a launch, so an overhang would look free
        for name in survey.existing:
            taker = survey.takers[name]
            bound = survey.capacity.shares[name].bound
            millicores = spare[taker.pool_id] * survey.slot_in_millicores(taker)
            if not millicores or self._a_pending_pod_may_want(name):
                continue
            if is_allowance(taker.pool_id) and bound in (Bound.POOL, Bound.LIMIT):
                yield name, 2 * millicores
            elif bound is Bound.LIMIT:
                yield name, millicores

    def _would_grant(self, requests: Requests) -> bool:
        asked = Survey(replace(self._survey.facts, requests=requests), self._survey.pairing)
        return all(
            name in asked.takers and asked.capacity.shares[name].slots >= asked.takers[name].nodes + slots
            for name, slots in requests.moving_in.items()
        )

    def _a_pending_pod_may_want(self, nodepool: str) -> bool:
        """A cap that is raised for one move is raised for every pod."""
        taints = tuple(self._survey.existing[nodepool].spec.template.spec.taints)
        return any(pod.spec.tolerates(taints) for pod in self._candidates.cluster.pending_pods)
