"""Each test breaks one thing in the sandbox's account, and reads what its check says."""

import ast
from datetime import timedelta

import pytest

from harness.world import G5, POOL, ROOT, A, B
from tests.doctor.installs import begin_earlier, catch_up, says
from zonal_ri.doctor import access
from zonal_ri.sandbox.operations import Trail
from zonal_ri.sandbox.server import TABLE

SIBLING = "210987654321"


def edit(world, **numbers):
    world.dynamodb.update_item(
        TableName=TABLE,
        Key={"pk": {"S": "ledger"}, "sk": {"S": f"pool#{POOL}"}},
        AttributeUpdates={name: {"Value": {"N": str(number)}} for name, number in numbers.items()},
    )


def settle(world, slots=4, running=2):
    """A pool that has been swept, and has then been still for hours."""
    begin_earlier(world, hours=3)
    ri = world.ec2.buy(G5, A, slots)
    instances = [world.ec2.launch(G5, A) for _ in range(running)]
    world.sweep()
    catch_up(world, seconds_ago=30)
    return ri, instances


def test_missing_credentials_or_region_fail(world, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    says("credentials", "failed", "no AWS credentials")
    says("ledger", "unknown", "no AWS credentials")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    says("credentials", "failed", "no AWS Region")


def test_expired_credentials_fail(world, gate):
    gate.code = "ExpiredToken"
    gate.refused = lambda operation, body: True
    says("credentials", "failed", "ExpiredToken")


def test_each_denied_right_is_named(world, gate):
    gate.refused = lambda operation, body: operation != "DescribeInstanceTypes"
    result = says(
        "rights", "failed", "1 of the 12", "dynamodb:Query", "pricing:GetProducts", "ReaderPolicyArn"
    )
    assert [each for each in access.PROBES if each not in result.message] == ["ec2:DescribeInstanceTypes"]


def test_an_account_in_no_organization_lacks_no_right(world, gate):
    gate.code = "AWSOrganizationsNotInUseException"
    gate.refused = lambda operation, body: operation == "DescribeOrganization"
    says("rights", "ok", "12 of the 12")


def test_the_rights_that_are_tried_are_the_reader_policys():
    construct = ast.parse((ROOT / "infra/cdk/zonal_ri_cdk/construct.py").read_text())
    assignments = {each.targets[0].id: each.value for each in construct.body if isinstance(each, ast.Assign)}
    tried = {*access.PROBES, access.PRICES, *access.LEFT_TO_COMMITMENTS}
    assert tried == set(ast.literal_eval(assignments["_PLANNING_ACTIONS"]))


def test_a_table_that_is_unnamed_missing_or_never_swept_is_told_apart(world):
    says("ledger", "unknown", "--table", table=None)
    says("ledger", "failed", "table other does not exist", table="other")
    says("ledger", "failed", "never been swept", "lambda invoke")


def test_a_stale_ledger_fails_and_its_count_is_not_compared(world):
    begin_earlier(world, minutes=10)
    world.reserve(2)
    says("ledger", "failed", "10 minutes ago", f"Stale pools offer nothing: {POOL}")
    says("count", "unknown", "No pool is fresh")


def test_a_stale_ledger_with_no_pool_fails_too(world):
    begin_earlier(world, minutes=10)
    world.sweep()
    says("ledger", "failed", "may be missing")


def test_damage_fails_while_it_hides_a_pool_and_warns_once_it_is_repaired(world):
    world.reserve(2)
    edit(world, used=-1)
    says("ledger", "failed", POOL, "left out")
    world.sweep()
    says("ledger", "warning", "Repaired in the last hour")


def test_a_stray_item_and_a_damaged_mark_only_warn(world):
    world.reserve(2)
    for partition in ("ledger", "unavailable"):
        world.dynamodb.put_item(TableName=TABLE, Item={"pk": {"S": partition}, "sk": {"S": "stray"}})
    says("ledger", "warning", "ledger/stray", "Damaged marks")


def test_a_wrong_clock_warns_and_does_not_make_the_ledger_stale(world, monkeypatch):
    world.reserve(2)
    monkeypatch.setattr("zonal_ri.ledger.clock.system_time", lambda: world.clock() + timedelta(minutes=10))
    says("ledger", "warning", "ahead of DynamoDB's")


@pytest.mark.parametrize(
    ("numbers", "status", "words"),
    [
        ({"used": 1, "free": 3}, "failed", f"taken slots: {POOL} has 1 in the ledger and 2 in EC2"),
        ({"used": 3, "free": 1}, "warning", "instances that EC2 lacks"),
        ({"reserved": 5, "free": 3}, "failed", f"no RI gives: {POOL} has 5 in the ledger and 4 in EC2"),
        ({"reserved": 3, "free": 1}, "warning", "lacks slots"),
    ],
)
def test_a_difference_that_lag_cannot_explain_is_a_fault(world, numbers, status, words):
    settle(world)
    edit(world, **numbers)
    says("count", status, words)


def test_a_pool_that_the_ledger_has_lost_is_named(world):
    settle(world)
    world.dynamodb.delete_item(TableName=TABLE, Key={"pk": {"S": "ledger"}, "sk": {"S": f"pool#{POOL}"}})
    assert "Lag" not in says("count", "warning", f"{POOL} has 0 in the ledger and 4 in EC2").message


def test_what_has_changed_since_the_last_sweep_is_no_fault(world):
    ri, instances = settle(world)
    world.clock.advance(10)
    for instance in instances:
        world.ec2.terminate(instance)
    world.ec2.buy(G5, B, 1)
    says("count", "ok", "Lag can explain", "2 in the ledger and 0 in EC2", "RIs are starting")
    for _ in range(3):
        world.ec2.launch(G5, A)
    world.ec2.modify(ri)
    says("count", "ok", "2 in the ledger and 3 in EC2", "4 in the ledger and 0 in EC2")


def test_an_ec2_that_trails_the_ledger_is_no_failure(world):
    _, instances = settle(world)
    world.clock.advance(10)
    world.ec2.terminate(instances[0])
    world.deliver()
    world.api.lag = lambda: 5
    says("count", "unknown", "may be trailing", "1 in the ledger and 2 in EC2")


def test_an_unknown_billing_code_beside_a_pool_warns(world):
    odd = world.ec2.launch(G5, A, UsageOperation="RunInstances:9999")
    world.reserve(2)
    says("count", "warning", odd, "RunInstances:9999")


def test_another_accounts_ledger_is_not_compared(world, monkeypatch):
    world.ec2.buy(G5, A, 1)
    world.pipeline.sweep()
    world.sandbox.organization.add(SIBLING, "research")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", f"sandbox-{SIBLING}")
    says("count", "unknown", f"the caller is in {SIBLING}")


def test_each_broken_rule_fails(stack):
    events = stack.sandbox.client("events")
    events.disable_rule(Name="every-minute")
    for rule in ("instance-change", "ri-call"):
        events.remove_targets(Rule=rule, Ids=[rule])
    events.delete_rule(Name="ri-call")
    faults = ("every-minute is disabled", "instance-change has no target", "ri-call has been deleted")
    says("rules", "failed", *faults, "enable-rule --name every-minute")


def test_the_stack_is_found_among_hundreds_of_resources_and_beside_another_ledger(stack):
    operations = stack.sandbox.operations
    for number in range(120):
        operations.add_to_stack(f"Bucket{number}", str(number))
    operations.add_to_stack("SecondLedger", "second")
    operations.add_to_stack("SecondDeadLetters", "gone")
    says("dead-letters", "ok", "dead-letters is empty")
    says("rules", "unknown", "no CloudFormation stack has table other", table="other")


def test_launches_that_only_sweeps_counted_warn_until_an_event_arrives(stack):
    settle(stack)
    says("events", "ok", "no event yet")
    stack.clock.advance(-300)
    silent = stack.ec2.launch(G5, A)
    catch_up(stack)
    stack.sandbox.client("sqs").send_message(QueueUrl=stack.pipeline.queue, MessageBody="{}")
    says("events", "warning", "0 came with an event", "Only sweeps", silent, "The queue holds 1 event")
    stack.sandbox.client("sqs").purge_queue(QueueUrl=stack.pipeline.queue)
    stack.ec2.launch(G5, A)
    stack.deliver()
    says("events", "ok", "The latest event")


def test_no_event_is_expected_of_a_launch_before_the_ri_or_within_lag(world):
    begin_earlier(world, hours=1)
    world.sweep()
    world.clock.advance(600)
    world.ec2.launch(G5, A)
    world.clock.advance(600)
    world.reserve(2)
    catch_up(world, seconds_ago=30)
    world.ec2.launch(G5, A)
    catch_up(world)
    says("events", "ok")


def test_dead_letters_warn_and_a_deleted_queue_fails(stack):
    sqs = stack.sandbox.client("sqs")
    sqs.send_message(QueueUrl=stack.pipeline.dead_letters, MessageBody="not an event")
    says("dead-letters", "warning", "holds 1 event", stack.pipeline.dead_letters)
    sqs.delete_queue(QueueUrl=stack.pipeline.dead_letters)
    says("dead-letters", "failed", "has been deleted")


@pytest.mark.parametrize(
    ("check", "action"),
    [
        ("rules", "cloudformation:DescribeStackResources"),
        ("rules", "events:DescribeRule"),
        ("dead-letters", "sqs:GetQueueAttributes"),
        ("cloudtrail", "cloudtrail:GetTrailStatus"),
    ],
)
def test_a_missing_right_beyond_the_reader_policy_is_unknown_and_named(stack, gate, check, action):
    gate.refused = lambda operation, body: action.endswith(f":{operation}")
    says(check, "unknown", action)


def test_the_reader_policy_alone_leaves_the_events_unknown(world, gate):
    world.reserve(1)
    gate.refused = lambda operation, body: '"evidence"' in body
    says("events", "unknown", "dynamodb:Query", "partition key evidence")


def test_only_a_trail_that_logs_management_writes_will_do(world):
    def advanced(category, *more):
        return {
            "AdvancedEventSelectors": [
                {"FieldSelectors": [{"Field": "eventCategory", "Equals": [category]}, *more]}
            ]
        }

    trails = world.sandbox.operations.trails
    trails.clear()
    says("cloudtrail", "warning", "No trail records us-east-1")
    trails["stopped"] = Trail(logging=False)
    trails["reads"] = Trail(selectors={"EventSelectors": [{"ReadWriteType": "ReadOnly"}]})
    trails["data"] = Trail(selectors=advanced("Data"))
    trails["audit"] = Trail(selectors=advanced("Management", {"Field": "readOnly", "Equals": ["true"]}))
    says(
        "cloudtrail",
        "warning",
        "stopped is not logging",
        "reads leaves out",
        "data leaves out",
        "audit leaves",
    )
    trails["all"] = Trail(selectors=advanced("Management"))
    says("cloudtrail", "ok", "Trail all")


def test_having_no_ri_that_counts_warns_and_says_why(world):
    odd = world.ec2.buy(G5, A, 1, platform="Plan 9")
    says("ris", "warning", "no active Zonal RI", odd, "Plan 9")


def test_an_ri_near_its_end_warns_until_every_slot_has_a_purchase_queued(world):
    ri = world.ec2.buy(G5, A, 3, term=timedelta(days=10, hours=1))
    world.ec2.buy(G5, B, 1, term=timedelta(days=31))
    end = world.ec2.ris[ri]["End"]
    world.ec2.buy(G5, A, 1, State="queued", Start=end, End=end + timedelta(days=365))
    assert B not in says("ris", "warning", f"2 slots of {POOL} in 10 days", ri).message
    world.ec2.buy(G5, A, 2, State="queued", Start=end, End=end + timedelta(days=365))
    says("ris", "ok", "A purchase is queued")


def test_accounts_that_are_unread_are_named(world):
    sibling = world.sandbox.organization.add(SIBLING, "research")
    says("commitments", "warning", "other accounts were not read", "--organization")
    sibling.roles.clear()
    says("commitments", "warning", SIBLING, "cannot assume", organization=True)


def test_commitments_that_are_unread_name_the_right(world, gate):
    gate.refused = lambda operation, body: operation in ("POST /DescribeSavingsPlans", "DescribeOrganization")
    says("commitments", "warning", "savingsplans:DescribeSavingsPlans", "organizations:DescribeOrganization")


def test_a_flag_that_sync_would_refuse_fails(world):
    says("commitments", "failed", "--no-sharing 999999999999", not_sharing=frozenset({"999999999999"}))
