"""A new node's AMI, added labels, branch interfaces, huge pages and kubelet settings."""

import json
from copy import deepcopy

import pytest

from harness.objects import need, node_claim
from tests.reported import Case, catalog, free_slots, needs_cases
from zonal_ri.errors import InputError
from zonal_ri.kube.labels import ARCH, AWS, INSTANCE_TYPE
from zonal_ri.launches.pod_eni import POD_ENI, fewest_branch_interfaces

pytestmark = needs_cases

CONVERTED = "compatibility.karpenter.sh/v1beta1-kubelet-conversion"
AMD64 = {"requirements": [need(ARCH, "In", "amd64")]}
ARM64 = {"requirements": [need(ARCH, "In", "arm64")]}
# Lists of AMIs, and whether they let an arm64 type launch. With none listed, nothing is known.
AMIS = pytest.mark.parametrize(
    ("amis", "boots_arm"), [([AMD64], False), ([AMD64, ARM64], True), ([], True), (None, True)]
)


def with_amis(name, amis):
    case = Case(name)
    case.one("EC2NodeClass")["status"]["amis"] = amis
    return case


def pools_of(nodepools):
    return sorted(each["metadata"]["annotations"]["zonal-ri/pool"].split("/")[1] for each in nodepools)


@AMIS
def test_consolidate_launches_only_what_an_ami_boots(amis, boots_arm):
    assert with_amis("x86-ami-consolidate", amis).launches() == ["r6g.large" if boots_arm else "r6a.large"]


@AMIS
def test_place_takes_a_slot_only_if_an_ami_boots_it(amis, boots_arm):
    (placed,) = with_amis("x86-ami-place", amis).place([free_slots("m7g.xlarge")]).placements
    assert placed.instance_type == ("m7g.xlarge" if boots_arm else "m6a.xlarge")


@AMIS
def test_render_retires_a_nodepool_only_if_no_ami_boots_it(amis, boots_arm):
    pools = (free_slots("m6a.xlarge"), free_slots("m7g.xlarge"))
    existing, _ = with_amis("x86-ami-render", [AMD64, ARM64]).render(*pools)
    case = with_amis("x86-ami-render", amis)
    nodepools, notes = case.render(*pools)
    assert pools_of(nodepools) == (["m6a.xlarge", "m7g.xlarge"] if boots_arm else ["m6a.xlarge"])
    assert ("no AMI that boots m7g.xlarge" in notes) != boots_arm

    (arm,) = (each for each in existing if pools_of([each]) == ["m7g.xlarge"])
    case += [arm, node_claim("running", nodepool=arm["metadata"]["name"])]
    caps = {pools_of([each])[0]: each["spec"]["limits"]["cpu"] for each in case.render(*pools)[0]}
    assert caps == {"m6a.xlarge": "4", "m7g.xlarge": "4" if boots_arm else "0"}


@pytest.mark.parametrize(("operator", "launched"), [("DoesNotExist", []), ("Exists", ["g5.xlarge"] * 2)])
def test_an_ami_can_require_more_than_an_architecture(operator, launched):
    ami = {"requirements": [need(ARCH, "In", "amd64"), need(f"{AWS}instance-gpu-count", operator)]}
    assert with_amis("running-gpu-jobs", [ami, ARM64]).launches() == launched


@pytest.mark.parametrize(
    ("name", "fees_saved"),
    [("auto-mode-compute-type", 0.016224), ("nodeclass-label", 0), ("pod-eni-no-launch", 0)],
)
def test_the_reported_merge_is_found(name, fees_saved):
    (move,) = Case(name).plan().moves
    assert [new.instance_type for new in move.launch] == ["m6a.xlarge"]
    assert move.hourly_saving == pytest.approx(0.1352 + fees_saved)


@pytest.mark.parametrize(
    ("name", "key", "value", "has_it"),
    [
        ("nodeclass-label", "karpenter.sh/registered", "true", True),
        ("nodeclass-label", "karpenter.sh/initialized", "true", True),
        ("nodeclass-label", f"{AWS}ec2nodeclass", "other", False),
        ("nodeclass-label", "eks.amazonaws.com/compute-type", "auto", False),
        ("nodeclass-label", "eks.amazonaws.com/nodeclass", "default", False),
        ("auto-mode-compute-type", "eks.amazonaws.com/nodeclass", "default", True),
        ("auto-mode-compute-type", f"{AWS}ec2nodeclass", "default", False),
    ],
)
def test_a_new_node_has_only_the_labels_of_its_own_class(name, key, value, has_it):
    case = Case(name)
    for pod in case.all("Pod"):
        pod["spec"]["nodeSelector"] = {key: value}
    assert case.launches() == (["m6a.xlarge"] if has_it else [])


def test_a_type_with_no_trunk_interface_is_never_launched_for_pod_eni():
    case = Case("pod-eni-no-launch")
    case.allow_types("c5a.xlarge", "t3.xlarge")  # the t3 would be cheaper, and large enough
    assert case.launches() == []


@pytest.mark.parametrize(
    ("shown", "each_wants", "merges"),
    [
        ("18", 9, True),
        ("18", 10, False),
        ("1", 1, False),
        (None, 1, False),
        ("no node", 2, True),
        ("no node", 3, False),
    ],
)
def test_branch_interfaces_are_as_a_live_node_shows_or_else_the_fewest_possible(shown, each_wants, merges):
    case = Case("pod-eni-no-launch")
    if shown == "no node":
        case.drop("Node", "node-9")
    else:
        case.show("node-9", {POD_ENI: shown})
    for pod in case.all("Pod", "web"):
        pod["spec"]["containers"][0]["resources"]["requests"][POD_ENI] = each_wants
    assert case.launches() == (["m6a.xlarge"] if merges else [])


@pytest.mark.parametrize(
    ("instance_type", "wanted", "placed"),
    [("t3.xlarge", 1, False), ("m6a.xlarge", 18, True), ("m6a.xlarge", 19, False), ("r6a.xlarge", 18, True)],
)
def test_place_refuses_pod_eni_only_where_it_is_known_not_to_fit(instance_type, wanted, placed):
    case = Case("pod-eni-no-launch")
    claim = node_claim("new", need(INSTANCE_TYPE, "In", instance_type))
    claim["spec"]["resources"] = {"requests": {POD_ENI: wanted}}
    case.append(claim)
    assert bool(case.place().placements) == placed


@pytest.mark.parametrize(
    ("name", "real"), [("g5.xlarge", 4), ("m6a.large", 9), ("g5.2xlarge", 17), ("c5.metal", 107)]
)
def test_the_fewest_branch_interfaces_are_no_more_than_the_real_number(name, real):
    assert 0 < fewest_branch_interfaces(catalog().types[name]) <= real


@pytest.mark.parametrize(
    ("huge_pages", "merges"),
    [
        ({"hugepages-2Mi": "4Gi"}, False),
        ({"hugepages-2Mi": "2Gi"}, True),
        ({"hugepages-2Mi": "2Gi", "hugepages-1Gi": "2Gi"}, False),
    ],
)
def test_an_overlays_huge_pages_are_taken_from_memory(huge_pages, merges):
    case = Case("hugepages-overlay")
    case.one("NodeOverlay")["spec"]["capacity"] = huge_pages
    assert case.launches() == (["m6a.xlarge"] if merges else [])


def test_only_the_heaviest_overlays_huge_pages_are_taken():
    case = Case("hugepages-overlay")
    heavier = deepcopy(case.one("NodeOverlay"))
    heavier["metadata"]["name"] = "heavier"
    heavier["spec"] |= {"weight": 5, "capacity": {"hugepages-2Mi": "2Gi"}}
    case.append(heavier)
    assert case.launches() == ["m6a.xlarge"]


def test_huge_pages_that_live_nodes_show_are_not_taken_twice():
    case = Case("hugepages-overlay")
    case.one("NodeOverlay")["spec"] |= {"requirements": [], "capacity": {"hugepages-2Mi": "2Gi"}}
    case.show("node", {"memory": "4536Mi", "hugepages-2Mi": "2Gi"})
    assert case.launches() == ["m6a.xlarge"]


@pytest.mark.parametrize("converted", [False, True])
@pytest.mark.parametrize(("max_pods", "merges"), [(6, False), (8, True)])
def test_a_v1beta1_nodepools_kubelet_is_honoured(max_pods, merges, converted):
    case = Case("v1beta1-kubelet")
    nodepool = case.one("NodePool")
    node = nodepool["spec"]["template"]["spec"]
    node["kubelet"] = {"maxPods": max_pods}
    if converted:
        nodepool["metadata"]["annotations"] = {CONVERTED: json.dumps(node.pop("kubelet"))}
    assert case.launches() == (["m6a.xlarge"] if merges else [])


@pytest.mark.parametrize(("max_pods", "placed"), [(6, False), (8, True)])
def test_a_v1beta1_node_claims_kubelet_is_honoured(max_pods, placed):
    case = Case("x86-ami-place")
    case.one("NodeClaim")["spec"] |= {
        "kubelet": {"maxPods": max_pods},
        "resources": {"requests": {"pods": 8}},
    }
    assert bool(case.place().placements) == placed


def test_unreadable_kubelet_settings_are_named():
    case = Case("v1beta1-kubelet")
    node = case.one("NodePool")["spec"]["template"]["spec"]
    node["kubelet"] = {"kubeReserved": {"memory": "1GB"}}
    with pytest.raises(InputError, match=r"NodePool main.*kubelet\.kubeReserved\.memory"):
        case.plan()
    del node["kubelet"]
    case.one("NodePool")["metadata"]["annotations"] = {CONVERTED: "{"}
    with pytest.raises(InputError, match=f"NodePool main.*{CONVERTED}"):
        case.plan()
