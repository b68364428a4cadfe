"""The fences, in `consolidate` and its checker."""

import pytest

from harness.clusters import node, pod
from harness.objects import ON_DEMAND, catalog, node_class, nodepool
from harness.world import A, B
from zonal_ri.consolidation.search.fences import Gate

POOL = f"{A}/m6a.2xlarge/linux-unix/default"
ELSEWHERE = {"annotations": {"zonal-ri/pools": f"{B}/*"}}
FENCES = [({"metadata": ELSEWHERE}, []), ({}, ["--pools", f"{B}/*"]), ({}, ["--min-fill", 0.5])]


@pytest.fixture
def consolidate(world, cli):
    """One pod on a paid node that is too large for it, beside an idle slot."""
    world.ec2.buy("m6a.2xlarge", A, 1)

    def run(*flags, cpu="1", **settings):
        cluster = [nodepool("default", ON_DEMAND, **settings), node_class(), node("n", "m6a.2xlarge", B)]
        given = [catalog(), world.exports(), [*cluster, pod("p", "n", cpu, "4Gi")]]
        return cli("consolidate", *given, *flags, "-o", "json")

    return run


def launches(plan):
    return [(new["instance_type"], new["pool_id"]) for move in plan["moves"] for new in move["launch"]]


@pytest.mark.parametrize(("flags", "cpu"), [([], "1"), (["--pools", "*/m6a.*", "--min-fill", 0.5], "5")])
def test_work_that_passes_the_fences_takes_the_slot(consolidate, flags, cpu):
    plan = consolidate(*flags, cpu=cpu).json
    assert (launches(plan), plan["held_back"]) == ([("m6a.2xlarge", POOL)], [])


@pytest.mark.parametrize(("settings", "flags"), FENCES)
def test_fenced_work_takes_the_cheapest_paid_node_and_the_slot_says_why(consolidate, settings, flags):
    plan = consolidate(*flags, **settings).json
    assert launches(plan) == [("m6g.large", None)]
    (held_back,) = plan["held_back"]
    assert held_back["name"] == POOL
    assert (flags[0] if flags else "zonal-ri/pools") in held_back["reason"]


@pytest.mark.parametrize(("settings", "flags"), FENCES)
def test_the_checker_refuses_a_plan_that_jumps_a_fence(consolidate, monkeypatch, settings, flags):
    monkeypatch.setattr(Gate, "_refuses", lambda *_: False)
    rule = "(min_fill)" if "--min-fill" in flags else "(pool_fence)"
    consolidate(*flags, **settings).refused("failed its check", rule, status=1)
