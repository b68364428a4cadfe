"""The two ways in which .ci/run treats a skipped test."""

import os
import subprocess
import sys

import pytest

from harness.world import ROOT

FILES = {
    "test_one.py": "import pytest\ndef test_runs(): pass\ndef test_skips(): pytest.skip('no data')\n",
    "test_whole.py": "import pytest\npytest.skip('no tool', allow_module_level=True)\n",
}


@pytest.fixture
def run_pytest(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def run(*arguments):
        command = [sys.executable, "-m", "pytest", "-p", "tests.skips", *arguments]
        environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(("file", "reason"), [("test_one.py", "no data"), ("test_whole.py", "no tool")])
def test_a_skip_can_fail_the_run(run_pytest, file, reason):
    done = run_pytest("--fail-on-skip", file)
    assert done.returncode != 0
    assert f"--fail-on-skip forbids: {reason}" in done.stdout


def test_skips_can_be_added_to_a_log_with_their_reasons(run_pytest, tmp_path):
    log = tmp_path / "skipped"
    log.write_text("an earlier run\n")
    assert run_pytest("-p", "xdist.plugin", "-n1", f"--skip-log={log}").returncode == 0
    assert log.read_text().splitlines() == [
        "an earlier run",
        "  no data:",
        "    test_one.py::test_skips",
        "  no tool:",
        "    test_whole.py",
    ]
