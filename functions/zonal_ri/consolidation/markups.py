"""What the user's NodeOverlays add to the price of a node, such as a licence for each one.

A markup is not on the bill, so it is in no figure that we show. But a move that replaces nodes must still
save money once the markups are counted: otherwise it costs the user more, and Karpenter undoes it.
"""

import math

from zonal_ri.kube.shared_budgets import family_of
from zonal_ri.launches.model import LaunchModel
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.instances import BilledAs


def markup(launches: LaunchModel, bill: Bill, nodepool: str | None, instance: BilledAs) -> float:
    """USD an hour. It is below 0 for a discount."""
    nodepools = launches.manifests.nodepools
    if not launches.manifests.overlays or nodepool is None or nodepool not in nodepools:
        return 0.0
    cell = launches.axes.cell(instance.instance_type, instance.zone, instance.capacity_type)
    if cell is None:
        return 0.0
    # The original's prices, because our own overlay on a generated NodePool hides the user's.
    grid = launches.grid_of(nodepools[family_of(nodepools, nodepool)])
    added = float(grid.overlaid_prices[cell]) - float(grid.prices[cell])
    if not math.isfinite(added):
        return 0.0
    # A discount there is likely to stand for the commitment, which the bill counts already.
    has_a_commitment = bill.is_discountable(instance) or any(bill.compute_rates(instance))
    return max(0.0, added) if has_a_commitment else added
