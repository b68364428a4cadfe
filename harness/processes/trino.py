"""Trino, which is Athena's engine, on loopback. Its Hive connector reads Parquet from this machine."""

import json
import subprocess
import urllib.request
from contextlib import contextmanager, suppress

from harness.processes.tools import TOOLS, eventually, free_port, stopping

_HOME = TOOLS / "trino"
_SERVER = _HOME / "opt/trino-server"


class Trino:
    def __init__(self, port):
        self._url = f"http://127.0.0.1:{port}"
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def run(self, sql):
        """The columns, as names and types, and the rows."""
        headers = {"X-Trino-User": "test", "X-Trino-Catalog": "hive", "X-Trino-Time-Zone": "UTC"}
        request = urllib.request.Request(f"{self._url}/v1/statement", sql.encode(), headers)
        columns, rows = [], []
        while request:
            with self._opener.open(request) as response:
                page = json.load(response)
            if "error" in page:
                raise RuntimeError(page["error"]["message"])
            columns = page.get("columns", columns)
            rows += page.get("data", ())
            request = page.get("nextUri")
        return [(column["name"], column["type"]) for column in columns], rows

    def is_ready(self):
        with suppress(OSError, RuntimeError):
            return self.run("SELECT count(*) FROM system.runtime.nodes")[1] == [[1]]


@contextmanager
def trino(folder):
    port = free_port()
    for name in ("etc/catalog", "plugin", "metastore"):
        (folder / name).mkdir(parents=True)
    (folder / "plugin/hive").symlink_to(_SERVER / "plugin/hive")
    metastore = f"hive.metastore=file\nhive.metastore.catalog.dir={(folder / 'metastore').as_uri()}"
    (folder / "etc/catalog/hive.properties").write_text(f"connector.name=hive\n{metastore}\n")
    settings = {
        "node.environment": "test",
        "node.bind-ip": "127.0.0.1",
        "node.internal-address": "127.0.0.1",
        "http-server.http.port": port,
        "discovery.uri": f"http://127.0.0.1:{port}",
    }
    (folder / "etc/config.properties").write_text(
        "".join(f"{key}={each}\n" for key, each in settings.items())
    )
    command = [_HOME / "bin/java", "-Xmx2g", "-XX:TieredStopAtLevel=1", "-XX:+UseG1GC"]
    command += ["-Djdk.attach.allowAttachSelf=true", "-Dconfig=etc/config.properties"]
    command += ["-cp", _SERVER / "lib/*", "io.trino.server.TrinoServer"]
    with (
        (folder / "trino.log").open("w") as log,
        stopping(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)) as process,
    ):
        server = Trino(port)
        eventually(lambda: process.poll() is not None or server.is_ready(), seconds=240)
        assert process.poll() is None, (folder / "trino.log").read_text()[-3000:]
        yield server
