"""Why a pod may not be evicted, wherever it would go."""

import re

from zonal_ri.consolidation.checker.fields import find, flag, items, text, texts
from zonal_ri.consolidation.checker.nodes import Node
from zonal_ri.consolidation.checker.pods import Pod
from zonal_ri.consolidation.checker.state import State

_BUILT_IN_CONTROLLERS = {"Job", "ReplicaSet", "ReplicationController", "StatefulSet"}
_PASSIVE_KINDS = {"ConfigMap", "PersistentVolumeClaim", "Secret", "Service", "ServiceAccount"}
_KIND_WITH_WORK = re.compile(r".*Job|JobSet|LeaderWorkerSet|RayCluster|SparkApplication|Workflow")
_MEMBERSHIP_KEY = re.compile(
    r"leaderworkerset\.sigs\.k8s\.io/name|jobset\.sigs\.k8s\.io/jobset-name|training\.kubeflow\.org/job-name"
    r"|ray\.io/(cluster|node-type|is-ray-node)|dask\.org/cluster-name"
    r"|spark-(role|app-selector)|sparkoperator\.k8s\.io/app-name"
    r"|scheduling\.x-k8s\.io/pod-group|pod-group\.scheduling\.sigs\.k8s\.io(/name)?"
    r"|(kueue\.x-k8s\.io/)?pod-group-name|scheduling\.(k8s\.io|volcano\.sh)/group-name"
    r"|gang\.scheduling\.koordinator\.sh/name|yunikorn\.apache\.org/task-group-name|grove\.io/podgang"
)


def pods_do_not_ask_to_stay(state: State, node: Node) -> str | None:
    for pod in _evicted_from(node):
        annotations = texts(pod.manifest, "metadata", "annotations")
        safe = annotations.get("cluster-autoscaler.kubernetes.io/safe-to-evict", "")
        if safe.lower() in ("false", "on-completion"):
            return f"{pod.key} is not safe to evict"
        if annotations.get("karpenter.sh/do-not-evict", "").lower() == "true":
            return f"{pod.key} is annotated do-not-evict"
    return None


def pods_are_recreated(state: State, node: Node) -> str | None:
    for pod in _evicted_from(node):
        owners = items(pod.manifest, "metadata", "ownerReferences")
        controllers = {text(owner, "kind") for owner in owners if flag(owner, "controller")}
        if not controllers - _PASSIVE_KINDS and not pod.owner_kinds & _BUILT_IN_CONTROLLERS:
            return f"nothing would recreate {pod.key}"
    return None


def no_work_is_lost_unattended(state: State, node: Node) -> str | None:
    if not state.settings.unattended:
        return None
    for pod in _evicted_from(node):
        if text(pod.spec, "restartPolicy") not in ("", "Always"):
            return f"{pod.key} runs to completion"
        keys = [*pod.labels, *texts(pod.manifest, "metadata", "annotations")]
        if (
            any(map(_MEMBERSHIP_KEY.fullmatch, keys))
            or any(map(_KIND_WITH_WORK.fullmatch, pod.owner_kinds))
            or find(pod.spec, "workloadRef")
            or find(pod.spec, "schedulingGroup")
        ):
            return f"{pod.key} is part of a job or a group"
    return None


def volumes_can_follow(state: State, node: Node) -> str | None:
    mounted_by: dict[str, Pod] = {}
    for pod in _evicted_from(node):
        for volume in state.volumes.of(pod):
            modes = set(items(volume.manifest, "spec", "accessModes"))
            exclusive = modes and modes <= {"ReadWriteOnce", "ReadWriteOncePod"}
            other = mounted_by.setdefault(volume.name, pod)
            if exclusive and other is not pod and state.origin(other) is state.origin(pod):
                return f"{pod.key} and {other.key} need one node for the volume {volume.name}"
    return None


def _evicted_from(node: Node) -> list[Pod]:
    return [pod for pod in node.pods if pod.reschedulable and not pod.terminating]


REMOVAL_RULES = (pods_do_not_ask_to_stay, pods_are_recreated, no_work_is_lost_unattended, volumes_can_follow)
