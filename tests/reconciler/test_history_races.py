"""The history under repeats, races, failures, wrong clocks and midnight."""

import random
from collections import Counter
from itertools import pairwise

import pytest

from harness.world import G5, POOL, A
from tests.damage import OTHER
from tests.slot_hours import SECOND_DAY, Books, answer_lost, paused_for, refused, resent

CALLS = ("query", "update_item")
MAX_AGE = 300
DAY = 86_400


@pytest.fixture
def books():
    return Books().with_two_pools()


@pytest.fixture
def before_midnight():
    """Swept once, at 23:59:30."""
    books = Books()
    books.go_to(days=1, seconds=-30)
    return books.with_two_pools()


def test_repeated_sweeps_count_once(books):
    for after in (60, 0, 0, 30, 0, 30):
        books.sweep(after=after)
    assert books.minutes(POOL) == {1: (2, 2, 0)}


@pytest.mark.parametrize("call", CALLS)
def test_a_sweep_that_is_overtaken_adds_nothing(books, call):
    books.next_call[call] = paused_for(lambda: books.sweep(after=60))
    books.sweep(after=60)
    assert books.minutes(POOL) == {1: (2, 2, 0)}


def test_a_sweep_that_loses_to_an_earlier_one_adds_only_the_rest(books):
    held = []
    books.next_call["update_item"] = lambda send: held.append(send) or refused(send)
    books.ec2.launch(G5, A)
    books.sweep(after=60)
    books.next_call["update_item"] = paused_for(held[0])
    books.sweep(after=60)
    assert books.minutes(POOL) == {1: (1 + 2, 1, 0)}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("fault", [refused, answer_lost, resent])
def test_a_failed_call_harms_no_count_and_loses_no_time(books, call, fault):
    books.next_call[call] = fault
    books.ec2.launch(G5, A)
    swept = books.sweep(after=60)
    assert swept.summary == {"pools": 2, "available": 1, "superseded": False}
    assert any("not in the history" in line for line in swept.warnings) == (fault is not resent)
    books.sweep(after=60)
    assert books.minutes(OTHER) == {1: (0, 2, 0)}


def test_midnight_divides_the_time_between_two_sweeps(before_midnight):
    before_midnight.sweep(after=90)
    assert before_midnight.minutes(POOL) == {1: (0.5, 0.5, 0), 2: (1, 1, 0)}


@pytest.mark.parametrize("call", CALLS)
def test_a_sweep_that_is_overtaken_across_midnight_counts_once(before_midnight, call):
    books = before_midnight
    books.next_call[call] = paused_for(lambda: books.sweep(after=75))
    books.sweep(after=15)
    assert books.minutes(OTHER) == {1: (0, 0.5, 0), 2: (0, 1, 0)}


def test_a_deleted_day_is_unknown(before_midnight):
    books = before_midnight
    books.sweep(after=60)
    books.sweep(after=DAY)
    books.delete(SECOND_DAY)
    assert books.minutes(OTHER) == {1: (0, 0, 0.5), 2: (0, 0, 1440), 3: (0, 0, 0.5)}


@pytest.mark.parametrize("ahead", [-DAY, -3600, -45, 45, DAY])
def test_one_wrong_clock_neither_adds_nor_loses_time(ahead):
    books = Books()
    books.go_to(days=1, hours=12)
    books.with_two_pools()
    books.sweep(after=60, ahead=ahead)
    books.sweep_for(minutes=4)
    assert books.minutes(OTHER) == {2: (0, 5, 0)}


def test_the_time_that_a_fast_clock_skipped_is_unknown_and_is_not_counted_again(books):
    books.sweep(after=60, ahead=540)
    assert "a clock was wrong" in str(books.sweep(after=60).warnings)
    books.sweep_for(minutes=10)
    assert books.minutes(OTHER) == {1: (0, 2, 10)}


def test_a_day_that_a_fast_clock_began_early_starts_afresh(before_midnight):
    books = before_midnight
    books.sweep(ahead=7200)
    books.sweep(after=15)
    books.sweep(after=75).said("history/2026-07-02", "future")
    books.sweep(after=60)
    assert books.minutes(OTHER) == {1: (0, 0.5, 0), 2: (0, 2, 0)}


@pytest.mark.parametrize("seed", range(40))
def test_every_second_is_counted_once_as_the_last_recorded_sweep_saw_it(seed):
    rng, books, slots = random.Random(seed), Books(), 3
    books.go_to(days=1, seconds=-rng.randrange(1, 900))
    books.ec2.buy(G5, A, slots)
    running = []
    seen, recorded = {}, {}  # the slots in use, by the second of the sweep

    def note_write(key, before, after):
        if key[0] == "history":
            second = int(after["last_at"]["N"]) // 1000
            recorded[second] = seen[second]

    def sweep(faults):
        books.clock.advance(rng.choice([0, 1, 30, 60, 60, 60, MAX_AGE, MAX_AGE + 1]))
        second = books.now() // 1000
        if second not in seen and running and rng.random() < 0.4:
            books.ec2.terminate(running.pop())
        elif second not in seen:
            running.append(books.ec2.launch(G5, A))
        seen[second] = min(len(running), slots)
        books.next_call.clear()
        if fault := rng.choice(faults):
            books.next_call[rng.choice(CALLS)] = fault
        books.sweep()
        assert fault or second in recorded

    books.backend.table.on_write = note_write
    faults = [None, None, refused, answer_lost, resent, paused_for(lambda: sweep(faults))]
    for step in range(12):
        sweep(faults if 0 < step < 11 else [None])

    expected = Counter()
    for earlier, later in pairwise(sorted(recorded)):
        used = recorded[earlier]
        share = {"used": used, "idle": slots - used} if later - earlier <= MAX_AGE else {"unknown": slots}
        for day, seconds in Counter(second // DAY for second in range(earlier, later)).items():
            expected.update({(day, kind): 1000 * seconds * count for kind, count in share.items()})
    found = Counter()
    for (day, _), totals in books.totals().items():
        number = (day - day.replace(1970, 1, 1)).days
        found.update({(number, kind): getattr(totals, kind) for kind in ("used", "idle", "unknown")})
        assert totals.idle_cost == pytest.approx(0.5 * totals.idle / 3_600_000, abs=1e-6)
    assert +found == +expected
