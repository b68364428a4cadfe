"""`karpenter sync` as a process of its own, as it runs in a pod."""

import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from harness.processes.tools import eventually, free_port, serving, stop
from zonal_ri.sandbox.server import TABLE


@dataclass
class Replica:
    process: Popen
    port: int
    log_file: Path

    def __enter__(self):
        return self

    def __exit__(self, *error):
        stop(self.process)

    @property
    def log(self):
        return self.log_file.read_text()

    def status(self, path):
        try:
            return self._open(path).status
        except HTTPError as error:
            return error.code

    def samples(self, name):
        """A metric's values, by the values of its labels."""
        families = text_string_to_metric_families(self._open("/metrics").read().decode())
        (family,) = (family for family in families if family.name == f"zonal_ri_{name}")
        return {tuple(sample.labels.values()): sample.value for sample in family.samples}

    @property
    def leads(self):
        return self.samples("sync_leader")[()] == 1

    def wait_for_passes(self, count):
        for _ in range(count):
            before = self.samples("sync_last_success_timestamp_seconds")
            eventually(lambda before=before: self.samples("sync_last_success_timestamp_seconds") != before)

    def _open(self, path):
        return build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{self.port}{path}")


@contextmanager
def replica(folder, kubeconfig, *arguments, **variables):
    port = free_port()
    log_file = Path(folder) / f"sync-{port}.log"
    command = ("karpenter", "sync", "--cluster=prod", f"--table={TABLE}", f"--port={port}", *arguments)
    with (
        log_file.open("w") as log,
        serving(
            port, sys.executable, "-m", "zonal_ri", *command, log=log, KUBECONFIG=kubeconfig, **variables
        ) as process,
    ):
        yield Replica(process, port, log_file)
