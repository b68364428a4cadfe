"""A scheduler or a sweep whose clock is wrong, and a table that throttles."""

from datetime import UTC, datetime, timedelta

import pytest

from harness.world import G5, POOL, A
from tests.damage import EVIDENCE, OTHER, PUBLIC, Account
from tests.ledger.steps import before_request
from zonal_ri import Ledger, UnavailableError
from zonal_ri.accounting.evidence import Entry
from zonal_ri.ledger import backoff, claims, clock, items
from zonal_ri.ledger.table import Table
from zonal_ri.sandbox.ec2_api import refusal

SKEWS = [-360, -120, -10, 10, 120, 360]
TTL = timedelta(seconds=90)


@pytest.fixture
def account():
    return Account().with_two_pools()


@pytest.fixture
def skewed(account, monkeypatch):
    """Makes a new client on a machine whose system clock is out by some seconds."""

    def scheduler(seconds):
        monkeypatch.setattr(clock, "system_time", lambda: account.clock() + timedelta(seconds=seconds))
        return account.scheduler()

    return scheduler


def about(time, expected):
    return abs(time - expected) <= timedelta(seconds=1)


@pytest.mark.parametrize("skew", SKEWS)
def test_the_first_claim_of_a_skewed_scheduler_lasts_its_ttl(account, skewed, skew):
    claim = skewed(skew).claim(POOL, "skewed", TTL)
    assert about(claim.expires_at, account.clock() + TTL)
    account.clock.advance(88)
    assert account.ledger.claim(POOL, "right") is None
    account.clock.advance(3)
    assert account.ledger.claim(POOL, "right")


@pytest.mark.parametrize("skew", SKEWS)
def test_a_skewed_scheduler_leaves_an_open_claim_alone(account, skewed, skew):
    claim = account.ledger.claim(POOL, "right", TTL)
    account.clock.advance(85)
    assert skewed(skew).claim(POOL, "skewed") is None
    assert skewed(skew).claim(POOL, "right") == claim
    account.clock.advance(7)
    assert skewed(skew).claim(POOL, "right").token != claim.token


@pytest.mark.parametrize("skew", SKEWS)
def test_a_skewed_reader_knows_when_a_pool_goes_stale(account, skewed, skew):
    account.clock.advance(295)
    snapshot = skewed(skew).snapshot()
    assert [pool.available for pool in snapshot.offerings] == [1, 1]
    assert not snapshot.at(clock.system_time()).offerings[0].stale
    account.clock.advance(7)
    assert snapshot.at(clock.system_time()).offerings[0].stale
    assert [pool.available for pool in skewed(skew).offerings()] == [0, 0]
    assert skewed(skew).claim(POOL, "job") is None
    account.sweep(after=300)
    assert account.available() == {POOL: 1, OTHER: 1}


@pytest.mark.parametrize("skew", [-360, -10])
def test_a_late_pruning_of_the_first_attempt_leaves_the_corrected_claim(account, skewed, monkeypatch, skew):
    table, seen = Table(account.table, account.backend.client("dynamodb")), []
    before_request(account, monkeypatch, 2, lambda: seen.append(table.get(items.pool_key(POOL))))
    assert skewed(skew).claim(POOL, "skewed", TTL)
    claims.remove(table, POOL, items.decode_pool(seen[0]).claims)
    assert account.ledger.claim(POOL, "right") is None


@pytest.mark.parametrize("skew", [-10, 120])
def test_a_correction_keeps_the_claim_that_another_caller_was_given(account, skewed, monkeypatch, skew):
    given = []
    before_request(account, monkeypatch, 2, lambda: given.append(account.ledger.claim(POOL, "job")))
    before_request(account, monkeypatch, 5, lambda: given.append(account.ledger.claim(POOL, "rival")))
    assert skewed(skew).claim(POOL, "job", TTL).token == given[0].token
    assert not any(given[1:])


def test_a_fast_clock_that_a_slow_request_hides_prunes_no_open_claim(account, skewed, monkeypatch):
    assert account.ledger.claim(POOL, "right", TTL)
    before_request(account, monkeypatch, 1, lambda: account.clock.advance(60))
    assert skewed(45).claim(POOL, "skewed") is None


def test_a_slow_request_does_not_undo_a_correction(account, skewed, monkeypatch):
    ledger = skewed(45)
    ledger.offerings()
    before_request(account, monkeypatch, 1, lambda: account.clock.advance(60))
    ledger.offerings()
    assert about(ledger.claim(POOL, "job", TTL).expires_at, account.clock() + TTL)


@pytest.mark.parametrize("skew", SKEWS)
def test_a_mark_lasts_three_minutes_for_everyone(account, skewed, skew):
    skewed(skew).mark_unavailable(G5, A, "spot")
    account.clock.advance(178)
    assert account.ledger.unavailable() == skewed(skew).unavailable() == {(G5, A, "spot")}
    account.clock.advance(4)
    assert account.ledger.unavailable() == skewed(skew).unavailable() == set()


def test_the_correction_is_learnt_once_and_dropped_when_the_clock_is_put_right(account, skewed):
    ledger = skewed(-360)
    ledger.offerings()
    account.backend.calls.clear()
    assert ledger.claim(POOL, "job")
    assert len(account.backend.calls) == 1
    skewed(0)
    assert ledger.claim(OTHER, "job", TTL).expires_at == account.clock() + TTL


def test_an_injected_clock_is_trusted(account):
    slow = account.clock() - timedelta(minutes=6)
    assert account.scheduler(clock=lambda: slow).claim(POOL, "job", TTL).expires_at == slow + TTL


def test_skew_is_corrected_over_http_for_the_commands_and_a_callers_client(world, cli, monkeypatch):
    account = Account(world).with_two_pools()
    monkeypatch.setenv("ZONAL_RI_TABLE", account.table)
    monkeypatch.setattr(clock, "system_time", lambda: datetime.now(UTC) - timedelta(minutes=6))
    assert account.scheduler().claim(POOL, "slow")
    assert cli("claim", OTHER, "slow").status == 0
    assert account.ledger.claim(POOL, "right") is account.ledger.claim(OTHER, "right") is None
    assert "s behind DynamoDB's" in cli("offerings").err


@pytest.mark.parametrize("ahead", [180, 3600, 10 * 365 * 86_400])
def test_a_sweep_that_ran_ahead_does_not_supersede_the_next(account, ahead):
    account.sweep(ahead=ahead)
    account.ec2.ris.change(account.ri, State="retired")
    swept = account.sweep(after=60)
    swept.said("ledger/header", "clock")
    swept.said(POOL, "clock")
    assert not swept.summary["superseded"]
    assert account.available() == {OTHER: 1}
    assert account.ledger.claim(POOL, "job") is None
    assert any("clock" in damage.reason for damage in account.damage())
    assert account.sweep(after=60).logged == []
    account.clock.advance(300)
    assert account.available() == {OTHER: 0}


def test_readings_are_set_back_even_if_a_recount_gets_in_first(account, monkeypatch):
    account.ec2.launch(G5, A)
    account.sweep(ahead=3600)
    send, raced = account.backend.table.call, []

    def call(action, request):
        if request.get("Key", {}).get("sk") == {"S": PUBLIC[1]} and ":entries" in str(request) and not raced:
            raced.append(account.edit(EVIDENCE, version=account.read(EVIDENCE)["version"] + 1))
        return send(action, request)

    monkeypatch.setattr(account.backend.table, "call", call)
    account.sweep(after=1)
    assert raced
    assert max(Entry(*row).read_at for row in account.rows().values()) <= account.now()


def test_readers_do_not_wait_for_the_next_sweep(account):
    account.sweep(ahead=3600)
    assert account.available() == {POOL: 0, OTHER: 0}
    assert account.ledger.claim(POOL, "job") is None
    assert not account.ledger.snapshot().complete


def test_a_sweep_that_ran_ahead_ends_no_open_claim(account):
    claim = account.ledger.claim(POOL, "job")
    account.sweep(ahead=3600)
    account.sweep(after=1)
    assert account.ledger.snapshot().claims == (claim,)
    account.sweep(after=300)
    account.sweep(after=60)
    assert account.read(PUBLIC)["claims"] == {}


def test_readings_dated_ahead_do_not_outrank_true_ones(account):
    second = account.ec2.launch(G5, A)
    account.sweep(ahead=3600)
    account.ec2.stop(second)
    account.sweep(after=120).said("evidence/", "future")
    assert account.pool().used == 1
    account.ec2.start(second)
    account.notify(second, "running")
    assert account.pool().used == 2


def test_a_clock_that_is_slightly_ahead_is_no_anomaly(account):
    account.sweep(ahead=30)
    swept = account.sweep(after=1)
    assert (swept.logged, swept.summary["superseded"]) == ([], True)


def failing(account, code, times):
    """Fails the next requests. Returns the list of all that are made."""
    requests, call = [], account.backend.table.call

    def fail(action, request):
        requests.append(request)
        if len(requests) <= times:
            raise refusal(code)
        return call(action, request)

    account.backend.table.call = fail
    return requests


@pytest.mark.parametrize("code", ["ThrottlingException", "ProvisionedThroughputExceededException"])
def test_a_throttled_claim_backs_off_with_jitter(account, code):
    pauses, draws = [], iter([1, 0.5, 0.1])
    ledger = account.scheduler(clock=account.clock, sleep=pauses.append, random=lambda: next(draws))
    requests = failing(account, code, times=3)
    assert ledger.claim(POOL, "job")
    assert pauses == pytest.approx([0.05, 0.05, 0.02])
    offered = [request["ExpressionAttributeValues"][":claim"]["M"] for request in requests]
    assert len({claim.pop("token")["S"] for claim in offered}) == 4
    assert requests == [requests[0]] * 4  # in all else


def test_a_throttled_release_backs_off_too(account):
    ledger = account.scheduler(clock=account.clock, sleep=lambda _: None)
    claim = ledger.claim(POOL, "job")
    failing(account, "ThrottlingException", times=2)
    ledger.release(claim)
    assert account.pool().claimed == 0


@pytest.mark.parametrize(("seconds_a_request", "tries"), [(0, 6), (1, 2)])
def test_a_claim_that_stays_throttled_soon_gives_up(account, monkeypatch, seconds_a_request, tries):
    pauses = []
    requests = failing(account, "ThrottlingException", times=99)
    monkeypatch.setattr(backoff, "monotonic", lambda: len(requests) * seconds_a_request + sum(pauses))
    with pytest.raises(UnavailableError, match="Throttling"):
        account.scheduler(clock=account.clock, sleep=pauses.append, random=lambda: 1).claim(POOL, "job")
    assert len(requests) == tries
    assert sum(pauses) <= 1.55 + 1e-9


def test_an_unreachable_table_is_not_waited_for():
    pauses = []
    with pytest.raises(UnavailableError):
        Ledger("unreachable", sleep=pauses.append).claim(POOL, "job")
    assert pauses == []
