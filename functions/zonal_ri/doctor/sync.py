"""Whether sync runs, leads and sets the caps, and whether the watchdog would notice if it stopped."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

from zonal_ri.doctor.aws_view import AwsView
from zonal_ri.doctor.cluster_view import INSTALL_IT, ClusterView
from zonal_ri.doctor.findings import Findings, failed, ok, some, span, unknown, warning
from zonal_ri.doctor.readings import Deadline
from zonal_ri.karpenter.heartbeat import Heartbeat, last_heartbeat
from zonal_ri.kube.lease import DURATION_SECONDS, NAMESPACE, SYNC, Lease

if TYPE_CHECKING:
    from zonal_ri.kube.client import Kube

WATCHDOG = ("zonal-ri-watchdog", "watchdog")  # its label, and its container
_LEASE = f"Lease {NAMESPACE}/{SYNC}"
_WATCH_SECONDS = 5  # a heartbeat comes every 2 to 4 seconds
_LOOK_SECONDS = 0.25
_LAST_LOOK_SECONDS = 0.75  # before the deadline, so that what was seen can still be told


def deployment(view: AwsView, cluster: ClusterView) -> Findings:
    cluster.kube()
    install = cluster.install()
    if install is None:
        yield warning(
            "No Deployment is named zonal-ri, or has that as its app.kubernetes.io/name", INSTALL_IT
        )
        return
    sync = install.sync
    if sync.ready and sync.ready >= sync.wanted:
        yield ok(sync.readiness)
    else:
        yield (warning if sync.ready else failed)(sync.readiness, sync.how_to_start)
    flags = [flag for flag in ("--refill", "--consolidate", "--overlays", "--dry-run") if flag in sync.words]
    yield ok(f"It runs with {' '.join(flags) or 'no flag that moves pods'}")
    if install.table:
        yield ok(f"It reads the table {install.table} in {install.region or 'the Region of its pod'}")
    else:
        saw = "Its table is in none of its flags or variables, nor in a ConfigMap that doctor could read"
        yield unknown(saw, f"Check ZONAL_RI_TABLE in Deployment {sync}")
    if install.others:
        yield warning(
            f"sync is also installed as {some(map(str, install.others))}, and either may lead",
            "Uninstall all but one",
        )
    if install.table and view.given_table:
        own_region = view.reading("the Region", lambda: view.region).if_known(patience=1)
        same_region = None in (install.region, own_region) or install.region == own_region
        same_name = (
            install.table.rpartition("/")[2] == view.given_table.rpartition("/")[2]
        )  # either may be an ARN
        if not (same_name and same_region):
            yield failed(
                f"But doctor checked the table {view.given_table} in {own_region}",
                "Give the chart and doctor the same table and Region",
            )


@dataclass(frozen=True, kw_only=True)
class _Watch:
    """What became of the Lease while it was watched."""

    holder: str | None
    seconds: float
    renewed_at: datetime | None
    was_renewed: bool
    heartbeat: Heartbeat | None  # a new one


def leader(cluster: ClusterView) -> Findings:
    cluster.kube()
    watch = cluster.reading(_LEASE, partial(_watch, cluster.deadline))()
    install = cluster.install.if_known()
    see_the_log = f"See {install.sync.logs}" if install else "See sync's log"
    age = datetime.now(UTC) - watch.renewed_at if watch.renewed_at else None
    watched = f"in {watch.seconds:.0f} s of watching"

    if watch.heartbeat:
        yield ok(f"{watch.holder} holds {_LEASE}, and has just finished a pass")
        if not_set := sorted(watch.heartbeat.not_set):
            yield failed(f"That pass could not write {some(not_set, most=3)}", see_the_log)
    elif install and install.dry_run:
        yield ok("sync runs with --dry-run, which takes no Lease")
    elif watch.holder is None:
        saw = f"Nobody holds {_LEASE}, so no cap is being kept current"
        yield failed(saw, see_the_log) if install else warning(saw, INSTALL_IT)
    elif not watch.was_renewed and age and age > timedelta(seconds=DURATION_SECONDS):
        saw = f"{watch.holder} last renewed {_LEASE} {span(age)} ago, and nobody has taken over"
        yield failed(saw, see_the_log)
    elif watch.seconds < _WATCH_SECONDS:
        yield unknown(f"{watch.holder} holds {_LEASE}, but gave no heartbeat {watched}", "Pass --timeout 20s")
    else:
        renewal = "renews" if watch.was_renewed else "has stopped renewing"
        yield warning(
            f"{watch.holder} {renewal} {_LEASE}, and finished no pass {watched}. It may be stuck or failing",
            see_the_log,
        )


def _watch(deadline: Deadline, kube: "Kube") -> _Watch:
    """The Lease does not date a heartbeat, so the only way to know that one is fresh is to see it arrive."""
    lease = Lease(kube, SYNC)
    lease.look()
    began = time.monotonic()
    first_beat, first_renewal = last_heartbeat(lease), lease.renewed_at

    def has_beaten() -> bool:
        return last_heartbeat(lease).id not in ("", first_beat.id)

    while lease.holder and not has_beaten():
        if time.monotonic() - began >= _WATCH_SECONDS or deadline.left < _LAST_LOOK_SECONDS:
            break
        time.sleep(_LOOK_SECONDS)
        lease.look()
    return _Watch(
        holder=lease.holder,
        seconds=time.monotonic() - began,
        renewed_at=lease.renewed_at,
        was_renewed=lease.renewed_at != first_renewal,
        heartbeat=last_heartbeat(lease) if lease.holder and has_beaten() else None,
    )


def watchdog(cluster: ClusterView) -> Findings:
    install = cluster.installed()
    found = cluster.deployments(*WATCHDOG)
    at_stake = "so the caps would stay open if sync stopped"
    if install.dry_run:
        if found and found[0].wanted:
            saw = f"Deployment {found[0]} closes every cap, since a dry run gives no heartbeat"
            yield warning(saw, "Remove the watchdog, or sync's --dry-run")
        else:
            yield ok("There is none, and a dry run needs none")
    elif not found:
        yield warning(f"There is no watchdog, {at_stake}", "Set watchdog.enabled=true in the chart")
    elif not found[0].ready:
        yield failed(f"{found[0].readiness}, {at_stake}", found[0].how_to_start)
    else:
        yield ok(found[0].readiness)
