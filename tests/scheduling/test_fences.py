"""--pools, --min-fill and the annotation zonal-ri/pools, in `place`."""

import pytest

from harness.objects import GPU, ON_DEMAND, catalog, gpu_claim, need, node_claim, node_class, nodepool, types
from harness.world import G5, POOL, A, B
from zonal_ri.kube.labels import ZONE
from zonal_ri.scheduling import Catalog, Manifests, place

P5 = "p5.48xlarge"
P5_POOL = f"{A}/{P5}/linux-unix/default"


@pytest.fixture
def run(world, cli):
    return lambda command, *given: cli(*command.split(), catalog(), world.exports(), *given)


@pytest.fixture
def placed(run):
    def plan(*given):
        result = run("place", *given, "-o", "json").json
        launches = [(each["instance_type"], each["zone"], each["pool_id"]) for each in result["placements"]]
        return launches, [(each["name"], each["reason"]) for each in result["held_back"]]

    return plan


def gpus(name, count):
    return node_claim(name, ON_DEMAND, types(P5, "g4dn.xlarge"), requests={GPU: count})


def test_min_fill_keeps_a_notebook_off_eight_gpus_and_says_so(world, run, placed):
    world.ec2.buy(P5, A, 1)
    assert placed(gpus("notebook", 1)) == ([(P5, A, P5_POOL)], [])
    why = "--min-fill is 0.5, and the work would use 12% of its accelerators"
    launches, held_back = placed(gpus("notebook", 1), "--min-fill", 0.5)
    assert (launches, held_back) == ([("g4dn.xlarge", A, None)], [(P5_POOL, f"from notebook: {why}")])
    assert why in run("place", gpus("notebook", 1), "--min-fill", 0.5).out
    assert why in run("explain notebook", gpus("notebook", 1), "--min-fill", 0.5).out


def test_a_slot_that_other_work_fills_is_not_held_back(world, placed):
    world.ec2.buy(P5, A, 1)
    launches, held_back = placed([gpus("notebook", 1), gpus("train", 4)], "--min-fill", 0.5)
    assert (launches, held_back) == ([("g4dn.xlarge", A, None), (P5, A, P5_POOL)], [])


@pytest.mark.parametrize(
    ("cpu", "memory", "is_used"), [("1", "1Gi", False), ("4", "1Gi", True), ("1", "16Gi", True)]
)
def test_without_gpus_either_cpu_or_memory_may_fill_a_slot(world, placed, cpu, memory, is_used):
    world.ec2.buy("m6a.2xlarge", A, 1)
    claim = node_claim("web", ON_DEMAND, requests={"cpu": cpu, "memory": memory})
    ((_, _, pool_id),), _ = placed(claim, "--min-fill", 0.5)
    assert bool(pool_id) == is_used


@pytest.mark.parametrize("globs", [["--pools", "*/g6.*,*/g5.*"], ["--pools", "x", "--pools", f"{A}/*"]])
def test_any_glob_opens_a_pool(world, placed, globs):
    world.ec2.buy(G5, A, 1)
    assert placed(gpu_claim("job"), *globs) == ([(G5, A, POOL)], [])


def test_a_fallback_never_takes_a_fenced_slot_by_accident(world, run, placed):
    world.ec2.buy(G5, A, 1)
    launches, held_back = placed(gpu_claim("job", G5), "--pools", f"{B}/*")
    assert (launches, held_back) == ([(G5, B, None)], [(POOL, "from job: --pools leaves it out")])

    only_there = node_claim("job", ON_DEMAND, types(G5), need(ZONE, "In", A))
    (unplaced,) = run("place", only_there, "--pools", f"{B}/*", "-o", "json").json["unplaced"]
    assert unplaced["reason"] == f"it would take a slot in {POOL}, and --pools leaves it out"
    world.ec2.launch(G5, A)
    assert placed(only_there, "--pools", f"{B}/*") == ([(G5, A, None)], [])


def test_a_nodepools_annotation_fences_only_its_own_nodeclaims(world, placed):
    world.ec2.buy(G5, A, 2)
    fenced = nodepool("notebooks", metadata={"annotations": {"zonal-ri/pools": "*/g4dn.*"}})
    claims = [gpu_claim("a", nodepool="notebooks"), gpu_claim("b", nodepool="training")]
    launches, held_back = placed([fenced, nodepool("training"), node_class(), *claims])
    assert launches == [("g4dn.xlarge", A, None), (G5, A, POOL)]
    assert held_back == [(POOL, "from a: the annotation zonal-ri/pools of NodePool notebooks leaves it out")]


def test_a_glob_that_matches_nothing_is_named(world, run):
    world.ec2.buy(G5, A, 1)
    assert (
        f"g5* matches no whole pool id; the nearest is {POOL}"
        in run("place", gpu_claim("a"), "--pools", "g5*").err
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--min-fill", 50], "from 0 to 1"),
        (["--min-fill", "nan"], "from 0 to 1"),
        (["--pools", ""], "is empty"),
    ],
)
def test_a_bad_fence_is_refused(run, flags, cause):
    run("place", gpu_claim("a"), *flags).refused(cause)


def test_python_takes_the_same_fences_and_claims_no_fenced_slot(world, cli):
    world.reserve(1)
    prices = Catalog.from_files(cli.save(catalog()))
    plan = place(Manifests.parse([gpu_claim("a")]), prices, world.ledger, claim=True, only_pools="*/p5.*")
    assert ([each.name for each in plan.held_back], world.pool().claimed) == ([POOL], 0)
