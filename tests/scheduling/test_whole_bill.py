"""Placement under every kind of commitment, against the Organization's bill computed afresh."""

import random
from collections import Counter
from itertools import product

import pytest

from harness.objects import PRICES, catalog, need, node_claim, types
from harness.world import A, B
from tests.pricing.markets import TYPES, Market
from zonal_ri.inputs.documents import exports
from zonal_ri.kube.labels import ZONE
from zonal_ri.scheduling import Catalog, Manifests, place


@pytest.fixture(scope="module")
def loaded():
    return Catalog.from_exports(exports.of(catalog({kind: PRICES[kind] for kind in TYPES})))


def placed(loaded, seed, size):
    rng = random.Random(seed)
    market = Market.random(rng)
    wants = [
        (rng.sample(TYPES, rng.randint(1, 3)), rng.sample((A, B), rng.randint(1, 2))) for _ in range(size)
    ]
    claims = [
        node_claim(f"c{n}", types(*kinds), need(ZONE, "In", *zones)) for n, (kinds, zones) in enumerate(wants)
    ]
    plan = place(Manifests.parse(claims), loaded, market.pools(), commitments=market.commitments())
    return market, wants, plan


@pytest.mark.parametrize("size", [3, 13])
def test_a_plan_costs_the_difference_of_two_bills_and_no_more_than_karpenters_choices(loaded, size):
    cheaper = 0
    for seed in range(60):
        market, wants, plan = placed(loaded, seed, size)
        launches = [(each.instance_type, each.zone) for each in plan.placements]
        assert all(launch in product(*want) for launch, want in zip(launches, wants, strict=True))
        cost, *if_full = market.excesses(launches, [])
        assert plan.hourly_cost == pytest.approx(cost, abs=1e-6), seed
        assert [plan.hourly_cost_if_compute_plans_are_full] == pytest.approx(if_full or [None], abs=1e-6)
        assert sum(each.hourly_cost for each in plan.placements) == pytest.approx(cost, abs=1e-5), seed

        karpenters = [(min(kinds, key=PRICES.get), min(zones)) for kinds, zones in wants]
        savings = market.excesses(karpenters, launches)
        assert plan.hourly_saving == pytest.approx(savings[0], abs=1e-6), seed
        assert min(savings) > -1e-6, seed
        cheaper += savings[-1] > 1e-3

        in_slots = Counter(each.pool_id for each in plan.placements if each.pool_id)
        assert in_slots <= Counter({pool.pool_id: pool.available for pool in market.pools()})
    assert cheaper >= 5


def test_small_batches_match_brute_force(loaded):
    """Where the Compute plans may be full, it is the cost in that case that is least."""
    for seed in range(80):
        market, wants, plan = placed(loaded, seed, 4)
        fleets = {tuple(sorted(picks)) for picks in product(*(product(*want) for want in wants))}
        best = min(market.bills(fleet)[-1] for fleet in fleets)
        launches = [(each.instance_type, each.zone) for each in plan.placements]
        assert market.bills(launches)[-1] == pytest.approx(best, abs=1e-4), seed
