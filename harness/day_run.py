"""One seed's day under one policy, in the in-memory cluster."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from datetime import timedelta

from harness.clusters import container
from harness.day_judge import fillable_slots
from harness.day_load import DAY, HOUR, load_of
from harness.objects import ON_DEMAND, daemonset, need, overlay, types
from harness.standin.scenes import cluster_with, general, gpu
from zonal_ri.karpenter.refill import Mode, Refiller, RefillSettings
from zonal_ri.karpenter.survey import NO_REQUESTS
from zonal_ri.karpenter.sync import Syncer
from zonal_ri.kube.labels import ZONE
from zonal_ri.kube.state import ClusterState

WITHOUT, OVERLAY, SYNC, REFILL = POLICIES = ("no zonal-ri", "a zero-price overlay", "sync", "sync --refill")

_DISRUPTION = {"consolidateAfter": "1m", "budgets": [{"nodes": "10%"}]}
_STARTUP_SECONDS = 60
# Seconds between steps: while something is happening, for a while after that, and when all is quiet.
_BUSY_STEP = 10
_RECENT_STEP = 30
_QUIET_STEP = 150
_RECENT = 180  # longer than refill's settling time
_CONSOLIDATABLE_WITHIN = 100  # of the last change, after which Karpenter has nothing more to decide


@dataclass
class Result:
    hourly_bills: list[float] = field(default_factory=lambda: [0.0] * 24)
    idle: float = 0  # slot-hours
    fillable: float = 0  # those of them that movable paid work could have filled
    fillable_with_jobs: float = 0  # the same, if a Job may be restarted
    pending: float = 0  # pod-hours
    evictions: list = field(default_factory=list)

    @property
    def bill(self):
        return sum(self.hourly_bills)

    @property
    def moved_by_us(self):
        """Nothing but a refill makes a node drift in these days."""
        return [each for each in self.evictions if each.reason == "Drifted"]

    @property
    def moved_twice(self):
        """Our moves of a replica that we had moved less than an hour before."""
        times = defaultdict(list)
        repeats = []
        for each in self.moved_by_us:
            if any(each.time - earlier < timedelta(hours=1) for earlier in times[each.replica]):
                repeats.append(each)
            times[each.replica].append(each.time)
        return repeats


class Day:
    def __init__(self, seed, policy):
        agent = daemonset(containers=[container("100m", "128Mi")], tolerations=[{"operator": "Exists"}])
        nodepools = [general(disruption=_DISRUPTION), gpu(disruption=_DISRUPTION)]
        self.cluster = cluster_with(*nodepools, agent, startup_seconds=_STARTUP_SECONDS)
        self.result = Result(evictions=self.cluster.evictions)
        self._policy = policy
        load = load_of(seed)
        self._actions = deque(load.actions)
        self._expiries = [each.ends_at for each in load.purchases if each.ends_at]
        for each in load.purchases:
            end = timedelta(seconds=each.ends_at) if each.ends_at else None
            self.cluster.reserve(each.instance_type, each.zone, each.slots, end)
        # They get the store itself, because copying every pod at every step would take most of the time.
        store = self.cluster.store
        clock = self.cluster.clock
        self._syncer = Syncer(ClusterState(store), clock, timedelta(minutes=1), dry_run=False)
        self._refiller = Refiller(
            ClusterState(store),
            clock,
            RefillSettings(mode=Mode.ON if policy == REFILL else Mode.OFF),
            stopwatch=self.cluster.stopwatch,
        )
        self._measured_in = None
        self._changed_at = 0

    def run(self, until=DAY):
        cluster = self.cluster
        while (now := int(cluster.stopwatch())) < until:
            while self._actions and self._actions[0].at <= now:
                action = self._actions.popleft()
                getattr(cluster, action.method)(*action.arguments, **action.options)
            self._control(now)
            if not cluster.settled or now - self._changed_at <= _CONSOLIDATABLE_WITHIN:
                cluster.step()
            self._measure(now)
            seconds = min(self._next_step(now), until) - now
            self._accrue(now, seconds / HOUR)
            cluster.clock.advance(seconds)
        return self.result

    def _control(self, now):
        cluster = self.cluster
        if self._policy == OVERLAY:
            self._keep_overlays()
        if self._policy not in (SYNC, REFILL):
            return
        requests = self._refiller.requests
        report = self._syncer.sync(
            cluster.name, cluster.catalog, cluster.snapshot, overlays=False, requests=requests
        )
        if report.errors:
            raise RuntimeError(report.errors[0])
        # When all is quiet and refill knows of no move, waiting or not, planning again would find none.
        quiet = cluster.settled and now - self._changed_at > _RECENT + _RECENT_STEP
        has_a_move = self._policy == REFILL and self._refiller.outlook.possible
        if not quiet or has_a_move or requests != NO_REQUESTS:
            self._refiller.step(cluster.catalog, cluster.snapshot())

    def _keep_overlays(self):
        """What users do today: price an RI's type at 0 in its zone, for as long as they have the RI."""
        store = self.cluster.store
        pools = {f"{each}-{zone}": (each, zone) for each, zone in self.cluster.cloud.reserved()}
        for name, (instance_type, zone) in pools.items():
            if not store.get("NodeOverlay", name):
                store.create(
                    overlay(name, types(instance_type), need(ZONE, "In", zone), ON_DEMAND, price="0")
                )
        for existing in store.list("NodeOverlay"):
            if existing["metadata"]["name"] not in pools:
                store.delete(existing)

    def _measure(self, now):
        cluster = self.cluster
        state = (cluster.state(), cluster.cloud.reserved())
        if state != self._measured_in:
            self._measured_in = state
            self._changed_at = now
            self._bill = cluster.bill()
            self._idle = cluster.cloud.idle().total()
            self._pending = len(cluster.pending())
            self._fillable = fillable_slots(cluster, move_jobs=False)
            has_jobs = cluster.workloads.next_completion is not None
            self._fillable_with_jobs = fillable_slots(cluster, move_jobs=True) if has_jobs else self._fillable

    def _accrue(self, now, hours):
        result = self.result
        result.hourly_bills[now // HOUR] += self._bill * hours
        result.idle += self._idle * hours
        result.pending += self._pending * hours
        result.fillable += self._fillable * hours
        result.fillable_with_jobs += self._fillable_with_jobs * hours

    def _next_step(self, now):
        """Quiet time is skipped, but never past an action, an RI's end, a Job's end or the hour."""
        cluster = self.cluster
        if not cluster.settled or self._refiller.requests != NO_REQUESTS:
            step = _BUSY_STEP
        elif now - self._changed_at < _RECENT:
            step = _RECENT_STEP
        else:
            step = _QUIET_STEP
        times = [now + step, (now // HOUR + 1) * HOUR, *self._expiries]
        if self._actions:
            times.append(self._actions[0].at)
        if completion := cluster.workloads.next_completion:
            times.append(now + int((completion - cluster.clock()).total_seconds()))
        return min(time for time in times if time > now)
