"""The NodePools that a cluster should have, given a survey of it. No I/O.

A generated NodePool is in one of three states:

    open     capped at its share of the slots
    held     something is in doubt: capped at its own nodes, so nothing is launched and nothing evicted
    retired  no longer wanted: capped at 0, and kept until it is empty

Its nodes are protected from consolidation unless it is retired, or is open and its pool is overfull.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from zonal_ri.accounting.not_seen import Kind, in_words
from zonal_ri.accounting.offerings import GENERATED_PREFIX, Offering
from zonal_ri.capacity.rooms import instances_of
from zonal_ri.capacity.shares import Bound, Share
from zonal_ri.capacity.takers import Taker
from zonal_ri.errors import ZonalRiError
from zonal_ri.karpenter import generated
from zonal_ri.karpenter.generated import Manifest
from zonal_ri.karpenter.notes import Note, held
from zonal_ri.karpenter.pairing import Matchmaker
from zonal_ri.karpenter.protection import protected, unprotected, up_to_date
from zonal_ri.karpenter.survey import Survey
from zonal_ri.kube.objects import Objects
from zonal_ri.kube.ours import GENERATED, POOL, is_ours
from zonal_ri.kube.quantities import CPU, ONE
from zonal_ri.pricing.spare import is_allowance

_HEAVIEST_OVERLAY = 10_000
_NO_OVERLAY = "no overlay is made while another account may be using the idle slots"


@dataclass
class Wanted:
    """What the cluster should have, by name."""

    nodepools: dict[str, Manifest] = field(default_factory=dict)  # the open and the held
    retired: dict[str, Manifest] = field(default_factory=dict)
    overlays: dict[str, Manifest] = field(default_factory=dict)
    conflicts: dict[str, str] = field(default_factory=dict)  # NodePools that we need, and may not write
    notes: list[str] = field(default_factory=list)


def retire_the_rest(objects: Objects, wanted: Wanted) -> Wanted:
    """Retire every generated NodePool that `wanted` does not have."""
    for existing in objects.generated:
        if existing.name not in wanted.nodepools:
            wanted.retired[existing.name] = _retired(up_to_date(existing, objects))
        if not is_ours(existing):
            wanted.conflicts[existing.name] = (
                f"NodePool {existing.name} has lost its label, so its cap is not kept current: "
                f"kubectl label nodepool {existing.name} {GENERATED}=true --overwrite"
            )
    return wanted


class Renderer:
    def __init__(self, survey: Survey, *, overlays: bool, overflow: bool = False) -> None:
        self._survey = survey
        self._facts = survey.facts
        self._overlays = overlays
        self._overflow = overflow
        # Two overlays of one weight conflict, and Karpenter might drop the user's.
        taken = {overlay.spec.weight for overlay in survey.facts.objects.overlays if not is_ours(overlay)}
        self._overlay_weight = next(w for w in range(_HEAVIEST_OVERLAY, 0, -1) if w not in taken)

    def wanted(self) -> Wanted:
        survey = self._survey
        objects = self._facts.objects
        wanted = Wanted(notes=[f"{each.reason}; it is set aside" for each in objects.unreadable])
        wanted.notes += [*self._doubts_about_the_name(), *survey.pairing.notes]
        wanted.notes += [*in_words(self._facts.known.commitments.not_seen), *survey.notes]
        for name in survey.pairing.conflicts:
            wanted.conflicts[name] = f"NodePool {name} has the name that one of ours needs: rename it"
        for name, taker in survey.takers.items():
            share = survey.capacity.shares[name]
            # A large Organization has many full commitments, which would only clutter the cluster.
            is_full = not share.slots and share.bound is not Bound.LIMIT
            clutter = is_full and is_allowance(taker.pool_id) and name not in survey.existing
            if not (taker.retired or clutter):
                wanted.nodepools[name] = self._nodepool(taker, share)
                wanted.notes += _notes_on(taker, share)
                self._add_overlay(taker, wanted)
        if self._overflow:
            wanted.nodepools |= survey.pairing.overflow
            wanted.notes += survey.pairing.overflow_notes
        return retire_the_rest(objects, wanted)

    def everything(self) -> tuple[list[Manifest], list[str]]:
        """With the retired that have nodes, for a GitOps tool that deletes whatever is not printed."""
        facts = self._facts
        wanted = self.wanted()
        nodepools = dict(wanted.nodepools)
        originals = {original.name for original in facts.objects.originals}
        for name in sorted(self._occupied() - nodepools.keys() - originals):
            nodepool = wanted.retired.get(name) or self._rebuilt(name)
            if nodepool is None:
                causes = "".join(f"; {each.reason}" for each in facts.objects.unreadable[:1])
                raise ZonalRiError(
                    f"NodePool {name} still has nodes, which a prune would delete, and it cannot be rebuilt "
                    f"from the input: add it (kubectl get nodepools -o json), or its original{causes}"
                )
            nodepools[name] = _retired(nodepool)
            line = f"{name} is no longer wanted, and is kept at a cap of 0 until it is empty"
            wanted.notes.append(Note(line, "generated NodePools are retired"))
        printed = [nodepools[name] for name in sorted(nodepools)]
        printed += [wanted.overlays[name] for name in sorted(wanted.overlays)]
        return printed, [*wanted.notes, *wanted.conflicts.values()]

    def _nodepool(self, taker: Taker, share: Share) -> Manifest:
        survey = self._survey
        cap = share.slots * survey.slot_in_millicores(taker)
        if pair := survey.pairing.pairs.get(taker.name):
            nodepool = generated.capped(pair.nodepool, min(cap, pair.original.spec.limits.get(CPU, cap)))
        else:
            nodepool = generated.capped(up_to_date(survey.existing[taker.name], self._facts.objects), cap)
        return unprotected(nodepool) if share.overfull else protected(nodepool)

    def _rebuilt(self, name: str) -> Manifest | None:
        facts = self._facts
        return Matchmaker(facts.objects, facts.catalog, facts.snapshot.offerings).rebuild(
            name, self._every_pool()
        )

    def _doubts_about_the_name(self) -> Iterator[str]:
        """Under a mistyped name, the cluster's own instances would be taken for another cluster's."""
        cluster = self._facts.cluster
        usage = [each for pool in self._every_pool() for each in pool.usage]
        if any(each.cluster == cluster for each in usage):
            return
        ours = {original.name for original in self._facts.objects.originals}
        ours |= self._survey.pairing.pairs.keys() | self._survey.existing.keys()
        elsewhere = {each.cluster: each.nodepool for each in usage if each.cluster and each.nodepool in ours}
        for other, nodepool in sorted(elsewhere.items()):
            yield (
                f"{nodepool} has instances in cluster {other} and none in {cluster}: "
                f"if this is that cluster, pass --cluster {other}"
            )

    def _add_overlay(self, taker: Taker, wanted: Wanted) -> None:
        if not self._overlays or is_allowance(taker.pool_id):
            return
        if self._may_have_overlay(taker.name):
            vcpus = self._survey.slot_in_millicores(taker) // ONE
            wanted.overlays[taker.name] = generated.overlay(taker.name, vcpus, self._overlay_weight)
        elif _NO_OVERLAY not in wanted.notes:
            wanted.notes.append(_NO_OVERLAY)

    def _may_have_overlay(self, name: str) -> bool:
        """An overlay has Karpenter move pods into a slot, which raises the bill if the slot is lent."""
        known = self._facts.known
        if known.failure or known.expired:  # one failed read must not rewrite every overlay
            return any(overlay.name == name for overlay in self._facts.objects.overlays)
        return not any(doubt.kind is Kind.OTHER_ACCOUNTS for doubt in known.commitments.doubts)

    def _every_pool(self) -> tuple[Offering, ...]:
        return self._facts.snapshot.offerings + self._facts.snapshot.retired

    def _occupied(self) -> set[str]:
        """The generated NodePools that have a node, or might."""
        occupied = {claim.nodepool or "" for claim in self._facts.objects.node_claims}
        for pool in self._every_pool():
            occupied.update(+instances_of(self._facts.cluster, pool))
        occupied = {name for name in occupied if name.startswith(GENERATED_PREFIX)}

        snapshot = self._facts.snapshot
        trusted = snapshot.complete and not any(pool.stale for pool in snapshot.offerings)
        damaged = {damage.pool_id for damage in snapshot.damage}
        for existing in self._facts.objects.generated:
            # One that is live and still open could launch between now and the prune.
            could_launch = existing.metadata.uid and existing.spec.limits.get(CPU) != 0
            if could_launch or not trusted or existing.metadata.annotations.get(POOL, "") in damaged:
                occupied.add(existing.name)
        return occupied


def _notes_on(taker: Taker, share: Share) -> Iterator[Note]:
    if share.bound is Bound.DOUBT:
        yield held(taker.name, share.reason)
    elif share.bound is Bound.LIMIT:
        yield Note(
            f"{taker.name} is capped below the free slots: {share.reason}. "
            f"Karpenter counts {taker.group} apart, so it can still launch up to that limit itself",
            "generated NodePools are capped by a limit",
        )
    elif share.bound in (Bound.ENDING, Bound.PAUSED):
        line = f"{taker.name} is capped below the free slots: {share.reason}"
        yield Note(line, f"generated NodePools are {share.bound}")


def _retired(nodepool: Manifest) -> Manifest:
    return unprotected(generated.capped(nodepool, 0))
