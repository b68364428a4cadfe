"""The sweep handler, and what readers make of its result."""

import json
from datetime import timedelta

import pytest

from harness.world import G5, POOL, A, B
from zonal_ri import InputError, LedgerFormatError, NeverSweptError, UnavailableError, ZonalRiError
from zonal_ri.handlers import sweep
from zonal_ri.sandbox.server import TABLE


def test_never_swept_is_not_the_same_as_no_ris(world):
    with pytest.raises(NeverSweptError):
        world.ledger.offerings()
    world.sweep()
    assert world.ledger.offerings() == []


def test_buying_an_ri_prompts_a_sweep(world):
    world.ec2.buy(G5, A, 3)
    world.deliver()
    pool = world.pool()
    assert (pool.zone_id, pool.platform, pool.available) == ("use1-az2", "Linux/UNIX", 3)
    assert pool.valid_until - pool.observed_at == timedelta(seconds=300)


def test_one_sweep_makes_up_for_lost_events(world):
    old = world.ec2.launch(G5, A)
    world.reserve(3)
    world.ec2.terminate(old)
    world.ec2.launch(G5, A)
    world.ec2.launch(G5, A)
    world.sweep(after=120)
    assert world.pool().used == 2


def test_a_partial_listing_writes_nothing(world):
    for _ in range(4):
        world.ec2.launch(G5, A)
    world.reserve(4)
    before, world.api.page_size = world.items(), 2
    world.refuse("RequestLimitExceeded", lambda action, params: "NextToken" in params)
    with pytest.raises(UnavailableError, match="ec2:DescribeInstances"):
        world.sweep(after=200)
    assert world.items() == before


def test_one_failing_zone_does_not_stop_the_others(world):
    world.reserve(1)
    world.reserve(1, zone=B)
    world.refuse("Unavailable", lambda action, params: B in str(params))
    with pytest.raises(ZonalRiError, match=B):
        world.sweep(after=300)
    assert [(pool.zone, pool.stale) for pool in world.ledger.offerings()] == [(A, False), (B, True)]
    assert not world.ledger.snapshot().complete


def test_a_missing_instance_keeps_its_slot_for_lag(world):
    instance = world.ec2.launch(G5, A)
    world.reserve(1)
    world.ec2.instances[instance] = None
    world.sweep(after=60)
    assert world.pool().available == 0
    world.sweep(after=60)
    assert world.pool().available == 1


def test_an_instance_that_restarts_as_another_type_changes_pools(world):
    instance = world.ec2.launch(G5, A)
    world.reserve(1)
    world.reserve(1, "g5.2xlarge")
    world.clock.advance(30)
    world.ec2.stop(instance)
    world.ec2.instances.change(instance, InstanceType="g5.2xlarge")
    world.ec2.start(instance)
    world.sweep()
    assert {p.instance_type: p.used for p in world.ledger.offerings()} == {G5: 0, "g5.2xlarge": 1}


def test_readers_check_the_clock_themselves(world):
    world.reserve(2)
    world.clock.advance(299)
    assert world.pool().available == 2
    world.clock.advance(1)
    assert (world.pool().available, world.pool().reserved, world.pool().stale) == (0, 2, True)


def test_no_count_outlasts_an_ri_in_it(world):
    world.reserve(1)
    end = world.ec2.ris[world.reserve(2, term=timedelta(seconds=400))]["End"]
    assert world.pool().reserved == 3
    assert world.pool().valid_until <= end
    world.sweep(after=101)
    assert world.pool().reserved == 1


def test_a_pool_whose_ris_are_gone_is_hidden_and_then_deleted(world):
    world.ec2.ris.change(world.reserve(1), State="retired")
    world.sweep(after=60)
    assert world.ledger.offerings() == []
    world.sweep(after=3600)
    assert [item["sk"]["S"] for item in world.items() if item["pk"]["S"] != "history"] == ["header"]


def test_an_earlier_read_of_the_ris_does_not_overwrite_a_later_one(world):
    ri = world.reserve(5)

    def overtake(action, params):
        if action == "describe_instances":
            world.api.before = lambda *_: None
            world.ec2.ris.change(ri, InstanceCount=1)
            world.sweep(after=1)

    world.api.before = overtake
    assert world.sweep(after=1)["superseded"]
    assert world.pool().reserved == 1


def test_scheduled_sweeps_keep_an_unchanged_pool_fresh_with_fewer_writes(world):
    world.reserve(1)
    observed = set()
    for _ in range(10):
        world.clock.advance(60)
        assert not world.pool().stale
        world.pipeline.sweep()
        observed.add(world.pool().observed_at)
    assert len(observed) <= 6


def test_an_item_of_a_later_format_is_refused(world):
    world.reserve(1)
    item = next(i for i in world.items() if i.get("pool_id") == {"S": POOL})
    world.dynamodb.put_item(TableName=TABLE, Item=item | {"format": {"N": "2"}})
    with pytest.raises(LedgerFormatError, match="format 2"):
        world.ledger.offerings()


def test_the_entry_point_reads_its_settings_and_emits_metrics(world, monkeypatch, capsys):
    world.ec2.buy(G5, A, 2)
    with pytest.raises(InputError, match="ZONAL_RI_TABLE"):
        sweep.handler({}, None)
    monkeypatch.setenv("ZONAL_RI_TABLE", TABLE)
    monkeypatch.setenv("ZONAL_RI_MAX_AGE_SECONDS", "soon")
    with pytest.raises(InputError, match="ZONAL_RI_MAX_AGE_SECONDS"):
        sweep.handler({}, None)
    monkeypatch.setenv("ZONAL_RI_MAX_AGE_SECONDS", "600")
    sweep.handler({}, None)
    assert world.pool().valid_until - world.pool().observed_at == timedelta(seconds=600)
    (metrics,) = (json.loads(line) for line in capsys.readouterr().out.splitlines() if '"_aws"' in line)
    assert (metrics["CompleteSweeps"], metrics["AvailableSlots"], metrics["ledger"]) == ([1], [2], TABLE)
