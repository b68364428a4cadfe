"""Builders of catalogs and Kubernetes objects, as the AWS CLI and kubectl print them."""

import json

from harness.world import G5, A, B
from zonal_ri.kube.labels import CAPACITY_TYPE, INSTANCE_TYPE, NODEPOOL
from zonal_ri.sandbox import catalog as sandbox

GPU = "nvidia.com/gpu"
PRICES = sandbox.ON_DEMAND | {"c4.large": 0.1, "g6f.2xlarge": 0.475, "m6g.large": 0.077, "c5.metal": 4.08}


def catalog(prices=PRICES, spot=(), zones=(A, B)):
    """`prices` names the types; a price of None is unknown. `spot` has (type, zone, price)."""
    return [
        {"InstanceTypes": [sandbox.every_instance_type()[name] for name in prices]},
        {"InstanceTypeOfferings": [{"InstanceType": name, "Location": z} for name in prices for z in zones]},
        {
            "PriceList": [
                json.dumps(sandbox.product(*price)) for price in prices.items() if price[1] is not None
            ]
        },
        {
            "SpotPriceHistory": [
                {"InstanceType": t, "AvailabilityZone": z, "SpotPrice": str(p)} for t, z, p in spot
            ]
        },
    ]


def need(key, operator, *values, **more):
    return {"key": key, "operator": operator, "values": list(values), **more}


def types(*names):
    return need(INSTANCE_TYPE, "In", *names)


def capacity(*kinds):
    return need(CAPACITY_TYPE, "In", *kinds)


ON_DEMAND = capacity("on-demand")


def class_ref(name="default", kind="EC2NodeClass"):
    return {"group": "karpenter.k8s.aws", "kind": kind, "name": name}


def node_claim(name, *requirements, requests=None, nodepool=None, node_class=None, **rest):
    spec = {"requirements": list(requirements), "resources": {"requests": requests or {"cpu": "100m"}}}
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {"name": name, "labels": {NODEPOOL: nodepool} if nodepool else {}},
        "spec": spec | ({"nodeClassRef": class_ref(node_class)} if node_class else {}),
        **rest,
    }


def gpu_claim(name, *names, **rest):
    return node_claim(name, ON_DEMAND, types(*names or [G5, "g4dn.xlarge"]), requests={GPU: 1}, **rest)


def nodepool(name, *requirements, node_class="default", labels=None, taints=(), metadata=None, **spec):
    template = {"requirements": list(requirements), "nodeClassRef": class_ref(node_class)}
    template |= {"taints": list(taints)} if taints else {}
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": name, **(metadata or {})},
        "spec": {"template": {"metadata": {"labels": labels or {}}, "spec": template}, **spec},
    }


def node_class(name="default", zones=(A, B), alias="al2023@latest", annotations=None, **spec):
    return {
        "apiVersion": "karpenter.k8s.aws/v1",
        "kind": "EC2NodeClass",
        "metadata": {"name": name, "annotations": annotations or {}},
        "spec": {"amiSelectorTerms": [{"alias": alias}], **spec},
        "status": {"subnets": [{"zone": zone} for zone in zones]},
    }


def overlay(name, *requirements, **spec):
    return {
        "apiVersion": "karpenter.sh/v1alpha1",
        "kind": "NodeOverlay",
        "metadata": {"name": name},
        "spec": {"requirements": list(requirements), **spec},
    }


TAINT = {"key": GPU, "effect": "NoSchedule"}
OPT_IN = {"labels": {"zonal-ri/enabled": "true"}}


def original(name="gpu", *requirements, **rest):
    """A NodePool that is opted in, and may have GPU RIs."""
    return nodepool(name, *requirements, **({"taints": [TAINT], "metadata": OPT_IN} | rest))


def owned_by(name, cluster="prod"):
    """The tags that Karpenter puts on an instance."""
    return {NODEPOOL: name, "eks:eks-cluster-name": cluster}


def daemonset(name="agent", **pod):
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [{"name": "c", "image": "i"}], **pod},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    }
