"""A seeded fleet: 100 pools over 4 zones, and any number of instances of other types."""

import json
import random
from itertools import product

from zonal_ri.handlers import instance_change

ZONES = [f"us-east-1{letter}" for letter in "abcd"]
SIZES = ("xlarge", "2xlarge", "4xlarge", "8xlarge", "16xlarge")
POOLS = list(product([f"{f}.{size}" for f in ("g4dn", "g5", "g6", "g6e", "r6i") for size in SIZES], ZONES))

# The parts of a real record that we never read, and that boto3 has to parse all the same.
GROUPS = [{"GroupId": "sg-0123456789abcdef0", "GroupName": "nodes"}]
ADDRESS = {"PrivateIpAddress": "10.0.0.1", "PrivateDnsName": "ip-10-0-0-1.ec2.internal"}
NETWORK = {"SubnetId": "subnet-0123456789abcdef0", "VpcId": "vpc-0123456789abcdef0", "SourceDestCheck": True}
ATTACHED = {"AttachTime": "2026-01-01T00:00:00Z", "DeleteOnTermination": True, "Status": "attached"}
BULK = {
    **ADDRESS,
    **NETWORK,
    "ImageId": "ami-0123456789abcdef0",
    "Architecture": "x86_64",
    "PlatformDetails": "Linux/UNIX",
    "SecurityGroups": GROUPS,
    "CpuOptions": {"CoreCount": 2, "ThreadsPerCore": 2},
    "MetadataOptions": {"State": "applied", "HttpTokens": "required", "HttpEndpoint": "enabled"},
    "BlockDeviceMappings": [{"DeviceName": "/dev/xvda", "Ebs": ATTACHED | {"VolumeId": "vol-0123456789"}}],
    "NetworkInterfaces": [
        {**ADDRESS, **NETWORK, "Attachment": ATTACHED, "Groups": GROUPS, "PrivateIpAddresses": [ADDRESS]}
    ],
}


def launch(ec2, rng, instance_type, zone):
    tags = {
        "karpenter.sh/nodepool": "general",
        "eks:eks-cluster-name": "production",
        "zonal-ri:claim": rng.randbytes(12).hex(),
    }
    return ec2.launch(instance_type, zone, tags=tags, InstanceId=f"i-0{rng.randbytes(8).hex()}", **BULK)


def build(ec2, size, in_each_pool, slots=25):
    rng = random.Random(0)
    for pool in POOLS:
        ec2.buy(*pool, slots)
        for _ in range(in_each_pool):
            launch(ec2, rng, *pool)
    for _ in range(size - len(POOLS) * in_each_pool):
        launch(ec2, rng, rng.choice(["c6a.large", "m6a.xlarge", "t3.medium"]), rng.choice(ZONES))
    return rng


def deliver(deployment, events):
    records = [{"messageId": str(n), "body": json.dumps(event)} for n, event in enumerate(events)]
    response = instance_change.handle({"Records": records}, deployment.runtime)
    assert not response["batchItemFailures"]
