"""The programs that .ci/tools installs, started on loopback and stopped again."""

import os
import platform
import socket
import subprocess
import time
from contextlib import contextmanager

from harness.world import ROOT

TOOLS = ROOT / ".build/tools"
ARCHITECTURE = "arm64" if platform.machine() in ("arm64", "aarch64") else "x86_64"
QUIET = {"CDK_DISABLE_CLI_TELEMETRY": "true", "CDK_DISABLE_VERSION_CHECK": "true", "SAM_CLI_TELEMETRY": "0"}


def environment(**more):
    path = [TOOLS / "cdk/node_modules/.bin", TOOLS / "conda/bin", os.environ["PATH"]]
    return os.environ | QUIET | {"PATH": os.pathsep.join(map(str, path))} | more


def run(*command, cwd=ROOT, stdin=None, **variables):
    done = subprocess.run(
        command, cwd=cwd, env=environment(**variables), input=stdin, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(check, seconds=90):
    """Other processes keep real time, so this has to poll."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return result


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def stop(process):
    process.terminate()
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


@contextmanager
def stopping(process):
    try:
        yield process
    finally:
        stop(process)


@contextmanager
def serving(port, *command, cwd=ROOT, log=None, **variables):
    with stopping(subprocess.Popen(command, cwd=cwd, env=environment(**variables), stderr=log)) as process:
        eventually(lambda: process.poll() is not None or listening(port))
        assert process.poll() is None, f"{command[0]} did not start"
        yield process
