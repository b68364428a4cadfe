"""How a NodeClaim is made to drift, and how that is undone.

Karpenter replaces a NodeClaim whose hash differs from its NodePool's. It launches first, waits, and then
drains, within the budget. Putting the hash back calls that off, until Karpenter has begun.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from zonal_ri.kube.labels import HASH, HASH_VERSION, INSTANCE_TYPE, NODEPOOL
from zonal_ri.kube.ours import APPLY_PREFIX, REFILL

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube

Manifest = dict[str, Any]

_FALSE_HASH = "zonal-ri-refill"


@dataclass(frozen=True, kw_only=True)
class ClaimState:
    """What a refill needs to know of a NodeClaim."""

    name: str
    uid: str
    nodepool: str | None
    node: str | None
    instance_type: str | None  # None until it has launched
    created_at: datetime | None
    last_pod_event: datetime | None
    hash: tuple[str | None, str | None]  # with its version
    marked: bool
    used_by_apply: bool
    launched: bool
    drifted: bool
    leaving: bool  # Karpenter has begun to replace it, or it is being deleted
    deleting: bool
    has_grace_period: bool  # after which Karpenter evicts even a protected pod

    @classmethod
    def of(cls, claim: Manifest) -> Self:
        metadata = claim["metadata"]
        annotations = metadata.get("annotations") or {}
        status = claim.get("status") or {}
        true_conditions = {each["type"] for each in status.get("conditions", ()) if each["status"] == "True"}
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            nodepool=(metadata.get("labels") or {}).get(NODEPOOL),
            instance_type=(metadata.get("labels") or {}).get(INSTANCE_TYPE),
            node=status.get("nodeName"),
            created_at=_time(metadata.get("creationTimestamp")),
            last_pod_event=_time(status.get("lastPodEventTime")),
            hash=(annotations.get(HASH), annotations.get(HASH_VERSION)),
            marked=REFILL in annotations,
            used_by_apply=any(key.startswith(APPLY_PREFIX) for key in annotations),
            launched="Launched" in true_conditions,
            drifted="Drifted" in true_conditions,
            leaving="DisruptionReason" in true_conditions or "deletionTimestamp" in metadata,
            deleting="deletionTimestamp" in metadata,
            has_grace_period="terminationGracePeriod" in claim["spec"],
        )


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
    if claim and ClaimState.of(claim).marked:
        kube.patch("NodeClaim", name, {"metadata": {"annotations": {REFILL: None, **_true_hash(claim)}}})


def _true_hash(claim: Manifest) -> dict[str, str]:
    """Nothing if the hash is no longer ours: an upgrade of Karpenter can replace it."""
    annotations = claim["metadata"].get("annotations") or {}
    if REFILL in annotations and annotations.get(HASH) == _FALSE_HASH:
        return {HASH: annotations[REFILL]}
    return {}


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
