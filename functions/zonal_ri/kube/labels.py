"""Karpenter's label keys, and the other spellings that it accepts."""

AWS = "karpenter.k8s.aws/"
AUTO_MODE = "eks.amazonaws.com/"

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ARCH = "kubernetes.io/arch"
OS = "kubernetes.io/os"
WINDOWS_BUILD = "node.kubernetes.io/windows-build"
REGION = "topology.kubernetes.io/region"
ZONE = "topology.kubernetes.io/zone"
ZONE_ID = "topology.k8s.aws/zone-id"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
TENANCY = f"{AWS}instance-tenancy"
GPU_COUNT = f"{AWS}instance-gpu-count"
RESERVATION_ID = f"{AWS}capacity-reservation-id"
RESERVATION_TYPE = f"{AWS}capacity-reservation-type"
RESERVATION_INTERRUPTIBLE = f"{AWS}capacity-reservation-interruptible"
PLACEMENT_GROUP = f"{AWS}placement-group-id"
PARTITION = f"{AWS}placement-group-partition"
NODEPOOL = "karpenter.sh/nodepool"
HOSTNAME = "kubernetes.io/hostname"
REGISTERED = "karpenter.sh/registered"
INITIALIZED = "karpenter.sh/initialized"
COMPUTE_TYPE = f"{AUTO_MODE}compute-type"
# The label that names a node's class, for each kind of node class.
NODE_CLASS_BY_KIND = {"EC2NodeClass": f"{AWS}ec2nodeclass", "NodeClass": f"{AUTO_MODE}nodeclass"}

# Annotations.
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
HASH = "karpenter.sh/nodepool-hash"  # a NodeClaim drifts when this differs from its NodePool's
HASH_VERSION = "karpenter.sh/nodepool-hash-version"

_ALIASES = {
    "beta.kubernetes.io/arch": ARCH,
    "beta.kubernetes.io/os": OS,
    "beta.kubernetes.io/instance-type": INSTANCE_TYPE,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": REGION,
    "topology.ebs.csi.aws.com/zone": ZONE,
}
_KUBERNETES = {INSTANCE_TYPE, ARCH, OS, WINDOWS_BUILD, REGION, ZONE, ZONE_ID, CAPACITY_TYPE}
# AWS's labels are recognised by prefix, so that a misspelt or newer one matches no instance type.
# If it were taken for a custom label, it would allow every type.
_AWS_NAMES = ("instance-", "capacity-reservation-", "placement-group-", "nitro-sandbox")


def canonical(key: str) -> str:
    """The key as Karpenter spells it today, given an older spelling or that of EKS Auto Mode."""
    if key.startswith(AUTO_MODE):
        name = key.removeprefix(AUTO_MODE)
        if name.startswith(_AWS_NAMES):
            return AWS + name
    return _ALIASES.get(key, key)


def in_auto_mode(key: str) -> str:
    """A canonical key as EKS Auto Mode spells it."""
    return key.replace(AWS, AUTO_MODE)


def is_custom(key: str) -> bool:
    """Whether a canonical key is the user's to define, and so says nothing about an offering."""
    set_by_aws = key.startswith(AWS) and key.removeprefix(AWS).startswith(_AWS_NAMES)
    return key not in _KUBERNETES and not set_by_aws
