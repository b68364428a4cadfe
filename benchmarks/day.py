"""A simulated day in a cluster, on 20 seeds: the bill, idle slots and evictions under each policy.

It also redraws docs/day.svg.
"""

from statistics import mean

from benchmarks.day_chart import chart
from harness.day_load import load_of
from harness.day_run import Day
from harness.policies import POLICIES
from harness.world import ROOT

SEEDS = range(20)
_MOST_LEFT = 0.05


def run():
    results = {policy: [Day(seed, policy).run() for seed in SEEDS] for policy in POLICIES}
    (ROOT / "docs/day.svg").write_text(chart(results), encoding="utf-8")
    yield ["Mean of the seeds", *(f">{policy}" for policy in POLICIES)]
    for name, figure in {
        "Bill, USD a day": lambda day: day.bill,
        "Idle slot-hours": lambda day: day.idle,
        "  that movable paid work could fill": lambda day: day.fillable,
        "  the same, if Jobs may restart": lambda day: day.fillable_with_jobs,
        "Evictions": lambda day: len(day.evictions),
        "  by our moves": lambda day: len(day.moved_by_us),
        "Pod-hours Pending": lambda day: day.pending,
    }.items():
        yield [name, *(f"{mean(map(figure, days)):.2f}" for days in results.values())]
    dearer = {policy: _dearer(days, results[WITHOUT]) for policy, days in results.items()}
    yield ["Seeds dearer than no zonal-ri", *(str(len(seeds)) for seeds in dearer.values())]

    refill = results[REFILL]
    left = sum(day.fillable for day in refill) / sum(day.fillable for day in results[SYNC])
    twice = sum(len(day.moved_twice) for day in refill)
    for name, figure, met in (
        ("Seeds on which refill is dearer than sync", len(_dearer(refill, results[SYNC])), None),
        ("Target: dearer than no zonal-ri on no seed", len(dearer[REFILL]), not dearer[REFILL]),
        ("Target: under 5% of sync's fillable slot-hours left", f"{left:.1%}", left < _MOST_LEFT),
        ("Target: no pod moved twice in an hour by us", twice, not twice),
    ):
        verdict = {None: "", True: ", met", False: ", missed"}[met]
        yield [name, "", "", "", f"{figure}{verdict}"]


def _dearer(days, others):
    return [
        seed for seed, day, other in zip(SEEDS, days, others, strict=True) if day.bill > other.bill + 0.005
    ]
