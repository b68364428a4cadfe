"""`audit` on generated months of 10 and 100 million rows, against DuckDB's bare scan of the same columns.

ROWS=10000000 runs one size.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from zonal_ri.billing.query import CUR

SIZES = [int(os.environ["ROWS"])] if "ROWS" in os.environ else [10_000_000, 100_000_000]
_HOURS = 744
_ROWS_A_FILE = 5_000_000
_MOST_CSV_ROWS = 10_000_000
_ACCOUNTS, _FAMILIES = 20, 10

# A third of the rows are instances, of 30 types in 3 zones and 20 accounts. One in eight is a part-hour.
# The first account's instances in one zone are under Zonal RIs, and the second's m0 family under a plan.
# It is for timing: part-hours leave its RIs idle beside paid usage, as AWS would not.
_ROWS = f"""
WITH numbered AS (
    SELECT n // $each_hour AS hour, n % $each_hour AS resource FROM range($first, $last) AS rows (n)
), drawn AS (
    SELECT *, resource % 3 = 0 AS is_instance, hash(resource, 1) % {_ACCOUNTS} AS account,
        hash(resource, 2) % {_FAMILIES} AS family, hash(resource, 3) % 3 AS size,
        hash(resource, 4) % 3 AS zone,
        CASE WHEN hash(resource, hour) % 8 = 0 THEN hash(hour, resource) % 3600 / 3600 ELSE 1 END AS amount
    FROM numbered
), priced AS (
    SELECT *, 0.1 * (size + 1) * (1 + family / 10) AS price,
        is_instance AND account = 0 AND zone = 0 AS under_ri,
        is_instance AND account = 1 AND family = 0 AS under_plan
    FROM drawn
)
SELECT TIMESTAMP '2026-07-01' + to_hours(hour) AS line_item_usage_start_date,
    TIMESTAMP '2026-07-01' + to_hours(hour + 1) AS line_item_usage_end_date,
    CASE WHEN under_ri THEN 'DiscountedUsage' WHEN under_plan THEN 'SavingsPlanCoveredUsage' ELSE 'Usage' END
        AS line_item_line_item_type,
    CASE WHEN resource % 3 < 2 THEN 'AmazonEC2' ELSE 'AmazonS3' END AS line_item_product_code,
    '100000000000' AS bill_payer_account_id, (100000000000 + account)::varchar AS line_item_usage_account_id,
    CASE WHEN is_instance THEN 'BoxUsage:m' || family || '.' || 2 * (size + 1) || 'xlarge'
        ELSE ['EBS:VolumeUsage.gp3', 'DataTransfer-Out-Bytes', 'Requests-Tier1'][size::int + 1] END
        AS line_item_usage_type,
    'RunInstances' AS line_item_operation, 'us-east-1' || chr(97 + zone::int) AS line_item_availability_zone,
    'i-' || hex(hash(resource)) AS line_item_resource_id, 'USD' AS line_item_currency_code,
    amount::double AS line_item_usage_amount,
    (amount * price * (NOT under_ri)::int)::double AS line_item_unblended_cost,
    price::varchar AS pricing_public_on_demand_rate,
    CASE WHEN under_ri THEN 'arn:aws:ec2:us-east-1:100000000000:reserved-instances/' || (3 * family + size)
        ELSE '' END AS reservation_reservation_a_r_n,
    CASE WHEN under_plan THEN 'arn:aws:savingsplans::100000000001:savingsplan/plan' ELSE '' END
        AS savings_plan_savings_plan_a_r_n,
    CASE WHEN under_plan THEN price * 0.7 END AS savings_plan_savings_plan_rate,
    '' AS reservation_availability_zone, '' AS reservation_number_of_reservations
FROM priced
"""
_FEES = f"""
SELECT * REPLACE (
    TIMESTAMP '2026-07-01' AS line_item_usage_start_date, TIMESTAMP '2026-08-01' AS line_item_usage_end_date,
    'RIFee' AS line_item_line_item_type,
    replace(line_item_usage_type, 'Box', 'Heavy') AS line_item_usage_type,
    count * {_HOURS}.0 AS line_item_usage_amount, count * 100.0 AS line_item_unblended_cost,
    'us-east-1a' AS reservation_availability_zone, count::varchar AS reservation_number_of_reservations
) FROM (
    SELECT *, count(*) OVER (PARTITION BY reservation_reservation_a_r_n) AS count FROM ({_ROWS})
    WHERE reservation_reservation_a_r_n != ''
    QUALIFY row_number() OVER (PARTITION BY reservation_reservation_a_r_n) = 1
)
UNION ALL BY NAME
SELECT TIMESTAMP '2026-07-01' + to_hours(hour) AS line_item_usage_start_date,
    TIMESTAMP '2026-07-01' + to_hours(hour + 1) AS line_item_usage_end_date,
    'SavingsPlanRecurringFee' AS line_item_line_item_type, '100000000001' AS line_item_usage_account_id,
    'arn:aws:savingsplans::100000000001:savingsplan/plan' AS savings_plan_savings_plan_a_r_n,
    $each_hour / 100 AS line_item_unblended_cost
FROM range({_HOURS}) AS hours (hour)
"""
_SCAN = """
import duckdb, sys
duckdb.connect().execute(f"SELECT max(COLUMNS(*)) FROM (SELECT {sys.argv[2]} FROM {sys.argv[1]})").fetchall()
"""


def run():
    yield ["Bill", ">Rows", ">Bare scan, s", ">audit, s", ">Target", ">Peak MB", ">Hours compared"]
    for rows in SIZES:
        for suffix in ("parquet", "csv.gz")[: 2 if rows <= _MOST_CSV_ROWS else 1]:
            with TemporaryDirectory() as folder:
                columns = write_month(Path(folder), rows, suffix)
                read = sorted(
                    set(columns) & set(" ".join(CUR.columns.values()).split()) - {"line_item_resource_id"}
                )
                reader = "read_parquet('{}')" if suffix == "parquet" else "read_csv('{}', all_varchar = true)"
                _, scan, _ = _timed("-c", _SCAN, reader.format(f"{folder}/*.{suffix}"), ", ".join(read))
                out, seconds, peak = _timed("-m", "zonal_ri", "audit", "-f", folder, "-o", "json")
            figures = (f"{each:.1f}" for each in (scan, seconds, 2 * scan + 10))
            yield [suffix, f"{rows:,}", *figures, peak, json.loads(out)["hours_compared"]]


def write_month(folder, rows, suffix):
    """Returns its columns."""
    each_hour = rows // _HOURS
    total = each_hour * _HOURS
    database = duckdb.connect()
    database.execute("SET enable_progress_bar = false")

    def write(name, query, first, last):
        parameters = {"each_hour": each_hour, "first": first, "last": last}
        database.execute(f"COPY ({query}) TO '{folder / name}'", parameters)
        return name

    names = [
        write(f"part-{first}.{suffix}", _ROWS, first, min(total, first + _ROWS_A_FILE))
        for first in range(0, total, _ROWS_A_FILE)
    ]
    names.append(write(f"fees.{suffix}", f"SELECT * EXCLUDE (count) FROM ({_FEES})", 0, each_hour))
    (folder / "bill-Manifest.json").write_text(json.dumps({"dataFiles": names}))
    return [name for name, *_ in database.execute(f"DESCRIBE FROM '{folder / names[0]}'").fetchall()]


def _timed(*arguments):
    """What it printed, its seconds and its peak memory in MB."""
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE)
    out = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return out, time.monotonic() - began, usage.ru_maxrss // 1024
