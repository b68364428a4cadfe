"""The Capacity Reservations that a node class selects."""

import json
from copy import deepcopy

import pytest

from harness import objects
from harness.objects import capacity, need
from harness.world import A, B
from tests.launches.reports import REPORTS, Report, needs_reports
from tests.reported import free_slots
from zonal_ri.kube.labels import CAPACITY_TYPE, RESERVATION_ID, ZONE
from zonal_ri.sandbox.server import TABLE

pytestmark = needs_reports

NAME = "selected-capacity-reservation"
ID = "cr-0123456789abcdef0"
CATALOG = objects.catalog(
    {"c5a.xlarge": 0.154, "m6a.xlarge": 0.1728, "m6a.2xlarge": 0.3456, "c5a.2xlarge": 0.2}
)
NO_RIS = {"ReservedInstances": [], "Reservations": []}


def listing(empty):
    listed = json.loads((REPORTS / NAME / "reservations.json").read_text())
    listed["CapacityReservations"][0]["AvailableInstanceCount"] = empty
    return listed


def copy_of(claim, name, *requirements):
    copy = deepcopy(claim)
    copy["metadata"]["name"] = name
    copy["spec"]["requirements"] += requirements
    return copy


def launches(plan):
    fields = ("instance_type", "capacity_type", "capacity_reservation_id", "hourly_cost")
    return [tuple(map(each.get, fields)) for each in plan["placements"]]


IN_IT = ("m6a.xlarge", "reserved", ID, 0)
BOUGHT = ("c5a.xlarge", "on-demand", None, 0.154)


@pytest.mark.parametrize("empty", [0, 1, 2])
def test_place_fills_the_empty_slots_first_and_no_more(cli, empty):
    case = Report(NAME)
    case += [copy_of(case.one("NodeClaim"), name) for name in ("second", "third")]
    plan = cli.json("place", list(case), CATALOG, NO_RIS, listing(empty))
    assert launches(plan) == [IN_IT] * empty + [BOUGHT] * (3 - empty)
    assert plan["hourly_cost"] == pytest.approx(0.154 * (3 - empty))


@pytest.mark.parametrize(
    "requirement", [capacity("on-demand"), need(ZONE, "In", B), need(RESERVATION_ID, "DoesNotExist")]
)
def test_a_nodeclaim_that_rules_the_reservation_out_is_bought(cli, requirement):
    case = Report(NAME)
    case.one("NodeClaim")["spec"]["requirements"].append(requirement)
    assert launches(cli.json("place", list(case), CATALOG, NO_RIS, listing(2))) == [BOUGHT]


def test_an_expiring_reservation_takes_no_launch(cli):
    case = Report(NAME)
    case.one("EC2NodeClass")["status"]["capacityReservations"][0]["state"] = "expiring"
    assert launches(cli.json("place", list(case), CATALOG, NO_RIS, listing(2))) == [BOUGHT]


@pytest.mark.parametrize(("listed", "first"), [([], BOUGHT), ([1], BOUGHT), ([2], IN_IT)])
def test_a_nodeclaim_that_allows_nothing_else_gets_the_reservation(cli, listed, first):
    case = Report(NAME)
    case.append(copy_of(case.one("NodeClaim"), "only", capacity("reserved"), need(RESERVATION_ID, "In", ID)))
    plan = cli.json("place", list(case), CATALOG, NO_RIS, *map(listing, listed))
    assert launches(plan) == [first, IN_IT]
    assert any(ID in warning for warning in plan["warnings"]) == (not listed)


def test_a_nodeclaim_keeps_the_slot_that_it_claimed_when_the_reservation_empties(world, cli):
    world.reserve(1, "c5a.xlarge")
    command = ("place", list(Report(NAME)), CATALOG, {"Reservations": []}, "--table", TABLE, "--claim")
    for empty in (0, 1):
        plan = cli.json(*command, listing(empty))
        assert launches(plan) == [("c5a.xlarge", "on-demand", None, 0)]


def cluster_that_selects_it(*capacity_types):
    case = Report("nodepool-not-ready")
    case.drop("NodePool", "other")
    case.one("EC2NodeClass", "default")["status"] = Report(NAME).one("EC2NodeClass")["status"]
    case.allow_types("c5a.xlarge", "m6a.xlarge", "m6a.2xlarge", "c5a.2xlarge")
    case.one("NodePool")["spec"]["template"]["spec"]["requirements"][0] = capacity(*capacity_types)
    for pod in case.all("Pod"):
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "3"
    return case


@pytest.mark.parametrize(
    ("capacity_types", "empty", "staying"),
    [(["reserved", "on-demand"], 2, 2), (["reserved", "on-demand"], 0, 0), (["on-demand"], 2, 0)],
)
def test_no_plan_merges_nodes_that_karpenter_can_replace_for_nothing(cli, capacity_types, empty, staying):
    case = cluster_that_selects_it(*capacity_types)
    plan = cli.json("consolidate", list(case), CATALOG, NO_RIS, listing(empty))
    assert [ID in node["reason"] for node in plan["left_alone"]] == [True] * staying
    assert len(plan["moves"]) == (0 if staying else 1)


@pytest.mark.parametrize(
    ("capacity_types", "zone", "pinned"),
    [
        (["reserved", "on-demand"], A, ["on-demand", "reserved"]),
        (["reserved", "on-demand"], B, ["on-demand"]),
        (["on-demand"], A, ["on-demand"]),
    ],
)
def test_a_generated_nodepool_uses_a_reservation_that_its_ris_cover(capacity_types, zone, pinned):
    def capacity_types_of(nodepool):
        requirements = nodepool["spec"]["template"]["spec"]["requirements"]
        return next(each["values"] for each in requirements if each["key"] == CAPACITY_TYPE)

    case = cluster_that_selects_it(*capacity_types)
    (nodepool,), _ = case.render(free_slots("m6a.xlarge", zone=zone))
    assert capacity_types_of(nodepool) == pinned
    case += [nodepool, objects.node_claim("running", nodepool=nodepool["metadata"]["name"])]
    (retired,), _ = case.render()
    assert capacity_types_of(retired) == pinned
