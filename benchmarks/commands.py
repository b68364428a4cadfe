"""Each command as a user types it, with start-up, parsing and printing: the least CPU of a few runs.

The sandbox runs in this process, so its CPU is in no figure but its own sweep's.
"""

import os
import resource
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks import command_inputs
from harness.market import NOW, catalog
from harness.world import DATA
from zonal_ri.cli.sandbox import write_sample_bill
from zonal_ri.sandbox.account import populate
from zonal_ri.sandbox.bill_rows import BillFormat
from zonal_ri.sandbox.pipeline import Pipeline
from zonal_ri.sandbox.server import TABLE, Sandbox, client_environment

CATALOG_FOLDER = DATA / "catalog"
_MOST_RUNS = 9
_SECONDS_FOR_EACH = 3
_NOT_AS_A_USER_HAS_IT = ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
_POOL = "us-east-1a/g5.xlarge/linux-unix/default"

_QUERY = f"""
import boto3
boto3.client("dynamodb").query(
    TableName="{TABLE}",
    KeyConditionExpression="pk = :pk",
    ExpressionAttributeValues={{":pk": {{"S": "ledger"}}}}
)
"""
_UPDATE = f"""
import boto3
key = {{"pk": {{"S": "other"}}, "sk": {{"S": "item"}}}}
boto3.client("dynamodb").update_item(TableName="{TABLE}", Key=key, UpdateExpression="REMOVE claims")
"""
_CLAIM = f'import zonal_ri; assert zonal_ri.Ledger("{TABLE}").claim("{_POOL}", "job", holder="one")'
_LOAD = "import json, sys; json.load(open(sys.argv[1], encoding='utf-8'))"


class Cost(NamedTuple):
    seconds: float
    megabytes: int


def run():
    yield ["Work", ">CPU s", ">Peak MB", "Against", ">Times its CPU", ">Its peak MB"]
    catalog()  # it says so if the data is missing
    with TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        yield from _starting()
        yield from _from_files(Path(folder))
        yield from _on_the_sample_accounts(Path(folder))
        yield from _on_many_pools()


def _starting():
    typer = ("importing Typer", _python("-c", "import typer"))
    yield _row("--version", _command("--version"), *typer)
    yield _row("--help", _command("--help"), *typer)
    completing = {"_ZONAL_RI_COMPLETE": "complete_bash", "COMP_WORDS": "zonal-ri off", "COMP_CWORD": "1"}
    yield _row("completion", _command(**completing), *typer)


def _from_files(folder):
    for count in (100, 15_000):
        listing = command_inputs.account(folder / f"account-{count}", count)
        loading = ("json.load", _python("-c", _LOAD, listing))
        yield _row(f"report, {count:,} instances", _command("report", "-f", listing.parent), *loading)
        yield _table(f"bill, {count:,} instances", "bill", "-f", listing.parent, "-f", CATALOG_FOLDER)
    offline = ("-f", CATALOG_FOLDER, "--at", NOW.isoformat())
    yield _table("instance-types, all", "instance-types", "-f", CATALOG_FOLDER)
    for count in (10, 1_000, 10_000):
        files = command_inputs.node_claims(folder / f"claims-{count}", count)
        yield _table(f"place, {count:,} NodeClaims", "place", "-f", files, *offline)
    files = ("-f", command_inputs.cluster(folder / "cluster", 26), *offline)
    yield _table("consolidate, 26 nodes", "consolidate", *files)
    yield _table("savings, 26 nodes", "savings", *files)
    yield _row("karpenter render, 26 nodes", _command("karpenter", "render", "--cluster", "bench", *files))


def _on_the_sample_accounts(folder):
    with Sandbox(lambda: datetime.now(UTC)) as sandbox:
        os.environ.update(client_environment(sandbox.url), KUBECONFIG=os.devnull)
        populate(sandbox.organization)
        pipeline = Pipeline(sandbox)
        pipeline.show_as_a_stack()
        pipeline.sweep()
        query, update = ("boto3's query", _python("-c", _QUERY)), ("boto3's update", _python("-c", _UPDATE))
        yield _row("offerings", _command("offerings"), *query)
        yield _row("claim", _command("claim", _POOL, "job", "--holder", "one"), *update)
        yield _row("import zonal_ri, and one claim", _python("-c", _CLAIM), *update)
        yield _row(
            "mark-unavailable", _command("mark-unavailable", "m5.large", "us-east-1a", "spot"), *update
        )
        yield _row("metrics --once", _command("metrics", "--once"))
        yield _table("explain, a pool", "explain", _POOL)
        yield _table("bill --organization", "bill", "--organization")
        yield _table("doctor", "doctor")
        write_sample_bill(sandbox, folder / "bill", BillFormat.CUR2)
        yield _table("audit, the sandbox's bill", "audit", "-f", folder / "bill")
        yield _table("renewals, the sandbox's bill", "renewals", "-f", folder / "bill")


def _on_many_pools():
    with Sandbox(lambda: datetime.now(UTC)) as sandbox:
        os.environ.update(client_environment(sandbox.url))
        pool_ids = command_inputs.buy_pools(sandbox.ec2, 1_000)
        pipeline = Pipeline(sandbox)
        for sweep in ("first", "next"):
            began = time.process_time()
            pipeline.sweep()
            yield [
                f"the sandbox's {sweep} sweep of 1,000 pools",
                f"{time.process_time() - began:.2f}",
                *[""] * 4,
            ]
        yield _table("offerings, 1,000 pools", "offerings")
        command_inputs.write_history(sandbox, pool_ids[:500])
        whole = ("history", "--since", "2000-01-01", "-f", CATALOG_FOLDER, "-o")
        for output in ("table", "json", "csv", "html"):
            yield _row(f"history -o {output}, 13 months of 500 pools", _command(*whole, output))


def _table(work, *arguments):
    return _row(work, _command(*arguments), "-o json", _command(*arguments, "-o", "json"))


def _row(work, cost, against="", baseline=None):
    compared = [f"{cost.seconds / baseline.seconds:.2f}", baseline.megabytes] if baseline else ["", ""]
    return [work, f"{cost.seconds:.2f}", cost.megabytes, against, *compared]


def _command(*arguments, **variables):
    return _python(Path(sys.executable).with_name("zonal-ri"), *arguments, **variables)


def _python(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in _NOT_AS_A_USER_HAS_IT}
    costs = []
    while len(costs) < _MOST_RUNS and sum(cost.seconds for cost in costs) < _SECONDS_FOR_EACH:
        costs.append(_once([sys.executable, *arguments], environment | variables))
    return min(costs)


def _once(command, environment):
    """GNU time starts it, since a child of this process would inherit this one's peak memory."""
    timed = ["/usr/bin/time", "--format=%M", *command]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    ended = subprocess.run(
        timed, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert ended.returncode == 0, f"{command}: {ended.stderr}"
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(seconds, int(ended.stderr.splitlines()[-1]) // 1024)
