"""The query gives the same rows on Trino, which is Athena's engine, as on DuckDB."""

import shutil

import duckdb
import numpy as np
import pytest

from harness.athena import AthenaStandIn
from harness.processes.trino import trino
from harness.world import needs_data
from tests.billing.bills import REAL_MONTHS, as_parquet, every_kind, saved
from zonal_ri.billing.athena import Athena
from zonal_ri.billing.engine import reduce_bill
from zonal_ri.billing.lines import parse_time
from zonal_ri.billing.query import NUMBERS, Months
from zonal_ri.sandbox.bill_rows import BillFormat

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with trino(tmp_path_factory.mktemp("trino")) as started:
        started.run("CREATE SCHEMA cur")
        yield started


def rows_of(source):
    reduced = reduce_bill(source, Months("2018-01"), None, lambda line: None)
    numbers = np.array([reduced.numbers[name] for name in NUMBERS]).T
    rows = {}
    for text, period, figures in zip(reduced.text_of, reduced.period_of, numbers.tolist(), strict=True):
        texts = {name: each for name, each in reduced.texts[text].items() if each}
        # The two engines spell a time differently.
        texts |= {name: parse_time(texts[name]) for name in ("term_start", "term_end") if name in texts}
        rows[frozenset(texts.items()), *map(parse_time, reduced.periods[period])] = figures
    return rows


@pytest.mark.parametrize("bill", [pytest.param("real", marks=needs_data), BillFormat.CUR2, BillFormat.FOCUS])
def test_both_engines_give_the_same_rows(server, world, cli, tmp_path, monkeypatch, bill):
    path = REAL_MONTHS[0] if bill == "real" else as_parquet(saved(tmp_path, every_kind(), bill))
    (tmp_path / "table").mkdir()
    shutil.copy(path, tmp_path / "table/part.parquet")
    described = duckdb.connect().execute(f"DESCRIBE FROM '{path}'").fetchall()
    columns = ", ".join(f'"{name}" {kind.removesuffix(" WITH TIME ZONE")}' for name, kind, *_ in described)
    location = (tmp_path / "table").as_uri()
    server.run(
        f"CREATE TABLE cur.{bill} ({columns}) WITH (format = 'PARQUET', external_location = '{location}')"
    )
    AthenaStandIn(world.sandbox, monkeypatch, server.run)

    on_trino = rows_of(Athena(table=f"cur.{bill}", workgroup="primary", output=None, region=None))
    on_duckdb = rows_of([str(path)])
    assert on_trino.keys() == on_duckdb.keys()
    assert len(on_trino) > 100
    np.testing.assert_allclose([on_trino[key] for key in on_duckdb], list(on_duckdb.values()), atol=1e-9)
    assert cli("audit", "--athena", f"cur.{bill}").out == cli("audit", "-f", path).out
