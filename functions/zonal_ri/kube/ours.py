"""Our own labels and annotations, as far as reading a cluster depends on them."""

from zonal_ri.accounting.offerings import GENERATED_PREFIX
from zonal_ri.kube.schema import Object

# On a user's NodePool.
ALLOW_ACCELERATED = "zonal-ri/allow-accelerated"
ALLOW_HIGH_FEES = "zonal-ri/allow-high-fees"

# On a generated NodePool.
GENERATED = "zonal-ri/generated"
ORIGINAL = "zonal-ri/original"
POOL = "zonal-ri/pool"
OVERFLOW = "overflow"  # in place of a pool's id, on one whose nodes are paid for

# The marks of a move that is under way.
REFILL = "zonal-ri/refill"  # holds the NodeClaim's true hash
APPLY_PREFIX = "zonal-ri/apply"  # of every key that a steered move writes

KEEP_CLEAR = "zonal-ri/keep-clear"  # a PreferNoSchedule taint, whose value says why


def is_ours(candidate: Object) -> bool:
    return candidate.metadata.labels.get(GENERATED) == "true"


def was_generated(candidate: Object) -> bool:
    """Whether we made it, even if someone has since removed the label that lets us write it."""
    annotated = {ORIGINAL, POOL} <= candidate.metadata.annotations.keys()
    return is_ours(candidate) or (annotated and candidate.name.startswith(GENERATED_PREFIX))


def is_for_slots(candidate: Object) -> bool:
    """Whether it is a generated NodePool that is capped at some commitment's slots."""
    return was_generated(candidate) and candidate.metadata.annotations.get(POOL) != OVERFLOW
