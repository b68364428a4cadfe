"""Which NodePools and pools are left out, by the survey that sync itself takes."""

from functools import partial

from zonal_ri.accounting.offerings import UNREAD
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.doctor.aws_view import AwsView
from zonal_ri.doctor.cluster_view import ClusterView
from zonal_ri.doctor.findings import Findings, counted, failed, ok, some, warning
from zonal_ri.inputs.interface import Inputs
from zonal_ri.karpenter.generated import ENABLED
from zonal_ri.karpenter.notes import Note
from zonal_ri.karpenter.render import Renderer
from zonal_ri.karpenter.survey import Facts, Survey, Surveyor

# What the notes of these topics say is the user's choice, or is true of most pairs in any cluster.
_AS_INTENDED = (
    "NodePools are not opted in",
    "pairs of NodePool and pool do not match",
    "pairs of NodePool and pool are fenced apart",
    "pools are left out",
)
_UNFILLABLE = "pairs do not match, in pools that no NodePool can fill"
_SLOW = "Pass --timeout 1m once. The catalog is then cached for a day"
_EVERY_REASON = "`zonal-ri karpenter sync --once --dry-run --verbose` lists every reason"


def nodepools(view: AwsView, cluster: ClusterView, inputs: Inputs) -> Findings:
    cluster.kube()
    catalog = view.reading("the catalog", partial(inputs.catalog, prices=False), _SLOW)
    catalog.start()
    originals = cluster.objects().originals
    opted_in = [each.name for each in originals if each.metadata.labels.get(ENABLED) == "true"]
    if not opted_in:
        yield warning(
            f"None of {counted(len(originals), 'NodePool')} is opted in, so no slot is filled",
            f"When you are ready: `kubectl label nodepool NAME {ENABLED}=true`",
        )
        return
    yield ok(f"Opted in: {some(opted_in)}")
    if others := [each.name for each in originals if each.name not in opted_in]:
        yield ok(f"Not labelled {ENABLED}=true: {some(others)}")
    yield from _survey_findings(_survey(view, cluster, catalog()), cluster)
    view.ledger()  # without it, the NodePools were judged alone, and not against the pools


def _survey(view: AwsView, cluster: ClusterView, catalog: Catalog) -> Survey:
    """With no cluster name and no commitments, since each of those has a check of its own."""
    ledger = view.ledger.if_known()
    facts = Facts(
        cluster=None,
        objects=cluster.objects(),
        catalog=catalog,
        snapshot=ledger.snapshot if ledger else UNREAD,
        now=view.clock(),
    )
    return Surveyor().survey(facts)


def _survey_findings(survey: Survey, cluster: ClusterView) -> Findings:
    pools = survey.facts.snapshot.offerings
    wanted = Renderer(survey, overlays=False).wanted()
    pairs = [survey.pairing.pairs[name] for name in wanted.nodepools if name in survey.pairing.pairs]
    if pools:
        yield ok(f"They can fill {len({pair.pool_id for pair in pairs})} of {counted(len(pools), 'pool')}")

    faults = [f"{each.reason}; it is set aside" for each in survey.facts.objects.unreadable]
    faults += [f"NodePool {name} is held: {doubt}" for name, doubt in survey.pairing.in_doubt.items()]
    # A pool that others fill loses nothing by being out of Karpenter's reach.
    full = tuple(pool.pool_id for pool in pools if pool.used >= pool.reserved)
    harmless = []
    for note in (*survey.pairing.notes, *survey.notes):
        topic = note.topic if isinstance(note, Note) else None
        if topic == _UNFILLABLE and note.startswith(full):
            harmless.append(note)
        elif topic not in _AS_INTENDED:
            faults.append(note)
    if harmless:
        yield ok(f"With no slot idle, {some(harmless, '; ', most=2)}")
    if faults:
        yield warning(some(faults, ". "), f"Change what each names. {_EVERY_REASON}")
    if wanted.conflicts:
        yield failed(some(wanted.conflicts.values(), ". "), "Do as each says, so that sync may write it")

    install = cluster.install.if_known()
    missing = sorted(wanted.nodepools.keys() - survey.existing.keys() - wanted.conflicts.keys())
    if missing and install and not install.dry_run:
        yield warning(
            f"sync has not made {some(missing, most=3)}",
            f"If that lasts, see {install.sync.logs}. It may be unable to read the ledger, or have seen a "
            "pod that shuns the NodePool",
        )
