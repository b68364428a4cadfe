"""Reading every account from the sandbox, over HTTP."""

import errno
import re
from datetime import timedelta
from pathlib import Path
from threading import Barrier
from types import SimpleNamespace

import pytest
from botocore import endpoint

from harness.world import G5, A
from tests.inventory.refusals import refusing
from zonal_ri.accounting.organization import Product
from zonal_ri.inventory import live_organization, live_plans
from zonal_ri.sandbox.ec2 import ACCOUNT, REGION
from zonal_ri.sandbox.savings_plans import rate

SIBLING = "222222222222"
RATES = "describe_savings_plan_rates"


@pytest.fixture
def organization(world):
    return world.sandbox.organization


@pytest.fixture
def sibling(organization):
    return organization.add(SIBLING, "research")


@pytest.fixture
def calls(organization):
    """Fills with each account, action and request, but for EC2's."""
    made = []
    organization.before = lambda *call: made.append(call)
    return made


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr(endpoint, "time", SimpleNamespace(sleep=lambda seconds: None))


def read(world, *, organization=True, role=None, lines=None):
    progress = (lines if lines is not None else []).append
    return live_organization.read_accounts(
        None, organization=organization, role=role, now=world.clock(), progress=progress
    ).organization()


def requests(calls, action):
    return [params for _, called, params in calls if called == action]


def test_without_flags_only_the_callers_account_is_read(world, sibling, calls):
    stopped = world.ec2.launch("c5.xlarge", A, state="stopped")
    found = read(world, organization=False)
    assert [(a.id, a.region, [i.id for i in a.instances]) for a in found.accounts] == [
        (ACCOUNT, REGION, [stopped])
    ]
    assert {action for _, action, _ in calls} == {
        "get_caller_identity",
        "describe_savings_plans",
        "describe_organization",
        "list_accounts",
    }


def test_every_page_of_every_listing_is_read(world, sibling):
    sibling.api.page_size = sibling.savings_plans.page_size = 2
    instances = {sibling.ec2.launch(G5, A, Operator={"Managed": True}) for _ in range(3)}
    odcrs = {sibling.ec2.reserve_capacity(G5, A, 2, empty=1) for _ in range(3)}
    plans = {sibling.savings_plans.buy(1, family="m6a") for _ in range(3)}
    found = read(world)
    assert {instance.id for instance in found.accounts[1].instances} == instances
    assert {(odcr.id, odcr.empty) for odcr in found.capacity_reservations} == {(name, 1) for name in odcrs}
    assert {(plan.id, plan.account, len(plan.rates)) for plan in found.plans} == {
        (p, SIBLING, 3) for p in plans
    }


def test_accounts_are_read_at_the_same_time(world, sibling):
    both = Barrier(2, timeout=10)
    world.api.before = sibling.api.before = lambda action, params: both.wait()
    assert (len(read(world).accounts), both.broken) == (2, False)


def test_the_role_takes_the_callers_partition_and_is_not_assumed_at_home(world, organization, sibling, calls):
    organization.partition = "aws-us-gov"
    sibling.roles = {"audit"}
    assert len(read(world, organization=False, role="audit").accounts) == 2
    assert [r["RoleArn"] for r in requests(calls, "assume_role")] == [
        f"arn:aws-us-gov:iam::{SIBLING}:role/audit"
    ]


def test_an_account_without_its_instances_shows_no_idle_ri(world, sibling):
    sibling.ec2.buy(G5, A, 1)
    sibling.api.before = refusing("UnauthorizedOperation", "describe_instances")
    found = read(world)
    assert [account.id for account in found.accounts] == [ACCOUNT]
    assert [(each.name, each.reason) for each in found.unread] == [
        (f"account {SIBLING} (research)", "access denied: its role zonal-ri-read needs ec2:DescribeInstances")
    ]


def test_an_account_that_has_not_enabled_the_region_is_read_as_empty(world, sibling):
    sibling.api.before = refusing("AuthFailure", "describe_reserved_instances")
    found = read(world)
    assert ([account.id for account in found.accounts], found.unread) == ([ACCOUNT, SIBLING], ())


def test_only_plans_that_bear_on_the_region_have_their_rates_read(world, sibling, calls):
    buy = sibling.savings_plans.buy
    here = buy(1, family="g5")
    elsewhere = buy(1, family="g5", region="eu-west-1")
    others = {
        buy(1, state="retired"),
        buy(1, savingsPlanType="SageMaker"),
        buy(1, end="2020-01-01T00:00:00Z"),
    }
    found = read(world)
    assert [plan.id for plan in found.plans] == [r["savingsPlanId"] for r in requests(calls, RATES)] == [here]
    reasons = {each.name: each.reason for each in found.not_in_force}
    assert (reasons.keys(), found.unread) == ({elsewhere, *others}, ())
    assert "eu-west-1" in reasons[elsewhere]


def test_rates_are_filtered_by_aws_and_read_a_thousand_at_a_time(world, sibling, calls):
    plan = sibling.savings_plans.buy(1)
    rows = [rate(f"x{number}.large", 1 + number) for number in range(2001)]
    sibling.savings_plans.rates[plan] = [
        *rows,
        *[rate(G5, 1, region="eu-west-1"), rate(G5, 1, productType="Fargate")] * 1000,
    ]
    (found,) = read(world).plans
    assert (len(found.rates), len(requests(calls, RATES))) == (2001, 3)
    assert found.rates[Product(REGION, "x2000.large", "Linux/UNIX", "default")] == 2001


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([], "no EC2 rates in us-east-1"),
        ([rate(G5, 1), rate(G5, 2)], "two rates"),
        ([rate(G5, 1, currency="CNY")], "CNY"),
    ],
)
def test_rates_that_cannot_be_used_are_named_once_and_never_cached(world, sibling, tmp_path, rows, cause):
    sibling.savings_plans.rates[sibling.savings_plans.buy(1)] = rows
    (unread,) = read(world).unread
    assert (SIBLING in unread.name, cause in unread.reason) == (True, True)
    assert not list(tmp_path.glob("cache/**/*.json"))


def test_a_listing_that_never_ends_is_given_up(world, sibling):
    sibling.savings_plans.describe = lambda params: {"savingsPlans": [], "nextToken": "again"}
    assert "same page twice" in read(world).unread[0].reason


def test_rates_are_cached_on_disk_for_a_day_and_an_old_copy_outlasts_a_failure(world, organization, calls):
    organization.home.savings_plans.buy(1)
    first, lines = read(world, organization=False), []
    live_plans._in_memory.clear()
    assert read(world, organization=False, lines=lines).plans == first.plans
    assert (len(requests(calls, RATES)), lines) == (1, [])

    world.clock.advance(timedelta(days=1).total_seconds())
    organization.before = refusing("AccessDeniedException", RATES)
    assert read(world, organization=False, lines=lines).plans == first.plans
    assert re.fullmatch("warning: .* so the copy of .* is used: .*DescribeSavingsPlanRates", lines[-1])


@pytest.mark.parametrize("damage", ["{", "[]", '{"saved_at": "NOW", "rows": [["us-east-1", 5]]}'])
def test_a_damaged_copy_of_rates_is_read_again(world, organization, tmp_path, damage):
    organization.home.savings_plans.buy(1)
    first = read(world, organization=False)
    live_plans._in_memory.clear()
    (path,) = tmp_path.glob("cache/**/*.json")
    path.write_text(damage.replace("NOW", world.clock().isoformat()))
    assert read(world, organization=False).plans == first.plans


def test_a_full_disk_keeps_no_draft_and_the_rates_stay_in_memory(
    world, organization, calls, tmp_path, monkeypatch
):
    def write_a_part(path, text):
        path.write_bytes(text[:10].encode())
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", write_a_part)
    organization.home.savings_plans.buy(1)
    lines = []
    assert read(world, organization=False, lines=lines).plans == read(world, organization=False).plans
    assert (len(requests(calls, RATES)), "No space left" in lines[-1]) == (1, True)
    assert not list((tmp_path / "cache/zonal-ri").iterdir())
