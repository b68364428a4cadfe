"""What the user sets, and what comes back. Money is USD an hour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from zonal_ri.accounting.explain import Omission
from zonal_ri.accounting.not_seen import NotSeen
from zonal_ri.errors import InputError
from zonal_ri.launches.fences import Fences

_ABSURD_SAVING = 1e9


@dataclass(frozen=True, kw_only=True)
class Settings:
    time_limit: float = 10.0  # seconds of search
    min_saving: float = 0.0  # for each move
    max_nodes: int | None = 8  # that one move removes
    max_vcpus: int | None = None  # of a node to launch
    allow_spot: bool = False
    allow_accelerated: bool = False
    pools: str | Sequence[str] | None = None  # globs of the RI pools that it may launch into
    min_fill: float = 0.0  # the least share of a slot that a launch into it must use
    unattended: bool = False  # nobody reads the plan, so naming a risk is not enough

    def __post_init__(self) -> None:
        Fences(self.pools, self.min_fill)  # raises if either is bad
        if not 0 < self.time_limit < math.inf:
            raise InputError(f"the time limit must be above 0 seconds, not {self.time_limit}")
        if not 0 <= self.min_saving < _ABSURD_SAVING:
            raise InputError(f"the minimum saving must be 0 or more, not {self.min_saving}")
        if self.max_nodes is not None and self.max_nodes < 1:
            raise InputError(f"the most nodes that a move removes must be at least 1, not {self.max_nodes}")
        if self.max_vcpus is not None and self.max_vcpus < 1:
            raise InputError(f"the most vCPUs of a new node must be at least 1, not {self.max_vcpus}")


@dataclass(frozen=True, kw_only=True)
class Launch:
    name: str
    nodepool: str
    instance_type: str
    zone: str
    capacity_type: str
    labels: dict[str, str]  # the values chosen for custom labels that the NodePool leaves open
    pool_id: str | None = None  # the RI pool whose free slot it fills
    hourly_cost: float | None = None  # what it adds to the bill: 0 in a slot that is not lent
    # In a plan that is carried out: one of the move's old nodes, which is emptied and stands in for this one.
    reuses: str | None = None

    @property
    def offering(self) -> tuple[str, str, str]:
        return self.instance_type, self.zone, self.capacity_type


@dataclass(frozen=True)
class Overrun:
    """A NodePool's disruption budget, where a move needs more of it than there is."""

    nodepool: str
    needs: int
    allows: int


@dataclass(frozen=True)
class Risk:
    """What a move could cost besides money. It breaks no rule, so the user decides."""

    kind: str  # job-restart, group-restart, replicas-together or slow-drain
    name: str  # "namespace/name" of the Job, the workload or the PodDisruptionBudget
    detail: str  # a sentence that can be shown alone


@dataclass(frozen=True, kw_only=True)
class Move:
    """Launch these nodes, then drain and remove those."""

    remove: tuple[str, ...]
    launch: tuple[Launch, ...]
    pods: dict[str, str]  # "namespace/name" to its new node
    hourly_saving: float
    exceeds_budget: bool
    overruns: tuple[Overrun, ...]
    risks: tuple[Risk, ...] = ()
    # What it saves if usage that we cannot see takes all of the Compute plans. None unless that may be so.
    hourly_saving_if_compute_plans_are_full: float | None = None
    staying: tuple[str, ...] = ()  # those of `pods` whose new node is the one that they are on, reused

    @property
    def evicted(self) -> list[str]:
        return [key for key in self.pods if key not in self.staying]

    @property
    def reused(self) -> str | None:
        """A move reuses one node at most."""
        return next((new.reuses for new in self.launch if new.reuses), None)

    @property
    def deleted(self) -> tuple[str, ...]:
        return tuple(name for name in self.remove if name != self.reused)


@dataclass(frozen=True)
class Use:
    """Requests as a share of what is allocatable."""

    cpu: float
    memory: float


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The costs and the bound are None if the price of any node is unknown."""

    hourly_cost_before: float | None
    hourly_cost_after: float | None
    lower_bound: float | None  # under the same rules, no fleet costs less
    hourly_saving: float
    moves: tuple[Move, ...]
    evictions: int  # a pod that moves twice counts twice
    pods_moved: int
    use_before: Use
    use_after: Use
    left_alone: tuple[Omission, ...]  # Karpenter's nodes that no move may remove
    pinned: tuple[Omission, ...]  # pods that no move may evict
    warnings: tuple[str, ...]
    hourly_saving_if_compute_plans_are_full: float | None = None  # as for a move
    held_back: tuple[
        Omission, ...
    ] = ()  # pools that keep an idle slot, and that a fence closed to some launch
    not_seen: tuple[NotSeen, ...] = ()  # the kinds of commitment that its costs leave out
    hourly_saving_waiting: float = 0.0  # what an unattended plan gave up, because those may exist
