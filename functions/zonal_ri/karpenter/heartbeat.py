"""How sync shows that it is keeping the caps current.

A renewed Lease does not show that, since a leader that is stuck or failing goes on renewing it. So each
pass that sets the caps gives the Lease a new heartbeat, which the next renewal carries.
"""

import secrets
from collections.abc import Iterable
from typing import NamedTuple

from zonal_ri.kube.lease import Lease

_HEARTBEAT = "zonal-ri/heartbeat"
_NOT_SET = "zonal-ri/caps-not-set"


class Heartbeat(NamedTuple):
    id: str  # random, so that no clock is compared with another
    not_set: frozenset[str]  # the NodePools that the pass failed to write


def beat(lease: Lease, not_set: Iterable[str] = ()) -> None:
    lease.annotate_at_renewal({_HEARTBEAT: secrets.token_hex(8), _NOT_SET: " ".join(sorted(not_set))})


def last_heartbeat(lease: Lease) -> Heartbeat:
    """As last seen. Its id is empty if there has been none."""
    not_set = lease.annotation(_NOT_SET) or ""
    return Heartbeat(lease.annotation(_HEARTBEAT) or "", frozenset(not_set.split()))
