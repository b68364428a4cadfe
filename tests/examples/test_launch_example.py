"""examples/launch.py, through a real boto3 client against the sandbox's EC2."""

from copy import deepcopy
from types import SimpleNamespace

import boto3
import pytest
from botocore import endpoint
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.exceptions import ClientError, ParamValidationError, ReadTimeoutError
from botocore.httpsession import URLLib3Session

from examples.launch import launch, launch_gang
from harness.world import G5, A, B, recorded
from zonal_ri import Ledger
from zonal_ri.sandbox.ec2 import ZONE_IDS

USUAL = "g4dn.xlarge"
SUBNET_A, SUBNET_B = "subnet-0000000a", "subnet-0000000b"
TEMPLATE = {"LaunchTemplateName": "gpu"}
SPOT = {"InstanceMarketOptions": {"MarketType": "spot"}}


def run(world, name="job", ec2=None, **request):
    ec2 = ec2 or world.sandbox.client("ec2")
    return world.ec2.instances[launch(world.ledger, ec2, name, [G5], InstanceType=USUAL, **request)]


def where(instance):
    return instance["InstanceType"], instance["Placement"]["AvailabilityZone"]


def tags(kind, **values):
    return {"ResourceType": kind, "Tags": [{"Key": key, "Value": value} for key, value in values.items()]}


def claimed(world):
    return {pool.zone: pool.claimed for pool in world.ledger.offerings() if pool.claimed}


def launched(world):
    return [instance["InstanceId"] for instance in world.ec2.instances.at(world.clock())]


def launches_in(calls):
    return [request for action, request in calls if action == "ec2:RunInstances"]


@pytest.fixture
def faults(monkeypatch):
    """What the next RunInstances attempts meet: "timeout", after EC2 has launched, or (status, code)."""
    pending = []
    send = URLLib3Session.send

    def send_or_fail(session, request):
        if not pending or "Action=RunInstances" not in str(request.body):
            return send(session, request)
        fault = pending.pop(0)
        if fault == "timeout":
            send(session, request)
            raise ReadTimeoutError(endpoint_url=request.url)
        status, code = fault
        body = f"<Response><Errors><Error><Code>{code}</Code></Error></Errors></Response>".encode()
        return AWSResponse(request.url, status, {}, SimpleNamespace(stream=lambda: [body]))

    monkeypatch.setattr(URLLib3Session, "send", send_or_fail)
    monkeypatch.setattr(endpoint, "time", SimpleNamespace(sleep=lambda seconds: None))
    return pending


@pytest.fixture
def retrying(world):
    return boto3.Session().client("ec2", config=Config(retries={"mode": "standard", "total_max_attempts": 2}))


def test_it_fills_the_slot_and_then_launches_as_usual(world):
    world.reserve(1, zone=B)
    assert [where(run(world, f"job-{n}")) for n in range(2)] == [(G5, B), (USUAL, A)]
    world.deliver()
    (pool,) = world.ledger.offerings()
    assert (pool.used, pool.claimed) == (1, 0)


def test_without_a_ledger_it_launches_as_usual(world):
    world.reserve(1)
    world.ledger = Ledger("no-such-table", client=world.dynamodb)
    assert where(run(world)) == (USUAL, A)


def test_everything_that_the_caller_asked_for_is_kept(world):
    world.reserve(1, zone=B)
    usual = {
        "ImageId": "ami-12345678",
        "MinCount": 1,
        "MaxCount": 1,
        "Placement": {"GroupName": "training", "PartitionNumber": 2},
        "TagSpecifications": [tags("volume", backup="no"), tags("instance", team="ml")],
        "CapacityReservationSpecification": {"CapacityReservationPreference": "open"},
    }
    before = deepcopy(usual)
    with recorded(world, "ec2") as calls:
        run(world, **usual)
    claim = world.ledger.claim(f"{B}/{G5}/linux-unix/default", "job")
    assert launches_in(calls) == [
        before
        | {
            "InstanceType": G5,
            "Placement": {"GroupName": "training", "PartitionNumber": 2, "AvailabilityZone": B},
            "TagSpecifications": [tags("instance", team="ml", **claim.tags), tags("volume", backup="no")],
        }
    ]
    assert usual == before


@pytest.mark.parametrize("in_template", [False, True])
@pytest.mark.parametrize(
    "in_zone_b",
    [
        {"NetworkInterfaces": [{"DeviceIndex": 0, "SubnetId": SUBNET_B}]},
        {"Placement": {"AvailabilityZone": B}},
        {"Placement": {"AvailabilityZoneId": ZONE_IDS[B]}},
    ],
)
def test_a_launch_tied_to_a_zone_takes_only_that_zones_slots(world, in_zone_b, in_template):
    world.ec2.buy(G5, A, 1)
    world.reserve(1, zone=B)
    world.api.launcher.templates["gpu"] = [in_zone_b]
    usual = {"LaunchTemplate": TEMPLATE} if in_template else in_zone_b
    assert [where(run(world, f"job-{n}", **usual)) for n in range(2)] == [(G5, B), (USUAL, B)]
    assert claimed(world) == {B: 1}


def test_the_subnet_decides_the_zone(world):
    world.reserve(1, zone=A)
    with recorded(world, "ec2") as calls:
        assert where(run(world, SubnetId=SUBNET_B)) == (USUAL, B)
    assert (len(launches_in(calls)), claimed(world)) == (1, {})
    assert where(run(world, SubnetId=SUBNET_A)) == (G5, A)


@pytest.mark.parametrize("in_template", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        SPOT,
        {"InstanceMarketOptions": {"MarketType": "capacity-block"}},
        {"Placement": {"Tenancy": "dedicated"}},
        {"Placement": {"Tenancy": "host"}},
        {"Placement": {"HostId": "h-0123456789abcdef0"}},
        {"Placement": {"HostResourceGroupArn": "arn:aws:resource-groups:us-east-1:123456789012:group/g"}},
        {
            "CapacityReservationSpecification": {
                "CapacityReservationTarget": {"CapacityReservationId": "cr-1"}
            }
        },
        {"CapacityReservationSpecification": {"CapacityReservationPreference": "capacity-reservations-only"}},
        {"NetworkInterfaces": [{"DeviceIndex": 0, "NetworkInterfaceId": "eni-12345678"}]},
    ],
)
def test_a_launch_that_cannot_use_the_slot_is_sent_unchanged(world, settings, in_template):
    world.reserve(1)
    world.api.launcher.templates["gpu"] = [settings]
    usual = {"LaunchTemplate": TEMPLATE} if in_template else settings
    with recorded(world, "ec2", "dynamodb") as calls:
        run(world, **usual)
    assert launches_in(calls) == [usual | {"InstanceType": USUAL, "MinCount": 1, "MaxCount": 1}]
    assert "dynamodb:UpdateItem" not in dict(calls)


def test_a_dedicated_launch_takes_a_dedicated_slot(world):
    world.ec2.buy(G5, A, 1)
    world.reserve(1, zone=B, InstanceTenancy="dedicated")
    instance = run(world, Placement={"Tenancy": "dedicated"})
    assert (where(instance), instance["Placement"]["Tenancy"]) == ((G5, B), "dedicated")


def test_the_templates_named_version_is_read_and_its_settings_kept(world):
    world.reserve(1, zone=B)
    latest = {"Placement": {"GroupName": "training"}, "TagSpecifications": [tags("instance", team="ml")]}
    world.api.launcher.templates["gpu"] = [SPOT, latest]
    instance = run(world, LaunchTemplate=TEMPLATE | {"Version": "$Latest"})
    assert (where(instance), instance["Placement"]["GroupName"]) == ((G5, B), "training")
    assert {"Key": "team", "Value": "ml"} in instance["Tags"]


def test_a_subnet_that_cannot_be_described_means_no_claim(world):
    world.reserve(1)
    world.refuse("UnauthorizedOperation", lambda action, params: action == "describe_subnets")
    assert (where(run(world, SubnetId=SUBNET_A)), claimed(world)) == ((USUAL, A), {})


@pytest.mark.parametrize("counts", [{"MaxCount": 2}, {"MinCount": 8, "MaxCount": 8}])
def test_several_instances_are_refused_before_anything_is_claimed(world, counts):
    world.reserve(8)
    with pytest.raises(ValueError, match="one slot"):
        run(world, **counts)
    assert (launched(world), claimed(world)) == ([], {})


@pytest.mark.parametrize(
    "refusal", [(400, "Unsupported"), (500, "InsufficientInstanceCapacity"), (503, "RequestLimitExceeded")]
)
def test_a_refused_launch_releases_the_slot_and_falls_back_under_the_callers_token(world, faults, refusal):
    world.reserve(1)
    faults.append(refusal)
    with recorded(world, "ec2") as calls:
        instance = run(world, ClientToken="mine")
    assert (where(instance), instance["Tags"], claimed(world)) == ((USUAL, A), [], {})
    into_slot, fallback = (request["ClientToken"] for request in launches_in(calls))
    assert into_slot != fallback == "mine"


def test_a_failed_release_does_not_stop_the_fallback(world, faults, monkeypatch):
    world.reserve(1)
    monkeypatch.setattr(world.ledger, "release", Ledger("no-such-table", client=world.dynamodb).release)
    faults.append((400, "Unsupported"))
    assert where(run(world)) == (USUAL, A)


def test_no_capacity_is_a_refusal_after_boto3s_retries_too(world, faults, retrying):
    world.reserve(1)
    faults += [(500, "InsufficientInstanceCapacity")] * 2
    assert (where(run(world, ec2=retrying)), claimed(world)) == ((USUAL, A), {})


def test_a_request_that_boto3_will_not_send_holds_no_slot(world):
    world.reserve(1)
    with pytest.raises(ParamValidationError):
        run(world, ImageID="ami-12345678")
    assert claimed(world) == {}


@pytest.mark.parametrize(
    ("attempts", "instances"),
    [
        (["timeout", "timeout"], 1),
        (["timeout", (503, "RequestLimitExceeded")], 1),
        ([(500, "InternalError")] * 2, 0),
        ([(400, "IdempotentParameterMismatch")], 0),
    ],
)
def test_an_unknown_outcome_keeps_the_claim_and_launches_no_more(
    world, faults, retrying, attempts, instances
):
    world.reserve(1)
    faults += attempts
    with pytest.raises((ReadTimeoutError, ClientError)):
        run(world, ec2=retrying)
    assert (len(launched(world)), claimed(world)) == (instances, {A: 1})


@pytest.mark.parametrize("meanwhile", ["EC2's reads lag", "the claim is settled"])
def test_a_repeat_after_a_timeout_returns_the_same_instance(world, faults, meanwhile):
    world.reserve(1, zone=B)
    faults.append("timeout")
    with pytest.raises(ReadTimeoutError):
        run(world, ClientToken="mine")
    if meanwhile == "EC2's reads lag":
        world.api.lag = lambda: 60
    else:
        world.deliver()
    instance = run(world, ClientToken="mine")
    assert (where(instance), launched(world)) == ((G5, B), [instance["InstanceId"]])


def test_a_repeat_of_a_usual_launch_ignores_a_slot_that_came_free(world):
    world.sweep()
    first = run(world, ClientToken="mine")
    world.reserve(1, zone=B)
    assert (run(world, ClientToken="mine"), claimed(world)) == (first, {})


@pytest.mark.parametrize(
    "placement", [{"AvailabilityZone": A}, {"AvailabilityZoneId": ZONE_IDS[A]}], ids=["name", "id"]
)
def test_the_sandbox_refuses_a_placement_that_disagrees_with_the_subnet(world, placement):
    ec2 = world.sandbox.client("ec2")
    with pytest.raises(ClientError, match="different zones"):
        ec2.run_instances(MinCount=1, MaxCount=1, SubnetId=SUBNET_B, Placement=placement)
    ec2.run_instances(MinCount=1, MaxCount=1, SubnetId=SUBNET_A, Placement=placement)
    assert len(launched(world)) == 1


@pytest.mark.parametrize(("slots", "expected"), [(3, (G5, A)), (2, (USUAL, A))])
def test_a_gang_goes_into_one_pool_in_one_call_or_into_none(world, slots, expected):
    world.reserve(slots)
    ec2 = world.sandbox.client("ec2")
    request = {"InstanceType": USUAL, "ClientToken": "once"}
    with recorded(world, "ec2") as calls:
        ids = launch_gang(world.ledger, ec2, "train", [G5], 3, **request)
        assert launch_gang(world.ledger, ec2, "train", [G5], 3, **request) == ids
    assert [(each["MinCount"], each["MaxCount"]) for each in launches_in(calls)] == [(3, 3)]
    assert [where(world.ec2.instances[each]) for each in ids] == [expected] * 3
    world.deliver()
    assert claimed(world) == {}


def test_a_gang_that_ec2_refuses_gives_all_its_slots_back(world):
    world.reserve(3)
    world.api.launcher.sold_out.add((G5, A))
    ids = launch_gang(world.ledger, world.sandbox.client("ec2"), "train", [G5], 3, InstanceType=USUAL)
    assert (len(ids), claimed(world)) == (3, {})


def test_a_refused_attempt_frees_no_slot_under_one_that_timed_out(world, faults):
    world.reserve(1)
    faults += ["timeout", (400, "Unsupported")]
    with pytest.raises(ReadTimeoutError):
        run(world)
    assert (where(run(world)), claimed(world)) == ((USUAL, A), {A: 1})
