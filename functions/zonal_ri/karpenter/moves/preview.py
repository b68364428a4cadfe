"""A cluster as it would be with `sync` running, and the moves that the loop would then make. No I/O.

`savings`, `explain`, a dry run and the metric of what opting in would save all start from here. They use the
loop's own survey, renderer and planners, so that what is foreseen is what would be done.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from zonal_ri.consolidation.plan import Move
from zonal_ri.consolidation.search.deadline import Deadline
from zonal_ri.consolidation.search.hosts import node_billed_as
from zonal_ri.karpenter.moves import supposing
from zonal_ri.karpenter.moves.choosing import Candidates
from zonal_ri.karpenter.moves.consolidating import Consolidator, proposal_of
from zonal_ri.karpenter.moves.history import History
from zonal_ri.karpenter.moves.outlook import Outlook, Proposal, set_aside
from zonal_ri.karpenter.moves.refills import Refills, could_fill
from zonal_ri.karpenter.moves.settings import MoveSettings
from zonal_ri.karpenter.moves.steering.session import StoppedError
from zonal_ri.karpenter.moves.view import View, supply_for, view_for_the_loop
from zonal_ri.karpenter.render import Renderer
from zonal_ri.karpenter.survey import Facts, Survey, Surveyor
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.ours import was_generated
from zonal_ri.kube.shared_budgets import family_of
from zonal_ri.pricing.instances import BilledAs

PREVIEW_SECONDS = 10  # of search


@dataclass(frozen=True, kw_only=True, eq=False)
class Preview:
    cluster: Cluster  # with the NodePools that `sync` would keep
    survey: Survey
    settings: MoveSettings
    surveyor: Surveyor

    @classmethod
    def of(
        cls,
        cluster: Cluster,
        facts: Facts,
        settings: MoveSettings,
        *,
        opting_in: Collection[str] = (),
        surveyor: Surveyor | None = None,
    ) -> Self:
        """`cluster` is as Karpenter sees it, and has none of the marks of a move."""
        surveyor = surveyor or Surveyor()
        cluster = supposing.with_node_claims(cluster)
        objects = supposing.opted_in(facts.objects, opting_in)
        if cluster.objects["NodeClaim"] or cluster.objects["Node"]:
            objects = replace(objects, node_claims=tuple(cluster.objects["NodeClaim"]))
        before = surveyor.survey(replace(facts, objects=objects))
        wanted = Renderer(before, overlays=False, overflow=settings.consolidates).wanted()
        cluster = supposing.with_nodepools(
            cluster, objects.originals, (wanted.nodepools | wanted.retired).values()
        )
        objects = replace(objects, generated=tuple(filter(was_generated, cluster.objects["NodePool"])))
        survey = surveyor.survey(replace(facts, objects=objects))
        return cls(cluster=cluster, survey=survey, settings=settings, surveyor=surveyor)

    @property
    def facts(self) -> Facts:
        return self.survey.facts

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates.of(self.cluster, History(), self.settings, self.facts.now)

    @cached_property
    def view(self) -> View:
        """For prices and launches. Unlike the planner's, it needs no fresh ledger."""
        supply = supply_for(self.survey, self.cluster)
        return View(cluster=self.cluster, catalog=self.facts.catalog, supply=supply, now=self.facts.now)

    def original_of(self, node: str) -> str:
        return family_of(self.cluster.manifests.nodepools, self.cluster.nodes[node].nodepool or "")

    def after(self, moves: Sequence[Move]) -> "Preview":
        cluster = supposing.after_moves(self.cluster, self.view.launches, moves)
        changes: dict[BilledAs, Counter[str]] = defaultdict(Counter)
        for each, sign in ((cluster, 1), (self.cluster, -1)):
            for node in each.nodes.values():
                if node.nodepool and node.is_ec2:
                    changes[node_billed_as(each, node).to_ec2][node.nodepool] += sign
        facts = self.facts
        pools = tuple(
            supposing.recounted(pool, facts.cluster, changes[BilledAs.in_pool(pool)])
            for pool in facts.snapshot.offerings
        )
        facts = replace(facts, snapshot=replace(facts.snapshot, offerings=pools))
        return Preview.of(cluster, facts, self.settings, surveyor=self.surveyor)

    def trusting(self) -> "Preview":
        """As if the commitments that were not read had turned out not to exist."""
        known = self.facts.known
        commitments = replace(known.commitments, not_seen=())
        known = replace(known, commitments=commitments, failure=None, expired=False)
        return Preview.of(
            self.cluster, replace(self.facts, known=known), self.settings, surveyor=self.surveyor
        )


@dataclass(kw_only=True)
class Foresight:
    after: Preview  # once every move has been made, those that wait included
    moves: list[Proposal] = field(default_factory=list)
    waiting: list[Proposal] = field(default_factory=list)  # until more commitments are read
    notes: list[str] = field(default_factory=list)
    cut_short: bool = False


def foresee(
    preview: Preview,
    deadline: Deadline,
    *,
    only: Collection[str] | None = None,
    progress: Callable[[int], None] = lambda _: None,
) -> Foresight:
    """Every move in turn, as if none had to wait. With `only`, no other paid node is removed.

    `progress` is told how many have been found.
    """
    foresight = Foresight(after=preview)
    stages = (
        [foresight.moves, foresight.waiting] if preview.facts.known.for_moves.doubts else [foresight.moves]
    )
    for found in stages:
        if found is foresight.waiting:
            foresight.after = foresight.after.trusting()
        while moves := _next_moves(foresight.after, deadline, only, foresight.notes):
            found += [proposal for _, proposal in moves]
            foresight.after = foresight.after.after([move for move, _ in moves])
            progress(len(foresight.moves) + len(foresight.waiting))
            if deadline.left() <= 0:
                break
        foresight.cut_short |= deadline.left() <= 0
    foresight.notes = list(dict.fromkeys(foresight.notes))
    return foresight


def outlook_for(preview: Preview, deadline: Deadline) -> Outlook:
    foresight = foresee(preview, deadline)
    outlook = Outlook(possible=foresight.moves, notes=[*set_aside(preview.cluster), *foresight.notes])
    hoped_for = sum(move.hourly_saving for move in (*foresight.moves, *foresight.waiting))
    outlook.note_waiting(hoped_for, preview.facts.known.for_moves.doubts)
    if foresight.cut_short:
        outlook.notes.append("the search ran out of time, so there may be more moves")
    return outlook


def _next_moves(
    preview: Preview, deadline: Deadline, only: Collection[str] | None, notes: list[str]
) -> list[tuple[Move, Proposal]]:
    """The planner's if it has any, and else refills, as in the loop."""
    candidates = preview.candidates
    if preview.settings.consolidates:
        try:
            view = view_for_the_loop(preview.survey, preview.cluster, candidates.history, candidates.now)
        except StoppedError as error:
            notes.append(str(error))
            return []
        if moves := Consolidator(preview.settings).every_move(view, candidates, deadline, only):
            return [(move, proposal_of(move, preview.cluster)) for move in moves]
    if not could_fill(preview.survey, candidates):
        return []
    refills = Refills(preview.survey, candidates, preview.settings)
    nodes = {node.name for node in candidates.movable if not candidates.why_not_now(node)}
    replacements = refills.possible(nodes if only is None else nodes.intersection(only))
    notes += refills.held_back()
    return list(zip(refills.model.moves(replacements), map(refills.proposal_of, replacements), strict=True))
