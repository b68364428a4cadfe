"""An API server in memory, with the methods of `Kube`."""

import json
import marshal
from collections import Counter, defaultdict

from harness.standin.pods import Pod, frozen
from zonal_ri.accounting.times import iso
from zonal_ri.errors import KubernetesError
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.kube.client import Page

_NAMESPACED = {"DaemonSet", "Event", "Lease", "PersistentVolumeClaim", "Pod", "PodDisruptionBudget"}
_SERVERS_FIELDS = ("uid", "resourceVersion", "creationTimestamp", "deletionTimestamp")
_LONGEST_PREFIX = 58  # of a generated name


class Store:
    """It hands out the stored objects themselves, which nobody may change. A `Client` hands out copies."""

    def __init__(self, clock, on_removal=lambda pod, how: None):
        self._clock = clock
        self._on_removal = on_removal
        self._objects = defaultdict(dict)
        self._created = 0
        self.version = 0
        self.versions = Counter()  # of the last write, by kind

    def list(self, kind, selector=None):
        found = self._objects[kind].values()
        return [each for each in found if _matches(selector, each)] if selector else list(found)

    def pages(self, kind):
        yield Page(self._objects[kind].values(), str(self.versions[kind]))

    def pods_on(self, node):
        return [pod for pod in self.list("Pod") if pod["spec"].get("nodeName") == node]

    def get(self, kind, name, namespace=None):
        return self._objects[kind].get(_key(kind, name, namespace))

    def create(self, manifest):
        """Unlike a real server it keeps a given status, so that a recorded cluster can be loaded."""
        kind = manifest["kind"]
        metadata = {key: value for key, value in manifest["metadata"].items() if value is not None}
        self._created += 1
        if "name" not in metadata:
            metadata["name"] = f"{metadata['generateName'][:_LONGEST_PREFIX]}{self._created:05x}"
        if kind in _NAMESPACED:
            metadata.setdefault("namespace", "default")
        if self.get(kind, metadata["name"], metadata.get("namespace")):
            raise KubernetesError(f"cannot create {kind} {metadata['name']}: it already exists", 409)
        metadata.setdefault("uid", f"uid-{self._created}")
        metadata.setdefault("creationTimestamp", iso(self._clock()))
        return self._put(manifest | {"metadata": metadata})

    def update(self, manifest):
        metadata = manifest["metadata"]
        if manifest["kind"] == "Lease":
            if not self.get("Lease", metadata["name"], metadata.get("namespace")):
                return self.create(manifest)
            if "resourceVersion" not in metadata:
                raise KubernetesError("cannot update a Lease without its resourceVersion", 422)
        return self._replace(self._current(manifest), manifest)

    def update_status(self, manifest):
        return self._put(self._current(manifest) | {"status": manifest["status"]})

    def patch(self, kind, name, changes, namespace=None):
        identity = changes.get("metadata", {}) | {"name": name, "namespace": namespace}
        current = self._current({"kind": kind, "metadata": identity})
        return self._replace(current, _merged(current, changes))

    def bind(self, pod, node, status):
        return self._put(pod | {"spec": pod["spec"] | {"nodeName": node}, "status": status})

    def delete(self, manifest):
        current = self._current(manifest)
        if current["kind"] == "Pod" and "deletionTimestamp" not in current["metadata"]:
            self._on_removal(current, "deleted")
        return self.begin_deletion(current)

    def evict(self, namespace, name, uid):
        current = self._current(
            {"kind": "Pod", "metadata": {"name": name, "namespace": namespace, "uid": uid}}
        )
        pod = Pod(current)
        if pod.terminating:
            return
        budgets = pod.budgets(self.list("PodDisruptionBudget")) if pod.node else []
        if len(budgets) > 1:
            raise KubernetesError(f"cannot evict pod {name}: it has more than one PodDisruptionBudget", 500)
        for budget in budgets:
            allowed = budget.get("status", {}).get("disruptionsAllowed", 0)
            if allowed < 1:
                raise KubernetesError(f"cannot evict pod {name}: it would violate its disruption budget", 429)
            self.update_status(budget | {"status": budget["status"] | {"disruptionsAllowed": allowed - 1}})
        self._on_removal(current, "evicted")
        self.begin_deletion(current)

    def begin_deletion(self, current):
        """A finalizer keeps an object until it is taken off, and a running pod waits for its kubelet."""
        metadata = current["metadata"]
        if "deletionTimestamp" in metadata:
            return current
        if metadata.get("finalizers") or (current["kind"] == "Pod" and current["spec"].get("nodeName")):
            return self._put(current | {"metadata": metadata | {"deletionTimestamp": iso(self._clock())}})
        return self.remove(current)

    def remove(self, current):
        kind = current["kind"]
        metadata = current["metadata"]
        del self._objects[kind][_key(kind, metadata["name"], metadata.get("namespace"))]
        self._count_write(kind)
        if kind == "NodePool":  # the garbage collector's work
            for claim in self.list("NodeClaim"):
                owners = claim["metadata"].get("ownerReferences", [])
                if any(owner["uid"] == metadata["uid"] for owner in owners):
                    self.begin_deletion(claim)
        return current

    def _current(self, manifest):
        kind = manifest["kind"]
        metadata = manifest["metadata"]
        current = self.get(kind, metadata["name"], metadata.get("namespace"))
        if current is None:
            raise KubernetesError(f"{kind} {metadata['name']} not found", 404)
        for field in ("uid", "resourceVersion"):
            if metadata.get(field) not in (None, current["metadata"][field]):
                raise KubernetesError(f"{kind} {metadata['name']} has been modified", 409)
        return current

    def _replace(self, current, wanted):
        kept = {
            field: current["metadata"][field] for field in _SERVERS_FIELDS if field in current["metadata"]
        }
        updated = wanted | {"metadata": wanted["metadata"] | kept}
        if "status" in current:
            updated["status"] = current["status"]
        if updated == current:
            return current
        if (
            "deletionTimestamp" in kept
            and updated["kind"] != "Pod"
            and not updated["metadata"].get("finalizers")
        ):
            return self.remove(updated)
        return self._put(updated)

    def _put(self, manifest):
        kind = manifest["kind"]
        self._count_write(kind)
        metadata = manifest["metadata"] | {"resourceVersion": str(self.version)}
        stored = manifest | {"metadata": metadata}
        self._objects[kind][_key(kind, metadata["name"], metadata.get("namespace"))] = stored
        return stored

    def _count_write(self, kind):
        self.version += 1
        self.versions[kind] = self.version


class Client:
    """What the code under test is given. As over HTTP, it shares no object with the server."""

    server = "memory"

    def __init__(self, store):
        self._store = store
        self.writes = []  # the verb, kind and name of each that succeeded

    def list(self, kind, selector=None):
        return _copy(self._store.list(kind, selector))

    def pages(self, kind):
        """These are not copied, since most are unchanged, and `ClusterState` changes none."""
        return self._store.pages(kind)

    def pods_on(self, node):
        return _copy(self._store.pods_on(node))

    def export(self, *kinds):
        found = Exports()
        for kind in kinds:
            found.add("the cluster", self.list(kind))
        return found

    def watch(self, kind, version):
        raise KubernetesError(f"cannot watch {kind} in memory", 405)

    def serves(self, kind):
        return True

    def get(self, kind, name, namespace=None):
        return _copy(self._store.get(kind, name, namespace))

    def create(self, manifest):
        return self._wrote("create", self._store.create(_sent(manifest)))

    def update(self, manifest):
        return self._wrote("update", self._store.update(_sent(manifest)))

    def update_status(self, manifest):
        return self._wrote("update_status", self._store.update_status(_sent(manifest)))

    def patch(self, kind, name, changes, namespace=None):
        return self._wrote("patch", self._store.patch(kind, name, _sent(changes), namespace))

    def delete(self, manifest):
        return self._wrote("delete", self._store.delete(manifest))

    def evict(self, namespace, name, uid):
        self._store.evict(namespace, name, uid)
        self.writes.append(("evict", "Pod", name))

    def _wrote(self, verb, answer):
        self.writes.append((verb, answer["kind"], answer["metadata"]["name"]))
        return _copy(answer)


def _sent(value):
    return json.loads(json.dumps(value))


def _copy(value):
    return marshal.loads(frozen(value))


def _key(kind, name, namespace):
    return (namespace or "default", name) if kind in _NAMESPACED else name


def _merged(target, changes):
    """A JSON merge patch."""
    if not isinstance(changes, dict):
        return changes
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in changes.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merged(merged.get(key), value)
    return merged


def _matches(selector, manifest):
    """Terms of the forms `key`, `!key`, `key=value` and `key!=value`."""
    labels = manifest["metadata"].get("labels") or {}
    for term in selector.split(","):
        key, equals, value = term.replace("==", "=").partition("=")
        found = labels.get(key.strip("!")) == value if equals else key.strip("!") in labels
        if found == ("!" in key):
            return False
    return True
