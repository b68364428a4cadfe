"""One account, and its cluster if that could be read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.offerings import Snapshot
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.karpenter.commitments import KnownCommitments
from zonal_ri.karpenter.moves.preview import Preview
from zonal_ri.karpenter.moves.settings import MoveSettings
from zonal_ri.karpenter.moves.view import without_marks
from zonal_ri.karpenter.survey import Facts
from zonal_ri.kube.cluster import Cluster
from zonal_ri.kube.objects import Objects


@dataclass(frozen=True, kw_only=True, eq=False)
class Situation:
    snapshot: Snapshot
    instances: Sequence[Instance]
    catalog: Catalog
    commitments: Commitments
    now: datetime
    cluster: Cluster | None
    objects: Objects
    named_cluster: str | None  # as the user gave it
    unseen: Sequence[str]  # a sentence for each thing that could not be read

    @cached_property
    def cluster_name(self) -> str | None:
        """As its instances are tagged."""
        tagged = Counter(each.cluster for each in self.instances if each.id in self.node_ids and each.cluster)
        return self.named_cluster or next((name for name, _ in tagged.most_common(1)), None)

    @cached_property
    def node_ids(self) -> dict[str, str]:
        """Each node's name, by its instance's id."""
        nodes = self.cluster.nodes.values() if self.cluster else ()
        return {node.instance_id: node.name for node in nodes if node.instance_id}

    @cached_property
    def _as_karpenter_sees_it(self) -> Cluster:
        return without_marks(self.cluster or Cluster.parse([])).as_karpenter_sees_it()

    @cached_property
    def _commitments(self) -> Commitments:
        """Once a preview has removed a node, only its tags say that its instance is gone, and an export may
        lack them. It would then stay on the bill, and be saved twice.
        """
        nodes = self.cluster.nodes.values() if self.cluster else ()
        nodepools = {node.instance_id: node.nodepool for node in nodes if node.nodepool}

        def tagged(each: Instance) -> Instance:
            return replace(each, nodepool=nodepools[each.id], cluster=None) if each.id in nodepools else each

        organization = self.commitments.organization
        accounts = [replace(each, instances=[*map(tagged, each.instances)]) for each in organization.accounts]
        return replace(self.commitments, organization=replace(organization, accounts=accounts))

    def preview(self, settings: MoveSettings) -> Preview:
        """With every NodePool opted in. With no cluster, it is of an empty one."""
        name = self.cluster_name
        facts = Facts(
            cluster=name,
            objects=self.objects,
            catalog=self.catalog,
            snapshot=self.snapshot,
            now=self.now,
            known=KnownCommitments.as_far_as_known(self._commitments, self.catalog, name or "", self.now),
        )
        opting_in = [original.name for original in self.objects.originals]
        return Preview.of(self._as_karpenter_sees_it, facts, settings, opting_in=opting_in)
