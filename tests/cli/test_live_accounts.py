"""The commands that read every account, against the accounts that `zonal-ri sandbox` starts with."""

import json
import re
from types import SimpleNamespace

import pytest
from botocore import endpoint

from harness.world import G5, POOL, ROOT, A
from tests.inventory.refusals import refusing
from zonal_ri.sandbox.account import SIBLING, populate
from zonal_ri.sandbox.catalog import Stock
from zonal_ri.sandbox.ec2 import ACCOUNT

# At list prices, what no RI and no EC2 Instance plan covers: a p5.48xlarge, a g5.2xlarge, two c5a.xlarge,
# a g4dn.xlarge, and both slots of the g6.xlarge reservation. The Compute plan's $3 buys $4 of that.
WHOLE_BILL = pytest.approx(55.04 + 1.212 + 2 * 0.154 + 0.526 + 2 * 0.8048 - 4)


@pytest.fixture
def organization(world):
    populate(world.sandbox.organization)
    return world.sandbox.organization


@pytest.fixture
def sibling(organization):
    return organization.members[SIBLING]


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr(endpoint, "time", SimpleNamespace(sleep=lambda seconds: None))


def assert_unknown(result, *words):
    bill = json.loads(result.out)
    assert bill["on_demand_hourly_cost"] is None
    assert all(word in result.out for word in words), bill


def test_the_sandbox_has_every_kind_of_commitment(organization, cli):
    bill = cli.json("bill", "--organization")
    assert bill["on_demand_hourly_cost"] == WHOLE_BILL
    assert sorted(
        (each["kind"], each["account"], round(each["used"], 2)) for each in bill["commitments"]
    ) == [
        ("capacity-reservation", SIBLING, 0.5),
        ("compute-plan", ACCOUNT, 1),
        ("ec2-instance-plan", SIBLING, 0.43),
        ("regional-ri", ACCOUNT, 0.7),
        ("zonal-ri", ACCOUNT, 0),
        ("zonal-ri", ACCOUNT, 0.75),
    ]


def test_the_sandbox_lends_a_slot(organization, cli):
    pool = next(each for each in cli.json("report", "--organization")["pools"] if each["pool_id"] == POOL)
    assert (pool["account"], pool["available"], pool["lent"]) == (ACCOUNT, 2, 1)


def test_the_documented_commands_run(organization, cli):
    page = (ROOT / "docs/local.md").read_text()
    lines = re.findall(r"^zonal-ri (explain .*?) +#", page, re.MULTILINE)
    (result,) = (cli(*line.split()) for line in lines)
    assert (result.status, "m6a" in result.out, SIBLING in result.out) == (0, True, True), result


def test_the_documented_policy_allows_just_what_the_caller_does(organization, cli):
    organization.management = organization.add("333333333333", "payer")
    called = set()
    organization.home.api.before = lambda action, _: called.add(action)
    organization.before = lambda account, action, _: account == ACCOUNT and called.add(action)
    assert cli.json("bill", "--organization")["on_demand_hourly_cost"] == WHOLE_BILL
    (policy,) = re.findall(r"```json(.*?)```", (ROOT / "docs/accounts.md").read_text(), re.DOTALL)
    allowed = {action.split(":")[1] for each in json.loads(policy)["Statement"] for action in each["Action"]}
    # Anyone may ask who they are, and tagging a session is a right but not a call.
    assert allowed ^ {action.title().replace("_", "") for action in called} == {
        "GetCallerIdentity",
        "TagSession",
    }


def test_a_platform_that_only_a_sibling_runs_is_priced(world, cli):
    world.api.stock = Stock(licences={"RunInstances:0010": 0.1})
    sibling = world.sandbox.organization.add(SIBLING, "research")
    sibling.ec2.launch(G5, A, UsageOperation="RunInstances:0010")
    assert cli.json("bill", "--organization")["on_demand_hourly_cost"] == pytest.approx(1.106)


def test_a_missing_role_makes_the_bill_unknown(sibling, cli):
    sibling.roles = set()
    result = cli("bill", "--organization", "-o", "json")
    assert_unknown(result, f"{SIBLING} (research)", "cannot assume", "role/zonal-ri-read")


@pytest.mark.parametrize(
    "action",
    [
        "describe_instances",
        "describe_capacity_reservations",
        "describe_savings_plans",
        "describe_savings_plan_rates",
    ],
)
def test_a_right_that_the_role_lacks_makes_the_bill_unknown(organization, sibling, cli, action):
    refuse = refusing("AccessDeniedException", action)
    sibling.api.before = refuse
    organization.before = lambda account, *call: account == SIBLING and refuse(*call)
    result = cli("bill", "--organization", "-o", "json")
    assert_unknown(result, SIBLING, "its role zonal-ri-read needs", action.title().replace("_", ""))


def test_brief_throttling_is_outlasted(organization, sibling, cli, no_backoff):
    sibling.api.before = refusing("RequestLimitExceeded", "describe_instances", times=5)
    organization.before = refusing("Throttling", "assume_role", times=5)
    assert cli.json("bill", "--organization")["on_demand_hourly_cost"] == WHOLE_BILL


def test_lasting_throttling_makes_the_bill_unknown(sibling, cli, no_backoff):
    sibling.api.before = refusing("RequestLimitExceeded", "describe_instances")
    assert_unknown(cli("bill", "--organization", "-o", "json"), SIBLING, "RequestLimitExceeded")


def test_a_member_that_cannot_list_the_accounts_is_told_where_to_run(organization, sibling, cli):
    organization.management = sibling
    sibling.roles = set()
    cli("bill", "--organization").refused("cannot be listed", "management account", status=1)


def test_missing_credentials_are_named(world, cli, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    cli("bill", "--organization").refused("no AWS credentials")


def test_a_roles_arn_is_refused(world, cli):
    cli("bill", "--role", f"arn:aws:iam::{SIBLING}:role/audit").refused("--role", "not an ARN")
