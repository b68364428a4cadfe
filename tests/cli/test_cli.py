import json
import subprocess
import sys

import boto3
import pytest

from harness.world import G5, POOL, A
from zonal_ri.sandbox.server import TABLE


def test_report_says_what_idle_slots_cost(world, cli):
    world.ec2.buy(G5, A, 3, hourly=0.5)
    world.ec2.launch(G5, A)
    assert "2 of 3 slots are idle, costing $1.0000 an hour ($730 a month)" in cli("report").out


def test_only_regional_ris_get_an_explanation(world, cli):
    world.ec2.buy(G5, None, 3)
    assert "only regional RIs" in cli("report").out


def test_offerings_reads_the_ledger(world, cli):
    world.reserve(3)
    assert cli.json("offerings", "--table", TABLE)["pools"][0]["available"] == 3
    assert POOL in cli("offerings", "--table", TABLE).out


def test_tags_cannot_drive_the_terminal(world, cli):
    world.ec2.buy(G5, A, 1)
    world.ec2.launch(G5, A, tags={"karpenter.sh/nodepool": "[red]x\x1b[2J"})
    assert "[red]x\\x1b[2J" in cli("report", *world.exports()).out


@pytest.mark.parametrize(
    ("unset", "cause"),
    [
        (["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "no AWS credentials"),
        (["AWS_DEFAULT_REGION"], "Region"),
    ],
)
def test_missing_aws_settings_are_named(world, cli, monkeypatch, unset, cause):
    for name in unset:
        monkeypatch.delenv(name)
    cli("report").refused(cause)
    cli("offerings", "--table", TABLE).refused(cause)


def test_table_faults_are_named(world, cli):
    cli("offerings").refused("ZONAL_RI_TABLE")
    cli("offerings", "--table", "missing").refused("missing", "does not exist")
    cli("offerings", "--table", TABLE).refused("never been swept", status=1)


def test_access_denied_names_the_action(world, cli):
    world.refuse("UnauthorizedOperation")
    cli("report").refused("access denied", "ec2:DescribeReservedInstances", status=1)


def test_bad_arguments_are_named(world, cli):
    cli("report", *world.exports(), "--at", "yesterday").refused("--at yesterday")
    cli("explain", "i-0000").refused("i-0000")


def test_the_demo_follows_the_account():
    demo = subprocess.check_output([sys.executable, "-m", "zonal_ri", "demo", "-o", "json"])
    available = [step["pools"][0]["available"] for step in json.loads(demo)["steps"]]
    assert available == [4, 2, 2, 3, 3, 4, 3, 2, 0, 2, 0, 0]
    assert [p["hourly_cost"] for p in json.loads(demo)["plan"]["placements"]] == [0, 0, 0.526, 0.526, 0.526]
    bills = [(bill["on_demand_hourly_cost"], bill["lent"]) for bill in json.loads(demo)["bills"]]
    # The plan's $1.20 buys $1.60 at list prices, of a g5.xlarge at $1.006 and three g4dn.xlarge at $0.526.
    assert bills == [(2.584, 0), (1.578, 0), (0, 0), (0.984, 0), (0, 1), (0.984, 0)]


def test_the_sandbox_serves_on_loopback_and_stops_on_sigterm():
    command = [sys.executable, "-m", "zonal_ri", "sandbox", "--port=0", "--reconcile"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip().removeprefix("export AWS_ENDPOINT_URL=")
            assert url.startswith("http://127.0.0.1:")
            items = boto3.client("dynamodb", endpoint_url=url).scan(TableName=TABLE)["Items"]
            assert {item["pk"]["S"] for item in items} == {"ledger", "evidence", "history", "elsewhere"}
        finally:
            process.terminate()
    assert process.returncode == 0
