"""How many nodes a NodePool's disruption budgets allow to be disrupted at once."""

import math
from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

from zonal_ri.accounting.times import parse_duration
from zonal_ri.errors import InputError
from zonal_ri.kube.nodepools import Budget, NodePool

# The reasons for a disruption, as a budget names them.
DRIFTED = "Drifted"
EMPTY = "Empty"
UNDERUTILIZED = "Underutilized"

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def allowance(nodepool: NodePool, nodes: int, disrupted: int, reason: str, now: datetime) -> int:
    """How many more of the NodePool's nodes may be disrupted now for `reason`, such as Underutilized.

    Percentages are taken of `nodes`. `disrupted` counts the nodes that are already leaving or not ready,
    which use the budget up.
    """
    limits = [
        _node_limit(budget, nodes)
        for budget in nodepool.spec.disruption.budgets
        if _covers_reason(budget, reason) and _is_active(nodepool, budget, now)
    ]
    if not limits:
        return nodes
    return max(0, min(limits) - disrupted)


def sets_a_pace(nodepool: NodePool) -> bool:
    """Whether some budget lets a few nodes with pods go at once, and not just all of them or none."""
    return any(
        budget.nodes not in ("0", "0%", "100%")
        and any(_covers_reason(budget, each) for each in (DRIFTED, UNDERUTILIZED))
        for budget in nodepool.spec.disruption.budgets
    )


def _node_limit(budget: Budget, nodes: int) -> int:
    """A percentage is rounded up, as Karpenter does."""
    if budget.nodes.endswith("%"):
        percent = int(budget.nodes.removesuffix("%"))
        return math.ceil(nodes * percent / 100)
    return int(budget.nodes)


def _covers_reason(budget: Budget, reason: str) -> bool:
    """A budget that lists no reasons applies to all of them."""
    return not budget.reasons or reason in budget.reasons


def _is_active(nodepool: NodePool, budget: Budget, now: datetime) -> bool:
    """A scheduled budget is active if its schedule has fired within the last `duration`."""
    if budget.schedule is None:
        return True
    try:
        duration = parse_duration(budget.duration or "")
        if duration is None:
            raise CronSimError("it needs a duration, such as 8h")
        schedule = _MACROS.get(budget.schedule, budget.schedule)
        window_start = (now - duration).astimezone(UTC)
        first_firing = next(CronSim(schedule, window_start), None)
        return first_firing is not None and first_firing <= now
    except (CronSimError, OverflowError) as error:
        raise InputError(
            f"NodePool {nodepool.name}: the budget with schedule {budget.schedule!r}: {error}"
        ) from None
