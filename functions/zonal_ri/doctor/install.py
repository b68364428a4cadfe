"""Deployments as the cluster has them, and the flags and settings that sync's runs with."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, Self

from zonal_ri.errors import KubernetesError
from zonal_ri.inputs.options import CommitmentOptions
from zonal_ri.kube.schema import Manifest

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube

NAME_LABEL = "app.kubernetes.io/name"


class ServiceAccount(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True, kw_only=True)
class Deployment:
    namespace: str
    name: str
    wanted: int
    ready: int
    service_account: ServiceAccount
    labels: dict[str, str]
    image: str
    words: list[str]  # the command and its arguments, with --flag=value as two words
    variables: dict[str, str]  # without those from Secrets, which are never read

    @classmethod
    def of(cls, kube: "Kube", manifest: Manifest, container_name: str) -> Self:
        metadata = manifest["metadata"]
        namespace = metadata["namespace"]
        pod = manifest["spec"]["template"]["spec"]
        containers = pod["containers"]
        container = next((each for each in containers if each["name"] == container_name), containers[0])
        variables = _variables(kube, namespace, container)
        words = []
        for word in (*container.get("command", ()), *container.get("args", ())):
            expanded = re.sub(r"\$\((\w+)\)", lambda found: variables.get(found[1], found[0]), word)
            words += expanded.split("=", 1) if expanded.startswith("--") else [expanded]
        return cls(
            namespace=namespace,
            name=metadata["name"],
            wanted=manifest["spec"].get("replicas", 1),
            ready=manifest.get("status", {}).get("readyReplicas", 0),
            service_account=ServiceAccount(namespace, pod.get("serviceAccountName") or "default"),
            labels=metadata.get("labels") or {},
            image=container["image"],
            words=words,
            variables=variables,
        )

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def readiness(self) -> str:
        return f"Deployment {self} has {self.ready} of {self.wanted} replicas ready"

    @property
    def logs(self) -> str:
        return f"`kubectl logs -n {self.namespace} deploy/{self.name}`"

    @property
    def how_to_start(self) -> str:
        if self.wanted:
            return f"See {self.logs}, and the events of its pods"
        return f"`kubectl scale -n {self.namespace} deploy/{self.name} --replicas 1`"

    def values(self, flag: str) -> list[str]:
        return [value for word, value in pairwise(self.words) if word == flag]

    def setting(self, flag: str, variable: str | None = None) -> str | None:
        """As on the command line, the last flag wins, and any flag beats the variable."""
        return next(reversed(self.values(flag)), None) or self.variables.get(variable or "")


@dataclass(frozen=True)
class Install:
    sync: Deployment
    others: list[Deployment]  # further installs of sync

    @property
    def cluster(self) -> str | None:
        return self.sync.setting("--cluster", "ZONAL_RI_CLUSTER")

    @property
    def table(self) -> str | None:
        return self.sync.setting("--table", "ZONAL_RI_TABLE")

    @property
    def region(self) -> str | None:
        return self.sync.setting("--region", "AWS_DEFAULT_REGION")

    @property
    def dry_run(self) -> bool:
        return "--dry-run" in self.sync.words

    @property
    def overlays(self) -> bool:
        return "--overlays" in self.sync.words

    @property
    def consolidates(self) -> bool:
        return "--consolidate" in self.sync.words

    @property
    def refills(self) -> bool:
        return self.consolidates or "--refill" in self.sync.words

    @property
    def commitments(self) -> CommitmentOptions:
        not_sharing = ",".join(self.sync.values("--no-sharing")).replace("-", "")
        return CommitmentOptions(
            organization="--organization" in self.sync.words,
            role=self.sync.setting("--role"),
            not_sharing=frozenset(filter(None, not_sharing.split(","))),
        )


def deployments(kube: "Kube", app: str, container: str) -> list[Deployment]:
    """The readiest first. A chart labels its Deployments, and the kustomization only names them."""
    manifests = kube.list("Deployment", f"{NAME_LABEL}={app}")
    if not manifests:
        manifests = [
            each for page in kube.pages("Deployment", fields=f"metadata.name={app}") for each in page.items
        ]
    return sorted((Deployment.of(kube, each, container) for each in manifests), key=lambda each: -each.ready)


def _variables(kube: "Kube", namespace: str, container: Manifest) -> dict[str, str]:
    def data_of(reference: Manifest) -> dict[str, str]:
        with suppress(KubernetesError):  # the settings are then unknown, and the checks say so
            return (kube.get("ConfigMap", reference["name"], namespace) or {}).get("data") or {}
        return {}

    variables: dict[str, str] = {}
    for source in container.get("envFrom", ()):
        if reference := source.get("configMapRef"):
            variables |= {source.get("prefix", "") + key: text for key, text in data_of(reference).items()}
    for each in container.get("env", ()):
        reference = each.get("valueFrom", {}).get("configMapKeyRef")
        variables[each["name"]] = (
            data_of(reference).get(reference["key"], "") if reference else each.get("value", "")
        )
    return {name: text for name, text in variables.items() if text}
