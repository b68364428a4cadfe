"""The whole bill, and plans under every kind of commitment against list-price advice."""

import random
import time
from collections import Counter

from benchmarks import clusters, organizations, placement
from benchmarks.organizations import HOME
from harness.market import NOW, catalog
from zonal_ri.accounting.claims import DEFAULT_TTL
from zonal_ri.accounting.commitments import NOT_GIVEN, Commitments
from zonal_ri.consolidation import Cluster, Settings
from zonal_ri.consolidation.planner import make_plan
from zonal_ri.ledger.supply import require_supply
from zonal_ri.pricing.statement import Statement
from zonal_ri.scheduling.placement import placing

SEED = 10


def run():
    yield [
        "Work",
        ">Size",
        ">Seconds",
        ">Before $/h",
        ">Ours $/h",
        ">List-price advice $/h",
        ">It claims $/h",
    ]
    for scale in (1, 10):
        yield _statement(scale)
    for count in (1_000, 10_000):
        yield _place(count)
    for profile in clusters.PROFILES:
        yield _consolidate(profile, 200, seconds=10)
    yield _consolidate("mixed", 2_000, seconds=30)


def _statement(scale):
    sizes = {"instances": 100_000, "accounts": 50, "ris": 500, "plans": 20}
    scaled = {name: size * scale for name, size in sizes.items()}
    organization = organizations.with_siblings(random.Random(SEED), **scaled).build()
    began = time.perf_counter()
    statement = Statement.of(organization)
    assert statement.commitments
    assert statement.if_compute_plans_are_full > statement.on_demand_hourly_cost
    seconds = time.perf_counter() - began
    return [
        "bill",
        scaled["instances"],
        f"{seconds:.2f}",
        f"{statement.on_demand_hourly_cost:,.2f}",
        *[None] * 3,
    ]


def _around(rng, pools, bought_for):
    """Nine siblings, and commitments of account A's own for 70% of the types that it bought them for."""
    builder = organizations.with_siblings(rng, instances=1_000, accounts=9, ris=50, plans=4)
    for pool in pools:
        builder.ri(pool.reserved, pool.instance_type, pool.zone)
    prices = organizations.list_prices()
    by_plan = Counter()
    for instance_type, count in sorted(Counter(bought_for).items()):
        if rng.random() < 0.5:
            builder.ri(max(1, round(0.7 * count)), instance_type)
        else:
            by_plan[instance_type.partition(".")[0]] += 0.7 * count * prices[instance_type] * 0.62
    for family, commitment in by_plan.items():
        organizations.add_plan(rng, builder, commitment, family, HOME)
    return builder.build()


def _place(count):
    manifests, pools = placement.batch(count)
    rng = random.Random(SEED)
    bought_for = rng.choices(rng.sample(organizations.TYPES, 12), k=count // 5)
    around = _around(rng, pools, bought_for)

    def planned(commitments):
        options = {"claim": False, "ttl": DEFAULT_TTL, "allow_accelerated": False}
        with placing(manifests, catalog(), pools, commitments=commitments, **options) as plan:
            return plan

    def billed(plan):
        return organizations.bill(around, plan.placements)

    began = time.perf_counter()
    ours = planned(Commitments(around, HOME))
    seconds = time.perf_counter() - began
    at_list = planned(NOT_GIVEN)
    before = organizations.bill(around, [])
    assert abs(billed(ours) - before - ours.hourly_cost) < 0.001
    return _row("place", count, seconds, before, billed(ours), billed(at_list), before + at_list.hourly_cost)


def _consolidate(profile, size, seconds):
    objects, pools = clusters.build(profile, size, SEED, "100%")
    began = time.perf_counter()
    cluster = Cluster.parse(objects)
    parsing = time.perf_counter() - began
    fleet = cluster.nodes
    around = _around(
        random.Random(SEED),
        pools,
        [node.instance_type for node in fleet.values() if node.capacity_type == "on-demand"],
    )

    def planned(commitments):
        supply = require_supply(pools, commitments)
        return make_plan(cluster, catalog(), supply, Settings(time_limit=seconds), NOW)

    def billed(plan):
        after = dict(fleet)
        for move in plan.moves:
            after |= {new.name: new for new in move.launch}
            for name in move.remove:
                del after[name]
        return organizations.bill(around, after.values())

    commitments = Commitments(organizations.running(around, fleet.values()), HOME)
    began = time.perf_counter()
    ours = planned(commitments)
    took = parsing + time.perf_counter() - began
    at_list = planned(NOT_GIVEN)
    before = organizations.bill(around, fleet.values())
    assert abs(before - billed(ours) - ours.hourly_saving) < 0.001
    claimed = before - at_list.hourly_saving
    return _row(f"consolidate {profile}", size, took, before, billed(ours), billed(at_list), claimed)


def _row(work, size, seconds, *bills):
    return [work, size, f"{seconds:.2f}", *(f"{bill:,.2f}" for bill in bills)]
