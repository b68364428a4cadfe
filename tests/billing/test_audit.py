"""What `audit` makes of a bill."""

import csv
from dataclasses import replace
from datetime import timedelta

import duckdb
import pytest

from harness.world import DATA, G5, POOL, A, B, needs_data
from tests import exported
from tests.billing.bills import (
    ANN,
    BOB,
    JULY,
    PLAN,
    REAL_MONTHS,
    ZONAL,
    as_parquet,
    bill,
    every_kind,
    ran,
    saved,
    totals,
    without,
)
from tests.slot_hours import Books
from zonal_ri.sandbox.bill_rows import BillFormat

EVERY_KIND = {"zonal": (144, 48, 48, 28.8), "regional": (72, 0, 24, 2.88), "plan": (31.2, 7.2, 16.8, 8.4)}


def agreement(found):
    return found["hours_agreed"], found["hours_compared"]


@needs_data
def test_the_real_report_gives_awss_totals_and_agrees_in_every_hour(cli):
    found = cli.json("audit", *(word for path in REAL_MONTHS for word in ("-f", path)))
    with (DATA / "bills/cur-2018-hours.csv").open() as file:
        hours = list(csv.DictReader(file))
    assert found["on_demand_cost"] == pytest.approx(sum(float(each["on_demand_billed"]) for each in hours))
    assert (agreement(found), found["differences"]) == ((2208, 2208), [])
    (warning,) = found["warnings"]
    assert warning.startswith("this bill has no column for an RI's zone")
    # Those are the hours in which AWS did not cover the smallest size first.
    assert found["hours_with_other_instances"] == 1849

    fees = duckdb.connect().execute(
        f"""SELECT split_part(reservation_reservation_a_r_n, '/', 2),
            sum(line_item_usage_amount - reservation_unused_quantity), sum(reservation_unused_quantity),
            sum(reservation_unused_recurring_fee)
            + sum(reservation_unused_amortized_upfront_fee_for_billing_period)
        FROM read_parquet({list(map(str, REAL_MONTHS))}, union_by_name = true)
        WHERE line_item_line_item_type = 'RIFee' GROUP BY 1"""
    )
    ours = {name: (used, idle, cost) for name, (used, _, idle, cost) in totals(found).items()}
    assert ours == {name: pytest.approx(tuple(figures), abs=0.005) for name, *figures in fees.fetchall()}


@needs_data
def test_the_real_focus_samples_scattered_rows_give_a_cost_and_no_made_up_idle_time(cli):
    found = cli.json("audit", "-f", DATA / "bills/focus-1.0-ec2-sample.csv")
    with (DATA / "bills/focus-1.0-ec2-sample.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if "per On Demand" in row["ChargeDescription"]]
    assert found["on_demand_cost"] == pytest.approx(sum(float(row["BilledCost"]) for row in rows))
    assert list(totals(found).values()) == [(None, None, None, None)] * 2


@pytest.mark.parametrize("as_saved", [lambda path: path, as_parquet], ids=["csv", "parquet"])
@pytest.mark.parametrize("style", BillFormat)
def test_every_format_gives_the_same_result(cli, tmp_path, style, as_saved):
    found = cli.json("audit", "-f", as_saved(saved(tmp_path, every_kind(), style)))
    assert totals(found) == EVERY_KIND
    assert (found["on_demand_cost"], agreement(found), found["warnings"]) == (9, (48, 48), [])
    assert {each["id"]: each["zone"] for each in found["commitments"]}["zonal"] == A


def test_a_plans_use_by_fargate_is_not_offered_to_instances(cli, tmp_path):
    def with_fargate(rows):
        fargate = {"line_item_usage_type": "Fargate-vCPU-Hours:perCPU", "line_item_product_code": "AmazonECS"}
        return [row | fargate if row["line_item_usage_type"].endswith("c5.xlarge") else row for row in rows]

    charges = [ran(0.25, under=PLAN, rate=0.8), ran(0.75), ran(2, "c5.xlarge", under=PLAN, rate=0.15)]
    found = cli.json("audit", "-f", saved(tmp_path, bill([PLAN], lambda _: charges), edit=with_fargate))
    assert (totals(found), agreement(found)) == ({"plan": (48, 0, 0, 0)}, (48, 48))


@pytest.mark.parametrize(
    ("odd_hour", "why", "billed", "ours"),
    [
        ([ran(1, under=ZONAL), ran(1)], "left a commitment idle", 1, 0),
        ([ran(1, under=ZONAL), ran(1, account=BOB)], "--no-sharing", 1, 0),
        (
            [ran(1, under=ZONAL), ran(1, zone=B, under=ZONAL)],
            "covered usage that our rules would have left",
            0,
            1,
        ),
    ],
)
def test_an_hour_that_breaks_our_rules_is_named_with_its_cause(cli, tmp_path, odd_hour, why, billed, ours):
    path = saved(tmp_path, bill([ZONAL], lambda number: odd_hour if number == 5 else [ran(1, under=ZONAL)]))
    found = cli.json("audit", "-f", path)
    (difference,) = found["differences"]
    assert why in difference.pop("why")
    assert difference == {
        "region": "us-east-1",
        "family": "g5",
        "hours": 1,
        "first_hour": "2026-07-01T05:00:00Z",
        "billed": billed,
        "ours": ours,
    }
    assert agreement(found) == (47, 48)
    assert agreement(cli.json("audit", "-f", path, "--no-sharing", BOB)) == (47 + (why == "--no-sharing"), 48)


def test_the_summary_holds_no_id(cli, tmp_path):
    path = saved(tmp_path, bill([ZONAL._replace(id="0f5f6a1e")], lambda _: [ran(1, account=BOB)]))
    whole = cli("audit", "-f", path).out
    assert "0f5f6a1e" in whole
    assert max(map(len, whole.splitlines())) <= 80
    for style in ("table", "json"):
        result = cli("audit", "-f", path, "--summary", "-o", style)
        assert "g5" in result.out
        assert [each for each in ("0f5f6a1e", ANN, BOB) if each in result.out + result.err] == []


@pytest.mark.parametrize("told_by", ["its use", "ec2"])
def test_an_ris_zone_is_found_in_a_report_that_lacks_the_column(cli, tmp_path, told_by):
    made_up = bill([ZONAL], lambda _: [ran(1, under=ZONAL), ran(int(told_by == "its use"), zone=B)])
    path = saved(tmp_path, made_up, edit=without("reservation_availability_zone"))
    records = [exported.ris(exported.ri(4, G5, A, id="zonal"))] if told_by == "ec2" else []
    found = cli.json("audit", "-f", path, *records)
    assert (found["commitments"][0]["zone"], agreement(found)) == (A, (48, 48))


def test_a_member_accounts_report_has_awss_totals_and_says_what_it_lacks(cli, tmp_path):
    def only(account):
        return lambda rows: [
            row | {"bill_payer_account_id": "999999999999"}
            for row in rows
            if row["line_item_usage_account_id"] == account
        ]

    owners = cli.json("audit", "-f", saved(tmp_path, every_kind(), edit=only(ANN)))
    assert (totals(owners), agreement(owners)) == (EVERY_KIND, (48, 48))
    assert "member account" in owners["warnings"][0]
    borrowers = cli.json("audit", "-f", saved(tmp_path, every_kind(), edit=only(BOB)))
    assert totals(borrowers) == {"zonal": (48, 48, None, None), "plan": (None, None, None, None)}


@pytest.mark.parametrize("style", [BillFormat.CUR2, BillFormat.FOCUS])
def test_a_daily_report_has_its_totals_and_no_hour_to_compare(cli, tmp_path, style):
    def by_day(rows):
        for row in rows:
            start, end, *_ = row
            if row.get("line_item_line_item_type") != "RIFee":
                day = int(row[start][8:10])
                row = row | {start: f"2026-07-{day:02}T00:00:00Z", end: f"2026-07-{day + 1:02}T00:00:00Z"}
            yield row

    path = saved(tmp_path, every_kind(), style, edit=by_day)
    found = cli.json("audit", "-f", path)
    assert (totals(found), found["on_demand_cost"], agreement(found)) == (EVERY_KIND, 9, (0, 0))
    assert "by the day or the month" in found["warnings"][-1]
    cli("renewals", "-f", path).refused("by the day or the month")


@pytest.mark.parametrize(("invoice", "idle"), [("", 48 * 3), ("1234", 744 * 4 - 48)])
def test_hours_still_to_come_are_not_idle(cli, tmp_path, invoice, idle):
    made_up = replace(bill([ZONAL], lambda _: [ran(1, under=ZONAL)]), end=JULY + timedelta(days=31))
    path = saved(tmp_path, made_up, edit=lambda rows: [row | {"bill_invoice_id": invoice} for row in rows])
    assert totals(cli.json("audit", "-f", path)) == {"zonal": (48, 0, idle, pytest.approx(idle * 0.6))}


def test_a_plan_that_was_paid_for_up_front_is_not_taken_for_its_fee(cli, tmp_path):
    def half_up_front(rows):
        rows = without("savings_plan_total_commitment_to_date")(rows)
        is_fee = "SavingsPlanRecurringFee".__eq__
        return [
            row | {"line_item_unblended_cost": 0.25} if is_fee(row["line_item_line_item_type"]) else row
            for row in rows
        ]

    found = cli.json("audit", "-f", saved(tmp_path, every_kind(), edit=half_up_front))
    assert totals(found)["plan"] == (None, None, None, None)


def test_the_ledger_is_set_beside_the_bill_by_pool_and_day(cli, tmp_path, monkeypatch):
    books = Books().for_commands(monkeypatch)
    books.ec2.buy(G5, A, 4)
    books.ec2.launch(G5, A)
    books.sweep()
    books.sweep_for(minutes=49 * 60, every=5)
    account = books.ec2.account
    ri = ZONAL._replace(account=account)
    # On the second day, the bill has short runs that fell between the sweeps.
    made_up = bill([ri], lambda number: [ran(1 + 0.25 * (number >= 24), account=account, under=ri)])
    found = cli.json("audit", "-f", saved(tmp_path, replace(made_up, payer=account)))
    first, second = found["pool_days"]
    assert (first["pool_id"], first["billed_used_hours"], first["used_hours"], first["agrees"]) == (
        POOL,
        24,
        24,
        True,
    )
    assert (second["billed_used_hours"], second["used_hours"], second["agrees"]) == (30, 24, False)
    assert "pools an RI's seconds" in second["why"]
