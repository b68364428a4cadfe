"""The last release's own code, for tests of upgrades and of schedulers that have not upgraded yet."""

import subprocess
import tarfile
from functools import cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "0ca0615"


@cache
def _folder():
    """Cached, so that it lasts until the process ends."""
    return TemporaryDirectory(prefix="zonal-ri-released-")


@cache
def released_tree():
    """A copy of the repository at the release. Put its `functions` on PYTHONPATH to run it."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone's history does not reach commit {RELEASE}")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(_folder().name, filter="data")
    return Path(_folder().name)
