"""The stack's other resources, found from its table, and the checks of its rules and its dead letters."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

from zonal_ri import aws
from zonal_ri.doctor.aws_view import AwsView
from zonal_ri.doctor.findings import Findings, counted, failed, ok, warning
from zonal_ri.doctor.readings import NotReadError, Reading
from zonal_ri.errors import AwsError

# The construct's ids. CDK puts the construct's own path before each, and a hash after it.
TABLE = "Ledger"
QUEUE = "Events"
DEAD_LETTERS = "DeadLetters"
RULES = {
    "EveryMinute": "no sweep runs",
    "InstanceChanges": "a launch is counted only by the next sweep",
    "RiCalls": "a change of the RIs waits for the next sweep",
}
_HASH = "[0-9A-F]{8}"
_MOST_DESCRIBED = 100  # DescribeStackResources gives no more, and has no pages
_DEPLOY_AGAIN = "CloudFormation's drift detection lists what was edited outside the stack. Put that back"


@dataclass(frozen=True)
class Stack:
    name: str
    resources: dict[str, str]  # each one's name or URL, by its id in the construct

    def __getitem__(self, part: str) -> str:
        if part not in self.resources:
            raise NotReadError("the stack", f"{self.name} has no {part} beside the table", "Deploy it again")
        return self.resources[part]


def find_stack(view: AwsView) -> Stack:
    table = view.table_name.rpartition("/")[2]
    try:
        listed = view.call("cloudformation:DescribeStackResources", PhysicalResourceId=table)[
            "StackResources"
        ]
    except AwsError as error:
        if aws.answer_behind(error)[0] != "ValidationError":
            raise
        listed = []
    if not listed:
        fix = "Pass the stack's TableName. If you deployed in another way, check the rules and queues by hand"
        raise NotReadError("the stack", f"no CloudFormation stack has table {table}", fix)
    name = listed[0]["StackName"]
    if len(listed) >= _MOST_DESCRIBED:
        with aws.calling("cloudformation:ListStackResources"):
            pages = (
                view.client("cloudformation").get_paginator("list_stack_resources").paginate(StackName=name)
            )
            listed = [each for page in pages for each in page["StackResourceSummaries"]]
    return Stack(name, parts_beside(table, listed))


def parts_beside(table: str, listed: list[Any]) -> dict[str, str]:
    """A stack can hold the construct twice, so a part must have the same path as the table."""
    physical_ids = {each["LogicalResourceId"]: each.get("PhysicalResourceId") for each in listed}
    table_id = next((logical for logical, physical in physical_ids.items() if physical == table), "")
    path = re.sub(f"{TABLE}{_HASH}$", "", table_id)
    return {
        part: physical
        for part in (QUEUE, DEAD_LETTERS, *RULES)
        for logical, physical in physical_ids.items()
        if physical and re.fullmatch(f"{re.escape(path)}{part}{_HASH}", logical)
    }


def rules(view: AwsView, stack: Reading[Stack]) -> Findings:
    found = stack()
    readings = {part: view.reading(f"rule {part}", partial(_why_idle, view, found[part])) for part in RULES}
    for reading in readings.values():
        reading.start()
    faults = {part: fault for part, reading in readings.items() if (fault := reading())}
    if sound := [part for part in RULES if part not in faults]:
        yield ok(f"In stack {found.name}, these rules are enabled and have a target: {', '.join(sound)}")
    for part, fault in faults.items():
        fix = f"`aws events enable-rule --name {found[part]}`" if fault == "is disabled" else _DEPLOY_AGAIN
        yield failed(f"Rule {found[part]} {fault}, so {RULES[part]}", fix)


def _why_idle(view: AwsView, rule: str) -> str | None:
    try:
        if view.call("events:DescribeRule", Name=rule)["State"] == "DISABLED":
            return "is disabled"
    except AwsError as error:
        if aws.answer_behind(error)[0] != "ResourceNotFoundException":
            raise
        return "has been deleted"
    return None if view.call("events:ListTargetsByRule", Rule=rule)["Targets"] else "has no target"


def dead_letters(view: AwsView, stack: Reading[Stack]) -> Findings:
    url = stack()[DEAD_LETTERS]
    messages = view.reading("the dead-letter queue", lambda: messages_in(view, url))()
    name = url.rpartition("/")[2]
    if messages is None:
        yield failed(f"Queue {name} has been deleted", _DEPLOY_AGAIN)
    elif messages:
        yield warning(
            f"Queue {name} holds {counted(messages, 'event')} that could not be handled. A sweep has the "
            "count right without them",
            f"Read them with `aws sqs receive-message --queue-url {url}`. docs/runbook.md has the rest under "
            "CloudWatch alarms",
        )
    else:
        yield ok(f"Queue {name} is empty")


def messages_in(view: AwsView, url: str) -> int | None:
    """None if there is no such queue. Receiving a message would hide it from others, so none is read."""
    names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
    try:
        attributes = view.call("sqs:GetQueueAttributes", QueueUrl=url, AttributeNames=names)["Attributes"]
    except AwsError as error:
        if aws.answer_behind(error)[0] not in (
            "AWS.SimpleQueueService.NonExistentQueue",
            "QueueDoesNotExist",
        ):
            raise
        return None
    return sum(int(attributes[name]) for name in names)
