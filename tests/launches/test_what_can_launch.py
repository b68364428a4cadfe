"""What a NodePool cannot launch, for good or for now, though its requirements allow it."""

from copy import deepcopy

import pytest

from harness.objects import ON_DEMAND, need, node_claim, node_class, types
from harness.world import A, B
from tests.karpenter.refilling import G4DN, Refilling, gpu_node, marked, paid_gpus
from tests.launches.reports import Report, catalog, needs_reports
from tests.reported import free_slots
from zonal_ri.errors import InputError
from zonal_ri.kube.labels import PARTITION, PLACEMENT_GROUP, ZONE
from zonal_ri.scheduling import Manifests, place

pytestmark = needs_reports

GROUP = "pg-0123456789abcdef0"
STRATEGY = "zonal-ri/placement-strategy"
SHIFT = {"key": "eks-arc-zonal-shift/impaired-zone", "effect": "NoSchedule"}
EFA = "vpc.amazonaws.com/efa"


def ready(status):
    return [{"type": "Ready", "status": status}]


def placed(plan):
    return [(each.instance_type, each.zone) for each in plan.placements]


def launch_under(given, *names, requests=None):
    """The type that `place` chooses, or its reason for choosing none."""
    claim = node_claim("one", ON_DEMAND, types(*names), node_class="default", requests=requests)
    plan = place(Manifests.parse([given, claim]), catalog())
    return plan.placements[0].instance_type if plan.placements else plan.unplaced[0].reason


# Readiness


@pytest.mark.parametrize(
    ("nodepool", "of_class", "launched"),
    [
        (ready("False"), ready("False"), "m6a.xlarge"),
        (ready("Unknown"), [], "m6a.xlarge"),
        ([], ready("False"), "m6a.xlarge"),
        (ready("True"), ready("True"), "t3.xlarge"),
        ([], [], "t3.xlarge"),
    ],
)
def test_only_a_ready_nodepool_launches(nodepool, of_class, launched):
    case = Report("nodepool-not-ready")
    case.one("NodePool", "other")["status"]["conditions"] = nodepool
    case.one("EC2NodeClass", "other")["status"]["conditions"] = of_class
    assert case.launches() == [launched]
    unplaced = case.place_one(nodepool="other").unplaced
    assert ["is not Ready" in each.reason for each in unplaced] == ([] if launched == "t3.xlarge" else [True])


def test_refill_waits_for_a_nodepool_that_is_not_ready_and_sync_keeps_it_open():
    cluster = paid_gpus(gpu_node("a"))
    refill = Refilling(cluster)
    before = [each["spec"] for each in cluster.api.list("NodePool")]
    for status, moving in (("False", []), ("True", ["a"])):
        for nodepool in cluster.api.list("NodePool"):
            cluster.api.update_status(nodepool | {"status": {"conditions": ready(status)}})
        cluster.clock.advance(31)
        refill()
        assert marked(cluster) == moving
        assert [each["spec"] for each in cluster.api.list("NodePool")] == before
    assert refill.loop.outlook.hourly_saving == G4DN


# What a node class's settings rule out


@pytest.mark.parametrize(("setting", "launched"), [("enabled", "m8i.xlarge"), ("disabled", "m6a.xlarge")])
def test_nested_virtualization_needs_a_type_that_has_it(setting, launched):
    case = Report("nested-virtualization")
    case.one("EC2NodeClass")["spec"]["cpuOptions"]["nestedVirtualization"] = setting
    assert case.launches() == [launched]
    nodepools, notes = case.render(free_slots("m6a.xlarge"))
    assert (not nodepools) == ("nested virtualization" in notes) == (setting == "enabled")


def interfaces(*extra):
    listed = [(0, 0, "interface"), *extra]
    fields = ("networkCardIndex", "deviceIndex", "interfaceType")
    return node_class(networkInterfaces=[dict(zip(fields, each, strict=True)) for each in listed])


@pytest.mark.parametrize(
    ("given", "names", "launched"),
    [
        (node_class(), ("a1.large",), "does not support a1.large"),
        (node_class(alias="bottlerocket@latest"), ("a1.large",), "a1.large"),
        (node_class(connectionTracking={}), ("c4.large", "m5.xlarge"), "m5.xlarge"),
        (node_class(), ("c4.large", "m5.xlarge"), "c4.large"),
        (interfaces(), ("c4.large", "m5.xlarge"), "m5.xlarge"),
        (interfaces((0, 3, "interface")), ("m5.large", "m5.xlarge"), "m5.xlarge"),
        (interfaces((0, 2, "interface")), ("m5.large", "m5.xlarge"), "m5.large"),
        (interfaces((0, 1, "efa-only")), ("m5.large", "c5n.9xlarge"), "c5n.9xlarge"),
        (interfaces((1, 0, "efa-only")), ("c5n.9xlarge",), "that c5n.9xlarge cannot attach"),
    ],
)
def test_a_node_class_rules_out_the_types_that_karpenter_would(given, names, launched):
    found = launch_under(given, *names)
    assert found == launched or (" " in launched and found.endswith(launched))


def test_listed_interfaces_decide_the_efa_and_pod_counts():
    with_efa = interfaces((0, 1, "efa-only"))
    assert launch_under(with_efa, "c5n.9xlarge", requests={EFA: 1, "pods": 205}) == "c5n.9xlarge"
    assert "has 205 allocatable" in launch_under(with_efa, "c5n.9xlarge", requests={"pods": 206})
    assert "has 0 allocatable" in launch_under(interfaces(), "c5n.9xlarge", requests={EFA: 1})


def test_auto_mode_launches_none_of_the_smallest_types():
    case = Report("auto-mode-fee")
    case.allow_types("t3.small", "m6g.medium", "t3.large")
    assert placed(case.place_one()) == [("t3.large", A)]


# Placement groups


def test_a_group_whose_nodes_share_a_zone_launches_only_there():
    case = Report("placement-group-in-one-zone")
    elsewhere = free_slots("c5a.xlarge", zone=B)
    assert case.offerings(elsewhere) == [("m6a.xlarge", A)]
    assert case.offerings(free_slots("m6a.xlarge")) == [("m6a.xlarge", A)]
    assert case.plan([free_slots("m6a.xlarge")]).hourly_cost_after == 0
    assert placed(case.place_one(pools=[elsewhere])) == [("c5a.xlarge", A)]
    assert STRATEGY in case.place_one(need(ZONE, "In", B)).unplaced[0].reason


@pytest.mark.parametrize(
    "shown",
    [{ZONE: "us-east-1c"}, {PARTITION: "1"}, {"node.kubernetes.io/instance-type": "t3.xlarge"}, None],
)
def test_a_group_that_is_no_cluster_group_launches_in_any_zone(shown):
    case = Report("placement-group-in-one-zone")
    case.one("Node", "node-0")["metadata"]["labels"].update(shown or {})
    if not shown:
        case.one("EC2NodeClass")["metadata"]["annotations"] = {STRATEGY: "spread"}
    assert ("m6a.xlarge", B) in case.offerings(free_slots("m6a.xlarge", zone=B))


def test_no_nodepool_is_opened_outside_a_cluster_groups_zone():
    case = Report("placement-group-in-one-zone")
    pools = (free_slots("m6a.xlarge"), free_slots("m6a.xlarge", zone=B))
    nodepools, notes = case.render(*pools)
    assert [each["metadata"]["annotations"]["zonal-ri/pool"] for each in nodepools] == [pools[0].pool_id]
    assert "cannot span zones" in notes

    # Live, it is the NodeClaims that show the members.
    for node in case.all("Node"):
        launched = {"status": {"providerID": node["spec"]["providerID"]}, "metadata": node["metadata"]}
        case.append(node_claim("") | launched)
    case.drop("Node")
    assert case.render(*pools)[0] == nodepools
    case.one("EC2NodeClass")["metadata"]["annotations"] = {STRATEGY: "spread"}
    assert len(case.render(*pools)[0]) == 2


def test_a_cluster_group_takes_no_burstable_type():
    case = Report("placement-group-in-one-zone")
    case.allow_types("c5a.xlarge", "m6a.xlarge", "t3.xlarge")
    assert case.launches() == ["m6a.xlarge"]
    case.one("EC2NodeClass")["metadata"]["annotations"] = {STRATEGY: "partition"}
    assert case.launches() == ["t3.xlarge"]


@pytest.mark.parametrize(("members", "zone"), [(6, A), (7, B)])
def test_a_spread_group_holds_seven_nodes_in_a_zone(members, zone):
    case = Report("placement-group-in-one-zone")
    case.one("EC2NodeClass")["metadata"]["annotations"] = {STRATEGY: "spread"}
    for number in range(2, members):
        case.append(deepcopy(case.one("Node", "node-0")))
        case[-1]["metadata"]["name"] = f"extra-{number}"
    assert placed(case.place_one()) == [("c5a.xlarge", zone)]


def test_a_mistyped_strategy_is_refused():
    with pytest.raises(InputError, match="'sprad' is not one of cluster, partition, spread"):
        Manifests.parse([node_class(annotations={STRATEGY: "sprad"})])


@pytest.mark.parametrize("selector", [{"id": GROUP}, {"name": "training"}])
def test_only_the_nodes_of_a_group_have_its_label(selector):
    case = Report("placement-group-label")
    case.one("EC2NodeClass", "default")["spec"]["placementGroupSelector"] = selector
    assert (case.offerings(), case.plan().hourly_saving) == ([("m6a.xlarge", A)], 0.1352)
    assert case.place_one(need(PLACEMENT_GROUP, "In", GROUP), nodepool="other").unplaced
    assert case.place_one(need(PLACEMENT_GROUP, "In", "pg-another")).unplaced


def test_a_nodeclaim_may_name_a_group_and_partition_that_no_node_shows_yet():
    case = Report("placement-group-label")
    case.drop("Node")
    case.one("EC2NodeClass", "default")["spec"]["placementGroupSelector"] = {"name": "brokers"}
    assert case.place_one(need(PLACEMENT_GROUP, "In", GROUP), need(PARTITION, "In", "2")).placements


# Zonal shifts


def shift_event(reason, minute):
    return {
        "kind": "Event",
        "metadata": {"name": f"main.{minute}"},
        "reason": reason,
        "message": f"offerings in zone {B} (use1-az4)",
        "lastTimestamp": f"2026-12-31T23:{minute}:00Z",
    }


@pytest.mark.parametrize(
    ("events", "zone"),
    [
        ([shift_event("ZonalShiftActive", 10)], A),
        ([shift_event("ZonalShiftActive", 30), shift_event("ZonalShiftCleared", 20)], A),
        ([shift_event("ZonalShiftCleared", 20), shift_event("ZonalShiftActive", 10)], B),
        ([shift_event("Unconsolidatable", 10)], B),
    ],
)
def test_nothing_is_launched_in_a_zone_while_it_is_shifted(events, zone):
    case = Report("nodepool-not-ready")
    case += events
    slot = free_slots("m6a.xlarge", zone=B)
    assert case.offerings(slot) == [("m6a.xlarge", zone)]
    assert case.place_one(pools=[slot]).placements[0].zone == zone


@pytest.mark.parametrize(("taints", "moving"), [([SHIFT], []), ([], ["b"])])
def test_refill_moves_nothing_into_a_zone_whose_nodes_show_a_shift(taints, moving):
    witness = gpu_node("witness", owner=None)
    witness[0]["spec"]["taints"] += taints
    cluster = paid_gpus(witness, gpu_node("b", B))
    Refilling(cluster)()
    assert marked(cluster) == moving
