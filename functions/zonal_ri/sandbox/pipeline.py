"""The deployed wiring in small: EventBridge rules, SQS, and the real handlers behind them."""

import json
from collections.abc import Iterator
from typing import Any

from zonal_ri.handlers import backoff, instance_change, patterns, sweep
from zonal_ri.handlers.runtime import Runtime
from zonal_ri.sandbox.ec2 import ACCOUNT, Record
from zonal_ri.sandbox.server import TABLE, Sandbox
from zonal_ri.settings import read_settings

SCHEDULED = {"source": "aws.events", "detail-type": "Scheduled Event"}


class Pipeline:
    """EC2's events reach EventBridge at `deliver`, so a caller can lose some first."""

    def __init__(self, sandbox: Sandbox) -> None:
        settings = read_settings({"ZONAL_RI_TABLE": TABLE})
        self.runtime = Runtime.of(settings, sandbox.client, sandbox.ec2.clock, quiet=True)
        self._ec2 = sandbox.ec2
        self._operations = sandbox.operations
        self.undelivered: list[Record] = []
        sandbox.ec2.on_event = self.undelivered.append
        self._sqs, self._events = sandbox.client("sqs"), sandbox.client("events")
        self.dead_letters = self._sqs.create_queue(QueueName="dead-letters")["QueueUrl"]
        receives = backoff.receives_to_outlast(settings.lag_seconds)
        redrive = {"deadLetterTargetArn": self._arn("dead-letters"), "maxReceiveCount": receives}
        self.queue = self._route(
            "instance-change", patterns.INSTANCE_CHANGE, RedrivePolicy=json.dumps(redrive)
        )
        # Deployed, this rule invokes the sweep directly; moto cannot, so a queue stands in.
        self._ri_calls = self._route("ri-call", patterns.RI_CALL)

    def show_as_a_stack(self) -> None:
        """So that `doctor` finds the rules and queues. moto runs no schedule, so the caller still sweeps."""
        self._events.put_rule(Name="every-minute", ScheduleExpression="rate(1 minute)")
        self._events.put_targets(Rule="every-minute", Targets=[{"Id": "sweep", "Arn": self._arn("ri-call")}])
        parts = {
            "Ledger": TABLE,
            "Events": self.queue,
            "DeadLetters": self.dead_letters,
            "EveryMinute": "every-minute",
            "InstanceChanges": "instance-change",
            "RiCalls": "ri-call",
        }
        for path, physical_id in parts.items():
            self._operations.add_to_stack(path, physical_id)

    def deliver(self) -> None:
        while self.undelivered:
            event = self.undelivered.pop(0)
            entry = {"Source": event["source"], "DetailType": event["detail-type"], "Time": event["time"]}
            self._events.put_events(Entries=[entry | {"Detail": json.dumps(event["detail"])}])
        for messages in self._batches(self._ri_calls):
            for message in messages:
                sweep.handle(json.loads(message["Body"]), self.runtime)
                self._sqs.delete_message(QueueUrl=self._ri_calls, ReceiptHandle=message["ReceiptHandle"])
        for messages in self._batches(self.queue):
            response = instance_change.handle({"Records": list(map(self._record, messages))}, self.runtime)
            kept = {failure["itemIdentifier"] for failure in response["batchItemFailures"]}
            for message in messages:
                if message["MessageId"] not in kept:
                    self._sqs.delete_message(QueueUrl=self.queue, ReceiptHandle=message["ReceiptHandle"])

    def sweep(self) -> None:
        sweep.handle(SCHEDULED, self.runtime, self._ec2.account)

    def _route(self, name: str, pattern: dict[str, Any], **attributes: str) -> str:
        url: str = self._sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]
        self._events.put_rule(Name=name, EventPattern=json.dumps(pattern))
        self._events.put_targets(Rule=name, Targets=[{"Id": name, "Arn": self._arn(name)}])
        return url

    def _batches(self, queue: str) -> Iterator[list[Record]]:
        request = {"QueueUrl": queue, "MaxNumberOfMessages": 10, "MessageSystemAttributeNames": ["All"]}
        while messages := self._sqs.receive_message(**request).get("Messages"):
            yield messages

    def _arn(self, queue: str) -> str:
        """moto keeps every queue in one account, whichever the sandbox plays."""
        partition = self._sqs.meta.partition
        return f"arn:{partition}:sqs:{self._ec2.region}:{ACCOUNT}:{queue}"

    def _record(self, message: Record) -> Record:
        return {
            "messageId": message["MessageId"],
            "receiptHandle": message["ReceiptHandle"],
            "body": message["Body"],
            "attributes": message["Attributes"],
            "eventSource": "aws:sqs",
            "eventSourceARN": self._arn("instance-change"),
        }
