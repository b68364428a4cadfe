"""Small clusters, and their catalog, for the commands that price a plan."""

from harness.clusters import node, pod
from harness.objects import ON_DEMAND, node_claim, node_class, nodepool, types
from tests.exported import A, instance

CATALOG = {"m5.large": 0.096, "c5.large": 0.085, "c5.4xlarge": 0.68, "c6a.8xlarge": 1.224}


def web():
    return node_claim("web", ON_DEMAND, types("m5.large", "c5.large"))


def two_c5():
    """Their pods fit one c6a.8xlarge, which is cheaper at list prices."""
    manifests = [nodepool("default", ON_DEMAND), node_class(zones=[A])]
    for name in ("a", "b"):
        manifests += [node(name, "c5.4xlarge", providerID=f"aws:///{A}/i-{name}"), pod(name, name, "15")]
    return manifests, [instance("c5.4xlarge", InstanceId=f"i-{name}") for name in ("a", "b")]
