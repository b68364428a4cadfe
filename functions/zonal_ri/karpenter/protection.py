"""The disruption budget that keeps Karpenter from consolidating RI nodes away.

Karpenter deletes any node whose pods fit elsewhere, whatever the node costs. Left to itself it empties the
RI nodes onto a large On-Demand one. With this budget it still removes an empty RI node, and still drifts.
"""

import json
from typing import TYPE_CHECKING

from zonal_ri.karpenter.generated import Manifest, capped, following, from_existing
from zonal_ri.kube.nodepools import NodePool
from zonal_ri.kube.ours import ORIGINAL, OVERFLOW, POOL, was_generated

if TYPE_CHECKING:  # the watchdog imports this module, and has no use for the cluster's other objects
    from zonal_ri.kube.objects import Objects

NO_CONSOLIDATION = {"nodes": "0", "reasons": ["Underutilized"]}
# On a generated NodePool whose original has that very budget. It is then the user's, and is never lifted.
USERS_BUDGET = "zonal-ri/budget-is-the-originals"
# Lists, as JSON, the budgets that sync has added so that an original's budget holds for all its NodePools.
SHARED_BUDGETS = "zonal-ri/shared-budgets"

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


def hold(nodepool: Manifest, *, last_cap: float, in_use: int) -> Manifest:
    """The NodePool, made to launch nothing and evict nothing. Both figures are in millicores.

    `in_use` is that of its NodeClaims that are not being deleted. A held cap falls with it, and never rises.
    """
    held = capped(nodepool, int(min(last_cap, in_use)))
    is_paid_for = nodepool["metadata"].get("annotations", {}).get(POOL) == OVERFLOW
    return held if is_paid_for else protected(held)


def with_shared_budget(nodepool: Manifest, budget: Manifest) -> Manifest:
    budgets = _budgets(nodepool)
    if len(budgets) >= _MOST_BUDGETS:
        return nodepool
    return _annotated(_with_budgets(nodepool, [*budgets, budget]), SHARED_BUDGETS, json.dumps([budget]))


def without_shared_budgets(nodepool: Manifest) -> Manifest:
    """Ours come last, so an equal budget of the user's stays."""
    annotations = dict(nodepool["metadata"].get("annotations", {}))
    if SHARED_BUDGETS not in annotations:
        return nodepool
    last_first = _budgets(nodepool)[::-1]
    for budget in _json_list(annotations.pop(SHARED_BUDGETS)):
        if budget in last_first:
            last_first.remove(budget)
    metadata = nodepool["metadata"] | {"annotations": annotations}
    return _with_budgets(nodepool | {"metadata": metadata}, last_first[::-1])


def is_protected(nodepool: Manifest) -> bool:
    return NO_CONSOLIDATION in _budgets(nodepool)


def noting_users_budget(nodepool: Manifest, source: NodePool) -> Manifest:
    """`source` is the NodePool whose budgets it was given."""
    return _annotated(nodepool, USERS_BUDGET, "true") if _user_forbids_consolidation(source) else nodepool


def up_to_date(existing: NodePool, objects: "Objects") -> Manifest:
    """A held or retired NodePool follows its original, so that a change freeze holds for its nodes too."""
    name = existing.metadata.annotations.get(ORIGINAL)
    original = next((each for each in objects.originals if each.name == name), None)
    if original is None or not _can_be_followed(original, objects):
        return _as_it_is(existing)
    followed = following(existing, original)
    return noting_users_budget(followed, original) if followed else _as_it_is(existing)


def _as_it_is(existing: NodePool) -> Manifest:
    shared = existing.metadata.annotations.get(SHARED_BUDGETS)
    nodepool = from_existing(existing)
    if shared:
        nodepool = without_shared_budgets(_annotated(nodepool, SHARED_BUDGETS, shared))
    return noting_users_budget(nodepool, existing)


def _annotated(nodepool: Manifest, key: str, text: str) -> Manifest:
    metadata = nodepool["metadata"]
    return nodepool | {"metadata": metadata | {"annotations": metadata["annotations"] | {key: text}}}


def _can_be_followed(original: NodePool, objects: "Objects") -> bool:
    return original.api_version == "karpenter.sh/v1" and not any(
        (each.kind, each.name) == ("NodePool", original.name) for each in objects.unreadable
    )


def _user_forbids_consolidation(nodepool: NodePool) -> bool:
    if was_generated(nodepool):
        return USERS_BUDGET in nodepool.metadata.annotations
    budgets = nodepool.spec.disruption.budgets
    return any(budget.model_dump(exclude_none=True) == NO_CONSOLIDATION for budget in budgets)


def _json_list(text: str) -> list[Manifest]:
    """Empty if someone has edited it into anything else. A budget too many can only slow Karpenter down."""
    try:
        listed = json.loads(text)
    except (ValueError, RecursionError):
        return []
    return listed if isinstance(listed, list) else []


def _budgets(nodepool: Manifest) -> list[Manifest]:
    budgets: list[Manifest] = nodepool["spec"].get("disruption", {}).get("budgets") or _DEFAULT_BUDGETS
    return budgets


def _with_budgets(nodepool: Manifest, budgets: list[Manifest]) -> Manifest:
    spec = nodepool["spec"]
    # The CRD demands consolidateAfter as soon as there is a disruption block.
    disruption = {"consolidateAfter": "0s"} | spec.get("disruption", {})
    return nodepool | {"spec": spec | {"disruption": disruption | {"budgets": budgets or _DEFAULT_BUDGETS}}}
