"""How a NodeClaim is made to drift, and how that is undone.

Karpenter replaces a NodeClaim whose hash differs from its NodePool's. It launches first, waits, and then
drains, within the budget. Putting the hash back calls that off, until Karpenter has begun.
"""

from typing import TYPE_CHECKING

from zonal_ri.kube.labels import HASH
from zonal_ri.kube.ours import REFILL
from zonal_ri.kube.schema import Manifest

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube


_FALSE_HASH = "zonal-ri-refill"


def mark(kube: "Kube", claim: Manifest) -> None:
    """Refused if the NodeClaim has changed since it was read."""
    metadata = claim["metadata"]
    annotations = {HASH: _FALSE_HASH, REFILL: metadata["annotations"][HASH]}
    changes = {"resourceVersion": metadata["resourceVersion"], "annotations": annotations}
    kube.patch("NodeClaim", metadata["name"], {"metadata": changes})


def restore_hash(kube: "Kube", claim: Manifest) -> None:
    """Karpenter finishes a replacement that it has begun. If that fails, it will now not try another."""
    if changes := _true_hash(claim):
        kube.patch("NodeClaim", claim["metadata"]["name"], {"metadata": {"annotations": changes}})


def unmark(kube: "Kube", name: str) -> None:
    """Safe to repeat."""
    claim = kube.get("NodeClaim", name)
    if claim and REFILL in (claim["metadata"].get("annotations") or {}):
        kube.patch("NodeClaim", name, {"metadata": {"annotations": {REFILL: None, **_true_hash(claim)}}})


def _true_hash(claim: Manifest) -> dict[str, str]:
    """Nothing if the hash is no longer ours: an upgrade of Karpenter can replace it."""
    annotations = claim["metadata"].get("annotations") or {}
    if REFILL in annotations and annotations.get(HASH) == _FALSE_HASH:
        return {HASH: annotations[REFILL]}
    return {}
