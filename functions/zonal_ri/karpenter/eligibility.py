"""Which of the user's NodePools (the originals) get a generated one for an RI pool, and at what weight."""

from collections.abc import Sequence

import numpy as np

from zonal_ri.accounting.offerings import GENERATED_PREFIX, Offering
from zonal_ri.accounting.pools import ON_DEMAND, is_local
from zonal_ri.catalog.hardware import Hardware
from zonal_ri.karpenter.generated import ENABLED, sorts_after
from zonal_ri.karpenter.shunning import why_shunned
from zonal_ri.kube.labels import CAPACITY_TYPE, NODEPOOL
from zonal_ri.kube.nodepools import NodeOverlay, NodePool
from zonal_ri.kube.ours import ALLOW_ACCELERATED, ALLOW_HIGH_FEES
from zonal_ri.kube.pods import DaemonSet, Pod
from zonal_ri.kube.requirements import Requirement
from zonal_ri.kube.schema import Taint
from zonal_ri.launches.axes import CAPACITY_TYPES
from zonal_ri.launches.fit import has_plain_type, keeps_to_plain_types, why_not_in_pool
from zonal_ri.launches.model import LaunchModel
from zonal_ri.launches.reservations import reserved_launches
from zonal_ri.launches.template import NodeTemplate
from zonal_ri.pricing.spare import Allowance

_HEAVIEST = 100  # the highest weight that Karpenter accepts
_SIZE_STEPS = 10  # the most weight that is added, which is for a type with one vCPU


class Eligibility:
    """`launches` has the user's own NodePools and overlays, and none that we generated."""

    def __init__(self, launches: LaunchModel, daemonsets: Sequence[DaemonSet], pods: Sequence[Pod]) -> None:
        self._pods = pods
        self._launches = launches
        self.originals = launches.manifests.nodepools
        self._name_selectors = _name_selectors(daemonsets, launches.manifests.overlays)

    def why_not_original(self, original: NodePool) -> str | None:
        if original.metadata.labels.get(ENABLED) != "true":
            return f'it is not labelled {ENABLED}: "true"'
        if original.metadata.deletion_timestamp:
            return "it is being deleted"
        if original.api_version != "karpenter.sh/v1":
            return f"it is {original.api_version}, and only karpenter.sh/v1 is supported"
        if original.static:
            return "it is static (it has replicas), so it takes no weight"
        # A name without our prefix could win any tie. But the ledger would not know it for ours, and would
        # forget its nodes when the RI ends, after which a GitOps prune would delete them.
        if not self._goes_before(original, original):
            return (
                f"no weight is free above its {original.spec.weight} and below the next NodePool's, and its "
                f"name would win the tie with {GENERATED_PREFIX}...: leave a weight free above it"
            )
        for selector, wanted in self._name_selectors:
            if wanted.admits(original.name) != wanted.admits("any other name"):
                return f"{selector} selects it by name, and would treat a generated NodePool differently"
        return why_shunned(original, self._pods)

    def why_not_pool(self, original: NodePool, pool: Offering, hardware: Hardware) -> str | None:
        template = NodeTemplate.of(self._launches, original)
        if reason := why_not_in_pool(template.grid, template.checks, pool):
            return reason
        if not hardware.plain and self._keeps_to_plain_types(template):
            return (
                f"{hardware.name} is accelerated or metal, and would take plain pods: taint the NodePool, "
                f'or annotate it {ALLOW_ACCELERATED}: "true"'
            )
        return None

    def types_for(self, original: NodePool, allowance: Allowance) -> list[str]:
        """The allowance's types that the original could launch On-Demand, in an Availability Zone."""
        template = NodeTemplate.of(self._launches, original)
        axes = self._launches.axes
        if (template.grid.node_class.platform, template.grid.tenancy) != (
            allowance.platform,
            allowance.tenancy,
        ):
            return []
        launchable = template.allowed & axes.offered
        if self._keeps_to_plain_types(template):
            launchable &= axes.plain
        in_the_region = [not is_local(zone) for zone in axes.zones]
        by_type = launchable[CAPACITY_TYPES.index(ON_DEMAND)][in_the_region].any(axis=0)
        return [name for name in allowance.instance_types if by_type[axes.type_index[name]]]

    def local_zones_of(self, original: NodePool) -> list[str]:
        """The Local and Wavelength Zones in which the original could launch."""
        allowed = NodeTemplate.of(self._launches, original).allowed
        zones = enumerate(self._launches.axes.zones)
        return [zone for position, zone in zones if is_local(zone) and allowed[:, position].any()]

    def why_too_dear(self, original: NodePool, instance_types: Sequence[str]) -> str | None:
        """In Auto Mode a slot costs its fee, and the smallest pod could be the only one to land in it."""
        template = NodeTemplate.of(self._launches, original)
        grid = template.grid
        if not grid.node_class.auto_mode or original.metadata.annotations.get(ALLOW_HIGH_FEES) == "true":
            return None
        costs = (grid.prices + grid.fees)[template.allowed & grid.for_sale]
        fees = grid.fees[[grid.axes.type_index[name] for name in instance_types]]
        if not len(costs) or (fees <= costs.min()).any():
            return None
        fee = "unknown" if np.isnan(fees).all() else f"${np.nanmin(fees):.4f} an hour"
        return (
            f"Auto Mode's fee for the slot is {fee}, and {original.name} can launch a whole node for "
            f'${costs.min():.4f}: if its work fills such a node, annotate it {ALLOW_HIGH_FEES}: "true"'
        )

    def has_reservation_in(self, original: NodePool, pool: Offering) -> bool:
        """Whether the original could launch into a Capacity Reservation that the pool's RIs would cover."""
        node_class = self._launches.manifests.class_of(original)
        if not (node_class and node_class.reservations):
            return False
        grid = self._launches.grid_of(original)
        cell = grid.axes.cell(pool.instance_type, pool.zone)
        launches = reserved_launches(grid, original.requirements, {})
        return any(launch.cell == cell and not launch.is_block for launch in launches)

    def allowance_weight(self, original: NodePool) -> int:
        """No higher than any pool's."""
        return min(self._floor(original) + 1, self._ceiling(original))

    def limit_below_one_node(self, original: NodePool, hardware: Hardware) -> str | None:
        return NodeTemplate.of(self._launches, original).limit_below_one_node(hardware)

    def weight(self, original: NodePool, hardware: Hardware) -> int:
        """Above the original's, and higher for a smaller type, so that Karpenter tries that RI first.

        It depends on no other RI, so it does not change as they come and go. Names settle ties,
        and that includes the tie with the original where no weight is free above it.
        """
        doublings = (hardware.vcpus - 1).bit_length()  # log2, rounded up
        added = max(1, _SIZE_STEPS - doublings)
        return min(self._floor(original) + added, self._ceiling(original))

    def overtaken(self, original: NodePool) -> list[str]:
        """NodePools that Karpenter now tries before the original, but will try after the generated ones."""
        return [other.name for other in self.winning_ties(original) if self._goes_before(original, other)]

    def still_ahead(self, original: NodePool) -> list[str]:
        """NodePools of the original's weight that Karpenter will try before the generated ones."""
        rivals = self.winning_ties(original)
        return [other.name for other in rivals if not self._goes_before(original, other)]

    def heavier_rivals(self, original: NodePool) -> list[str]:
        """NodePools that outweigh the generated ones, and whose taints keep none of their pods off."""
        return [
            other.name
            for other in self.originals.values()
            if other.spec.weight > self._ceiling(original)
            and _repelling(other) <= _repelling(original)
            and not other.static
        ]

    def _keeps_to_plain_types(self, template: NodeTemplate) -> bool:
        # Karpenter keeps ordinary pods off accelerated types only while it has a choice of types.
        # A generated NodePool leaves it none, so the original's taint must do that job.
        tainted = any(taint.repels for taint in template.taints)
        annotated = template.nodepool.metadata.annotations.get(ALLOW_ACCELERATED) == "true"
        return keeps_to_plain_types(
            plain_type_fits=has_plain_type(self._launches.axes, template.allowed),
            wants_device=False,
            allow_accelerated=tainted or annotated,
        )

    def winning_ties(self, original: NodePool) -> list[NodePool]:
        """Those with its weight and its taints, and a name that sorts later."""
        taints = set(original.spec.template.spec.taints)
        return [
            other
            for other in self.originals.values()
            if other.name > original.name
            and other.spec.weight == original.spec.weight
            and set(other.spec.template.spec.taints) == taints
            and not other.static
        ]

    def _goes_before(self, original: NodePool, rival: NodePool) -> bool:
        """Whether the original's generated NodePools are tried before a NodePool of its own weight."""
        return self._ceiling(original) > rival.spec.weight or sorts_after(original.name, rival.name)

    def _floor(self, original: NodePool) -> int:
        """The weight that a generated NodePool must pass: the original's, or that of a Spot twin above it.

        A Spot NodePool is put first because it is cheaper, and a free slot is cheaper still.
        """
        heavier = [other for other in self.originals.values() if other.spec.weight > original.spec.weight]
        others = [other.spec.weight for other in heavier if not _is_spot_twin(other, original)]
        ceiling = min(others, default=_HEAVIEST + 1) - 1
        passable = [other.spec.weight for other in heavier if other.spec.weight < ceiling]
        return max(passable, default=original.spec.weight)

    def _ceiling(self, original: NodePool) -> int:
        """The highest weight that keeps a generated NodePool behind every other heavier original."""
        floor = self._floor(original)
        heavier = [other.spec.weight for other in self.originals.values() if other.spec.weight > floor]
        return min(heavier) - 1 if heavier else _HEAVIEST


def _is_spot_twin(other: NodePool, original: NodePool) -> bool:
    """Whether it is opted in, and differs from the original only in that it launches no On-Demand node."""
    opted_in = other.metadata.labels.get(ENABLED) == "true"
    spot_only = not other.requirements.admits(CAPACITY_TYPE, ON_DEMAND)
    return opted_in and spot_only and _node_traits(other) == _node_traits(original)


def _node_traits(nodepool: NodePool) -> object:
    template = nodepool.spec.template
    requirements = {key: each for key, each in template.spec.requirements.items() if key != CAPACITY_TYPE}
    return template.metadata, template.spec.node_class_ref, set(template.spec.taints), requirements


def _repelling(nodepool: NodePool) -> set[Taint]:
    return {taint for taint in nodepool.spec.template.spec.taints if taint.repels}


def _name_selectors(
    daemonsets: Sequence[DaemonSet], overlays: Sequence[NodeOverlay]
) -> list[tuple[str, Requirement]]:
    """Each object that selects NodePools by name, with its requirement."""
    found = []
    for daemonset in daemonsets:
        for term in daemonset.spec.template.spec.node_terms:
            if NODEPOOL in term:
                found.append((f"DaemonSet {daemonset.metadata.namespace}/{daemonset.name}", term[NODEPOOL]))
    for overlay in overlays:
        if NODEPOOL in overlay.spec.requirements:
            found.append((f"NodeOverlay {overlay.name}", overlay.spec.requirements[NODEPOOL]))
    return sorted(found, key=lambda selector: selector[0])
