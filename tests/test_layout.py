"""Who may import whom, outside the product."""

import ast

import pytest

from harness.world import ROOT


def imports(folder):
    """Each file's name, with the parts of each dotted name that it imports."""
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                package = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
                yield from ((file.name, package + alias.name.split(".")) for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [("tests", {"benchmarks"}), ("benchmarks", {"tests"}), ("harness", {"benchmarks", "tests"})],
)
def test_tests_and_benchmarks_share_only_the_harness(folder, forbidden):
    assert [(file, name) for file, name in imports(folder) if name[0] in forbidden] == []


def test_nothing_imports_a_test_module():
    ours = [(file, name) for file, name in imports("tests") if name[0] == "tests"]
    assert [(file, name) for file, name in ours if any(part.startswith("test_") for part in name)] == []
