"""A seeded cluster of full nodes, whose pods have the size and variety of those that EKS writes."""

import json
import random
import uuid
import zlib
from datetime import timedelta
from typing import NamedTuple

from harness.clusters import REQUIRED, facts, node, pod_budget, spreading, volume
from harness.objects import ON_DEMAND, OPT_IN, daemonset, node_class, nodepool, types
from harness.world import START
from zonal_ri.accounting.times import iso
from zonal_ri.kube.labels import HASH, HASH_VERSION, HOSTNAME, ZONE

PAID = "m5.4xlarge"
RESERVED = "m6a.4xlarge"
ZONES = ("us-east-1a", "us-east-1b")
PODS_A_NODE = 30  # as at Kubernetes' limits of 150,000 pods and 5,000 nodes

_DAEMONS = ("aws-node", "kube-proxy", "ebs-csi-node")
_DAEMON_MILLICPUS = 50
_HASHES = {HASH: "1234567890", HASH_VERSION: "v3"}
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")


class Workload(NamedTuple):
    namespace: str
    name: str
    kind: str
    millicpus: int
    memory_mib: int
    has_sidecar: bool
    preference: str | None


class Replica(NamedTuple):
    workload: Workload
    number: int
    node: int


def build(pods, seed):
    """Every object but the pods, and what `pod_of` needs to write each of those."""
    rng = random.Random(seed)
    nodes = pods // PODS_A_NODE
    homes = [number for number in range(nodes) for _ in range(PODS_A_NODE - len(_DAEMONS))]
    rng.shuffle(homes)
    default = nodepool(
        "default", ON_DEMAND, types(PAID, RESERVED), metadata=OPT_IN | {"annotations": _HASHES}
    )
    objects = [node_class(), default]
    replicas = []
    for name in _DAEMONS:
        objects.append(daemonset(name) | {"metadata": {"name": name, "namespace": "kube-system"}})
        workload = Workload("kube-system", name, "DaemonSet", _DAEMON_MILLICPUS, 64, False, None)
        replicas += [Replica(workload, number, number) for number in range(nodes)]
    for number in range(nodes):
        objects += _machine(number, default)
    while homes:
        workload = _workload(rng, len(replicas))
        size = min(len(homes), 500, 1 + int(rng.lognormvariate(1.3, 1.4)))  # half have 4 replicas or fewer
        its_own = [Replica(workload, number, homes.pop()) for number in range(size)]
        replicas += its_own
        objects += _beside(workload, its_own)
    return objects, sorted(replicas, key=lambda each: each.workload[:2])


def _workload(rng, number):
    share = (facts(PAID)[2]["cpu"] - len(_DAEMONS) * _DAEMON_MILLICPUS) // (PODS_A_NODE - len(_DAEMONS))
    return Workload(
        namespace=f"team-{rng.randrange(200)}",
        name=f"service-{number}",
        kind=rng.choices(("ReplicaSet", "StatefulSet", "Job"), (91, 8, 1))[0],
        millicpus=share - rng.randrange(10, 20),
        memory_mib=rng.choice((128, 256, 512, 768, 1024, 1536)),
        has_sidecar=rng.random() < 0.3,
        preference=rng.choices((None, "apart", "spread"), (80, 15, 5))[0],
    )


def _beside(workload, replicas):
    """Its PodDisruptionBudget and its volumes."""
    found = [pod_budget(workload.name, 1, app=workload.name)] if len(replicas) > 10 else []
    for replica in replicas if workload.kind == "StatefulSet" else ():
        found += volume(f"data-{workload.name}-{replica.number}", {ZONE: _zone(replica.node)})
    for each in found:
        if each["kind"] != "PersistentVolume":
            each["metadata"]["namespace"] = workload.namespace
    return found


def _zone(number):
    return ZONES[number % len(ZONES)]


def _node_name(number):
    return f"ip-10-{number // 250}-{number % 250}-7.ec2.internal"


def _machine(number, default):
    name = _node_name(number)
    provider_id = f"aws:///{_zone(number)}/i-{number:017x}"
    machine = node(name, PAID, _zone(number), providerID=provider_id)
    machine["status"]["images"] = [{"names": [_image(f"service-{n}")], "sizeBytes": 10**8} for n in range(30)]
    since = iso(START - timedelta(days=1, seconds=number))
    conditions = [
        {"type": each, "status": "True", "reason": each, "message": "", "lastTransitionTime": since}
        for each in ("Launched", "Registered", "Initialized", "Ready", "Consolidatable")
    ]
    labels = {key: value for key, value in machine["metadata"]["labels"].items() if key != HOSTNAME}
    claim = {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {"name": f"default-{number}", "labels": labels, "annotations": _HASHES},
        "spec": default["spec"]["template"]["spec"],
        "status": machine["status"] | {"nodeName": name, "providerID": provider_id, "conditions": conditions},
    }
    driver = {"name": "ebs.csi.aws.com", "nodeID": f"i-{number:017x}", "allocatable": {"count": 25}}
    return [machine, claim, {"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": [driver]}}]


def _image(name):
    return f"registry.example/{name}@sha256:{uuid.uuid5(uuid.NAMESPACE_DNS, name).hex * 2}"


def node_of(replica):
    return _node_name(replica.node)


def pod_of(replica):
    workload = replica.workload
    uid = uuid.uuid5(uuid.NAMESPACE_DNS, f"{workload.name}/{replica.number}")
    is_stateful = workload.kind == "StatefulSet"
    name = f"{workload.name}-{replica.number if is_stateful else uid.hex[:10]}"
    started = iso(START - timedelta(days=1, seconds=uid.int % 10**6))
    address = f"10.{uid.bytes[0]}.{uid.bytes[1]}.{uid.bytes[2]}"
    labels = {"app": workload.name, "team": workload.namespace, "app.kubernetes.io/managed-by": "Helm"}
    labels["pod-template-hash"] = f"{zlib.crc32(workload.name.encode()):x}"
    if is_stateful:
        labels |= {
            "statefulset.kubernetes.io/pod-name": name,
            "apps.kubernetes.io/pod-index": str(replica.number),
        }
    owner = {"apiVersion": "apps/v1", "kind": workload.kind, "name": workload.name, "controller": True}
    spec = _spec(replica, token=f"kube-api-access-{uid.hex[-5:]}")
    statuses = [
        {
            "name": container["name"],
            "containerID": f"containerd://{uid.hex * 2}",
            "imageID": container["image"],
            "ready": True,
            "restartCount": uid.int % 3,
            "state": {"running": {"startedAt": started}},
            "resources": container["resources"],
            "allocatedResources": container["resources"]["requests"],
        }
        for container in spec["containers"]
    ]
    status = {
        "phase": "Running",
        "startTime": started,
        "podIP": address,
        "podIPs": [{"ip": address}],
        "qosClass": "Burstable",
        "conditions": [
            {"type": each, "status": "True", "lastTransitionTime": started} for each in _CONDITIONS
        ],
        "containerStatuses": statuses,
    }
    managed = [
        {"manager": "kubelet", "time": started, "fieldsV1": _field_set(part)} for part in (spec, status)
    ]
    metadata = {
        "name": name,
        "namespace": workload.namespace,
        "uid": str(uid),
        "resourceVersion": "1",
        "creationTimestamp": started,
        "labels": labels,
        "annotations": {
            "prometheus.io/scrape": "true",
            "example.com/network": json.dumps({"ips": [address]}),
        },
        "ownerReferences": [owner | {"uid": str(uuid.uuid5(uuid.NAMESPACE_DNS, workload.name))}],
        "managedFields": managed,
    }
    return {"metadata": metadata, "spec": spec, "status": status}


def _spec(replica, token):
    workload = replica.workload
    containers = [_container(workload.name, workload.millicpus, workload.memory_mib, token)]
    if workload.has_sidecar:
        containers.append(_container("proxy", 10, 64, token))
    sources = [{"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}]
    spec = {
        "nodeName": node_of(replica),
        "containers": containers,
        "restartPolicy": "Never" if workload.kind == "Job" else "Always",
        "schedulerName": "default-scheduler",
        "serviceAccountName": workload.name,
        "terminationGracePeriodSeconds": 30,
        "tolerations": [
            {
                "key": f"node.kubernetes.io/{key}",
                "operator": "Exists",
                "effect": "NoExecute",
                "tolerationSeconds": 300,
            }
            for key in ("not-ready", "unreachable")
        ],
        "volumes": [{"name": token, "projected": {"defaultMode": 420, "sources": sources}}],
    }
    if workload.kind == "StatefulSet":
        claim = {"claimName": f"data-{workload.name}-{replica.number}"}
        spec["volumes"].append({"name": "data", "persistentVolumeClaim": claim})
    if workload.kind == "DaemonSet":
        by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_of(replica)]}]}
        spec["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [by_name]}}}
    elif workload.preference == "apart":
        term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": workload.name}}}
        spec["affinity"] = {"podAntiAffinity": {_PREFERRED: [{"weight": 100, "podAffinityTerm": term}]}}
    elif workload.preference == "spread":
        spec |= spreading(ZONE, workload.name, whenUnsatisfiable="ScheduleAnyway")
    return spec


def _container(name, millicpus, memory_mib, token):
    memory = {"memory": f"{memory_mib}Mi"}
    probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10}
    return {
        "name": name,
        "image": _image(name),
        "env": [{"name": f"SETTING_{number}", "value": f"{name}-value-{number}"} for number in range(20)],
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "resources": {"requests": {"cpu": f"{millicpus}m", **memory}, "limits": memory},
        "livenessProbe": probe,
        "readinessProbe": probe,
        "volumeMounts": [{"name": token, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
    }


def _field_set(value):
    if isinstance(value, list):
        return {f'k:{{"name":"{number}"}}': _field_set(member) for number, member in enumerate(value[:2])}
    return (
        {f"f:{key}": _field_set(member) for key, member in value.items()} if isinstance(value, dict) else {}
    )
