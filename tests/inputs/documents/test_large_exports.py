"""The reader that skips fields must give what the careful one gives."""

import json

import pytest

from harness.world import G5, A
from tests.consolidation.cases import VARIANTS, Case
from zonal_ri.accounting.times import iso
from zonal_ri.inputs.documents import files, large_exports


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(large_exports, "LARGE", 0)


@pytest.fixture
def account(world):
    world.ec2.buy(G5, A, 3)
    world.ec2.launch(G5, A, tags={"team": "größe 🚀"})
    world.ec2.launch(G5, A, InstanceLifecycle="spot")
    return json.loads(json.dumps(world.exports()[:2], default=iso))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_is_the_same_from_either_reader(cli, world, account, monkeypatch, encoding):
    path = cli.save("".join(json.dumps(each, ensure_ascii=False) for each in account).encode(encoding))
    assert (large_exports.parse(path.read_bytes()) is not None) == (encoding == "utf-8")
    arguments = ("report", "-f", path, "--owner-tag=team", "--at", iso(world.clock()))
    fast = cli.json(*arguments)
    monkeypatch.setattr(large_exports, "LARGE", 2**30)
    assert fast == cli.json(*arguments)
    assert [(owner["value"], owner["instances"]) for owner in fast["pools"][0]["owners"]] == [("größe 🚀", 1)]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:-20], "truncated"),
        (lambda text: text[:-1] + ', "Reservations": []}', "Reservations appears twice"),
        (
            lambda text: text.replace('"Instances": [', '"Instances": [7, ', 1),
            "Instances[0]: must be an object",
        ),
        (lambda text: text.replace('"Tags": ', '"Tags": ' + "[" * 5000, 1), "nested"),
    ],
)
def test_a_fault_is_still_named(cli, account, spoil, cause):
    path = cli.save(spoil(json.dumps(account[1])).encode())
    cli("report", account[0], "-f", path).refused(cause)


@pytest.mark.parametrize("variant", {name: variant for variant, (name, _, _) in VARIANTS.items()}.values())
def test_trimmed_pods_give_the_same_plan(cli, variant):
    name, changes, saving = VARIANTS[variant]
    case = Case(name, *changes)
    path = cli.save({"kind": "List", "items": case.objects})
    case.objects = large_exports.parse(path.read_bytes())
    assert files.read(str(path)) == case.objects
    assert case.plan().hourly_saving == saving
