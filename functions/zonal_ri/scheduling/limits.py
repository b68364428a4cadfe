"""Keeps a large slot from taking a NodePool over a limit that the fallbacks would have kept.

Karpenter applies limits when it makes a NodeClaim, and launches any that exists. So we refuse none either.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from zonal_ri.accounting.offerings import Offering
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.launches.model import LaunchModel
from zonal_ri.scheduling.choices import Choices


def within_limits(
    launches: LaunchModel, batch: Sequence[Choices], pools: Sequence[Offering]
) -> list[Choices]:
    """The batch, with such slots closed. `pools` has the smaller RIs first."""
    by_nodepool = defaultdict(list)
    for choices in batch:
        if choices.fallback:
            by_nodepool[choices.nodepool].append(choices)
    narrowed = {choices.name: choices for choices in batch}
    for nodepool in launches.manifests.nodepools.values():
        if not (nodepool.spec.limits and by_nodepool[nodepool.name]):
            continue
        for name, position in _over_the_limit(launches, nodepool, by_nodepool[nodepool.name], pools):
            choices = narrowed[name]
            fits = choices.pools.copy()
            fits[position] = False
            reason = {pools[position].pool_id: f"it could take NodePool {nodepool.name} over its limits"}
            narrowed[name] = replace(choices, pools=fits, fenced={**choices.fenced, **reason})
    return list(narrowed.values())


def _over_the_limit(
    launches: LaunchModel, nodepool: NodePool, batch: Sequence[Choices], pools: Sequence[Offering]
) -> Iterator[tuple[str, int]]:
    """Each NodeClaim's name, with the position of a pool that it must not use."""
    limits = nodepool.spec.limits
    type_index = launches.axes.type_index
    # [types, limits]. Floats, since a sum of many nodes' memory could overflow 64 bits.
    sizes = np.column_stack([batch[0].grid.capacity_of(resource) for resource in limits]).astype(float)
    fallbacks = sizes[[type_index[each.fallback.instance_type] for each in batch if each.fallback]]
    in_use = _in_use(launches, nodepool)
    spare = np.array([float(limits[resource] - in_use[resource]) for resource in limits])
    spare = np.maximum(0, spare - fallbacks.sum(axis=0))

    fits = np.array([choices.pools for choices in batch])
    for position in np.flatnonzero(fits.any(axis=0)).tolist():
        pool = pools[position]
        growth = np.maximum(0, sizes[type_index[pool.instance_type]] - fallbacks)
        growing = np.flatnonzero(fits[:, position] & growth.any(axis=1))
        wanted = min(pool.available, len(growing))
        if not wanted:
            continue
        most = growth[growing].max(axis=0)
        allowed = int((spare[most > 0] // most[most > 0]).min())
        spare -= most * min(wanted, allowed)
        if allowed < wanted:
            yield from ((batch[row].name, position) for row in growing[allowed:].tolist())


def _in_use(launches: LaunchModel, nodepool: NodePool) -> dict[str, int]:
    nodes = [node for node in launches.manifests.nodes if node.nodepool == nodepool.name and not node.leaving]
    return {
        resource: sum(node.status.capacity.get(resource, 0) for node in nodes)
        for resource in nodepool.spec.limits
    }
