"""A Kubernetes cluster, in plain dicts, with failures in words that a user can act on."""

import json
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import urllib3
import yaml
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from zonal_ri.errors import InputError, KubernetesError
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.kube.rights import Right
from zonal_ri.kube.schema import Manifest
from zonal_ri.kube.volumes import STORAGE_KINDS

# Each kind's API group and version, and its resource name.
_RESOURCES = {
    "CSINode": ("storage.k8s.io/v1", "csinodes"),
    "CapacityBuffer": ("autoscaling.x-k8s.io/v1beta1", "capacitybuffers"),
    "ConfigMap": ("v1", "configmaps"),
    "DaemonSet": ("apps/v1", "daemonsets"),
    "Deployment": ("apps/v1", "deployments"),
    "EC2NodeClass": ("karpenter.k8s.aws/v1", "ec2nodeclasses"),
    "Event": ("v1", "events"),
    "Lease": ("coordination.k8s.io/v1", "leases"),
    "Node": ("v1", "nodes"),
    "NodeClaim": ("karpenter.sh/v1", "nodeclaims"),
    "NodeClass": ("eks.amazonaws.com/v1", "nodeclasses"),
    "NodeOverlay": ("karpenter.sh/v1alpha1", "nodeoverlays"),
    "NodePool": ("karpenter.sh/v1", "nodepools"),
    "PersistentVolume": ("v1", "persistentvolumes"),
    "PersistentVolumeClaim": ("v1", "persistentvolumeclaims"),
    "Pod": ("v1", "pods"),
    "PodDisruptionBudget": ("policy/v1", "poddisruptionbudgets"),
    "PodTemplate": ("v1", "podtemplates"),
    "ServiceAccount": ("v1", "serviceaccounts"),
    "SubjectAccessReview": ("authorization.k8s.io/v1", "subjectaccessreviews"),
}
# A cluster has one kind of node class or the other, and overlays and buffers are optional features.
_OPTIONAL_KINDS = {"CapacityBuffer", "EC2NodeClass", "NodeClass", "NodeOverlay"}

_PAGE_SIZE = 500
_CONNECT_SECONDS = 3.0
_READ_SECONDS = 15.0
# The server ends each watch after this long, so silence for any longer means a dead connection.
_WATCH_SECONDS = 60


class Page(NamedTuple):
    items: list[Manifest]
    version: str  # of the whole listing, and where a watch starts from


class Kube:
    """The official client supplies credentials and TLS. Its models are not used: they parse slowly."""

    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self._path = kubeconfig or os.environ.get("KUBECONFIG")
        self._context = context
        self._connect()

    def export(self, *kinds: str) -> Exports:
        found = Exports()
        for kind in kinds:
            try:
                found.add("the cluster", self.list(kind))
            except KubernetesError as error:
                if (
                    error.status != HTTPStatus.FORBIDDEN or kind not in STORAGE_KINDS
                ):  # a plan can do without those
                    raise
                found.warnings.append(str(error))
        return found

    def pages(self, kind: str, selector: str | None = None, fields: str | None = None) -> Iterator[Page]:
        """In every namespace. There is no page if the cluster does not have the kind."""
        query = {"limit": _PAGE_SIZE, "labelSelector": selector, "fieldSelector": fields, "continue": None}
        while True:
            try:
                page = self._call(f"list {kind}", "GET", _url(kind, query=query))
            except KubernetesError as error:
                if self._does_without(kind, error):
                    return
                raise
            items = [_tidy(kind, item) for item in page["items"] or ()]
            yield Page(items, page["metadata"]["resourceVersion"])
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    def watch(self, kind: str, version: str) -> Iterator[tuple[str, Manifest]]:
        """Connects at once, then gives each event's type and object until the server ends the watch."""
        query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": _WATCH_SECONDS,
        }
        action = f"watch {kind}"
        response = self._open(action, "GET", _url(kind, query=query), None, _WATCH_SECONDS + _READ_SECONDS)
        return self._events(action, kind, response)

    def serves(self, kind: str) -> bool:
        """Whether the kind's CRD is installed. Any client may ask this, and it lists no object."""
        api_version, resource = _RESOURCES[kind]
        try:
            found = self._call(f"look for {kind}", "GET", _root(api_version))
        except KubernetesError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return False
            raise
        return any(served["name"] == resource for served in found["resources"])

    def version(self) -> str:
        return str(self._call("get the server's version", "GET", "/version")["gitVersion"])

    def allows(self, namespace: str, service_account: str, right: Right) -> bool:
        """Whether that account has the right. The server stores nothing of a review."""
        spec = {
            "user": f"system:serviceaccount:{namespace}:{service_account}",
            "groups": [
                "system:serviceaccounts",
                f"system:serviceaccounts:{namespace}",
                "system:authenticated",
            ],
            "resourceAttributes": attributes_of(right),
        }
        review = self._call("review access", "POST", _url("SubjectAccessReview"), {"spec": spec})
        return bool(review["status"]["allowed"])

    def get(self, kind: str, name: str, namespace: str | None = None) -> Manifest | None:
        try:
            return _tidy(kind, self._call(f"get {kind} {name}", "GET", _url(kind, namespace, name)))
        except KubernetesError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def create(self, manifest: Manifest) -> Manifest:
        url = _url(manifest["kind"], manifest["metadata"].get("namespace"))
        return self._call(f"create {describe(manifest)}", "POST", url, manifest)

    def update(self, manifest: Manifest) -> Manifest:
        """Refused if the object has changed since its resourceVersion was read."""
        return self._call(f"update {describe(manifest)}", "PUT", _url_of(manifest), manifest)

    def patch(self, kind: str, name: str, changes: Manifest) -> Manifest:
        """A JSON merge patch, in which null removes a field. With a resourceVersion, it is conditional."""
        return self._call(f"patch {kind} {name}", "PATCH", _url(kind, name=name), changes)

    def evict(self, namespace: str, name: str, uid: str) -> None:
        """Through the Eviction API, which answers 429 while a PodDisruptionBudget forbids it."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        self._call(
            f"evict pod {namespace}/{name}", "POST", _url("Pod", namespace, name) + "/eviction", eviction
        )

    def delete(self, manifest: Manifest) -> Manifest:
        """Refused if the object has changed since it was read."""
        metadata = manifest["metadata"]
        unchanged = {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]}
        return self._call(
            f"delete {describe(manifest)}", "DELETE", _url_of(manifest), {"preconditions": unchanged}
        )

    def pods_on(self, node: str) -> list[Manifest]:
        return [pod for page in self.pages("Pod", fields=f"spec.nodeName={node}") for pod in page.items]

    def list(self, kind: str, selector: str | None = None) -> list[Manifest]:
        return [item for page in self.pages(kind, selector) for item in page.items]

    def _does_without(self, kind: str, refusal: KubernetesError) -> bool:
        """A cluster that has no CapacityBuffers needs no right to read them, or their templates."""
        if refusal.status == HTTPStatus.FORBIDDEN and kind == "CapacityBuffer":
            return not self.serves(kind)
        if kind == "PodTemplate":  # a buffer whose template is missing holds every node, and says why
            return refusal.status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
        return refusal.status == HTTPStatus.NOT_FOUND and kind in _OPTIONAL_KINDS

    def _connect(self) -> None:
        settings = Configuration()
        try:
            if "KUBERNETES_SERVICE_HOST" in os.environ and not (self._path or self._context):
                config.load_incluster_config(settings)
            else:
                config.load_kube_config(self._path, self._context, settings, persist_config=False)
            connections = RESTClientObject(settings).pool_manager
            if settings.verify_ssl and settings.ssl_ca_cert:
                _accept_any_clusters_ca(connections.connection_pool_kw)
        except (config.ConfigException, OSError, yaml.YAMLError, TypeError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"no usable kubeconfig at {self._path or '~/.kube/config'}: {cause}") from error
        self.server: str = settings.host.rstrip("/")
        self._settings = settings
        self._connections = connections

    def _call(self, action: str, method: str, url: str, body: Manifest | None = None) -> Manifest:
        response = self._open(action, method, url, body, _READ_SECONDS)
        with self._reaching(action):
            answer: Manifest = json.loads(response.data)
        return answer

    def _open(
        self, action: str, method: str, url: str, body: Manifest | None, read_seconds: float
    ) -> urllib3.BaseHTTPResponse:
        with self._reaching(action):
            response = self._send(method, url, body, read_seconds)
            if response.status == HTTPStatus.UNAUTHORIZED:
                # The official client reads a tokenFile or a certificate only once, and both get renewed.
                response.drain_conn()
                self._connect()
                response = self._send(method, url, body, read_seconds)
            if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                raise KubernetesError(f"cannot {action}: {_why_refused(action, response)}", response.status)
        return response

    def _send(
        self, method: str, url: str, body: Manifest | None, read_seconds: float
    ) -> urllib3.BaseHTTPResponse:
        headers = {"Accept": "application/json", "User-Agent": "zonal-ri"}
        if method == "PATCH":
            headers["Content-Type"] = "application/merge-patch+json"
        credentials: Any = self._settings.auth_settings()
        for credential in credentials.values():
            headers["Authorization"] = credential["value"].strip()  # a token file may end in a newline
        return self._connections.request(
            method,
            self.server + url,
            json=body,
            headers=headers,
            timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=read_seconds),
            retries=False,  # the next pass is the retry
            preload_content=False,
        )

    def _events(
        self, action: str, kind: str, response: urllib3.BaseHTTPResponse
    ) -> Iterator[tuple[str, Manifest]]:
        with self._reaching(action), response:
            for line in response:
                event = json.loads(line)
                subject = event["object"]
                if event["type"] == "ERROR":
                    raise KubernetesError(f"cannot {action}: {subject.get('message')}", subject.get("code"))
                yield event["type"], _tidy(kind, subject)

    @contextmanager
    def _reaching(self, action: str) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, OSError, json.JSONDecodeError, config.ConfigException) as error:
            cause = error.__cause__ or error
            raise KubernetesError(f"cannot {action} at {self.server}: {cause}") from error


def describe(manifest: Manifest) -> str:
    metadata = manifest["metadata"]
    return f"{manifest['kind']} {metadata.get('name') or metadata['generateName']}"


def attributes_of(right: Right) -> dict[str, str]:
    """In RBAC's own terms."""
    api_version, resource = _RESOURCES[right.kind]
    return {
        "verb": right.verb,
        "group": api_version.rpartition("/")[0],
        "resource": resource,
        "subresource": right.subresource,
        "name": right.name,
        "namespace": right.namespace,
    }


def _accept_any_clusters_ca(pool_settings: dict[str, Any]) -> None:
    """Verify the chain, its dates and the host name as kubectl does, without Python 3.13's strict X.509.

    The strict rules want key identifiers, which the CA of a cluster made with Kubernetes 1.16 or older lacks.
    The cluster's own CA is still the only one that is trusted.
    """
    context = urllib3.util.create_urllib3_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # urllib3 would load these again for each connection, which is unsafe in a context that threads share.
    certificate = pool_settings.pop("cert_file", None)
    key = pool_settings.pop("key_file", None)
    if certificate:
        context.load_cert_chain(certificate, key, password="")
    pool_settings["ssl_context"] = context


def _root(api_version: str) -> str:
    return "/api/v1" if api_version == "v1" else f"/apis/{api_version}"


def _url(
    kind: str, namespace: str | None = None, name: str | None = None, query: dict[str, Any] | None = None
) -> str:
    api_version, resource = _RESOURCES[kind]
    url = _root(api_version)
    if namespace:
        url += f"/namespaces/{quote(namespace, safe='')}"
    url += f"/{resource}"
    if name:
        url += f"/{quote(name, safe='')}"
    if query:
        url += "?" + urlencode({key: value for key, value in query.items() if value is not None})
    return url


def _url_of(manifest: Manifest) -> str:
    metadata = manifest["metadata"]
    return _url(manifest["kind"], metadata.get("namespace"), metadata["name"])


def _tidy(kind: str, item: Manifest) -> Manifest:
    """Lists leave out the kind. managedFields is half of an object, and an update without it keeps it."""
    item["metadata"].pop("managedFields", None)
    return {"apiVersion": _RESOURCES[kind][0], "kind": kind, **item}


def _why_refused(action: str, response: urllib3.BaseHTTPResponse) -> str:
    try:
        message = str(json.loads(response.data)["message"])
    except (TypeError, ValueError, KeyError):
        message = f"{response.status} {response.reason}"
    if response.status == HTTPStatus.NOT_FOUND and action.startswith(("list", "create")):
        return f"is Karpenter installed? {message}"
    return message
