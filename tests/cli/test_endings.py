"""Ctrl-C, a full disk and a closed pipe end every command with a status, and leak no claim."""

import gc
import os
import random
import signal
import subprocess
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from queue import Queue

import highspy
import pytest

from harness.objects import catalog, gpu_claim, original
from harness.world import G5, POOL, A
from tests.consolidation.scenes import default, mergeable
from zonal_ri import Ledger, UnavailableError
from zonal_ri.ledger import claims
from zonal_ri.sandbox.server import TABLE
from zonal_ri.solver import Program

FULL = Path("/dev/full")
pytestmark = pytest.mark.skipif(not FULL.exists(), reason="there is no /dev/full")

ZONAL_RI = [sys.executable, "-m", "zonal_ri"]
NO_SPACE = "error: the output was not written: no space left on device"
COMMANDS = [
    ("--help",),
    ("--version",),
    ("report",),
    ("explain", POOL),
    ("offerings",),
    ("claim", POOL, "job"),
    ("release", POOL, "job", "token"),
    ("mark-unavailable", G5, A, "spot"),
    ("instance-types", catalog(), "-o", "json"),
    ("place", catalog(), gpu_claim("job")),
    ("consolidate", catalog(), mergeable(), default()),
    ("metrics", "--once", catalog()),
    ("karpenter", "render", "--cluster=prod", catalog(), original()),
]
PLACE = ("place", "--claim", catalog(), [gpu_claim("a"), gpu_claim("b"), gpu_claim("c")])


@pytest.fixture
def reserved(world, monkeypatch):
    monkeypatch.setenv("ZONAL_RI_TABLE", TABLE)
    world.reserve(3)
    return world


@contextmanager
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as stream:
        yield stream


def full_disk():
    return FULL.open("w")


def errors(text):
    return [line for line in text.splitlines() if not line.startswith("warning: ")]


def open_claims(world):
    return [claim.claim_id for claim in world.ledger.snapshot().claims]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
@pytest.mark.parametrize(("output", "said"), [(full_disk, [NO_SPACE]), (closed_pipe, [])])
def test_output_that_cannot_be_written_fails_every_command(reserved, cli, command, output, said):
    with output() as stream, redirect_stdout(stream), redirect_stderr(sys.stderr):
        result = cli(*command)
    assert (result.status, errors(result.err)) == (1, said)


@pytest.mark.parametrize("command", [["--version"], ["sandbox", "--port=0"]], ids=lambda c: c[0])
def test_a_full_disk_does_not_come_back_as_python_exits(command, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with full_disk() as full:
        done = subprocess.run(
            [*ZONAL_RI, *command], stdout=full, stderr=subprocess.PIPE, text=True, timeout=120
        )
    assert (done.returncode, done.stderr.splitlines()[-1], "Traceback" in done.stderr) == (1, NO_SPACE, False)


def test_an_error_keeps_its_status_when_it_cannot_be_shown(cli):
    with full_disk() as stream, redirect_stderr(stream):
        assert cli("report", "-f", "nowhere.json").status == 2


def test_a_name_that_the_locale_cannot_write_is_spelled_out(cli, tmp_path):
    with (tmp_path / "out").open("w", encoding="ascii") as stream, redirect_stdout(stream):
        assert cli("place", catalog(), gpu_claim("größe")).status == 0
    assert "gr\\xf6\\xdfe" in (tmp_path / "out").read_text()


def test_an_unwritable_cache_is_only_a_warning(world, cli, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cli.save(b"a file, where a folder must be")))
    placed = cli.json("place", gpu_claim("job"))
    assert (placed["hourly_cost"], "was not cached" in placed["warnings"][0]) == (0.526, True)


@pytest.mark.parametrize("output", [full_disk, closed_pipe])
def test_place_releases_the_claims_that_it_could_not_print_and_no_others(reserved, cli, output):
    reserved.ledger.claim(POOL, "b")
    with output() as stream, redirect_stdout(stream), redirect_stderr(sys.stderr):
        assert cli(*PLACE).status == 1
    assert open_claims(reserved) == ["b"]


@pytest.mark.parametrize("output", [full_disk, closed_pipe])
def test_claim_releases_a_new_claim_that_it_could_not_print_and_keeps_an_earlier_one(reserved, cli, output):
    cli.json("claim", POOL, "earlier")
    cli.json("claim", POOL, "longer", "--ttl=1h")
    for claim_id in ("earlier", "longer", "new"):
        with output() as stream, redirect_stdout(stream), redirect_stderr(sys.stderr):
            assert cli("claim", POOL, claim_id).status == 1
    assert sorted(open_claims(reserved)) == ["earlier", "longer"]


def test_place_releases_its_claims_when_standard_output_is_closed(reserved, cli):
    with redirect_stdout(None):
        cli(*PLACE).refused("standard output is closed", status=1)
    assert open_claims(reserved) == []


def test_claims_that_could_not_be_released_are_pointed_out(reserved, cli, monkeypatch):
    def throttled(*_):
        raise UnavailableError("throttled")

    monkeypatch.setattr(Ledger, "release", throttled)
    with closed_pipe() as stream, redirect_stdout(stream), redirect_stderr(sys.stderr):
        assert "not released, and will expire: throttled" in cli(*PLACE).err


@pytest.mark.parametrize("command", [PLACE, ("claim", POOL, "b")], ids=lambda command: command[0])
def test_ctrl_c_releases_even_the_claim_whose_answer_was_on_its_way(reserved, cli, monkeypatch, command):
    take = claims.take

    def interrupted(table, pool_id, claim_id, *more):
        outcome = take(table, pool_id, claim_id, *more)
        if claim_id == "b":
            raise KeyboardInterrupt
        return outcome

    monkeypatch.setattr(claims, "take", interrupted)
    result = cli(*command)
    assert (result.status, result.out, errors(result.err), open_claims(reserved)) == (130, "", [], [])


INTERRUPTED_IMPORT = """
import runpy, signal, sys

def interrupt(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
runpy.run_module("zonal_ri", run_name="__main__")
"""


@pytest.mark.parametrize("module", ["boto3", "typer", "numpy._core._multiarray_umath", "moto"])
def test_ctrl_c_during_an_import_is_quiet(module):
    program = INTERRUPTED_IMPORT.format(module=module)
    done = subprocess.run([sys.executable, "-c", program, "demo"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")


def test_ctrl_c_stops_the_solver(monkeypatch):
    """Splitting 40 items evenly in 5 ways at once takes branch and bound hours."""
    rng, program = random.Random(0), Program()
    weights = [[rng.randrange(100) for _ in range(40)] for _ in range(5)]
    rows = [program.row(sum(row) // 2, sum(row) // 2) for row in weights]
    for item in zip(*weights, strict=True):
        program.column(1, dict(zip(rows, item, strict=True)), most=1)
    real, statuses = highspy.Highs.run, Queue()

    def run(highs):
        presses = [signal.SIGINT]
        highs.cbMipInterrupt.subscribe(lambda _: presses and os.kill(os.getpid(), presses.pop()))
        real(highs)
        statuses.put(highs.getModelStatus())

    monkeypatch.setattr(highspy.Highs, "run", run)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            program.solve(seconds=60)
    finally:
        signal.signal(signal.SIGINT, before)
    assert statuses.get(timeout=90) == highspy.HighsModelStatus.kInterrupt


@pytest.mark.parametrize(("command", "collects"), [("metrics --once", True), ("offerings", False)])
def test_garbage_is_collected_in_a_command_that_may_run_for_long(world, cli, monkeypatch, command, collects):
    world.reserve(1)
    seen = set()
    open_table = Ledger.__init__
    monkeypatch.setattr(Ledger, "__init__", lambda *a, **k: seen.add(gc.isenabled()) or open_table(*a, **k))
    assert cli(*command.split(), "--table", TABLE).status == 0
    assert (seen, gc.isenabled()) == ({collects}, True)
