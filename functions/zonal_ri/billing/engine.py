"""DuckDB, which streams a bill's files through the query and keeps the result."""

import glob
import gzip
import re
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import duckdb
import numpy as np

from zonal_ri.billing.athena import Athena
from zonal_ri.billing.deliveries import Fetcher, Part
from zonal_ri.billing.query import KEYS, NUMBERS, PERIOD, TERMS, Layout, Months, NotABillError, Reduced
from zonal_ri.errors import InputError

_MEMORY = "1GB"  # beyond which it spills to the scratch folder
_PROGRESS_SECONDS = 2
_TEXTS = ", ".join((*KEYS, *TERMS))
_CSV = """header = true, all_varchar = true, quote = '"', escape = '"', comment = ''"""
_LONGEST_EMPTY_GZIP = 1024


def reduce_bill(
    source: Sequence[str] | Athena, months: Months, region: str | None, note: Callable[[str], None]
) -> Reduced:
    """From files, folders and prefixes in S3, or from Athena."""
    with TemporaryDirectory(prefix="zonal-ri-") as folder, closing(Engine(Path(folder), note)) as engine:
        if isinstance(source, Athena):
            result = Path(folder, "result.csv")
            engine.load(source.run(months, result, note, time.sleep), result)
        else:
            fetcher = Fetcher(Path(folder), months, region, note)
            engine.reduce(
                [part for given in dict.fromkeys(source) for part in fetcher.parts_of(given)], months
            )
        return engine.result()


class _Batch(NamedTuple):
    """Files that have the same encoding and columns, and so can be read as one."""

    layout: Layout
    source: str
    file_number: str


class Engine:
    def __init__(self, scratch: Path, note: Callable[[str], None]) -> None:
        settings = {
            "memory_limit": _MEMORY,
            "temp_directory": str(scratch),
            "preserve_insertion_order": "false",
        }
        offline = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false"}
        self._database = duckdb.connect(config={**settings, **offline})
        self._database.execute("SET TimeZone = 'UTC'")
        self._database.execute("SET enable_progress_bar = true; SET enable_progress_bar_print = false")
        columns = [f"{name} varchar" for name in (*PERIOD, *KEYS, *TERMS)]
        columns += [f"{name} double" for name in NUMBERS]
        self._database.execute(f"CREATE TABLE reduced ({', '.join(columns)}, first_file int, last_file int)")
        self._note = note
        self._layouts: list[Layout] = []
        self._parts: list[Part] = []

    def close(self) -> None:
        self._database.close()

    def reduce(self, parts: Sequence[Part], months: Months) -> None:
        batches = list(self._batches(parts))
        if len({batch.layout.format.name for batch in batches}) > 1:
            raise InputError("the files mix a Cost and Usage Report with a FOCUS export: give only one")
        for batch in batches:
            query = batch.layout.reduction(batch.source, months, file_number=batch.file_number)
            self._run(f"INSERT INTO reduced {query}", "Reading the bill")
            self._layouts.append(batch.layout)
        self._refuse_repeats(batches, months)

    def load(self, layout: Layout, result: Path) -> None:
        """`result` is the CSV of the same query, run elsewhere."""
        self._parts = [Part("Athena's result", result)]
        self._run(f"INSERT INTO reduced FROM read_csv({_literal(result)}, {_CSV})", "Reading the result")
        self._layouts.append(layout)

    def result(self) -> Reduced:
        run = self._database.execute
        is_finite = " AND ".join(f"isfinite(coalesce({name}, 0))" for name in NUMBERS)
        if run(f"SELECT 1 FROM reduced WHERE NOT ({is_finite}) LIMIT 1").fetchall():
            raise InputError("the bill has NaN or Infinity, which is not a number")
        for table, columns in (("texts", _TEXTS), ("periods", ", ".join(PERIOD))):
            distinct = f"SELECT DISTINCT {columns} FROM reduced"
            run(f"CREATE TABLE {table} AS SELECT row_number() OVER () - 1 AS id, * FROM ({distinct})")
        same = "{0}.{1} IS NOT DISTINCT FROM reduced.{1}".format
        arrays = run(
            f"""SELECT texts.id AS text_of, periods.id AS period_of,
                {", ".join(f"coalesce({name}, 'NaN') AS {name}" for name in NUMBERS)}
            FROM reduced
            JOIN texts ON {" AND ".join(same("texts", name) for name in (*KEYS, *TERMS))}
            JOIN periods ON {" AND ".join(same("periods", name) for name in PERIOD)}
            ORDER BY texts.id"""
        ).fetchnumpy()
        texts = run(f"SELECT {_TEXTS} FROM texts ORDER BY id").fetchall()
        return Reduced(
            layouts=self._layouts,
            texts=[dict(zip((*KEYS, *TERMS), row, strict=True)) for row in texts],
            periods=run("SELECT starts, ends FROM periods ORDER BY id").fetchall(),
            text_of=np.asarray(arrays["text_of"]),
            period_of=np.asarray(arrays["period_of"]),
            numbers={name: np.asarray(arrays[name]) for name in NUMBERS},
        )

    def _batches(self, parts: Sequence[Part]) -> Iterator[_Batch]:
        alike: dict[tuple[str, Layout], list[Part]] = defaultdict(list)
        for part in {part.path.resolve(): part for part in parts}.values():
            self._parts = [part]
            try:
                if reader := _reader_for(part):
                    alike[reader, self._layout_of(reader, part)].append(part)
            except NotABillError as error:
                if not part.is_found or len(parts) == 1:
                    raise InputError(f"{part.name}: {error}") from None
                self._note(f"warning: {part.name}: ignored: {error}")
        self._parts = []
        for (reader, layout), members in alike.items():
            paths = ", ".join(_literal(part.path) for part in members)
            yield _Batch(layout, reader.format(f"[{paths}]"), f"file_index + {len(self._parts)}")
            self._parts += members

    def _layout_of(self, reader: str, part: Part) -> Layout:
        described = self._run(f"DESCRIBE FROM {reader.format(_literal(part.path))}", "Opening the bill")
        try:
            return Layout.of([(name, kind) for name, kind, *_ in described])
        except NotABillError:
            raise
        except InputError as error:
            raise InputError(f"{part.name}: {error}") from None

    def _refuse_repeats(self, batches: Sequence[_Batch], months: Months) -> None:
        """With no manifest, two files of one month may be its parts, or two deliveries of it.

        Every delivery has the month's first hour, so it is enough to look for that hour's rows in two files.
        """
        if all(part.is_listed for part in self._parts):
            return
        shared = self._database.execute(
            """SELECT min(starts) FILTER (WHERE amount > 0 AND ri_count IS NULL) FROM reduced
            GROUP BY starts[:7] HAVING min(first_file) < max(last_file)"""
        ).fetchall()
        hours = ", ".join(f"TIMESTAMP '{start[:13].replace('T', ' ')}:00:00'" for (start,) in shared if start)
        if not hours:
            return
        identity = (
            "line, resource, kind, account, usage_type, description, zone, commitment, round(amount, 6)"
        )
        rows = " UNION ALL ".join(
            f"""SELECT hash(CAST(starts AS timestamp), {identity}) AS identity, file_number
            FROM ({batch.layout.rows(batch.source, months, file_number=batch.file_number)})
            WHERE CAST(starts AS timestamp) IN ({hours})"""
            for batch in batches
        )
        repeats = f"""SELECT min(file_number) AS one, max(file_number) AS other FROM ({rows})
            GROUP BY identity HAVING one < other ORDER BY ALL LIMIT 1"""
        for one, other in self._run(repeats, "Looking for a month that is given twice"):
            raise InputError(
                f"{self._parts[one].name} and {self._parts[other].name} hold the same rows, so a month would "
                "count twice: give only its latest delivery, or add its manifest"
            )

    def _run(self, query: str, doing: str) -> list[tuple[Any, ...]]:
        """On a thread, so that this one can show progress and hear Ctrl-C."""
        with self._naming_the_file(), ThreadPoolExecutor(1) as thread:
            running = thread.submit(lambda: self._database.execute(query).fetchall())
            try:
                while not wait([running], _PROGRESS_SECONDS).done:
                    self._note(f"{doing}: {max(0, self._database.query_progress()):.0f}%")
            except KeyboardInterrupt:
                self._database.interrupt()
                raise
            return running.result()

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except duckdb.OutOfMemoryException:
            raise MemoryError from None
        except duckdb.Error as error:
            text = str(error)
            named = [part for part in self._parts if re.search(rf"{re.escape(str(part.path))}\b", text)]
            suspects = named or self._parts
            name = suspects[0].name if len(suspects) == 1 else "a file of the bill"
            raise InputError(f"{name}: it is damaged, truncated or edited: {_gist(text)}") from None


def _reader_for(part: Part) -> str | None:
    """DuckDB's function, with a place for the paths. None for one of a delivery's spare, empty files."""
    with part.path.open("rb") as file:
        start = file.read(_LONGEST_EMPTY_GZIP)
    if start.startswith(b"PAR1"):
        return "read_parquet({}, hive_partitioning = false)"
    compression = "gzip" if start.startswith(b"\x1f\x8b") else "none"
    with suppress(EOFError, OSError, zlib.error):  # it is longer than that, or DuckDB will say what is wrong
        start = gzip.decompress(start) if compression == "gzip" else start
    if start:
        return f"read_csv({{}}, {_CSV}, compression = '{compression}', hive_partitioning = false)"
    if not part.is_listed:
        raise NotABillError("the file is empty")
    return None


def _literal(path: Path) -> str:
    """DuckDB takes a path for a pattern."""
    return "'" + glob.escape(str(path.absolute())).replace("'", "''") + "'"


def _gist(error: str) -> str:
    """Without the row itself, which holds the user's tags, and without DuckDB's advice on its options."""
    lines = [
        line.strip() for line in re.split(r"Possible [fF]ix|Possible Solution|LINE \d", error)[0].splitlines()
    ]
    kept = [line for line in lines if line and not line.startswith("Original Line")]
    return re.sub(r"^[\w ]+ Error: ", "", " ".join(kept[:2]))[:300]
