"""`explain` of an instance says what is wrong with EC2's record of it."""

import pytest

from harness.world import G5, A, B


def listing(zone, *omitted):
    instance = {
        "InstanceId": "i-1",
        "InstanceType": G5,
        "Placement": {"AvailabilityZone": zone, "Tenancy": "default"},
        "State": {"Name": "running"},
        "LaunchTime": "2026-01-01T00:00:00Z",
        "UsageOperation": "RunInstances",
    }
    kept = {field: value for field, value in instance.items() if field not in omitted}
    return {"Reservations": [{"Instances": [kept]}]}


@pytest.fixture
def ris(world):
    world.ec2.buy(G5, A, 2)
    return world.exports()[0]


@pytest.mark.parametrize(("zone", "verdict"), [(A, "Counted in"), (B, "Not counted")])
def test_an_odd_record_is_named_whether_or_not_the_instance_counts(cli, ris, zone, verdict):
    odd = listing(zone, "LaunchTime")
    problem = "EC2's record has no LaunchTime"

    explanation = cli.json("explain", "i-1", ris, odd)

    assert explanation["summary"].startswith(verdict)
    assert explanation["details"][0] == {"id": "i-1", "about": "odd record", "reason": problem}
    assert problem in cli("explain", "i-1", ris, odd).out


def test_a_sound_record_draws_no_remark(cli, ris):
    assert cli.json("explain", "i-1", ris, listing(A))["details"] == []
