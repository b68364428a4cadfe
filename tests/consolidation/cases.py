"""The clusters of ../shared/cases, read in place, and the changes that make their near neighbours."""

from copy import deepcopy
from functools import cache
from itertools import count

import pytest
import yaml

from harness.clusters import csi_node, pod_rule
from harness.world import DATA, START, A
from zonal_ri.consolidation import Cluster, consolidate
from zonal_ri.kube.labels import HOSTNAME, ZONE
from zonal_ri.scheduling import Catalog

CASES = DATA.parent / "cases"


@cache
def _catalog():
    return Catalog.from_files(DATA / "catalog")


@cache
def _read(name):
    return list(yaml.safe_load_all((CASES / name / "cluster.yaml").read_text()))


class Case:
    def __init__(self, name, *changes):
        if not (CASES / name).is_dir():
            pytest.skip("the cases are not in ../shared")
        self.objects = deepcopy(_read(name))
        for change in changes:
            change(self)

    def __getitem__(self, name):
        return next(each for each in self.objects if each["metadata"]["name"] == name)

    def all(self, kind):
        return [each for each in self.objects if each["kind"] == kind]

    def plan(self):
        return consolidate(
            Cluster.parse(self.objects), _catalog(), now=START, stopwatch=count(0, 0.04).__next__
        )


def without(*kinds):
    def change(case):
        case.objects = [each for each in case.objects if each["kind"] not in kinds]

    return change


def holding(allocated, in_effect=None):
    def change(case):
        (status,) = case["cache-0"]["status"]["containerStatuses"]
        status["allocatedResources"]["memory"] = allocated
        status["resources"]["requests"]["memory"] = in_effect or allocated

    return change


def growing(reason):
    def change(case):
        case["cache-0"]["spec"]["containers"][0]["resources"]["requests"]["memory"] = "12000Mi"
        pending = {"type": "PodResizePending", "status": "True", "reason": reason}
        case["cache-0"]["status"]["conditions"].append(pending)

    return change


def attaching(limit):
    def change(case):
        without("CSINode")(case)
        case.objects += [csi_node(node["metadata"]["name"], limit) for node in case.all("Node")]

    return change


def sharing_a_volume(case):
    case["db-1"]["spec"]["volumes"] = case["db-0"]["spec"]["volumes"]


def reached_by(key, *values):
    """Each node also gets a label of its own, as a driver of local disks gives it."""

    def change(case):
        for node in case.all("Node"):
            node["metadata"]["labels"]["disks.example/node"] = node["metadata"]["name"]
        (term,) = case["pv-data0-db-0"]["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
        term["matchExpressions"] = [{"key": key, "operator": "In", "values": list(values)}]

    return change


def ready(case):
    case["web-1"]["status"]["conditions"] = [{"type": "Ready", "status": "True"}]


def default_policy(case):
    del case["web-budget"]["spec"]["unhealthyPodEvictionPolicy"]


def budget_on_web(case):
    case["agent-budget"]["spec"]["selector"]["matchLabels"]["app"] = "web"


def tolerating(*tolerations):
    def change(case):
        for pod in case.all("Pod"):
            pod["spec"]["tolerations"] = list(tolerations)

    return change


def static_agents(case):
    for name in ("agent-0", "agent-1"):
        case[name]["metadata"]["ownerReferences"][0].update(apiVersion="v1", kind="Node")


def spread_with(**fields):
    def change(case):
        for pod in case.all("Pod"):
            for constraint in pod["spec"].get("topologySpreadConstraints", ()):
                constraint.update(fields)

    return change


def a_revision_each(case):
    for pod in case.all("Pod"):
        pod["metadata"]["labels"]["revision"] = pod["metadata"]["name"]


def racked(case):
    """Two nodes in one rack and one in another. The NodePool can launch into either."""
    for node, rack in zip(case.all("Node"), "aab", strict=True):
        node["metadata"]["labels"]["rack"] = rack
    requirements = case["main"]["spec"]["template"]["spec"]["requirements"]
    requirements.append({"key": "rack", "operator": "In", "values": ["a", "b"]})


def four_to_four(case):
    for number in (5, 6, 7):
        replica = deepcopy(case["web-4"])
        replica["metadata"]["name"] = f"web-{number}"
        replica["spec"]["containers"][0]["resources"] = {}
        case.objects.append(replica)


def wanting(key, **wishes):
    """In place of the spread, each pod has an app of its own, and those named must be near another."""

    def change(case):
        for pod in case.all("Pod"):
            name = pod["metadata"]["name"]
            pod["metadata"]["labels"]["app"] = name
            del pod["spec"]["topologySpreadConstraints"]
            if wanted := wishes.get(name.replace("-", "_")):
                pod["spec"]["affinity"] = pod_rule("podAffinity", key, wanted)

    return change


def on_one_node(case):
    case["web-1"]["spec"]["nodeName"] = "node-0"


HOSTS = "hostname-spread-pins-all"
ZONES = "zone-spread-skewed"
# Each is a case, the changes made to it, and the saving of the best plan.
VARIANTS = {
    "resize": ("resize-in-progress", [], 0),
    "resize, 8000Mi held": ("resize-in-progress", [holding("8000Mi")], 0.154),
    "resize, allocated but not in effect": ("resize-in-progress", [holding("4000Mi", "12000Mi")], 0),
    "resize, deferred": ("resize-in-progress", [holding("4000Mi"), growing("Deferred")], 0),
    "resize, infeasible": ("resize-in-progress", [holding("4000Mi"), growing("Infeasible")], 0.154),
    "attach limit": ("ebs-attach-limit", [], 0),
    "attach limit of 4": ("ebs-attach-limit", [attaching(4)], 0.154),
    "attach limit, a shared volume": ("ebs-attach-limit", [sharing_a_volume], 0.154),
    "attach limit, unread volumes": ("ebs-attach-limit", [without("PersistentVolume")], 0),
    "attach limit, no CSINode": ("ebs-attach-limit", [without("CSINode")], 0.154),
    "local volume": ("local-volume", [], 0),
    "local volume, by a driver's key": ("local-volume", [reached_by("disks.example/node", "node-1")], 0),
    "local volume, now zonal": ("local-volume", [reached_by(ZONE, A)], 0.154),
    "local volume, on both nodes": ("local-volume", [reached_by(HOSTNAME, "node-0", "node-1")], 0.154),
    "unready pod": ("pdb-unhealthy-always-allow", [], 0.154),
    "unready pod, now ready": ("pdb-unhealthy-always-allow", [ready], 0),
    "unready pod, default policy": ("pdb-unhealthy-always-allow", [default_policy], 0),
    "daemon's budget": ("pdb-on-daemonset", [], 0.1352),
    "daemon's budget, on web": ("pdb-on-daemonset", [budget_on_web], 0),
    "daemon's budget, on tolerant web": (
        "pdb-on-daemonset",
        [budget_on_web, tolerating({"operator": "Exists"})],
        0,
    ),
    "daemon's budget, no toleration": ("pdb-on-daemonset", [tolerating()], 0),
    "daemon's budget, static pods": ("pdb-on-daemonset", [tolerating(), static_agents], 0.1352),
    "hostname spread": (HOSTS, [], 0.2592),
    "hostname spread, skew 2": (HOSTS, [spread_with(maxSkew=2)], 0.3456),
    "hostname spread, skew 3": (HOSTS, [spread_with(maxSkew=3)], 0.432),
    "hostname spread, soft": (HOSTS, [spread_with(whenUnsatisfiable="ScheduleAnyway")], 0.432),
    "hostname spread, taints honored": (HOSTS, [spread_with(nodeTaintsPolicy="Honor")], 0.432),
    "hostname spread, 3 domains": (HOSTS, [spread_with(nodeTaintsPolicy="Honor", minDomains=3)], 0.2592),
    "hostname spread, by revision": (
        HOSTS,
        [a_revision_each, spread_with(matchLabelKeys=["revision"])],
        0.432,
    ),
    "rack spread": (HOSTS, [racked, spread_with(topologyKey="rack")], 0.3456),
    "zone spread": (ZONES, [], 0),
    "zone spread, 4 to 4": (ZONES, [four_to_four], 0.1352),
    "zone spread, skew 3": (ZONES, [spread_with(maxSkew=3)], 0.1352),
    "zone spread, too few domains": (ZONES, [four_to_four, spread_with(minDomains=3)], 0),
    "affinity, mutual on a node": (
        HOSTS,
        [on_one_node, wanting(HOSTNAME, web_0="web-1", web_1="web-0")],
        0.3456,
    ),
    "affinity, mutual in a zone": (HOSTS, [wanting(ZONE, web_0="web-1", web_1="web-0")], 0.432),
    "affinity, to a pod on another node": (HOSTS, [wanting(HOSTNAME, web_0="web-1")], 0.432),
}
