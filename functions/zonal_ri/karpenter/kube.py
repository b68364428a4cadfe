"""A Kubernetes cluster, in plain dicts, with failures in words that a user can act on."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import yaml
from kubernetes import client, config
from urllib3.exceptions import HTTPError

from zonal_ri.errors import InputError, ZonalRiError
from zonal_ri.inventory.exports import Exports
from zonal_ri.karpenter.generated import Manifest

_PATHS = {
    "NodePool": ("karpenter.sh", "v1", "nodepools"),
    "NodeClaim": ("karpenter.sh", "v1", "nodeclaims"),
    "NodeOverlay": ("karpenter.sh", "v1alpha1", "nodeoverlays"),
    "EC2NodeClass": ("karpenter.k8s.aws", "v1", "ec2nodeclasses"),
    "NodeClass": ("eks.amazonaws.com", "v1", "nodeclasses"),
    "DaemonSet": ("apps", "v1", "daemonsets"),
    "PodDisruptionBudget": ("policy", "v1", "poddisruptionbudgets"),
}
_MAY_NOT_EXIST = {"NodeOverlay", "EC2NodeClass", "NodeClass"}
_TIMEOUT = (3.0, 15.0)


class KubernetesError(ZonalRiError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Kube:
    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        settings, path = client.Configuration(), kubeconfig or os.environ.get("KUBECONFIG")
        try:
            if "KUBERNETES_SERVICE_HOST" in os.environ and not (path or context):
                config.load_incluster_config(settings)
            else:
                config.load_kube_config(path, context, settings, persist_config=False)
        except (config.ConfigException, OSError, yaml.YAMLError, TypeError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"no usable kubeconfig at {path or '~/.kube/config'}: {cause}") from error
        settings.retries = 0  # the next pass is the retry
        self.server: str = settings.host
        api = client.ApiClient(settings)
        self._objects, self._core = client.CustomObjectsApi(api), client.CoreV1Api(api)

    def export(self, *kinds: str) -> Exports:
        found = Exports()
        for kind in kinds:
            found.add("the cluster", self.list(kind))
        return found

    def list(self, kind: str, selector: str | None = None) -> list[Manifest]:
        """In every namespace, whole or not at all."""
        core: dict[str, Any] = {"Node": self._core.list_node, "Pod": self._core.list_pod_for_all_namespaces}
        page_of = core.get(kind) or partial(self._objects.list_cluster_custom_object, *_PATHS[kind])
        items: list[Manifest] = []
        token = None
        try:
            with self._calling(f"list {kind}"):
                while True:
                    raw: Any = page_of(
                        label_selector=selector,
                        limit=500,
                        _continue=token,
                        _preload_content=False,
                        _request_timeout=_TIMEOUT,
                    )
                    if raw.status != 200:
                        raise client.ApiException(http_resp=raw)
                    page = json.loads(raw.data)
                    items += ({"kind": kind, **item} for item in page["items"] or ())
                    if not (token := page["metadata"].get("continue")):
                        return items
        except KubernetesError as error:
            if error.status == 404 and kind in _MAY_NOT_EXIST:
                return []
            raise

    def create(self, manifest: Manifest) -> None:
        with self._calling(f"create {describe(manifest)}"):
            self._objects.create_cluster_custom_object(
                *_PATHS[manifest["kind"]], manifest, _request_timeout=_TIMEOUT
            )

    def update(self, manifest: Manifest) -> None:
        """Refused if the object has changed since its resourceVersion was read."""
        with self._calling(f"update {describe(manifest)}"):
            self._objects.replace_cluster_custom_object(
                *_PATHS[manifest["kind"]], manifest["metadata"]["name"], manifest, _request_timeout=_TIMEOUT
            )

    def delete(self, manifest: Manifest) -> None:
        """Refused if the object has changed since it was read."""
        metadata = manifest["metadata"]
        unchanged = client.V1Preconditions(uid=metadata["uid"], resource_version=metadata["resourceVersion"])
        with self._calling(f"delete {describe(manifest)}"):
            self._objects.delete_cluster_custom_object(
                *_PATHS[manifest["kind"]],
                metadata["name"],
                body=client.V1DeleteOptions(preconditions=unchanged),
                _request_timeout=_TIMEOUT,
            )

    @contextmanager
    def _calling(self, action: str) -> Iterator[None]:
        try:
            yield
        except client.ApiException as error:
            hint = "is Karpenter installed? " * (
                error.status == 404 and not action.startswith(("update", "delete"))
            )
            raise KubernetesError(f"cannot {action}: {hint}{_message(error)}", error.status) from error
        except (HTTPError, OSError, json.JSONDecodeError) as error:
            raise KubernetesError(
                f"cannot {action} at {self.server}: {getattr(error, 'reason', error)}"
            ) from error


def describe(manifest: Manifest) -> str:
    return f"{manifest['kind']} {manifest['metadata']['name']}"


def _message(error: Any) -> str:
    try:
        return str(json.loads(error.body)["message"])
    except (TypeError, ValueError, KeyError):
        return f"{error.status} {error.reason}"
