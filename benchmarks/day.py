"""A made-up day in a cluster, on 20 seeds: the bill, idle slots and evictions under each policy."""

from functools import cache
from itertools import product
from multiprocessing import Pool
from statistics import mean

from harness import objects
from harness.day_load import load_of
from harness.day_run import Day
from harness.policies import POLICIES
from harness.standin.memory import PRICES
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.inputs.documents import exports

SEEDS = range(20)
_MOST_LEFT = 0.05


def run():
    with Pool() as processes:
        days = iter(processes.starmap(_day, product(POLICIES, SEEDS), chunksize=1))
    results = {policy: [next(days) for _ in SEEDS] for policy in POLICIES}
    yield ["Mean of the seeds", *(f">{policy}" for policy in POLICIES)]
    for name, figure in {
        "Bill, USD a day": lambda day: day.bill,
        "Idle slot-hours": lambda day: day.idle,
        "  that movable paid work could fill": lambda day: day.fillable,
        "  the same, if Jobs may restart": lambda day: day.fillable_with_jobs,
        "Evictions": lambda day: len(day.evictions),
        "  by our moves, or of an always-on node whose RI ended": lambda day: len(day.moved_by_us),
        "  of a pod that we moved within the hour": lambda day: len(day.moved_twice),
        "Pod-hours Pending": lambda day: day.pending,
    }.items():
        yield [name, *(f"{mean(map(figure, days)):.2f}" for days in results.values())]
    for other in ("nothing", "always-on", "sync"):
        yield [f"Seeds dearer than {other}", *(_dearer(days, results[other]) for days in results.values())]

    left = sum(day.fillable for day in results["refill"]) / sum(day.fillable for day in results["sync"])
    verdict = f"{left:.1%}, {'met' if left < _MOST_LEFT else 'missed'}"
    yield [
        "Target: under 5% of sync's fillable slot-hours left",
        *(verdict * (each == "refill") for each in POLICIES),
    ]


def _day(policy, seed):
    return Day(load_of(seed), policy, _catalog(), judges_slots=True).run()


@cache
def _catalog():
    """With a p5 and no GPU type between, Karpenter alone would pack small pods on it at $55 an hour."""
    prices = {name: price for name, price in PRICES.items() if not name.startswith("p5")}
    return Catalog.from_exports(exports.of(objects.catalog(prices)))


def _dearer(days, others):
    return sum(day.bill > other.bill + 0.005 for day, other in zip(days, others, strict=True))
