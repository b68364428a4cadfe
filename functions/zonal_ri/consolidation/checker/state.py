"""The cluster at one point of a plan, and the questions that rules ask of it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from zonal_ri.consolidation.checker.fields import Raw, find, name_of, namespace_of, text
from zonal_ri.consolidation.checker.labels import SelectorIndex, label_selector
from zonal_ri.consolidation.checker.nodes import Node
from zonal_ri.consolidation.checker.pods import AffinityTerm, Pod
from zonal_ri.consolidation.checker.volumes import Volumes
from zonal_ri.consolidation.plan import Settings
from zonal_ri.pricing.instances import BilledAs


@dataclass
class NodePoolTotals:
    """Kept as nodes come and go, since summing a large NodePool again for each move takes minutes."""

    in_use: Counter[str] = field(default_factory=Counter)  # what counts against its limits
    initialized: int = 0  # nodes, of which a percentage budget is taken
    disrupting: int = 0  # those of them that already use the budget up

    def count(self, node: Node, times: int) -> None:
        if not node.marked_for_deletion:
            for resource, amount in node.counted_against_limits.items():
                self.in_use[resource] += times * amount
        if node.initialized:
            self.initialized += times
            if node.marked_for_deletion or not node.ready:
                self.disrupting += times


class State:
    def __init__(
        self,
        *,
        documents: Mapping[str, Sequence[Raw]],
        billed_as: Mapping[str, BilledAs],
        instances_in_reservations: Collection[str],
        ri_ends: Mapping[BilledAs, datetime | None],
        settings: Settings,
        now: datetime,
        preferences_bind: bool = False,
    ) -> None:
        """`documents` is by kind, and `billed_as` by node name. `ri_ends` has each RI pool's first end."""
        self.ri_ends = ri_ends
        self.node_claims = {text(claim, "status", "nodeName"): claim for claim in documents["NodeClaim"]}
        self.settings = settings
        self.now = now
        self.instances_in_reservations = instances_in_reservations
        self.nodepools = {name_of(manifest): manifest for manifest in documents["NodePool"]}
        self.nodes: dict[str, Node] = {}
        self.totals: dict[str, NodePoolTotals] = defaultdict(NodePoolTotals)
        self.avoiders: dict[AffinityTerm, list[Pod]] = defaultdict(list)  # who has each anti-affinity term
        self.attracting: set[AffinityTerm] = set()  # the affinity terms
        self.counted_nodes: dict[tuple[str, Node], bool] = {}  # kept for topology.py
        self._nodes_by_label: dict[str, dict[str, dict[str, Node]]] = defaultdict(lambda: defaultdict(dict))
        self._pods_by_label: dict[tuple[str, str], list[Pod]] = defaultdict(list)
        self._selected: dict[tuple[AffinityTerm, int], list[Pod]] = {}
        self._node_of: dict[Pod, Node] = {}
        self._origins: dict[Pod, Node] = {}
        self._terms: set[AffinityTerm] = set()
        self._term_index = SelectorIndex[AffinityTerm]()
        self._budgets: dict[str, SelectorIndex[Raw]] = defaultdict(SelectorIndex)

        for manifest in _once_each(documents["Node"]):
            self.add(Node.existing(manifest, billed_as[name_of(manifest)]))
        self.keys_at_first = set(self._nodes_by_label)  # of the nodes' labels
        self.volumes = Volumes(documents, self.nodes)
        for manifest in _once_each(documents["Pod"]):
            pod = Pod(manifest, preferences_bind)
            node = self.nodes.get(text(pod.spec, "nodeName"))
            if node is not None and not pod.terminal:
                self.bind(pod, node)
        for manifest in _once_each(documents["PodDisruptionBudget"]):
            selector = label_selector(find(manifest, "spec", "selector"))
            if selector is not None:
                self._budgets[namespace_of(manifest)].add(selector, manifest)

    def add(self, node: Node) -> None:
        self.nodes[node.name] = node
        self.totals[node.nodepool].count(node, +1)
        for key, value in node.labels.items():
            self._nodes_by_label[key][value][node.name] = node

    def remove(self, node: Node) -> None:
        del self.nodes[node.name]
        self.totals[node.nodepool].count(node, -1)
        for key, value in node.labels.items():
            del self._nodes_by_label[key][value][node.name]

    def bind(self, pod: Pod, node: Node) -> None:
        node.pods.append(pod)
        node.requested.update(pod.requests if pod in self._origins else pod.held)
        self._node_of[pod] = node
        if pod not in self._origins:
            self._origins[pod] = node
            self._index(pod)

    def _index(self, pod: Pod) -> None:
        for label in pod.labels.items():
            self._pods_by_label[label].append(pod)
        self.attracting.update(pod.affinity_terms)
        for term in pod.anti_affinity_terms:
            self.avoiders[term].append(pod)
        for term in pod.affinity_terms + pod.anti_affinity_terms:
            if term.selector is not None and term not in self._terms:
                self._terms.add(term)
                self._term_index.add(term.selector, term)

    def origin(self, pod: Pod) -> Node:
        """The node that it was on before the plan."""
        return self._origins[pod]

    def pods_at_first(self) -> Iterator[tuple[Pod, Node]]:
        yield from self._origins.items()

    def pods(self) -> Iterator[Pod]:
        for node in self.nodes.values():
            yield from node.pods

    def node_of(self, pod: Pod) -> Node:
        """The last that it was bound to, which may have been removed since."""
        return self._node_of[pod]

    def domains(self, topology_key: str) -> Iterator[tuple[str, Iterable[Node]]]:
        for value, nodes in self._nodes_by_label[topology_key].items():
            yield value, nodes.values()

    def selected_by(self, term: AffinityTerm) -> list[Pod]:
        """Of all the pods that there have been. Remembered until a new pod appears."""
        if term.selector is None:
            return []
        candidates: Collection[Pod] = self._origins
        for key, operator, values in term.selector:
            if operator == "In" and len(values) == 1:
                candidates = min(candidates, self._pods_by_label[key, values[0]], key=len)
        # Pods are only ever added, so the same number of candidates means the same candidates.
        question = (term, len(candidates))
        if question not in self._selected:
            self._selected[question] = list(filter(term.selects, candidates))
        return self._selected[question]

    def terms_selecting(self, pod: Pod) -> list[AffinityTerm]:
        """Of the affinity and anti-affinity terms that any pod has had."""
        return [term for term in self._term_index.matching(pod.labels) if term.selects(pod)]

    def budgets_covering(self, pod: Pod) -> list[Raw]:
        return list(self._budgets[pod.namespace].matching(pod.labels))


def _once_each(manifests: Iterable[Raw]) -> list[Raw]:
    """In order of name. Two files may hold the same object."""
    by_key = {f"{namespace_of(manifest)}/{name_of(manifest)}": manifest for manifest in manifests}
    return [by_key[key] for key in sorted(by_key)]
