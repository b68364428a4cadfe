"""How `audit` and `renewals` are told where AWS's bill is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated

import typer

from zonal_ri.billing.athena import Athena
from zonal_ri.billing.query import Months
from zonal_ri.billing.report import Report
from zonal_ri.cli.option_groups import option_group
from zonal_ri.cli.options import Region, needs_extra
from zonal_ri.cli.output import warn
from zonal_ri.cli.streams import note
from zonal_ri.errors import InputError
from zonal_ri.inputs.documents.exports import Exports, load

BillFiles = Annotated[
    list[str] | None,
    typer.Option(
        "--file",
        "-f",
        metavar="PATH",
        help="The bill: a file, a folder or s3://BUCKET/PREFIX. Also JSON from the AWS CLI. Repeatable.",
    ),
]
AthenaTable = Annotated[
    str | None, typer.Option("--athena", metavar="DATABASE.TABLE", help="Query the bill in Athena instead.")
]
Workgroup = Annotated[str, typer.Option(metavar="NAME", help="Athena's workgroup.")]
AthenaOutput = Annotated[
    str | None, typer.Option(metavar="S3_URL", help="Where Athena puts its result. Default: the workgroup's.")
]
Since = Annotated[str | None, typer.Option(metavar="MONTH", help="The first month to read, as YYYY-MM.")]
Until = Annotated[str | None, typer.Option(metavar="MONTH", help="The last month to read.")]

_EXPORT_SUFFIXES = (".json", ".yaml", ".yml")


@dataclass(frozen=True, kw_only=True)
class BillSource:
    """Its fields are the commands' options."""

    files: BillFiles = None
    athena: AthenaTable = None
    workgroup: Workgroup = "primary"
    athena_output: AthenaOutput = None
    since: Since = None
    until: Until = None
    region: Region = None

    def __post_init__(self) -> None:
        for flag, month in (("--since", self.since), ("--until", self.until)):
            if month is not None and not re.fullmatch(r"[0-9]{4}-(0[1-9]|1[0-2])", month):
                raise InputError(f"{flag} {month}: a bill is read by whole months, such as 2026-07")
        if self.since and self.until and self.until < self.since:
            raise InputError(f"--until {self.until}: that is before --since {self.since}")
        if self.athena is not None and self._bills:
            raise InputError(
                f"--athena reads the bill in AWS, but {self._bills[0]} was given too: leave one out"
            )

    @property
    def is_given(self) -> bool:
        return self.athena is not None or bool(self._bills)

    @property
    def is_in_aws(self) -> bool:
        return self.athena is not None or any(path.startswith("s3://") for path in self._bills)

    @cached_property
    def exports(self) -> Exports:
        found = load(path for path in self.files or () if _is_an_export(path) and not _is_a_manifest(path))
        warn(found.warnings)
        return found

    def read(self) -> Report:
        with needs_extra("billing"):
            from zonal_ri.billing.engine import reduce_bill
        ris = self.exports.reserved_instances()
        source: Sequence[str] | Athena = self._bills
        if self.athena is not None:
            source = Athena(
                table=self.athena, workgroup=self.workgroup, output=self.athena_output, region=self.region
            )
        reduced = reduce_bill(source, Months(self.since, self.until), self.region, note)
        return Report.of(reduced, datetime.now(UTC), ris)

    @cached_property
    def _bills(self) -> list[str]:
        """A manifest stands for its folder."""
        paths = [str(Path(path).parent) if _is_a_manifest(path) else path for path in self.files or ()]
        return [path for path in paths if not _is_an_export(path)]


with_bill_source = option_group("source", BillSource)


def _is_a_manifest(path: str) -> bool:
    return path.lower().endswith("manifest.json") and Path(path).is_file()


def _is_an_export(path: str) -> bool:
    if not Path(path).is_dir():
        return path.lower().endswith(_EXPORT_SUFFIXES)
    names = [each.name.lower() for each in Path(path).rglob("[!.]*") if each.is_file()]
    return bool(names) and all(name.endswith(_EXPORT_SUFFIXES) and "manifest" not in name for name in names)
