import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import timedelta
from multiprocessing import get_context

import boto3
import pytest

from harness.world import G5, POOL, A, recorded
from zonal_ri import InputError, Ledger, NeverSweptError, UnavailableError, aws
from zonal_ri.ledger.table import Table
from zonal_ri.sandbox.server import TABLE

MINUTE = timedelta(minutes=1)


def counts(world):
    pool = world.pool()
    return pool.used, pool.claimed, pool.available


def test_two_schedulers_share_three_slots(world):
    world.reserve(3)
    with ThreadPoolExecutor(2) as schedulers:
        asked = schedulers.map(lambda who: [world.ledger.claim(POOL, f"{who}{n}") for n in range(5)], "ab")
    granted = [claim for claims in asked for claim in claims if claim]
    assert (len(granted), counts(world)) == (3, (0, 3, 0))
    for claim in granted:
        world.ec2.launch(G5, A, tags=claim.tags)
    world.deliver()
    assert counts(world) == (3, 0, 0)


def test_a_throttled_launch_gives_its_slot_back(world):
    world.reserve(4)
    world.refuse("RequestLimitExceeded")
    ec2 = world.sandbox.client("ec2")
    with pytest.raises(ec2.exceptions.ClientError), world.ledger.claiming(POOL, "job"):
        ec2.run_instances(MinCount=1, MaxCount=1)
    assert counts(world) == (0, 0, 4)


def test_a_block_that_ends_well_keeps_its_claim(world):
    world.reserve(1)
    with world.ledger.claiming(POOL, "job") as claim:
        assert claim.tags == {"zonal-ri:claim": claim.token}
    assert counts(world) == (0, 1, 0)


def test_a_failed_release_does_not_hide_the_launch_error(world):
    world.reserve(1)

    def fail():
        world.dynamodb.delete_table(TableName=TABLE)
        raise TimeoutError

    with pytest.raises(TimeoutError, match="will expire"), world.ledger.claiming(POOL, "job"):
        fail()


def test_a_claim_is_one_request_and_survives_being_resent(world):
    world.reserve(1)
    with recorded(world, "dynamodb") as calls:
        claim = world.ledger.claim(POOL, "job")
    ((_, request),) = calls
    world.dynamodb.update_item(**request)
    world.clock.advance(10)
    assert world.ledger.claim(POOL, "job") == claim
    assert counts(world) == (0, 1, 0)


def test_an_expired_claim_comes_back_with_no_sweep(world):
    world.reserve(1)
    world.ledger.claim(POOL, "crashed", MINUTE)
    assert world.ledger.claim(POOL, "next") is None
    world.clock.advance(60)
    assert counts(world) == (0, 0, 1)
    assert world.ledger.claim(POOL, "next")


def test_an_old_claim_of_the_same_name_neither_releases_nor_settles_a_new_one(world):
    world.reserve(2)
    old = world.ledger.claim(POOL, "job", MINUTE)
    world.clock.advance(60)
    assert world.ledger.claim(POOL, "job").token != old.token
    world.ledger.release(old)
    world.ledger.release(old)
    world.ec2.launch(G5, A, tags=old.tags)
    world.deliver()
    assert counts(world) == (1, 1, 0)


def test_stale_and_unknown_pools_grant_nothing(world):
    with pytest.raises(NeverSweptError):
        world.ledger.claim(POOL, "job")
    world.reserve(1)
    before = world.items()
    assert world.ledger.claim(POOL.replace(G5, "g6.xlarge"), "job") is None
    world.clock.advance(300)
    assert world.ledger.claim(POOL, "job") is None
    assert world.items() == before


@pytest.mark.parametrize("claim_id", ["a.b[0]", "#free = :x", "size", "ジョブ", "x" * 63])
def test_a_claim_id_is_only_text(world, claim_id):
    world.reserve(1)
    claim = world.ledger.claim(POOL, claim_id)
    assert counts(world) == (0, 1, 0)
    world.ledger.release(claim)
    assert counts(world) == (0, 0, 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((G5, "job"), "pool id"),
        ((None, "job"), "pool id"),
        ((POOL, ""), "claim id"),
        ((POOL, "x" * 64), "claim id"),
        ((POOL, "a\n"), "claim id"),
        ((POOL, "job", 300), "timedelta"),
        ((POOL, "job", timedelta(0)), "above 0"),
        ((POOL, "job", timedelta(days=2)), "24 hours"),
    ],
)
def test_bad_arguments_are_named(world, arguments, cause):
    with pytest.raises(InputError, match=cause):
        world.ledger.claim(*arguments)


def test_the_commands(world, cli, monkeypatch):
    world.reserve(1)
    monkeypatch.setenv("ZONAL_RI_TABLE", TABLE)
    claim = cli.json("claim", POOL, "job", "--ttl", "1m30s")
    assert list(claim) == ["pool_id", "claim_id", "token", "tags", "expires_at", "count"]
    cli("claim", POOL, "other").refused("no slot", status=3)
    cli("claim", POOL, "other", "--ttl", "soon").refused("--ttl soon")
    assert cli("release", POOL, "job", claim["token"]).status == 0
    assert "zonal-ri:claim=" in cli("claim", POOL, "other").out


def test_our_own_client_reads_what_any_other_does(world):
    world.ec2.launch(G5, A)
    world.reserve(2)
    ours, theirs = (
        Table(TABLE, client) for client in (aws.client("dynamodb", aws.IMPATIENT), world.dynamodb)
    )
    for partition in ("ledger", "evidence"):
        assert list(ours.query(partition)) == list(theirs.query(partition)) != []


def test_an_unreachable_ledger_is_a_typed_error():
    with pytest.raises(UnavailableError):
        Ledger(TABLE).claim(POOL, "job")


def test_the_client_imports_nothing_heavy():
    modules = subprocess.check_output(
        [sys.executable, "-c", "import sys; from zonal_ri import Ledger; print(*sys.modules)"]
    )
    assert b"zonal_ri.ledger.client" in modules.split()
    assert not {b"aws_lambda_powertools", b"moto", b"aws_cdk", b"pydantic"} & set(modules.split())


def race(url, process, barrier):
    ledger = Ledger(TABLE, client=boto3.client("dynamodb", endpoint_url=url))
    barrier.wait(120)
    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(lambda n: ledger.claim(POOL, f"{process}-{n}"), range(16)))


def test_64_threads_in_4_processes_get_exactly_50_slots_while_recounts_run(world):
    instance = world.ec2.launch(G5, A)
    world.reserve(51)
    spawn = get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(4, spawn) as processes:
        barrier = manager.Barrier(5)
        racing = [processes.submit(race, world.sandbox.url, n, barrier) for n in range(4)]
        barrier.wait(120)
        while not all(future.done() for future in racing):
            world.sweep(after=1)
            world.notify(instance, "running")
    assert len({claim.token for future in racing for claim in future.result() if claim}) == 50
    assert counts(world) == (1, 50, 0)
