"""Which launches are kept out of which RI pools: by the fences, or because an RI is about to end."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from zonal_ri.accounting.offerings import Offering
from zonal_ri.capacity.ending import Ending
from zonal_ri.consolidation.search.arrays import Ints
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.launches.fences import Fences
from zonal_ri.pricing.instances import BilledAs

if TYPE_CHECKING:
    from zonal_ri.consolidation.search.options import Option


class Gate:
    """It guards a full pool too, since a move can free one of its slots."""

    def __init__(
        self,
        fences: Fences,
        pools: Iterable[Offering],
        nodepools: Mapping[str, NodePool],
        resources: Sequence[str],
        ending: Ending,
    ) -> None:
        self.ending = ending
        self.min_fill = fences.min_fill
        self.held_back: dict[str, str] = {}  # by pool id: the first reason that a launch was refused
        self._fences = fences
        self._pool_ids = {BilledAs.in_pool(pool): pool.pool_id for pool in pools}
        self._nodepools = nodepools
        self._resources = resources

    def is_a_pool(self, instance: BilledAs) -> bool:
        return instance.to_ec2 in self._pool_ids

    def is_open(self, instance: BilledAs, nodepool: str) -> bool:
        pool_id = self._pool_ids.get(instance.to_ec2)
        if instance in self.ending:
            if pool_id:
                self.held_back.setdefault(pool_id, "a commitment that would pay for it ends within the hour")
            return False
        return not (
            pool_id and self._refuses(pool_id, self._fences.why_closed(pool_id, self._nodepools, nodepool))
        )

    def admits(self, option: "Option", requested: Ints) -> bool:
        """Whether this option may be launched for pods that request so much, by resource."""
        if not self.is_open(option.billed_as, option.launch.nodepool):
            return False
        pool_id = self._pool_ids.get(option.billed_as.to_ec2)
        if pool_id is None or not self.min_fill:
            return True
        # What the option's room lacks of its allocatable is its DaemonSets' requests.
        left = dict(zip(self._resources, (option.room - requested).tolist(), strict=True))
        used = {resource: total - left.get(resource, total) for resource, total in option.allocatable.items()}
        return not self._refuses(pool_id, self._fences.why_too_small(used, option.allocatable))

    def _refuses(self, pool_id: str, reason: str | None) -> bool:
        if reason:
            self.held_back.setdefault(pool_id, reason)
        return reason is not None
