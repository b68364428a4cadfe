"""The nodes and the options, as one list: what room each has, and which pods it would take."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zonal_ri.accounting.pools import SPOT
from zonal_ri.consolidation.bounds import NO_BOUNDS
from zonal_ri.consolidation.search.arrays import Ints, Mask, resource_matrix
from zonal_ri.consolidation.search.attachments import Attachments
from zonal_ri.consolidation.search.conflicts import ConflictKey, ConflictKeys
from zonal_ri.consolidation.search.options import Option
from zonal_ri.consolidation.search.pod_groups import Needs, PodGroups
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.labels import NODEPOOL, ZONE
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.schema import Taint
from zonal_ri.pricing.instances import BilledAs


@dataclass(frozen=True, kw_only=True, eq=False)
class Hosts:
    """A host is known by its number. The nodes come first, and then the options."""

    nodes: list[Node]
    options: list[Option]
    launchable: Ints  # [options] their numbers as hosts
    billed_as: list[BilledAs]  # [hosts]
    nodepools: list[str | None]  # [hosts]
    zones: NDArray[np.str_]  # [hosts]
    room: Ints  # [hosts, resources] what is free; on an option, after its DaemonSets
    compatible: Mask  # [hosts, needs] whether the host meets them
    allowed: Mask  # [hosts, groups] compatible, and in conflict with no pod there. Room is not considered

    def option(self, host: int) -> Option:
        return self.options[host - len(self.nodes)]

    def labels(self, host: int) -> Mapping[str, str]:
        return self.nodes[host].labels if host < len(self.nodes) else self.option(host).labels


def build_hosts(
    cluster: Cluster, options: list[Option], groups: PodGroups, keys: ConflictKeys, attachments: Attachments
) -> Hosts:
    nodes = list(cluster.nodes.values())
    count = len(nodes) + len(options)
    billed_as = [node_billed_as(cluster, node) for node in nodes]
    billed_as += [option.billed_as for option in options]
    free_on_nodes = resource_matrix(
        (_free_room(cluster, node, attachments) for node in nodes), groups.resources
    )

    rows = [*_compatible_by_node(cluster, groups.needs), *(option.compatible for option in options)]
    compatible = np.array(rows, dtype=bool).reshape(count, len(groups.needs))
    allowed = compatible[:, groups.needs_of]
    for host, present in enumerate(_conflict_keys_by_host(cluster, options, keys)):
        allowed[host, groups.conflicting_with(present)] = False

    return Hosts(
        nodes=nodes,
        options=options,
        launchable=np.arange(len(nodes), count),
        billed_as=billed_as,
        nodepools=[node.nodepool for node in nodes] + [option.launch.nodepool for option in options],
        zones=np.array([instance.zone for instance in billed_as]),
        room=np.vstack([free_on_nodes, *(option.room for option in options)]),
        compatible=compatible,
        allowed=allowed,
    )


def node_billed_as(cluster: Cluster, node: Node) -> BilledAs:
    return BilledAs(*cluster.billing(node), node.capacity_type, cluster.in_auto_mode(node))


class _NodeTraits(NamedTuple):
    """All that `_is_compatible` may know of a node. Nodes that agree on it are judged once."""

    labels: frozenset[tuple[str, str]]  # only those that some pod selects
    taints: tuple[Taint, ...]
    zone: str
    capacity_type: str
    accepts_pods: bool


def _is_compatible(needs: Needs, node: _NodeTraits) -> bool:
    """The rules between one pod and one node. options.py has the same rules for a new node."""
    if not node.accepts_pods:
        return False
    if needs.zone is not None and needs.zone != node.zone:
        return False
    if node.capacity_type == SPOT and not needs.spot:
        return False
    if not needs.tolerates(node.taints):
        return False
    labels = dict(node.labels)
    return needs.bounds.admit(labels) and any(term.matches(labels) for term in needs.terms)


def _compatible_by_node(cluster: Cluster, all_needs: list[Needs]) -> Iterator[Mask]:
    selected_keys: set[str] = set()
    for needs in all_needs:
        selected_keys.update(*needs.terms)
        if needs.bounds != NO_BOUNDS:
            selected_keys.update([ZONE, NODEPOOL])
    judged: dict[_NodeTraits, Mask] = {}
    for node in cluster.nodes.values():
        closed = node.leaving or node.spec.unschedulable or node.name in cluster.unreadable_pod_on
        traits = _NodeTraits(
            labels=frozenset((key, value) for key, value in node.labels.items() if key in selected_keys),
            taints=node.spec.taints,
            zone=node.zone,
            capacity_type=node.capacity_type,
            accepts_pods=node.ready and not closed,
        )
        if traits not in judged:
            judged[traits] = np.array([_is_compatible(needs, traits) for needs in all_needs], dtype=bool)
        yield judged[traits]


def _free_room(cluster: Cluster, node: Node, attachments: Attachments) -> Counter[str]:
    free = Counter(node.status.allocatable | attachments.of_node(node))
    free.subtract(attachments.used_by(cluster.pods_on[node.name]))
    for pod in cluster.pods_on[node.name]:
        free.subtract(pod.holds)
    return free


def _conflict_keys_by_host(
    cluster: Cluster, options: list[Option], keys: ConflictKeys
) -> Iterator[set[ConflictKey]]:
    """Of the pods that are on each node, and of the DaemonSets that would run on each option."""
    for name in cluster.nodes:
        yield set[ConflictKey]().union(*map(keys.of_pod, cluster.pods_on[name]))
    daemon_keys = [keys.of_daemon(daemon) for daemon in cluster.daemons]
    for option in options:
        yield set[ConflictKey]().union(*(daemon_keys[daemon] for daemon in option.daemons))
