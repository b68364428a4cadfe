"""The synthesized template, held against the sample events and the calls that the code really makes."""

import json
import re
import shutil
from dataclasses import replace
from datetime import timedelta
from unittest.mock import Mock

import pytest
from botocore.client import BaseClient
from botocore.exceptions import ClientError
from moto.events.models import EventPattern

from harness.templates import actions, of_type, statements, synthesize
from harness.world import G5, POOL, ROOT, A, recorded
from tests.slow_aws import SlowAws
from zonal_ri import InputError
from zonal_ri.accounting.times import to_millis
from zonal_ri.handlers import patterns, runtime, sweep
from zonal_ri.handlers.timeouts import Deadline
from zonal_ri.ledger.history import read_days
from zonal_ri.sandbox.account import populate

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="CDK needs Node")

SAMPLES = {path.stem: json.loads(path.read_text()) for path in (ROOT / "events").glob("*.json")}
HERE = {
    "AWS::AccountId": "123456789012",
    "AWS::Region": "us-east-1",
    "AWS::StackId": SAMPLES["deployed"]["detail"]["stack-id"],
}


@pytest.fixture(scope="module")
def resources(tmp_path_factory):
    return synthesize(tmp_path_factory.mktemp("bundle"))


def targets_of(resources, event):
    found = []
    for rule in of_type(resources, "Events::Rule").values():
        if pattern := rule.get("EventPattern"):
            text = re.sub(r'{"Ref": "(.*?)"}', lambda ref: json.dumps(HERE[ref[1]]), json.dumps(pattern))
            if EventPattern.load(text).matches_event(event):
                found += [re.sub("[0-9A-F]{8}$", "", t["Arn"]["Fn::GetAtt"][0]) for t in rule["Targets"]]
    return found


def allowed(policy, action, request):
    key = request.get("Key", {}).get("pk") or request.get("ExpressionAttributeValues", {}).get(":pk", {})
    context = {"dynamodb:LeadingKeys": {key.get("S")}}
    return any(
        action in actions(statement)
        and all(
            context[name] <= set(values)
            for name, values in statement.get("Condition", {}).get("ForAllValues:StringEquals", {}).items()
        )
        for statement in policy
    )


def test_the_rules_route_every_sample(resources):
    routed = {name: targets_of(resources, event) for name, event in SAMPLES.items()}
    assert {name for name in routed if routed[name] == ["Events"]} == {
        f"instance-{state}"
        for state in ("pending", "running", "stopping", "stopped", "shutting-down", "terminated")
    }
    sweeps = {name for name in routed if routed[name] == ["Sweep"]}
    assert sweeps == {"deployed", *(f"ri-{call}" for call in patterns.RI_CALLS)}


@pytest.mark.parametrize(
    ("sample", "change", "detail"),
    [
        ("instance-running", {"account": "210987654321"}, {}),
        ("instance-running", {"region": "eu-west-1"}, {}),
        ("instance-running", {"source": "custom"}, {}),
        ("instance-running", {"detail-type": "EBS Volume Notification"}, {}),
        ("ri-ModifyReservedInstances", {"account": "210987654321"}, {}),
        ("ri-ModifyReservedInstances", {}, {"eventName": "RunInstances"}),
        ("ri-ModifyReservedInstances", {}, {"errorCode": "Client.UnauthorizedOperation"}),
        ("deployed", {}, {"stack-id": "another"}),
    ],
)
def test_the_rules_reject_unrelated_events(resources, sample, change, detail):
    event = SAMPLES[sample]
    assert targets_of(resources, event | change | {"detail": event["detail"] | detail}) == []


def test_the_sweep_role_allows_just_what_a_sweep_calls(resources, world):
    world.ec2.launch(G5, A)
    with recorded(world, "ec2", "dynamodb", "sqs") as calls:
        world.ec2.ris.change(world.reserve(1), State="retired")
        world.sweep(after=60)
        world.sweep(after=3600)
    policy = statements(resources, "SweepRole")
    assert all(allowed(policy, *call) for call in calls)
    granted = {action for s in policy for action in actions(s) if not action.startswith("logs:")}
    assert granted == {action for action, _ in calls}


def test_the_event_role_allows_what_its_handler_calls(resources, world):
    world.reserve(1)
    world.ec2.launch(G5, A)
    world.pipeline.undelivered.append(SAMPLES["instance-running"] | world.event("i-0unseen", "pending"))
    with recorded(world, "ec2", "dynamodb", "sqs") as calls:
        world.deliver()
    assert {"dynamodb:UpdateItem", "sqs:ChangeMessageVisibility"} <= {action for action, _ in calls}
    assert all(allowed(statements(resources, "InstanceChangeRole"), *call) for call in calls)


def test_readers_can_read_and_nothing_more(resources, world):
    world.reserve(1)
    with recorded(world, "dynamodb") as calls:
        world.ledger.offerings()
        read_days(world.pipeline.runtime.reconciler.store.table, 0, to_millis(world.clock()))
    policy = statements(resources, "Reader")
    assert calls
    assert all(allowed(policy, *call) for call in calls)
    granted = {action for statement in policy for action in actions(statement)}
    assert {action for action in granted if action.startswith("dynamodb:")} == {"dynamodb:Query"}
    assert all(re.match(r"\w+:(Describe|Get|List|Query)", action) for action in granted)


def test_readers_can_read_all_that_prices_a_plan(resources, world, cli, monkeypatch):
    populate(world.sandbox.organization)
    called = set()
    make_call = BaseClient._make_api_call

    def record(client, operation, request):
        called.add(f"{client.meta.service_model.service_name}:{operation}")
        return make_call(client, operation, request)

    monkeypatch.setattr(BaseClient, "_make_api_call", record)
    cli.json("bill", "--organization")
    cli.json("instance-types", G5)
    cli.json("place", "-f", ROOT / "examples/nodeclaims.yaml")
    assert {"savingsplans:DescribeSavingsPlanRates", "ec2:DescribeSpotPriceHistory"} <= called
    granted = {action for statement in statements(resources, "Reader") for action in actions(statement)}
    # Anyone may ask who they are, and entering other accounts is the user's to allow.
    assert called - granted == {"sts:GetCallerIdentity", "sts:AssumeRole"}


def test_schedulers_can_claim_but_not_touch_the_evidence(resources, world):
    world.reserve(2)
    with recorded(world, "dynamodb") as calls:
        world.ledger.offerings()
        world.ledger.release(world.ledger.claim(POOL, "gang", count=2))
        world.ledger.release(world.ledger.claim(POOL, "job"))
        world.ledger.mark_unavailable("g5.xlarge", "us-east-1a", "spot")
        world.ledger.unavailable()
        world.ledger.publish_costs_elsewhere("prod", {})
    policy = statements(resources, "Scheduler")
    assert [allowed(policy, *call) for call in calls] == [True] * len(calls)
    for partition in ("evidence", "history"):
        assert not allowed(policy, "dynamodb:UpdateItem", {"Key": {"pk": {"S": partition}}})
    assert all(action.startswith("dynamodb:") for statement in policy for action in actions(statement))


def test_nothing_can_write_to_ec2(resources):
    granted = set(re.findall(r'"(ec2:.*?)"', json.dumps(resources)))
    assert granted
    assert all(re.fullmatch(r"ec2:Describe\w+", action) for action in granted)
    assert not any("ManagedPolicyArns" in role for role in of_type(resources, "IAM::Role").values())


def test_no_resource_has_a_fixed_name_or_outlives_the_stack(resources):
    for resource in resources.values():
        assert resource.get("DeletionPolicy", "Delete") == "Delete"
        kind = resource["Type"].split("::")[-1]
        fixed = [resource.get("Properties", {}).get(name) for name in ("Name", f"{kind}Name")]
        # An inline policy's name is scoped to its role.
        assert kind == "Policy" or not any(isinstance(name, str) for name in fixed), resource["Type"]


def alarms_in(resources):
    alarms = of_type(resources, "CloudWatch::Alarm")
    return {re.fullmatch(r"Monitoring(\w+)[0-9A-F]{8}", name)[1]: alarm for name, alarm in alarms.items()}


def test_every_alarm_reaches_the_topic_and_is_in_the_runbook(tmp_path):
    topic = "arn:aws-us-gov:sns:us-gov-west-1:123456789012:on-call"
    alarms = alarms_in(synthesize(tmp_path, alarm_topic_arn=topic))
    assert [alarm["AlarmActions"] for alarm in alarms.values()] == [[topic]] * 10
    runbook = (ROOT / "docs/runbook.md").read_text()
    assert [name for name in alarms if f"`{name}`" not in runbook] == []


def test_every_rule_alarms_when_it_drops_an_event(resources):
    watched = {}
    for alarm in alarms_in(resources).values():
        if (alarm.get("Namespace"), alarm.get("MetricName")) == ("AWS/Events", "FailedInvocations"):
            (dimension,) = alarm["Dimensions"]
            watched[dimension["Value"]["Ref"]] = (dimension["Name"], alarm["Threshold"])
    assert watched == dict.fromkeys(of_type(resources, "Events::Rule"), ("RuleName", 1))


def test_silence_raises_the_stale_alarm_before_a_pool_goes_stale(resources, world):
    alarm = alarms_in(resources)["StaleLedger"]
    expression, sweeps = alarm["Metrics"]
    assert expression["Expression"] == f"FILL({sweeps['Id']}, 0)"
    assert sweeps["MetricStat"]["Metric"]["MetricName"] == "CompleteSweeps"
    assert (alarm["ComparisonOperator"], alarm["Threshold"]) == ("LessThanThreshold", 1)
    assert alarm["TreatMissingData"] == "breaching"

    silence = timedelta(seconds=alarm["EvaluationPeriods"] * sweeps["MetricStat"]["Period"])
    world.reserve(1)
    for _ in range(5):  # whichever of these sweeps is the last
        world.clock.advance(60)
        world.pipeline.sweep()
        assert world.clock() + silence <= world.pool().valid_until


@pytest.mark.parametrize("function", ["InstanceChange", "Sweep"])
def test_a_timeout_alarms_although_lambda_dates_it_from_the_start(resources, function):
    alarm = alarms_in(resources)[f"{function}Failures"]
    assert (alarm["Namespace"], alarm["MetricName"]) == ("AWS/Lambda", "Errors")
    assert alarm["Dimensions"] == [{"Name": "FunctionName", "Value": {"Ref": function}}]
    assert (alarm["Threshold"], alarm["DatapointsToAlarm"]) == (1, 1)
    looks_back = alarm["Period"] * alarm["EvaluationPeriods"]
    assert looks_back >= resources[function]["Properties"]["Timeout"] + 300


def test_the_template_names_no_partition(resources):
    assert not re.search(r"arn:aws|us-east-1", json.dumps(resources))
    # These two are spelled the same in China and GovCloud.
    principals = set(re.findall(r'"(?:Service|Principal)": "(.*?)"', json.dumps(resources)))
    assert principals == {"lambda.amazonaws.com", "events.amazonaws.com"}


def test_chinas_name_for_ec2_starts_a_sweep_too(resources):
    event = SAMPLES["ri-ModifyReservedInstances"]
    detail = event["detail"] | {"eventSource": "ec2.amazonaws.com.cn"}
    assert targets_of(resources, event | {"detail": detail}) == ["Sweep"]


@pytest.mark.parametrize("function", ["InstanceChange", "Sweep"])
@pytest.mark.parametrize("service", ["ec2", "dynamodb"])
def test_the_slowest_call_and_all_its_retries_fit_the_timeout(
    resources, world, monkeypatch, function, service
):
    timeout = resources[function]["Properties"]["Timeout"]
    slow = SlowAws(monkeypatch, timeout)
    slow.throttles = lambda request: True
    limits = Deadline(slow).limits
    client = runtime.current(slow).clients(service)
    call = client.describe_instances if service == "ec2" else client.list_tables
    # AWS's own refusal: the last attempt was made, and was not cut short by the deadline.
    with pytest.raises(ClientError):
        call()
    assert slow.attempts > 1
    assert slow.elapsed == limits.slowest_call < timeout


def test_the_dashboard_draws_the_dollars_that_a_sweep_logs(resources, world):
    world.ec2.buy(G5, A, 3)
    world.ec2.launch(G5, A)
    world.ec2.buy("g6.xlarge", A, 1, OfferingType="All Upfront")
    logger = Mock()
    sweep.handle({}, replace(world.pipeline.runtime, logger=logger))
    logged = logger.info.call_args.kwargs["extra"]
    drawn = re.findall(r"avg\((\w+)\)", json.dumps(of_type(resources, "CloudWatch::Dashboard")))
    assert {name: logged[name] for name in drawn} == {"idle_hourly_cost": 1, "pools_of_unknown_cost": 1}


def test_a_bad_option_is_named(tmp_path):
    with pytest.raises(InputError, match="architecture"):
        synthesize(tmp_path, architecture="sparc")
