"""Signs that files hold only some of a cluster's pods. A node whose pods are missing would look empty."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from zonal_ri.kube.labels import COMPUTE_TYPE
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.pods import CountedDaemonSet, Pod, PodBudget

_SYSTEM = "kube-system"
_SYSTEM_IMAGES = ("/kube-proxy", "/amazon-k8s-cni")
_REMEDY = "list the pods of every namespace, with kubectl get pods -A and no selector"


class Gap(NamedTuple):
    message: str
    likely: bool  # False if the cluster could well be as it was listed


def find_gap(
    nodes: Collection[Node],
    pods: Sequence[Pod],
    daemonsets: Sequence[CountedDaemonSet],
    budgets: Sequence[PodBudget],
) -> Gap | None:
    if not nodes:
        return None
    if sign := _counted_but_not_listed(pods, daemonsets, budgets):
        return Gap(f"{sign}: {_REMEDY}", likely=True)
    namespaces = {pod.metadata.namespace for pod in pods}
    if len(namespaces) != 1:
        return None

    (namespace,) = namespaces
    narrow = f"every pod is in the namespace {namespace}"
    # EKS runs its own pods on every node, except in Auto Mode.
    ordinary = [node for node in nodes if node.labels.get(COMPUTE_TYPE) != "auto" and node.is_ec2]
    if namespace != _SYSTEM and (node := next(filter(_has_system_images, ordinary), None)):
        sign = f"{narrow}, though node {node.name} has the images of {_SYSTEM}'s pods"
        return Gap(f"{sign}: {_REMEDY}", likely=True)
    occupied = {pod.node_name for pod in pods if namespace != _SYSTEM or pod.reschedulable}
    managed = [node for node in nodes if node.nodepool and node.ready and not node.leaving]
    empty = [node for node in managed if node.name not in occupied]
    sign = f"{narrow}, and {len(empty)} of Karpenter's {len(managed)} nodes look empty"
    if len(empty) > max(1, len(managed) / 2):
        return Gap(
            f"{sign}: {_REMEDY}, or give no Kubernetes objects and let the cluster be read", likely=True
        )
    return Gap(f"{sign}. If they are not, {_REMEDY}", likely=False) if empty else None


def _counted_but_not_listed(
    pods: Sequence[Pod], daemonsets: Sequence[CountedDaemonSet], budgets: Sequence[PodBudget]
) -> str | None:
    daemons = {(pod.metadata.namespace, pod.owner("DaemonSet")) for pod in pods}
    for daemonset in daemonsets:
        namespace = daemonset.metadata.namespace
        if (ready := daemonset.status.number_ready) and (namespace, daemonset.name) not in daemons:
            return f"DaemonSet {namespace}/{daemonset.name} has {ready} ready pods, and none is listed"
    namespaces = {pod.metadata.namespace for pod in pods}
    for budget in budgets:
        namespace = budget.metadata.namespace
        if (healthy := budget.status.current_healthy) and namespace not in namespaces:
            return f"PodDisruptionBudget {namespace}/{budget.name} has {healthy} pods, and none is listed"
    return None


def _has_system_images(node: Node) -> bool:
    names = (name for image in node.status.images for name in image.names)
    return any(wanted in name for name in names for wanted in _SYSTEM_IMAGES)
