"""What keeps a pod out of a pool. A miss is one thing that would have to change."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from zonal_ri.accounting.offerings import Offering
from zonal_ri.capacity.shares import Bound
from zonal_ri.karpenter.moves.preview import Preview
from zonal_ri.kube.pods import Pod
from zonal_ri.launches.template import Daemons, NodeTemplate, node_templates


class Miss(NamedTuple):
    about: str
    reason: str
    is_physical: bool = False  # no setting would mend it


class Misses:
    """`preview` has every NodePool opted in, so that this is never the only miss."""

    def __init__(self, preview: Preview, pods: Sequence[Pod]) -> None:
        self._survey = preview.survey
        self._cluster = cluster = preview.cluster
        terms = [term for pod in pods for term in pod.spec.node_terms]
        originals = {original.name for original in preview.facts.objects.originals}
        self._templates = [
            (template, template.daemons(cluster))
            for template in node_templates(preview.view.launches, cluster, terms)
            if template.nodepool.name in originals
        ]

    def of(self, pod: Pod, pool: Offering) -> list[Miss]:
        """Under the NodePool that comes nearest. Empty if the pod fits a free slot."""
        by_nodepool = (list(self._under(*each, pod, pool)) for each in self._templates)
        return min(by_nodepool, key=distance, default=[Miss("NodePool", "no NodePool can launch a node")])

    def _under(self, template: NodeTemplate, daemons: Daemons, pod: Pod, pool: Offering) -> Iterator[Miss]:
        name = template.nodepool.name
        grid = template.grid
        cell = grid.axes.cell(pool.instance_type, pool.zone)
        if cell is None:
            yield Miss("catalog", f"the catalog has no {pool.instance_type}", is_physical=True)
            return
        requests = Counter(pod.requests)
        for daemon, runs in zip(daemons.pods, daemons.runs[cell], strict=True):
            requests.update(daemon.spec.requests() if runs else {})
        if reason := grid.why_not(grid.size_checks(requests), cell):
            yield Miss("size", reason, is_physical=True)

        terms = self._cluster.storage.node_terms(pod)
        if not template.selected_by(terms)[cell]:
            about = "volume" if template.selected_by(pod.spec.node_terms)[cell] else "selector"
            reasons = (grid.why_not(grid.checks(term, {}), cell) for term in terms)
            yield Miss(about, next(filter(None, reasons), f"it selects a label that {name}'s nodes lack"))
        if taint := next((each for each in template.taints if not pod.spec.tolerates((each,))), None):
            yield Miss("taint", f"it does not tolerate {taint.key}, which NodePool {name} sets")

        pairing = self._survey.pairing
        unmatched = pairing.unmatched.get((name, pool.pool_id))
        if reason := pairing.left_out.get(name) or pairing.in_doubt.get(name) or unmatched:
            yield Miss("NodePool", f"NodePool {name} cannot fill it: {reason}")
        if reason := self._why_no_slot(name, pool):
            yield Miss("slots", reason)

    def _why_no_slot(self, original: str, pool: Offering) -> str | None:
        survey = self._survey
        for name, taker in survey.takers.items():
            share = survey.capacity.shares[name]
            if (taker.group, taker.pool_id) == (original, pool.pool_id) and share.slots <= taker.nodes:
                return _full(pool) if share.bound is Bound.POOL else share.reason
        return None if pool.available else _full(pool)


def distance(misses: Sequence[Miss]) -> tuple[bool, int]:
    return any(miss.is_physical for miss in misses), len(misses)


def _full(pool: Offering) -> str:
    if pool.stale:
        return "the count is stale"
    if pool.available:
        return "its idle slots are lent to another account, or are being launched into"
    claimed = f", and {pool.claimed} claimed" if pool.claimed else ""
    return f"no slot is free: {pool.used} of {pool.reserved} are used{claimed}"
