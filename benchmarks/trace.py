"""A real GPU cluster's demand, replayed in a simulated cluster: the bill and evictions under each policy.

With no option, it also redraws docs/trace.svg.
"""

import argparse
import gc
import json
import re
import sys
from dataclasses import dataclass, replace
from multiprocessing import Pool
from pathlib import Path

from benchmarks.trace_bound import bound
from benchmarks.trace_chart import chart
from harness.day_load import DAY, Purchase
from harness.day_run import Day
from harness.market import MissingError
from harness.policies import ALTERNATIVES, EVERY_POLICY, POLICIES
from harness.trace_load import TRACE, catalog_for, load_of, pods_between, read_trace
from harness.world import ROOT
from zonal_ri.errors import InputError

REPORTED_DAYS = "132-148"  # the settings were tuned on 115 to 131
MIXED = "g5.48xlarge/us-east-1a=2,g5.4xlarge/us-east-1a=8,g5.12xlarge/us-east-1b=2,g5.2xlarge/us-east-1b=4"

_BOUND = "bound"
_MOST_DAYS = 366
_MOST_SLOTS = 1000
_ROWS = {
    "bill": "Bill, USD",
    "evictions": "Evictions",
    "our_evictions": "  by our moves",
    "moved_twice": "  of a pod that we moved within the hour",
    "evicted_twice": "  of a pod that anyone moved within the hour",
    "protected_evictions": "  of a protected pod",
    "pending_pod_hours": "Pod-hours Pending",
    "idle_slot_hours": "Idle slot-hours",
}


@dataclass(frozen=True, kw_only=True)
class Stretch:
    """Some days, replayed from a cold start under one policy."""

    policy: str
    first_day: int
    days: int
    purchases: tuple[Purchase, ...]
    trace: Path
    all_protected: bool

    def pods(self):
        begin = self.first_day * DAY
        return pods_between(
            read_trace(self.trace), begin, begin + self.days * DAY, catalog_for(self.purchases)
        )

    def measure(self):
        catalog = catalog_for(self.purchases)
        seconds = self.days * DAY
        if self.policy == _BOUND:
            return {"bill": bound(self.pods(), self.purchases, catalog, seconds)}
        load = load_of(self.pods(), self.purchases, seconds, all_protected=self.all_protected)
        result = Day(load, self.policy, catalog).run()
        jobs = {action.arguments[0] for action in load.actions if action.method == "job"}
        return {
            "bill": result.bill,
            "evictions": len(result.evictions),
            "our_evictions": len(result.moved_by_us),
            "moved_twice": len(result.moved_twice),
            "evicted_twice": len(result.evicted_twice),
            "protected_evictions": sum(each.replica.partition("/")[0] in jobs for each in result.evictions),
            "pending_pod_hours": result.pending,
            "idle_slot_hours": result.idle,
        }


def add_options(parser):
    group = parser.add_argument_group("trace")
    group.add_argument("--days", type=_days, help=f"such as 133,140; default: {REPORTED_DAYS}")
    group.add_argument("--ris", type=purchases_in, metavar="TYPE/ZONE=N,...", help=f"default: {MIXED}")
    group.add_argument("--policies", type=_policies, help=f"of {', '.join(EVERY_POLICY)}")
    group.add_argument("--trace", type=Path, metavar="CSV", help="with the columns of Alibaba's pod list")
    group.add_argument("--protected", action="store_true", help="make every pod a do-not-disrupt Job's")
    group.add_argument("--continuous", action="store_true", help="do not restart between consecutive days")
    group.add_argument("--json", action="store_true", help="print only each policy's totals, as JSON")


def measure(options, by_default=POLICIES):
    """Each policy's figures, summed over the days. Raises InputError or MissingError."""
    stretches = _stretches(options)
    policies = [*(options.policies or by_default), _BOUND]
    # Ours take the longest, so they start first.
    tasks = [replace(stretch, policy=policy) for policy in reversed(policies) for stretch in stretches]
    results = {policy: [] for policy in policies}
    with Pool(initializer=_prepare) as processes:
        for done, (task, figures) in enumerate(
            zip(tasks, processes.imap(Stretch.measure, tasks), strict=True), 1
        ):
            results[task.policy].append(figures)
            print(
                f"{done} of {len(tasks)}: {task.policy}, day {task.first_day}, ${figures['bill']:,.0f}",
                file=sys.stderr,
            )
    totals = {policy: _summed(figures) for policy, figures in results.items()}
    least = totals.pop(_BOUND)["bill"]
    days = sum(stretch.days for stretch in stretches)
    return {policy: figures | {"days": days, "bound": least} for policy, figures in totals.items()}


def as_json(options):
    return json.dumps(measure(options), indent=2)


def run(options):
    is_the_headline = not any(value for name, value in vars(options).items() if name != "names")
    totals = measure(options, EVERY_POLICY if is_the_headline else POLICIES)
    if is_the_headline:
        (ROOT / "docs/trace.svg").write_text(chart(totals), encoding="utf-8")
    (days,) = {figures["days"] for figures in totals.values()}
    yield [f"A day, of {days}", *(f">{policy}" for policy in totals), ">bound"]
    for key, name in _ROWS.items():
        least = f"{next(iter(totals.values()))['bound'] / days:,.1f}" if key == "bill" else ""
        yield [name, *(f"{figures[key] / days:,.1f}" for figures in totals.values()), least]
    if best := min((totals[name]["bill"] for name in totals if name in ALTERNATIVES), default=0):
        bills = [figures["bill"] for figures in totals.values()] + [next(iter(totals.values()))["bound"]]
        yield ["Share of the best alternative's bill", *(f"{bill / best:.2f}" for bill in bills)]


def _stretches(options):
    trace = options.trace or TRACE
    if not options.trace and not TRACE.is_file():
        raise MissingError("it needs the trace in ../shared/data, or --trace; see docs/testing.md")
    spans = []
    for day in options.days or _days(REPORTED_DAYS):
        if options.continuous and spans and sum(spans[-1]) == day:
            spans[-1][1] += 1
        else:
            spans.append([day, 1])
    stretches = [
        Stretch(
            policy=_BOUND,
            first_day=first_day,
            days=days,
            purchases=options.ris or purchases_in(MIXED),
            trace=trace,
            all_protected=options.protected,
        )
        for first_day, days in spans
    ]
    for stretch in stretches:
        if not stretch.pods():
            raise InputError(f"{trace} has no pod on day {stretch.first_day}")
    return stretches


def _summed(figures):
    return {key: round(sum(each[key] for each in figures), 2) for key in figures[0]}


def _prepare():
    """A day makes many short-lived objects, so the collector need not look at the libraries, or often."""
    gc.freeze()
    gc.set_threshold(50_000)


def _days(text):
    days = set()
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,6})(?:-([0-9]{1,6}))?\s*", part)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else ()
        if not 0 < len(span) <= _MOST_DAYS:
            raise argparse.ArgumentTypeError(f"{part!r} is neither a day nor a range such as {REPORTED_DAYS}")
        days.update(span)
    return sorted(days)


def purchases_in(text):
    purchases = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*([a-z0-9-]+\.[a-z0-9-]+)/(us-east-1[a-f])=([0-9]{1,6})\s*", part)
        if not found or not 0 < int(found[3]) <= _MOST_SLOTS:
            raise argparse.ArgumentTypeError(
                f"{part!r} is not like g5.48xlarge/us-east-1a=2, with 1 to {_MOST_SLOTS} slots in us-east-1"
            )
        purchases.append(Purchase(found[1], found[2], int(found[3])))
    return tuple(purchases)


def _policies(text):
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    if unknown := [name for name in names if name not in EVERY_POLICY]:
        raise argparse.ArgumentTypeError(f"no policy is named {unknown[0]!r}")
    return names
