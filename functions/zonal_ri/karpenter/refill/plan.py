"""What could be moved, on the cluster as it is at one moment. No I/O."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime

from zonal_ri.accounting.not_seen import NotSeen, why_waiting
from zonal_ri.capacity.shares import Bound
from zonal_ri.consolidation.drift import DriftModel, Replacement
from zonal_ri.consolidation.stuck import Stuck
from zonal_ri.karpenter.refill.choosing import Candidates
from zonal_ri.karpenter.refill.settings import RefillSettings
from zonal_ri.karpenter.survey import Requests, Survey
from zonal_ri.kube.ours import is_ours
from zonal_ri.ledger.supply import Supply
from zonal_ri.pricing.spare import is_allowance

_MOST_TRIES = 5  # each is a whole simulation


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


class Plan:
    def __init__(self, survey: Survey, candidates: Candidates, settings: RefillSettings) -> None:
        self._survey = survey
        self._candidates = candidates
        self._least = settings.min_saving
        facts = survey.facts
        commitments = facts.known.brought_up_to_date(candidates.cluster, settings.cluster)
        self.model = DriftModel(
            candidates.cluster,
            facts.catalog,
            Supply(facts.snapshot, commitments=commitments),
            candidates.now,
            {name: taker.pool_id for name, taker in survey.takers.items() if is_allowance(taker.pool_id)},
            settings.min_fill,
        )

    def estimate(self, outlook: Outlook) -> None:
        movable = {node.name for node in self._candidates.movable}
        free = self._survey.free_for_moves
        outlook.possible = list(self.refills(movable, free))
        if not outlook.possible and (cramped := next(self.refills_with_more_room(movable, free), None)):
            outlook.possible = [cramped]
        if doubts := self._survey.facts.known.for_moves.doubts:
            hoped_for = self.model.refills(movable, free, self._least, trusting=True)
            outlook.note_waiting(sum(each.hourly_saving for each in hoped_for), doubts)
        for pool_id, reason in self.model.held_back.items():
            if free[pool_id]:
                outlook.notes.append(f"refill holds back a slot in {pool_id}: {reason}")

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
