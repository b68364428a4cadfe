"""Why one pod or node is not on an RI, and what would put it there."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial

from zonal_ri.accounting.explain import NEAR_MISS, Detail, Explanation
from zonal_ri.accounting.not_seen import in_words
from zonal_ri.accounting.pools import SPOT
from zonal_ri.advice import fixes, outside
from zonal_ri.advice.misses import Miss, Misses, distance
from zonal_ri.advice.situation import Situation
from zonal_ri.consolidation.search.deadline import Deadline
from zonal_ri.errors import InputError
from zonal_ri.karpenter.moves.preview import Preview, foresee
from zonal_ri.karpenter.moves.settings import MoveSettings
from zonal_ri.kube.nodes import Node
from zonal_ri.kube.pods import Pod

_FITS = "fits"
_ROUNDING = 1e-6  # USD an hour


class WhyPaid:
    def __init__(self, situation: Situation, settings: MoveSettings, deadline: Deadline) -> None:
        self._situation = situation
        self._deadline = deadline
        self._preview = situation.preview(settings)
        self._cluster = self._preview.cluster

    def pod(self, key: str) -> Explanation:
        """`key` is NAMESPACE/NAME."""
        pods = {pod.key: pod for pod in self._cluster.objects["Pod"]}
        pod = pods.get(key)
        if pod is None:
            raise _no_such("pod", key, list(pods))
        subject = f"pod/{key}"
        if pod.finished:
            return Explanation(subject, "pod", "It has finished, and uses no node.")
        node = self._cluster.nodes.get(pod.node_name)
        if node is None:
            details = self._by_pool([pod])
            where = f"Its node, {pod.node_name}, was not read." if pod.node_name else "It is Pending."
            fits = (
                f"It fits a free slot in {details[0].id}." if _any_fits(details) else "It fits no free slot."
            )
            return Explanation(subject, "pod", f"{where} {fits}", details)
        summary, details = self._on(node, [pod] if pod.reschedulable else None)
        return Explanation(subject, "pod", f"It runs on node {node.name}. {summary}", details)

    def node(self, name: str) -> Explanation:
        node = self._cluster.nodes.get(name)
        if node is None:
            raise _no_such("node", name, list(self._cluster.nodes))
        return Explanation(f"node/{name}", "node", *self._on(node, None))

    def node_claim(self, name: str) -> Explanation:
        claims = {claim.name: claim for claim in self._situation.objects.node_claims}
        claim = claims.get(name)
        if claim is None:
            raise _no_such("NodeClaim", name, list(claims))
        if claim.node_name not in self._cluster.nodes:
            launched = f"has launched as {claim.instance_type}" if claim.launched else "has not launched"
            return Explanation(name, "nodeclaim", f"It {launched}, and has no node yet.")
        of_its_node = self.node(claim.node_name or "")
        summary = f"It has launched as node {claim.node_name}. {of_its_node.summary}"
        return replace(of_its_node, id=name, kind="nodeclaim", summary=summary)

    def _on(self, node: Node, pods: Sequence[Pod] | None) -> tuple[str, tuple[Detail, ...]]:
        """`pods` are those in question, or None for all of the node's."""
        is_paid, cost = self._cost_of(node)
        if not is_paid:
            return cost, ()
        if not node.nodepool:
            remedy, details = self._outside_karpenter(node)
            return f"{cost} {remedy}", details
        pods = pods or self._preview.candidates.pods_of(node)
        if not pods:
            return f"{cost} It is empty, so Karpenter should remove it.", ()
        details = self._by_pool(pods)
        return f"{cost} {self._remedy(node, details)}", details

    def _cost_of(self, node: Node) -> tuple[bool, str]:
        """Whether removing it would lower the bill, and a sentence on what pays for it."""
        if not node.is_ec2:
            return False, "The node is no EC2 instance, so no RI can cover it."
        view = self._preview.view
        (instance,) = view.billed_as([node.name])
        what = f"The node is {'a Spot' if instance.capacity_type == SPOT else 'an On-Demand'} "
        what += f"{instance.instance_type} in {instance.zone}"
        pool_id = view.bill.zonal_ris.pool_ids.get(instance.to_ec2)
        beyond_the_slots = view.bill.fleet[instance.to_ec2] - view.bill.zonal_ris.slots[instance.to_ec2]
        if pool_id and beyond_the_slots <= 0:
            return False, f"{what}, and is on an RI: it fills a slot of {pool_id}."
        if self._cluster.in_reservation(node):
            return False, f"{what}, in a Capacity Reservation, which costs the same when it is empty."
        change = view.bill.cost_of(remove=[instance])
        if change is None:
            return True, f"{what}, whose price is unknown."
        if -change - (view.bill.fee(instance) or 0) < _ROUNDING:
            return False, f"{what}. It has no Zonal RI, but a regional RI or a Savings Plan pays for it."
        cost = f"{what}, and costs ${-change:,.4f} an hour."
        if pool_id:
            cost += f" Its pool has {beyond_the_slots} more of the cluster's nodes than slots for them."
        return True, cost

    def _by_pool(self, pods: Sequence[Pod]) -> tuple[Detail, ...]:
        """The nearest first. Of several pods, each pool is judged by the one that comes nearest."""
        kinds = list({(id(pod.spec), frozenset(pod.requests.items())): pod for pod in pods}.values())
        misses = Misses(self._preview, kinds)
        ranked = []
        for pool in self._situation.snapshot.offerings:
            pod, found = min(
                ((pod, misses.of(pod, pool)) for pod in kinds), key=lambda each: distance(each[1])
            )
            reason = (
                "; ".join(miss.reason for miss in found) or f"it fits, and the pool has {pool.available} free"
            )
            reason = reason if len(pods) == 1 else f"pod {pod.key}: {reason}"
            ranked.append((distance(found), Detail(pool.pool_id, _in_a_word(found), reason)))
        return tuple(detail for _, detail in sorted(ranked, key=lambda each: each[0]))

    def _remedy(self, node: Node, details: Sequence[Detail]) -> str:
        if not details:
            return "There are no Zonal RIs."
        fix = partial(fixes.for_karpenter, self._situation.objects, self._preview.original_of(node.name))
        nearest = details[0]
        if blocker := self._preview.candidates.why_not_now(node):
            stays = f"It may not be moved: {blocker}."
        else:
            for chart_value, consolidates in (("refill.enabled", False), ("consolidate.enabled", True)):
                if sentence := self._a_move(self._with(consolidates=consolidates), node):
                    return f"{sentence} Fix: {fix(chart_value=chart_value)}"
            stays = "No move of its node both saves money and keeps every pod's rules."
        if _any_fits(details):
            return f"{stays} The next such pod gets a free slot in {nearest.id}. Fix: {fix()}"
        return f"{stays} It fits no free slot. The nearest is {nearest.id}: {nearest.reason}."

    def _with(self, *, consolidates: bool) -> Preview:
        preview = self._preview
        settings = replace(preview.settings, consolidates=consolidates)
        if settings == preview.settings:
            return preview
        return Preview.of(preview.cluster, preview.facts, settings, surveyor=preview.surveyor)

    def _a_move(self, preview: Preview, node: Node) -> str | None:
        foresight = foresee(preview, self._deadline, only=[node.name])
        for move in (*foresight.moves, *foresight.waiting):
            if node.name in move.nodes:
                place = " and ".join(move.slots) or "other nodes"
                sentence = (
                    f"Moving its pods to {place} would save ${move.hourly_saving:,.4f} an hour, "
                    f"and evict {move.evictions} of the cluster's pods."
                )
                if move in foresight.waiting:
                    causes = "; ".join(in_words(preview.facts.known.for_moves.doubts))
                    sentence += f" That waits, as it could raise the bill: {causes}."
                return sentence
        return None

    def _outside_karpenter(self, node: Node) -> tuple[str, tuple[Detail, ...]]:
        situation = self._situation
        instance = next((each for each in situation.instances if each.id == node.instance_id), None)
        key = instance and outside.billed_as(instance)
        if not (instance and key):
            return "Karpenter did not launch it, and it is no On-Demand instance of this account.", ()
        pools = [
            pool for pool in situation.snapshot.offerings if outside.could_fill(key, pool, situation.catalog)
        ]
        pools.sort(key=lambda pool: (not pool.available, pool.instance_type != key.instance_type))
        details = tuple(
            Detail(pool.pool_id, f"{pool.available} free", fixes.change_in_words(instance, pool))
            for pool in pools
        )
        whose = f"It is in {fixes.owner_in_words(instance.owner)}, which Karpenter does not manage."
        if not (pools and pools[0].available):
            return f"{whose} No change of its zone or type would give it a free slot.", details
        return (
            f"{whose} Fix: {fixes.for_relaunch(instance, 1, pools[0], whole_group=False)}",
            details,
        )


def _in_a_word(misses: Sequence[Miss]) -> str:
    if not misses:
        return _FITS
    is_near = distance(misses) == (False, 1)
    return f"{NEAR_MISS} {misses[0].about}" if is_near else ", ".join(miss.about for miss in misses)


def _any_fits(details: Sequence[Detail]) -> bool:
    return bool(details) and details[0].about == _FITS


def _no_such(kind: str, name: str, names: list[str]) -> InputError:
    """Comparing thousands of names is slow, so only those that begin alike are tried."""
    alike = [each for each in names if each[:3] == name[:3] or name.rpartition("/")[2] in each][:500]
    hint = "".join(f"; is it {each}?" for each in get_close_matches(name, alike, n=1))
    return InputError(f"no {kind} {name} in the cluster{hint}")
