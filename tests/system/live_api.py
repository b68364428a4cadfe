"""The cluster as its administrator sees it, without the cost of starting kubectl for each call."""

from contextlib import contextmanager
from http import HTTPStatus

from harness.processes.tools import eventually
from zonal_ri.errors import KubernetesError
from zonal_ri.kube.client import Kube

# Everything that a test may leave behind. Owners come first, so that they replace nothing.
COLLECTIONS = {
    "Deployment": ("apps/v1", "deployments"),
    "StatefulSet": ("apps/v1", "statefulsets"),
    "DaemonSet": ("apps/v1", "daemonsets"),
    "ReplicaSet": ("apps/v1", "replicasets"),
    "Job": ("batch/v1", "jobs"),
    "PodDisruptionBudget": ("policy/v1", "poddisruptionbudgets"),
    "Pod": ("v1", "pods"),
    "PersistentVolumeClaim": ("v1", "persistentvolumeclaims"),
    "PersistentVolume": ("v1", "persistentvolumes"),
    "Node": ("v1", "nodes"),
    "CSINode": ("storage.k8s.io/v1", "csinodes"),
    "NodeClaim": ("karpenter.sh/v1", "nodeclaims"),
    "NodePool": ("karpenter.sh/v1", "nodepools"),
    "NodeOverlay": ("karpenter.sh/v1alpha1", "nodeoverlays"),
    "EC2NodeClass": ("karpenter.k8s.aws/v1", "ec2nodeclasses"),
}
# The server keeps objects of these kinds too. Only those that a test added are deleted.
SHARED_COLLECTIONS = {
    "ClusterRoleBinding": ("rbac.authorization.k8s.io/v1", "clusterrolebindings"),
    "RoleBinding": ("rbac.authorization.k8s.io/v1", "rolebindings"),
    "ConfigMap": ("v1", "configmaps"),
    "Lease": ("coordination.k8s.io/v1", "leases"),
}
# The control plane writes hundreds of Events about pods. They are slow to delete, and no test reads them.
NOT_ROUTINE = (
    "reportingComponent!=default-scheduler,source!=replicaset-controller,source!=daemonset-controller"
)


def path(kind, namespace=None, name=None):
    version, resource = (COLLECTIONS | SHARED_COLLECTIONS)[kind]
    parts = ["/api" if version == "v1" else "/apis", version]
    if namespace:
        parts += ["namespaces", namespace]
    parts.append(resource)
    if name:
        parts.append(name)
    return "/".join(parts)


def path_of(manifest):
    return path(manifest["kind"], manifest["metadata"].get("namespace"), manifest["metadata"]["name"])


def name_of(manifest):
    return manifest["metadata"]["name"]


def is_deleting(manifest):
    return "deletionTimestamp" in manifest["metadata"]


def holds(manifest, condition):
    conditions = manifest.get("status", {}).get("conditions", [])
    return any(given["type"] == condition and given["status"] == "True" for given in conditions)


@contextmanager
def racing():
    """Another controller may have changed or deleted the object first. The next look will show it."""
    try:
        yield
    except KubernetesError as error:
        if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            raise


class Api(Kube):
    """Our client, and the calls that only Karpenter, a kubelet or a test makes."""

    def send(self, method, url, body=None):
        return self._call(f"{method} {url}", method, url, body)

    def add(self, manifest):
        return self.send("POST", path(manifest["kind"], manifest["metadata"].get("namespace")), manifest)

    def create(self, manifest):
        """Karpenter lets the server choose a name, which our client never does."""
        return super().create(manifest) if "name" in manifest["metadata"] else self.add(manifest)

    def every(self, kind):
        return [item | {"kind": kind} for item in self.send("GET", path(kind))["items"] or ()]

    def update_status(self, manifest):
        return self.send("PUT", f"{path_of(manifest)}/status", manifest)

    def patch_status(self, manifest, status):
        return self.send("PATCH", f"{path_of(manifest)}/status", {"status": status})

    def delete_now(self, manifest):
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": manifest["metadata"]["uid"]}}
        with racing():
            self.send("DELETE", path_of(manifest), options | {"propagationPolicy": "Background"})

    def shared_objects(self):
        return {item["metadata"]["uid"]: item for kind in SHARED_COLLECTIONS for item in self.every(kind)}

    def empty(self, keep):
        """Deletes what a test made. `keep` is what `shared_objects` gave before it."""
        for uid, item in self.shared_objects().items():
            if uid not in keep:
                self.delete_now(item)
        eventually(lambda: not sum(self._empty(kind) for kind in COLLECTIONS))
        self.send("DELETE", f"/api/v1/namespaces/default/events?fieldSelector={NOT_ROUTINE}")

    def _empty(self, kind):
        """How many objects were there."""
        items = self.every(kind)
        for namespace in {item["metadata"].get("namespace") for item in items}:
            options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
            self.send("DELETE", path(kind, namespace), options)
        for item in items:
            if item["metadata"].get("finalizers"):
                with racing():
                    self.send("PATCH", path_of(item), {"metadata": {"finalizers": None}})
        return len(items)
