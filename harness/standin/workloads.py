"""The controllers of Deployments, Jobs and PodDisruptionBudgets."""

import math
from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta


@dataclass
class Workload:
    """A replica keeps its number when its pod is replaced, so that its moves can be counted."""

    owner: dict  # the reference that its pods carry
    metadata: dict
    spec: dict
    replicas: int
    run_time: timedelta | None = None  # of a Job's pod, which starts again if it is evicted
    pods: dict[int, str | None] = field(default_factory=dict)  # each replica's pod, by its uid
    numbered: int = 0

    def add_replica(self, uid=None):
        self.pods[self.numbered] = uid
        self.numbered += 1


class Workloads:
    def __init__(self, store):
        self._store = store
        self.by_name = {}
        self.next_completion = None

    def adopt(self, pod):
        """Makes a given pod a replica, so that it is replaced if it is evicted."""
        metadata = pod["metadata"]
        owner = (metadata.get("ownerReferences") or [None])[0]
        if owner is None or owner["kind"] in ("DaemonSet", "Node"):
            return
        kept = {key: metadata[key] for key in ("namespace", "labels", "annotations") if key in metadata}
        spec = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
        workload = self.by_name.setdefault(owner["name"], Workload(owner, kept, spec, 0))
        workload.replicas += 1
        workload.add_replica(metadata["uid"])

    def replica_of(self, uid):
        for name, workload in self.by_name.items():
            for number, pod in workload.pods.items():
                if pod == uid:
                    return f"{name}/{number}"
        return uid

    def step(self, pods, now):
        live = {pod.uid: pod for pod in pods if not pod.terminating}
        completions = []
        for name, workload in self.by_name.items():
            if not (workload.replicas or workload.pods):
                continue
            if workload.run_time is not None:
                completions += self._complete(workload, live, now)
            while len(workload.pods) < workload.replicas:
                workload.add_replica()
            if len(workload.pods) > workload.replicas:
                self._scale_down(workload, live)
            for number, uid in workload.pods.items():
                if uid not in live:
                    workload.pods[number] = self._create(name, workload)
        self.next_completion = min(completions, default=None)

    def _complete(self, job, live, now):
        """Removes the pods that have run their time, and returns when the others will have."""
        ends = []
        for number, uid in list(job.pods.items()):
            if uid in live and live[uid].started:
                end = live[uid].started + job.run_time
                if now < end:
                    ends.append(end)
                else:
                    self._store.remove(live[uid].manifest)
                    del job.pods[number]
                    job.replicas -= 1
        return ends

    def _scale_down(self, workload, live):
        """As a ReplicaSet chooses: unbound pods, then those beside the most replicas, then the newest."""
        on_node = Counter(live[uid].node for uid in workload.pods.values() if uid in live)

        def rank(number):
            pod = live.get(workload.pods[number])
            return (on_node[pod.node] if pod and pod.node else math.inf), number

        for number in sorted(workload.pods, key=rank)[workload.replicas :]:
            if pod := live.get(workload.pods.pop(number)):
                self._store.begin_deletion(pod.manifest)

    def _create(self, name, workload):
        metadata = workload.metadata | {"generateName": f"{name}-", "ownerReferences": [workload.owner]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": workload.spec}
        return self._store.create(pod | {"status": {"phase": "Pending"}})["metadata"]["uid"]

    def update_budgets(self, pods):
        """A budget with neither `minAvailable` nor `maxUnavailable` keeps the status that it was given."""
        for budget in self._store.list("PodDisruptionBudget"):
            spec = budget["spec"]
            covered = [pod for pod in pods if not pod.terminating and pod.is_under(budget)]
            if "minAvailable" in spec:
                desired = _scaled(spec["minAvailable"], len(covered))
            elif "maxUnavailable" in spec:
                desired = max(0, len(covered) - _scaled(spec["maxUnavailable"], len(covered)))
            else:
                continue
            healthy = sum(1 for pod in covered if pod.node)
            status = {
                "expectedPods": len(covered),
                "desiredHealthy": desired,
                "currentHealthy": healthy,
                "disruptionsAllowed": max(0, healthy - desired),
            }
            if status != budget.get("status"):
                self._store.update_status(budget | {"status": status})


def _scaled(amount, total):
    return math.ceil(total * int(amount.removesuffix("%")) / 100) if isinstance(amount, str) else amount
