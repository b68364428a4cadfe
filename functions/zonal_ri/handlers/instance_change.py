"""Recounts the pools that EC2 state-change events touch."""

from typing import Any, Literal

# Imported before pydantic on purpose: otherwise it builds every Powertools model at each cold start.
from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSEvent, SQSRecord
from aws_lambda_powertools.utilities.parser import parse
from pydantic import AliasPath, AwareDatetime, BaseModel, Field, ValidationError

from zonal_ri.accounting.evidence import Event
from zonal_ri.accounting.times import to_millis
from zonal_ri.aws import calling
from zonal_ri.errors import InputError, ZonalRiError
from zonal_ri.handlers import backoff
from zonal_ri.handlers.runtime import Runtime, current
from zonal_ri.reconciler.changes import Changes, apply_events

State = Literal["pending", "running", "stopping", "stopped", "shutting-down", "terminated"]


class StateChange(BaseModel):
    """Only what we use. Powertools' own EventBridge model rejects old events, which lack `version`."""

    time: AwareDatetime
    # Strict, because the id goes into an EC2 filter, where * is a wildcard.
    instance_id: str = Field(pattern=r"^i-[\w-]{1,64}$", validation_alias=AliasPath("detail", "instance-id"))
    state: State = Field(validation_alias=AliasPath("detail", "state"))


class NotDoneError(Exception):
    """Leaves a message on the queue."""


def handler(event: dict[str, Any], context: object) -> dict[str, Any]:
    return handle(event, current(context))


def handle(event: dict[str, Any], runtime: Runtime) -> dict[str, Any]:
    if isinstance(event, dict) and "Records" in event:
        return _handle_batch(event, runtime)
    changes = _apply([_parse(event)], runtime)
    for error in changes.failures.values():
        raise error
    return {"recounted": [key.id for key in changes.recounted], "waiting_for_ec2": bool(changes.waiting)}


def _handle_batch(batch: dict[str, Any], runtime: Runtime) -> dict[str, Any]:
    events: dict[str, Event] = {}
    for record in SQSEvent(batch).records:
        try:
            events[record.message_id] = _parse(record.get("body"))
        except InputError as error:
            runtime.logger.error("malformed message", message_id=record.message_id, cause=str(error))
    changes = _apply(list(events.values()), runtime)
    retries: dict[str, list[dict[str, Any]]] = {}

    def finish(record: SQSRecord) -> None:
        event = events.get(record.message_id)
        if event and event not in changes.waiting and event.instance_id not in changes.failures:
            return
        if queue := record.get("eventSourceARN"):
            # A malformed message cannot improve, so it hurries through its receives to the dead-letter queue.
            attributes = record.get("attributes") or {}
            receives = int(attributes.get("ApproximateReceiveCount", 1)) if event else 0
            retry = {
                "ReceiptHandle": record.get("receiptHandle"),
                "VisibilityTimeout": backoff.delay(receives),
            }
            retries.setdefault(queue, []).append(retry)
        raise NotDoneError

    if not batch["Records"]:
        return {"batchItemFailures": []}
    processor = BatchProcessor(EventType.SQS, raise_on_entire_batch_failure=False)
    response = process_partial_response(event=batch, record_handler=finish, processor=processor)
    for queue, entries in retries.items():
        _retry_soon(queue, entries, runtime)
    return dict(response)


def _parse(raw: Any) -> Event:
    try:
        change = parse(event=raw, model=StateChange)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}"
        raise InputError(f"not an EC2 state-change event: {cause}") from None
    return Event(change.instance_id, change.state, to_millis(change.time))


def _apply(events: list[Event], runtime: Runtime) -> Changes:
    changes = apply_events(runtime.reconciler, events)
    for instance_id, error in changes.failures.items():
        runtime.logger.error("recount failed", instance_id=instance_id, cause=str(error))
    for instance in changes.unknown_platforms:
        runtime.logger.warning(
            "billing code matches no pool", instance_id=instance.id, code=instance.billed_as
        )
    if changes.failures:
        runtime.count({"Failures": len(changes.failures)})
    pools = [key.id for key in changes.recounted]
    runtime.logger.info("handled events", events=len(events), pools=pools, waiting=len(changes.waiting))
    return changes


def _retry_soon(queue_arn: str, entries: list[dict[str, Any]], runtime: Runtime) -> None:
    """If this fails, the messages still come back, after the queue's visibility timeout."""
    account, name = queue_arn.split(":")[-2:]
    try:
        sqs = runtime.clients("sqs")
        for start in range(0, len(entries), 10):
            with calling("sqs:ChangeMessageVisibility"):
                response = sqs.change_message_visibility_batch(
                    QueueUrl=f"{sqs.meta.endpoint_url.rstrip('/')}/{account}/{name}",
                    Entries=[{"Id": str(n), **entry} for n, entry in enumerate(entries[start : start + 10])],
                )
            if failed := response.get("Failed"):
                runtime.logger.warning("could not hasten a retry", cause=failed[0].get("Code"))
    except ZonalRiError as error:
        runtime.logger.warning("could not hasten a retry", cause=str(error))
