"""What a move could cost besides money: work that restarts, replicas that meet, and drains that wait."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from zonal_ri.consolidation.eviction import Harm, objection_to_restarting
from zonal_ri.consolidation.plan import Launch, Move, Risk
from zonal_ri.kube.cluster import Cluster, PodSelector
from zonal_ri.kube.labels import HOSTNAME, canonical
from zonal_ri.kube.pods import Pod, PodBudget
from zonal_ri.launches.model import LaunchModel
from zonal_ri.launches.template import NodeTemplate

JOB_RESTART = "job-restart"
GROUP_RESTART = "group-restart"
REPLICAS_TOGETHER = "replicas-together"
SLOW_DRAIN = "slow-drain"

_RESTARTS = {
    Harm.LOSES_WORK: (JOB_RESTART, "and lose any unsaved work"),
    Harm.RESTARTS_GROUP: (GROUP_RESTART, "and the rest of the group may restart too, or lose its work"),
}


def with_risks(cluster: Cluster, launches: LaunchModel, moves: Iterable[Move]) -> Iterator[Move]:
    """The moves, each with the risks that it has once those before it are done."""
    moves = list(moves)
    if not moves:
        return
    pods = {pod.key: pod for pod in cluster.pods}
    budgets = _budgets_by_pod(cluster)
    positions = _Positions(cluster, _preferences(cluster))
    for move in moves:
        for new in move.launch:
            positions.node_labels[new.name] = _labels_of(launches, new)
        evicted = [pods[key] for key in move.evicted]
        risks = (*_restarts(evicted), *positions.move(move.pods), *_slow_drains(evicted, budgets))
        yield replace(move, risks=risks)


def _labels_of(launches: LaunchModel, new: Launch) -> dict[str, str]:
    template = NodeTemplate.of(launches, launches.manifests.nodepools[new.nodepool], new.labels)
    cell = launches.axes.cell(new.instance_type, new.zone, new.capacity_type)
    return (template.grid.labels_at(cell) if cell else {}) | template.labels


def _workload(pod: Pod) -> tuple[str, str]:
    """The kind and the "namespace/name" of what owns the pod."""
    if not pod.metadata.owner_references:
        return "Pod", pod.key
    owner = pod.metadata.owner_references[0]
    return owner.kind, f"{pod.metadata.namespace}/{owner.name}"


def _restarts(evicted: Iterable[Pod]) -> Iterator[Risk]:
    interrupted = Counter[tuple[str, ...]]()
    for pod in evicted:
        if objection := objection_to_restarting(pod):
            interrupted[*_workload(pod), *_RESTARTS[objection.harm]] += 1
    for (kind, name, risk, outcome), count in sorted(interrupted.items()):
        pods = "1 pod" if count == 1 else f"{count} pods"
        yield Risk(risk, name, f"{kind} {name} would restart {pods}, {outcome}")


def _budgets_by_pod(cluster: Cluster) -> dict[str, PodBudget]:
    """A pod under two budgets is never evicted, so one is enough."""
    budgets = {}
    for budget in cluster.budgets:
        if budget.spec.selector:
            scope = PodSelector(frozenset([budget.metadata.namespace]), budget.spec.selector.requirements)
            for pod in cluster.pods_in(scope):
                budgets[pod.key] = budget
    return budgets


def _slow_drains(evicted: Iterable[Pod], budgets: Mapping[str, PodBudget]) -> Iterator[Risk]:
    evictions = Counter[tuple[str, int]]()
    for pod in evicted:
        if (budget := budgets.get(pod.key)) and not pod.metadata.deletion_timestamp:
            evictions[f"{budget.metadata.namespace}/{budget.name}", budget.status.disruptions_allowed] += 1
    for (name, allowed), count in sorted(evictions.items()):
        # Under a budget that allows none, a plan evicts only the pods that it does not protect.
        if 0 < allowed < count:
            detail = (
                f"PodDisruptionBudget {name} allows {allowed} of these {count} evictions at a time, "
                "so the drain waits for replacements to be Ready"
            )
            yield Risk(SLOW_DRAIN, name, detail)


class _Rule(NamedTuple):
    """A wish to be apart from the selected pods."""

    topology_key: str
    selected: PodSelector
    max_skew: int | None  # None for an anti-affinity


@dataclass(eq=False)
class _Preference:
    """A rule, with the keys of the pods that it concerns."""

    rule: _Rule
    workload: tuple[str, str]
    selected: set[str]
    holders: set[str] = field(default_factory=set)
    by_domain: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def most_in_a_domain(self) -> int:
        return max((len(pods & self.selected) for pods in self.by_domain.values()), default=0)


def _preferences(cluster: Cluster) -> list[_Preference]:
    found: dict[_Rule, _Preference] = {}
    for pod in cluster.pods:
        for rule in _rules(pod):
            if rule not in found:
                selected = {each.key for each in cluster.pods_in(rule.selected)}
                found[rule] = _Preference(rule, _workload(pod), selected)
            found[rule].holders.add(pod.key)
    return list(found.values())


def _rules(pod: Pod) -> Iterator[_Rule]:
    namespace = pod.metadata.namespace
    for weighted in pod.spec.affinity.pod_anti_affinity.preferred:
        term = weighted.pod_affinity_term
        yield _Rule(canonical(term.topology_key), PodSelector.of(term, namespace, pod.labels), None)
    for spread in pod.spec.topology_spread_constraints:
        if spread.when_unsatisfiable == "ScheduleAnyway":
            counted = PodSelector.counted_by(spread, namespace, pod.labels)
            yield _Rule(canonical(spread.topology_key), counted, spread.max_skew)


class _Positions:
    """Where the pods that prefer to be apart are, as the moves are made."""

    def __init__(self, cluster: Cluster, preferences: Iterable[_Preference]) -> None:
        self.node_labels = {name: node.labels for name, node in cluster.nodes.items()}
        self._node_of = {pod.key: pod.node_name for pod in cluster.pods}
        self._concerning: dict[str, list[_Preference]] = defaultdict(list)
        for preference in preferences:
            for pod in preference.selected | preference.holders:
                self._concerning[pod].append(preference)
                if domain := self._domain(preference, self._node_of[pod]):
                    preference.by_domain[domain].add(pod)

    def move(self, destinations: Mapping[str, str]) -> list[Risk]:
        """Moves the pods. Returns a risk for each workload whose preference is then worse served."""
        moving: dict[_Preference, dict[str, str]] = defaultdict(dict)
        for pod, node in destinations.items():
            for preference in self._concerning.get(pod, ()):
                moving[preference][pod] = node
        risks: dict[str, Risk] = {}
        for preference, concerned in moving.items():
            if domain := self._crowded_by(preference, concerned):
                kind, name = preference.workload
                count = len(preference.by_domain[domain])
                detail = f"{kind} {name} prefers its pods apart, and {count} pods would share {domain}"
                risks.setdefault(name, Risk(REPLICAS_TOGETHER, name, detail))
        self._node_of.update(destinations)
        return [risks[name] for name in sorted(risks)]

    def _domain(self, preference: _Preference, node: str) -> str | None:
        key = preference.rule.topology_key
        return node if key == HOSTNAME else self.node_labels[node].get(key)

    def _crowded_by(self, preference: _Preference, destinations: Mapping[str, str]) -> str | None:
        """Moves the pods between the preference's domains. Returns a domain where it is worse served."""
        max_skew = preference.rule.max_skew
        # A spread accepts some pods together, so it is worse served only if its fullest domain grows.
        accepted = None if max_skew is None else max(max_skew, preference.most_in_a_domain())
        origins = {}
        reached = set()
        for pod, node in destinations.items():
            origins[pod] = self._domain(preference, self._node_of[pod])
            if origin := origins[pod]:
                preference.by_domain[origin].discard(pod)
            if domain := self._domain(preference, node):
                preference.by_domain[domain].add(pod)
                reached.add(domain)

        for domain in sorted(reached):
            holders = preference.by_domain[domain] & preference.holders
            selected = preference.by_domain[domain] & preference.selected
            if accepted is not None:
                crowded = len(selected) > accepted
            else:
                came_from = {origins.get(pod, domain) for pod in holders | selected}
                crowded = bool(holders and selected) and len(came_from) > 1
            if crowded:
                return domain
        return None
