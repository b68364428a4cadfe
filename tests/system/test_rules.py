"""Our reading of kube-scheduler's rules, against the real one.

No controller takes part. The test deletes each pod and makes it again, nominated for its planned node.
"""

import secrets
from contextlib import suppress
from copy import deepcopy

import pytest

from harness.clusters import node, pod
from harness.objects import catalog, nodepool
from harness.processes.tools import eventually
from tests.consolidation.cases import VARIANTS, Case
from tests.system.live_api import Api, name_of, path
from zonal_ri.errors import KubernetesError

pytestmark = pytest.mark.system

DISRUPTED = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
LOADED = ("PersistentVolume", "PersistentVolumeClaim", "CSINode", "Node", "Pod")


class Stage:
    def __init__(self, api, objects):
        self.api = api
        self.pods = {}
        for kind in LOADED:
            for manifest in objects:
                if manifest["kind"] == kind:
                    self._add(deepcopy(manifest))

    def _add(self, manifest):
        manifest.setdefault("apiVersion", "storage.k8s.io/v1")
        manifest["metadata"].pop("ownerReferences", None)  # or the garbage collector would delete it
        manifest["metadata"].pop("annotations", None)  # so that the controller binds each claim afresh
        added = self.api.add(manifest)
        if manifest["kind"] == "Pod":
            self.pods[name_of(manifest)] = manifest
            if statuses := manifest.pop("status").get("containerStatuses"):
                self.api.patch_status(added, {"phase": "Running", "containerStatuses": statuses})

    def drain(self, names):
        for name in names:
            taints = self.api.get("Node", name)["spec"].get("taints", [])
            self.api.patch("Node", name, {"spec": {"taints": [*taints, DISRUPTED]}})
        # Nodes and pods reach kube-scheduler by two watches. Once this pod is bound, it has seen the nodes.
        mark = {"mark": secrets.token_hex(4)}
        self.api.patch("Node", names[0], {"metadata": {"labels": mark}})
        probe = pod(
            "probe", None, "0", "0", app="probe", owner=None, nodeSelector=mark, tolerations=[DISRUPTED]
        )
        self.api.add(probe)
        eventually(lambda: self.api.get("Pod", "probe", "default")["spec"].get("nodeName"))
        self.evict("probe")

    def evict(self, name):
        self.api.delete_now(self.api.get("Pod", name, "default"))

    def bring_back(self, name, destination):
        """The node that it is bound to, or why there is none. A nominated node is tried first."""
        manifest = deepcopy(self.pods[name])
        manifest["spec"] |= {"nodeName": None, "schedulingGates": [{"name": "test"}]}
        self.api.patch_status(self.api.add(manifest), {"nominatedNodeName": destination})
        self.api.send("PATCH", path("Pod", "default", name), {"spec": {"schedulingGates": None}})

        def decided():
            found = self.api.get("Pod", name, "default")
            for condition in found["status"].get("conditions", ()):
                if condition.get("reason") != "Unschedulable":
                    continue
                # A claim that kube-scheduler has not yet seen bound is no verdict.
                if "persistentvolumeclaim" not in condition["message"].lower():
                    return condition["message"]
            return found["spec"].get("nodeName")

        return eventually(decided)

    def carry_out(self, move, *, all_leave_first):
        for new in move.launch:
            self.api.add(
                node(new.name, new.instance_type, new.zone, nodepool=new.nodepool, labels=new.labels)
            )
        self.drain(move.remove)
        planned = {key.removeprefix("default/"): destination for key, destination in move.pods.items()}
        if all_leave_first:
            for name in planned:
                self.evict(name)
        for name in sorted(planned, reverse=all_leave_first):
            if not all_leave_first:
                self.evict(name)
            assert self.bring_back(name, planned[name]) == planned[name], name
        for name in move.remove:
            self.api.delete_now(self.api.get("Node", name))


@pytest.fixture
def api(plane):
    api = Api(plane.server.admin)
    before = api.shared_objects()
    yield api
    api.empty(keep=before)


@pytest.mark.parametrize(
    ("variant", "all_leave_first"),
    [
        ("resize, 8000Mi held", True),
        ("attach limit of 4", True),
        ("attach limit, a shared volume", True),
        ("local volume, now zonal", True),
        ("hostname spread", True),
        ("hostname spread, skew 2", False),
        ("hostname spread, taints honored", False),
        ("hostname spread, 3 domains", True),
        ("hostname spread, by revision", True),
        ("rack spread", True),
        ("zone spread, 4 to 4", False),
        ("zone spread, skew 3", True),
        ("affinity, mutual in a zone", True),
        ("affinity, to a pod on another node", False),
    ],
)
def test_each_pod_of_a_plan_is_bound_where_planned(api, variant, all_leave_first):
    name, changes, _ = VARIANTS[variant]
    case = Case(name, *changes)
    moves = case.plan().moves
    assert moves
    stage = Stage(api, case.objects)
    for move in moves:
        stage.carry_out(move, all_leave_first=all_leave_first)


@pytest.mark.parametrize(
    ("variant", "drained", "leaving", "destination", "why"),
    [
        ("resize", ["node-1"], ["web-0"], "node-0", "Insufficient memory"),
        ("local volume", ["node-1"], ["db-0"], "node-0", "node affinity"),
        ("hostname spread", ["node-1"], ["web-1"], "node-0", "topology spread"),
        ("hostname spread, 3 domains", ["node-1"], ["web-1"], "node-0", "topology spread"),
        ("zone spread", ["node-1"], ["web-2"], "node-0", "topology spread"),
        ("affinity, mutual on a node", ["node-0"], ["web-0", "web-1"], "node-2", "pod affinity"),
    ],
)
def test_a_move_that_we_decline_leaves_a_pod_pending(api, variant, drained, leaving, destination, why):
    name, changes, _ = VARIANTS[variant]
    objects = Case(name, *changes).objects
    stage = Stage(api, objects)
    if variant == "zone spread":  # so that only the spread is in the way
        api.add(node("roomy", "m6a.xlarge"))
    stage.drain(drained)
    for each in leaving:
        stage.evict(each)
    assert why in stage.bring_back(leaving[0], destination)


def test_a_user_who_may_not_list_storage_gets_a_plan_and_a_warning(plane, api, cli):
    server = plane.server
    readable = ["nodes", "pods", "poddisruptionbudgets", "daemonsets", "nodepools", "nodeoverlays"]
    readable += ["nodeclaims", "ec2nodeclasses", "nodeclasses"]
    rule = {"apiGroups": ["*"], "resources": readable, "verbs": ["list"]}
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": [rule]}
    server.apply(role | {"metadata": {"name": "planner"}})
    server.kubectl("create", "serviceaccount", "planner")
    server.kubectl(
        "create", "clusterrolebinding", "planner", "--clusterrole=planner", "--serviceaccount=default:planner"
    )
    limited = server.kubeconfig("planner", server.kubectl("create", "token", "planner").strip())
    Stage(api, Case("local-volume").objects)
    api.add(nodepool("main"))

    def role_is_in_force():
        with suppress(KubernetesError):
            return Api(limited).list("Node")

    eventually(role_is_in_force)
    plan = cli.json("consolidate", catalog(), "--kubeconfig", limited, "--time-limit=1s")
    assert any("right to list, persistentvolumes" in warning for warning in plan["warnings"])
