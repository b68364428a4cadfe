"""Claims on several slots, beside single claims and the release's code."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import boto3
import pytest

from harness.world import G5, POOL, A
from tests.damage import Account
from tests.ledger.last_release import AVAILABLE, released
from tests.ledger.steps import counts, launch, with_slots
from zonal_ri import (
    AwsError,
    Claim,
    ConfigurationError,
    InputError,
    Ledger,
    NeverSweptError,
    UnavailableError,
)
from zonal_ri.sandbox.ec2_api import refusal
from zonal_ri.sandbox.server import TABLE


def test_a_gang_gets_all_its_slots_or_none():
    account = with_slots(10)
    gang = account.ledger.claim(POOL, "train", count=8)
    assert (gang.count, counts(account)) == (8, (0, 8, 2))
    assert account.ledger.claim(POOL, "second", count=3) is None
    assert counts(account) == (0, 8, 2)
    assert account.ledger.snapshot().claims == (gang,)


def test_each_instance_settles_one_slot_and_a_repeat_takes_no_more():
    account = with_slots(4)
    gang = account.ledger.claim(POOL, "train", count=3)
    for launched in (1, 2):
        account.notify(launch(account, gang), "running")  # its event comes twice
        assert account.ledger.claim(POOL, "train", count=3) == gang
        assert counts(account) == (launched, 3 - launched, 1)
    launch(account, gang)
    assert counts(account) == (3, 0, 1)


@pytest.mark.parametrize(("ending", "state"), [("terminate", "terminated"), ("stop", "stopped")])
def test_an_instance_that_ends_early_leaves_no_slot_claimed(ending, state):
    account = with_slots(2)
    gang = account.ledger.claim(POOL, "train", count=2)
    first = launch(account, gang)
    account.clock.advance(1)
    getattr(account.ec2, ending)(first)
    account.notify(first, state)
    assert counts(account) == (0, 1, 1)
    launch(account, gang)
    assert counts(account) == (1, 0, 1)


def test_the_largest_gang_is_granted_and_what_is_left_is_released_by_its_token(world):
    account = with_slots(300, world)
    gang = account.ledger.claim(POOL, "train", count=256)
    launch(account, gang)
    assert counts(account) == (1, 255, 44)
    for _ in range(2):
        account.ledger.release(Claim(POOL, "train", gang.token))
    assert counts(account) == (1, 0, 299)


def test_a_release_that_is_cut_short_leaves_no_part_of_a_gang_to_be_given_again():
    account = with_slots(3)
    gang = account.ledger.claim(POOL, "train", count=3)

    def fail():
        raise refusal("InternalFailure")

    account.backend.before_write = lambda: setattr(account.backend, "before_write", fail)
    with pytest.raises(AwsError):
        account.ledger.release(gang)
    assert counts(account) == (0, 2, 1)
    assert account.ledger.claim(POOL, "train", count=3) is None


def test_an_old_gangs_release_spares_a_new_one_of_the_same_name():
    account = with_slots(2)
    old = account.ledger.claim(POOL, "train", timedelta(seconds=10), count=2)
    account.clock.advance(11)
    new = account.ledger.claim(POOL, "train", count=2)
    account.ledger.release(old)
    assert (new.token != old.token, counts(account)) == (True, (0, 2, 0))


def test_two_callers_that_race_with_one_name_share_one_gang():
    account = with_slots(8)
    rivals = []
    account.backend.before_write = lambda: rivals.append(account.ledger.claim(POOL, "train", count=2))
    assert [account.ledger.claim(POOL, "train", count=2)] == rivals
    assert counts(account) == (0, 2, 6)


@pytest.mark.parametrize(("slots", "is_granted"), [(3, False), (4, True)])
def test_an_instance_that_is_counted_between_the_read_and_the_write_is_allowed_for(slots, is_granted):
    account = with_slots(slots)
    account.backend.before_write = lambda: account.notify(account.ec2.launch(G5, A), "running")
    assert bool(account.ledger.claim(POOL, "train", count=3)) == is_granted


@pytest.mark.parametrize(("first", "second"), [(1, 2), (2, 1), (2, 3)])
def test_a_repeat_with_another_count_is_an_error(first, second):
    account = with_slots(8)
    account.ledger.claim(POOL, "train", count=first)
    with pytest.raises(InputError, match=f"count of {first}, not {second}"):
        account.ledger.claim(POOL, "train", count=second)
    assert counts(account) == (0, first, 8 - first)


@pytest.mark.parametrize("count", [0, -1, 257, 2.0, "8", True, None])
def test_a_bad_count_is_refused(count):
    with pytest.raises(InputError, match="from 1 to 256"):
        Account().ledger.claim(POOL, "train", count=count)


def test_a_gang_fails_closed():
    with pytest.raises(NeverSweptError):
        Account().ledger.claim(POOL, "train", count=2)
    with pytest.raises(UnavailableError):
        Ledger(TABLE).claim(POOL, "train", count=2)
    account = with_slots(4)
    assert account.ledger.claim(POOL.replace(G5, "g6.xlarge"), "train", count=2) is None
    account.ledger.claim(POOL, "train", timedelta(hours=1), count=2)
    account.clock.advance(301)
    assert account.ledger.claim(POOL, "train", count=2) is None


def test_the_releases_schedulers_and_lambdas_count_and_settle_our_gang(world):
    account = with_slots(4, world)
    gang = account.ledger.claim(POOL, "train", count=3)
    with released(account) as old:
        assert old(f"[bool(ledger.claim({POOL!r}, name)) for name in 'ab']") == [True, False]
        event = world.event(account.ec2.launch(G5, A, tags=gang.tags), "running")
        old(f"instance_change.handle({event}, runtime)")
        old("sweep.handle({}, runtime)")
        assert (old(AVAILABLE), counts(account)) == ({POOL: 0}, (1, 3, 0))
        account.sweep(after=1)
        assert counts(account) == (1, 3, 0)
        account.clock.advance(300)
        old("sweep.handle({}, runtime)")
        assert old(AVAILABLE) == {POOL: 3}


RACE_IN_THE_RELEASE = (
    "list(__import__('concurrent.futures').futures.ThreadPoolExecutor(8)"
    f".map(lambda n, claim=ledger.claim: bool(claim({POOL!r}, f'old-{{n}}')), range(8)))"
)


def test_24_racing_gangs_and_single_claimers_hold_no_more_than_the_free_slots(world):
    account = with_slots(21, world)
    instance = account.ec2.launch(G5, A)
    account.sweep()
    ledger = Ledger(TABLE, client=boto3.client("dynamodb"), clock=world.clock)
    wanted = [8, 1, 4, 1, 8, 2, 1, 3] * 2
    with released(account) as old, ThreadPoolExecutor(17) as threads:
        in_the_release = threads.submit(old, RACE_IN_THE_RELEASE)
        racing = [
            threads.submit(ledger.claim, POOL, f"new-{n}", count=count) for n, count in enumerate(wanted)
        ]
        while not all(future.done() for future in racing):
            account.notify(instance, "running")
        granted = [future.result() for future in racing]
        held = sum(in_the_release.result()) + sum(claim.count for claim in granted if claim)
    assert counts(account) == (1, held, 20 - held)
    refused = [count for count, claim in zip(wanted, granted, strict=True) if claim is None]
    assert 20 - held < min(refused)


def test_the_command_claims_and_releases_a_gang(world, cli):
    world.reserve(10)
    granted = cli.json("claim", POOL, "train", "--count", 8, "--table", TABLE)
    assert (granted["count"], world.pool().claimed) == (8, 8)
    cli("claim", POOL, "more", "--count", 3, "--table", TABLE).refused("3 are wanted", "2 free", status=3)
    cli("claim", POOL, "more", "--count", 0, "--table", TABLE).refused("from 1 to 256")
    cli.json("release", POOL, "train", granted["token"], "--table", TABLE)
    assert world.pool().claimed == 0


def test_a_ledger_takes_a_region(world):
    world.reserve(1)
    assert Ledger(TABLE, region="us-east-1").offerings()[0].pool_id == POOL
    with pytest.raises(ConfigurationError, match="does not exist in this account and Region"):
        Ledger(TABLE, region="eu-west-1").offerings()
    with pytest.raises(InputError, match="not both"):
        Ledger(TABLE, region="us-east-1", client=world.dynamodb)
