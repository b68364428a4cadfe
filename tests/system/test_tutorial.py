"""The tutorial's commands, as printed, on a wheel outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness.processes.tools import run
from harness.world import ROOT

pytestmark = pytest.mark.system

BLOCKS = re.findall(r"```(sh|text)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
NEXT = "--- next block ---"


def test_each_step_prints_what_the_page_shows(tmp_path):
    run(sys.executable, "-m", "uv", "--quiet", "build", "--wheel", f"--out-dir={tmp_path}")
    commands = [text for kind, text in BLOCKS if kind == "sh"]
    script = "trap 'kill $SANDBOX 2>/dev/null || true' EXIT\n" + f"echo '{NEXT}'\n".join(commands)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "SOURCE": str(next(tmp_path.glob("*.whl"))),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PIP_CONSTRAINT": str(ROOT / "requirements/app.txt"),
        "PIP_NO_COMPILE": "0",  # pip reads it backwards: this skips the compiling
        "COLUMNS": "80",
    }
    ended = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
    )
    assert ended.returncode == 0, ended.stderr

    outputs = iter(ended.stdout.split(NEXT))
    for kind, text in BLOCKS:
        if kind == "sh":
            printed = next(outputs)
        else:
            assert [line for line in text.splitlines() if line not in printed] == [], printed
