"""What the sweeps put in the history. POOL has a used and an idle slot, and OTHER an idle one, at $0.50."""

import math
import random
from datetime import UTC, date, datetime, timedelta

import pytest

from harness.world import G5, POOL, A, B
from tests.damage import GONE, OTHER, packed
from tests.slot_hours import FIRST_DAY, Books
from zonal_ri.errors import ZonalRiError
from zonal_ri.sandbox.ec2_api import refusal

JULY_1 = date(2026, 7, 1)


@pytest.fixture
def books():
    return Books().with_two_pools()


def test_a_reading_holds_until_the_next_sweep(books):
    books.sweep_for(minutes=3)
    books.ec2.launch(G5, A)
    books.sweep_for(minutes=3)
    assert books.minutes(POOL) == {1: (4 + 2 * 2, 4, 0)}
    assert books.totals()[JULY_1, POOL].idle_cost == pytest.approx(0.5 * 4 / 60)


def test_instances_beyond_the_slots_add_no_hours_and_a_claimed_slot_is_idle(books):
    for _ in range(3):
        books.ec2.launch(G5, A)
    assert books.ledger.claim(OTHER, "job")
    books.sweep()
    books.sweep(after=60)
    assert (books.minutes(POOL), books.minutes(OTHER)) == ({1: (2, 0, 0)}, {1: (0, 1, 0)})


@pytest.mark.parametrize(("gap", "expected"), [(300, (5, 5, 0)), (330, (0, 0, 11))])
def test_a_gap_longer_than_max_age_is_all_unknown(books, gap, expected):
    books.sweep(after=gap)
    assert books.minutes(POOL) == {1: expected}


def test_an_outage_that_has_not_ended_is_unknown_on_each_of_its_days(books):
    books.clock.advance(299)
    assert books.minutes(OTHER) == {}
    books.go_to(days=2, hours=1)
    assert books.minutes(OTHER) == {1: (0, 0, 1440), 2: (0, 0, 1440), 3: (0, 0, 60)}
    assert {totals.idle_cost for totals in books.totals().values()} == {0}


def test_an_ri_that_starts_or_ends_in_an_outage_is_unknown_throughout(books):
    books.ec2.ris.change(books.ri, State="retired")
    books.ec2.buy(G5, B, 2)
    books.sweep(after=600)
    books.sweep(after=60)
    assert (books.minutes(POOL), books.minutes(OTHER)) == ({1: (0, 0, 20)}, {1: (0, 3, 30)})


def test_a_zone_that_cannot_be_listed_is_unknown_and_the_others_are_counted(books):
    def fail_in_b(action, request):
        if action == "describe_instances" and B in str(request):
            raise refusal("Unavailable")

    books.api.before = fail_in_b
    with pytest.raises(ZonalRiError, match="1 pool"):
        books.sweep(after=60)
    books.api.before = lambda action, request: None
    books.sweep(after=60)
    assert (books.minutes(POOL), books.minutes(OTHER)) == ({1: (2, 2, 0)}, {1: (0, 1, 1)})


def test_slots_that_are_being_modified_are_unknown(books):
    books.ec2.modify(books.ri)
    books.sweep()
    books.sweep(after=60)
    assert books.minutes(POOL) == {1: (0, 0, 2)}


def test_an_ri_that_is_withdrawn_before_its_end_is_unknown_until_then():
    books = Books()
    books.ec2.buy(G5, A, 1, term=timedelta(minutes=10))
    books.sweep()
    books.sweep_for(minutes=15)
    assert books.minutes(POOL) == {1: (0, 6, 4)}


def test_an_idle_hour_is_priced_as_it_was_then(books):
    books.sweep_for(minutes=1)
    books.ec2.buy(G5, B, 1, hourly=1.5)
    books.sweep_for(minutes=2)
    assert books.totals()[JULY_1, OTHER].idle_cost == pytest.approx((0.5 * 2 + 2.0) / 60)


def test_an_ri_with_no_price_makes_the_cost_unknown_only_once_a_slot_is_idle():
    books = Books()
    ri = books.ec2.buy(G5, A, 1, OfferingType="All Upfront")
    instance = books.ec2.launch(G5, A)
    books.sweep()
    books.ec2.terminate(instance)
    books.sweep(after=60)
    assert books.totals()[JULY_1, POOL].idle_cost == 0
    books.sweep(after=60)
    totals = books.totals()[JULY_1, POOL]
    assert (totals.idle_cost, ri in totals.why_no_cost) == (None, True)


def test_a_day_is_kept_for_13_months_after_it_ends(books):
    expiry = datetime.fromtimestamp(int(books.read(FIRST_DAY)["ttl"]), UTC)
    assert expiry == datetime(2027, 8, 3, tzinfo=UTC)


ROW = [1, 0, 0, 0, 0.0, None, 0, 1, 0, 0.5, None]


@pytest.mark.parametrize(
    "damage",
    [
        {"rows": b"junk"},
        {"rows": "text"},
        {"rows": GONE},
        {"rows": packed({POOL: ROW})[:-2]},
        {"rows": packed([ROW])},
        {"rows": packed({POOL: ROW[:-1]})},
        {"rows": packed({POOL: [-1, *ROW[1:]]})},
        {"rows": packed({POOL: [*ROW[:-2], math.nan, None]})},
        {"rows": packed({POOL: [*ROW[:-2], None, None]})},
        {"rows": packed({"=cmd()": ROW})},
        {"last_at": "noon"},
        {"last_at": 10**30},
        {"first_at": 0},
        {"valid_until": 0},
        {"format": GONE},
    ],
    ids=lambda damage: next(iter(damage)),
)
def test_a_damaged_day_is_reported_and_started_again_and_no_count_suffers(books, damage):
    books.sweep(after=60)
    books.edit(FIRST_DAY, **damage)
    books.ec2.launch(G5, A)
    swept = books.sweep(after=60)
    swept.said("history/2026-07-01", "started again")
    assert swept.summary == {"pools": 2, "available": 1, "superseded": False}
    assert (books.available(), books.damage()) == ({POOL: 0, OTHER: 1}, ())
    assert books.sweep(after=60).logged == []
    assert books.minutes(POOL) == {1: (2, 0, 0)}


def test_a_day_of_a_later_format_is_left_as_it_is(books):
    books.edit(FIRST_DAY, format=2)
    before = books.read(FIRST_DAY)
    books.sweep(after=60).said("later format")
    assert books.read(FIRST_DAY) == before


def test_what_a_later_release_adds_to_a_day_is_kept(books):
    books.edit(FIRST_DAY, later="thing", rows=packed({OTHER: [*ROW, 7]}))
    assert books.sweep(after=60).logged == []
    assert books.minutes(OTHER) == {1: (0, 1, 0)}
    assert books.read(FIRST_DAY)["later"] == "thing"
    assert books.rows(FIRST_DAY, "rows")[OTHER][len(ROW) :] == [7]


def test_a_hundred_unlike_pools_take_under_5_kb_by_the_end_of_a_day():
    """Each KB that every sweep writes is $0.03 a month."""
    books, rng = Books(), random.Random(1)
    for size in range(1, 26):
        for zone in "abcd":
            where = f"m{rng.randint(5, 8)}i.{size}xlarge", f"us-east-1{zone}"
            books.ec2.buy(*where, rng.randint(3, 200), hourly=rng.uniform(0.1, 30))
            books.ec2.launch(*where)
    books.sweep()
    for seconds in (59.123, 80_000.456, 60.789):
        books.sweep(after=seconds)
    assert len(books.rows(FIRST_DAY, "rows")) == 100
    assert len(bytes(books.read(FIRST_DAY)["rows"])) < 5 * 1024 - 200
