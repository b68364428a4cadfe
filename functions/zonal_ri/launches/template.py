"""Every node that one NodePool could launch, as arrays. node.py picks out one of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, product
from typing import Self

import numpy as np
from numpy.typing import NDArray

from zonal_ri.accounting.pools import ON_DEMAND
from zonal_ri.catalog.hardware import Hardware
from zonal_ri.kube.cluster import Cluster, PodTemplate
from zonal_ri.kube.labels import is_custom
from zonal_ri.kube.manifests import Manifests
from zonal_ri.kube.node_classes import NodeClass
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.kube.quantities import NODES, ONE
from zonal_ri.kube.requirements import Requirements
from zonal_ri.kube.schema import Taint
from zonal_ri.launches.axes import CAPACITY_TYPES, Mask
from zonal_ri.launches.daemons import daemon_pods
from zonal_ri.launches.grid import Check, Grid
from zonal_ri.launches.instance_types import capacity
from zonal_ri.launches.model import LaunchModel

_MOST_VARIANTS = 32
# A larger request fits no node either, and a sum of several could overflow 64 bits.
_LARGEST_REQUEST = 2**55


@dataclass(frozen=True)
class NodeTemplate:
    """A NodePool, with values chosen for custom labels that its requirements leave open."""

    nodepool: NodePool
    grid: Grid
    custom_labels: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls, launches: LaunchModel, nodepool: NodePool, custom_labels: Mapping[str, str] | None = None
    ) -> Self:
        return cls(nodepool, launches.grid_of(nodepool), custom_labels or {})

    @cached_property
    def labels(self) -> dict[str, str]:
        """Those that all its nodes have, whatever the offering. The grid has the rest."""
        return {**self.nodepool.node_labels, **self.custom_labels, **self.nodepool.added_labels}

    @property
    def taints(self) -> tuple[Taint, ...]:
        """Startup taints are left out, because they are gone by the time that pods arrive."""
        return tuple(self.nodepool.spec.template.spec.taints)

    @cached_property
    def checks(self) -> list[Check]:
        return self.grid.launch_checks(self.nodepool.requirements, {})

    @cached_property
    def allowed(self) -> Mask:
        """The offerings that the NodePool's requirements and its node class allow."""
        return self.grid.passing(self.checks)

    @cached_property
    def launchable(self) -> Mask:
        """Those of the allowed offerings that no obstacle stops for now."""
        return self.allowed & self.grid.passing(self.grid.obstacles)

    def limit_below_one_node(self, hardware: Hardware) -> str | None:
        """A resource of which one such node has more than the NodePool's limit."""
        size = capacity(hardware, self.grid.node_class)
        for resource, limit in sorted(self.nodepool.spec.limits.items()):
            if size.get(resource, 0) > limit:
                return resource
        return None

    def size_of(self, instance_type: str, resource: str) -> int:
        """What one such node counts for in a NodePool's limit."""
        if resource == NODES:
            return ONE
        return int(self.grid.capacity_of(resource)[self.grid.axes.type_index[instance_type]])

    def list_price(self, instance_types: Sequence[str]) -> float | None:
        """On-Demand, of the cheapest of these."""
        axes = self.grid.axes
        wanted = np.zeros(axes.shape, dtype=bool)
        wanted[CAPACITY_TYPES.index(ON_DEMAND), :, [axes.type_index[name] for name in instance_types]] = True
        return self._least_price(wanted)

    def cheapest(self, checks: Iterable[Check] = ()) -> float | None:
        """The price of the node that Karpenter would launch, for work with these needs."""
        fitting = self.launchable & self.grid.for_sale & self.grid.passing(checks)
        plain = fitting & self.grid.axes.plain
        return self._least_price(plain if plain.any() else fitting)

    def selected_by(self, terms: Sequence[Requirements]) -> Mask:
        """The offerings whose node would match any of a pod's node selector terms."""
        return self._selected_by(terms, self.labels)

    def daemons(self, cluster: Cluster) -> "Daemons":
        # A DaemonSet may select a label that is added after launch, as by a GPU operator.
        later_labels = _custom_labels_on_nodes(cluster, self.nodepool.name) | self.labels
        runs = np.zeros((*self.grid.axes.shape, len(cluster.daemons)), dtype=bool)
        for position, daemon in enumerate(cluster.daemons):
            if daemon.spec.tolerates(self.taints):
                terms = daemon.spec.node_terms
                runs[..., position] = self.selected_by(terms) | self._selected_by(terms, later_labels)
        return Daemons(daemon_pods(cluster), runs)

    def room(self, daemons: "Daemons", resources: Sequence[str]) -> NDArray[np.int64]:
        """Allocatable, less the DaemonSets' requests. The shape is the grid's, then resources."""
        allocatable = np.stack([self.grid.allocatable_of(resource) for resource in resources], axis=1)
        return allocatable - daemons.overhead(resources)

    def _least_price(self, offerings: Mask) -> float | None:
        prices = (self.grid.prices + self.grid.fees)[offerings]
        known = prices[~np.isnan(prices)]
        return float(known.min()) if len(known) else None

    def _selected_by(self, terms: Sequence[Requirements], node_labels: Mapping[str, str]) -> Mask:
        selected = np.zeros(self.grid.axes.shape, dtype=bool)
        for term in terms:
            if all(term[key].admits(node_labels.get(key)) for key in term if is_custom(key)):
                selected |= self.grid.meeting(term)
        return selected


@dataclass(frozen=True)
class Daemons:
    """Which of the cluster's DaemonSets would run on each offering's node."""

    pods: Sequence[PodTemplate]
    runs: Mask  # the grid's shape, then `pods`

    def overhead(self, resources: Sequence[str]) -> NDArray[np.int64]:
        """Their total requests. The shape is the grid's, then resources."""
        requests = np.zeros((len(self.pods), len(resources)), dtype=np.int64)
        for position, pod in enumerate(self.pods):
            wanted = pod.spec.requests()
            requests[position] = [min(wanted.get(resource, 0), _LARGEST_REQUEST) for resource in resources]
        return self.runs.astype(np.int64) @ requests


def why_no_launches(nodepool: NodePool, manifests: Manifests) -> str | None:
    if nodepool.static:
        return "it is static (it has replicas)"
    if nodepool.metadata.deletion_timestamp:
        return "it is being deleted"
    return why_not_ready(nodepool, manifests.class_of(nodepool))


def why_not_ready(nodepool: NodePool | None, node_class: NodeClass | None) -> str | None:
    if node_class and not node_class.ready:
        return f"node class {node_class.name} is not Ready"
    if nodepool and not nodepool.ready:
        return f"NodePool {nodepool.name} is not Ready"
    return None


def node_templates(
    launches: LaunchModel, cluster: Cluster, pod_terms: Sequence[Requirements]
) -> Iterator[NodeTemplate]:
    """Every template worth trying for pods with these node selector terms, in Karpenter's order."""
    terms = list(pod_terms)
    for daemon in cluster.daemons:
        terms += daemon.spec.node_terms
    nodepools = cluster.manifests.nodepools.values()
    for nodepool in sorted(nodepools, key=lambda each: (each.spec.weight, each.name), reverse=True):
        if reason := why_not_ready(nodepool, cluster.manifests.class_of(nodepool)):
            launches.warn(f"{reason}, so nothing is launched from it")
        if why_no_launches(nodepool, cluster.manifests):
            continue
        launches.warn_of_launches_under(launches.grid_of(nodepool).node_class)
        choices = _open_labels(nodepool, terms)
        for values in islice(product(*choices.values()), _MOST_VARIANTS):
            yield NodeTemplate.of(launches, nodepool, dict(zip(choices, values, strict=True)))


def _open_labels(nodepool: NodePool, terms: Sequence[Requirements]) -> dict[str, list[str]]:
    """The possible values of each custom label that the NodePool leaves open and that a term selects."""
    choices = {}
    for key, defined in sorted(nodepool.requirements.items()):
        selectors = [term[key] for term in terms if key in term]
        if not selectors or not is_custom(key) or key in nodepool.node_labels | nodepool.added_labels:
            continue
        candidates = set(defined.only or ())
        if not candidates:
            # The NodePool lists no values, so try those that pods name. "0" stands for any other.
            candidates = {"0"}.union(*(selector.only or () for selector in selectors))
        if admitted := sorted(filter(defined.admits, candidates)):
            choices[key] = admitted
    return choices


def _custom_labels_on_nodes(cluster: Cluster, nodepool_name: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for node in cluster.nodes.values():
        if node.nodepool == nodepool_name:
            found |= node.labels
    return {key: value for key, value in found.items() if is_custom(key)}
