"""What `consolidate` does without enough time, or without a sound ledger."""

import random
import sys
from dataclasses import replace
from itertools import count, pairwise

import pytest

from harness.clusters import node, pod
from harness.market import NOW
from harness.objects import catalog, gpu_claim, nodepool
from harness.world import A
from tests.consolidation.scenes import C5A, M6A, default, mergeable
from zonal_ri import NeverSweptError, UnavailableError
from zonal_ri.accounting.commitments import NOT_GIVEN
from zonal_ri.accounting.offerings import Damage
from zonal_ri.consolidation import Cluster, Settings, consolidate
from zonal_ri.consolidation.planner import make_plan
from zonal_ri.ledger.supply import require_supply
from zonal_ri.sandbox.server import TABLE
from zonal_ri.scheduling import Catalog


@pytest.fixture
def loaded(cli):
    return Catalog.from_files(cli.save(catalog()))


class WorkStopwatch:
    """Time passes with each function call, so work that never looks at the stopwatch still takes time."""

    def __init__(self, calls_a_second):
        self.readings, self._calls, self._rate = [], 0, calls_a_second

    def __call__(self):
        if not self.readings:
            sys.setprofile(self._count)
        self.readings.append(self._calls / self._rate)
        return self.readings[-1]

    def _count(self, frame, event, argument):
        self._calls += event in ("call", "c_call")


def test_the_time_limit_holds_with_moves_of_any_size_and_the_plan_is_useful(loaded):
    rng = random.Random(0)
    nodes = [node(f"n{n}", M6A) for n in range(300)]
    pods = [pod(f"p{n}", f"n{n % 300}", f"{rng.choice([250, 500, 900])}m", "1Gi") for n in range(900)]
    stopwatch = WorkStopwatch(calls_a_second=30_000)
    try:
        plan = consolidate(
            Cluster.parse([*nodes, *pods, default()]),
            loaded,
            (),
            Settings(max_nodes=None),
            stopwatch=stopwatch,
        )
    finally:
        sys.setprofile(None)
    assert stopwatch.readings[-1] < 10.5
    assert max(later - earlier for earlier, later in pairwise(stopwatch.readings)) < 1
    assert plan.hourly_cost_after < 1.1 * plan.lower_bound


@pytest.mark.parametrize("readings", range(1, 60, 6))
def test_wherever_time_runs_out_the_search_stops_with_a_sound_plan(loaded, readings):
    late = []

    def stopwatch():
        late.append(len(late) >= readings)
        return 100 * late[-1]

    plan = consolidate(
        Cluster.parse([*mergeable(), default()]), loaded, (), Settings(max_nodes=None), stopwatch=stopwatch
    )
    assert plan.lower_bound <= 0.3268 <= plan.hourly_cost_after <= plan.hourly_cost_before
    assert sum(late) < 12


def test_with_time_to_spare_a_move_can_be_as_large_as_it_must(loaded):
    nodes = [node(f"n{n}", C5A) for n in range(14)]
    pods = [pod(f"p{n}", f"n{n}", "10m", "10Mi") for n in range(14)]
    settings = Settings(max_nodes=None, min_saving=11 * 0.154)
    cluster = Cluster.parse([*nodes, *pods, default()])
    (move,) = consolidate(cluster, loaded, (), settings, stopwatch=count(0, 0.01).__next__).moves
    assert len(move.remove) >= 11


def test_a_plan_that_only_evicts_less_does_not_prolong_the_search(loaded):
    rng = random.Random(1)
    nodes = [node(f"n{n}", M6A) for n in range(16)]
    pods = [
        pod(f"p{n}", f"n{n % 16}", f"{rng.choice([250, 500, 900])}m", "1Gi")
        for n in range(rng.randint(30, 45))
    ]
    costs = []
    make_plan(
        Cluster.parse([*nodes, *pods, default()]),
        loaded,
        require_supply((), NOT_GIVEN),
        Settings(),
        NOW,
        stopwatch=lambda: 0,
        progress=lambda cost, bound: costs.append(cost),
    )
    last_gain = costs.index(min(costs))
    assert last_gain > 0
    assert len(costs[last_gain + 1 :]) == 25


def test_consolidate_fails_without_the_named_table_and_place_goes_on(world, cli, monkeypatch):
    def check(table, cause, status):
        cli("consolidate", catalog(), mergeable(), default(), "--table", table).refused(cause, status=status)
        placed = cli.json("place", catalog(), gpu_claim("c"), "--table", table)
        assert (placed["hourly_cost"], cause in placed["warnings"][0]) == (0.526, True)

    check(TABLE, "never been swept", 1)
    check("missing", "does not exist", 2)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    check(TABLE, "dynamodb:Query", 1)


def test_the_python_call_raises_if_any_read_of_the_ledger_fails(world, loaded, monkeypatch):
    def throttled():
        raise UnavailableError("throttled")

    cluster = Cluster.parse([*mergeable(), default()])
    with pytest.raises(NeverSweptError):
        consolidate(cluster, loaded, world.ledger)
    world.sweep()
    assert consolidate(cluster, loaded, world.ledger).hourly_saving == 0.1352
    monkeypatch.setattr(world.ledger, "unavailable", throttled)
    with pytest.raises(UnavailableError):
        consolidate(cluster, loaded, world.ledger)


def test_the_nodes_of_a_damaged_pool_stay_and_the_others_move(world, loaded, monkeypatch):
    world.sweep()
    pool_id = f"{A}/{C5A}/linux-unix/default"
    damaged = replace(world.ledger.snapshot(), damage=(Damage(pool_id, "it has no count", pool_id),))
    monkeypatch.setattr(world.ledger, "snapshot", lambda: damaged)
    cluster = Cluster.parse(
        [node("covered", C5A), node("paid", M6A), pod("p", "covered"), nodepool("default")]
    )
    plan = consolidate(cluster, loaded, world.ledger)
    assert [move.remove for move in plan.moves] == [("paid",)]
    assert [(o.name, "damaged" in o.reason) for o in plan.left_alone] == [("covered", True)]
    assert "it has no count" in plan.warnings[0]
