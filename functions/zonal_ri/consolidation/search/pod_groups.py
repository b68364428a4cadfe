"""Pods that are interchangeable to a scheduler form one group, which is what keeps the search small."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zonal_ri.accounting.pools import SPOT
from zonal_ri.consolidation.bounds import NO_BOUNDS, Bounds, BoundsFinder
from zonal_ri.consolidation.search.arrays import BASIC_RESOURCES, Ints, resource_matrix
from zonal_ri.consolidation.search.attachments import Attachments
from zonal_ri.consolidation.search.conflicts import ConflictKey, ConflictKeys
from zonal_ri.consolidation.search.ties import NO_TIES, TieFinder, Ties
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.pod_spec import Toleration
from zonal_ri.kube.pods import Pod
from zonal_ri.kube.requirements import Requirements
from zonal_ri.kube.schema import Taint
from zonal_ri.launches.instance_types import ACCELERATORS


class Needs(NamedTuple):
    """What a pod asks of a node, apart from room and the pods beside it. Many groups share one."""

    terms: tuple[Requirements, ...]  # the node's labels must match one of them
    tolerations: tuple[Toleration, ...]
    zone: str | None  # None if it may go to any
    spot: bool  # whether it may go to a Spot node
    device: bool  # whether it requests an accelerator
    bounds: Bounds  # those that the search keeps it within

    def tolerates(self, taints: Iterable[Taint]) -> bool:
        return all(self._tolerates_one(taint) for taint in taints if taint.repels)

    def _tolerates_one(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)


class PodGroup(NamedTuple):
    """Everything that decides where a pod can go. Pods that agree on it are one group."""

    requests: frozenset[tuple[str, int]]
    needs: Needs
    conflict_keys: frozenset[ConflictKey]
    ties: Ties
    bounds: Bounds


@dataclass(frozen=True, kw_only=True, eq=False)
class PodGroups:
    """The pods that a move could evict. A group is known by its number."""

    on_node: list[dict[int, list[Pod]]]  # [nodes] the pods of each group; empty unless it is a candidate
    resources: list[str]  # the names along every resource axis
    requests: Ints  # [groups, resources] of one pod
    needs: list[Needs]  # the distinct ones
    needs_of: Ints  # [groups] a position in `needs`
    conflicts: list[list[int]]  # [groups] the groups that cannot share a node with it; it can be among them
    groups_with_key: Mapping[ConflictKey, list[int]]
    ties: dict[int, Ties]  # by group, for those that have any
    bounds: list[Bounds]  # [groups]

    def __len__(self) -> int:
        return len(self.requests)

    def conflicting_with(self, keys: Iterable[ConflictKey]) -> list[int]:
        """The groups that cannot join a node whose pods have these keys."""
        return _conflicting(keys, self.groups_with_key)


def group_pods(
    cluster: Cluster,
    candidates: list[int],
    keys: ConflictKeys,
    ties: TieFinder,
    attachments: Attachments,
    *,
    allow_spot: bool,
    within_bounds: bool,
) -> PodGroups:
    finder = BoundsFinder(cluster)
    nodes = list(cluster.nodes.values())
    numbers: dict[PodGroup, int] = {}
    on_node: list[dict[int, list[Pod]]] = [{} for _ in nodes]
    for candidate in candidates:
        node = nodes[candidate]
        for pod in cluster.pods_on[node.name]:
            if pod.reschedulable:
                bounds = finder.of_pod(pod)
                needs = _needs_of(cluster, pod, bounds if within_bounds else NO_BOUNDS, allow_spot)
                amounts = pod.requests | attachments.used_by([pod])
                group = PodGroup(
                    frozenset(amounts.items()), needs, keys.of_pod(pod), ties.of_pod(pod), bounds
                )
                number = numbers.setdefault(group, len(numbers))
                on_node[candidate].setdefault(number, []).append(pod)

    groups = list(numbers)
    needs_numbers: dict[Needs, int] = {}
    groups_with_key = defaultdict(list)
    for number, group in enumerate(groups):
        needs_numbers.setdefault(group.needs, len(needs_numbers))
        for key in group.conflict_keys:
            groups_with_key[key].append(number)
    requests = [dict(group.requests) for group in groups]
    extended = set[str]().union(*requests).difference(BASIC_RESOURCES)
    resources = [*BASIC_RESOURCES, *sorted(extended)]
    return PodGroups(
        on_node=on_node,
        resources=resources,
        requests=resource_matrix(requests, resources),
        needs=list(needs_numbers),
        needs_of=np.array([needs_numbers[group.needs] for group in groups], dtype=np.int64),
        conflicts=[_conflicting(group.conflict_keys, groups_with_key) for group in groups],
        groups_with_key=groups_with_key,
        ties={number: group.ties for number, group in enumerate(groups) if group.ties != NO_TIES},
        bounds=[group.bounds for group in groups],
    )


def _needs_of(cluster: Cluster, pod: Pod, bounds: Bounds, allow_spot: bool) -> Needs:
    node = cluster.nodes[pod.node_name]
    return Needs(
        terms=cluster.storage.node_terms(pod),
        tolerations=tuple(pod.spec.tolerations),
        zone=node.zone if _has_zonal_volume(cluster, pod) else None,
        spot=allow_spot or node.capacity_type == SPOT,
        device=not ACCELERATORS.isdisjoint(pod.requests),
        bounds=bounds,
    )


def _has_zonal_volume(cluster: Cluster, pod: Pod) -> bool:
    """A volume that says where it can be reached needs no such rule: the search follows what it says."""
    return any(volume.zone_is_unstated for volume in cluster.storage.volumes_of(pod))


def _conflicting(keys: Iterable[ConflictKey], groups_with_key: Mapping[ConflictKey, list[int]]) -> list[int]:
    groups: set[int] = set()
    for key in keys:
        groups.update(groups_with_key.get(key.opposite(), ()))
    return sorted(groups)
