import argparse
from collections import Counter
from multiprocessing import Pool

from tests.simulation.history import run

if __name__ == "__main__":
    parser = argparse.ArgumentParser("run.py simulate", description="Check the promises under faults.")
    parser.add_argument("histories", nargs="?", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    with Pool() as processes:
        seeds = range(options.first_seed, options.first_seed + options.histories)
        tally = sum(processes.imap_unordered(run, seeds, 25), Counter())
    print(f"{len(seeds):,} histories kept every promise:", ", ".join(f"{n:,} {k}" for k, n in tally.items()))
