"""Small random clusters, against every way of placing their pods."""

import random
from collections import Counter
from dataclasses import replace
from itertools import count, product

import pytest

from harness.clusters import apart, container, node, pod, pod_rule
from harness.market import NOW, pool
from harness.objects import PRICES, TAINT, catalog, daemonset, need, nodepool
from harness.world import A, B
from tests.consolidation.brute_force import TYPES, fits, partitions, random_cluster
from zonal_ri.consolidation import Cluster, Settings, consolidate
from zonal_ri.consolidation.planner import WrongBoundError, make_plan
from zonal_ri.consolidation.search.passes import Search
from zonal_ri.kube.labels import ZONE
from zonal_ri.ledger.supply import require_supply
from zonal_ri.scheduling import Catalog


def brute_force(nodes, slots):
    """Any node can be launched afresh, so the optimum is the best grouping of all the pods."""
    return min(
        sum(PRICES[kind] * max(0, n - slots.get(kind, 0)) for kind, n in Counter(kinds).items())
        for groups in partitions([p for _, pods in nodes for p in pods])
        for kinds in product(*([kind for kind in TYPES if fits(kind, group)] for group in groups))
    )


@pytest.fixture
def loaded(cli):
    return Catalog.from_files(cli.save(catalog({kind: PRICES[kind] for kind in TYPES}, zones=[A])))


def test_with_unlimited_moves_the_cost_and_the_bound_are_brute_forces(loaded):
    for seed in range(60):
        nodes, slots, cluster, pools = random_cluster(random.Random(seed), 4)
        plan = consolidate(cluster, loaded, pools, Settings(max_nodes=None))
        best = pytest.approx(brute_force(nodes, slots), abs=2e-6)
        assert (plan.hourly_cost_after, plan.lower_bound) == (best, best), seed


def test_with_small_moves_the_bound_is_still_below_brute_force(loaded):
    for seed in range(30):
        nodes, slots, cluster, pools = random_cluster(random.Random(seed), 4)
        plan = consolidate(cluster, loaded, pools, Settings(max_nodes=2))
        assert plan.lower_bound - 1e-6 <= brute_force(nodes, slots) <= plan.hourly_cost_after + 1e-6, seed


def test_larger_clusters_get_small_moves_that_each_save_within_the_time_limit(loaded):
    for seed in range(5):
        _, _, cluster, pools = random_cluster(random.Random(seed), 40)
        ticks = count(0, 0.05)
        plan = consolidate(
            cluster, loaded, pools, Settings(max_nodes=3, min_saving=0.02), stopwatch=ticks.__next__
        )
        assert next(ticks) < 11
        assert all(len(move.remove) <= 3 and move.hourly_saving >= 0.02 for move in plan.moves)
        assert plan.hourly_cost_after < plan.hourly_cost_before * 0.8
        assert plan.evictions <= 1.5 * plan.pods_moved


def test_a_bound_above_the_plans_cost_is_an_error_unless_it_is_only_rounding(loaded, monkeypatch):
    _, _, cluster, pools = random_cluster(random.Random(0), 4)
    real_run = Search.run

    def plan_with_bound_too_high_by(micros):
        def run(search):
            real_run(search)
            search.bound = search.best.cost + micros

        monkeypatch.setattr(Search, "run", run)
        return consolidate(cluster, loaded, pools)

    plan = plan_with_bound_too_high_by(0.9)
    assert plan.lower_bound == plan.hourly_cost_after
    with pytest.raises(WrongBoundError, match="below its lower bound"):
        plan_with_bound_too_high_by(10)


@pytest.mark.parametrize(("size", "seed"), [(6, 0), (30, 1)])
def test_a_plan_can_be_held_to_the_disruption_budgets(loaded, size, seed):
    _, _, cluster, pools = random_cluster(random.Random(seed), size)

    def moves(within_budgets):
        supply = require_supply(pools)
        stopwatch = count(0, 0.02).__next__
        return make_plan(
            cluster, loaded, supply, Settings(), NOW, stopwatch, carried_out=within_budgets
        ).moves

    assert any(move.exceeds_budget for move in moves(within_budgets=False))
    assert {move.exceeds_budget for move in moves(within_budgets=True)} == {False}


def awkward_cluster(rng):
    rules = [
        {},
        {"affinity": apart(rng.choice("xy"))},
        {
            "affinity": pod_rule(
                rng.choice(["podAffinity", "podAntiAffinity"]), rng.choice([ZONE, "rack"]), "z"
            )
        },
        {"volumes": [{"persistentVolumeClaim": {"claimName": "c"}}]},
        {"nodeSelector": {"team": rng.choice("ab")}},
        {"tolerations": [TAINT]},
        {
            "hostNetwork": True,
            "initContainers": [container("1", ports=[{"containerPort": rng.choice([80, 81])}])],
        },
    ]
    objects = [
        nodepool("default", limits={rng.choice(["cpu", "nodes"]): rng.randint(4, 60)}),
        nodepool("teams", need("team", "In", "a", "b"), taints=[TAINT] * rng.randint(0, 1)),
        daemonset("x", containers=[container("100m")], **rng.choice(rules[:1] + rules[4:])),
    ]
    running = Counter()
    for n in range(rng.choice([5, 9, 16])):
        where, market = (
            (rng.choice(TYPES), rng.choice([A, B])),
            rng.choice(["on-demand", "on-demand", "spot"]),
        )
        objects.append(
            node(
                f"n{n}",
                *where,
                market,
                rng.choice(["default", "teams", None]),
                unschedulable=rng.random() < 0.1,
            )
        )
        running[where] += market == "on-demand"
        for m in range(rng.randint(n == 0, 3)):
            size = f"{rng.randrange(100, 900)}m", f"{rng.randrange(100, 2200)}Mi"
            objects.append(pod(f"p{n}-{m}", f"n{n}", *size, app=rng.choice("wwxyz"), **rng.choice(rules)))
    pools = [
        pool(*where, rng.randint(1, 3), n + rng.randint(0, 1))
        for where, n in running.items()
        if rng.random() < 0.3
    ]
    return Cluster.parse(objects), [
        replace(p, claimed=rng.randint(0, 1), stale=rng.random() < 0.2) for p in pools
    ]


def test_the_search_and_the_checker_agree_on_awkward_clusters(cli):
    spot = [(kind, zone, PRICES[kind] / 2) for kind in TYPES for zone in (A, B)]
    loaded, moves = Catalog.from_files(cli.save(catalog({kind: PRICES[kind] for kind in TYPES}, spot))), 0
    for rng in map(random.Random, range(60)):
        cluster, pools = awkward_cluster(rng)
        settings = Settings(max_nodes=rng.choice([2, 8, None]), allow_spot=rng.random() < 0.3)
        plan = consolidate(cluster, loaded, pools, settings, stopwatch=count(0, 0.2).__next__)
        assert plan.hourly_saving == pytest.approx(sum(move.hourly_saving for move in plan.moves), abs=1e-5)
        moves += len(plan.moves)
    assert moves > 60
