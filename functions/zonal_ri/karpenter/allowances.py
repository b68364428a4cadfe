"""The caps of the NodePools that fill regional RIs and EC2 Instance Savings Plans.

These have the three states of render.py. Their nodes differ in size, so everything is counted in vCPUs.
"""

from collections import Counter
from collections.abc import Iterator

from zonal_ri.catalog.catalog import Catalog
from zonal_ri.karpenter import generated
from zonal_ri.karpenter.commitments import KnownCommitments
from zonal_ri.karpenter.generated import CAPPED_AT, Manifest
from zonal_ri.karpenter.notes import held
from zonal_ri.karpenter.pairing import AllowancePair, Pairing
from zonal_ri.karpenter.protection import hold, protected, unprotected, up_to_date
from zonal_ri.kube.labels import INSTANCE_TYPE
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.kube.objects import Objects
from zonal_ri.kube.ours import ORIGINAL, POOL
from zonal_ri.kube.quantities import CPU, ONE
from zonal_ri.pricing.spare import is_allowance


class AllowanceCaps:
    def __init__(self, objects: Objects, catalog: Catalog, known: KnownCommitments) -> None:
        self._objects = objects
        self._known = known
        self._existing = {each.name: each for each in objects.generated if is_allowance(_allowance_id(each))}
        # By NodePool: the vCPUs of its NodeClaims that are not being deleted, and of those that will stay.
        self._running = Counter[str | None]()
        self._staying = Counter[str | None]()
        for claim in objects.node_claims:
            hardware = catalog.types.get(claim.metadata.labels.get(INSTANCE_TYPE, ""))
            if hardware and not claim.metadata.deletion_timestamp:
                self._running[claim.nodepool] += hardware.vcpus
                self._staying[claim.nodepool] += 0 if claim.being_replaced else hardware.vcpus

    def wanted(self, pairing: Pairing, notes: list[str]) -> Iterator[Manifest]:
        """Any other that exists is to be retired."""
        paired = {} if self._known.why_allowances_are_held else pairing.allowance_pairs
        for name, pair in paired.items():
            cap = self._cap(name, pair)
            if pair.why_too_dear:
                notes.append(held(name, pair.why_too_dear))
                cap = min(cap, self._running[name] * ONE)
            # A large Organization has many full commitments, which would only clutter the cluster.
            if cap or name in self._existing:
                nodepool = generated.capped(pair.nodepool, cap)
                yield unprotected(nodepool) if self._staying[name] * ONE > cap else protected(nodepool)
        for name, existing in self._existing.items():
            if name not in paired and (doubt := self._why_not_retire(existing, pairing)):
                notes.append(held(name, doubt))
                yield self._held(existing)

    def _cap(self, name: str, pair: AllowancePair) -> int:
        sharing = [each.name for each in self._existing.values() if _allowance_id(each) == pair.allowance.id]
        others = sum(self._staying[other] for other in sharing if other != name)
        vcpus = max(0, self._known.spare.vcpus[pair.allowance] - others)
        return int(min(vcpus * ONE, pair.original.spec.limits.get(CPU, float("inf"))))

    def _why_not_retire(self, existing: NodePool, pairing: Pairing) -> str | None:
        annotations = existing.metadata.annotations
        original = annotations.get(ORIGINAL, "")
        if CAPPED_AT in annotations:
            return None
        if original in pairing.eligible and (doubt := self._known.why_allowances_are_held):
            return doubt
        return pairing.in_doubt.get(original)

    def _held(self, existing: NodePool) -> Manifest:
        nodepool = up_to_date(existing, self._objects)
        return hold(
            nodepool, last_cap=existing.spec.limits.get(CPU, 0), in_use=self._running[existing.name] * ONE
        )


def _allowance_id(nodepool: NodePool) -> str:
    return nodepool.metadata.annotations.get(POOL, "")
