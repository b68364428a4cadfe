"""Which offerings a NodeClaim could launch, and whether a launch would fill an RI pool's slot."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from zonal_ri.accounting.offerings import Offering
from zonal_ri.kube import labels
from zonal_ri.kube.nodepools import NodeClaim, NodePool
from zonal_ri.kube.requirements import Requirements
from zonal_ri.launches.axes import Axes, Cell, Mask
from zonal_ri.launches.grid import Check, Grid
from zonal_ri.launches.instance_types import ACCELERATORS
from zonal_ri.launches.model import LaunchModel
from zonal_ri.launches.pod_eni import POD_ENI
from zonal_ri.launches.reservations import ReservedLaunch, reserved_launches
from zonal_ri.launches.template import why_not_ready

_MIN_VALUES_RELAXED = "karpenter.sh/nodeclaim-min-values-relaxed"


@dataclass(frozen=True)
class Fit:
    """What one NodeClaim could launch."""

    grid: Grid
    checks: Sequence[Check]
    allowed: Mask  # the offerings that pass every check
    reservations: Sequence[ReservedLaunch] = ()

    def why_nothing(self, in_stock: Mask) -> str:
        """The first check that leaves no offering, as failed by the largest type that got that far."""
        axes = self.grid.axes
        left = axes.offered
        if not left.any():
            return "the catalog has no offering: it needs instance types and their zones"
        marked = Check(in_stock, lambda _: "every offering that fits is marked out of capacity")
        for check in (*self.checks, marked):
            if not (left & check.passes).any():
                break
            left = left & check.passes
        largest = max(axes.cells(left), key=lambda cell: cell.type)
        return check.why_not(largest)


def fit(launches: LaunchModel, claim: NodeClaim, obtainable: Mask, *, allow_accelerated: bool) -> Fit:
    """`obtainable` is what EC2 offers or an RI reserves.

    The rule on accelerated types ignores obstacles and out-of-capacity marks, because a shortage of small
    types is no reason to launch eight GPUs.
    """
    requests = claim.spec.resources.requests
    nodepool = launches.manifests.nodepools.get(claim.nodepool or "")
    requirements, grid = _narrowed_by_nodepool(launches, claim, nodepool)
    launches.warn_of_launches_under(grid.node_class)
    checks = grid.launch_checks(requirements, requests)
    allowed = grid.passing(checks)
    candidates = allowed & obtainable

    # These two rules depend on the whole set of candidates, and not on one offering alone.
    set_checks = []
    relaxed = claim.metadata.annotations.get(_MIN_VALUES_RELAXED) == "true"
    if not relaxed and (reason := _unmet_min_values(grid, requirements, candidates)):
        set_checks.append(_failing_all(reason))
    if keeps_to_plain_types(
        plain_type_fits=has_plain_type(grid.axes, candidates),
        wants_device=any(requests.get(resource) for resource in ACCELERATORS),
        allow_accelerated=allow_accelerated,
    ):
        set_checks.append(Check(grid.axes.plain, partial(_not_plain, grid.axes)))
    not_ready = why_not_ready(nodepool, grid.node_class)
    later_checks = [*set_checks, *([_failing_all(not_ready)] if not_ready else grid.obstacles)]
    for check in later_checks:
        allowed &= check.passes
    reservations = () if not_ready else tuple(reserved_launches(grid, requirements, requests))
    return Fit(grid, checks + later_checks, allowed, reservations)


def keeps_to_plain_types(*, plain_type_fits: bool, wants_device: bool, allow_accelerated: bool) -> bool:
    """Karpenter's rule: accelerated and metal types are only for work that cannot do without them."""
    return plain_type_fits and not wants_device and not allow_accelerated


def has_plain_type(axes: Axes, offerings: Mask) -> bool:
    """Whether any of them is neither accelerated nor metal."""
    return bool((offerings & axes.plain).any())


def why_not_in_pool(grid: Grid, checks: Iterable[Check], pool: Offering) -> str | None:
    """Why no node of this grid that passes the checks would fill one of the pool's slots."""
    cell = grid.axes.cell(pool.instance_type, pool.zone)
    if cell is None:
        return f"the catalog has no {pool.instance_type}"
    node = grid.billed_as(cell)
    if node.platform != pool.platform:
        return f"platform: the node is {node.platform}, and the RI is for {pool.platform}"
    if node.tenancy != pool.tenancy:
        return f"tenancy: the node is {node.tenancy}, and the RI is for {pool.tenancy}"
    return grid.why_not(checks, cell)


def _narrowed_by_nodepool(
    launches: LaunchModel, claim: NodeClaim, nodepool: NodePool | None
) -> tuple[Requirements, Grid]:
    """The NodeClaim's requirements and grid, with its NodePool's settings if that was given."""
    requirements = claim.spec.requirements
    node_class_ref = claim.spec.node_class_ref
    node_labels = dict(claim.metadata.labels)
    kubelet = claim.kubelet
    if nodepool:
        requirements &= nodepool.requirements
        node_class_ref = node_class_ref or nodepool.spec.template.spec.node_class_ref
        node_labels = nodepool.node_labels
        kubelet = kubelet or nodepool.kubelet
    elif claim.nodepool:
        node_labels[labels.NODEPOOL] = claim.nodepool
        if launches.manifests.nodepools:
            launches.warn(f"NodePool {claim.nodepool} was not given, so it does not narrow its NodeClaims")
    if claim.spec.resources.requests.get(POD_ENI):
        launches.warn(
            f"the amount of {POD_ENI} is not checked on a type with no live node: EC2 does not publish it"
        )
    return requirements, launches.grid(node_class_ref, requirements, node_labels, kubelet)


def _failing_all(reason: str) -> Check:
    return Check(np.zeros((1, 1, 1), dtype=bool), lambda _: reason)


def _unmet_min_values(grid: Grid, requirements: Requirements, candidates: Mask) -> str | None:
    for key, wanted in requirements.items():
        if wanted.min_values and not labels.is_custom(key):
            count = len(grid.label(key).values_in(candidates))
            if count < wanted.min_values:
                return f"{wanted.spelling}: minValues is {wanted.min_values}, and what fits has {count}"
    return None


def _not_plain(axes: Axes, cell: Cell) -> str:
    return (
        f"{axes.types[cell.type].name} is accelerated or metal, and the NodeClaim asks "
        "for no device and allows a plain type (see --allow-accelerated)"
    )
