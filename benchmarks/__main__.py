import argparse
import os
from importlib import import_module

from benchmarks import trace
from harness.market import MissingError
from zonal_ri.cli.output import say
from zonal_ri.cli.tables import print_table
from zonal_ri.errors import InputError
from zonal_ri.sandbox.server import isolate

BENCHMARKS = (
    "trace",
    "day",
    "commands",
    "events",
    "sweep",
    "cold_start",
    "bill",
    "placement",
    "sync",
    "consolidation",
    "refill",
    "consolidating",
    "savings",
    "memory",
    "commitments",
    "audit",
    "renewals",
)


def main():
    parser = argparse.ArgumentParser("run.py bench")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; default: all")
    trace.add_options(parser)
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark named {min(unknown)}")
    given = [name for name, value in vars(options).items() if value and name != "names"]
    if given and options.names != ["trace"]:
        parser.error(f"--{given[0]} is for `bench trace` alone")
    isolate(os.environ, os.devnull)
    try:
        if options.json:
            print(trace.as_json(options))
        else:
            for name in options.names or BENCHMARKS:
                print_benchmark(name, options)
    except (InputError, MissingError) as error:
        parser.exit(2, f"error: {error}\n")


def print_benchmark(name, options):
    benchmark = import_module(f"benchmarks.{name}")
    say(f"{name}: {benchmark.__doc__.splitlines()[0]}")
    try:
        headers, *rows = trace.run(options) if benchmark is trace else benchmark.run()
        print_table(headers, rows)
    except MissingError as error:
        say(f"Not run: {error}.")
    print(flush=True)


if __name__ == "__main__":
    main()
