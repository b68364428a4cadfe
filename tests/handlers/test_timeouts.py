"""However slow AWS is, a function ends by itself, with a log line and a metric."""

import json

import pytest

from harness.world import G5, A, B
from tests.slow_aws import SlowAws
from zonal_ri import UnavailableError
from zonal_ri.handlers import instance_change, sweep, timeouts

TYPES = [f"g5.{size}xlarge" for size in (2, 4, 8, 12, 16, 24, 48)]


def batch(world, instance_ids):
    records = [{"messageId": i, "body": json.dumps(world.event(i, "running"))} for i in instance_ids]
    return {"Records": records}


def failures(capsys):
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    return sum(sum(line.get("Failures", [])) for line in lines if "_aws" in line)


@pytest.mark.parametrize("throttled", [False, True])
def test_slow_calls_in_a_row_return_the_events_to_the_queue(world, monkeypatch, capsys, caplog, throttled):
    for instance_type in TYPES:
        world.ec2.buy(instance_type, A, 1)
    world.sweep()
    launched = [world.ec2.launch(instance_type, A) for instance_type in TYPES]
    slow = SlowAws(monkeypatch, timeouts.INSTANCE_CHANGE)
    slow.throttles = lambda request: throttled and "X-Amz-Target" in request.headers

    response = instance_change.handler(batch(world, launched), slow)

    assert slow.elapsed < slow.timeout
    assert len(response["batchItemFailures"]) == failures(capsys) == len(TYPES)
    assert any("out of time" in getattr(record, "cause", "") for record in caplog.records)


def test_slow_calls_in_a_row_fail_the_sweep_before_lambda_does(world, monkeypatch, capsys):
    for instance_type in TYPES:
        world.ec2.buy(instance_type, A, 1)
    slow = SlowAws(monkeypatch, timeouts.SWEEP)
    with pytest.raises(UnavailableError, match=r"\w+:\w+: not sent, because the function is out of time"):
        sweep.handler({}, slow)
    assert slow.timeout / 2 < slow.elapsed < slow.timeout
    assert failures(capsys) > 0

    # The same container's next invocation has its own time.
    slow.elapsed = 0
    slow.delays = lambda request: False
    assert sweep.handler({}, slow)["available"] == len(TYPES)


def test_a_zone_that_never_answers_leaves_time_for_the_others(world, monkeypatch):
    world.ec2.buy(G5, A, 1)
    world.ec2.buy(G5, B, 2)
    slow = SlowAws(monkeypatch, timeouts.SWEEP)

    def lists_zone_a(request):
        return "Action=DescribeInstances" in str(request.body) and A in str(request.body)

    slow.delays = slow.throttles = lists_zone_a
    with pytest.raises(UnavailableError, match="RequestLimitExceeded"):
        sweep.handler({}, slow)
    slow.delays = lambda request: False
    assert any(item.get("free") == {"N": "2"} for item in world.items())


def test_a_function_deployed_with_a_short_timeout_still_works(world, monkeypatch):
    world.ec2.buy(G5, A, 2)
    quick = SlowAws(monkeypatch, timeout=3)
    quick.delays = lambda request: False
    assert sweep.handler({}, quick)["available"] == 2
