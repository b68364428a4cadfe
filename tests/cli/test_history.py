import csv
import io

import pytest

from harness.world import G5, POOL, A, B
from tests.damage import OTHER, packed
from tests.slot_hours import FIRST_DAY, Books, refused
from zonal_ri.sandbox.server import TABLE


@pytest.fixture
def books(monkeypatch):
    return Books().for_commands(monkeypatch)


@pytest.fixture
def three_days(books):
    """Half an hour on each side of the first midnight, and then an outage of a day."""
    books.go_to(days=1, minutes=-30)
    books.with_two_pools()
    books.sweep_for(minutes=60, every=5)
    books.sweep(after=86_400)
    return books


def test_the_month_so_far_as_json(three_days, cli):
    found = cli.json("history")
    assert found["days"][0] == {
        "date": "2026-07-01",
        "pool_id": POOL,
        "used_hours": 0.5,
        "idle_hours": 0.5,
        "unknown_hours": 0,
        "idle_cost": 0.25,
        "why_no_cost": None,
    }
    assert [day["unknown_hours"] for day in found["days"]] == [0, 0, 47, 23.5, 1, 0.5]
    assert (found["idle_cost"], found["idle_hours"], found["unknown_hours"]) == (1, 2, 72)
    assert (found["since"], found["until"]) == ("2026-07-01T23:30:00Z", "2026-07-03T00:30:00Z")


def test_the_chart(three_days, cli):
    assert cli("history").out.splitlines() == [
        "Slot-hours from 2026-07-01 23:30 to 2026-07-03 00:30 UTC, the dearest first",
        "",
        "Pool                                    Used      Idle   Unknown      Idle cost",
        POOL,
        "  ▄??                                   1.00      1.00     48.00          $0.50",
        OTHER,
        "  █??                                   0.00      1.00     24.00          $0.50",
        "",
        "Total                                   1.00      2.00     72.00          $1.00",
        "",
        "A mark is a day:  · none idle   ▁ to █ share idle   ? 10% or more unknown",
        "Unknown time is time that no sweep could count. It is not in the idle cost.",
        "",
        "What the used slots saved: $1.01",
        "  $1.01 is the list price of 1.00 slot-hours whose owners chose the instance",
        "  type themselves.",
        "",
        "Owner                                Used     Elsewhere    List price Unpriced h",
        "NodePool gpu                         1.00             -         $1.01          -",
    ]


def test_csv_has_the_same_rows_as_json(three_days, cli):
    rows = list(csv.DictReader(io.StringIO(cli("history", "-o", "csv").out)))
    days = cli.json("history")["days"]
    assert rows == [{name: "" if cell is None else str(cell) for name, cell in day.items()} for day in days]


def test_since_starts_at_that_days_midnight(three_days, cli):
    everything = cli.json("history")["days"]
    assert cli.json("history", "--since", " 2026-07-02 ")["days"] == everything[2:]
    early = cli("history", "--since", "2026-06-01", "-o", "json")
    assert early.json["days"] == everything
    assert "begins on 2026-07-01" in early.err


@pytest.mark.parametrize("last", ["2026-07-01", "2026-07-02", "2026-07-03", "2026-07-31"])
def test_until_includes_its_day_and_changes_none(three_days, cli, last):
    wanted = [day for day in cli.json("history")["days"] if day["date"] <= last]
    found = cli.json("history", "--until", last)
    assert found["days"] == wanted
    assert found["used_hours"] == sum(day["used_hours"] for day in wanted) == found["owners"][0]["used_hours"]


def test_until_alone_gives_that_month_with_no_word_of_later_trouble(three_days, cli):
    three_days.go_to(days=40)
    three_days.sweep()
    three_days.edit(("history", "2026-08-10"), rows=b"junk")
    three_days.go_to(days=41)
    result = cli("history", "--until", "2026-07-31", "-o", "json")
    assert (result.json["since"], result.json["until"]) == ("2026-07-01T23:30:00Z", "2026-08-01T00:00:00Z")
    assert result.err == ""


def test_a_time_before_the_history_began_is_not_a_time_with_no_cost(three_days, cli):
    result = cli("history", "--until", "2026-06-30", "-o", "json")
    assert (result.json["days"], result.json["idle_cost"], result.json["saving"]) == ([], None, None)
    assert "it begins on 2026-07-01" in result.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--until", "July"], "--until July: not a date"),
        (["--since", "2026-07-01", "--until", "2026-06-30"], "before --since"),
        (["--until", "0001-01-01"], "13 months"),
        (["--by", "owner"], "-o csv"),
        ([{"Reservations": []}], "no price list"),
    ],
)
def test_bad_options_are_refused(books, cli, arguments, cause):
    books.sweep()
    cli("history", *arguments).refused(cause)


def test_a_month_that_began_in_an_outage_is_unknown_from_its_start(three_days, cli):
    three_days.go_to(days=31, hours=2)
    result = cli("history", "-o", "json")
    assert [(day["date"], day["unknown_hours"]) for day in result.json["days"]] == [
        ("2026-08-01", 4),
        ("2026-08-01", 2),
    ]
    assert "no sweep has counted every pool lately" in result.err


def test_13_months_of_a_large_pool_fit_in_80_columns(books, cli):
    books.ec2.buy(G5, A, 5000, hourly=55, End=books.clock().replace(year=2029))
    books.sweep()
    books.go_to(days=500)
    books.sweep()
    books.sweep(after=300)
    result = cli("history", "--since", "0001-01-01")
    assert "kept for 13 months" in result.err
    assert "A mark is 13 days" in result.out
    assert max(map(len, result.out.splitlines())) <= 80


def test_an_unknown_cost_is_null_and_says_why(books, cli):
    ri = books.ec2.buy(G5, A, 1, OfferingType="All Upfront")
    books.ec2.buy(G5, B, 1, hourly=6)
    books.sweep()
    books.sweep(after=60)
    found = cli.json("history")
    assert [day["idle_cost"] for day in found["days"]] == [None, 0.1]
    assert (found["idle_cost"], found["priced_idle_cost"]) == (None, 0.1)
    assert ri in found["why_no_cost"]
    shown = cli("history").out
    assert all(words in shown for words in (f"The cost is unknown: RI {ri}", "has a price cost $0.10"))
    assert max(map(len, shown.splitlines())) <= 80


def test_stored_text_stays_text(books, cli):
    books.with_two_pools()
    books.sweep(after=60)
    books.edit(FIRST_DAY, rows=packed({POOL: [1, 0, 9, 0, 0, '=A1,"\x1b[2J\n', 0, 1, 0, 0.5, None]}))
    (row,) = csv.DictReader(io.StringIO(cli("history", "-o", "csv").out))
    assert row["why_no_cost"] == "'=A1,\"\\x1b[2J\\n"
    assert "\x1b" not in cli("history").out


def test_a_damaged_day_is_named_and_its_time_is_unknown(three_days, cli):
    three_days.edit(("history", "2026-07-02"), rows=b"junk")
    result = cli("history", "-o", "json")
    assert "history/2026-07-02: its rows cannot be unpacked" in result.err
    assert [day["unknown_hours"] for day in result.json["days"] if day["date"] == "2026-07-02"] == [48, 24]


def test_each_kind_of_nothing_is_told_apart(books, cli):
    cli("history").refused("never been swept", status=1)
    books.sweep()
    assert "found no Zonal RI" in cli("history").out
    books.with_two_pools()
    assert "Try again in a minute" in cli("history").out
    books.delete(FIRST_DAY)
    assert "No history yet" in cli("history").out
    assert cli.json("history")["idle_cost"] is None
    books.next_call["query"] = refused
    cli("history").refused("dynamodb:Query", status=1)


@pytest.mark.parametrize(
    ("since", "cause"),
    [
        ("07/01/2026", "YYYY-MM-DD"),
        ("2026-02-30", "YYYY-MM-DD"),
        ("", "YYYY-MM-DD"),
        ("2026-07-02", "future"),
    ],
)
def test_a_bad_date_is_refused(books, cli, since, cause):
    books.sweep()
    cli("history", "--since", since).refused("--since", cause)


def test_on_the_sandboxs_dynamodb(world, cli):
    cli("history").refused("--table")
    world.clock.advance(-30)
    world.reserve(60)
    world.sweep(after=30)
    world.sweep(after=0)
    assert cli.json("history", "--table", TABLE, "--since", "2020-01-01")["idle_hours"] == 0.5
