"""What `sync` knows of the commitments beyond the ledger's Zonal RIs."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.not_seen import Kind, none_seen
from zonal_ri.accounting.pools import ON_DEMAND
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.karpenter.generated import is_for_allowance
from zonal_ri.kube.cluster import Cluster
from zonal_ri.pricing.outside import UnknownBillError
from zonal_ri.pricing.spare import Spare


@dataclass(frozen=True, kw_only=True, eq=False)
class KnownCommitments:
    commitments: Commitments = field(default_factory=Commitments.none)
    spare: Spare = field(default_factory=Spare)
    failure: str | None = None  # of the latest attempt to read them
    expired: bool = False  # not read yet, or too old even to set caps from

    @classmethod
    def of(cls, commitments: Commitments, catalog: Catalog, cluster: str, now: datetime) -> Self:
        """Raises UnknownBillError."""
        if not commitments.reach_beyond_the_pools:
            return cls(commitments=commitments)
        # A cap counts its NodePool's own nodes, so those must not use up the allowance first.
        own = [
            instance.charged_as
            for instance in commitments.launched_by_karpenter(cluster)
            if instance.charged_as and is_for_allowance(instance.nodepool or "")
        ]
        return cls(commitments=commitments, spare=Spare.of(commitments.replacing(own, ()), catalog, now))

    @classmethod
    def as_far_as_known(cls, commitments: Commitments, catalog: Catalog, cluster: str, now: datetime) -> Self:
        """If the bill is unknown, the Zonal RIs' caps are still set, and the others are held."""
        try:
            return cls.of(commitments, catalog, cluster, now)
        except UnknownBillError as error:
            return cls(failure=str(error), expired=True)

    @property
    def why_allowances_are_held(self) -> str | None:
        """A regional RI or plan that looks idle from one account may be paying for another's instances."""
        if self.expired:
            return "the commitments have not been read lately"
        for doubt in self.commitments.doubts:
            if doubt.kind is not Kind.CAPACITY_RESERVATIONS:
                return f"{doubt.kind} were not read"
        return None

    @property
    def for_moves(self) -> Commitments:
        """A cap can rest on an old reading, but a move cannot."""
        if self.failure or self.expired:
            remedy = self.failure or "they are being read"
            return Commitments.none(none_seen(remedy, may_exist=True))
        return self.commitments

    def brought_up_to_date(self, cluster: Cluster, name: str | None) -> Commitments:
        """With Karpenter's nodes as they are now, since the listing can be minutes old."""
        commitments = self.for_moves
        nodes = [node for node in cluster.nodes.values() if node.nodepool and node.capacity_type == ON_DEMAND]
        listed = commitments.launched_by_karpenter(name, {node.instance_id for node in nodes})
        was = [instance.charged_as for instance in listed if instance.charged_as]
        return commitments.replacing(was, map(cluster.billing, nodes))


NOT_CONSIDERED = KnownCommitments()
