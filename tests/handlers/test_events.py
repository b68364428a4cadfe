"""The instance_change handler."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest

from harness.world import G5, POOL, A, B
from tests.handlers.batches import batch
from zonal_ri import InputError
from zonal_ri.handlers import backoff, instance_change
from zonal_ri.sandbox.server import TABLE


def test_events_correct_the_count_with_no_sweep(world):
    world.reserve(2)
    instance = world.ec2.launch(G5, A)
    world.deliver()
    assert world.pool().available == 1
    world.clock.advance(10)
    world.ec2.stop(instance)
    world.deliver()
    assert world.pool().available == 2


def test_a_fresh_start_event_outranks_a_stopped_reading(world):
    instance = world.ec2.launch(G5, A, state="stopped")
    world.reserve(1)
    world.clock.advance(300)
    world.sweep()
    world.notify(instance, "pending")
    assert world.pool().available == 0
    world.sweep(after=119)
    assert world.pool().available == 0
    world.sweep(after=1)
    assert world.pool().available == 1


def test_repeated_and_late_events_change_nothing(world):
    world.reserve(2)
    instance, launched, seen = world.ec2.launch(G5, A), world.clock(), []
    for state in ("running", "running", "terminated", "terminated", "pending"):
        world.clock.advance(1)
        if state == "terminated":
            world.ec2.terminate(instance)
        world.notify(instance, state, launched if state == "pending" else None)
        seen.append(world.pool().available)
    assert seen == [1, 1, 2, 2, 2]


def test_a_lagging_reading_does_not_revive_a_terminated_instance(world):
    instance = world.ec2.launch(G5, A)
    world.reserve(1)
    world.clock.advance(10)
    world.ec2.terminate(instance)
    world.deliver()
    world.api.lag = lambda: 5
    world.sweep()
    assert world.pool().available == 1


def test_a_stop_event_alone_frees_nothing(world):
    instance = world.ec2.launch(G5, A)
    world.reserve(1)
    world.clock.advance(10)
    assert batch(world, world.event(instance, "stopped")) == [0]
    assert world.pool().available == 0


def test_an_event_waits_for_ec2_until_it_is_lag_old(world):
    world.reserve(1)
    event = world.event("i-0123456789abcdef0", "pending")
    assert batch(world, event) == [0]
    world.clock.advance(120)
    assert batch(world, event) == []


def test_waiting_cannot_use_up_the_receives():
    for lag in (30, 120, 900):
        waits = [backoff.delay(n) for n in range(1, backoff.receives_to_outlast(lag))]
        assert waits[0] <= 2
        assert sum(waits) > lag


def test_a_waiting_message_is_hastened(world, monkeypatch):
    world.reserve(1)
    sqs, timeouts = world.sandbox.client("sqs"), []
    real = sqs.change_message_visibility_batch

    def spy(**request):
        response = real(**request)
        timeouts.extend(entry["VisibilityTimeout"] for entry in request["Entries"] if response["Successful"])
        return response

    monkeypatch.setattr(sqs, "change_message_visibility_batch", spy)
    world.api.lag = lambda: 30
    world.ec2.launch(G5, A, state="pending")
    world.deliver()
    assert timeouts[:1] == [2]


@pytest.mark.parametrize(
    "body",
    [
        "",
        "{",
        "[]",
        "null",
        '{"detail": 1}',
        {"time": "2026-01-01T00:00:00Z", "detail": {"state": "running"}},
    ],
)
def test_a_malformed_message_does_not_hold_up_its_batch(world, body):
    world.reserve(1)
    assert batch(world, body, world.event(world.ec2.launch(G5, A), "running")) == [0]
    assert world.pool().available == 0


def test_a_malformed_message_ends_in_the_dead_letter_queue(world, monkeypatch):
    monkeypatch.setattr(backoff, "delay", lambda receives: 0)
    sqs = world.sandbox.client("sqs")
    sqs.send_message(QueueUrl=world.pipeline.queue, MessageBody="not an event")
    world.deliver()
    assert sqs.receive_message(QueueUrl=world.pipeline.dead_letters)["Messages"][0]["Body"] == "not an event"


def test_a_wildcard_is_not_an_instance_id(world):
    with pytest.raises(InputError, match="instance-id"):
        world.notify("i-*", "running")


def test_an_event_from_the_far_future_holds_no_slot(world):
    instance = world.ec2.launch(G5, A, state="stopped")
    world.reserve(1)
    world.notify(instance, "pending", world.clock() + timedelta(days=1))
    assert world.pool().available == 1


def test_an_instance_in_no_pool_writes_nothing(world):
    world.reserve(1)
    before = world.items()
    assert batch(world, world.event(world.ec2.launch(G5, B), "running")) == []
    assert world.items() == before


def test_an_event_does_not_renew_the_age(world):
    world.reserve(2)
    world.clock.advance(300)
    world.notify(world.ec2.launch(G5, A), "running")
    assert (world.pool().used, world.pool().stale, world.pool().available) == (1, True, 0)


def test_a_throttled_lookup_keeps_the_messages_and_writes_nothing(world):
    world.reserve(1)
    before, instance = world.items(), world.ec2.launch(G5, A)
    world.refuse("RequestLimitExceeded")
    assert batch(world, world.event(instance, "running")) == [0]
    assert world.items() == before


def test_one_failing_pool_keeps_only_its_own_messages(world):
    world.reserve(1)
    world.reserve(1, zone=B)
    damaged = next(i for i in world.items() if i["pk"]["S"] == "evidence" and B in i["sk"]["S"])
    world.dynamodb.put_item(TableName="zonal-ri-sandbox", Item=damaged | {"entries": {"B": b"?"}})
    events = [world.event(world.ec2.launch(G5, zone), "running") for zone in (B, A)]
    assert batch(world, *events) == [0]
    assert world.pool().available == 0


def test_a_repair_that_an_event_makes_is_counted(world, capsys):
    world.reserve(2)
    item = next(i for i in world.items() if i.get("pool_id") == {"S": POOL})
    ahead = int(item["version"]["N"]) + 10_000
    world.dynamodb.put_item(TableName=TABLE, Item=item | {"version": {"N": str(ahead)}})
    event = world.event(world.ec2.launch(G5, A), "running")
    instance_change.handle(event, replace(world.pipeline.runtime, emit_metrics=True))
    assert json.loads(capsys.readouterr().out)["Anomalies"] == [1]
    assert world.pool().used == 1
