"""Where a plan does not send a pod although it would fit there, and when it waits."""

from datetime import timedelta

import pytest

from harness.clusters import node, pod
from harness.objects import ON_DEMAND, catalog, need, node_claim, nodepool, overlay, types
from harness.world import A, B
from tests.consolidation.scenes import ARM, C5A, EFA, M6A, default, mergeable, requiring, summary
from zonal_ri.accounting.times import iso
from zonal_ri.kube.labels import ARCH, NODEPOOL

X86 = "m5.large"
PRICES = {
    C5A: 0.154,
    M6A: 0.1728,
    ARM: 0.077,
    X86: 0.096,
    "m5.2xlarge": 0.384,
    "g5.8xlarge": 2.448,
    "g6.8xlarge": 2.0144,
}


@pytest.fixture
def plan(world, cli):
    def planned(*given, prices=PRICES, later=timedelta(0)):
        at = iso(world.clock() + later)
        return cli.json("consolidate", f"--at={at}", world.exports(), catalog(prices), *given)

    return planned


def launched(plan):
    return [(new["nodepool"], new["instance_type"]) for move in plan["moves"] for new in move["launch"]]


def oversized(**pod_fields):
    return [node("A", C5A), pod("a", "A", **pod_fields)]


def own(**spec):
    return nodepool("default", ON_DEMAND, types(C5A), **spec)


EITHER_ARCH = requiring(need(ARCH, "In", "amd64", "arm64"))


@pytest.mark.parametrize(
    ("own_spec", "name", "weight", "instance_type", "pod_fields", "moves"),
    [
        ({"weight": 50}, "other", 10, ARM, {}, False),
        ({"weight": 50}, "other", 10, X86, {}, False),
        ({"weight": 50, "limits": {"cpu": 0}}, "other", 10, X86, {}, True),
        ({"weight": 50}, "other", 60, ARM, {}, True),
        ({"weight": 50}, "other", 50, ARM, {}, True),  # its name wins the tie
        ({"weight": 50}, "arm", 50, ARM, {}, False),
        ({"weight": 50}, "arm", 50, ARM, EITHER_ARCH, True),
        ({"weight": 50}, "also", 50, X86, {}, True),
    ],
)
def test_a_pod_keeps_to_karpenters_order_of_nodepools(
    plan, own_spec, name, weight, instance_type, pod_fields, moves
):
    other = nodepool(name, ON_DEMAND, types(instance_type), weight=weight)
    result = plan(oversized(**pod_fields), own(**own_spec), other)
    assert launched(result) == ([(name, instance_type)] if moves else [])


def test_a_pod_changes_architecture_within_its_own_nodepool(plan):
    assert launched(plan(oversized(), nodepool("default", ON_DEMAND, types(C5A, ARM)))) == [("default", ARM)]


@pytest.mark.parametrize(("instance_type", "moves"), [(X86, True), (ARM, False)])
def test_a_lighter_nodepools_slot_is_filled_if_the_architecture_is_the_same(
    world, plan, instance_type, moves
):
    world.ec2.buy(instance_type, A, 1)
    result = plan(oversized(), own(weight=50), nodepool("other", ON_DEMAND, types(instance_type)))
    assert bool(result["moves"]) == moves


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize(("shunned", "moves"), [("ci", False), ("batch", True)])
def test_a_pod_that_shuns_a_nodepool_shuns_those_generated_from_it(plan, shunned, moves, running):
    ci = nodepool("ci", ON_DEMAND, types(M6A))
    from_ci = {"annotations": {"zonal-ri/original": "ci"}}
    objects = [own(), ci, nodepool("zonal-ri-ci", ON_DEMAND, types(X86), metadata=from_ci)]
    if running:
        staying = {"karpenter.sh/do-not-disrupt": "true"}
        objects += [node("G", X86, nodepool="zonal-ri-ci"), pod("g", "G", annotations=staying)]
    result = plan(oversized(**requiring(need(NODEPOOL, "NotIn", shunned))), objects)
    assert bool(result["moves"]) == moves


@pytest.mark.parametrize(("pods", "zone", "moves"), [(2, B, False), (2, A, True), (1, B, True)])
def test_pods_that_use_efa_stay_in_one_zone(world, plan, pods, zone, moves):
    world.ec2.buy("g5.8xlarge", zone, 1)
    objects = [nodepool("default", ON_DEMAND, types("g5.8xlarge", "g6.8xlarge"))]
    for name in "AB"[:pods]:
        objects += [node(name, "g6.8xlarge"), pod(name.lower(), name, "20", more=EFA, owner="StatefulSet")]
    assert len(plan(objects)["moves"]) == moves


@pytest.mark.parametrize("zone", [A, None], ids=["zonal", "regional"])
@pytest.mark.parametrize(("minutes_left", "moves"), [(20, False), (90, True)])
def test_nothing_is_launched_onto_an_ri_in_its_last_hour(world, plan, zone, minutes_left, moves):
    world.ec2.buy(M6A, zone, 1, term=timedelta(minutes=minutes_left))
    result = plan(oversized(), default(ON_DEMAND))
    assert launched(result) == ([("default", M6A)] if moves else [])
    if zone and not moves:
        assert "ends within the hour" in result["held_back"][0]["reason"]


@pytest.mark.parametrize(("minutes_left", "moves"), [(20, False), (90, True)])
def test_no_pod_is_moved_onto_a_running_node_whose_ri_is_in_its_last_hour(world, plan, minutes_left, moves):
    world.ec2.buy(M6A, A, 1, term=timedelta(minutes=minutes_left))
    world.ec2.launch(M6A, A)
    result = plan(oversized(), own(), [node("R", M6A, nodepool=None), pod("r", "R")])
    assert bool(result["moves"]) == moves


@pytest.mark.parametrize(("adjustment", "nodes"), [(None, 2), ("+0.01", 2), ("-10%", 2), ("+0.27", 0)])
def test_a_node_is_not_split_if_an_overlay_adds_more_to_each_than_that_saves(plan, adjustment, nodes):
    objects = [node("A", "m5.2xlarge"), pod("a", "A", "1500m"), pod("b", "A", "1500m")]
    objects.append(nodepool("default", ON_DEMAND, types(X86, "m5.2xlarge")))
    if adjustment:
        objects.append(overlay("licence", ON_DEMAND, priceAdjustment=adjustment))
    assert len(launched(plan(objects))) == nodes


def test_a_move_that_saves_with_the_markups_too_is_found_and_shows_the_real_saving(plan):
    prices = {X86: 0.096, "m5.xlarge": 0.25, "m5.2xlarge": 0.384}
    objects = [node("A", "m5.2xlarge"), pod("a", "A", "1500m"), pod("b", "A", "1500m")]
    objects += [nodepool("default", ON_DEMAND), overlay("licence", ON_DEMAND, priceAdjustment="+0.27")]
    assert summary(plan(objects, prices=prices)) == [(["A"], ["m5.xlarge"], 0.134)]


def test_a_node_is_not_given_up_for_one_that_is_dearer_after_a_discount(plan):
    assert plan(mergeable(), default(), overlay("deal", types(C5A), priceAdjustment="-50%"))["moves"] == []


@pytest.mark.parametrize("sign", ["startTime", "lastPodEventTime"])
@pytest.mark.parametrize(("later", "moves"), [(timedelta(minutes=2), 0), (timedelta(hours=5), 1)])
def test_a_node_waits_for_its_nodepools_consolidate_after(world, plan, sign, later, moves):
    changed = {sign: iso(world.clock())}
    objects = mergeable(b={"status": changed}) if sign == "startTime" else mergeable()
    if sign == "lastPodEventTime":
        objects.append(node_claim("B", nodepool="default", status={"nodeName": "B"} | changed))
    result = plan(objects, default(policy={"consolidateAfter": "4h"}), later=later)
    assert len(result["moves"]) == moves
    assert ["consolidateAfter" in node["reason"] for node in result["left_alone"]] == [True] * (1 - moves)
