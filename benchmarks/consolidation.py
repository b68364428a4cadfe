"""Seeded clusters, against the lower bound and a model of Karpenter under the same disruption budget.

Each cluster is compared twice: with every NodePool's budget open, and at Karpenter's default of 10%. No move
of either side exceeds the budget. The bound, evictions, time and memory are those of the open budget.
"""

import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import clusters
from benchmarks.karpenter_model import Model
from harness.market import NOW, catalog
from zonal_ri.consolidation import Cluster, Settings
from zonal_ri.consolidation.planner import make_plan
from zonal_ri.consolidation.search.problem import build_problem
from zonal_ri.launches.model import LaunchModel
from zonal_ri.ledger.supply import require_supply

OPEN = "100%"
DEFAULT = "10%"
LARGE = 2_000
SEEDS = {20: (10, 11, 12), 200: (10, 11, 12), LARGE: (10,)}  # by nodes
SECONDS = {20: 10, 200: 10, LARGE: 30}
SECONDS_AT_DEFAULT = 3  # to keep the run short. Less time can only count against the plan


def run():
    yield [
        "Cluster",
        ">Nodes",
        ">Pods",
        ">Before",
        ">Model, open",
        ">Plan, open",
        ">Model, 10%",
        ">Plan, 10%",
        ">Bound",
        ">Above it",
        ">Evictions a pod",
        ">Seconds",
        ">MB",
    ]
    # A process for each, so that its peak memory is its own.
    with ProcessPoolExecutor(2, max_tasks_per_child=1) as processes:
        rows = []
        for size, seeds in SEEDS.items():
            for profile in clusters.PROFILES:
                rows += [processes.submit(measure, profile, size, seed) for seed in seeds]
        yield from (row.result() for row in rows)


def measure(profile, size, seed):
    # A tenth of a large cluster is far more than the 8 nodes that a move removes, so one plan obeys both
    # budgets. The model is slow there, and is run only at the default.
    large = size == LARGE
    objects, pools = clusters.build(profile, size, seed, DEFAULT if large else OPEN)
    catalog()  # loaded before the timing starts
    began = time.perf_counter()
    cluster = Cluster.parse(objects)
    plan = plan_within_budgets(cluster, pools, SECONDS[size])
    seconds = time.perf_counter() - began
    megabytes = peak_megabytes()

    if large:
        model_open = None
        plan_default = plan
    else:
        model_open = model_cost(cluster, pools)
        objects, pools = clusters.build(profile, size, seed, DEFAULT)
        cluster = Cluster.parse(objects)
        plan_default = plan_within_budgets(cluster, pools, SECONDS_AT_DEFAULT)
    costs = (
        plan.hourly_cost_before,
        model_open,
        plan.hourly_cost_after,
        model_cost(cluster, pools),
        plan_default.hourly_cost_after,
        plan.lower_bound,
    )
    return [
        profile,
        size,
        len(cluster.pods),
        *("not run" if cost is None else f"{cost:.3f}" for cost in costs),
        f"{plan.hourly_cost_after / plan.lower_bound - 1:.1%}",
        f"{plan.evictions / max(1, plan.pods_moved):.2f}",
        f"{seconds:.1f}",
        megabytes,
    ]


def plan_within_budgets(cluster, pools, seconds):
    settings = Settings(time_limit=seconds)
    plan = make_plan(cluster, catalog(), require_supply(pools), settings, NOW, carried_out=True)
    assert not any(move.exceeds_budget for move in plan.moves)
    return plan


def model_cost(cluster, pools):
    launches = LaunchModel(catalog(), cluster.manifests, pools)
    return Model(build_problem(cluster, launches, require_supply(pools), Settings(), NOW)).run()


def peak_megabytes():
    """Not ru_maxrss, which a child inherits from its parent."""
    kilobytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return int(kilobytes) // 1024
