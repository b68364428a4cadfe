"""One run of a script."""

from collections import deque
from datetime import timedelta

from harness.standin.cloud import Instance
from harness.standin.memory import START, MemoryCluster
from harness.standin.scenes import cluster_with
from tests.histories.referee import Referee
from tests.histories.script import FIRST_ACT, INTERVAL
from zonal_ri.karpenter.heartbeat import beat
from zonal_ri.karpenter.moves.loop import MoveLoop
from zonal_ri.karpenter.moves.settings import Mode, MoveSettings
from zonal_ri.karpenter.sync import Syncer
from zonal_ri.kube.labels import DO_NOT_DISRUPT
from zonal_ri.kube.lease import SYNC, Lease
from zonal_ri.kube.state import ClusterState
from zonal_ri.service.watchdog import Watchdog

TICK = 5
PATIENCE = 90  # the watchdog's default, in seconds
_QUIET = timedelta(minutes=6)  # longer than refill waits between plans
_LONGEST_SETTLING = timedelta(hours=1)


class SyncProcess:
    """`karpenter sync`, in one thread."""

    def __init__(self, cluster, refill):
        self._cluster = cluster
        state = ClusterState(cluster.store)
        settings = MoveSettings(mode=Mode.ON if refill else Mode.OFF, cluster=cluster.name)
        self.syncer = Syncer(state, cluster.clock, timedelta(minutes=1), dry_run=False)
        self._loop = MoveLoop(state, cluster.clock, settings, stopwatch=cluster.stopwatch)
        self._lease = Lease(cluster.api, SYNC, cluster.stopwatch)

    def one_pass(self, snapshot):
        """Returns whether it leads."""
        cluster = self._cluster
        self._lease.contend()
        if not self._lease.held:
            return False
        requests = self._loop.requests
        report = self.syncer.sync(
            cluster.name, cluster.catalog, lambda: snapshot, overlays=False, requests=requests
        )
        assert not report.errors
        beat(self._lease)
        self._loop.step(cluster.catalog, snapshot)
        return True


class Run:
    def __init__(self, script, *, with_us):
        self._script = script
        self._with_us = with_us
        self.clusters = {}
        for name, nodepools in script.nodepools.items():
            self.clusters[name] = cluster_with(
                *nodepools,
                name=name,
                beside=self.clusters.get("prod"),
                tick=TICK,
                startup_seconds=script.startup_seconds,
            )
        first = self.clusters["prod"]
        self.cloud, self.clock = first.cloud, first.clock
        for ri in script.ris:
            first.reserve(ri.instance_type, ri.zone, ri.slots, ri.ends_after)
        for each in script.workloads:
            annotations = {DO_NOT_DISRUPT: "true"} if each.protected else None
            self.clusters[each.cluster].deploy(
                each.name,
                0,
                each.cpu,
                "2Gi",
                gpus=each.gpus,
                annotations=annotations,
                nodeSelector={"team": each.team},
            )
        self.processes = {}
        self._watchdogs = []
        self._counts = deque(maxlen=script.ledger_lag.seconds // TICK + 1)
        self.referee = Referee(self.clusters, self.cloud, self.clock)
        if with_us:
            for name, cluster in self.clusters.items():
                self.restart(name)
                self._watchdogs.append(Watchdog(cluster.store, PATIENCE, cluster.stopwatch))

    def play(self):
        events = deque(self._script.events)
        last = max(events[-1].at, *(ri.ends_after or FIRST_ACT for ri in self._script.ris))
        while events or self.clock() - START < last:
            if self.clock() - START == FIRST_ACT:
                self._skip_the_interval()
            while events and START + events[0].at <= self.clock():
                event = events.popleft()
                getattr(self, event.action)(*event.arguments)
            self._tick()
        self._settle()
        return self

    def bill_with_the_caps_closed(self):
        """What Karpenter makes of the fleet once no free slot is in its way."""
        self.processes.clear()
        self._settle()
        return self.cloud.bill()

    def pending(self):
        return sum(len(cluster.pending()) for cluster in self.clusters.values())

    def _tick(self):
        MemoryCluster.run_together(list(self.clusters.values()), TICK, self._control)
        if self._with_us:
            self.referee.watch()

    def _settle(self):
        began = changed_at = self.clock()
        state = None
        while self.clock() - changed_at < _QUIET:
            if self.clock() - began >= _LONGEST_SETTLING:
                self.referee.faults.append("the clusters never settle")
                return
            self._tick()
            if state != (state := [each.store.versions["NodeClaim"] for each in self.clusters.values()]):
                changed_at = self.clock()

    def _skip_the_interval(self):
        """Launches finish first, since Karpenter would give up on one that took a day."""
        while any(_is_launching(cluster) for cluster in self.clusters.values()):
            if self.clock() - START > FIRST_ACT + _LONGEST_SETTLING:
                self.referee.faults.append("the launches never stop")
                break
            self._tick()
        self.clock.advance((START + FIRST_ACT + INTERVAL - self.clock()).total_seconds())
        self._counts.clear()

    def _control(self):
        self._counts.append(self.cloud.snapshot())
        for name, process in self.processes.items():
            if process.one_pass(self._counts[0]):
                self.referee.last_pass[name] = self.clock()
        for watchdog in self._watchdogs:
            watchdog.look()

    # What a script can have happen.

    def scale(self, workload, replicas):
        self.clusters[workload.cluster].scale(workload.name, replicas)

    def outsider(self, instance_id, ri):
        instance_type, zone, *_ = self._script.ris[ri]
        self.cloud.instances[instance_id] = Instance(instance_type, zone, "on-demand", {})

    def terminate(self, instance_id):
        self.cloud.terminate(instance_id)

    def sell(self, ri):
        self.cloud.reservations[ri] = self.cloud.reservations[ri]._replace(end=self.clock())

    def edit(self, workload, image):
        changes = {"spec": {"template": {"metadata": {"labels": {"image": image}}}}}
        self.clusters[workload.cluster].api.patch("NodePool", workload.team, changes)

    def freeze(self, workload, frozen):
        api = self.clusters[workload.cluster].api
        usual = api.get("NodePool", workload.team)["spec"]["disruption"]["budgets"][:1]
        budgets = [*usual, {"nodes": "0"}] if frozen else usual
        api.patch("NodePool", workload.team, {"spec": {"disruption": {"budgets": budgets}}})

    def kill(self, cluster):
        self.processes.pop(cluster, None)

    def restart(self, cluster):
        if self._with_us and cluster not in self.processes:
            self.processes[cluster] = SyncProcess(self.clusters[cluster], self._script.refill)


def _is_launching(cluster):
    return any("Initialized" not in str(claim.get("status")) for claim in cluster.store.list("NodeClaim"))
