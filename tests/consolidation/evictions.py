"""Kinds of pod, by what an eviction would cost them."""

from harness.clusters import mounts, node, pod, volume
from harness.world import A
from tests.consolidation.scenes import C5A
from zonal_ri.kube.labels import ZONE

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def owned_by(kind, **more):
    return {"metadata": {"ownerReferences": [{"kind": kind, "name": "work", "uid": "1", **more}]}}


def labelled(key):
    return {"metadata": {"labels": {"app": "work", key: "work"}}}


def annotated(key, value="work"):
    return {"metadata": {"annotations": {key: value}}}


def with_spec(**fields):
    return {"spec": fields}


def becoming(manifest, change):
    for part, fields in change.items():
        manifest[part] |= fields
    return manifest


# Each is a change to a Deployment's pod.
LOSES_WORK = {
    "restartPolicy Never": (with_spec(restartPolicy="Never"), "job-restart"),
    "restartPolicy OnFailure": (with_spec(restartPolicy="OnFailure"), "job-restart"),
    "an MPIJob's worker": (owned_by("MPIJob", controller=True), "job-restart"),
    "LeaderWorkerSet": (labelled("leaderworkerset.sigs.k8s.io/name"), "group-restart"),
    "JobSet": (labelled("jobset.sigs.k8s.io/jobset-name"), "group-restart"),
    "coscheduling": (labelled("scheduling.x-k8s.io/pod-group"), "group-restart"),
    "Kueue": (labelled("kueue.x-k8s.io/pod-group-name"), "group-restart"),
    "Volcano": (annotated("scheduling.k8s.io/group-name"), "group-restart"),
    "a workloadRef": (with_spec(workloadRef={"name": "work", "podGroup": "workers"}), "group-restart"),
    "Ray by label": (labelled("ray.io/cluster"), "group-restart"),
    "Ray by owner": (owned_by("RayCluster", controller=True), "group-restart"),
    "Spark": (labelled("spark-role"), "group-restart"),
}


NEVER_EVICTED = {
    "not safe to evict": (annotated(SAFE_TO_EVICT, "false"), "safe-to-evict"),
    "do-not-evict": (annotated("karpenter.sh/do-not-evict", "true"), "do-not-evict"),
    "owned by a ConfigMap": (owned_by("ConfigMap"), "ConfigMap work, is no controller"),
    "controlled by a ConfigMap": (owned_by("ConfigMap", controller=True), "nothing would recreate it"),
    "owned, and not controlled": (owned_by("Widget", controller=False), "nothing would recreate it"),
}


HARMLESS = {
    "a Deployment's": with_spec(restartPolicy="Always"),
    "safe to evict": annotated(SAFE_TO_EVICT, "true"),
    "an operator's": owned_by("Widget", controller=True),
    "a StatefulSet's, written by hand": owned_by("StatefulSet"),
}


def sharing_a_volume(mode):
    claim, persistent = volume("v", {ZONE: A})
    persistent["spec"]["accessModes"] = [mode]
    sharers = [pod(name, "A", **mounts("v")) for name in "ab"]
    return [node("A", C5A), node("D", C5A, nodepool=None), pod("d", "D"), *sharers, claim, persistent]
