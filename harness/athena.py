"""Athena's API before a sandbox. Another engine runs the query, and the result goes to the sandbox's S3."""

import csv
import io
import json

from werkzeug import Request, Response

_BUCKET = "athena-results"


class AthenaStandIn:
    def __init__(self, sandbox, monkeypatch, run):
        """`run` takes SQL, and gives the columns, as names and types, and the rows."""
        self.queries = []
        self._run = run
        self._s3 = sandbox.client("s3")
        self._s3.create_bucket(Bucket=_BUCKET)
        self._inner = sandbox._server.app
        self._status = {}
        monkeypatch.setattr(sandbox._server, "app", self._serve)

    def _serve(self, environ, start_response):
        if "/athena/aws4_request" not in environ.get("HTTP_AUTHORIZATION", ""):
            return self._inner(environ, start_response)
        match environ["PATH_INFO"].split("/")[1:]:
            case ["data-catalogs", _, "databases", database, "tables", table]:
                answer = self._table_metadata(database, table)
            case ["query-executions"]:
                answer = self._start(json.loads(Request(environ).data))
            case ["query-executions", _]:
                answer = self._execution()
        return Response(json.dumps(answer))(environ, start_response)

    def _table_metadata(self, database, table):
        columns, _ = self._run(f"SELECT * FROM {database}.{table} LIMIT 0")
        return {"TableMetadata": {"Columns": [{"Name": name, "Type": kind} for name, kind in columns]}}

    def _start(self, request):
        self.queries.append(request["QueryString"])
        try:
            columns, rows = self._run(request["QueryString"])
        except Exception as error:
            self._status = {"State": "FAILED", "StateChangeReason": str(error)}
        else:
            self._status = {"State": "SUCCEEDED"}
            self._s3.put_object(
                Bucket=_BUCKET, Key="1.csv", Body=_as_athena_writes([[n for n, _ in columns], *rows])
            )
        return {"QueryExecutionId": "1"}

    def _execution(self):
        result = {"OutputLocation": f"s3://{_BUCKET}/1.csv"}
        return {"QueryExecution": {"Status": self._status, "ResultConfiguration": result}}


def _as_athena_writes(rows):
    """Every value is quoted, and a null is left empty."""

    def cell(value):
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="").writerow([value])
        return "" if value is None else text.getvalue()

    return "".join(",".join(map(cell, row)) + "\n" for row in rows).encode()
