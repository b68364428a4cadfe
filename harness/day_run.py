"""One load under one policy, in the cluster in memory."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from datetime import timedelta

from harness.clusters import container
from harness.day_judge import fillable_slots
from harness.day_load import HOUR
from harness.objects import ON_DEMAND, daemonset, need, original
from harness.policies import EVERY_POLICY
from harness.standin.scenes import CATEGORY, cluster_with, general

_DISRUPTION = {"consolidateAfter": "1m", "budgets": [{"nodes": "10%"}]}
_STARTUP_SECONDS = 60
_DEVICE_SECONDS = 20
_LEDGER_LAG = timedelta(seconds=20)
_LEAD = 120  # seconds before the load begins, in which a policy sets itself up
# Seconds between steps: during a drain, while anything else is happening, for a while after, and at rest.
_DRAIN_STEP = 2
_BUSY_STEP = 10
_RECENT_STEP = 30
_QUIET_STEP = 150
_RECENT = 180  # longer than refill's settling time
_CONSOLIDATABLE_WITHIN = 100  # of the last change, after which Karpenter has nothing more to decide


@dataclass
class Result:
    hourly_bills: Counter[int] = field(default_factory=Counter)
    idle: float = 0  # slot-hours
    fillable: float = 0  # those of them that movable paid work could have filled
    fillable_with_jobs: float = 0  # the same, if a Job may be restarted
    pending: float = 0  # pod-hours
    evictions: list = field(default_factory=list)

    @property
    def bill(self):
        return self.hourly_bills.total()

    @property
    def moved_by_us(self):
        """Nothing but our moves makes a node drift here, and Karpenter names a reason for its own."""
        return [each for each in self.evictions if each.reason in ("Drifted", None)]

    @property
    def moved_twice(self):
        """Our moves of a replica that we had moved less than an hour before."""
        return _repeats(self.moved_by_us)

    @property
    def evicted_twice(self):
        """The same, whoever made either eviction."""
        return _repeats(self.evictions)


def _repeats(evictions):
    times = defaultdict(list)
    repeats = []
    for each in evictions:
        if any(each.time - earlier < timedelta(hours=1) for earlier in times[each.replica]):
            repeats.append(each)
        times[each.replica].append(each.time)
    return repeats


def nodepools():
    accelerated = original("gpu", ON_DEMAND, need(CATEGORY, "In", "g", "p"), disruption=_DISRUPTION)
    return [general(disruption=_DISRUPTION), accelerated]


class Day:
    def __init__(self, load, policy, catalog=None, *, judges_slots=False):
        """`judges_slots` also measures the idle slots that paid work could fill, which is slow."""
        agent = daemonset(containers=[container("100m", "128Mi")], tolerations=[{"operator": "Exists"}])
        self.cluster = cluster_with(*nodepools(), agent, catalog=catalog, startup_seconds=_STARTUP_SECONDS)
        self.cluster.kubelets.device_seconds = _DEVICE_SECONDS
        self.cluster.cloud.lag = _LEDGER_LAG
        self.result = Result(evictions=self.cluster.evictions)
        self._seconds = load.seconds
        self._actions = deque(load.actions)
        self._expiries = [each.ends_at for each in load.purchases if each.ends_at]
        for each in load.purchases:
            end = timedelta(seconds=_LEAD + each.ends_at) if each.ends_at else None
            self.cluster.reserve(each.instance_type, each.zone, each.slots, end)
        self.policy = EVERY_POLICY[policy](self.cluster, nodepools())
        self._judges_slots = judges_slots
        self._fillable = self._fillable_with_jobs = 0
        self._measured_in = None
        self._changed_at = -_LEAD

    def run(self, until=None):
        cluster = self.cluster
        until = until or self._seconds
        while (now := int(cluster.stopwatch()) - _LEAD) < until:
            while self._actions and self._actions[0].at <= now:
                action = self._actions.popleft()
                getattr(cluster, action.method)(*action.arguments, **action.options)
            self.policy.step(quiet=cluster.settled and now - self._changed_at > _RECENT + _RECENT_STEP)
            if not cluster.settled or now - self._changed_at <= _CONSOLIDATABLE_WITHIN:
                cluster.step()
            self._measure(now)
            seconds = min(self._next_step(now), until) - now
            if now >= 0:
                self._accrue(now, seconds / HOUR)
            cluster.clock.advance(seconds)
        return self.result

    def _measure(self, now):
        cluster = self.cluster
        state = (cluster.state(), cluster.cloud.reserved())
        if state != self._measured_in:
            self._measured_in = state
            self._changed_at = now
            self._bill = cluster.bill()
            self._idle = cluster.cloud.idle().total()
            self._pending = len(cluster.pending())
            if self._judges_slots:
                self._fillable = fillable_slots(cluster, move_jobs=False)
                self._fillable_with_jobs = fillable_slots(cluster, move_jobs=True)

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
        if self.policy.is_draining:
            step = _DRAIN_STEP
        elif not cluster.settled or self.policy.is_busy:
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
