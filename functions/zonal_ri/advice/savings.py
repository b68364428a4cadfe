"""What could be saved now, as one figure. Each part starts from what the one before it left."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum

from zonal_ri.accounting.not_seen import NotSeen, in_words
from zonal_ri.accounting.offerings import Offering
from zonal_ri.advice import fixes, outside
from zonal_ri.advice.situation import Situation
from zonal_ri.consolidation.blockers import Ended
from zonal_ri.consolidation.search.deadline import Deadline
from zonal_ri.karpenter.moves.choosing import is_opted_in
from zonal_ri.karpenter.moves.outlook import Proposal, saving_of
from zonal_ri.karpenter.moves.preview import Preview, foresee
from zonal_ri.karpenter.moves.refills import Refills
from zonal_ri.karpenter.moves.settings import MoveSettings
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.pricing.spare import is_allowance

_A_MONTH = timedelta(days=31)


class Kind(StrEnum):
    MOVABLE = "movable"
    WHEN_WORK_ENDS = "when_work_ends"
    OUTSIDE_KARPENTER = "outside_karpenter"


@dataclass(frozen=True, kw_only=True)
class Part:
    kind: Kind
    hourly_saving: float
    what: str
    fix: str
    evictions: int | None  # of pods. None if the instances are not nodes of the cluster that was read
    nodes: Sequence[str]  # or the instances' ids, outside Karpenter
    slots: dict[str, int]  # the idle ones that it fills, by pool id


@dataclass(frozen=True, kw_only=True)
class Idle:
    """Slots that stay idle whatever is done."""

    pool_id: str
    slots: int
    idle_hourly_cost: float | None  # it is paid either way, so it is no saving
    why: str


@dataclass(kw_only=True)
class Savings:
    hourly_saving: float
    parts: list[Part]
    # More that may be movable, once the commitments in `not_seen` are known to take none of it.
    hourly_saving_waiting: float
    stays_idle: list[Idle]
    not_seen: Sequence[NotSeen]
    warnings: list[str] = field(default_factory=list)


def find_savings(
    situation: Situation, settings: MoveSettings, deadline: Deadline, progress: Callable[[int], None]
) -> Savings:
    preview = situation.preview(settings)
    foresight = foresee(preview, deadline, progress=progress)
    parts = list(_movable(foresight.moves, situation))
    later_parts, after = _when_work_ends(foresight.after, situation)
    parts += later_parts

    pools = after.facts.snapshot.offerings
    others = [each for each in situation.instances if not _is_karpenters(each.id, each.nodepool, situation)]
    relaunches = outside.relaunches(others, pools, after.view)
    parts += [_outside_karpenter(each, situation) for each in relaunches]
    relaunched = Counter(each.pool.pool_id for each in relaunches for _ in each.instances)

    doubts = preview.facts.known.for_moves.not_seen
    warnings = [*situation.unseen, *foresight.notes, *_caveats(situation, preview, parts), *in_words(doubts)]
    if foresight.cut_short:
        warnings.append("the search ran out of time, so more may be movable: raise --time-limit")
    kinds = list(Kind)
    return Savings(
        hourly_saving=round(sum(part.hourly_saving for part in parts), 6),
        parts=sorted(parts, key=lambda part: (kinds.index(part.kind), -part.hourly_saving)),
        hourly_saving_waiting=saving_of(foresight.waiting),
        stays_idle=list(_staying_idle(situation, after, relaunched)),
        not_seen=doubts,
        warnings=warnings,
    )


def _movable(moves: Iterable[Proposal], situation: Situation) -> Iterator[Part]:
    for name, own in _by_nodepool(moves).items():
        nodes = _nodes_of(own, situation)
        slots = _slots_of(own)
        filling = f", filling {_counted(sum(slots.values()), 'idle slot')}" if _are_slots(slots) else ""
        yield Part(
            kind=Kind.MOVABLE,
            hourly_saving=saving_of(own),
            what=f"NodePool {name}: the pods of {_counted(len(nodes), 'node')} move{filling}",
            fix=fixes.for_karpenter(situation.objects, name, chart_value="consolidate.enabled"),
            evictions=sum(move.evictions for move in own),
            nodes=nodes,
            slots=slots,
        )


def _when_work_ends(preview: Preview, situation: Situation) -> tuple[list[Part], Preview]:
    """What Karpenter would launch for the next such pods, with the generated NodePools to choose from."""
    cluster = preview.cluster
    as_read = situation.cluster.nodes if situation.cluster else {}
    nodes = {name for name, node in cluster.nodes.items() if name in as_read and is_opted_in(cluster, node)}
    free = preview.survey.free_for_moves
    if not (nodes and free):
        return [], preview
    refills = Refills(preview.survey, preview.candidates, preview.settings, Ended.EVERYTHING)
    replacements = list(refills.refills(nodes, free))
    parts = []
    for name, own in _by_nodepool(map(refills.proposal_of, replacements)).items():
        first = own[0].node
        why = preview.candidates.why_not_now(cluster.nodes[first]) or "no move of it is worth its evictions"
        parts.append(
            Part(
                kind=Kind.WHEN_WORK_ENDS,
                hourly_saving=saving_of(own),
                what=f"NodePool {name}: the work of {_counted(len(own), 'node')} fits idle slots, but may "
                f"not be moved. The next such pods get the slots. Node {first} stays because {why}",
                fix=fixes.for_karpenter(situation.objects, name),
                evictions=0,
                nodes=_nodes_of(own, situation),
                slots=_slots_of(own),
            )
        )
    return parts, preview.after(refills.model.moves(replacements)) if replacements else preview


def _outside_karpenter(relaunch: outside.Relaunch, situation: Situation) -> Part:
    instances, pool = relaunch.instances, relaunch.pool
    first = instances[0]
    group = [each for each in situation.instances if each.owner == relaunch.owner and each.billed]
    nodes = [situation.node_ids.get(each.id) for each in instances]
    evictions = None
    if situation.cluster and all(nodes):
        evictions = sum(pod.reschedulable for name in nodes for pod in situation.cluster.pods_on[name or ""])
    owner = fixes.owner_in_words(relaunch.owner)
    return Part(
        kind=Kind.OUTSIDE_KARPENTER,
        hourly_saving=relaunch.hourly_saving,
        what=f"{_counted(len(instances), first.instance_type + ' instance')} of {owner}: "
        f"{fixes.change_in_words(first, pool)}",
        fix=fixes.for_relaunch(first, len(instances), pool, whole_group=len(group) == len(instances)),
        evictions=evictions,
        nodes=[each.id for each in instances],
        slots={pool.pool_id: len(instances)},
    )


def _staying_idle(situation: Situation, after: Preview, relaunched: Counter[str]) -> Iterator[Idle]:
    for now, then in zip(situation.snapshot.offerings, after.facts.snapshot.offerings, strict=True):
        if (slots := then.available - relaunched[then.pool_id]) > 0:
            idle_now = now.reserved - now.used
            is_priced = now.idle_hourly_cost is not None and idle_now > 0
            cost = round((now.idle_hourly_cost or 0) / idle_now * slots, 6) if is_priced else None
            yield Idle(pool_id=then.pool_id, slots=slots, idle_hourly_cost=cost, why=_why_idle(then, after))


def _why_idle(pool: Offering, after: Preview) -> str:
    survey = after.survey
    if after.view.bill.cost_of(launch=[BilledAs.in_pool(pool)]):
        if len(after.view.supply.commitments.organization.accounts) > 1:
            return "another account is using its discount, so filling it would save nothing"
        return "the cluster has nodes in this pool that the count of instances lacks, so it may be full"
    shares = [
        survey.capacity.shares[name] for name, each in survey.takers.items() if each.pool_id == pool.pool_id
    ]
    if shares and not survey.free_within_shares[pool.pool_id]:
        return shares[0].reason
    reasons = [
        f"NodePool {original}: {reason}"
        for (original, pool_id), reason in survey.pairing.unmatched.items()
        if pool_id == pool.pool_id
    ]
    if reasons and not shares:
        return f"no other paid instance fits it, and no NodePool can launch it. {reasons[0]}"
    return "no other paid work that was read fits it"


def _caveats(situation: Situation, preview: Preview, parts: Sequence[Part]) -> Iterator[str]:
    for name, reason in (preview.survey.pairing.left_out | preview.survey.pairing.in_doubt).items():
        yield f"NodePool {name} is left out: {reason}"
    unjudged = Counter(
        each.cluster or "with no name"
        for each in situation.instances
        if each.nodepool and each.charged_as and each.id not in situation.node_ids
        if not (situation.cluster and each.cluster == situation.cluster_name)
    )
    for name, count in sorted(unjudged.items()):
        yield f"cluster {name} was not read, so its {_counted(count, 'Karpenter node')} may save more"
    filled = {pool_id for part in parts for pool_id in part.slots}
    for pool in situation.snapshot.offerings:
        if pool.pool_id in filled and pool.next_expiry and pool.next_expiry - situation.now < _A_MONTH:
            yield f"an RI of {pool.pool_id} ends on {pool.next_expiry.date()}, and its saving with it"
    yield from preview.view.bill.warnings
    for instance in dict.fromkeys(preview.view.bill.unpriced):
        yield f"{instance.instance_type} has no price, so its nodes are left out"


def _is_karpenters(instance_id: str, nodepool: str | None, situation: Situation) -> bool:
    node = situation.node_ids.get(instance_id)
    return bool(nodepool or (node and situation.cluster and situation.cluster.nodes[node].nodepool))


def _by_nodepool(moves: Iterable[Proposal]) -> dict[str, list[Proposal]]:
    by_nodepool = defaultdict(list)
    for move in moves:
        by_nodepool[move.nodepool].append(move)
    return by_nodepool


def _nodes_of(moves: Iterable[Proposal], situation: Situation) -> list[str]:
    """Those that run now, and none that a move would launch."""
    running = situation.cluster.nodes if situation.cluster else {}
    return sorted({name for move in moves for name in move.nodes if name in running})


def _slots_of(moves: Iterable[Proposal]) -> dict[str, int]:
    return dict(sum((Counter(move.slots) for move in moves), Counter[str]()))


def _are_slots(slots: dict[str, int]) -> bool:
    """An allowance is counted in vCPUs."""
    return bool(slots) and not any(map(is_allowance, slots))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
