"""`sandbox -f`, as a process, and the commands that a user would aim at it."""

import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import boto3
import pytest

from harness.objects import ON_DEMAND, node_claim, types
from harness.world import A
from tests.exported import (
    ANN,
    BOB,
    account,
    listing,
    odcr,
    odcrs,
    plan,
    plans,
    price_list,
    rates,
    ri,
    ris,
    running,
    write_folders,
)

IRELAND = "eu-west-1b"
POOL = f"{IRELAND}/m5.large/linux-unix/default"


@contextmanager
def serving(monkeypatch, *arguments):
    command = [sys.executable, "-m", "zonal_ri", "sandbox", "--port=0", "--reconcile", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stdout:
                name, value = line.split()[1].split("=")
                monkeypatch.setenv(name, value)
                if name == "ZONAL_RI_TABLE":
                    break
            assert process.poll() is None
            monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
            yield
        finally:
            process.terminate()


def counts(pools):
    return [(pool["pool_id"], pool["reserved"], pool["used"]) for pool in pools]


def test_a_fleet_in_another_region_can_be_claimed_from_just_before_an_ri_ends(cli, tmp_path, monkeypatch):
    ending = ri(2, zone=IRELAND, End="2026-07-01T12:50:00Z")
    own = account(ANN, running(1, zone=IRELAND), ri(3, zone=IRELAND), ending)
    with serving(monkeypatch, *write_folders(tmp_path / "exports", own=own, prices=[price_list(IRELAND)])):
        (pool,) = cli.json("offerings")["pools"]
        assert counts([pool]) == [(POOL, 5, 1)]
        left = datetime.fromisoformat(pool["next_expiry"]) - datetime.now(UTC)
        assert timedelta(minutes=15) < left <= timedelta(minutes=20)
        assert cli.json("report")["pools"][0]["account"] == ANN

        cli.json("claim", POOL, "train", "--count", 4)
        (placed,) = cli.json("place", node_claim("web", ON_DEMAND, types("m5.large")))["placements"]
        assert (placed["pool_id"], placed["hourly_cost"]) == (None, 0.096)
        launched = boto3.client("ec2").run_instances(ImageId="ami-0", MinCount=1, MaxCount=1)
        assert launched["Instances"][0]["Placement"]["AvailabilityZone"] == IRELAND


def test_every_accounts_commitments_give_the_bill_that_the_files_do(cli, tmp_path, monkeypatch):
    given = write_folders(
        tmp_path / "exports",
        ann=[*account(ANN, running(1), ri(3, zone=A), ri(1, "c5.xlarge")), odcrs(odcr(2, 1))],
        bob=[*account(BOB, running(1) + running(3, "r5.4xlarge")), plans(plan(owner=BOB)), rates()],
        prices=[price_list()],
    )
    from_files = cli.json("bill", *given)
    with serving(monkeypatch, *given):
        assert cli.json("bill", "--organization") == from_files
    assert from_files["on_demand_hourly_cost"] == 1.1


@pytest.mark.parametrize(
    ("documents", "flags", "cause"),
    [
        ([listing(ANN)], [], "hold no RIs"),
        ([ris(ri(1, zone=A))], [], "no instance listing"),
        ([listing(ANN), ris(ri(-1, zone=A))], [], "InstanceCount"),
        (account(ANN, running(1)), ["--region", "eu-west-1"], "are of us-east-1"),
        ([], ["--at", "2026-01-01"], "no -f"),
    ],
)
def test_a_bad_export_is_named_before_anything_is_served(cli, documents, flags, cause):
    cli("sandbox", "--port=0", *documents, *flags).refused(cause)
