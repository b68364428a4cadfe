"""What the cluster shows outranks a spec or our estimate."""

from copy import deepcopy

import pytest

from harness.objects import GPU, node_claim
from tests.reported import Case, catalog, free_slots, needs_cases
from zonal_ri.consolidation import Cluster
from zonal_ri.kube.labels import AWS, NODEPOOL
from zonal_ri.kube.node_classes import HASH_ANNOTATION
from zonal_ri.kube.quantities import spell
from zonal_ri.launches.model import LaunchModel
from zonal_ri.launches.node import new_node

pytestmark = needs_cases


def launched(case, instance_type, nodepool="main"):
    for each in case.all("NodePool"):
        each["spec"]["template"]["spec"]["requirements"] = []
    cluster = Cluster.parse(case)
    launches = LaunchModel(catalog(), cluster.manifests)
    return new_node(launches, cluster, nodepool, instance_type, "us-east-1a", "on-demand", {})


def allocatable(case, instance_type, resource, nodepool="main"):
    return spell(resource, launched(case, instance_type, nodepool).allocatable.get(resource, 0))


def test_a_new_node_takes_no_more_pods_than_a_live_one_of_its_type():
    case = Case("reserved-eni-pod-count")
    assert case.launches() == []
    for pod in case.all("Pod", "web")[:2]:
        case.remove(pod)
    assert case.launches() == ["m6a.large"]


def test_place_goes_by_live_nodes_too():
    case = Case("reserved-eni-pod-count")
    claim = node_claim("new", nodepool="main")
    claim["spec"]["resources"] = {"requests": {"pods": 22}}
    case.append(claim)
    plan = case.place([free_slots("m6a.large")])
    assert (plan.placements, "has 20 allocatable" in plan.unplaced[0].reason) == ((), True)
    case.drop("Node")
    assert case.place([free_slots("m6a.large")]).placements[0].pool_id


@pytest.mark.parametrize(
    ("shown", "on_a_large", "on_an_xlarge"),
    [
        ("29", "29", "58"),  # as estimated
        ("20", "20", "44"),  # one interface is reserved
        ("11", "11", "30"),  # two are
        ("17", "17", "17"),  # no number of interfaces gives that, so it is a flat limit
        ("110", "29", "58"),  # more than estimated says nothing of other types
    ],
)
def test_a_live_pod_limit_carries_over_to_other_types(shown, on_a_large, on_an_xlarge):
    case = Case("reserved-eni-pod-count")
    case.show("node", {"pods": shown})
    assert allocatable(case, "m6a.large", "pods") == shown
    assert allocatable(case, "r6a.large", "pods") == on_a_large
    assert allocatable(case, "m6a.xlarge", "pods") == on_an_xlarge


@pytest.mark.parametrize(("shown", "on_an_m6a"), [("5584Mi", "13162Mi"), ("7000Mi", "14162Mi")])
def test_missing_memory_carries_over_to_other_types_and_a_surplus_does_not(shown, on_an_m6a):
    case = Case("nodeclass-label")  # c5a.xlarge nodes, for which we estimate 6584Mi
    case.show("node", {"memory": shown})
    assert allocatable(case, "c5a.xlarge", "memory") == shown
    assert allocatable(case, "m6a.xlarge", "memory") == on_an_m6a


def test_of_two_live_nodes_the_smaller_counts():
    case = Case("nodeclass-label")
    case.show("node-0", {"cpu": "3000m"})
    assert allocatable(case, "c5a.xlarge", "cpu") == "3"


@pytest.mark.parametrize("why", ["another class", "an older class", "not ready", "not Karpenter's"])
def test_a_node_that_a_new_one_would_not_be_like_says_nothing(why):
    case = Case("reserved-eni-pod-count")
    case.one("EC2NodeClass")["metadata"]["annotations"] = {HASH_ANNOTATION: "2"}
    for node in case.all("Node"):
        metadata = node["metadata"]
        metadata["annotations"] = {HASH_ANNOTATION: "1" if why == "an older class" else "2"}
        if why == "another class":
            metadata["labels"][f"{AWS}ec2nodeclass"] = "other"
        if why == "not ready":
            node["status"]["conditions"][0]["status"] = "False"
        if why == "not Karpenter's":
            del metadata["labels"][NODEPOOL]
    assert allocatable(case, "m6a.large", "pods") == "29"


def test_sliced_gpus_count_only_in_their_own_nodepool():
    case = Case("running-gpu-jobs")
    other = deepcopy(case.one("NodePool"))
    other["metadata"]["name"] = "other"
    case.append(other)
    case.show("node", {GPU: "4"})
    assert allocatable(case, "g5.4xlarge", GPU) == "4"
    assert allocatable(case, "g5.4xlarge", GPU, "other") == "1"


def test_one_failed_gpu_does_not_speak_for_its_type():
    case = Case("running-gpu-jobs")
    case.show("node-0", {GPU: "0"})
    assert allocatable(case, "g5.4xlarge", GPU) == "1"
    case.show("node-1", {GPU: "0"})
    assert allocatable(case, "g5.4xlarge", GPU) == "0"


def request_cpu(spec, cpu):
    spec["containers"][0]["resources"]["requests"]["cpu"] = cpu


@pytest.mark.parametrize("exported", [True, False])
@pytest.mark.parametrize(
    ("running", "merges"), [(["1200m", "1200m"], False), (["1200m", "100m"], False), (["800m", "800m"], True)]
)
def test_a_daemonset_is_charged_what_its_pods_request(running, merges, exported):
    case = Case("daemonset-live-requests")
    for pod, cpu in zip(case.all("Pod", "agent"), running, strict=True):
        request_cpu(pod["spec"], cpu)
    if not exported:
        case.drop("DaemonSet")
    assert case.launches() == (["m6a.xlarge"] if merges else [])


def test_each_daemonset_is_charged_for_its_own_pods_or_its_larger_template():
    case = Case("daemonset-live-requests")
    idle = deepcopy(case.one("DaemonSet"))
    idle["metadata"]["name"] = "a-new-one"
    idle["spec"]["template"]["metadata"]["labels"] = {"app": "new"}
    case.insert(0, idle)

    def charged():
        daemons = launched(case, "m6a.xlarge").daemons
        return {daemon.labels["app"]: daemon.spec.requests()["cpu"] for daemon in daemons}

    assert charged() == {"agent": 1200, "new": 100}
    request_cpu(case.one("DaemonSet", "agent")["spec"]["template"]["spec"], "1500m")
    assert charged() == {"agent": 1500, "new": 100}
