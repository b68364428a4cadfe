"""`consolidate --apply` on the cluster in memory, and ways to interrupt it."""

from datetime import timedelta

from harness.standin.scenes import cluster_with, general
from harness.world import A
from zonal_ri import Ledger
from zonal_ri.accounting.commitments import NOT_GIVEN
from zonal_ri.consolidation import Settings
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.karpenter.moves.record import Record
from zonal_ri.karpenter.moves.steering.session import Session
from zonal_ri.karpenter.moves.turn import Turn
from zonal_ri.karpenter.moves.view import Viewer
from zonal_ri.kube.labels import DO_NOT_DISRUPT, INSTANCE_TYPE
from zonal_ri.kube.lease import MOVES, Lease
from zonal_ri.kube.state import ClusterState

PROTECTED = {"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}}
WRITES = ("create", "update", "patch", "delete", "evict")
RIS = {
    "ReservedInstances": [
        {
            "ReservedInstancesId": "ri-1",
            "InstanceType": "m5.xlarge",
            "InstanceCount": 1,
            "ProductDescription": "Linux/UNIX",
            "InstanceTenancy": "default",
            "State": "active",
            "Start": "2020-01-01T00:00:00Z",
            "End": "2120-01-01T00:00:00Z",
            "Scope": "Availability Zone",
            "AvailabilityZone": A,
        }
    ],
    "Reservations": [],
}


class Killed(BaseException):
    pass


class Watched:
    """The cluster's API, with a call to `before(verb, *arguments)` ahead of each write."""

    def __init__(self, api, before):
        self._api = api
        self._before = before

    def __getattr__(self, verb):
        def call(*arguments):
            if verb in WRITES:
                self._before(verb, *arguments)
            return getattr(self._api, verb)(*arguments)

        return call


class CloudsLedger(Ledger):
    def __init__(self, snapshot):
        self.snapshot = snapshot

    def unavailable(self):
        return frozenset()


def apply(
    cluster,
    *,
    before=lambda *_: None,
    approve=lambda plan: True,
    sync=None,
    ledger=None,
    commitments=lambda: NOT_GIVEN,
    settings=None,
    **session,
):
    defaults = {"progress": lambda line: None, "may_write": lambda: True}
    session = Session(
        state=ClusterState(Watched(cluster.api, before)),
        clock=cluster.clock,
        timeout=timedelta(minutes=2),
        **defaults | session,
    )
    pools = CloudsLedger(ledger or cluster.snapshot)
    viewer = Viewer(session.state, cluster.clock, cluster.catalog, pools, Exports(), commitments)
    lease = Lease(cluster.store, MOVES, cluster.stopwatch)
    turn = Turn(
        session,
        Record(cluster.store, lease, cluster.clock),
        viewer,
        settings or Settings(),
        approve=approve,
        sleep=lambda seconds: cluster.run(10, sync),
        stopwatch=lambda: 0,  # so that a busy machine finds the same plan
    )
    try:
        return turn.run()[1]
    finally:
        lease.contend()
        lease.release()


def once_at(wanted, action):
    done = []

    def before(verb, *arguments):
        if verb == wanted and not done:
            done.append(verb)
            action(*arguments)

    return before


def disruption(nodes="100%"):
    return {"consolidateAfter": "0s", "budgets": [{"nodes": nodes}]}


def idle_slot(nodes="100%", *, grace=None, pool=None):
    """Two paid nodes with a pod each, and a free slot that would hold both."""
    pool = pool or general(disruption=disruption(nodes))
    if grace:
        pool["spec"]["template"]["spec"]["terminationGracePeriod"] = grace
    cluster = cluster_with(pool, tick=10, startup_seconds=10)
    cluster.karpenter.leave_underutilized_nodes()
    for name in ("a", "b"):
        cluster.deploy(name, 1, "1500m", "1Gi")
        cluster.run(60)
    cluster.reserve("m5.xlarge", A, 1)
    assert (fleet(cluster), cluster.bill()) == (["c6a.large"] * 2, 0.153)
    return cluster


def fleet(cluster):
    return sorted(node.labels[INSTANCE_TYPE] for node in cluster.nodes())


def pod_of(cluster, app):
    return next(pod for pod in cluster.pods() if pod.labels["app"] == app)


def evicted(cluster):
    return sorted(eviction.replica for eviction in cluster.evictions)
