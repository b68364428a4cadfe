"""Duplicates, and values that no real export has: each gets one line, and none gets into a result."""

import hashlib
import io
import json
import tracemalloc
from copy import deepcopy

import pytest
import yaml

from harness.clusters import node, pod
from harness.objects import catalog, gpu_claim, node_claim, node_class, nodepool, overlay, types
from harness.world import G5, A
from zonal_ri import InputError
from zonal_ri.cli.output import print_json
from zonal_ri.inputs.documents import files, limits
from zonal_ri.sandbox.server import TABLE
from zonal_ri.scheduling import Manifests

C5A = "c5a.xlarge"
ESCAPE = "a\x1b[2J[red]"


def changed(document, path, value):
    """A copy, with the value at a dotted path."""
    copy = part = deepcopy(document)
    *parents, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in parents:
        part = part[step]
    part[last] = value
    return copy


def in_namespace(namespace, document):
    return changed(document, "metadata.namespace", namespace)


def test_node_claims_of_one_name_in_different_namespaces_are_duplicates(world, cli):
    world.reserve(5)
    claims = [in_namespace(f"team-{n}", gpu_claim("job")) for n in range(5)]
    cli("place", catalog(), claims, "--claim", "--table", TABLE).refused("NodeClaim job", "duplicates")
    assert world.pool().claimed == 0


@pytest.mark.parametrize(
    "document",
    [nodepool("x"), node_class("x"), overlay("x", price="1"), node("x", C5A)],
    ids=lambda d: d["kind"],
)
def test_no_cluster_scoped_kind_has_a_namespace(cli, document):
    given = [in_namespace("a", document), in_namespace("b", document), node("n", C5A), pod("p", "n")]
    cli("consolidate", catalog(), given).refused(f"{document['kind']} x", "duplicates")


def test_pods_of_one_name_in_different_namespaces_are_different_pods(cli):
    pods = [in_namespace(name, pod("p", "n")) for name in "ab"]
    plan = cli.json("consolidate", catalog(), [node("n", C5A), nodepool("default"), *pods])
    assert list(plan["moves"][0]["pods"]) == ["a/p", "b/p"]


def test_an_object_that_is_in_two_exports_counts_once(cli):
    assert len(cli.json("place", catalog(), gpu_claim("job"), gpu_claim("job"))["placements"]) == 1


def test_two_names_never_share_a_claim_id(world, cli):
    world.reserve(3)
    long = "x" * 100
    its_hash = hashlib.sha256(long.encode()).hexdigest()[:63]
    claims = [gpu_claim(name) for name in (long, long + "y", its_hash)]
    placed = cli.json("place", catalog(), claims, "--claim", "--table", TABLE)["placements"]
    assert len({p["token"] for p in placed}) == world.pool().claimed == 3


def nested(levels, inside=""):
    return "[" * levels + inside + "]" * levels


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))
BAD_TEXT = {
    "deep JSON": (nested(900), "100 levels"),
    "deep JSON in a field that is copied": (f'{{"kind": "NodePool", "spec": {nested(900)}}}', "100 levels"),
    "deep YAML": (f"a: {nested(900)}", "100 levels"),
    "very deep YAML": (f"a: {nested(100_000)}", "nest"),
    "deep through aliases": (f"a: &a {nested(90)}\nb: {nested(90, '*a')}", "100 levels"),
    "a false bool": ("a: 1\nb: !!bool x", "line 2: 'x' is not a valid !!bool"),
    "an empty int": ("a: !!int ''", "not a valid !!int"),
    "a false float": ("a: !!float x", "not a valid !!float"),
    "a set": ("a: !!set {x}", "!!set is not supported"),
    "text on a mapping": ("a: !!str {x: y}", "!!str is not supported"),
    "a Python tag": ("a: !!python/name:os.getcwd", "not supported"),
    "a CloudFormation tag": ("a: !Ref x", "!Ref is not supported"),
    "a template": ("a: {{ name }}", "template"),
    "a merge of text": ("<<: x", "merges a mapping"),
    "an unknown alias": ("a: *b", "no anchor"),
    "many aliased values": (LAUGHS, "1,000,000 values"),
    "one long aliased string": (f"a: &a {'x' * 500_000}\nb: [{'*a,' * 30_000}]", "16,000,000 characters"),
    "one long aliased key": (f"a: &a\n  ? {'x' * 500_000}\n  : 1\nb: [{'*a,' * 100}]", "characters"),
    "a long integer": (f'{{"a": {"9" * 5000}}}', "1000 characters"),
    "a long hexadecimal": (f"a: 0x{'f' * 5000}", "1000 characters"),
    "a JSON key twice": ('{"Reservations": [], "Reservations": []}', "Reservations appears twice"),
}


@pytest.mark.parametrize("case", BAD_TEXT)
def test_text_past_a_limit_gets_one_line(cli, case):
    text, cause = BAD_TEXT[case]
    cli("place", "-f", cli.save(text.encode(), "bad.yaml")).refused("bad.yaml", cause)


@pytest.mark.parametrize("start", ["", "a: "])
def test_the_stated_depth_is_read_and_one_more_is_not(cli, start):
    levels = limits.MAX_DEPTH - bool(start)
    assert files.read(str(cli.save(f"{start}{nested(levels)}".encode())))
    with pytest.raises(InputError, match="levels"):
        files.read(str(cli.save(f"{start}{nested(levels + 1)}".encode())))


def test_a_program_s_own_list_may_not_hold_itself():
    endless = []
    endless += [endless, endless]
    with pytest.raises(InputError, match="levels"):
        Manifests.parse(endless)


def test_a_long_value_does_not_make_a_long_error(cli):
    result = cli("place", catalog(), node_claim("c", requests={"x" * 100_000: "lots"}))
    result.refused("NodeClaim c", "not a Kubernetes quantity")
    assert len(result.err) < 2000


@pytest.mark.parametrize(
    ("document", "path", "value"),
    [
        (pod("p", "n"), "status.startTime", "9999-12-31T23:59:59-12:00"),
        (pod("p", "n"), "metadata.deletionTimestamp", "0001-01-01T00:00:00+14:00"),
        (pod("p", "n"), "spec.containers.0.resources.requests.memory", "1e30"),
        (node("m", C5A), "status.allocatable.cpu", 1e30),
        (nodepool("p", limits={}), "spec.limits.cpu", "9Ei"),
        (node_class(kubelet={}), "spec.kubelet.podsPerCore", 10**30),
        (node_class(kubelet={"kubeReserved": {}}), "spec.kubelet.kubeReserved.memory", "1e99"),
        (catalog()[0], "InstanceTypes.0.NetworkInfo.Ipv4AddressesPerInterface", 10**30),
        (catalog()[0], "InstanceTypes.0.NetworkInfo.NetworkCards.0.MaximumNetworkInterfaces", -(10**30)),
        (catalog()[0], "InstanceTypes.0.ProcessorInfo.SustainedClockSpeedInGhz", 1e308),
        (catalog({G5: 1})[0], "InstanceTypes.0.GpuInfo.Gpus.0.Count", 10**30),
        (catalog(spot=[(G5, A, 1)])[3], "SpotPriceHistory.0.Timestamp", "9999-01-01T00:00:00Z"),
        (catalog(spot=[(G5, A, 1)])[3], "SpotPriceHistory.0.SpotPrice", "NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_absurd_time_or_quantity_is_refused_by_its_field(cli, document, path, value):
    cluster = [node("n", C5A), pod("other", "n")]
    cli("consolidate", catalog(), cluster, changed(document, path, value)).refused(path.rpartition(".")[2])


@pytest.mark.parametrize(
    ("write", "spelling"),
    [
        (json.dumps, "NaN"),
        (json.dumps, "-Infinity"),
        (json.dumps, "1e999"),
        (yaml.dump, ".nan"),
        (yaml.dump, ".inf"),
    ],
)
@pytest.mark.parametrize(
    "document",
    [
        nodepool("p", weight=0.125),
        nodepool("p", limits={"cpu": 0.125}),
        nodepool("p", labels={"team": 0.125}),
        nodepool("p", fieldOfALaterKarpenter=0.125),
        overlay("o", price=0.125),
    ],
    ids=lambda document: list(document["spec"])[-1],
)
def test_nan_and_infinity_are_refused_wherever_they_are_read_or_copied(cli, document, write, spelling):
    path = cli.save(write(document).replace("0.125", spelling).encode(), "bad.yaml")
    cli("place", catalog(), "-f", path).refused("bad.yaml", document["kind"], "spec")


def test_a_huge_move_size_means_any_size(cli):
    cluster = [node("n", C5A), pod("p", "n"), nodepool("default")]
    assert cli.json("consolidate", catalog(), cluster, "--max-nodes", 10**400)["moves"]


@pytest.mark.parametrize("price", [1e308, 1e7, 1e-9])
@pytest.mark.parametrize("market", ["on-demand", "spot"])
def test_an_absurd_price_is_unknown_and_spoils_only_its_type(cli, price, market):
    prices = catalog({G5: price, C5A: 0.154}, spot=[(G5, A, price)])
    placed = cli.json("place", prices, [node_claim(name, types(name)) for name in (G5, C5A)])
    assert [p["hourly_cost"] for p in placed["placements"]] == [None, 0.154]
    assert "cannot be right" in placed["warnings"][0]
    cluster = [node("n", G5, capacity_type=market), pod("p", "n"), nodepool("default")]
    plan = cli.json("consolidate", prices, cluster)
    assert (plan["hourly_cost_before"], plan["moves"]) == (None, [])


def test_a_negative_price_is_refused(cli):
    cli("place", catalog({G5: -1}), gpu_claim("c")).refused("PriceList", "greater than or equal to 0")
    cli("place", catalog(), gpu_claim("c"), overlay("o", price="-1")).refused("NodeOverlay o", "price")
    cli("place", catalog(), gpu_claim("c"), overlay("o", price=1e308)).refused("NodeOverlay o", "price")


@pytest.mark.parametrize("adjustment", ["-500%", "-999", f"+{'9' * 18}%"])
def test_no_overlay_changes_a_cost(cli, adjustment):
    placed = cli.json("place", catalog(), gpu_claim("c", G5), overlay("o", priceAdjustment=adjustment))
    assert placed["hourly_cost"] == 1.006


def test_json_has_null_for_a_number_that_is_not_finite(capsys):
    print_json({"costs": [float("inf"), float("nan"), 1.5], "name": "NaN"})
    assert json.loads(capsys.readouterr().out) == {"costs": [None, None, 1.5], "name": "NaN"}


@pytest.mark.parametrize(
    "command",
    [
        ("place", [gpu_claim(ESCAPE, node_class=ESCAPE)]),
        ("place", [node_claim(ESCAPE, requests={"cpu": "lots"})]),
        ("explain", ESCAPE, [gpu_claim(ESCAPE)]),
        ("consolidate", [nodepool(ESCAPE), node(ESCAPE, C5A, nodepool=ESCAPE), pod("p", ESCAPE)]),
        ("instance-types", [node_class(ESCAPE, alias="custom")]),
    ],
    ids=lambda command: command[0],
)
def test_names_stay_text(cli, command):
    result = cli(*command, catalog())
    assert "\x1b" not in result.out + result.err
    assert "a\\x1b[2J[red]" in result.out + result.err


def test_yaml_takes_memory_in_proportion_to_its_size(cli):
    """150 MB must fit in 2 GB, beside the objects that are made from it."""
    pods = [pod(f"web-{n}", f"node-{n}") for n in range(1000)]
    path = cli.save(yaml.dump({"kind": "List", "items": pods}, Dumper=yaml.CSafeDumper).encode())
    tracemalloc.start()
    try:
        (document,) = files.read(str(path))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert document["items"] == pods
    assert peak < 12 * path.stat().st_size


def test_yaml_past_its_limit_is_refused_unread_with_the_advice_to_use_json(cli):
    path = cli.save(b"apiVersion: v1\n", "cluster.yaml")
    with path.open("ab") as sparse:
        sparse.truncate(limits.MAX_YAML_BYTES + 1)
    cli("consolidate", "-f", path).refused("cluster.yaml", "256 MiB", "-o json")


def test_the_limit_for_yaml_holds_on_a_pipe_and_not_for_json(cli, monkeypatch):
    monkeypatch.setattr(limits, "MAX_YAML_BYTES", 2**20)
    padding = b" " * 2**21
    assert files.read(str(cli.save(b"{}" + padding))) == [{}]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"a: b" + padding)))
    cli("consolidate", "-f", "-").refused("standard input", "-o json")
