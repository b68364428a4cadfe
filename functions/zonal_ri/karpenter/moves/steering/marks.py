"""What we write on Nodes and NodeClaims to steer pods. Each mark says how to undo it.

None can lapse by itself: Karpenter takes a duration for do-not-disrupt on a pod, but not on a node.
"""

from collections.abc import Callable
from http import HTTPStatus
from typing import TYPE_CHECKING

from zonal_ri.errors import KubernetesError
from zonal_ri.karpenter.generated import Manifest
from zonal_ri.kube.labels import DO_NOT_DISRUPT
from zonal_ri.kube.ours import APPLY_PREFIX, KEEP_CLEAR

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube

# Annotations.
LAUNCHED = f"{APPLY_PREFIX}-launched"  # we created this NodeClaim, and it is a spare until it has pods
HELD = f"{APPLY_PREFIX}-held"  # do-not-disrupt is ours. The value is the one that it replaced, if any

# Taints. The first stands in for a cordon, which could not be told from a user's.
DRAINING = {"key": f"{APPLY_PREFIX}-draining", "effect": "NoSchedule"}
STEERING = {"key": f"{APPLY_PREFIX}-steering", "effect": "PreferNoSchedule"}

Edit = Callable[[Manifest], Manifest]

_MOST_TRIES = 10


def annotations_of(manifest: Manifest) -> dict[str, str]:
    return manifest["metadata"].get("annotations") or {}


def is_marked(manifest: Manifest) -> bool:
    keys = [*annotations_of(manifest), *(taint["key"] for taint in _taints(manifest))]
    return any(key.startswith(APPLY_PREFIX) for key in keys)


def is_kept_clear(node: Manifest) -> bool:
    return any(taint["key"] == KEEP_CLEAR for taint in _taints(node))


def held(manifest: Manifest) -> Manifest:
    """Kept from Karpenter's consolidation. A do-not-disrupt that is there already stays the user's."""
    annotations = annotations_of(manifest)
    if annotations.get(DO_NOT_DISRUPT) == "true":
        return manifest
    ours = {HELD: annotations.get(DO_NOT_DISRUPT, ""), DO_NOT_DISRUPT: "true"}
    return _with_annotations(manifest, annotations | ours)


def closed(node: Manifest) -> Manifest:
    return _with_our_taints(node, [DRAINING])


def avoided(node: Manifest) -> Manifest:
    return _with_our_taints(node, [STEERING])


def untainted(node: Manifest) -> Manifest:
    return _with_our_taints(node, [])


def kept_clear(why: str | None) -> Edit:
    """With None, it takes the taint off. A steered move that has marked the node meanwhile comes first."""
    taints = [{"key": KEEP_CLEAR, "value": str(why), "effect": "PreferNoSchedule"}] if why else []
    return lambda node: node if is_marked(node) else _with_our_taints(node, taints)


def unmarked(manifest: Manifest) -> Manifest:
    annotations = dict(annotations_of(manifest))
    annotations.pop(LAUNCHED, None)
    replaced = annotations.pop(HELD, None)
    if replaced is not None and annotations.get(DO_NOT_DISRUPT) == "true":
        del annotations[DO_NOT_DISRUPT]
        if replaced:
            annotations[DO_NOT_DISRUPT] = replaced
    return untainted(_with_annotations(manifest, annotations))


def change(kube: "Kube", kind: str, name: str, edit: Edit) -> None:
    """Edit a Node's or a NodeClaim's marks, unless it has gone.

    A patch replaces the whole list of taints, so it is conditional, or it could drop someone else's.
    """

    def patch(live: Manifest) -> None:
        if changes := _changes(live, edit(live)):
            kube.patch(kind, name, changes)

    _on_latest(kube, kind, name, patch)


def delete_node_claim(kube: "Kube", name: str) -> None:
    """Karpenter then ends the instance, and removes the Node."""

    def delete(live: Manifest) -> None:
        if not live["metadata"].get("deletionTimestamp"):
            kube.delete(live)

    _on_latest(kube, "NodeClaim", name, delete)


def _on_latest(kube: "Kube", kind: str, name: str, write: Callable[[Manifest], None]) -> None:
    for tries_left in reversed(range(_MOST_TRIES)):
        live = kube.get(kind, name)
        if live is None:
            return
        try:
            write(live)
        except KubernetesError as error:
            lost_a_race = error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
            if not (lost_a_race and tries_left):
                raise
        else:
            return


def _changes(live: Manifest, wanted: Manifest) -> Manifest | None:
    before = annotations_of(live)
    after = annotations_of(wanted)
    annotations = {key: after.get(key) for key in before | after if before.get(key) != after.get(key)}
    changes: Manifest = {"metadata": {"resourceVersion": live["metadata"]["resourceVersion"]}}
    if annotations:
        changes["metadata"]["annotations"] = annotations
    if _taints(live) != _taints(wanted):
        changes["spec"] = {"taints": _taints(wanted) or None}
    return changes if annotations or "spec" in changes else None


def _taints(manifest: Manifest) -> list[Manifest]:
    return manifest.get("spec", {}).get("taints") or []


def _with_our_taints(node: Manifest, ours: list[Manifest]) -> Manifest:
    """One at most, because kube-scheduler counts them."""
    others = [taint for taint in _taints(node) if not taint["key"].startswith((APPLY_PREFIX, KEEP_CLEAR))]
    return node | {"spec": node.get("spec", {}) | {"taints": others + ours}}


def _with_annotations(manifest: Manifest, annotations: dict[str, str]) -> Manifest:
    return manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}}
