"""Plans under every kind of commitment, against the Organization's bill computed afresh."""

import random
from collections import Counter
from copy import deepcopy
from itertools import chain, count, product

import pytest

from harness.market import NOW
from harness.objects import PRICES, catalog
from harness.world import A
from tests.consolidation.brute_force import fits, partitions, random_cluster
from tests.pricing.markets import TYPES, Market
from zonal_ri.consolidation import Cluster, Settings
from zonal_ri.consolidation.planner import make_plan
from zonal_ri.inputs.documents import exports
from zonal_ri.ledger.supply import require_supply
from zonal_ri.scheduling import Catalog

CENT_OF_A_CENT = 1e-4


@pytest.fixture(scope="module")
def loaded():
    return Catalog.from_exports(exports.of(catalog({kind: PRICES[kind] for kind in TYPES}, zones=[A])))


def planned(loaded, seed, size, settings, tick=0.0, *, auto_mode=False):
    rng = random.Random(seed)
    nodes, _, cluster, _ = random_cluster(rng, size)
    if auto_mode:
        documents = deepcopy(cluster.documents)
        for nodepool in documents["NodePool"]:
            nodepool["spec"]["template"]["spec"]["nodeClassRef"]["kind"] = "NodeClass"
        cluster = Cluster.parse(chain.from_iterable(documents.values()))
    market = Market.random(rng)
    fleet = [(kind, A) for kind, _ in nodes]
    supply = require_supply(market.pools(fleet), market.commitments(fleet))
    return nodes, market, make_plan(cluster, loaded, supply, settings, NOW, count(0, tick).__next__)


def test_every_move_saves_the_difference_of_two_bills_and_saves_at_both_ends(loaded):
    seen = Counter()
    for seed in range(30):
        size = [3, 6, 16][seed % 3]
        nodes, market, plan = planned(loaded, seed, size, Settings(max_nodes=3), tick=0.1)
        fleet = {f"n{number}": (kind, A) for number, (kind, _) in enumerate(nodes)}
        at_first = list(fleet.values())
        for move in plan.moves:
            before = list(fleet.values())
            fleet = {name: where for name, where in fleet.items() if name not in move.remove}
            emptied = list(fleet.values())
            fleet |= {new.name: (new.instance_type, new.zone) for new in move.launch}
            saving, *if_full = market.excesses(before, fleet.values())
            assert move.hourly_saving == pytest.approx(saving, abs=2e-6), seed
            assert [move.hourly_saving_if_compute_plans_are_full] == pytest.approx(
                if_full or [None], abs=2e-6
            )
            assert min([saving, *if_full]) > 0, seed
            launched = market.excesses(fleet.values(), emptied)[0]
            assert sum(new.hourly_cost for new in move.launch) == pytest.approx(launched, abs=2e-6), seed
            seen["moves"] += 1
            seen["with two ends"] += len(if_full)
        assert plan.hourly_saving == pytest.approx(market.excesses(at_first, fleet.values())[0], abs=2e-6)
        assert plan.hourly_cost_after == pytest.approx(market.excesses(fleet.values(), [])[0], abs=2e-6)
    assert seen["moves"] > 40
    assert seen["with two ends"] > 10


def best_saving(nodes, market, fee_share):
    """Over every grouping of the pods, among the fleets that save at both ends."""
    fleets = {
        tuple(sorted(kinds))
        for groups in partitions([each for _, pods in nodes for each in pods])
        for kinds in product(*([kind for kind in TYPES if fits(kind, group)] for group in groups))
    }
    before = market.bills([(kind, A) for kind, _ in nodes])
    best = 0
    for kinds in fleets:
        after = market.bills([(kind, A) for kind in kinds])
        fees_saved = fee_share * (sum(PRICES[kind] for kind, _ in nodes) - sum(map(PRICES.get, kinds)))
        savings = [old - new + fees_saved for old, new in zip(before, after, strict=True)]
        if min(savings) > 2e-6:
            best = max(best, savings[0])
    return best


@pytest.mark.parametrize(("fee_share", "seeds"), [(0, 25), (0.12, 15)])
def test_small_plans_match_brute_force(loaded, fee_share, seeds):
    for seed in range(seeds):
        nodes, market, plan = planned(loaded, seed, 3, Settings(max_nodes=None), auto_mode=bool(fee_share))
        best = best_saving(nodes, market, fee_share)
        assert plan.hourly_saving == pytest.approx(best, abs=CENT_OF_A_CENT), seed
