"""The accounts that `zonal-ri sandbox` starts with. The samples in events/ name the first one's instances."""

from datetime import timedelta

from zonal_ri.sandbox.ec2 import YEAR, Ec2Model, Record
from zonal_ri.sandbox.organization import Member, OrganizationModel

SAMPLE_STATES = ("pending", "running", "stopping", "stopped", "shutting-down", "terminated")
SIBLING = "210987654321"
CLUSTER = "demo"
OWNER_TAG = "team"
_AGE_OF_THE_RIS = timedelta(days=300)
# Those of examples/cluster.yaml.
_EXAMPLE_NODES = {
    "i-0aaaaaaaaaaaaaaaa": "c5a.xlarge",
    "i-0bbbbbbbbbbbbbbbb": "c5a.xlarge",
    "i-0cccccccccccccccc": "g4dn.xlarge",
}


def populate(organization: OrganizationModel) -> None:
    _populate_home(organization.home.ec2)
    organization.home.savings_plans.buy(3)
    _populate_sibling(organization.add(SIBLING, "research"))


def in_auto_scaling_group(name: str, *, team: str) -> dict[str, str]:
    return {"aws:autoscaling:groupName": name, OWNER_TAG: team}


def in_node_group(name: str, *, team: str) -> dict[str, str]:
    """EKS makes an Auto Scaling group for each node group."""
    return in_auto_scaling_group(f"eks-{name}-5ec8a1f2", team=team) | {
        "eks:nodegroup-name": name,
        "eks:cluster-name": CLUSTER,
        f"kubernetes.io/cluster/{CLUSTER}": "owned",
    }


def _populate_home(ec2: Ec2Model) -> None:
    start = ec2.clock().replace(microsecond=0) - _AGE_OF_THE_RIS
    term: Record = {"Start": start, "End": start + YEAR}
    ec2.buy("g5.xlarge", "us-east-1a", 4, hourly=0.634, **term)
    ec2.buy("p5.48xlarge", "us-east-1b", 1, hourly=34.0, **term)
    ec2.buy("m6a.xlarge", None, 10, hourly=0.114, **term)
    for number, state in enumerate(SAMPLE_STATES, start=1):
        tags = in_auto_scaling_group("inference", team="search") if state == "running" else {}
        ec2.launch("g5.xlarge", "us-east-1a", tags=tags, state=state, InstanceId=f"i-0{str(number) * 16}")
    ec2.launch("g5.xlarge", "us-east-1a", InstanceLifecycle="spot")
    # These two are paid for beside idle slots: one is in the wrong zone, and the other is a size too large.
    ec2.launch("p5.48xlarge", "us-east-1c", tags=in_auto_scaling_group("training", team="research"))
    ec2.launch("g5.2xlarge", "us-east-1a", tags=in_node_group("transcoding", team="media"))
    for zone in ("us-east-1a", "us-east-1b", "us-east-1c"):
        ec2.launch("m6a.2xlarge", zone)
    for instance_id, instance_type in _EXAMPLE_NODES.items():
        ec2.launch(instance_type, "us-east-1a", InstanceId=instance_id)


def _populate_sibling(sibling: Member) -> None:
    # These two take discounts that the first account leaves: a zonal slot's, and some of the regional RI's.
    sibling.ec2.launch("g5.xlarge", "us-east-1a")
    sibling.ec2.launch("m6a.xlarge", "us-east-1b")
    sibling.savings_plans.buy(0.5, family="c5", discount=0.37)
    for _ in range(2):
        sibling.ec2.launch("c5.xlarge", "us-east-1a")
    reservation = sibling.ec2.reserve_capacity("g6.xlarge", "us-east-1b", 2, empty=1)
    sibling.ec2.launch("g6.xlarge", "us-east-1b", CapacityReservationId=reservation)
