"""Builders of nodes and pods."""

from functools import cache

from harness.world import A
from zonal_ri.catalog.hardware import Hardware
from zonal_ri.kube.labels import CAPACITY_TYPE, HOSTNAME, NODEPOOL, OS, ZONE
from zonal_ri.kube.node_classes import NodeClass
from zonal_ri.kube.quantities import spell
from zonal_ri.launches import instance_types
from zonal_ri.sandbox.catalog import every_instance_type

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@cache
def facts(instance_type):
    """Its labels, capacity and allocatable resources."""
    hardware = Hardware.model_validate(every_instance_type()[instance_type])
    total = instance_types.capacity(hardware, NodeClass())
    return (
        instance_types.type_labels(hardware),
        total,
        instance_types.allocatable(hardware, NodeClass(), total),
    )


def node(
    name,
    instance_type,
    zone=A,
    capacity_type="on-demand",
    nodepool="default",
    labels=None,
    annotations=None,
    **spec,
):
    own, total, allocatable = facts(instance_type)
    own = own | {HOSTNAME: name, OS: "linux", ZONE: zone, CAPACITY_TYPE: capacity_type, NODEPOOL: nodepool}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": own | (labels or {}), "annotations": annotations},
        "spec": spec,
        "status": {
            "capacity": {resource: spell(resource, amount) for resource, amount in total.items()},
            "allocatable": {resource: spell(resource, amount) for resource, amount in allocatable.items()},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def container(cpu, memory="0", more=None, **rest):
    return {
        "name": "c",
        "image": "i",
        "resources": {"requests": {"cpu": cpu, "memory": memory, **(more or {})}},
        **rest,
    }


def pod(
    name,
    on,
    cpu="100m",
    memory="100Mi",
    more=None,
    app="web",
    owner="ReplicaSet",
    annotations=None,
    status=None,
    **spec,
):
    reference = {"apiVersion": "apps/v1", "kind": owner, "name": app, "uid": "1", "controller": True}
    owners = [reference] if owner else []
    metadata = {"name": name, "namespace": "default", "labels": {"app": app}, "ownerReferences": owners}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | {"annotations": annotations},
        "spec": {"nodeName": on, "containers": [container(cpu, memory, more)], **spec},
        "status": status or {"phase": "Running"},
    }


def pod_rule(rule, topology, app="web"):
    return {rule: {REQUIRED: [{"topologyKey": topology, "labelSelector": {"matchLabels": {"app": app}}}]}}


def spreading(topology, app="web", **fields):
    constraint = {"topologyKey": topology, "whenUnsatisfiable": "DoNotSchedule", "maxSkew": 1}
    return {
        "topologySpreadConstraints": [constraint | {"labelSelector": {"matchLabels": {"app": app}}} | fields]
    }


def apart(app="web"):
    return pod_rule("podAntiAffinity", HOSTNAME, app)


def mounts(*claims):
    return {"volumes": [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]}


def volume(name, reach=None, driver="ebs.csi.aws.com", labels=None):
    """A claim and its PersistentVolume, which the nodes with the labels in `reach` can use."""
    spec = {"csi": {"driver": driver, "volumeHandle": name}}
    if reach:
        wanted = [{"key": key, "operator": "In", "values": [value]} for key, value in reach.items()]
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": wanted}]}}
    return [
        {"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": {"volumeName": f"pv-{name}"}},
        {"kind": "PersistentVolume", "metadata": {"name": f"pv-{name}", "labels": labels}, "spec": spec},
    ]


def csi_node(name, limit, driver="ebs.csi.aws.com"):
    drivers = [{"name": driver, "nodeID": name, "allocatable": {"count": limit}}]
    return {"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": drivers}}


def pod_budget(name, allowed, app="web", **spec):
    return {
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": app}}, **spec},
        "status": {"disruptionsAllowed": allowed},
    }
