"""The calls that Karpenter makes, through a real client."""

import pytest
from botocore.exceptions import ClientError

from harness.world import G5, START, A, B
from zonal_ri.sandbox import network
from zonal_ri.sandbox.clock import ManualClock

G4 = "g4dn.xlarge"


@pytest.fixture
def ec2(sandbox):
    sandbox.reset(ManualClock(START))
    client = sandbox.client("ec2")
    client.create_launch_template(
        LaunchTemplateName="nodes",
        LaunchTemplateData={"ImageId": network.IMAGE, "SecurityGroupIds": [network.SECURITY_GROUP]},
        TagSpecifications=tagged("launch-template", cluster="prod"),
    )
    return client


def tagged(resource_type, **tags):
    return [{"ResourceType": resource_type, "Tags": [{"Key": key, "Value": tags[key]} for key in tags]}]


def fleet(ec2, capacity_type="on-demand", **more):
    """One instance: a g5 in zone A, which has the better priority, or a cheaper g4dn in zone B."""
    overrides = [
        {"InstanceType": G5, "SubnetId": network.subnet_in(A), "Priority": 0.001},
        {"InstanceType": G4, "SubnetId": network.subnet_in(B), "Priority": 0.526},
    ]
    template = {"LaunchTemplateName": "nodes", "Version": "$Latest"}
    return ec2.create_fleet(
        Type="instant",
        LaunchTemplateConfigs=[{"LaunchTemplateSpecification": template, "Overrides": overrides}],
        TargetCapacitySpecification={"TotalTargetCapacity": 1, "DefaultTargetCapacityType": capacity_type},
        **more,
    )


def instances(ec2, *filters):
    found = ec2.describe_instances(Filters=[{"Name": name, "Values": [value]} for name, value in filters])
    return [instance for reservation in found["Reservations"] for instance in reservation["Instances"]]


def test_a_fleet_launches_the_cheapest_choice_from_its_template(ec2):
    (launched,) = fleet(ec2)["Instances"]
    (instance,) = instances(ec2)
    assert launched["InstanceIds"] == [instance["InstanceId"]]
    assert (instance["InstanceType"], instance["Placement"]["AvailabilityZone"]) == (G4, B)
    assert instance["ImageId"] == network.IMAGE
    assert instance["SecurityGroups"] == [{"GroupId": network.SECURITY_GROUP}]
    assert "InstanceLifecycle" not in instance


def test_a_fleet_can_go_by_priority_and_can_buy_spot(ec2):
    fleet(ec2, "spot", SpotOptions={"AllocationStrategy": "capacity-optimized-prioritized"})
    (instance,) = instances(ec2)
    assert (instance["InstanceType"], instance["InstanceLifecycle"]) == (G5, "spot")


def test_a_fleet_passes_over_what_is_sold_out_and_names_it(ec2, sandbox):
    sandbox.api.launcher.sold_out.add((G4, B))
    result = fleet(ec2)
    (error,) = result["Errors"]
    assert error["ErrorCode"] == "InsufficientInstanceCapacity"
    assert error["LaunchTemplateAndOverrides"]["Overrides"]["InstanceType"] == G4
    assert [launched["InstanceType"] for launched in result["Instances"]] == [G5]

    sandbox.api.launcher.sold_out.add((G5, A))
    result = fleet(ec2)
    assert (result["Instances"], len(result["Errors"])) == ([], 2)
    with pytest.raises(ClientError, match="InsufficientInstanceCapacity"):
        ec2.run_instances(InstanceType=G5, SubnetId=network.subnet_in(A), MinCount=1, MaxCount=1)


def test_a_dry_run_launches_nothing(ec2):
    with pytest.raises(ClientError, match="DryRunOperation"):
        fleet(ec2, DryRun=True)
    assert instances(ec2) == []


def test_instances_are_found_by_tags_given_at_launch_or_later(ec2):
    (first,) = fleet(ec2, TagSpecifications=tagged("instance", pool="a"))["Instances"][0]["InstanceIds"]
    fleet(ec2, TagSpecifications=tagged("instance", pool="b"))
    ec2.create_tags(Resources=[first], Tags=[{"Key": "claim", "Value": "x"}])
    assert len(instances(ec2, ("tag-key", "pool"))) == 2
    for filters in ([("tag:pool", "a")], [("tag-key", "claim"), ("tag-key", "pool")]):
        assert [instance["InstanceId"] for instance in instances(ec2, *filters)] == [first]

    (ended,) = ec2.terminate_instances(InstanceIds=[first])["TerminatingInstances"]
    assert ended == {"InstanceId": first, "CurrentState": {"Name": "terminated"}}


def test_a_launch_template_is_found_until_it_is_deleted(ec2):
    of_prod = [{"Name": "tag:cluster", "Values": ["prod"]}]
    (template,) = ec2.describe_launch_templates(Filters=of_prod)["LaunchTemplates"]
    ec2.delete_launch_template(LaunchTemplateId=template["LaunchTemplateId"])
    with pytest.raises(ClientError, match=r"InvalidLaunchTemplateName\.NotFoundException"):
        ec2.describe_launch_templates(LaunchTemplateNames=["nodes"])
    with pytest.raises(ClientError, match="no launch template nodes"):
        fleet(ec2)


def test_a_node_class_can_select_its_subnet_and_image(ec2):
    (subnet,) = ec2.describe_subnets(Filters=[{"Name": "subnet-id", "Values": [network.subnet_in(B)]}])[
        "Subnets"
    ]
    assert (subnet["AvailabilityZone"], subnet["AvailabilityZoneId"]) == (B, "use1-az4")
    (image,) = ec2.describe_images(Filters=[{"Name": "name", "Values": ["*-arm64"]}])["Images"]
    assert image["ImageId"] == network.ARM_IMAGE
