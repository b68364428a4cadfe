"""The rules that tie a pod to where other pods are: topology spread, pod affinity and anti-affinity.

Anti-affinity on the hostname is left to conflicts.py, which the packer follows more cheaply.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from zonal_ri.kube.cluster import Cluster, PodSelector, PodTemplate
from zonal_ri.kube.labels import HOSTNAME, ZONE, ZONE_ID, canonical
from zonal_ri.kube.nodes import CORDONED, DISRUPTED
from zonal_ri.kube.pod_spec import SpreadConstraint, Toleration
from zonal_ri.kube.pods import Pod
from zonal_ri.kube.requirements import Requirements
from zonal_ri.kube.schema import Taint

_ZONE_KEYS = frozenset({ZONE, ZONE_ID})


@dataclass(eq=False)
class PodSet:
    """The pods that a rule is about, counted by the number of the node that they are on before the plan."""

    steady: Counter[int] = field(default_factory=Counter)  # not terminating
    rooted: Counter[int] = field(default_factory=Counter)  # the steady ones that end with their node
    terminating: Counter[int] = field(default_factory=Counter)
    daemons: set[int] = field(default_factory=set)  # positions in `Cluster.daemons`


@dataclass(frozen=True, eq=False)
class Inclusion:
    """Which nodes a spread constraint takes into account."""

    keys: frozenset[str]  # a node needs the keys of all the pod's constraints
    terms: tuple[Requirements, ...] | None  # None under nodeAffinityPolicy: Ignore
    tolerations: tuple[Toleration, ...] | None  # None under nodeTaintsPolicy: Ignore

    def includes(self, labels: Mapping[str, str], taints: Iterable[Taint]) -> bool:
        if any(key not in labels for key in self.keys - {HOSTNAME}):
            return False
        if self.terms is not None and not any(term.matches(labels) for term in self.terms):
            return False
        return all(self._overlooks(taint) for taint in taints if taint.repels)

    @property
    def includes_draining(self) -> bool:
        """A node that is being drained has Karpenter's taint, or a cordon's."""
        return self._overlooks(DISRUPTED) or self._overlooks(CORDONED)

    def _overlooks(self, taint: Taint) -> bool:
        return self.tolerations is None or any(each.matches(taint) for each in self.tolerations)


class Spread(NamedTuple):
    key: str
    pods: PodSet
    max_skew: int
    min_domains: int
    nodes: Inclusion


class Affinity(NamedTuple):
    """All of a pod's terms. kube-scheduler counts only the pods that match every one."""

    keys: frozenset[str]
    pods: PodSet
    # If they all leave, the first to return chooses the domain. Whether the rest could follow it anywhere.
    any_may_lead: bool


class Avoidance(NamedTuple):
    """The pod's own anti-affinity, or that of other pods which selects it."""

    key: str
    pods: PodSet


class Ties(NamedTuple):
    spreads: tuple[Spread, ...] = ()
    affinity: Affinity | None = None
    avoids: frozenset[Avoidance] = frozenset()
    member_of: frozenset[PodSet] = frozenset()
    # Where the pod is before the plan, by each key that these rules have, other than the hostname.
    home: frozenset[tuple[str, str | None]] = frozenset()


NO_TIES = Ties()


class TieFinder:
    """Gives the ties of any pod of one cluster. Equal rules share one `PodSet` and one `Inclusion`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._node_numbers = {name: number for number, name in enumerate(cluster.nodes)}
        self._selections: dict[frozenset[PodSelector], PodSet] = {}
        self._inclusions: dict[Hashable, Inclusion] = {}
        self._affinities: dict[tuple[frozenset[str], PodSet], Affinity] = {}
        self._keys_of: dict[PodSet, set[str]] = defaultdict(set)
        # The rest are by pod key.
        self._member_of: dict[str, set[PodSet]] = defaultdict(set)
        self._avoids: dict[str, set[Avoidance]] = defaultdict(set)
        self._own = {pod.key: self._own_rules(pod) for pod in cluster.pods if pod.reschedulable}
        self._add_anti_affinity()

    @property
    def keys(self) -> set[str]:
        """Every topology key in use, other than the hostname."""
        return set[str]().union(*self._keys_of.values()) - {HOSTNAME}

    def of_pod(self, pod: Pod) -> Ties:
        spreads, affinity = self._own[pod.key]
        avoids = frozenset(self._avoids.get(pod.key, ()))
        member_of = frozenset(self._member_of.get(pod.key, ()))
        keys = {rule.key for rule in spreads} | {rule.key for rule in avoids}
        keys.update(affinity.keys if affinity else (), *(self._keys_of[pods] for pods in member_of))
        labels = self._cluster.nodes[pod.node_name].labels
        home = frozenset((key, labels.get(key)) for key in keys - {HOSTNAME})
        return Ties(spreads, affinity, avoids, member_of, home)

    def _own_rules(self, pod: Pod) -> tuple[tuple[Spread, ...], Affinity | None]:
        spreads = tuple(self._spread(pod, constraint) for constraint in pod.spec.hard_spreads)
        terms = pod.spec.affinity.pod_affinity.required
        if not terms:
            return spreads, None
        keys = frozenset(canonical(term.topology_key) for term in terms)
        selectors = [PodSelector.of(term, pod.metadata.namespace, pod.labels) for term in terms]
        pods = self._selected_by(selectors, keys)
        if (keys, pods) not in self._affinities:
            reaches = {self._reach(each, keys) for each in self._cluster.pods_in_all(selectors)}
            self._affinities[keys, pods] = Affinity(keys, pods, any_may_lead=len(reaches) == 1)
        return spreads, self._affinities[keys, pods]

    def _reach(self, pod: Pod, keys: frozenset[str]) -> Hashable:
        """Equal for two pods if their selectors and volumes allow them the same domains."""
        storage = self._cluster.storage
        if keys & _ZONE_KEYS:
            keys |= _ZONE_KEYS
        allowed = frozenset(tuple(term.get(key) for key in sorted(keys)) for term in storage.node_terms(pod))
        return allowed, any(volume.zone_is_unstated for volume in storage.volumes_of(pod))

    def _spread(self, pod: Pod, constraint: SpreadConstraint) -> Spread:
        key = canonical(constraint.topology_key)
        traits = (
            frozenset(canonical(each.topology_key) for each in pod.spec.hard_spreads),
            pod.spec.node_terms if constraint.node_affinity_policy == "Honor" else None,
            tuple(pod.spec.tolerations) if constraint.node_taints_policy == "Honor" else None,
        )
        return Spread(
            key=key,
            pods=self._selected_by(
                [PodSelector.counted_by(constraint, pod.metadata.namespace, pod.labels)], [key]
            ),
            max_skew=constraint.max_skew,
            min_domains=constraint.min_domains,
            nodes=self._inclusions.setdefault(traits, Inclusion(*traits)),
        )

    def _add_anti_affinity(self) -> None:
        """It works both ways: a term's holders avoid the pods that it selects, and those avoid them."""
        holders: dict[tuple[str, PodSelector], PodSet] = defaultdict(PodSet)
        for pod in self._cluster.pods:
            for key, selector in _anti_affinity(PodTemplate(pod.metadata.namespace, pod.labels, pod.spec)):
                self._enrol(pod, holders[key, selector])
                self._avoids[pod.key].add(Avoidance(key, self._selected_by([selector], [key])))
        for position, daemon in enumerate(self._cluster.daemons):
            for term in _anti_affinity(daemon):
                holders[term].daemons.add(position)
        for (key, selector), pods in holders.items():
            self._keys_of[pods].add(key)
            for pod in self._cluster.pods_in(selector):
                self._avoids[pod.key].add(Avoidance(key, pods))

    def _selected_by(self, selectors: list[PodSelector], keys: Iterable[str]) -> PodSet:
        name = frozenset(selectors)
        pods = self._selections.get(name)
        if pods is None:
            pods = self._selections[name] = PodSet()
            for pod in self._cluster.pods_in_all(selectors):
                self._enrol(pod, pods)
            pods.daemons.update(self._cluster.daemons_in_all(selectors))
        self._keys_of[pods].update(keys)
        return pods

    def _enrol(self, pod: Pod, pods: PodSet) -> None:
        node = self._node_numbers[pod.node_name]
        self._member_of[pod.key].add(pods)
        if pod.metadata.deletion_timestamp:
            pods.terminating[node] += 1
            return
        pods.steady[node] += 1
        if not pod.reschedulable:
            pods.rooted[node] += 1


def _anti_affinity(pod: PodTemplate) -> set[tuple[str, PodSelector]]:
    return {
        (canonical(term.topology_key), PodSelector.of(term, pod.namespace, pod.labels))
        for term in pod.spec.affinity.pod_anti_affinity.required
        if term.topology_key != HOSTNAME
    }
