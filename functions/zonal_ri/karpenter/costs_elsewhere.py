"""What the work on the generated NodePools' nodes would cost on their originals. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from zonal_ri.accounting.pools import SPOT
from zonal_ri.accounting.users import Work
from zonal_ri.karpenter.survey import Survey
from zonal_ri.karpenter.takers import cost_elsewhere
from zonal_ri.kube import labels
from zonal_ri.kube.nodepools import NodeClaim
from zonal_ri.kube.pods import Pod
from zonal_ri.launches.template import NodeTemplate


def costs_elsewhere(survey: Survey, pods: Iterable[Pod] | None) -> dict[tuple[str, str], Work]:
    """By pool id and generated NodePool. `pods` are all the cluster's, or None if they have not been read."""
    pods_on = defaultdict(list)
    for pod in pods or ():
        if not pod.finished:
            pods_on[pod.node_name].append(pod)
    pools_at = defaultdict(list)
    for pool in survey.facts.snapshot.offerings:
        pools_at[pool.zone, pool.instance_type].append(pool.pool_id)
    pool_ids = {pool.pool_id for pool in survey.facts.snapshot.offerings}

    # A NodePool with no node is listed too, so that its first one is known by the original's name.
    work = {
        (taker.pool_id, name): Work(taker.group, 0, 0.0)
        for name, taker in survey.takers.items()
        if taker.pool_id in pool_ids
    }
    launches = survey.pairing.launches
    for name, original in survey.originals.items():
        if original not in launches.manifests.nodepools or not survey.claims.get(name):
            continue
        template = NodeTemplate.of(launches, launches.manifests.nodepools[original])
        for claim in survey.claims[name]:
            if claim.labels.get(labels.CAPACITY_TYPE) == SPOT or not claim.instance_type:
                continue
            # The sweep knows which platform's pool the instance is in, and ignores the other rows.
            for pool_id in pools_at.get((claim.labels.get(labels.ZONE, ""), claim.instance_type), ()):
                cost = _cost(claim, pool_id, template, _needs(claim, None if pods is None else pods_on))
                if cost is not None:
                    _, nodes, so_far = work.get((pool_id, name), Work(original, 0, 0.0))
                    work[pool_id, name] = Work(original, nodes + 1, round(so_far + cost, 6))
    return work


def _needs(claim: NodeClaim, pods_on: Mapping[str, Sequence[Pod]] | None) -> dict[str, int] | None:
    """What its pods request now, if we know, or else what they did at its launch. None if it has no work."""
    if pods_on is None or claim.starting or not claim.node_name:
        return claim.requests
    pods = pods_on.get(claim.node_name, ())
    if all(pod.owner("DaemonSet") or pod.owner("Node") for pod in pods):
        return None
    return dict(sum((Counter(pod.requests) for pod in pods), Counter[str]()))


def _cost(
    claim: NodeClaim, pool_id: str, original: NodeTemplate, needs: dict[str, int] | None
) -> float | None:
    """Never more than the node's own list price, which is what work that needs all of it would pay."""
    if needs is None:
        return 0.0
    instance_type = str(claim.instance_type)
    grid = original.grid
    if instance_type not in grid.axes.type_index:
        return None
    resources = claim.spec.resources.model_copy(update={"requests": needs})
    as_it_is_now = claim.model_copy(update={"spec": claim.spec.model_copy(update={"resources": resources})})
    cost = cost_elsewhere(as_it_is_now, pool_id, original) or original.list_price([instance_type])
    if cost is None:
        return None
    # Those prices include Auto Mode's fee, and no RI covers this node's own.
    return max(0.0, cost - float(grid.fees[grid.axes.type_index[instance_type]]))
