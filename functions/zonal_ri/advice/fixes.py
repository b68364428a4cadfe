"""What a user would type or set. A name comes from a tag, so it is quoted for the shell."""

from shlex import quote

from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.owners import Launcher, Owner
from zonal_ri.karpenter.generated import ENABLED
from zonal_ri.kube.objects import Objects

_NOUNS = {
    Launcher.KARPENTER: "NodePool",
    Launcher.NODE_GROUP: "node group",
    Launcher.PARALLELCLUSTER: "ParallelCluster",
    Launcher.AUTO_SCALING: "Auto Scaling group",
}


def owner_in_words(owner: Owner | None) -> str:
    return f"{_NOUNS[owner.kind]} {owner.name}" if owner else "no group"


def for_karpenter(objects: Objects, nodepool: str, *, chart_value: str | None = None) -> str:
    """The steps that are left. Whether `sync` already runs with that value is not known."""
    steps = [] if objects.generated else ["install the chart"]
    if not any(
        each.name == nodepool and each.metadata.labels.get(ENABLED) == "true" for each in objects.originals
    ):
        steps.append(f"kubectl label nodepool {quote(nodepool)} {ENABLED}=true --overwrite")
    if chart_value:
        steps.append(f"helm upgrade zonal-ri CHART -n zonal-ri --reuse-values --set {chart_value}=true")
    return "; then ".join(steps) or "none, as long as sync runs"


def change_in_words(instance: Instance, pool: Offering) -> str:
    changes = [
        f"the {what} from {old} to {new}"
        for what, old, new in (
            ("zone", instance.zone, pool.zone),
            ("type", instance.instance_type, pool.instance_type),
        )
        if old != new
    ]
    return f"change {' and '.join(changes)}"


def for_relaunch(instance: Instance, count: int, pool: Offering, *, whole_group: bool) -> str:
    """`instance` is one of `count`. `whole_group` says that its owner has no others."""
    owner = instance.owner
    subnet = f"SUBNET_IN_{pool.zone}"
    if owner is None:
        if instance.zone != pool.zone:
            return f"launch each again from an image, as {pool.instance_type} in a subnet of {pool.zone}"
        return (
            f"stop each, and run: aws ec2 modify-instance-attribute --instance-id {quote(instance.id)} "
            f"--instance-type {pool.instance_type}"
        )
    if owner.kind is Launcher.NODE_GROUP:  # neither the subnets nor the types of one can be changed
        return (
            f"move {count} of its nodes to a new node group: aws eks create-nodegroup --cluster-name "
            f"{quote(instance.cluster or 'CLUSTER')} --nodegroup-name {quote(f'{owner.name}-ri')} "
            f"--instance-types {pool.instance_type} --subnets {subnet} --node-role ROLE "
            f"--scaling-config minSize=0,desiredSize={count},maxSize={count}"
        )
    if owner.kind is Launcher.PARALLELCLUSTER:
        return (
            f"give it a first queue with InstanceType: {pool.instance_type}, MaxCount: {count} and a "
            f"subnet in {pool.zone}, and run: "
            f"pcluster update-cluster --cluster-name {quote(owner.name)} -c CONFIG"
        )
    if not whole_group:
        return (
            f"move {count} of its capacity to a group of {pool.instance_type} that runs only in {pool.zone}"
        )
    steps = []
    if instance.instance_type != pool.instance_type:
        steps.append(f"set InstanceType to {pool.instance_type} in its launch template")
    steps.append(
        f"aws autoscaling update-auto-scaling-group --auto-scaling-group-name {quote(owner.name)} "
        f"--vpc-zone-identifier {subnet}"
    )
    return "; then ".join([*steps, "start an instance refresh"])
