"""The filter plugins that look at other pods: PodTopologySpread and InterPodAffinity.

The pods of a move may leave and return in any order. So these rules run once all have been placed, and each
asks whether there is any moment at which kube-scheduler would refuse the pod.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from zonal_ri.consolidation.checker import scheduler
from zonal_ri.consolidation.checker.fields import items
from zonal_ri.consolidation.checker.labels import HOSTNAME, Selector, about_nodes, expressions
from zonal_ri.consolidation.checker.nodes import DISRUPTED, Node, Taint
from zonal_ri.consolidation.checker.pods import AffinityTerm, Pod, SpreadConstraint
from zonal_ri.consolidation.checker.state import State

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


@dataclass(kw_only=True)
class Drain:
    """A move under way. The state already shows its end."""

    state: State
    old_nodes: list[Node]
    new_nodes: list[Node]
    sources: dict[Pod, Node]  # of the pods that move
    tallies: dict[SpreadConstraint, tuple[Counter[str], Counter[str]]] = field(default_factory=dict)

    def may_be_on(self, pod: Pod) -> list[Node]:
        node = self.state.node_of(pod)
        if pod in self.sources:
            return [self.sources[pod], node]
        return [node] if node.name in self.state.nodes or node in self.old_nodes else []

    def is_settled(self, pod: Pod) -> bool:
        """Whether it is on its node for the whole move. A new node's daemons may start late."""
        node = self.state.node_of(pod)
        lasting = node.name in self.state.nodes and node not in self.new_nodes
        return lasting and pod not in self.sources and not self.is_ending(pod)

    def is_ending(self, pod: Pod) -> bool:
        """A terminating pod that has been moved stands for its replacement."""
        return pod.terminating and self.state.node_of(pod) is self.state.origin(pod)

    def may_meet(self, pod: Pod, node: Node, key: str, others: Iterable[Pod]) -> Pod | None:
        """One of `others` that could be in the node's domain when the pod arrives."""
        for other in others:
            if other is not pod and any(_same_domain(node, place, key) for place in self.may_be_on(other)):
                return other
        return None


def pod_topology_spread(state: State, drain: Drain, pod: Pod, node: Node) -> str | None:
    for constraint in pod.spread_constraints:
        key = constraint.topology_key
        if key not in node.labels:
            return f"the node has no {key}"
        if constraint not in drain.tallies:
            drain.tallies[constraint] = _tally(drain, pod, constraint)
        at_least, at_most = drain.tallies[constraint]
        # `at_most` includes the pod itself, if the constraint selects it.
        needed_elsewhere = at_most[node.labels[key]] - constraint.max_skew
        if needed_elsewhere <= 0:
            continue
        if (
            len(list(islice(_lasting_domains(drain, pod, constraint), constraint.min_domains)))
            < constraint.min_domains
        ):
            return f"there could be fewer than {constraint.min_domains} domains of {key}"
        for domain in _possible_domains(drain, pod, constraint):
            if domain != node.labels[key] and at_least[domain] < needed_elsewhere:
                return f"its skew against {domain} could pass {constraint.max_skew}"
    return None


def inter_pod_affinity(state: State, drain: Drain, pod: Pod, node: Node) -> str | None:
    terms = pod.affinity_terms
    if not terms:
        return None
    keys = [term.topology_key for term in terms]
    if missing := set(keys) - node.labels.keys():
        return f"the node has no {min(missing)}"
    wanted = [other for other in state.selected_by(terms[0]) if all(term.selects(other) for term in terms)]
    anchors = [state.node_of(other) for other in wanted if drain.is_settled(other)]
    if all(any(_same_domain(node, anchor, key) for anchor in anchors) for key in keys):
        return None
    if pod not in wanted:
        return "no pod that it must be near is sure to be there"
    # The first of a group of pods that want each other may go anywhere, but only while there is no other.
    for other in wanted:
        near = all(_same_domain(node, place, key) for place in drain.may_be_on(other) for key in keys)
        if other is not pod and not near:
            return f"it must be near {other.key}, which could be elsewhere"
    for key in keys:
        tied = [other for other in wanted if _is_tied_to_a_domain(state, other, key)]
        if tied and pod not in tied:
            return f"it could return first, to a {key} where {tied[0].key} cannot follow"
    return None


def inter_pod_anti_affinity(state: State, drain: Drain, pod: Pod, node: Node) -> str | None:
    for term in pod.anti_affinity_terms:
        # Only for speed: a destination is never drained, so it has every pod that could be on it.
        on_hostname = term.topology_key == HOSTNAME
        selected = filter(term.selects, node.pods) if on_hostname else state.selected_by(term)
        if other := drain.may_meet(pod, node, term.topology_key, selected):
            return f"it may not share a {term.topology_key} with {other.key}"
    return None


def existing_pods_anti_affinity(state: State, drain: Drain, pod: Pod, node: Node) -> str | None:
    for term in state.terms_selecting(pod):
        if other := drain.may_meet(pod, node, term.topology_key, _avoiders(state, term, node)):
            return f"{other.key} may not share a {term.topology_key} with it"
    return None


def domain_is_known(state: State, drain: Drain, pod: Pod, node: Node) -> str | None:
    """Our own rule. A new node may gain a label that other nodes have, and we cannot tell with what value."""
    if node.manifest:
        return None
    for term in pod.anti_affinity_terms + [
        term for term in state.terms_selecting(pod) if state.avoiders[term]
    ]:
        if term.topology_key not in node.labels and term.topology_key in state.keys_at_first:
            return f"the node's {term.topology_key} is unknown"
    return None


RULES = (
    pod_topology_spread,
    inter_pod_affinity,
    inter_pod_anti_affinity,
    existing_pods_anti_affinity,
    domain_is_known,
)


def _same_domain(one: Node, other: Node, key: str) -> bool:
    return key in one.labels and one.labels[key] == other.labels.get(key)


def _is_tied_to_a_domain(state: State, pod: Pod, key: str) -> bool:
    """Whether its node selector names the key, or every term of its node affinity or a volume's does."""
    term_lists = [pod.node_selector_terms or []]
    for volume in state.volumes.of(pod):
        term_lists.append(items(volume.manifest, "spec", "nodeAffinity", "required", "nodeSelectorTerms"))

    def names_key(selector: Selector) -> bool:
        return any(each.key == key for each in about_nodes(selector))

    return names_key(pod.node_selector) or any(
        terms and all(names_key(expressions(term, "matchExpressions")) for term in terms)
        for terms in term_lists
    )


def _avoiders(state: State, term: AffinityTerm, node: Node) -> list[Pod]:
    if term.topology_key == HOSTNAME:
        return [other for other in node.pods if term in other.anti_affinity_terms]
    return state.avoiders[term]


def _tally(drain: Drain, pod: Pod, constraint: SpreadConstraint) -> tuple[Counter[str], Counter[str]]:
    """The fewest and the most pods that the constraint could count in each domain."""
    at_least = Counter[str]()
    at_most = Counter[str]()
    for other in drain.state.selected_by(constraint.counts):
        if drain.is_ending(other):
            continue
        places = [place for place in drain.may_be_on(other) if _is_counted(drain, pod, constraint, place)]
        for domain in {place.labels[constraint.topology_key] for place in places}:
            at_most[domain] += 1
            if drain.is_settled(other):
                at_least[domain] += 1
    return at_least, at_most


def _lasting_domains(drain: Drain, pod: Pod, constraint: SpreadConstraint) -> Iterator[str]:
    for domain, nodes in drain.state.domains(constraint.topology_key):
        if any(_is_counted(drain, pod, constraint, node) for node in nodes):
            yield domain


def _possible_domains(drain: Drain, pod: Pod, constraint: SpreadConstraint) -> Iterator[str]:
    """An old node is a domain until it is deleted, though it has been emptied."""
    for node in drain.old_nodes:
        if _is_counted(drain, pod, constraint, node):
            yield node.labels[constraint.topology_key]
    yield from _lasting_domains(drain, pod, constraint)


def _is_counted(drain: Drain, pod: Pod, constraint: SpreadConstraint, node: Node) -> bool:
    tainted_by_the_drain = constraint.honors_taints and node in drain.old_nodes
    if tainted_by_the_drain and not any(
        scheduler.tolerations_of(pod, taint) for taint in (DISRUPTED, _CORDON)
    ):
        return False
    # Remembered, because a large plan asks this of the same nodes for every replica.
    known = drain.state.counted_nodes
    question = (constraint.node_rules, node)
    if question not in known:
        known[question] = _passes_inclusion_policies(drain.state, pod, constraint, node)
    return known[question]


def _passes_inclusion_policies(state: State, pod: Pod, constraint: SpreadConstraint, node: Node) -> bool:
    if any(each.topology_key not in node.labels for each in pod.spread_constraints):
        return False
    if constraint.honors_affinity and scheduler.node_affinity(state, pod, node):
        return False
    return not (constraint.honors_taints and scheduler.taint_toleration(state, pod, node))
