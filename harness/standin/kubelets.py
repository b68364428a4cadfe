"""Nodes for launched NodeClaims, their DaemonSets' pods, and the end of pods that were deleted."""

from datetime import timedelta

from harness.objects import GPU
from harness.standin.pods import shape_of
from harness.standin.scheduler import running
from harness.standin.view import UNREGISTERED, reference_to
from zonal_ri.kube.labels import HOSTNAME, INSTANCE_TYPE


class Kubelets:
    def __init__(self, store, cloud, startup_seconds):
        self._store = store
        self._cloud = cloud
        self._startup_seconds = startup_seconds
        self._booted = set()
        self._devices_due = {}  # by node: when its device plugin registers, and its status then
        self.startup_seconds_of = {}  # by instance type, where it is not the usual
        self.device_seconds = 0  # the last part of a GPU node's start, when it is Ready but shows no GPU
        self.booting = False

    def step(self, claims, nodes, pods, now):
        self._boot(claims, nodes, now)
        self._register_devices(now)
        names = {node.name for node in nodes}
        for node in nodes:
            if node.provider_id and node.provider_id.rpartition("/")[2] not in self._cloud.instances:
                self._store.begin_deletion(node.manifest)
        for pod in pods:
            if pod.terminating or (pod.node and pod.node not in names):
                self._store.remove(pod.manifest)
        for daemonset in self._store.list("DaemonSet"):
            self._run_daemon(daemonset, nodes, pods, now)

    def _boot(self, claims, nodes, now):
        self._booted.update(node.provider_id for node in nodes)
        self.booting = False
        for claim in claims:
            if not claim.provider_id or claim.provider_id in self._booted or claim.deleted:
                continue
            seconds = self.startup_seconds_of.get(claim.labels[INSTANCE_TYPE], self._startup_seconds)
            usable_at = claim.created + timedelta(seconds=seconds)
            wait_for_devices = timedelta(seconds=self.device_seconds if GPU in claim.allocatable else 0)
            if now < usable_at - wait_for_devices:
                self.booting = True
                continue
            name = f"node-{len(self._booted):04d}"
            self._booted.add(claim.provider_id)
            status = {
                "capacity": claim.status["capacity"],
                "allocatable": claim.status["allocatable"],
                "conditions": [{"type": "Ready", "status": "True"}],
            }
            if now < usable_at:
                self._devices_due[name] = (usable_at, status)
                status = status | {"allocatable": status["allocatable"] | {GPU: "0"}}
            taints = [*claim.spec.get("taints", []), {"key": UNREGISTERED, "effect": "NoExecute"}]
            self._store.create(
                {
                    "apiVersion": "v1",
                    "kind": "Node",
                    "metadata": {"name": name, "labels": claim.labels | {HOSTNAME: name}},
                    "spec": {"providerID": claim.provider_id, "taints": taints},
                    "status": status,
                }
            )

    def _register_devices(self, now):
        for name, (due, status) in list(self._devices_due.items()):
            if now < due:
                self.booting = True
                continue
            del self._devices_due[name]
            if node := self._store.get("Node", name):
                self._store.update_status(node | {"status": status})

    def _run_daemon(self, daemonset, nodes, pods, now):
        name = daemonset["metadata"]["name"]
        template = daemonset["spec"]["template"]
        shape = shape_of(template["spec"])
        served = {pod.node for pod in pods if pod.tied_to_node and pod.owner == name}
        for node in nodes:
            if node.name not in served and not node.deleted and shape.accepts(node.labels, node.taints):
                metadata = template.get("metadata", {}) | {
                    "generateName": f"{name}-",
                    "namespace": daemonset["metadata"]["namespace"],
                    "ownerReferences": [reference_to(daemonset) | {"controller": True}],
                }
                spec = template["spec"] | {"nodeName": node.name}
                self._store.create(
                    {
                        "apiVersion": "v1",
                        "kind": "Pod",
                        "metadata": metadata,
                        "spec": spec,
                        "status": running(now),
                    }
                )
