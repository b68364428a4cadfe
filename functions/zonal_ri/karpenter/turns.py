"""Makes an original's disruption budget hold for it and its generated NodePools together.

Karpenter counts each NodePool apart, so an edit of the template would drift a node of each at once. We cannot
edit the original, so it goes first. Ours get one more budget, which is 0 until it is their turn.
Empty nodes are left out: removing one evicts nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cache

from zonal_ri.errors import InputError
from zonal_ri.karpenter.generated import Manifest
from zonal_ri.karpenter.protection import is_protected, with_shared_budget
from zonal_ri.karpenter.render import Wanted
from zonal_ri.karpenter.survey import Survey
from zonal_ri.kube.budgets import DRIFTED, UNDERUTILIZED, allowance, sets_a_pace
from zonal_ri.kube.nodepools import NodeClaim, NodePool
from zonal_ri.kube.nodes import Node

# A NodePool whose nodes cannot be drained must not hold up the others for good.
_TURN = timedelta(minutes=2)
_ORIGINALS_TURN = timedelta(minutes=1)  # since one of its nodes last drifted, or was being replaced for that
# How long it takes to see what Karpenter has begun, or that the original's nodes have drifted too.
_TIME_TO_SHOW = timedelta(seconds=10)


@dataclass
class _Family:
    """What is remembered of an original and its generated NodePools."""

    lowered_at: datetime  # when a turn was last taken away unused
    original_drifting_at: datetime
    budgets: Counter[str] = field(default_factory=Counter)


class Turns:
    def __init__(self, read_nodes: Callable[[], Sequence[Node]]) -> None:
        self._read_nodes = read_nodes
        self._families: dict[str, _Family] = {}

    def shared_out(self, wanted: Wanted, survey: Survey, now: datetime) -> Wanted:
        nodepools = wanted.nodepools | wanted.retired
        members = defaultdict(list)
        for name, its_original in survey.originals.items():
            if name in nodepools:
                members[its_original].append(name)

        @cache  # the nodes are read only if some NodePool is waiting for a turn
        def not_ready() -> set[str]:
            return {node.name for node in self._read_nodes() if not node.ready}

        families = {}
        for original in survey.facts.objects.originals:
            if not (members[original.name] and sets_a_pace(original)):
                continue
            nodes = {
                name: _in_service(survey.claims[name]) for name in [original.name, *members[original.name]]
            }
            nodes = {name: claims for name, claims in nodes.items() if claims}
            if len(nodes) < 2:
                continue
            family = families[original.name] = self._families.get(original.name) or _Family(now, now)
            _advance(family, _deserved(family, original, nodes, nodepools, not_ready, now), nodes, now)
            for name in nodes.keys() - {original.name}:
                budget = {"nodes": str(family.budgets[name]), "reasons": [DRIFTED, UNDERUTILIZED]}
                nodepools[name] = with_shared_budget(nodepools[name], budget)
        self._families = families
        return replace(
            wanted,
            nodepools={name: nodepools[name] for name in wanted.nodepools},
            retired={name: nodepools[name] for name in wanted.retired},
        )


def _deserved(
    family: _Family,
    original: NodePool,
    nodes: Mapping[str, Sequence[NodeClaim]],
    nodepools: Mapping[str, Manifest],
    not_ready: Callable[[], set[str]],
    now: datetime,
) -> Counter[str]:
    """For each of ours, the nodes that are leaving, and those that may join them."""
    size = sum(map(len, nodes.values()))
    allowed = {reason: _allowance(original, size, reason, now) for reason in (DRIFTED, UNDERUTILIZED)}
    ours = sorted(nodes.keys() - {original.name})
    budgets = Counter({name: _leaving(nodes[name]) for name in ours})

    waiting = Counter[str]()
    most = size
    for name in ours:
        staying = [claim for claim in nodes[name] if not claim.leaving]
        candidates = {
            DRIFTED: sum(claim.drifted and not _drifted_just_now(claim, now) for claim in staying),
            UNDERUTILIZED: 0 if is_protected(nodepools[name]) else len(staying),
        }
        for reason, count in candidates.items():
            if count and allowed[reason]:
                waiting[name] = max(waiting[name], count)
                most = min(most, allowed[reason])

    kept = _kept_for(family, original, nodes.get(original.name, ()), now)
    if not waiting:
        return budgets
    # Karpenter takes a node that is not ready off its NodePool's budget, as if it were leaving.
    broken = Counter(
        name
        for name in nodes
        for claim in nodes[name]
        if claim.node_name in not_ready() and not claim.leaving
    )
    most -= broken.pop(original.name, 0)
    budgets += broken
    left = most - budgets.total() - kept
    queue = list(waiting)
    first = int(now.timestamp() // _TURN.total_seconds()) % len(queue)
    queue = queue[first:] + queue[:first]
    # One node of each in turn, then a second of each, and so on.
    places = [name for place in range(max(waiting.values())) for name in queue if place < waiting[name]]
    return budgets + Counter(places[: max(0, left)])


def _kept_for(family: _Family, original: NodePool, nodes: Sequence[NodeClaim], now: datetime) -> int:
    """While the original's nodes drift, it takes its whole budget whatever we do."""
    drifted = [claim for claim in nodes if claim.drifted or claim.marked_by_refill]
    most = _allowance(original, len(nodes), DRIFTED, now)
    frozen = drifted and not most  # it will begin the moment that the freeze ends
    if frozen or any(
        each.leaving or each.marked_by_refill or _drifted_just_now(each, now) for each in drifted
    ):
        family.original_drifting_at = now
    if now - family.original_drifting_at >= _ORIGINALS_TURN:
        return _leaving(nodes)
    waiting = sum(not claim.leaving for claim in drifted)
    return max(_leaving(nodes), min(most, _leaving(nodes) + waiting))


def _advance(
    family: _Family, deserved: Counter[str], nodes: Mapping[str, Sequence[NodeClaim]], now: datetime
) -> None:
    """Karpenter may have used a turn just as it was taken away, so the next one does not start at once."""
    for name, budget in family.budgets.items():
        if budget > max(deserved[name], _leaving(nodes.get(name, ()))):
            family.lowered_at = now
    family.budgets = deserved & family.budgets if now - family.lowered_at < _TIME_TO_SHOW else deserved


def _allowance(original: NodePool, size: int, reason: str, now: datetime) -> int:
    try:
        return allowance(original, size, 0, reason, now)
    except InputError:  # Karpenter, too, disrupts nothing under a schedule that it cannot read
        return 0


def _in_service(claims: Sequence[NodeClaim]) -> list[NodeClaim]:
    return [claim for claim in claims if claim.initialized]


def _leaving(claims: Sequence[NodeClaim]) -> int:
    return sum(claim.leaving for claim in claims)


def _drifted_just_now(claim: NodeClaim, now: datetime) -> bool:
    return claim.drifted_at is not None and now - claim.drifted_at < _TIME_TO_SHOW
