"""Sets up .venv from the pinned requirements, then runs one task in it.

python3 run.py demo        watch the pipeline work on embedded stand-ins
python3 run.py test        the test suite; further arguments go to pytest
python3 run.py cli ...     any zonal-ri command
python3 run.py simulate    10,000 seeded histories of faults and races
python3 run.py histories   1,000 seeded histories of clusters, with and without us
python3 run.py bench       the benchmarks; name some to run only those
python3 run.py lock        pin the requirements again, after editing pyproject.toml
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

# The requirements file that each task needs, and the module that it runs.
TASKS = {
    "demo": ("app", ["zonal_ri", "demo"]),
    "cli": ("app", ["zonal_ri"]),
    "test": ("dev", ["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]),
    "simulate": ("dev", ["tests.simulation"]),
    "histories": ("dev", ["tests.histories"]),
    "bench": ("dev", ["benchmarks"]),
    "cdk-app": ("cdk", ["infra.app"]),
    "lock": ("cdk", ["requirements.lock"]),
}


def set_up(group: str) -> None:
    pins = ROOT / "requirements" / f"{group}.txt"
    stamp = VENV / f"{group}.installed"
    digest = hashlib.sha256(pins.read_bytes() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return
    print("Installing into .venv; this happens once.", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    # uv, because pip takes minutes over these packages.
    install = ["pip", "install", "--quiet"]
    for command in (
        [*install, f"--constraint={ROOT / 'requirements/cdk.txt'}", "uv"],
        ["uv", *install, "--compile-bytecode", f"--python={PYTHON}", f"-r{pins}", f"--editable={ROOT}"],
    ):
        if subprocess.call([PYTHON, "-m", *command], stdout=sys.stderr):
            sys.exit("The installation failed; see above.")
    stamp.write_text(digest)


def main(arguments: "list[str]") -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 - this file must greet older Pythons
        sys.exit("zonal-ri needs Python 3.11 or newer.")
    if not arguments or arguments[0] not in TASKS:
        print(__doc__, file=sys.stderr)
        return 2
    group, module = TASKS[arguments[0]]
    set_up("cdk" if arguments[:2] == ["cli", "package"] else group)
    if module[0] != "zonal_ri":  # the command line keeps the user's folder, for relative paths
        os.chdir(ROOT)
    command = [str(PYTHON), "-m", *module, *arguments[1:]]
    if os.name != "nt":
        os.execv(PYTHON, command)
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
