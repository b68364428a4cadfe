"""The Lambdas' bundle holds the counting half, and only that."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import zonal_ri

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="CDK needs Node")

COUNTING = {"accounting", "handlers", "inventory", "ledger", "reconciler"}
IMPORT_EVERYTHING = """
import importlib, pkgutil, sys, zonal_ri
assert zonal_ri.__file__.startswith(sys.argv[1])
for module in pkgutil.walk_packages(zonal_ri.__path__, "zonal_ri."):
    importlib.import_module(module.name)
assert callable(zonal_ri.handlers.sweep.handler) and callable(zonal_ri.handlers.instance_change.handler)
"""


@pytest.fixture
def package(tmp_path):
    source = Path(zonal_ri.__file__).parent
    return shutil.copytree(source, tmp_path / "source/zonal_ri", ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture
def build(package, tmp_path, monkeypatch):
    """From a copy of the package, with no dependency installed. The system tests build and run the whole."""
    from zonal_ri_cdk import bundle

    def install(command):
        (target,) = (each.removeprefix("--target=") for each in command if each.startswith("--target="))
        Path(target, "botocore/data").mkdir(parents=True)

    monkeypatch.setattr(bundle, "_PACKAGE", package)
    monkeypatch.setattr(bundle, "runtime_python", lambda: None)
    monkeypatch.setattr(bundle.subprocess, "call", install)
    return lambda cache="cache": bundle.build("arm64", tmp_path / cache)


def edit(*files):
    for file in files:
        file.write_text(file.read_text() + "# edited\n")


def test_an_edit_of_a_planner_leaves_the_assets_hash_alone_and_one_of_the_count_does_not(build, package):
    from aws_cdk import FileSystem

    before = build()
    edit(*(file for file in package.glob("*/**/*.py") if file.relative_to(package).parts[0] not in COUNTING))
    assert build() == before
    assert FileSystem.fingerprint(str(build("elsewhere"))) == FileSystem.fingerprint(str(before))

    edit(package / "accounting/evidence.py")
    assert FileSystem.fingerprint(str(build())) != FileSystem.fingerprint(str(before))


def test_it_imports_by_itself(build):
    bundled = build()
    assert {each.name for each in (bundled / "zonal_ri").iterdir() if each.is_dir()} == COUNTING
    subprocess.run([sys.executable, "-c", IMPORT_EVERYTHING, str(bundled)], cwd=bundled, check=True)
