"""One odd record from EC2 takes out only what it concerns, and never makes a pool over-offer."""

from datetime import UTC, datetime, timedelta

import pytest

from harness.world import G5, POOL, A, B
from zonal_ri import ZonalRiError
from zonal_ri.accounting.reserved import judge
from zonal_ri.sandbox import ec2_wire

FAR = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
NEEDED = ["End", "Start", "InstanceCount", "InstanceType", "ProductDescription", "State", "AvailabilityZone"]
IMPOSSIBLE = [
    ("InstanceCount", 1e30),
    ("InstanceCount", 10**30),
    ("InstanceCount", -1),
    ("End", FAR),
    ("End", "soon"),
    ("Start", "0001-01-01T00:00:00+14:00"),
]


def available(world):
    world.sweep()
    return {(pool.zone, pool.instance_type): pool.available for pool in world.ledger.offerings()}


def reasons(report):
    return {row["id"]: row["reason"] for row in report["skipped"]}


def unreadable(world):
    ec2, now = world.pipeline.runtime.reconciler.ec2, world.clock()
    ris, changes = ec2.reserved_instances(), ec2.modifications()
    verdicts = judge(ris, changes, {}, now=now, until=now, lag=timedelta(seconds=120))
    return [verdict.ri.id for verdict in verdicts if verdict.unreadable]


@pytest.mark.parametrize("field", NEEDED)
def test_an_ri_that_lacks_a_field_is_left_out_alone(world, cli, field):
    world.ec2.buy(G5, A, 2)
    odd = world.ec2.buy(G5, A, 3, **{field: None})
    assert available(world) == {(A, G5): 2}
    assert unreadable(world) == [odd]
    for files in ([], world.exports()):
        report = cli.json("report", *files)
        assert [pool["reserved"] for pool in report["pools"]] == [2]
        assert reasons(report) == {odd: f"EC2's record has no {field}"}
    assert f"has no {field}" in cli.json("explain", odd, *world.exports())["summary"]


def test_ris_with_no_id_are_each_listed(world, cli):
    for _ in range(2):
        world.ec2.buy(G5, A, 1, ReservedInstancesId=None)
    report = cli.json("report", *world.exports())
    assert (report["pools"], len(reasons(report))) == ([], 2)


def test_an_ri_whose_type_could_not_be_a_key_is_left_out(world):
    world.ec2.buy(G5, A, 2)
    odd = world.ec2.buy("g5/" * 1000, A, 1)
    assert (available(world), unreadable(world)) == ({(A, G5): 2}, [odd])


def test_an_odd_ri_that_would_not_count_anyway_raises_no_alarm(world):
    world.ec2.buy(G5, A, 1, State="payment-failed", End=None)
    world.ec2.buy(G5, None, 1, End=None)
    assert unreadable(world) == []


@pytest.mark.parametrize(("field", "value"), IMPOSSIBLE, ids=str)
def test_an_impossible_value_is_refused_in_a_file_and_left_out_live(world, cli, field, value):
    world.ec2.buy(G5, A, 2)
    odd = world.ec2.buy(G5, A, 3, **{field: value})
    cli("report", *world.exports()).refused(f"ReservedInstances[1].{field}")
    assert field in reasons(cli.json("report"))[odd]
    assert (available(world), unreadable(world)) == ({(A, G5): 2}, [odd])


@pytest.mark.parametrize(
    "fields",
    [
        {"Duration": -5, "FixedPrice": 100.0},
        {"Duration": 10**400},
        {"UsagePrice": 1e308},
        {"UsagePrice": float("nan")},
        {"FixedPrice": -1.0},
        {"RecurringCharges": [{"Frequency": "Hourly"}]},
    ],
    ids=lambda fields: str(fields)[:30],
)
def test_an_impossible_price_is_unknown_and_the_ri_still_counts(world, cli, fields):
    world.ec2.buy(G5, A, 2)
    world.reserve(3, **fields)
    assert (world.pool().available, world.pool().idle_hourly_cost) == (5, None)
    (pool,) = cli.json("report", *world.exports())["pools"]
    assert (pool["available"], pool["idle_hourly_cost"]) == (5, None)


@pytest.mark.parametrize("fields", [{"Status": None}, {"ReservedInstancesIds": None}], ids=str)
def test_an_odd_modification_never_lets_source_and_target_both_count(world, cli, fields):
    month = timedelta(days=30)
    source = world.ec2.buy(G5, A, 4, Start=world.clock() - month, End=world.clock() + month)
    world.ec2.buy(G5, B, 1)
    change = world.ec2.modify(source)
    (target,) = world.ec2.make_targets(source, {A: 4})
    world.ec2.modifications.change(change, ModificationResults=[{"ReservedInstancesId": target}], **fields)
    assert available(world) == {(A, G5): 4, (B, G5): 1}
    assert unreadable(world) == [change]
    assert reasons(cli.json("report", *world.exports())).keys() == {source, change}
    assert next(iter(fields)) in cli.json("explain", change)["summary"]


@pytest.mark.parametrize(
    ("omitted", "in_doubt"),
    [
        ("State", False),
        ("LaunchTime", False),
        ("InstanceId", False),
        ("Placement", False),
        ("InstanceType", True),
    ],
)
def test_an_odd_instance_takes_a_slot_in_each_pool_that_it_could_be_in(world, cli, omitted, in_doubt):
    for place in ((G5, A), ("g6.xlarge", A), ("g6.xlarge", B)):
        world.ec2.buy(*place, 2)
    world.ec2.launch(G5, A, Omit=[omitted])
    expected = {(A, G5): 1, (A, "g6.xlarge"): 1 if in_doubt else 2, (B, "g6.xlarge"): 2}
    assert available(world) == expected
    world.clock.advance(200)
    assert available(world) == expected
    report = cli("report", "-o", "json")
    assert {(p["zone"], p["instance_type"]): p["available"] for p in report.json["pools"]} == expected
    assert f"has no {omitted}" in report.err


@pytest.mark.parametrize("omitted", ["State", "LaunchTime", "InstanceId", "Placement", "InstanceType"])
def test_a_holder_whose_record_turns_odd_keeps_its_slot_until_it_ends(world, omitted):
    instance = world.ec2.launch(G5, A)
    world.reserve(1)
    world.ec2.instances.change(instance, Omit=[omitted])
    for _ in range(3):
        world.notify(instance, "running")
        world.sweep(after=100)
        assert world.pool().available == 0
    world.ec2.instances.change(instance, Omit=[])
    world.ec2.terminate(instance)
    world.sweep(after=120)
    assert world.pool().available == 1


def test_an_impossible_launch_time_does_not_outrank_later_readings(world):
    world.reserve(1)
    instance = world.ec2.launch(G5, A, state="stopped")
    world.ec2.instances.change(instance, LaunchTime=FAR)
    world.notify(instance, "stopped")
    world.clock.advance(10)
    world.ec2.start(instance)
    world.sweep()
    assert world.pool().used == 1


def test_a_file_is_refused_for_an_instance_with_no_zone_only_if_it_could_fill_a_slot(world, cli):
    world.ec2.buy(G5, A, 1)
    world.ec2.launch(G5, A, state="terminated", Omit=["Placement"])
    assert [pool["pool_id"] for pool in cli.json("report", *world.exports())["pools"]] == [POOL]
    world.ec2.launch(G5, A, Omit=["Placement"])
    cli("report", *world.exports()).refused("Reservations[1].Instances[0].Placement")


@pytest.mark.parametrize("reply", ["<Response><reservationSet><item>", "<html/>", ""])
def test_a_reply_that_is_not_a_listing_frees_nothing(world, monkeypatch, reply):
    world.ec2.launch(G5, A)
    world.reserve(1)
    real = ec2_wire.answer

    def answer(api, request):
        response = real(api, request)
        if request.values["Action"] == "DescribeInstances":
            response.set_data(reply)
        return response

    monkeypatch.setattr(ec2_wire, "answer", answer)
    with pytest.raises(ZonalRiError, match="reply cannot be read"):
        world.sweep(after=200)
    assert world.pool().used == 1


def test_other_users_of_the_client_still_get_whole_records(world):
    world.ec2.launch(G5, A, ImageId="ami-1")
    world.reserve(1)
    (reservation,) = world.sandbox.client("ec2").describe_instances()["Reservations"]
    (instance,) = reservation["Instances"]
    assert (instance["ImageId"], instance["LaunchTime"]) == ("ami-1", world.clock())
