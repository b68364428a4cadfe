"""Stand-ins for every node's kubelet, and for the controllers that clear up after a lost node."""

import time
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus

from tests.system.live_api import holds, is_deleting, name_of, racing
from zonal_ri.accounting.times import iso
from zonal_ri.errors import KubernetesError

UNREGISTERED = {"key": "karpenter.sh/unregistered", "effect": "NoExecute"}
POD_CONDITIONS = ("PodScheduled", "Initialized", "ContainersReady", "Ready")


def true_since_now(*kinds, **more):
    now = iso(datetime.now(UTC).replace(microsecond=0))
    return [{"type": kind, "status": "True", "lastTransitionTime": now, **more} for kind in kinds]


def instance_of(provider_id):
    return provider_id.rpartition("/")[2]


def is_daemon(pod):
    return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", []))


class Kubelets:
    def __init__(self, api, ec2):
        self._api = api
        self._ec2 = ec2
        # What the watches have shown, by kind and then by uid.
        self._seen = {"Pod": {}, "Node": {}, "NodeClaim": {}}
        self._stopped = False
        self._booted = set()
        self._answered = set()
        # The pods that were evicted or deleted with their node, by uid. DaemonSets' pods are left out.
        self.evicted = {}
        # While this is false, instances launch and their Nodes do not appear.
        self.registering = True
        self.seconds_to_boot = 0
        self._launched_at = {}

    @contextmanager
    def running(self, threads):
        with ExitStack() as stack:
            for kind in self._seen:
                stack.enter_context(threads.repeating(partial(self._follow, kind), 0.05, blocks=True))
            stack.enter_context(threads.repeating(self._step, 0.05))
            try:
                yield self
            finally:
                self._stopped = True

    def seen(self, kind):
        return list(self._seen[kind].values())

    def adopt(self, instance_id):
        """Someone else registers this instance's Node."""
        self._booted.add(instance_id)

    def _follow(self, kind):
        try:
            pages = list(self._api.pages(kind))
            self._seen[kind] = {item["metadata"]["uid"]: item for page in pages for item in page.items}
            version = pages[0].version
            while not self._stopped:
                for event, item in self._api.watch(kind, version):
                    if self._stopped:
                        return
                    version = item["metadata"]["resourceVersion"]
                    if event != "BOOKMARK":
                        self._note(event, item)
        except KubernetesError as error:
            # A new API server answers 429 until its cache of the kind has filled.
            if error.status not in (HTTPStatus.GONE, HTTPStatus.TOO_MANY_REQUESTS):
                raise

    def _note(self, event, item):
        uid = item["metadata"]["uid"]
        if item["kind"] == "Pod" and (event == "DELETED" or is_deleting(item)) and self._is_evicted(item):
            self.evicted.setdefault(uid, item)
        if event == "DELETED":
            self._seen[item["kind"]].pop(uid, None)
        else:
            self._seen[item["kind"]][uid] = item

    def _is_evicted(self, pod):
        if is_daemon(pod) or "nodeName" not in pod["spec"]:
            return False
        staying = {name_of(node) for node in self.seen("Node") if not is_deleting(node)}
        return holds(pod, "DisruptionTarget") or pod["spec"]["nodeName"] not in staying

    def _step(self):
        for claim in self.seen("NodeClaim"):
            self._register(claim)
        nodes = self.seen("Node")
        for node in nodes:
            if not is_deleting(node) and self._has_ended(node["spec"].get("providerID", "")):
                self._api.delete_now(node)
        names = {name_of(node) for node in nodes}
        for pod in self.seen("Pod"):
            version = (pod["metadata"]["uid"], pod["metadata"]["resourceVersion"])
            if "nodeName" in pod["spec"] and version not in self._answered:
                with racing():
                    self._tend(pod, names)
                    self._answered.add(version)
                if pod["spec"]["nodeName"] not in names:
                    self._answered.discard(version)
        self._lose_pods_of_lost_nodes(names)

    def _has_ended(self, provider_id):
        found = self._ec2.instances.at(self._ec2.clock(), [instance_of(provider_id)])
        return any(instance["State"]["Name"] == "terminated" for instance in found)

    def _register(self, claim):
        status = claim.get("status", {})
        provider_id = status.get("providerID")
        if not provider_id or instance_of(provider_id) in self._booted:
            return
        if not self.registering or self._has_ended(provider_id):
            return
        launched_at = self._launched_at.setdefault(provider_id, time.monotonic())
        if time.monotonic() - launched_at < self.seconds_to_boot:
            return
        self._booted.add(instance_of(provider_id))
        name = f"node-{instance_of(provider_id)[-4:]}"
        # Karpenter writes the labels and the status apart, so the watch may not have shown both yet.
        claim = self._api.get("NodeClaim", name_of(claim)) or claim
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": name,
                "labels": claim["metadata"].get("labels", {}) | {"kubernetes.io/hostname": name},
            },
            "spec": {"providerID": provider_id, "taints": [*claim["spec"].get("taints", []), UNREGISTERED]},
            "status": {
                "capacity": status.get("capacity", status["allocatable"]),
                "allocatable": status["allocatable"],
                "conditions": true_since_now("Ready", reason="KubeletReady"),
            },
        }
        self._api.create(node)

    def _tend(self, pod, nodes):
        if is_deleting(pod):
            self._api.delete_now(pod)
        elif pod["status"]["phase"] == "Pending" and pod["spec"]["nodeName"] in nodes:
            conditions = true_since_now(*POD_CONDITIONS)
            started = conditions[0]["lastTransitionTime"]
            status = pod["status"] | {"phase": "Running", "conditions": conditions, "startTime": started}
            self._api.update_status(pod | {"status": status})

    def _lose_pods_of_lost_nodes(self, nodes):
        for pod in self.seen("Pod"):
            node = pod["spec"].get("nodeName")
            # The watch on Nodes may trail the one on pods, so the server has the last word.
            if node and node not in nodes and not self._api.get("Node", node):
                self._api.delete_now(pod)
