"""Each mutation puts one mistake into the code that makes a plan, and the checker must refuse that plan.

A mutation replaces some text in one function. If you rewrite that text, rewrite the mutation too.
"""

import inspect
import json
import textwrap
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import count
from types import CodeType

import pytest

from harness.clusters import (
    REQUIRED,
    apart,
    container,
    csi_node,
    mounts,
    node,
    pod,
    pod_budget,
    pod_rule,
    spreading,
    volume,
)
from harness.objects import PRICES, TAINT, catalog, daemonset, need, nodepool, overlay, types
from harness.world import START, A, B
from tests.consolidation.evictions import sharing_a_volume
from tests.consolidation.scenes import (
    C5A,
    CLAIM,
    EFA,
    HANDS_OFF,
    M6A,
    default,
    mergeable,
    port,
    started,
)
from tests.reported import free_slots
from zonal_ri.capacity import ending
from zonal_ri.consolidation import Cluster, Settings, blockers, bounds, consolidate, eviction
from zonal_ri.consolidation.checker import UnsafePlanError, karpenter, policies, scheduler, topology
from zonal_ri.consolidation.checker import eviction as checked_evictions
from zonal_ri.consolidation.search import hosts, limits, pod_groups
from zonal_ri.consolidation.search.attachments import Attachments
from zonal_ri.consolidation.search.drain import Drain
from zonal_ri.consolidation.search.fleet import Fleet
from zonal_ri.consolidation.search.moves import MoveBuilder
from zonal_ri.consolidation.search.options import OptionFinder
from zonal_ri.consolidation.search.problem import build_problem
from zonal_ri.consolidation.search.ties import Inclusion, TieFinder
from zonal_ri.kube import budgets
from zonal_ri.kube.cluster import PodSelector
from zonal_ri.kube.labels import ARCH, AWS, HOSTNAME, NODEPOOL, ZONE
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.pod_spec import PodSpec, Selector, Toleration
from zonal_ri.kube.pods import Pod
from zonal_ri.kube.requirements import Requirement
from zonal_ri.kube.schema import Taint
from zonal_ri.kube.volumes import PersistentVolume, Storage
from zonal_ri.launches import daemons, template
from zonal_ri.scheduling import Catalog

TIME = "2026-01-01T00:00:00Z"
NOT_READY = {"conditions": [{"type": "Ready", "status": False}]}


@dataclass
class Mutation:
    function: object
    text: str
    mistake: str
    objects: list
    caught_by: str
    settings: dict = field(default_factory=dict)
    pools: list = field(default_factory=list)


def changed(objects, name, part, fields):
    return [
        each | {part: each[part] | fields} if each["metadata"]["name"] == name else each for each in objects
    ]


def spare_room(moving=None, resident=None, **destination):
    """Pod a fits on node D, which is not Karpenter's. Nothing cheaper than node A can be launched."""
    return [
        node("A", C5A),
        node("D", C5A, nodepool=None, **destination),
        pod("a", "A", **moving or {}),
        pod("d", "D", **{"app": "db"} | (resident or {})),
    ]


def tainted(toleration, effect="NoSchedule"):
    return spare_room(
        {"tolerations": [toleration]}, taints=[{"key": "team", "value": "ml", "effect": effect}]
    )


def requiring(*expressions, **labels):
    required = {"nodeSelectorTerms": [{"matchExpressions": list(expressions)}]}
    return spare_room({"affinity": {"nodeAffinity": {REQUIRED: required}}}, labels=labels)


def avoiding(**term):
    return spare_room({"affinity": {"podAntiAffinity": {REQUIRED: [{"topologyKey": HOSTNAME, **term}]}}})


def agent(**spec):
    return daemonset(containers=[container("0", "2500Mi")], **spec)


def budgeted(*given):
    return [*mergeable(), default(budgets=given)]


DB = {"matchLabels": {"app": "db"}}
SIDECAR = container("2", restartPolicy="Always")
HOST_NETWORK = {"hostNetwork": True, "containers": [container("1", ports=[{"containerPort": 80}])]}
ONLY_LIMITS = {"containers": [{"resources": {"limits": {"cpu": 3}}}]}
THREE_CPUS = {"cpu": "3"}
# Room for one of the two pods that are to move, each in a move of its own.
ROOM_FOR_ONE = [*spare_room({"cpu": "2"}), node("B", C5A), pod("b", "B", "2")]
TWO_APART = [*spare_room({"affinity": apart()}), node("B", C5A), pod("b", "B", affinity=apart())]
SHRINKING = {"status": {"containerStatuses": [{"name": "c", "allocatedResources": {"cpu": "3900m"}}]}}
UNREADY = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
TWO_VOLUMES = [*volume("v", {ZONE: A}), *volume("w", {ZONE: A})]
IN_TEAM_NAMESPACES = {
    "topologyKey": HOSTNAME,
    "labelSelector": DB,
    "namespaceSelector": {"matchLabels": {"team": "ml"}},
}
WEB = {"app": "web"}
SHUNS_WEB_BY_RACK = {"affinity": pod_rule("podAntiAffinity", "rack")}
NEAR_WEB = {"affinity": pod_rule("podAffinity", HOSTNAME)}
NEAR_WEB_BY_ZONE = {"affinity": pod_rule("podAffinity", ZONE)}
ON_ARM = node("A", C5A, nodepool="gravity")["metadata"]["labels"] | {ARCH: "arm64"}
STATIC_CI = [
    nodepool("ci", replicas=1),
    nodepool("zonal-ri-ci", replicas=1, metadata={"annotations": {"zonal-ri/original": "ci"}}),
]


def beside_a_replica(rule, *others):
    """Pod a could only join its replica on node D."""
    return [*spare_room(rule, WEB), *others]


def full_node(name, **options):
    return [node(name, C5A, nodepool=None, **options), pod(f"{name}-filler", name, "3900m", app="x")]


# fmt: off
SHARED_RULES = {
    "a toleration's key": Mutation(
        Toleration.matches, "self.key != taint.key", "False",
        tainted({"key": "other", "operator": "Exists"}), "taint_toleration"),
    "a toleration's value": Mutation(
        Toleration.matches, "self.value == taint.value", "True",
        tainted({"key": "team", "value": "web"}), "taint_toleration"),
    "a toleration's effect": Mutation(
        Toleration.matches, "self.effect != taint.effect", "False",
        tainted({"operator": "Exists", "effect": "NoExecute"}), "taint_toleration"),
    "tolerationSeconds": Mutation(
        Toleration.tolerates, "self.toleration_seconds is not None", "False",
        tainted({"operator": "Exists", "tolerationSeconds": 0}, "NoExecute"), "taint_eviction"),
    "NoExecute repels": Mutation(
        Taint.repels, '!= "PreferNoSchedule"', '== "NoSchedule"',
        tainted({"key": "other"}, "NoExecute"), "taint_toleration"),
    "In": Mutation(
        Requirement.admits, "value not in self.only", "False",
        requiring(need("tier", "In", 1), tier=2), "node_affinity"),
    "NotIn": Mutation(
        Requirement.admits, "value in self.never", "False",
        requiring(need("gpu", "NotIn", "true"), gpu=True), "node_affinity"),
    "Exists": Mutation(
        Requirement.admits, "return self.may_be_absent", "return True",
        requiring(need("tier", "Exists")), "node_affinity"),
    "DoesNotExist": Mutation(
        Requirement.of, "only=frozenset(), ", "",
        requiring(need("tier", "DoesNotExist"), tier=""), "node_affinity"),
    "Gt": Mutation(
        Requirement.of, "bound + 1", "bound", requiring(need("tier", "Gt", "2"), tier="2"), "node_affinity"),
    "Lt": Mutation(
        Requirement.of, "bound - 1", "bound", requiring(need("tier", "Lt", "2"), tier="2"), "node_affinity"),
    "an empty node term": Mutation(
        PodSpec.node_terms, "if term.match_expressions or term.match_fields", "", requiring(),
        "node_affinity"),
    "nodeSelector": Mutation(
        PodSpec.node_terms, "(self.node_selector)", "({})",
        spare_room({"nodeSelector": {"team": "ml"}}), "node_affinity"),
    "a NodePool's requirements": Mutation(
        NodePool.requirements, "self.spec.template.spec.requirements & ", "",
        [*mergeable(), default(need(f"{AWS}instance-category", "In", "c"))], "nodepool_requirements"),
    "a sidecar keeps running": Mutation(
        PodSpec.requests, "needed = sidecars", "needed = Counter()",
        spare_room({"cpu": "2", "initContainers": [SIDECAR]}), "node_resources_fit"),
    "a sidecar runs beside init containers": Mutation(
        PodSpec.requests, "|= sidecars + ", "|= ",
        spare_room({"initContainers": [SIDECAR, container("2")]}), "node_resources_fit"),
    "an init container's peak": Mutation(
        PodSpec.requests, "needed |= startup_peak", "pass",
        spare_room({"initContainers": [container("3900m")]}), "node_resources_fit"),
    "pod-level requests": Mutation(
        PodSpec.requests, "self.resources.requests", "{}",
        spare_room({"resources": {"requests": THREE_CPUS}}, THREE_CPUS), "node_resources_fit"),
    "overhead": Mutation(
        PodSpec.requests, "self.overhead", "{}",
        spare_room({"overhead": THREE_CPUS}, THREE_CPUS), "node_resources_fit"),
    "a limit stands for a request": Mutation(
        PodSpec.requests, "update(container.requests)", "update(container.resources.requests)",
        spare_room(ONLY_LIMITS, THREE_CPUS), "node_resources_fit"),
    "the pod count": Mutation(
        PodSpec.requests, "{PODS: ONE}", "{PODS: 1}",
        changed(spare_room(), "D", "status", {"allocatable": {"cpu": 4, "memory": "1Gi", "pods": 1}}),
        "node_resources_fit"),
    "a resize in progress": Mutation(
        Pod._requests, " | granted.get(container.name, Counter())", "",
        spare_room({}, SHRINKING), "node_resources_fit"),
    "a volume's node affinity": Mutation(
        Storage.node_terms, "term & reach", "term",
        [*spare_room(mounts("v"), zone=B), *volume("v", {ZONE: A})], "volume_binding"),
    "a volume's zone label": Mutation(
        PersistentVolume.node_terms, "(ZONE, REGION)", "()",
        [*spare_room(mounts("v"), zone=B), *volume("v", driver="other", labels={ZONE: A})], "volume_zone"),
    "hostPort": Mutation(
        PodSpec.host_ports, "if port.host_port:", "if False:", mergeable(port(80), port("80")), "node_ports"),
    "hostNetwork": Mutation(
        PodSpec.host_ports, "self.host_network", "False", spare_room(HOST_NETWORK, HOST_NETWORK),
        "node_ports"),
    "a pod selector": Mutation(
        Selector.requirements, "self.match_expressions &", "Requirements.from_labels({'no': 'pod'}) &",
        avoiding(labelSelector={"matchExpressions": [need("app", "Exists")]}), "inter_pod_anti_affinity"),
    "a term's namespaces": Mutation(
        PodSelector.of, "term.namespaces or [namespace]", "[namespace]",
        changed(avoiding(labelSelector=DB, namespaces=["data"]), "d", "metadata", {"namespace": "data"}),
        "inter_pod_anti_affinity"),
    "a terminating StatefulSet pod": Mutation(
        Pod.reschedulable, 'bool(self.owner("StatefulSet"))', "False",
        changed(spare_room({"owner": "StatefulSet"}), "a", "metadata", {"deletionTimestamp": TIME}),
        "no node to go to"),
    "a static pod": Mutation(
        Pod.reschedulable, ' or self.owner("Node")', "",
        spare_room({"owner": "Node"}), "would not be rescheduled"),
    "the Ready condition": Mutation(
        Node.ready, 'condition.status == "True"', "True",
        changed(spare_room(), "D", "status", NOT_READY), "destination_in_service"),
    "an uninitialized node": Mutation(
        Node.ready, '"karpenter.sh/registered" in self.labels', "False",
        mergeable(node_b={"labels": {"karpenter.sh/registered": "true"}}), "node_disruptable"),
    "a node being deleted": Mutation(
        Node.leaving, "self.metadata.deletion_timestamp is not None", "False",
        changed(spare_room(), "D", "metadata", {"deletionTimestamp": TIME}), "destination_in_service"),
    "a percentage budget": Mutation(
        budgets._node_limit, "/ 100", "/ 10", budgeted({"nodes": "10%"}), "disruption_budgets"),
    "the tightest budget": Mutation(
        budgets.allowance, "min(limits)", "max(limits)",
        budgeted({"nodes": 1}, {"nodes": 9}), "disruption_budgets"),
    "a budget's schedule": Mutation(
        budgets._is_active, "now - duration", "now",
        budgeted({"nodes": "0", "schedule": "@daily", "duration": "24h"}), "disruption_budgets"),
    "a DaemonSet's share": Mutation(
        template.NodeTemplate.room, " - daemons.overhead(resources)", " + 0 * daemons.overhead(resources)",
        [*mergeable(), agent()], "node_resources_fit"),
    "a DaemonSet's running pods": Mutation(
        daemons._requesting, "if not excess:", "if True:",
        [*mergeable(), daemonset(), pod("d", "X", "0", "2500Mi", app="agent", owner="DaemonSet")],
        "node_resources_fit"),
    "a label gained after launch": Mutation(
        template.NodeTemplate.daemons, "(terms, later_labels)", "(terms, self.labels)",
        [*mergeable(node_b={"labels": {"gpu": "true"}}), agent(nodeSelector={"gpu": "true"})],
        "node_resources_fit"),
    "a NodePool being deleted": Mutation(
        template.why_no_launches, "nodepool.metadata.deletion_timestamp", "False",
        [*mergeable(), default(metadata={"deletionTimestamp": TIME})], "nodepool_provisions"),
}

BLOCKERS = {
    "a node's annotation": Mutation(
        blockers._node_blocker, '== "true"', '== "yes"',
        mergeable(node_b={"annotations": HANDS_OFF}), "node_disruptable"),
    "a cordoned node stays": Mutation(
        blockers._node_blocker, "node.spec.unschedulable", "False",
        mergeable(node_b={"unschedulable": True}), "node_in_service"),
    "a Capacity Reservation": Mutation(
        blockers._node_blocker, "cluster.in_reservation(node)", "False",
        mergeable(node_b={"capacity_type": "reserved"}), "capacity_reservation"),
    "WhenEmpty": Mutation(
        blockers._node_blocker, "any(pod.reschedulable", "not any(pod.reschedulable",
        [*mergeable(), default(policy={"consolidationPolicy": "WhenEmpty"})], "nodepool_consolidates"),
    "a timed annotation": Mutation(
        eviction._do_not_disrupt, "< protected_for", "> protected_for", mergeable(b=started(1)),
        "pods_disruptable"),
    "a closed PodDisruptionBudget": Mutation(
        blockers._blocked_by_budgets, "< 1", "< 0", [*mergeable(), pod_budget("p", 0)],
        "pod_disruption_budgets"),
    "two PodDisruptionBudgets": Mutation(
        blockers._blocked_by_budgets, "> 1", "> 2",
        [*mergeable(), pod_budget("p", 1), pod_budget("q", 1)], "pod_disruption_budgets"),
    "a ready pod under AlwaysAllow": Mutation(
        blockers._exempt_as_unhealthy, " and pod.unready", "",
        [*mergeable(), pod_budget("p", 0, unhealthyPodEvictionPolicy="AlwaysAllow")],
        "pod_disruption_budgets"),
    "an unready pod without AlwaysAllow": Mutation(
        blockers._exempt_as_unhealthy, '== "AlwaysAllow"', "",
        [*mergeable(UNREADY, UNREADY), pod_budget("p", 0)], "pod_disruption_budgets"),
    "a daemon that Karpenter evicts": Mutation(
        blockers._needs_eviction, " and pod.spec.tolerates((DISRUPTED,))", "",
        [*mergeable(), pod("d", "A", app="d", owner="DaemonSet"), pod_budget("p", 0, "d")],
        "pod_disruption_budgets"),
    "a pod with no owner": Mutation(
        eviction._why_not_recreated, "any(map(_recreates, owners))", "True",
        mergeable(b={"owner": None}), "pods_are_recreated"),
    "an owner that is no controller": Mutation(
        eviction._recreates, "owner.controller and ", "",
        changed(mergeable(), "b", "metadata", {"ownerReferences": [{"kind": "Widget", "name": "w"}]}),
        "pods_are_recreated"),
    "a pod that is not safe to evict": Mutation(
        eviction.objection_to_evicting, "in _ASKING_TO_STAY", "in ()",
        mergeable(b={"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}),
        "pods_do_not_ask_to_stay"),
    "affinity to namespaces by label": Mutation(
        blockers._unmodelled_constraint, "spec.affinity.pod_affinity.required", "()",
        spare_room({"affinity": {"podAffinity": {REQUIRED: [IN_TEAM_NAMESPACES]}}}),
        "constraints_are_modelled"),
    "work that would be lost unattended": Mutation(
        eviction.Objection.bars, "unattended or ", "", mergeable(b={"restartPolicy": "Never"}),
        "no_work_is_lost_unattended", {"unattended": True}),
    "a group that would restart unattended": Mutation(
        eviction.objection_to_restarting, "_sign_of_a_group(pod)", "None",
        mergeable(b={"owner": "RayCluster"}),
        "no_work_is_lost_unattended", {"unattended": True}),
    "a volume that only one node can mount": Mutation(
        blockers._sharing_a_volume, "> 1", "> 2", sharing_a_volume("ReadWriteOnce"), "volumes_can_follow"),
    "consolidateAfter": Mutation(
        blockers.busy_until, "< wait", "> wait",
        [*mergeable(b={"status": started(1)["status"]}), default(policy={"consolidateAfter": "1h"})],
        "consolidate_after"),
    "EFA": Mutation(
        bounds._sharing_a_fabric, "> 1", "> 2",
        changed([*spare_room({"more": EFA}, zone=B), *full_node("E"), pod("e", "E", "0", more=EFA)],
                "D", "status", {"allocatable": {"cpu": 4, "memory": "1Gi", "pods": 9} | EFA}),
        "efa_stays_in_zone"),
    "a shunned original": Mutation(
        bounds.Bounds.admit, "self.shunned", "()",
        [*requiring(need(NODEPOOL, "NotIn", "ci"), **{NODEPOOL: "zonal-ri-ci"}), default(), *STATIC_CI],
        "original_is_not_shunned"),
    "another architecture": Mutation(
        bounds.BoundsFinder._find_later, "< rank", "> rank",
        [*changed(mergeable(), "A", "metadata", {"labels": ON_ARM}), nodepool("gravity", types(C5A)),
        default()],
        "architecture_is_proven"),
    "an RI that is about to end": Mutation(
        ending.ends_soon, "< NOTICE_FOR_MOVES", "> NOTICE_FOR_MOVES", mergeable(), "ri_outlasts_the_hour",
        pools=[replace(free_slots(M6A), next_expiry=START + timedelta(minutes=20))]),
    "an overlay's markup": Mutation(
        Fleet._loses_by_markups, "bool(launch)", "False",
        [*mergeable(), overlay("deal", types(C5A), priceAdjustment="-50%")], "saves_with_markups"),
    "a volume's zone": Mutation(
        pod_groups._needs_of, "_has_zonal_volume(cluster, pod)", "False",
        spare_room({"volumes": CLAIM}, zone=B), "pod_stays_in_zone"),
    "another pod's zone affinity": Mutation(
        bounds._wanted_in_their_zone, "== ZONE", "!= ZONE",
        spare_room({}, {"affinity": pod_rule("podAffinity", ZONE)}, zone=B), "pod_stays_in_zone"),
}

SEARCH = {
    "a cordoned destination": Mutation(
        hosts._compatible_by_node, " or node.spec.unschedulable", "",
        spare_room(unschedulable=True), "node_unschedulable"),
    "a node's taints": Mutation(
        hosts._is_compatible, "node.taints", "()", spare_room(taints=[TAINT]), "taint_toleration"),
    "the pods already there": Mutation(
        hosts._free_room, "free.subtract(pod.holds)", "pass",
        spare_room(THREE_CPUS, THREE_CPUS), "node_resources_fit"),
    "conflicts with the pods already there": Mutation(
        hosts.build_hosts, "conflicting_with(present)", "conflicting_with(())",
        spare_room({}, {"affinity": apart()}), "existing_pods_anti_affinity"),
    "room that an earlier move took": Mutation(
        Fleet._place, "count * groups.requests[group]", "0",
        ROOM_FOR_ONE, "node_resources_fit", {"max_nodes": 1}),
    "conflicts with an earlier move": Mutation(
        Fleet._place, "groups.conflicts[group]", "[]", TWO_APART, "inter_pod_anti_affinity",
        {"max_nodes": 1}),
    "the volumes already attached": Mutation(
        hosts._free_room, "attachments.used_by(cluster.pods_on[node.name])", "{}",
        [*spare_room(mounts("v"), mounts("w")), *TWO_VOLUMES, csi_node("D", 1)], "node_volume_limits"),
    "a new node's attach limit": Mutation(
        Attachments._expected, "min(shown.values(), default=_NO_LIMIT)", "_NO_LIMIT",
        [*mergeable(mounts("v"), mounts("w")), *TWO_VOLUMES, csi_node("A", 1)], "node_volume_limits"),
    "Spot": Mutation(
        pod_groups._needs_of, "allow_spot or", "True or", spare_room(capacity_type="spot"), "allow_spot"),
    "a NodePool's limit": Mutation(
        limits.build_limits, "ceilings - ", "ceilings + ",
        [*mergeable(), default(limits={"memory": "20Gi"})], "nodepool_limits"),
    "a budget's reason": Mutation(
        MoveBuilder._move, "UNDERUTILIZED if evictions else EMPTY", "EMPTY",
        budgeted({"nodes": "0", "reasons": ["Underutilized"]}), "disruption_budgets"),
    "the largest node": Mutation(
        OptionFinder._small_enough, "not most or", "True or", mergeable(), "max_vcpus", {"max_vcpus": 2}),
    "the most nodes": Mutation(
        build_problem, "settings=settings,\n        candidates", "settings=Settings(),\n        candidates",
        mergeable(), "max_nodes", {"max_nodes": 1}),
    "the least saving": Mutation(
        Fleet.worthwhile, "self._least_saving", "1", mergeable(), "min_saving", {"min_saving": 0.14}),
    "a reused node's type": Mutation(
        MoveBuilder._name_launch, "if node in self._reused else None", "if False else self._names[0]",
        mergeable(), "reused_node_is_alike"),
    "what a launch costs": Mutation(
        MoveBuilder._tally_after, "[self._launched_as[node] for node in new]", "[]", mergeable(),
        "saving_is_true"),
}

TOPOLOGY = {
    "a drained node is a domain": Mutation(
        Drain._headroom_of, "self.staying | self.draining", "self.staying",
        spare_room(spreading(ZONE), WEB, zone=B), "pod_topology_spread"),
    "maxSkew": Mutation(
        TieFinder._spread, "constraint.max_skew", "constraint.max_skew + 1",
        beside_a_replica(spreading(ZONE), *full_node("E", zone=B)), "pod_topology_spread"),
    "minDomains": Mutation(
        TieFinder._spread, "constraint.min_domains", "1",
        beside_a_replica(spreading(ZONE, minDomains=2)), "pod_topology_spread"),
    "nodeAffinityPolicy": Mutation(
        TieFinder._spread, 'constraint.node_affinity_policy == "Honor"', "True",
        beside_a_replica(
            spreading(ZONE, nodeAffinityPolicy="Ignore") | {"nodeSelector": {ZONE: A}},
            *full_node("E", zone=B)),
        "pod_topology_spread"),
    "nodeTaintsPolicy": Mutation(
        TieFinder._spread, 'constraint.node_taints_policy == "Honor"', "True",
        beside_a_replica(spreading(ZONE), *full_node("E", zone=B, taints=[TAINT])), "pod_topology_spread"),
    "a pod that tolerates the drain": Mutation(
        Inclusion.includes_draining, "self._overlooks(DISRUPTED) or self._overlooks(CORDONED)", "False",
        beside_a_replica(
            spreading(HOSTNAME, nodeTaintsPolicy="Honor") | {"tolerations": [{"operator": "Exists"}]}),
        "pod_topology_spread"),
    "matchLabelKeys": Mutation(
        PodSelector.counted_by, '"In"', '"NotIn"',
        beside_a_replica(spreading(HOSTNAME, labelSelector={}, matchLabelKeys=["app"])),
        "pod_topology_spread"),
    "a spread's pods from an earlier move": Mutation(
        Fleet._place, "self._arrived[pods][node] += count", "pass",
        [*beside_a_replica(spreading(HOSTNAME, maxSkew=2)), node("B", C5A),
         pod("b", "B", **spreading(HOSTNAME, maxSkew=2))],
        "pod_topology_spread", {"max_nodes": 1}),
    "a spread's pods in the same move": Mutation(
        Drain._keeps_spread, "_visitors(moving, domains, domain)", "1",
        mergeable(*[spreading(ZONE)] * 2, {"zone": B}), "pod_topology_spread"),
    "pods that want each other, and leave together": Mutation(
        Drain._keeps_near, "[other.source, other.destination]", "[other.destination]",
        mergeable(NEAR_WEB, NEAR_WEB), "inter_pod_affinity"),
    "a pod that could lead the others away from a volume": Mutation(
        TieFinder._own_rules, "len(reaches) == 1", "True",
        [*mergeable(NEAR_WEB_BY_ZONE | mounts("v"), NEAR_WEB_BY_ZONE), *volume("v", {ZONE: A})],
        "inter_pod_affinity"),
    "affinity to a pod that leaves too": Mutation(
        Drain._settled, "self.staying &", "(self.staying | self.draining) &",
        mergeable({"app": "cache", "affinity": pod_rule("podAffinity", ZONE)}), "inter_pod_affinity"),
    "anti-affinity between pods that leave together": Mutation(
        Drain._keeps_apart, "_others(moving, route)", "[]",
        mergeable({"affinity": pod_rule("podAntiAffinity", ZONE)}, {}, {"zone": B}),
        "inter_pod_anti_affinity"),
    "another pod's anti-affinity": Mutation(
        TieFinder._add_anti_affinity, "self._cluster.pods_in(selector)", "()",
        spare_room({}, SHUNS_WEB_BY_RACK, labels={"rack": "1"}), "existing_pods_anti_affinity"),
    "a label that a new node may gain": Mutation(
        Drain._clear_of, " & ~self.topology.may_gain(avoidance.key)[self.hosts]", "",
        mergeable(SHUNS_WEB_BY_RACK, {}, {"labels": {"rack": "1"}}), "domain_is_known"),
}
# fmt: on

MUTATIONS = SHARED_RULES | BLOCKERS | SEARCH | TOPOLOGY


def mutate(monkeypatch, mutation):
    """Swaps the function's code in place, so that the mistake reaches every module that imported it."""
    function = mutation.function
    for wrapper in ("fget", "func", "__func__"):  # a property, a cached property, a class method
        function = getattr(function, wrapper, function)
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(mutation.text) == 1, f"{function.__qualname__} has changed: rewrite this mutation"
    module = compile(source.replace(mutation.text, mutation.mistake), "<mutation>", "exec")
    (code,) = (constant for constant in module.co_consts if isinstance(constant, CodeType))
    monkeypatch.setattr(function, "__code__", code)


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalog")
    for number, document in enumerate(catalog({name: PRICES[name] for name in (C5A, M6A)}, [(C5A, A, 0.1)])):
        (folder / f"{number}.json").write_text(json.dumps(document))
    return Catalog.from_files(folder)


@pytest.mark.parametrize("name", MUTATIONS)
def test_the_checker_catches_a_mistake_about(prices, monkeypatch, name):
    mutation = MUTATIONS[name]
    objects = mutation.objects
    if not any(each["kind"] == "NodePool" for each in objects):
        objects = [*objects, default()]

    def plan():
        settings = Settings(**mutation.settings)
        consolidate(
            Cluster.parse(objects),
            prices,
            mutation.pools,
            settings,
            now=START,
            stopwatch=count(0, 0.05).__next__,
        )

    plan()
    mutate(monkeypatch, mutation)
    with pytest.raises(UnsafePlanError, match=rf"\b{mutation.caught_by}\b"):
        plan()


def test_every_rule_catches_some_mutation():
    rules = {
        *scheduler.FILTERS,
        *topology.RULES,
        *karpenter.REMOVAL_RULES,
        *karpenter.PLANNING_RULES,
        *karpenter.LAUNCH_RULES,
        *karpenter.MOVE_RULES,
        *checked_evictions.REMOVAL_RULES,
        *policies.REMOVAL_RULES,
        *policies.LAUNCH_RULES,
        *policies.PLACEMENT_RULES,
        *policies.MOVE_RULES,
    }
    assert {rule.__name__ for rule in rules} - {
        mutation.caught_by for mutation in MUTATIONS.values()
    } == set()
