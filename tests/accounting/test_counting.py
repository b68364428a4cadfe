"""The counting rules, which must give one answer from files, from live EC2 and from the ledger."""

from datetime import timedelta

import pytest

from harness.world import G5, POOL, A, B
from zonal_ri.accounting.times import iso


@pytest.fixture(params=["files", "live", "ledger"])
def count(request, world, cli):
    def counted(field="available"):
        if request.param == "ledger":
            world.sweep()
            return {pool.pool_id: getattr(pool, field) for pool in world.ledger.offerings()}
        files = world.exports() if request.param == "files" else []
        return {pool["pool_id"]: pool[field] for pool in cli.json("report", *files)["pools"]}

    return counted


def skipped(world, cli):
    report = cli.json("report", *world.exports(), "--at", iso(world.clock()))
    return {row["id"]: row["reason"] for row in report["skipped"]}


def test_spot_and_stopped_instances_fill_no_slot(world, count):
    world.ec2.buy(G5, A, 2)
    world.ec2.launch(G5, A)
    world.ec2.launch(G5, A, InstanceLifecycle="spot")
    world.ec2.launch(G5, A, state="stopped")
    assert count() == {POOL: 1}


def test_a_regional_ri_is_skipped_and_a_zonal_one_needs_no_scope(world, count, cli):
    regional = world.ec2.buy(G5, None, 5)
    world.ec2.buy(G5, A, 1, Scope=None)
    assert count() == {POOL: 1}
    assert list(skipped(world, cli)) == [regional]
    assert "regional" in skipped(world, cli)[regional]


def test_platforms_do_not_cross(world, count):
    world.ec2.buy("g4dn.xlarge", A, 1)
    world.ec2.buy("g4dn.xlarge", A, 1, platform="Windows")
    world.ec2.launch("g4dn.xlarge", A, UsageOperation="RunInstances:0010")
    world.ec2.launch("g4dn.xlarge", A, UsageOperation="RunInstances:0006", Platform="windows")
    assert list(count().values()) == [1, 1]


def test_the_vpc_suffix_makes_no_second_pool(world, count):
    world.ec2.buy(G5, A, 2, platform="Linux/UNIX (Amazon VPC)")
    world.ec2.buy(G5, A, 1)
    world.ec2.launch(G5, A)
    world.ec2.launch(G5, A)
    assert (count("reserved"), count()) == ({POOL: 3}, {POOL: 1})


def test_an_empty_page_does_not_end_a_listing(world, cli):
    world.ec2.buy(G5, A, 3)
    first, last = (world.ec2.instances[world.ec2.launch(G5, A, state=s)] for s in ("running", "pending"))
    pages = {
        None: {"Reservations": [{"Instances": [first]}], "NextToken": "2"},
        "2": {"Reservations": [], "NextToken": "3"},
        "3": {"Reservations": [{"Instances": [last]}]},
    }
    world.api._do_describe_instances = lambda params: pages[params.get("NextToken")]
    world.sweep()
    assert world.pool().available == 1
    assert cli.json("report")["pools"][0]["available"] == 1
    assert cli.json("report", world.exports()[0], *pages.values())["pools"][0]["available"] == 1


@pytest.mark.parametrize("from_files", [True, False])
def test_near_misses_are_explained(world, cli, from_files):
    ri = world.ec2.buy("g5.2xlarge", A, 1)
    elsewhere = world.ec2.launch("g5.2xlarge", B)
    world.ec2.launch(G5, A)
    world.ec2.launch(G5, A)
    files = world.exports() if from_files else []
    assert cli.json("report", *files)["pools"][0]["available"] == 1
    misses = [d["about"] for d in cli.json("explain", ri, *files)["details"] if "miss" in d["about"]]
    assert sorted(misses) == ["near miss on size", "near miss on size", "near miss on zone"]
    assert f"{B}, not {A}" in cli("explain", elsewhere, *files).out


def test_end_decides_whatever_the_state_and_duration_say(world, count):
    now = world.clock()
    world.ec2.buy(G5, A, 1, Start=now - timedelta(days=30), End=now - timedelta(seconds=1))
    assert count() == {}


def test_managed_instances_count(world, count):
    world.ec2.buy(G5, A, 2)
    for _ in range(2):
        world.ec2.launch(G5, A, Operator={"Managed": True})
    assert count() == {POOL: 0}


@pytest.mark.parametrize(
    ("fields", "used"),
    [
        ({"state": "pending"}, 1),
        ({"state": "stopping"}, 0),
        ({"state": "shutting-down"}, 0),
        ({"tenancy": "dedicated"}, 0),
        ({"tenancy": "host"}, 0),
        ({"InstanceLifecycle": "capacity-block"}, 0),
        ({"InstanceLifecycle": "interruptible-capacity-reservation"}, 1),
        ({"CapacityReservationId": "cr-1"}, 1),
        ({"UsageOperation": "RunInstances:00g0"}, 1),
        ({"UsageOperation": "RunInstances:0800"}, 1),
        ({"UsageOperation": "RunInstances:0g00"}, 0),
        ({"UsageOperation": None}, 1),
        ({"UsageOperation": None, "Platform": "windows"}, 0),
    ],
    ids=str,
)
def test_what_fills_a_linux_slot(world, cli, fields, used):
    world.ec2.buy(G5, A, 1)
    instance = world.ec2.launch(G5, A, **fields)
    world.sweep()
    assert world.pool().used == used
    assert cli.json("explain", instance)["summary"].startswith("Counted" if used else "Not counted: ")


def test_a_hibernating_instance_keeps_its_slot_until_stopped(world, count):
    world.ec2.buy(G5, A, 1)
    instance = world.ec2.launch(G5, A, state="stopping")
    world.ec2.instances.change(instance, StateReason={"Code": "Client.UserInitiatedHibernate"})
    assert count() == {POOL: 0}
    world.ec2.move(instance, "stopped")
    assert count() == {POOL: 1}


def test_a_modification_never_counts_source_and_target(world, cli):
    source = world.reserve(4)
    world.clock.advance(600)
    change = world.ec2.modify(source)
    world.sweep()
    assert (world.pool().reserved, world.pool().withheld) == (0, 4)
    targets = world.ec2.make_targets(source, {A: 3, B: 1})
    world.sweep(after=5)
    assert sum(pool.reserved for pool in world.ledger.offerings()) == 4
    assert "being modified" in skipped(world, cli)[source]
    world.ec2.fulfil(change, targets)
    world.sweep(after=5)
    assert [(p.zone, p.reserved, p.withheld) for p in world.ledger.offerings()] == [(A, 3, 0), (B, 1, 0)]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"State": "payment-pending"}, "payment-pending"),
        ({"platform": "Plan 9"}, "Plan 9"),
        ({"InstanceTenancy": "host"}, "tenancy"),
        ({"AvailabilityZone": None, "AvailabilityZoneId": "use1-az2"}, "describe-availability-zones"),
    ],
)
def test_an_ri_that_does_not_count_has_a_reason(world, cli, fields, reason):
    ri = world.ec2.buy(G5, A, 1, **fields)
    assert reason in skipped(world, cli)[ri]


@pytest.mark.parametrize(
    ("fields", "cost"),
    [
        ({"hourly": 0.25, "FixedPrice": 8760.0, "OfferingType": "Partial Upfront"}, 2.5),
        ({"hourly": 0.25, "FixedPrice": 0.0, "OfferingType": "Partial Upfront"}, None),
    ],
)
def test_idle_slots_are_priced_unless_the_upfront_part_is_lost(world, count, fields, cost):
    world.ec2.buy(G5, A, 3, **fields)
    world.ec2.launch(G5, A)
    assert count("idle_hourly_cost") == {POOL: cost}
