"""Which originals get an overflow NodePool: a paid copy that launches only types with one GPU.

In a burst, Karpenter adds pod after pod to the first paid node that it opens, which grows to eight GPUs
while small slots idle. One pod that may not be moved then keeps that whole node paid for. A node with one
GPU cannot grow, so the next pod gets a slot, and each paid node goes when its own pod does.
"""

from zonal_ri.accounting.pools import ON_DEMAND
from zonal_ri.karpenter.eligibility import Eligibility
from zonal_ri.karpenter.generated import sorts_after
from zonal_ri.kube.labels import CAPACITY_TYPE
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.launches.fit import has_plain_type
from zonal_ri.launches.model import LaunchModel
from zonal_ri.launches.template import NodeTemplate


def could_overflow(launches: LaunchModel, original: NodePool) -> bool:
    """Whether it launches types with one GPU, and with several, and none that is plain."""
    axes = launches.axes
    launchable = NodeTemplate.of(launches, original).allowed & axes.offered
    types = [hardware for number, hardware in enumerate(axes.types) if launchable[..., number].any()]
    gpus = {sum(gpu.count for gpu in hardware.gpus) for hardware in types}
    return 1 in gpus and max(gpus) > 1 and not has_plain_type(axes, launchable)


def why_no_overflow(rules: Eligibility, original: NodePool) -> str | None:
    """It is tried before the original, so it must not pass a limit, or go before anything cheaper."""
    if original.spec.limits:
        return "Karpenter would count it apart from the original's limits"
    capacity_types = original.requirements.get(CAPACITY_TYPE)
    if capacity_types is None or capacity_types.only != frozenset([ON_DEMAND]):
        return "the original allows more than On-Demand, and a larger node may be cheaper"
    if not sorts_after(original.name, original.name):
        return "the original's name would win the tie with it"
    if overtaken := rules.winning_ties(original):
        return f"it would be tried before NodePool {overtaken[0].name}"
    return None
