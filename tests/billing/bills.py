"""Small bills whose every row is written out, so that the totals can be worked out by hand."""

from datetime import UTC, datetime, timedelta

import duckdb

from harness.world import DATA, G5, A, B
from zonal_ri.sandbox.bill_rows import HOUR, BillFormat, Bought, Charge, MadeUpBill, write_csv

ANN, BOB = "011111111111", "222222222222"
JULY = datetime(2026, 7, 1, tzinfo=UTC)
TERM = (JULY - timedelta(days=300), JULY + timedelta(days=65))
PRICES = {G5: 1.0, "m5.large": 0.1, "m5.xlarge": 0.2, "c5.xlarge": 0.2, "g6.xlarge": 0.8}
REAL_MONTHS = [DATA / f"bills/cur-2018-{month}.snappy.parquet" for month in (10, 11, 12)]

ZONAL = Bought("zonal", ANN, 4, *TERM, G5, A, unit_cost=0.6)
REGIONAL = Bought("regional", ANN, 2, *TERM, "m5.xlarge", unit_cost=0.12)
PLAN = Bought("plan", ANN, 0.5, TERM[0], JULY + timedelta(days=900))


def ran(amount, instance_type=G5, zone=A, account=ANN, under=None, rate=1):
    return Charge(JULY, account, zone, instance_type, amount, PRICES[instance_type], under, rate)


def bill(commitments, each_hour, hours=48, start=JULY):
    """`each_hour` gives the charges of an hour, by its number."""
    charges = [
        each._replace(hour=start + n * HOUR) for n in range(hours) for each in each_hour(n) if each.amount
    ]
    return MadeUpBill(
        payer=ANN, start=start, end=start + hours * HOUR, commitments=commitments, charges=charges
    )


def every_kind(**settings):
    """Each hour, the Zonal RI has 2 slots used, 1 lent and 1 idle. The plan is full only on the first day."""

    def each_hour(number):
        yield ran(2, under=ZONAL)
        yield ran(1, account=BOB, under=ZONAL)
        yield ran(3, "m5.large", B, under=REGIONAL, rate=0.5)
        if number < 24:
            yield ran(0.625, zone=B, under=PLAN, rate=0.8)
            yield ran(0.375, zone=B)
        else:
            yield ran(1, "c5.xlarge", account=BOB, under=PLAN, rate=0.15)

    return bill([ZONAL, REGIONAL, PLAN], each_hour, **settings)


def saved(folder, made_up, style=BillFormat.CUR2, name="bill.csv", edit=lambda rows: rows):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    write_csv(path, edit(made_up.rows(style)))
    return path


def as_parquet(path):
    """With times and numbers typed, as AWS writes them."""
    target = path.with_suffix(".parquet")
    ids = [name for name in path.read_text().partition("\n")[0].split(",") if "ccount" in name]
    types = dict.fromkeys(ids, "varchar")
    with duckdb.connect() as database:
        database.execute(f"COPY (FROM read_csv('{path}', types = {types})) TO '{target}'")
    return target


def without(*columns):
    return lambda rows: [{name: row[name] for name in row if name not in columns} for row in rows]


def totals(found):
    names = ("used_hours", "lent_hours", "idle_hours", "idle_cost")
    return {each["id"]: tuple(each[name] for name in names) for each in found["commitments"]}
