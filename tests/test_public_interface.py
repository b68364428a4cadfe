"""A program written from the release's user docs keeps working, and counting stays light to import."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

from tests import public_interface
from tests.public_interface import ATTRIBUTES, CALLS
from tests.released import ROOT, released_tree

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")
HANDLERS = ("zonal_ri.handlers.instance_change", "zonal_ri.handlers.sweep")
FOR_CONTRIBUTORS = {"architecture.md", "benchmarks.md", "testing.md"}


def run_python(tree, *arguments):
    """In a fresh process, on that tree's code. Returns the JSON that it prints."""
    environment = os.environ | {"PYTHONPATH": str(tree / "functions")}
    return json.loads(subprocess.check_output([sys.executable, "-P", *arguments], env=environment))


@pytest.fixture(scope="module")
def released():
    printed = run_python(released_tree(), public_interface.__file__)
    assert Path(printed["file"]).is_relative_to(released_tree())
    return printed["signatures"]


def broken_calls(old, new, by_name):
    """The ways in which a documented call could fail, or change, under the new parameters."""
    for position, parameter in enumerate(old):
        if parameter["default"] is not None and parameter["name"] not in by_name:
            continue
        if parameter not in new:
            yield f"{parameter['name']} is gone, or has another kind or default"
        elif parameter["kind"] in POSITIONAL and new.index(parameter) != position:
            yield f"{parameter['name']} has moved"
    for parameter in new:
        required = parameter["default"] is None and parameter["kind"] not in VARIADIC
        if required and parameter not in old:
            yield f"{parameter['name']} is now required"


def test_only_names_that_the_released_user_docs_show_are_held():
    tree = released_tree()
    pages = [tree / "README.md", *tree.glob("docs/*.md"), *tree.glob("examples/*.py")]
    text = " ".join(page.read_text() for page in pages if page.name not in FOR_CONTRIBUTORS)
    # The classes of results are named only to find their attributes.
    held = " ".join([*CALLS, *CALLS.values(), *ATTRIBUTES.values()])
    assert set(re.findall(r"\w+", held)) - set(re.findall(r"\w+", text)) == set()


@pytest.mark.parametrize("path", ATTRIBUTES)
def test_every_documented_attribute_is_there(path):
    owner = resolve_name(path)
    assert [name for name in ATTRIBUTES[path].split() if not public_interface.has(owner, name)] == []


@pytest.mark.parametrize("path", CALLS)
def test_every_documented_call_takes_the_same_arguments(released, path):
    by_name = set(CALLS[path].split())
    assert by_name <= {parameter["name"] for parameter in released[path]}
    assert list(broken_calls(released[path], public_interface.parameters(path), by_name)) == []


@pytest.mark.parametrize("module", ["zonal_ri", *HANDLERS])
def test_counting_loads_neither_numpy_nor_the_solver(module):
    loaded = run_python(ROOT, "-c", f"import json, sys, {module}; print(json.dumps(list(sys.modules)))")
    assert module in loaded
    assert {"numpy", "highspy"}.isdisjoint(loaded)
