"""The week before the sandbox started, swept by the real handler, so that `history` has something to show."""

from datetime import timedelta
from typing import NamedTuple

from zonal_ri.accounting.platforms import LINUX
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.accounting.users import Work
from zonal_ri.handlers import sweep
from zonal_ri.handlers.runtime import Runtime
from zonal_ri.ledger.client import Ledger
from zonal_ri.sandbox.account import CLUSTER, OWNER_TAG, in_auto_scaling_group, in_node_group
from zonal_ri.sandbox.catalog import ON_DEMAND
from zonal_ri.sandbox.clock import LateClock
from zonal_ri.sandbox.server import TABLE, Sandbox
from zonal_ri.settings import read_settings

LENGTH = timedelta(days=7)

_G5 = PoolKey("us-east-1a", "g5.xlarge", LINUX, "default")
_P5 = PoolKey("us-east-1b", "p5.48xlarge", LINUX, "default")


class _Job(NamedTuple):
    pool: PoolKey
    tags: dict[str, str]
    work: Work | None = None  # what `sync` says of it


def _steered(pool: PoolKey, original: str, team: str, *, would_be_on: str) -> _Job:
    """One node of a generated NodePool, whose pods would otherwise have had a smaller one."""
    nodepool = f"zonal-ri-{original}-{pool.instance_type.replace('.', '-')}"
    tags = {"karpenter.sh/nodepool": nodepool, "eks:eks-cluster-name": CLUSTER, OWNER_TAG: team}
    return _Job(pool, tags, Work(original, 1, ON_DEMAND[would_be_on]))


_SERVING = _steered(_G5, "gpu", "search", would_be_on="g4dn.xlarge")
_NOTEBOOK = _steered(_P5, "notebooks", "research", would_be_on="g6.xlarge")
_RENDERING = _Job(_G5, in_node_group("rendering", team="media"))
_TRAINING = _Job(_P5, in_auto_scaling_group("training", team="research"))
_SIMULATION = _Job(_P5, {"parallelcluster:cluster-name": "folding", OWNER_TAG: "biology"})

# Each sweep, by how many hours ago it ran, and the jobs that it found beside the account's usual instances.
_SWEEPS = {
    168: [_SERVING, _RENDERING, _TRAINING],
    146: [_SERVING, _RENDERING, _TRAINING],
    124: [_SERVING, _SIMULATION],
    102: [_SERVING, _SIMULATION],  # none follows for more than a day, so that time is unknown
    66: [_SERVING, _RENDERING, _NOTEBOOK],
    44: [_SERVING, _TRAINING],
    22: [_SERVING],
}
# Sweeps that hold for a day stand in for the week's 10,000, which would take minutes.
_MAX_AGE = timedelta(days=1)


def jobs_at(ago: timedelta) -> tuple[PoolKey, ...]:
    """The pool of each job that was running that long ago."""
    sweeps = [hours for hours in _SWEEPS if timedelta(hours=hours) >= ago]
    return tuple(job.pool for job in _SWEEPS[min(sweeps)]) if sweeps else ()


def replay(aws: Sandbox, clock: LateClock) -> None:
    """`clock` is the sandbox's, and must be `LENGTH` behind."""
    settings = read_settings(
        {
            "ZONAL_RI_TABLE": TABLE,
            "ZONAL_RI_MAX_AGE_SECONDS": str(_MAX_AGE.total_seconds()),
            "ZONAL_RI_OWNER_TAG": OWNER_TAG,
        }
    )
    runtime = Runtime.of(settings, aws.client, clock, quiet=True)
    ledger = Ledger(TABLE, client=aws.client("dynamodb"), clock=clock)
    for hours_ago, jobs in _SWEEPS.items():
        clock.behind = timedelta(hours=hours_ago)
        running = [aws.ec2.launch(job.pool.instance_type, job.pool.zone, tags=job.tags) for job in jobs]
        work = {(job.pool.id, job.tags["karpenter.sh/nodepool"]): job.work for job in jobs if job.work}
        ledger.publish_costs_elsewhere(CLUSTER, work)
        sweep.handle({}, runtime)
        for instance_id in running:
            aws.ec2.terminate(instance_id)
