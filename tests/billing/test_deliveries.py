"""A bill as AWS delivers it and as users keep it. It never gives a wrong total."""

import gzip
import json
import sys
import zipfile
from datetime import timedelta

import duckdb
import pytest

from harness.athena import AthenaStandIn
from tests.billing.bills import JULY, ZONAL, as_parquet, bill, every_kind, ran, saved, totals, without
from zonal_ri.sandbox.bill_rows import BillFormat

MONTH = "report/20260701-20260801"


def paying(hours, start=JULY):
    return bill([], lambda _: [ran(1), ran(1, "g6.xlarge")], hours, start)


def cost(cli, *arguments):
    return cli.json("audit", *arguments)["on_demand_cost"]


def manifest(path, *keys):
    listed = {
        "reportKeys": [f"prefix/{key}" for key in keys],
        "billingPeriod": {"start": "20260701T000000.000Z"},
    }
    path.write_text(json.dumps(listed))


@pytest.fixture
def restated(tmp_path):
    """July was delivered at 10 hours and at 20, the second time in two parts and a spare one."""
    saved(tmp_path, paying(10), name=f"{MONTH}/zzz/report-1.csv.gz")
    manifest(tmp_path / MONTH / "zzz/report-Manifest.json", f"{MONTH}/zzz/report-1.csv.gz")
    parts = [f"{MONTH}/aaa/report-{number}.csv.gz" for number in (1, 2, 3)]
    saved(tmp_path, paying(20), name=parts[0], edit=lambda rows: rows[::2])
    saved(tmp_path, paying(20), name=parts[1], edit=lambda rows: rows[1::2])
    (tmp_path / parts[2]).write_bytes(gzip.compress(b""))
    for folder in (MONTH, f"{MONTH}/aaa"):
        manifest(tmp_path / folder / "report-Manifest.json", *parts)
    return tmp_path / "report"


def test_a_restated_month_counts_once(cli, restated):
    assert cost(cli, "-f", restated) == 36
    assert cost(cli, "-f", restated.parent / MONTH / "report-Manifest.json") == 36
    assert cost(cli, "-f", restated, "-f", restated.parent / MONTH) == 36


def test_a_month_with_no_manifest_is_read_beside_one_that_has_its_own(cli, restated):
    saved(restated, paying(5, JULY + timedelta(days=31)), name="20260801-20260901/report-1.csv")
    assert cost(cli, "-f", restated) == 45
    assert (cost(cli, "-f", restated, "--since=2026-08"), cost(cli, "-f", restated, "--until=2026-07")) == (
        9,
        36,
    )


def test_a_part_that_is_missing_is_not_taken_from_an_earlier_delivery(cli, restated):
    (restated.parent / MONTH / "aaa/report-1.csv.gz").unlink()
    cli("audit", "-f", restated).refused("aaa/report-1.csv.gz", "missing")


def test_with_no_latest_manifest_two_deliveries_are_refused(cli, restated):
    (restated.parent / MONTH / "report-Manifest.json").unlink()
    cli("audit", "-f", restated).refused("which is the later")
    for path in restated.rglob("*.json"):
        path.unlink()
    cli("audit", "-f", restated).refused("zzz/report-1.csv.gz", "count twice")


def test_with_no_manifest_the_parts_of_one_delivery_add_up(cli, restated):
    assert (
        cost(
            cli,
            *(word for n in (1, 2) for word in ("-f", restated.parent / MONTH / f"aaa/report-{n}.csv.gz")),
        )
        == 36
    )


def test_the_same_month_in_two_encodings_is_refused(cli, tmp_path):
    as_parquet(saved(tmp_path, every_kind()))
    cli("audit", "-f", tmp_path).refused("count twice")


def test_the_latest_of_an_exports_dated_deliveries_is_read(cli, tmp_path):
    for hours, run in ((20, "2026-07-02T08:00:00.000Z-a"), (10, "2026-07-01T20:00:00.000Z-b")):
        key = f"data/BILLING_PERIOD=2026-07/{run}/x-00001.csv.gz"
        saved(tmp_path, paying(hours), name=key)
        path = tmp_path / f"metadata/BILLING_PERIOD=2026-07/{run}/x-Manifest.json"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps({"dataFiles": [f"s3://bucket/x/{key}"]}))
    assert cost(cli, "-f", tmp_path) == 36


def test_from_s3(cli, world, restated):
    s3 = world.sandbox.client("s3")
    s3.create_bucket(Bucket="bills")
    for path in filter(lambda path: path.is_file(), restated.rglob("*")):
        s3.put_object(
            Bucket="bills", Key=f"prefix/{path.relative_to(restated.parent)}", Body=path.read_bytes()
        )
    assert cost(cli, "-f", "s3://bills/prefix/report") == 36
    cli("audit", "-f", "s3://bills/prefix/rep").refused("holds no")
    cli("audit", "-f", "s3://no-such-bucket/").refused("NoSuchBucket", status=1)


def zipped(data, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("report.csv", data)
        archive.writestr("__MACOSX/._report.csv", b"\0")
    return path.read_bytes()


@pytest.mark.parametrize(
    "resave",
    [
        lambda data, _: b"\xef\xbb\xbf" + data,
        lambda data, _: data.replace(b"\r\n", b"\n").rstrip(),
        lambda data, _: data.replace(b",", b";"),
        lambda data, _: data.replace(b"011111111111,", b"11111111111,"),
        lambda data, _: gzip.compress(data),
        zipped,
    ],
)
def test_how_it_was_saved_and_named_makes_no_difference(cli, tmp_path, resave):
    clean = saved(tmp_path, every_kind(), BillFormat.LEGACY)
    path = tmp_path / "Ann's [July] {bill}*.csv"
    path.write_bytes(resave(clean.read_bytes(), path))
    assert cli.json("audit", "-f", path) == cli.json("audit", "-f", clean)


@pytest.mark.parametrize("kind", ["csv", "gzip", "zip", "parquet"])
def test_a_truncated_file_is_refused(cli, tmp_path, kind):
    path = saved(tmp_path, every_kind())
    data = path.read_bytes()
    whole = {
        "csv": lambda: data,
        "gzip": lambda: gzip.compress(data),
        "zip": lambda: zipped(data, tmp_path / "z"),
        "parquet": lambda: as_parquet(path).read_bytes(),
    }[kind]()
    path.write_bytes(whole[: len(whole) * 2 // 3])
    cli("audit", "-f", path).refused("bill.csv", "truncated")


def changing(**cells):
    return lambda rows: [rows[0] | cells, *rows[1:]]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (without("line_item_usage_amount"), "no column line_item_usage_amount"),
        (without("reservation_reservation_a_r_n"), "name no commitment"),
        (changing(line_item_currency_code="CNY"), "CNY and USD"),
        (lambda rows: [row | {"line_item_currency_code": "CNY"} for row in rows], "is in CNY"),
        (changing(line_item_usage_amount="1,5"), "1,5"),
        (changing(line_item_usage_amount=""), "no amount"),
        (changing(line_item_usage_amount="NaN"), "not a number"),
        (changing(line_item_usage_start_date="7/1/2026 0:00"), "spreadsheet"),
        (changing(line_item_usage_account_id="2.22222E+11"), "spreadsheet"),
        (lambda rows: [row | {"line_item_line_item_type": "Tax"} for row in rows], "no EC2 instance"),
        (
            lambda _: [{"Service": "Service total", "EC2-Instances($)": 12, "Total costs($)": 12}],
            "Cost Explorer",
        ),
        (lambda _: [{"name": "Ann"}], "neither a Cost and Usage Report"),
    ],
)
def test_a_bill_that_cannot_give_a_right_total_names_the_cause(cli, tmp_path, edit, cause):
    cli("audit", "-f", saved(tmp_path, bill([ZONAL], lambda _: [ran(1, under=ZONAL)]), edit=edit)).refused(
        cause
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "no bill"),
        (["-f", "nowhere.csv"], "no such file"),
        (["-f", "-"], "standard input"),
        (["--athena", "bills; DROP TABLE x"], "DATABASE.TABLE"),
        (["--athena", "a.b", "-f", "x.csv"], "leave one out"),
        (["--athena", "a.b", "--since", "2026-07-15"], "whole months"),
    ],
)
def test_bad_options_are_refused(cli, words, cause):
    cli("audit", *words).refused(cause)


def test_without_the_extra_it_says_what_to_install(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    monkeypatch.delitem(sys.modules, "zonal_ri.billing.engine", raising=False)
    cli("audit", "-f", saved(tmp_path, paying(1))).refused("duckdb", "billing")


def test_through_athenas_api(cli, world, tmp_path, monkeypatch):
    path = as_parquet(saved(tmp_path, every_kind()))
    database = duckdb.connect()
    database.execute(
        f"CREATE SCHEMA cur; CREATE TABLE cur.data AS SELECT *, '2026-07' AS billing_period FROM '{path}'"
    )

    def run(sql):
        result = database.execute(sql)
        return [(name, str(kind)) for name, kind, *_ in result.description], result.fetchall()

    athena = AthenaStandIn(world.sandbox, monkeypatch, run)
    assert totals(cli.json("audit", "--athena", "cur.data", "--since=2026-07")) == totals(
        cli.json("audit", "-f", path)
    )
    assert "billing_period AS varchar), 1, 7) >= '2026-07'" in athena.queries[0]
    database.execute("ALTER TABLE cur.data ALTER line_item_usage_amount TYPE varchar USING 'many'")
    cli("audit", "--athena", "cur.data").refused("Athena's query failed", "many", status=1)
