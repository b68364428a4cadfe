"""Runs the query where the bill already is. Only its result, which is small, comes to this machine."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zonal_ri import aws
from zonal_ri.billing.deliveries import download
from zonal_ri.billing.query import Layout, Months, quoted
from zonal_ri.errors import AwsError, InputError, ZonalRiError
from zonal_ri.inventory.listings import naming

_CATALOG = "AwsDataCatalog"
_POLL_SECONDS = 1
_POLLS_A_NOTE = 5


@dataclass(frozen=True, kw_only=True)
class Athena:
    table: str  # DATABASE.TABLE
    workgroup: str
    output: str | None  # a prefix in S3 for the result, if the workgroup has none
    region: str | None

    def run(
        self, months: Months, result: Path, note: Callable[[str], None], sleep: Callable[[float], None]
    ) -> Layout:
        """Writes the query's rows to `result`, as CSV."""
        names = re.fullmatch(r"([\w-]+)\.([\w-]+)", self.table)
        if not names:
            raise InputError(f"--athena {self.table}: write it as DATABASE.TABLE")
        client = aws.client("athena", aws.PERSISTENT, region=self.region)
        with aws.calling("athena:GetTableMetadata"):
            table = client.get_table_metadata(
                CatalogName=_CATALOG, DatabaseName=names[1], TableName=names[2], WorkGroup=self.workgroup
            )
        columns = [*table["TableMetadata"]["Columns"], *table["TableMetadata"].get("PartitionKeys", ())]
        with naming(self.table):
            layout = Layout.of([(column["Name"], column["Type"]) for column in columns])

        where_to = {"ResultConfiguration": {"OutputLocation": self.output}} if self.output else {}
        with aws.calling("athena:StartQueryExecution"):
            query_id = client.start_query_execution(
                QueryString=layout.reduction(f"{quoted(names[1])}.{quoted(names[2])}", months),
                QueryExecutionContext={"Catalog": _CATALOG},
                WorkGroup=self.workgroup,
                **where_to,
            )["QueryExecutionId"]
        try:
            execution = _wait_for(client, query_id, note, sleep)
        except KeyboardInterrupt:
            with suppress(ZonalRiError), aws.calling("athena:StopQueryExecution"):
                client.stop_query_execution(QueryExecutionId=query_id)  # it is charged for while it reads
            raise
        s3 = aws.client("s3", aws.PERSISTENT, region=self.region)
        download(s3, execution["ResultConfiguration"]["OutputLocation"], result)
        return layout


def _wait_for(client: Any, query_id: str, note: Callable[[str], None], sleep: Callable[[float], None]) -> Any:
    polls = 0
    while True:
        with aws.calling("athena:GetQueryExecution"):
            execution = client.get_query_execution(QueryExecutionId=query_id)["QueryExecution"]
        status = execution["Status"]
        if status["State"] in ("FAILED", "CANCELLED"):
            raise AwsError(f"Athena's query {status['State'].lower()}: {status.get('StateChangeReason')}")
        if status["State"] == "SUCCEEDED" or polls % _POLLS_A_NOTE == 0:
            note(
                "Athena has read "
                f"{execution.get('Statistics', {}).get('DataScannedInBytes', 0) / 1e9:,.1f} GB"
            )
        if status["State"] == "SUCCEEDED":
            return execution
        polls += 1
        sleep(_POLL_SECONDS)
