"""Who launched an instance, going by the tags that each launcher sets."""

from enum import StrEnum
from typing import NamedTuple


class Launcher(StrEnum):
    KARPENTER = "nodepool"
    NODE_GROUP = "node-group"
    PARALLELCLUSTER = "parallelcluster"
    AUTO_SCALING = "auto-scaling-group"


class Owner(NamedTuple):
    kind: Launcher
    name: str
