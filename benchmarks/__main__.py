import argparse
import os
from importlib import import_module

from harness.market import MissingError
from zonal_ri.cli.output import say
from zonal_ri.cli.tables import print_table
from zonal_ri.sandbox.server import isolate

BENCHMARKS = (
    "day",
    "events",
    "sweep",
    "cold_start",
    "bill",
    "placement",
    "sync",
    "consolidation",
    "refill",
    "memory",
    "commitments",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser("run.py bench")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; default: all")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark named {min(unknown)}")
    isolate(os.environ, os.devnull)
    for name in options.names or BENCHMARKS:
        benchmark = import_module(f"benchmarks.{name}")
        say(f"{name}: {benchmark.__doc__.splitlines()[0]}")
        try:
            headers, *rows = benchmark.run()
            print_table(headers, rows)
        except MissingError as error:
            say(f"Not run: {error}.")
        print(flush=True)
