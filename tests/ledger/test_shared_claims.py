"""Callers that share a claim id, as when a job is delivered twice."""

import subprocess
from contextlib import ExitStack, suppress
from datetime import timedelta

import pytest
from botocore import exceptions as boto

from harness.objects import catalog, gpu_claim
from harness.world import G5, POOL, A
from tests.damage import GONE, PUBLIC
from tests.ledger.last_release import released
from tests.ledger.steps import before_request, counts, launch, with_slots
from zonal_ri import Claim, InputError, LedgerFormatError, UnavailableError
from zonal_ri.ledger import clock
from zonal_ri.ledger.holders import MAX_HOLDERS
from zonal_ri.sandbox.ec2_api import refusal
from zonal_ri.sandbox.server import TABLE
from zonal_ri.scheduling import Catalog, Manifests, place
from zonal_ri.scheduling.placement import placing

alone_and_as_a_gang = pytest.mark.parametrize("count", [1, 8])
in_either_order = pytest.mark.parametrize("failing", [0, 1])


def attempts(account, times, count=1):
    """Each is made by a client of its own."""
    return [account.scheduler(clock=account.clock).claim(POOL, "job", count=count) for _ in range(times)]


def by_token(claim):
    return Claim(claim.pool_id, claim.claim_id, claim.token)


def lose_an_answer(account, monkeypatch):
    """The next write is applied, and then reported as failed."""
    table = account.backend.table
    send = table.call

    def call(action, request):
        response = send(action, request)
        if action != "update_item":
            return response
        monkeypatch.setattr(table, "call", send)
        raise boto.ReadTimeoutError(endpoint_url="table")

    monkeypatch.setattr(table, "call", call)


@alone_and_as_a_gang
@in_either_order
def test_a_block_that_raises_frees_no_slot_under_another(count, failing):
    account = with_slots(count)
    blocks = [ExitStack(), ExitStack()]
    given = [block.enter_context(account.ledger.claiming(POOL, "job", count=count)) for block in blocks]
    assert given[0] == given[1]
    with pytest.raises(ValueError, match="no such image"), blocks[failing]:
        raise ValueError("no such image")
    assert account.ledger.claim(POOL, "rival") is None
    for _ in range(count):
        launch(account, given[1 - failing])
    assert counts(account) == (count, 0, 0)


@alone_and_as_a_gang
@in_either_order
def test_the_slots_are_free_once_every_holder_has_failed_and_not_after_repeats(count, failing):
    account = with_slots(count)
    given = attempts(account, 2, count)
    for claim in (given[failing], given[failing], by_token(given[failing])):
        account.ledger.release(claim)
        assert counts(account) == (0, count, 0)
    account.ledger.release(given[1 - failing])
    assert counts(account) == (0, 0, count)


@alone_and_as_a_gang
def test_holders_that_fail_at_the_same_moment_free_the_slots(monkeypatch, count):
    account = with_slots(count)
    first, second = attempts(account, 2, count)
    before_request(account, monkeypatch, 2, lambda: account.ledger.release(second))
    account.ledger.release(first)
    assert counts(account) == (0, 0, count)


@alone_and_as_a_gang
def test_a_caller_whose_claim_is_released_as_it_joins_gets_a_new_one(monkeypatch, count):
    account = with_slots(count)
    (first,) = attempts(account, 1, count)
    before_request(account, monkeypatch, 2, lambda: account.ledger.release(first))
    (second,) = attempts(account, 1, count)
    assert (second.token != first.token, counts(account)) == (True, (0, count, 0))


@alone_and_as_a_gang
@pytest.mark.parametrize("as_released", [lambda claim: claim, by_token], ids=["whole", "by token"])
def test_a_lone_caller_that_had_to_ask_twice_frees_its_slots_at_once(monkeypatch, count, as_released):
    account = with_slots(count)
    lose_an_answer(account, monkeypatch)
    with pytest.raises(UnavailableError):
        account.ledger.claim(POOL, "job", count=count)
    account.ledger.release(as_released(account.ledger.claim(POOL, "job", count=count)))
    assert counts(account) == (0, 0, count)


@alone_and_as_a_gang
@pytest.mark.parametrize("others", [0, 1])
def test_abandoning_an_unanswered_claim_gives_up_only_that_call(monkeypatch, count, others):
    account = with_slots(count)
    lose_an_answer(account, monkeypatch)
    with pytest.raises(UnavailableError):
        account.ledger.claim(POOL, "job", count=count)
    attempts(account, others, count)
    for _ in range(2):
        account.ledger.abandon(POOL, "job")
    assert account.pool().claimed == others * count


def test_a_repeat_with_another_count_does_not_become_a_holder():
    account = with_slots(8)
    (gang,) = attempts(account, 1, 8)
    for count in (1, 2):
        with pytest.raises(InputError):
            attempts(account, 1, count)
    account.ledger.release(by_token(gang))
    assert counts(account) == (0, 0, 8)


def test_too_many_holders_keep_the_claim_until_it_ends_and_do_not_grow_it():
    account = with_slots(1)
    given = attempts(account, MAX_HOLDERS + 2)
    assert account.read(PUBLIC)["claims"]["job"].keys() == {"token", "expires_at", "shared"}
    for claim in given[:-1]:
        account.ledger.release(claim)
    assert counts(account) == (0, 1, 0)
    launch(account, given[-1])
    assert counts(account) == (1, 0, 0)


@pytest.mark.parametrize("damage", [{"free": 9}, {"zone": GONE}], ids=["doubtful", "unreadable"])
@pytest.mark.parametrize("others", [0, 1])
def test_a_grant_from_a_damaged_item_is_given_back_but_not_under_another(damage, others):
    account = with_slots(1)
    attempts(account, others)
    account.edit(PUBLIC, **damage)
    with suppress(LedgerFormatError):
        assert attempts(account, 1) == [None]
    assert len(account.read(PUBLIC)["claims"]) == others


def test_a_give_back_spares_a_caller_that_joined_after_the_repair(monkeypatch):
    account = with_slots(1)
    account.edit(PUBLIC, free=9)

    def repair_and_join():
        account.edit(PUBLIC, free=1)
        assert all(attempts(account, 1))

    before_request(account, monkeypatch, 2, repair_and_join)
    assert attempts(account, 1) == [None]
    assert counts(account) == (0, 1, 0)


def test_correcting_a_fast_clock_does_not_shorten_a_claim_under_another(monkeypatch):
    account, given = with_slots(1), []
    monkeypatch.setattr(clock, "system_time", lambda: account.clock() + timedelta(seconds=120))
    before_request(account, monkeypatch, 2, lambda: given.extend(attempts(account, 1)))
    assert account.scheduler().claim(POOL, "job", timedelta(seconds=15)) == given[0]
    assert account.ledger.snapshot().claims == tuple(given)


def test_a_slow_clocks_claim_on_a_stale_pool_is_given_back(monkeypatch):
    account = with_slots(1)
    account.clock.advance(301)
    monkeypatch.setattr(clock, "system_time", lambda: account.clock() - timedelta(seconds=120))
    assert account.scheduler().claim(POOL, "job") is None
    assert account.read(PUBLIC)["claims"] == {}


def answered(code, status, retries=0):
    reply = {"HTTPStatusCode": status, "RetryAttempts": retries}
    return boto.ClientError({"Error": {"Code": code}, "ResponseMetadata": reply}, "RunInstances")


def wrapping(cause):
    error = RuntimeError("the launch failed")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "claimed"),
    [
        (boto.ReadTimeoutError(endpoint_url="ec2"), 1),
        (boto.ConnectionClosedError(endpoint_url="ec2"), 1),
        (TimeoutError(), 1),
        (subprocess.TimeoutExpired("aws", 60), 1),
        (answered("InternalError", 500), 1),
        (answered("IdempotentParameterMismatch", 400), 1),
        (answered("InstanceLimitExceeded", 400, retries=1), 1),
        (wrapping(boto.ReadTimeoutError(endpoint_url="ec2")), 1),
        (ExceptionGroup("launches", [ValueError(), TimeoutError()]), 1),
        (answered("InstanceLimitExceeded", 400), 0),
        (answered("InsufficientInstanceCapacity", 500, retries=4), 0),
        (answered("RequestLimitExceeded", 503, retries=4), 0),
        (wrapping(refusal("Unsupported")), 0),
        (boto.ParamValidationError(report="no such parameter"), 0),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_block_keeps_its_claim_only_if_the_launch_may_have_happened(error, claimed):
    account = with_slots(1)
    with pytest.raises(type(error)), account.ledger.claiming(POOL, "job"):
        raise error
    assert account.pool().claimed == claimed
    assert ("may have happened" in str(getattr(error, "__notes__", ""))) == bool(claimed)


@alone_and_as_a_gang
def test_the_release_command_frees_no_slot_under_another(world, cli, count):
    world.reserve(count)
    first, second = (cli.json("claim", POOL, "job", "--count", count, "--table", TABLE) for _ in range(2))
    assert first == second
    release = ("release", POOL, "job", first["token"], "--table", TABLE)
    assert "another caller may be launching" in cli(*release).out
    assert cli.json(*release)["still_open"]
    cli("claim", POOL, "rival", "--table", TABLE).refused("sold out", status=3)


def test_commands_that_name_their_holders_free_the_slot_with_the_last(world, cli):
    world.reserve(1)
    for holder in ("try-1", "try-2", "try-2"):
        token = cli.json("claim", POOL, "job", "--holder", holder, "--table", TABLE)["token"]
    release = ("release", POOL, "job", token, "--table", TABLE, "--holder")
    still_open = [cli.json(*release, holder)["still_open"] for holder in ("try-2", "try-2", "other", "try-1")]
    assert (still_open, world.pool().claimed) == ([True, True, True, False], 0)
    cli(*release, "").refused("holder", "1 to 63")
    cli("claim", POOL, "job", "--holder", "x" * 64, "--table", TABLE).refused("holder", "1 to 63")


@in_either_order
def test_an_interrupted_placement_frees_no_slot_under_another_run(cli, failing):
    account = with_slots(1)
    inputs = Manifests.parse([gpu_claim("a")]), Catalog.from_files(cli.save(catalog())), account.ledger
    options = {"claim": True, "ttl": timedelta(minutes=5), "allow_accelerated": False}
    runs = [ExitStack(), ExitStack()]
    plans = [run.enter_context(placing(*inputs, **options)) for run in runs]
    with pytest.raises(KeyboardInterrupt), runs[failing]:
        raise KeyboardInterrupt
    assert counts(account) == (0, 1, 0)
    account.ledger.release(plans[1 - failing].placements[0].claim)
    assert counts(account) == (0, 0, 1)


def test_a_placement_carries_no_claim_that_its_run_does_not_hold(cli, monkeypatch):
    account = with_slots(1)
    inputs = Manifests.parse([gpu_claim("a")]), Catalog.from_files(cli.save(catalog())), account.ledger
    (first,) = place(*inputs, claim=True).placements
    (unclaimed,) = place(*inputs).placements
    assert (unclaimed.pool_id, unclaimed.claim) == (POOL, None)

    claim = account.ledger.claim

    def after_a_rival(*arguments):
        account.ledger.release(first.claim)
        claim(POOL, "rival")
        return claim(*arguments)

    monkeypatch.setattr(account.ledger, "claim", after_a_rival)
    (late,) = place(*inputs, claim=True).placements
    assert (late.pool_id, late.claim) == (None, None)


def test_beside_the_last_release(world):
    account = with_slots(2, world)
    with released(account) as old:
        # Its schedulers list no holder, so one that joins their claim can never end it.
        tags = old(f"ledger.claim({POOL!r}, 'job').tags")
        (joined,) = attempts(account, 1)
        account.ledger.release(joined)
        account.ledger.release(by_token(joined))
        assert (joined.tags, counts(account)) == (tags, (0, 1, 1))

        # A lone claim is released by either, whichever took it.
        account.ledger.release(Claim(POOL, "theirs", old(f"ledger.claim({POOL!r}, 'theirs').token")))
        token = account.ledger.claim(POOL, "ours").token
        old(f"ledger.release(zonal_ri.Claim({POOL!r}, 'ours', {token!r}))")
        assert counts(account) == (0, 1, 1)

        # Its Lambdas keep the holders of an open claim, and settle it.
        first, second = (account.ledger.claim(POOL, "shared") for _ in range(2))
        account.clock.advance(1)
        old("sweep.handle({}, runtime)")
        account.ledger.release(first)
        assert counts(account) == (0, 2, 0)
        account.ec2.launch(G5, A, tags=second.tags)
        account.clock.advance(1)
        old("sweep.handle({}, runtime)")
        assert counts(account) == (1, 1, 0)
