"""Varied NodeClaims over the full catalog and 100 pools. The time is of `place`, after loading."""

import random
import time

from harness.market import catalog, pool
from harness.objects import GPU, capacity, need, node_claim, types
from zonal_ri.kube.labels import ARCH, AWS, ZONE
from zonal_ri.ledger.supply import read_supply
from zonal_ri.scheduling import Manifests, place
from zonal_ri.scheduling.batch import Batch


def run():
    yield [
        ">NodeClaims",
        ">Free slots",
        ">Seconds",
        ">Planned $/h",
        ">First come $/h",
        ">No RIs $/h",
        ">Unplaced",
    ]
    for count in (1_000, 10_000):
        manifests, pools = batch(count)
        began = time.perf_counter()
        plan = place(manifests, catalog(), pools)
        seconds = time.perf_counter() - began
        costs = (plan.hourly_cost, _first_come(manifests, pools), plan.hourly_cost_without_ris)
        slots = sum(p.available for p in pools)
        yield [count, slots, f"{seconds:.2f}", *(f"{cost:,.2f}" for cost in costs), len(plan.unplaced)]


def batch(count):
    rng = random.Random(count)
    pools = pools_for(rng, count)
    return Manifests.parse(claim(rng, n) for n in range(count)), pools


def pools_for(rng, count):
    most_slots = max(1, count // 125)
    usual = [
        (name, zone)
        for name, zone in sorted(catalog().offered)
        if name[0] in "cmrg" and catalog().types[name].vcpus <= 64
    ]
    return [pool(name, zone, rng.randint(1, most_slots)) for name, zone in rng.sample(usual, 100)]


def claim(rng, number):
    requests = {"cpu": f"{rng.randint(100, 30_000)}m", "memory": f"{rng.randint(128, 100_000)}Mi"}
    requirements = [capacity(*rng.choice([["on-demand"], ["on-demand"], ["on-demand", "spot"], ["spot"]]))]
    if rng.random() < 0.15:
        requests[GPU] = 1
    else:
        optional = [
            need(f"{AWS}instance-category", "In", *rng.sample("cmr", rng.randint(1, 3))),
            need(ARCH, "In", rng.choice(["amd64", "arm64"])),
            types(*rng.sample(list(catalog().types), rng.randint(200, 600))),  # as Karpenter writes them
        ]
        requirements += rng.sample(optional, rng.randint(0, 3))
    optional = [
        need(f"{AWS}instance-generation", "Gt", str(rng.randint(2, 5))),
        need(ZONE, "In", *rng.sample([f"us-east-1{letter}" for letter in "abcdf"], rng.randint(1, 4))),
    ]
    return node_claim(
        f"claim-{number}", *requirements, *rng.sample(optional, rng.randint(0, 2)), requests=requests
    )


def _first_come(manifests, pools):
    """Each NodeClaim in turn takes the smallest free RI that fits it."""
    together = Batch(manifests, catalog(), read_supply(pools), allow_accelerated=False)
    free = [each.available for each in together.pools]
    cost = 0
    for choices in together.choices:
        with_room = [position for position in choices.pools.nonzero()[0] if free[position]]
        if with_room:
            free[with_room[0]] -= 1
        else:
            cost += choices.fallback_cost or 0
    return cost
