"""Help, completion and typing errors."""

import subprocess
import sys

import pytest
from typer.main import get_command

from harness.world import G5, POOL, A
from zonal_ri.cli.commands import app
from zonal_ri.sandbox.server import TABLE

MISTYPED = POOL.replace("xlarge", "xlrage")


def command_lines(command, *words):
    yield words
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from command_lines(subcommand, *words, name)


@pytest.mark.parametrize("words", [["--version"], ["--help"], ["karpenter", "--help"]], ids=" ".join)
def test_help_and_the_version_import_no_heavy_library(words):
    command = [sys.executable, "-X", "importtime", "-m", "zonal_ri", *words]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "zonal_ri.cli" in imported
    assert {"boto3", "numpy", "rich"}.isdisjoint(imported)


@pytest.mark.parametrize("words", list(command_lines(get_command(app))), ids=" ".join)
def test_help_fits_80_columns_and_cuts_no_sentence(cli, monkeypatch, words):
    monkeypatch.setenv("COLUMNS", "80")
    lines = cli(*words, "--help").out.splitlines()
    assert max(map(len, lines)) <= 80
    assert [line for line in lines[1:] if line.endswith("...")] == []


def test_a_report_fits_80_columns_in_a_pipe_too(world, cli):
    world.ec2.buy("p5.48xlarge", A, 4, hourly=34.0)
    lines = cli("report").out.splitlines()
    assert max(map(len, lines)) <= 80
    assert any(line.startswith(f"{A}/p5.48xlarge/linux-unix/default ") for line in lines)


def test_a_mistyped_pool_is_told_from_one_that_is_sold_out(world, cli):
    world.ec2.buy("m6a.large", A, 1)
    world.ec2.launch(G5, A)
    world.reserve(1)
    nearest = f"the nearest is {POOL}"
    cli("claim", POOL, "job", "--table", TABLE).refused("sold out", status=3)
    cli("claim", MISTYPED, "job", "--table", TABLE).refused("no such pool", nearest, status=3)
    cli("claim", f"{A}/{G5}", "job", "--table", TABLE).refused("not a pool id", nearest)
    cli("explain", MISTYPED).refused(nearest)
    released = cli("release", MISTYPED, "job", "token", "--table", TABLE)
    assert (released.status, nearest in released.err) == (0, True)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [("kar", "karpenter"), ("karpenter sync --refill-", "--refill-after"), ("claim us-east-1a/g", POOL)],
)
def test_the_shell_completes_commands_options_and_pools(world, cli, monkeypatch, typed, expected):
    world.reserve(1)
    monkeypatch.setenv("ZONAL_RI_TABLE", TABLE)
    monkeypatch.setenv("_ZONAL_RI_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"zonal-ri {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert cli().out.split() == [expected]
