"""The disruption budget that keeps Karpenter from consolidating RI nodes away.

Karpenter deletes any node whose pods fit elsewhere, whatever the node costs. Left to itself it empties the
RI nodes onto a large On-Demand one. With this budget it still removes an empty RI node, and still drifts.
"""

from zonal_ri.karpenter.generated import Manifest, following, from_existing, was_generated
from zonal_ri.karpenter.objects import Objects
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.kube.shared_budgets import ORIGINAL

NO_CONSOLIDATION = {"nodes": "0", "reasons": ["Underutilized"]}
# On a generated NodePool whose original has that very budget. It is then the user's, and is never lifted.
USERS_BUDGET = "zonal-ri/budget-is-the-originals"

_DEFAULT_BUDGETS = [{"nodes": "10%"}]  # setting any budget replaces Karpenter's default
_MOST_BUDGETS = 50  # the CRD's limit


def protected(nodepool: Manifest) -> Manifest:
    budgets = _budgets(nodepool)
    if NO_CONSOLIDATION in budgets or len(budgets) >= _MOST_BUDGETS:
        return nodepool
    return _with_budgets(nodepool, [*budgets, NO_CONSOLIDATION])


def unprotected(nodepool: Manifest) -> Manifest:
    if USERS_BUDGET in nodepool["metadata"]["annotations"]:
        return nodepool
    return _with_budgets(nodepool, [budget for budget in _budgets(nodepool) if budget != NO_CONSOLIDATION])


def is_protected(nodepool: Manifest) -> bool:
    return NO_CONSOLIDATION in _budgets(nodepool)


def noting_users_budget(nodepool: Manifest, source: NodePool) -> Manifest:
    """`source` is the NodePool whose budgets it was given."""
    if not _user_forbids_consolidation(source):
        return nodepool
    metadata = nodepool["metadata"]
    annotations = metadata["annotations"] | {USERS_BUDGET: "true"}
    return nodepool | {"metadata": metadata | {"annotations": annotations}}


def up_to_date(existing: NodePool, objects: Objects) -> Manifest:
    """A held or retired NodePool follows its original, so that a change freeze holds for its nodes too."""
    name = existing.metadata.annotations.get(ORIGINAL)
    original = next((each for each in objects.originals if each.name == name), None)
    if original is None or not _can_be_followed(original, objects):
        return noting_users_budget(from_existing(existing), existing)
    return noting_users_budget(following(existing, original), original)


def _can_be_followed(original: NodePool, objects: Objects) -> bool:
    return original.api_version == "karpenter.sh/v1" and not any(
        (each.kind, each.name) == ("NodePool", original.name) for each in objects.unreadable
    )


def _user_forbids_consolidation(nodepool: NodePool) -> bool:
    if was_generated(nodepool):
        return USERS_BUDGET in nodepool.metadata.annotations
    budgets = nodepool.spec.disruption.budgets
    return any(budget.model_dump(exclude_none=True) == NO_CONSOLIDATION for budget in budgets)


def _budgets(nodepool: Manifest) -> list[Manifest]:
    budgets: list[Manifest] = nodepool["spec"].get("disruption", {}).get("budgets") or _DEFAULT_BUDGETS
    return budgets


def _with_budgets(nodepool: Manifest, budgets: list[Manifest]) -> Manifest:
    spec = nodepool["spec"]
    # The CRD demands consolidateAfter as soon as there is a disruption block.
    disruption = {"consolidateAfter": "0s"} | spec.get("disruption", {})
    return nodepool | {"spec": spec | {"disruption": disruption | {"budgets": budgets or _DEFAULT_BUDGETS}}}
