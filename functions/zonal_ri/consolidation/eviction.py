"""The one rule for whether a pod may be evicted. It judges by the pod alone.

blockers.py adds what depends on the rest of the cluster, such as PodDisruptionBudgets.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from zonal_ri.accounting.times import parse_duration
from zonal_ri.kube.labels import DO_NOT_DISRUPT
from zonal_ri.kube.pods import Pod
from zonal_ri.kube.schema import Owner

# Karpenter no longer reads the first of these, and never read the second. The pod's author still means them.
_ASKING_TO_STAY = (
    ("karpenter.sh/do-not-evict", "true"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "on-completion"),
)

# These recreate a pod, even if a manifest that was written by hand leaves out `controller: true`.
_WORKLOAD_KINDS = frozenset({"ReplicaSet", "ReplicationController", "StatefulSet", "Job"})
# These run nothing, whatever the reference says.
_DATA_KINDS = frozenset({"ConfigMap", "Secret", "Service", "ServiceAccount", "PersistentVolumeClaim"})

# The labels and annotations of a pod whose loss restarts its group, or loses what the group holds in memory.
_GROUP_KEYS = frozenset(
    {
        "leaderworkerset.sigs.k8s.io/name",
        "jobset.sigs.k8s.io/jobset-name",
        "training.kubeflow.org/job-name",
        "ray.io/cluster",
        "ray.io/node-type",
        "ray.io/is-ray-node",
        "spark-role",
        "spark-app-selector",
        "sparkoperator.k8s.io/app-name",
        "dask.org/cluster-name",
        # Gang scheduling: coscheduling, Kueue, Volcano, KAI, Koordinator, YuniKorn and Grove.
        "scheduling.x-k8s.io/pod-group",
        "pod-group.scheduling.sigs.k8s.io",
        "pod-group.scheduling.sigs.k8s.io/name",
        "kueue.x-k8s.io/pod-group-name",
        "scheduling.k8s.io/group-name",
        "scheduling.volcano.sh/group-name",
        "pod-group-name",
        "gang.scheduling.koordinator.sh/name",
        "yunikorn.apache.org/task-group-name",
        "grove.io/podgang",
    }
)
_GROUP_KINDS = frozenset({"LeaderWorkerSet", "JobSet", "RayCluster", "SparkApplication", "Workflow"})


class Harm(Enum):
    PROTECTED = auto()  # Karpenter itself would not evict it
    FORBIDDEN = auto()  # it asks not to be evicted, in words that Karpenter does not read
    GONE_FOR_GOOD = auto()
    LOSES_WORK = auto()
    RESTARTS_GROUP = auto()


@dataclass(frozen=True)
class Objection:
    harm: Harm
    reason: str

    def bars(self, *, unattended: bool) -> bool:
        """A person who reads the plan may accept a restart, which is then a named risk."""
        return unattended or self.harm in (Harm.PROTECTED, Harm.FORBIDDEN, Harm.GONE_FOR_GOOD)


def objection_to_evicting(pod: Pod, now: datetime) -> Objection | None:
    """The gravest one. None if the pod would simply run again elsewhere, or is ending anyway."""
    if pod.metadata.deletion_timestamp:
        return None
    if _do_not_disrupt(pod, now):
        return Objection(Harm.PROTECTED, f"it is annotated {DO_NOT_DISRUPT}")
    if not pod.reschedulable:  # it belongs to its node
        return None
    for key, value in _ASKING_TO_STAY:
        if pod.metadata.annotations.get(key, "").lower() == value:
            return Objection(Harm.FORBIDDEN, f'it is annotated {key}: "{value}"')
    if reason := _why_not_recreated(pod):
        return Objection(Harm.GONE_FOR_GOOD, reason)
    return objection_to_restarting(pod)


def objection_to_restarting(pod: Pod) -> Objection | None:
    """The part of the rule that a plan may name as a risk."""
    if runs_to_completion(pod):
        return Objection(Harm.LOSES_WORK, "it runs to completion, and would lose its work")
    if sign := _sign_of_a_group(pod):
        return Objection(Harm.RESTARTS_GROUP, f"it is one of a group that would lose its work ({sign})")
    return None


def _do_not_disrupt(pod: Pod, now: datetime) -> bool:
    """The annotation is "true", or how long after its start the pod is protected."""
    value = pod.metadata.annotations.get(DO_NOT_DISRUPT, "")
    if protected_for := parse_duration(value):
        started = pod.start_time
        return started is None or now - started < protected_for
    return value == "true"


def _why_not_recreated(pod: Pod) -> str | None:
    owners = pod.metadata.owner_references
    if any(map(_recreates, owners)):
        return None
    if not owners:
        return "it has no owner, so nothing would recreate it"
    return f"its owner, {owners[0].kind} {owners[0].name}, is no controller, so nothing would recreate it"


def _recreates(owner: Owner) -> bool:
    return owner.kind in _WORKLOAD_KINDS or (owner.controller and owner.kind not in _DATA_KINDS)


def runs_to_completion(pod: Pod) -> bool:
    """A job's workers can have `restartPolicy: Always`, as an MPIJob's do, so its kind counts too."""
    if pod.spec.restart_policy != "Always":
        return True
    return any(owner.kind.endswith("Job") for owner in pod.metadata.owner_references)


def _sign_of_a_group(pod: Pod) -> str | None:
    if keys := _GROUP_KEYS.intersection([*pod.metadata.labels, *pod.metadata.annotations]):
        return min(keys)
    if pod.spec.workload_ref or pod.spec.scheduling_group:
        return "its spec names a pod group"
    return next((owner.kind for owner in pod.metadata.owner_references if owner.kind in _GROUP_KINDS), None)
