"""What a pod asks of a node, and the hard rules between pods."""

import marshal
from collections import Counter
from datetime import datetime
from functools import cache

from zonal_ri.accounting.times import parse_duration
from zonal_ri.kube.labels import DO_NOT_DISRUPT, HOSTNAME
from zonal_ri.kube.pod_spec import PodSpec, Selector
from zonal_ri.kube.schema import Taint

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
DISRUPTED = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}


def frozen(value):
    """Part of a manifest, as a key for a cache. It is several times as fast as JSON."""
    return marshal.dumps(value, 2)


@cache
def _selects(selector, labels):
    return Selector.model_validate(marshal.loads(selector)).requirements.matches(dict(labels))


def selects(selector, labels):
    """A null selector matches nothing, and an empty one everything."""
    return selector is not None and _selects(frozen(selector), tuple(labels.items()))


def taints_of(listed):
    return tuple(_taint(taint["key"], taint.get("value", ""), taint["effect"]) for taint in listed or ())


@cache
def _taint(key, value, effect):
    return Taint(key=key, value=value, effect=effect)


class Shape:
    """A pod's spec. Replicas share one, so it is parsed once."""

    def __init__(self, spec):
        self.spec = PodSpec.model_validate(spec)
        self.requests = self.spec.requests()
        self.ports = self.spec.host_ports()
        self.selective = any(self.spec.node_terms) or not self.spec.node_terms
        self.tolerates = cache(self.spec.tolerates)
        affinity = spec.get("affinity") or {}
        self.near = (affinity.get("podAffinity") or {}).get(REQUIRED, [])
        self.apart = (affinity.get("podAntiAffinity") or {}).get(REQUIRED, [])
        spreads = spec.get("topologySpreadConstraints") or []
        self.spreads = [rule for rule in spreads if rule.get("whenUnsatisfiable") != "ScheduleAnyway"]
        self.topology_keys = {rule["topologyKey"] for rule in self.near + self.apart + self.spreads}

    def accepts(self, labels, taints):
        return self.tolerates(taints) and (not self.selective or self.spec.selects(labels))


@cache
def _shape(spec):
    return Shape(marshal.loads(spec))


def shape_of(spec):
    return _shape(frozen(spec | {"nodeName": ""}))


class Pod:
    def __init__(self, manifest):
        metadata = manifest["metadata"]
        status = manifest.get("status") or {}
        owner = (metadata.get("ownerReferences") or [{}])[0]
        self.manifest = manifest
        self.name = metadata["name"]
        self.namespace = metadata.get("namespace", "default")
        self.uid = metadata["uid"]
        self.labels = metadata.get("labels") or {}
        self.annotations = metadata.get("annotations") or {}
        self.owner_kind = owner.get("kind")
        self.owner = owner.get("name")
        self.node = manifest["spec"].get("nodeName")
        self.shape = shape_of(manifest["spec"])
        self.ended = status.get("phase") in ("Succeeded", "Failed")
        self.terminating = "deletionTimestamp" in metadata
        self.tied_to_node = self.owner_kind in ("DaemonSet", "Node")
        self.reschedulable = not (self.tied_to_node or self.terminating)
        reasons = [condition.get("reason") for condition in status.get("conditions", [])]
        self.unschedulable = not self.node and "Unschedulable" in reasons
        self.started = datetime.fromisoformat(status["startTime"]) if "startTime" in status else None
        self._under = {}  # by a PodDisruptionBudget's uid: its selector, and whether that covers this pod

    def do_not_disrupt(self, now):
        """The annotation is `true`, or a duration from the pod's start."""
        value = self.annotations.get(DO_NOT_DISRUPT)
        if value is None or value == "true":
            return value == "true"
        duration = parse_duration(value)
        return duration is not None and (self.started is None or now < self.started + duration)

    def budgets(self, pod_budgets):
        return [budget for budget in pod_budgets if self.is_under(budget)]

    def is_under(self, budget):
        metadata = budget["metadata"]
        selector = budget["spec"].get("selector")
        known = self._under.get(metadata["uid"])
        if known is None or known[0] != selector:
            covered = metadata["namespace"] == self.namespace and selects(selector, self.labels)
            known = self._under[metadata["uid"]] = (selector, covered)
        return known[1]

    def protected(self, pod_budgets, now):
        """Whether an annotation or a PodDisruptionBudget forbids evicting it now."""
        budgets = self.budgets(pod_budgets)
        if len(budgets) > 1 or (budgets and not budgets[0].get("status", {}).get("disruptionsAllowed")):
            return True
        return self.do_not_disrupt(now)


class Host:
    """A node, or a node to be, with the pods that have been put on it."""

    def __init__(self, name, labels, taints, free, pods=()):
        self.name = name
        self.labels = labels
        self.taints = taints
        self.free = dict(free)
        self.pods = list(pods)

    def has_room(self, shape):
        for resource, amount in shape.requests.items():
            if self.free.get(resource, 0) < amount:
                return False
        return self.ports_are_free(shape)

    def ports_are_free(self, shape):
        return not (shape.ports and any(shape.ports & pod.shape.ports for pod in self.pods))

    def add(self, pod):
        self.pods.append(pod)
        for resource, amount in pod.shape.requests.items():
            self.free[resource] = self.free.get(resource, 0) - amount


class Topology:
    """Required affinity, anti-affinity and spread, among the pods on `hosts` as they are when asked."""

    def __init__(self, hosts, arriving, empty_domains=None):
        self._hosts = hosts
        self._empty_domains = empty_domains or {}  # by key: where a node could be launched
        repelling = any(pod.shape.apart for host in hosts for pod in host.pods)
        self._has_rules = repelling or any(pod.shape.topology_keys for pod in arriving)

    def allows(self, pod, labels):
        if not self._has_rules:
            return True
        shape = pod.shape
        return (
            not any(self._counts(pod, term)[labels.get(term["topologyKey"])] for term in shape.apart)
            and not self._repelled(pod, labels)
            and all(self._is_near(pod, term, labels) for term in shape.near)
            and all(self._is_spread(pod, rule, labels) for rule in shape.spreads)
        )

    def _counts(self, pod, term, *, only_where_it_may_run=False):
        counts = Counter()
        for host in self._hosts:
            domain = host.labels.get(term["topologyKey"])
            if domain is None or (only_where_it_may_run and not pod.shape.spec.selects(host.labels)):
                continue
            counts[domain] += sum(_is_about(term, pod, other) for other in host.pods if not other.terminating)
        return counts

    def _repelled(self, pod, labels):
        for host in self._hosts:
            for other in host.pods:
                for term in other.shape.apart:
                    key = term["topologyKey"]
                    if key in labels and host.labels.get(key) == labels[key] and _is_about(term, other, pod):
                        return True
        return False

    def _is_near(self, pod, term, labels):
        counts = self._counts(pod, term)
        first_of_its_kind = not counts.total() and _is_about(term, pod, pod)
        return first_of_its_kind or counts[labels.get(term["topologyKey"])] > 0

    def _is_spread(self, pod, rule, labels):
        key = rule["topologyKey"]
        if key not in labels:
            return False
        counts = self._counts(pod, rule, only_where_it_may_run=True)
        domains = {*counts, labels[key]}
        for domain in self._empty_domains.get(key, ()):
            if key == HOSTNAME or any(term.admits(key, domain) for term in pod.shape.spec.node_terms):
                domains.add(domain)
        fewest = min(counts[domain] for domain in domains) if len(domains) >= rule.get("minDomains", 1) else 0
        return counts[labels[key]] + _is_about(rule, pod, pod) - fewest <= rule.get("maxSkew", 1)


def _is_about(term, owner, other):
    in_scope = "namespaceSelector" in term or other.namespace in (term.get("namespaces") or [owner.namespace])
    return in_scope and selects(term.get("labelSelector"), other.labels)
