import time
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Annotated

import typer

from zonal_ri.accounting import explain as accounting
from zonal_ri.accounting.explain import Detail, Explanation
from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.not_seen import in_words
from zonal_ri.accounting.offerings import Snapshot
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.advice.situation import Situation
from zonal_ri.advice.why_paid import WhyPaid
from zonal_ri.cli.commitment_options import with_commitments
from zonal_ri.cli.inputs import open_inputs
from zonal_ri.cli.options import (
    AllowAccelerated,
    At,
    ClusterIfKnown,
    Context,
    Files,
    Format,
    Kubeconfig,
    MinFill,
    Output,
    Pools,
    Region,
    TableName,
)
from zonal_ri.cli.output import print_json, say, say_wrapped, warn
from zonal_ri.cli.situation import read_situation
from zonal_ri.cli.streams import note
from zonal_ri.cli.suggestions import nearest_pool
from zonal_ri.cli.tables import print_table
from zonal_ri.consolidation.search.deadline import Deadline
from zonal_ri.errors import InputError, ZonalRiError
from zonal_ri.inputs.interface import Inputs
from zonal_ri.inputs.options import NO_OPTIONS, CommitmentOptions
from zonal_ri.inventory.ec2 import MAY_FILL_A_SLOT, Ec2
from zonal_ri.karpenter.moves.preview import PREVIEW_SECONDS
from zonal_ri.karpenter.moves.settings import Mode, MoveSettings
from zonal_ri.kube.nodepools import NodeClaim
from zonal_ri.launches.fences import Fences
from zonal_ri.ledger.supply import read_supply
from zonal_ri.pricing import explain as pricing
from zonal_ri.pricing.regional import RegionalRi
from zonal_ri.pricing.statement import Statement
from zonal_ri.scheduling.batch import Batch

_MANY_PODS = 1000  # fewer are explained before progress could be read
_KINDS = {
    **dict.fromkeys(("pod", "pods", "po"), "pod"),
    **dict.fromkeys(("node", "nodes", "no"), "node"),
    **dict.fromkeys(("nodeclaim", "nodeclaims", "nodeclaim.karpenter.sh"), "nodeclaim"),
}


@with_commitments
def explain(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="ID",
            help="A pool, commitment or instance id; pod/NAMESPACE/NAME, node/NAME or nodeclaim/NAME.",
        ),
    ],
    files: Files = None,
    allow_accelerated: AllowAccelerated = False,
    only_pools: Pools = None,
    min_fill: MinFill = 0,
    cluster: ClusterIfKnown = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    commitments: CommitmentOptions = NO_OPTIONS,
    table: TableName = None,
    at: At = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    kind, name = _kind_and_name(subject)
    commitments = replace(commitments, own_by_default=bool(kind))
    inputs = open_inputs(files, table=table, at=at, region=region, commitments=commitments)
    claim = None
    if kind in (None, "nodeclaim"):
        claim = next((each for each in inputs.manifests.node_claims if each.name == name), None)
    if claim and claim.launched and not inputs.exports.has("Node"):
        explanation = _of_its_instance(inputs, claim)
    elif claim.launched if claim else kind:
        situation = read_situation(inputs, cluster, kubeconfig, context, needs_a_cluster=True)
        explanation = _in_the_cluster(situation, kind, name, min_fill)
    elif claim:
        supply = read_supply(inputs.pools(), inputs.commitments)
        fences = Fences(only_pools, min_fill)
        batch = Batch(
            inputs.manifests, inputs.catalog(), supply, allow_accelerated=allow_accelerated, fences=fences
        )
        decision = batch.decide()
        explanation = batch.explain(claim, decision)
        warn(batch.plan(decision).warnings)
    else:
        explanation = _from_records(inputs, subject)
    if output is Format.JSON:
        print_json(explanation)
        return
    say_wrapped(f"{explanation.id}: {explanation.summary}")
    if explanation.details:
        say()
        rows = [(detail.id, detail.about, detail.reason) for detail in explanation.details]
        print_table(["Id", "What", "Why"], rows)


def _kind_and_name(subject: str) -> tuple[str | None, str]:
    """As kubectl spells them. A pool's id has slashes too, but begins with a zone."""
    prefix, slash, name = subject.partition("/")
    kind = _KINDS.get(prefix.lower()) if slash else None
    if kind is None:
        return None, subject
    if not name or name.count("/") != (kind == "pod"):
        raise InputError(f"{subject}: write it as {kind}/{'NAMESPACE/' * (kind == 'pod')}NAME")
    return kind, name


def _in_the_cluster(situation: Situation, kind: str | None, name: str, min_fill: float) -> Explanation:
    if situation.cluster and len(situation.cluster.pods) >= _MANY_PODS:
        note(f"Looking for a move among {len(situation.cluster.nodes):,} nodes")
    settings = MoveSettings(mode=Mode.DRY_RUN, min_fill=min_fill)
    why_paid = WhyPaid(situation, settings, Deadline(time.monotonic, PREVIEW_SECONDS))
    warn(situation.unseen)
    if kind == "pod":
        return why_paid.pod(name)
    return why_paid.node(name) if kind == "node" else why_paid.node_claim(name)


def _of_its_instance(inputs: Inputs, claim: NodeClaim) -> Explanation:
    """Without its pods, all that can be told is what covers the instance, and which pools it nearly fills."""
    instance_id = claim.status.provider_id.rpartition("/")[2]
    launched = f"It has launched as {instance_id or claim.instance_type}."
    hint = "Add the nodes and pods to the export to see what would move it."
    counted = _counted(inputs, instance_id) if instance_id else None
    if counted is None:
        return Explanation(claim.name, "nodeclaim", f"{launched} That instance is not listed. {hint}")
    return Explanation(claim.name, "nodeclaim", f"{launched} {counted.summary} {hint}", counted.details)


def _from_records(inputs: Inputs, subject: str) -> Explanation:
    counted = _counted(inputs, subject)
    explanation = _joined(counted, _billed(inputs, subject, counted))
    snapshot = _read_ledger(inputs)
    damage = accounting.damage_concerning(snapshot, subject) if snapshot else ()
    if explanation is None and damage:
        return Explanation(subject, "damage", "The ledger has left it out, or repaired it.", damage)
    if explanation is None:
        if "/" in subject:
            pool_ids = [holding.pool.pool_id for holding in inputs.counts().holdings]
            raise InputError(f"no pool {subject} in {inputs.where}{nearest_pool(subject, pool_ids)}")
        raise InputError(
            f"no pool, RI, instance or NodeClaim {subject} in {inputs.where}, nor any such plan or "
            "reservation; `zonal-ri report` lists the pools, and `zonal-ri bill` the commitments"
        )
    view = _ledger_view(snapshot, str(inputs.table), subject) if explanation.kind == "pool" else ()
    details = [*view, *damage, *explanation.details]
    if explanation.kind in ("pool", "ri"):  # a near miss is what the user can act on
        details.sort(key=lambda detail: not detail.about.startswith(accounting.NEAR_MISS))
    return replace(explanation, details=tuple(details))


def _counted(inputs: Inputs, subject: str) -> Explanation | None:
    """What the count of Zonal RI slots says of it."""
    counts = inputs.counts_to_explain(partial(_same_family, subject))
    warn(f"{each.name} was not read: {each.reason}" for each in counts.unread)
    explained = {account: accounting.explain(census, subject) for account, census in counts.censuses}
    found = {account: explanation for account, explanation in explained.items() if explanation}
    if len(found) > 1:
        raise InputError(f"{' and '.join(map(str, found))} each have {subject}: choose one with --account")
    for account, explanation in found.items():
        details = [Detail(str(account), "account", "it belongs to this account")] if account else []
        for holding in counts.holdings:
            if (holding.account, holding.pool.pool_id) == (account, subject) and holding.lent:
                reason = f"other accounts' instances take the discount of {holding.lent} of its idle slots"
                details.append(Detail(subject, "lent", reason))
        return replace(explanation, details=(*details, *explanation.details))
    return None


def _billed(inputs: Inputs, subject: str, counted: Explanation | None) -> Explanation | None:
    """What the whole bill says of it. With no flag, AWS is asked only about an id that the count lacks."""
    if "/" in subject:  # a pool is no commitment
        return None
    search = not (counted or subject.startswith("i-"))
    try:
        organization = inputs.bill_beyond_the_pools(search=search)
    except ZonalRiError as error:
        if not counted and (isinstance(error, InputError) or not search):
            raise
        warn([f"the bill was not worked out: {error}"])
        return None
    if organization is None:
        if counted and counted.kind in ("instance", "ri"):
            warn(in_words(inputs.commitments.not_seen))
        return None
    return pricing.explain(Statement.of(organization), subject)


def _joined(counted: Explanation | None, billed: Explanation | None) -> Explanation | None:
    if not (counted and billed) or billed.summary.startswith("Not counted"):
        return counted or billed
    as_a_slot = "It is regional, and so is no slot." if billed.kind == RegionalRi.kind else counted.summary
    summary = f"{as_a_slot} {billed.summary}"
    return replace(counted, summary=summary, details=(*billed.details, *counted.details))


def _same_family(subject: str, ec2: Ec2, keys: Collection[PoolKey]) -> dict[str, Instance]:
    """The instances to read from EC2. A near miss can be any size in a pool's family, and may be stopped."""
    named_pools = [key for key in keys if key.id == subject]
    families = {key.instance_type.partition(".")[0] for key in named_pools or keys}
    named_instance = ec2.look_up([subject] if subject.startswith("i-") else [])
    patterns = {f"{family}.*" for family in families}
    return ec2.listing(patterns, states=(*MAY_FILL_A_SLOT, "stopped")) | named_instance


def _read_ledger(inputs: Inputs) -> Snapshot | None:
    if not inputs.table:
        return None
    try:
        return inputs.ledger.snapshot()
    except ZonalRiError as error:
        warn([f"the ledger was not read: {error}"])
        return None


def _ledger_view(snapshot: Snapshot | None, table: str, pool_id: str) -> tuple[Detail, ...]:
    if snapshot is None:
        return ()
    pool = next((pool for pool in snapshot.offerings if pool.pool_id == pool_id), None)
    if pool is None:
        return (Detail(table, "ledger", "it does not list this pool"),)
    counts = f"{pool.used} used, {pool.claimed} claimed, {pool.available} available"
    if pool.stale:
        counts += ", stale"
    return (Detail(table, "ledger", counts),)
