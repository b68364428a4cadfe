"""Runs many histories, on every core."""

import argparse
import gc
import sys
import time
from collections import Counter
from contextlib import nullcontext
from multiprocessing import Pool

from tests.simulation import history
from tests.simulation.safeguards import SAFEGUARDS, without
from tests.simulation.weather import FIRST_WITH_SPARSE_PAGES


def main():
    parser = argparse.ArgumentParser("run.py simulate", description="Check the promises under faults.")
    parser.add_argument("histories", nargs="?", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=FIRST_WITH_SPARSE_PAGES)
    parser.add_argument("--processes", type=int, help="one for each core by default")
    parser.add_argument("--without", choices=SAFEGUARDS, metavar="SAFEGUARD", help="remove this one first")
    options = parser.parse_args()

    seeds = range(options.first_seed, options.first_seed + options.histories)
    tally, broken, began = Counter(), [], time.monotonic()
    with Pool(options.processes, _prepare) as processes:
        results = processes.imap(_judge, [(seed, options.without) for seed in seeds], chunksize=25)
        for done, (seed, (counts, failure)) in enumerate(zip(seeds, results, strict=True), 1):
            tally += counts
            if failure:
                # A long run goes on, so that it shows every fault. Only the first is told in full.
                print(failure.splitlines()[-1] if broken else failure, flush=True)
                broken.append(seed)
            if done % 1000 == 0:
                print(f"{done:,} done, {done / (time.monotonic() - began):.0f} a second", file=sys.stderr)

    for name, count in sorted(tally.items()):
        print(f"{count:>13,} {name}")
    if broken:
        sys.exit(f"{len(broken):,} of {len(seeds):,} histories broke a promise.")
    print(f"{len(seeds):,} histories kept every promise.")


def _prepare():
    """Histories are short-lived, so the collector need not look at the libraries, or look often."""
    gc.freeze()
    gc.set_threshold(50_000)


def _judge(task):
    seed, safeguard = task
    try:
        with without(safeguard) if safeguard else nullcontext():
            return history.run(seed), None
    except AssertionError as error:
        return Counter(), f"{error.__notes__[-1]}: {error}"


if __name__ == "__main__":
    main()
