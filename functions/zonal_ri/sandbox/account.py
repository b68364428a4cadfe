"""The account that `zonal-ri sandbox` starts with. The samples in events/ name its instances."""

from zonal_ri.sandbox.ec2 import Ec2Model

SAMPLE_STATES = ("pending", "running", "stopping", "stopped", "shutting-down", "terminated")


def populate(ec2: Ec2Model) -> None:
    ec2.buy("g5.xlarge", "us-east-1a", 4, hourly=0.634)
    ec2.buy("p5.48xlarge", "us-east-1b", 1, hourly=34.0)
    ec2.buy("m6a.xlarge", None, 10, hourly=0.114)
    for number, state in enumerate(SAMPLE_STATES, start=1):
        ec2.launch("g5.xlarge", "us-east-1a", state=state, InstanceId=f"i-0{str(number) * 16}")
    ec2.launch("g5.xlarge", "us-east-1a", InstanceLifecycle="spot")
    ec2.launch("p5.48xlarge", "us-east-1c")
