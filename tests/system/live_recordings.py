"""Brings a recorded cluster to life: the same nodes, with the same pods, under real controllers."""

import json
from collections import defaultdict

from harness.world import DATA
from tests.system.kubelets import is_daemon, true_since_now
from tests.system.live_api import name_of
from tests.system.live_cloud import Cloud
from zonal_ri.kube.labels import CAPACITY_TYPE, INSTANCE_TYPE, NODEPOOL
from zonal_ri.sandbox import network

ZONE = "topology.kubernetes.io/zone"
HASHES = ("karpenter.sh/nodepool-hash", "karpenter.sh/nodepool-hash-version")
TERMINATION = "karpenter.sh/termination"
NODE_ONLY_LABELS = ("kubernetes.io/hostname", "karpenter.sh/initialized", "karpenter.sh/registered")


def load(live, name, budget, consolidate_after):
    folder = DATA / "karpenter/recorded" / name
    recorded = defaultdict(list)
    for item in json.loads((folder / "cluster.json").read_text())["items"]:
        recorded[item["kind"]].append(item)
    if (ris := folder / "ris.json").exists():
        for ri in json.loads(ris.read_text())["ReservedInstances"]:
            live.world.ec2.buy(ri["InstanceType"], ri["AvailabilityZone"], ri["InstanceCount"])

    nodepools = {
        name_of(nodepool): add_nodepool(live, nodepool, budget, consolidate_after)
        for nodepool in recorded["NodePool"]
    }
    # A running Karpenter would launch the NodeClaims again, and remove the nodes while they are empty.
    with live.without_karpenter():
        for node in recorded["Node"]:
            add_node(live, node, nodepools[node["metadata"]["labels"][NODEPOOL]])
        add_workloads(live, recorded["Pod"], recorded["DaemonSet"])
        live.world.sweep()


def afresh(recorded, **metadata):
    """The object without what its first cluster added to it."""
    kept = {
        key: recorded["metadata"][key]
        for key in ("name", "namespace", "labels")
        if key in recorded["metadata"]
    }
    return {
        "apiVersion": recorded["apiVersion"],
        "kind": recorded["kind"],
        "metadata": kept | metadata,
        "spec": recorded["spec"],
    }


def owned_by(owner):
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name_of(owner)}
    return [reference | {"uid": owner["metadata"]["uid"], "blockOwnerDeletion": True}]


def add_nodepool(live, recorded, budget, consolidate_after):
    """Returns it once Karpenter has hashed it. Its nodes need that hash, or they would drift."""
    annotations = {
        key: value for key, value in recorded["metadata"]["annotations"].items() if key not in HASHES
    }
    nodepool = afresh(recorded, annotations=annotations)
    if budget is not None:
        nodepool["spec"]["disruption"]["budgets"] = [{"nodes": budget}]
    if consolidate_after is not None:
        nodepool["spec"]["disruption"]["consolidateAfter"] = consolidate_after
    live.api.create(nodepool)

    def hashed():
        found = live.api.get("NodePool", name_of(nodepool))
        return HASHES[0] in found["metadata"].get("annotations", {}) and found

    return live.until(hashed)


def add_node(live, recorded, nodepool):
    labels = recorded["metadata"]["labels"]
    (owner,) = recorded["metadata"]["ownerReferences"]
    tags = {NODEPOOL: name_of(nodepool), "karpenter.k8s.aws/ec2nodeclass": "default"}
    instance_id = Cloud(live.world).launch(labels[INSTANCE_TYPE], labels[ZONE], labels[CAPACITY_TYPE], tags)
    live.kubelets.adopt(instance_id)
    provider_id = f"aws:///{labels[ZONE]}/{instance_id}"
    annotations = {key: value for key, value in nodepool["metadata"]["annotations"].items() if key in HASHES}
    managed = {"annotations": annotations, "finalizers": [TERMINATION]}

    claim_labels = {
        key: value
        for key, value in labels.items()
        if key not in NODE_ONLY_LABELS and not key.startswith("beta.")
    }
    claim = live.api.create(
        {
            "apiVersion": "karpenter.sh/v1",
            "kind": "NodeClaim",
            "metadata": {"name": owner["name"], "labels": claim_labels, "ownerReferences": owned_by(nodepool)}
            | managed,
            "spec": nodepool["spec"]["template"]["spec"],
        }
    )
    conditions = [
        condition
        for kind in ("Launched", "Registered", "Initialized", "Ready")
        for condition in true_since_now(kind, reason=kind, message="")
    ]
    resources = {key: recorded["status"][key] for key in ("capacity", "allocatable")}
    identity = {"providerID": provider_id, "nodeName": name_of(recorded), "imageID": network.IMAGE}
    live.api.patch_status(claim, resources | identity | {"conditions": conditions})

    node = afresh(recorded, ownerReferences=owned_by(claim), **managed)
    node["spec"]["providerID"] = provider_id
    node["status"] = resources | {"conditions": true_since_now("Ready", reason="KubeletReady")}
    live.api.create(node)


def add_workloads(live, pods, daemonsets):
    """Pods come first, already bound. A ReplicaSet then adopts them, and a Deployment adopts that."""
    replicas = defaultdict(list)
    for pod in pods:
        if not is_daemon(pod):
            replicas[pod["metadata"]["ownerReferences"][0]["name"]].append(pod)
            live.api.create(afresh(pod))
    for daemonset in daemonsets:
        live.api.create(afresh(daemonset))

    def all_run():
        return [pod["status"]["phase"] for pod in live.kubelets.seen("Pod")] == ["Running"] * len(pods)

    live.until(all_run)
    for kind in ("ReplicaSet", "Deployment"):
        for name, group in replicas.items():
            live.api.add(controller_of(kind, name, group))
        live.until(live.workloads_are_ready)
    live.until(all_run)


def controller_of(kind, replicaset, pods):
    labels = dict(pods[0]["metadata"]["labels"])
    if kind == "Deployment":
        labels.pop("pod-template-hash", None)
    spec = {key: value for key, value in pods[0]["spec"].items() if key != "nodeName"}
    name = labels["app"] if kind == "Deployment" else replicaset
    return workload(kind, name, len(pods), labels, spec)


def workload(kind, name, replicas, labels, pod_spec, annotations=None):
    template = {"metadata": {"labels": labels, "annotations": annotations or {}}, "spec": pod_spec}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": "default", "labels": labels},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    }
