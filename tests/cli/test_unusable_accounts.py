"""An account that cannot change our bill stops nothing, and one that can is not passed over."""

import pytest

from harness import objects
from harness.world import G5
from tests.cli.scenes import CATALOG, two_c5
from tests.exported import ANN, BOB, A, account, caller, ri, write_folders
from tests.inventory.refusals import refusing
from zonal_ri.inventory.live_access import Access
from zonal_ri.sandbox.account import SIBLING
from zonal_ri.sandbox.ec2 import ACCOUNT
from zonal_ri.sandbox.refusals import refusal

FIRST_CALL = "describe_reserved_instances"


@pytest.fixture
def organization(world):
    world.ec2.launch(G5, A)
    return world.sandbox.organization


@pytest.fixture
def sibling(organization):
    return organization.add(SIBLING, "research")


def launch_cost(cli, *flags):
    return cli.json("place", objects.gpu_claim("a", G5), "--organization", *flags)["hourly_cost"]


@pytest.mark.parametrize("not_sharing", [ANN, BOB])
def test_an_unread_account_that_shares_nothing_with_ours_stops_nothing(cli, tmp_path, not_sharing):
    manifests, instances = two_c5()
    loose = [objects.catalog(CATALOG, zones=[A]), *manifests]
    own = account(ANN, instances, ri(1, zone=A))
    given = (
        *write_folders(tmp_path / "exports", loose=loose, ann=own, bob=[caller(BOB)]),
        "--no-sharing",
        not_sharing,
    )
    assert cli.json("consolidate", *given)["hourly_saving"] == 0.136
    assert cli.json("report", *given)["pools"][0]["lent"] == 0
    assert cli.json("bill", *given, "--account", ANN)["on_demand_hourly_cost"] == 1.36
    whole = cli.json("bill", *given)
    assert (whole["on_demand_hourly_cost"], whole["on_demand_hourly_cost_at_least"]) == (None, 1.36)
    assert whole["commitments"][0]["used"] == 0


@pytest.mark.parametrize("code", ["AuthFailure", "OptInRequired"])
def test_an_account_that_has_not_enabled_the_region_brings_only_its_compute_plans(sibling, cli, code):
    sibling.api.before = refusing(code, FIRST_CALL)
    result = cli("bill", "--organization", "-o", "json")
    assert (result.json["on_demand_hourly_cost"], f"{SIBLING} (research)" in result.err) == (1.006, True)
    assert launch_cost(cli) == 1.006
    sibling.savings_plans.buy(5)
    assert cli.json("bill", "--organization")["on_demand_hourly_cost"] == 0


def test_it_stays_unread_if_its_plans_cannot_be_listed(organization, sibling, cli):
    sibling.api.before = refusing("AuthFailure", FIRST_CALL)
    refuse = refusing("AccessDeniedException", "describe_savings_plans")
    organization.before = lambda account, *call: account == SIBLING and refuse(*call)
    assert launch_cost(cli) is None


def test_keys_that_ec2_rejects_later_or_at_home_do_not_show_an_empty_account(world, sibling, cli):
    sibling.api.before = refusing("AuthFailure", "describe_instances")
    assert launch_cost(cli) is None
    world.api.before = refusing("AuthFailure", FIRST_CALL)
    assert cli.json("bill")["on_demand_hourly_cost"] is None


def test_a_service_control_policy_may_hide_running_instances(sibling, cli):
    def deny(*_):
        raise refusal("UnauthorizedOperation", "with an explicit deny in a service control policy")

    sibling.api.before = deny
    bill = cli.json("bill", "--organization")
    assert (bill["on_demand_hourly_cost"], launch_cost(cli)) == (None, None)
    assert "service control policy" in bill["why_unknown"][0]
    assert f"--no-sharing {SIBLING}" in bill["why_unknown"][0]
    assert launch_cost(cli, "--no-sharing", SIBLING) == launch_cost(cli, "--no-sharing", ACCOUNT) == 1.006


@pytest.mark.parametrize("code", ["AccessDenied", "RegionDisabledException"])
def test_a_role_that_the_regions_sts_refuses_is_assumed_in_the_first_region(organization, sibling, code):
    organization.before = refusing(code, "assume_role", times=1)
    sts = Access("af-south-1").enter(SIBLING)("sts")
    assert sts.get_caller_identity()["Account"] == SIBLING
