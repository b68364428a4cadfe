"""The Kubernetes rights that sync and the watchdog need for sync's flags, and whether they have them.

A test holds these lists equal to the kustomization's roles, and another holds those equal to the chart's.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from zonal_ri.doctor.cluster_view import ClusterView
from zonal_ri.doctor.findings import Findings, failed, ok, some
from zonal_ri.doctor.install import Install, ServiceAccount
from zonal_ri.doctor.sync import WATCHDOG
from zonal_ri.inventory.parallel import in_parallel
from zonal_ri.kube.lease import MOVES, NAMESPACE, SYNC
from zonal_ri.kube.objects import MODELS
from zonal_ri.kube.rights import Right

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube

_ONLY_WITH_BUFFERS = ("CapacityBuffer", "PodTemplate")
_ALL_NAMED = 30


def _rights(kind: str, *verbs: str) -> set[Right]:
    return {Right(verb, kind) for verb in verbs}


def _on_lease(name: str, *verbs: str) -> set[Right]:
    return {Right(verb, "Lease", name=name, namespace=NAMESPACE) for verb in verbs}


def of_sync(install: Install) -> set[Right]:
    needed = {right for kind in MODELS for right in _rights(kind, "list", "watch")}
    if install.dry_run:
        return needed
    needed |= _rights("NodePool", "create", "update", "delete")
    needed |= _rights("NodeClaim", "get", "delete")
    needed |= _on_lease(SYNC, "get", "create", "update")
    if install.overlays:
        needed |= _rights("NodeOverlay", "create", "update", "delete")
    if install.refills:
        needed |= _rights("NodeClaim", "patch")
        needed |= _rights("Node", "get", "patch")
        needed |= _rights("Event", "create")
        needed |= _on_lease(MOVES, "get", "create", "update")
    if install.consolidates:
        needed |= _rights("NodeClaim", "create")
        needed |= {Right("get", "Pod"), Right("create", "Pod", subresource="eviction")}
    return needed


def of_watchdog(install: Install) -> set[Right]:
    needed = _rights("NodePool", "list", "patch") | _rights("NodeClaim", "list") | _on_lease(SYNC, "get")
    if install.refills:
        needed |= _rights("NodeClaim", "get", "patch")
    if install.consolidates:
        needed |= _rights("Node", "get", "list", "patch") | _on_lease(MOVES, "get")
    return needed


def rbac(cluster: ClusterView) -> Findings:
    install = cluster.installed()
    accounts = [(install.sync.service_account, of_sync(install))]
    accounts += [(each.service_account, of_watchdog(install)) for each in cluster.deployments(*WATCHDOG)[:1]]
    for account, needed in accounts:
        missing = cluster.reading(f"the rights of {account}", partial(_missing, account, needed))()
        if missing:
            yield failed(
                f"Service account {account} may not {_in_words(missing)}",
                "Upgrade the chart with refill.enabled and consolidate.enabled in place of such flags in "
                "extraArgs, or apply the kustomization with the components for them",
            )
        else:
            yield ok(f"Service account {account} has every right that it needs")


def _missing(account: ServiceAccount, needed: set[Right], kube: "Kube") -> list[Right]:
    if not kube.serves("CapacityBuffer"):
        needed = {right for right in needed if right.kind not in _ONLY_WITH_BUFFERS}
    answers = in_parallel(lambda right: (right, kube.allows(*account, right)), needed)
    return sorted(right for right, allowed in answers if not allowed)


def _in_words(rights: Iterable[Right]) -> str:
    verbs = defaultdict(list)
    for right in rights:
        verbs[right.subject].append(right.verb)
    return some((f"{', '.join(verbs[subject])} {subject}" for subject in sorted(verbs)), "; ", _ALL_NAMED)
