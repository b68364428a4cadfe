import re
from datetime import timedelta

import pytest
import yaml

from harness.objects import (
    GPU,
    OPT_IN,
    capacity,
    catalog,
    daemonset,
    need,
    node_claim,
    node_class,
    nodepool,
    original,
    overlay,
    types,
)
from harness.world import G5, POOL, A, B
from tests.karpenter.rendering import RENDER, by_affinity, caps, fill, name_of
from zonal_ri.kube.labels import NODEPOOL
from zonal_ri.sandbox.server import TABLE


@pytest.fixture(params=["files", "ledger"])
def run(request, world, cli):
    def render(*given):
        if request.param == "ledger":
            world.sweep()
        pools = [world.exports()] if request.param == "files" else ["--table", TABLE]
        return cli(*RENDER, catalog(), *pools, *given, "-o", "json")

    return render


@pytest.fixture
def offline(world, cli):
    return lambda *given: cli(*RENDER, catalog(), world.exports(), *given, "-o", "json")


def test_the_cap_leaves_out_what_others_hold(world, run):
    world.ec2.buy(G5, A, 3)
    name = name_of(run(original()))
    fill(world, name, 1)
    world.ec2.launch(G5, A)
    assert caps(run(original())) == ["8"]
    fill(world, name, 1, cluster="staging")
    assert caps(run(original())) == ["4"]


def test_its_own_nodes_change_nothing(world, run):
    world.ec2.buy(G5, A, 3)
    empty = run(original(), "--overlays")
    fill(world, name_of(empty), 3)
    assert run(original(), "--overlays").out == empty.out
    fill(world, name_of(empty), 1)
    draining = node_claim("draining", nodepool=name_of(empty))
    draining["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert run(original(), draining, "--overlays").out == empty.out
    assert caps(run(original())) == caps(empty) == ["12"]


def test_an_ended_ri_is_printed_at_0_until_its_nodes_are_gone(world, run):
    world.clock.advance(-60)
    world.ec2.buy(G5, A, 2, term=timedelta(hours=1))
    before = run(original())
    nodes = fill(world, name_of(before), 2)
    world.sweep()
    for ri in world.api.call("describe_reserved_instances", {})["ReservedInstances"]:
        ri["End"] = world.clock()
    after = run(original(), "--overlays").json["items"]
    before.json["items"][0]["spec"]["limits"]["cpu"] = "0"
    before.json["items"][0]["spec"]["disruption"]["budgets"] = [{"nodes": "10%"}]
    assert after == before.json["items"]
    for node in nodes:
        world.ec2.terminate(node)
    assert caps(run(original())) == []


def test_a_stale_ledger_holds_the_cap_at_its_own_nodes(world, cli, offline):
    world.clock.advance(-600)
    world.ec2.buy(G5, A, 3)
    name = name_of(offline(original()))
    fill(world, name, 2)
    world.sweep()
    command = (*RENDER, catalog(), original(), "--table", TABLE, "--overlays", "-o", "json")
    held = cli(*command)
    assert (caps(held), len(held.json["items"]), "stale" in held.err) == (["8"], 2, True)
    claims = [node_claim(f"c{n}", nodepool=name) for n in range(4)]
    assert caps(cli(*command, claims)) == ["12"]
    assert caps(cli(*command, claims, held.json)) == ["8"]


def test_claims_lower_the_cap(world, cli):
    world.reserve(3)
    world.ledger.claim(POOL, "elsewhere")
    assert caps(cli(*RENDER, catalog(), original(), "--table", TABLE, "-o", "json")) == ["8"]


def test_an_unreachable_ledger_holds_a_live_cluster_and_prints_nothing_for_less(
    world, cli, offline, monkeypatch
):
    for zone in (A, B):
        world.ec2.buy(G5, zone, 3)
    before = offline(original(), "--overlays").json["items"]
    in_git = [item for item in before if item["kind"] == "NodePool"]
    live = [item | {"metadata": item["metadata"] | {"uid": "u"}} for item in in_git]
    claims = [node_claim(c, nodepool=live[0]["metadata"]["name"]) for c in "ab"]
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    command = (*RENDER, catalog(), original(), "--table", TABLE, "--overlays", "-o", "json")

    for less in ([], [live], [claims], [in_git, claims]):
        cli(*command, *less).refused("dynamodb:Query", "NodeClaims", status=1)
    cli(*command, live[1], claims).refused("cannot be rebuilt", status=1)

    held = cli(*command, live, claims)
    for item, cap in zip(in_git, ("8", "0"), strict=True):
        item["spec"]["limits"]["cpu"] = cap
    assert (held.json["items"], "ledger was not read" in held.err) == (before, True)


def test_a_modification_holds_the_cap(world, offline):
    ri = world.ec2.buy(G5, A, 3)
    fill(world, name_of(offline(original())), 2)
    world.ec2.modify(ri)
    assert caps(offline(original())) == ["8"]


def test_it_is_the_original_pinned_and_capped(world, offline):
    world.ec2.buy(G5, A, 9)
    family = need("karpenter.k8s.aws/instance-family", "Exists", minValues=3)
    disruption = {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "5m"}
    given = original(
        "gpu",
        family,
        capacity("spot", "on-demand"),
        labels={"team": "ml"},
        disruption=disruption,
        limits={"cpu": 10, GPU: 5},
        metadata=OPT_IN
        | {"annotations": {"argocd.argoproj.io/tracking-id": "x"}, "finalizers": ["f"], "uid": "u"},
    )
    (made,) = offline(given).json["items"]
    assert made["metadata"] == {
        "name": "zonal-ri-gpu-zzvzzlr-g5-xlarge-1a-a45d6290",
        "labels": {"zonal-ri/generated": "true"},
        "annotations": {"zonal-ri/original": "gpu", "zonal-ri/pool": POOL},
    }
    assert [
        (r["key"].rpartition("/")[2], r["values"], len(r))
        for r in made["spec"]["template"]["spec"].pop("requirements")
    ] == [
        ("instance-family", [], 3),
        ("instance-type", [G5], 3),
        ("zone", [A], 3),
        ("capacity-type", ["on-demand"], 3),
        ("instance-tenancy", ["default"], 3),
    ]
    del given["spec"]["template"]["spec"]["requirements"], made["spec"]["weight"]
    del made["spec"]["disruption"]["budgets"]
    assert made["spec"] == given["spec"] | {"limits": {"cpu": "8", GPU: 5}}  # two whole nodes


@pytest.mark.parametrize("next_weight", [12, 90])
def test_smaller_ris_are_tried_first_between_the_original_and_the_next(world, offline, next_weight):
    smallest_first = ["t3.small", "t3.medium", "c5.xlarge", G5, "g5.2xlarge", "p5.48xlarge"]
    for name in smallest_first:
        world.ec2.buy(name, A, 1)
    items = offline(original("P." + "x" * 80, weight=10), nodepool("top", weight=next_weight)).json["items"]
    items.sort(key=lambda item: (item["spec"]["weight"], item["metadata"]["name"]), reverse=True)
    assert [
        item["metadata"]["annotations"]["zonal-ri/pool"].split("/")[1] for item in items
    ] == smallest_first
    assert all(10 < item["spec"]["weight"] < next_weight for item in items)
    assert all(re.fullmatch("[a-z0-9-]{1,62}[a-z0-9]", item["metadata"]["name"]) for item in items)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ([nodepool("gpu")], "not labelled"),
        ([original(replicas=2)], "static"),
        ([original(weight=100)], None),
        ([original("zone-a", weight=100)], "no weight is free"),
        ([original("zone-a", weight=10), nodepool("next", weight=11)], "no weight is free"),
        ([original("gpu", capacity("spot"))], "wanted In [spot]"),
        ([original(), node_class(zones=[B])], "no subnet in us-east-1a"),
        ([original(), node_class(alias="windows2022@latest")], "platform"),
        ([original(taints=[])], "accelerated"),
        ([original(taints=[{"key": "k", "effect": "PreferNoSchedule"}])], "accelerated"),
        ([original("gpu", types(G5, "c5.metal"), taints=[])], None),
        (
            [original(taints=[], metadata=OPT_IN | {"annotations": {"zonal-ri/allow-accelerated": "true"}})],
            None,
        ),
        ([original(), daemonset(nodeSelector={NODEPOOL: "gpu"})], "DaemonSet default/agent"),
        ([original(), by_affinity(need(NODEPOOL, "NotIn", "gpu"))], "DaemonSet default/agent"),
        (
            [
                original(),
                by_affinity(need(NODEPOOL, "Exists")),
                daemonset("b", nodeSelector={NODEPOOL: "web"}),
            ],
            None,
        ),
        (
            [original(), overlay("slices", need(NODEPOOL, "In", "gpu"), capacity={GPU: 4})],
            "NodeOverlay slices",
        ),
    ],
)
def test_what_is_left_out_is_explained(world, offline, given, reason):
    world.ec2.buy(G5, A, 1)
    result = offline(given)
    assert caps(result) == ([] if reason else ["4"])
    assert (reason in result.err) if reason else ("left out" not in result.err)


def test_an_unwanted_nodepool_with_nodes_is_printed_at_0_or_render_fails(world, offline):
    world.ec2.buy(G5, A, 2)
    before = offline(original())
    unrelated = nodepool("web")
    assert caps(offline(unrelated, before.json)) == []
    assert caps(offline(nodepool("gpu"), node_claim("starting", nodepool=name_of(before)))) == ["0"]
    fill(world, name_of(before), 1)
    for given in ([nodepool("gpu")], [original("gpu", types("g6.xlarge"))], [unrelated, before.json]):
        assert caps(offline(given)) == ["0"]
    offline(unrelated).refused(name_of(before), "cannot be rebuilt", status=1)


def test_a_live_nodepool_is_capped_before_it_is_dropped(world, offline):
    world.ec2.buy(G5, A, 2)
    (live,) = offline(original()).json["items"]
    live["metadata"]["uid"] = "u"
    assert caps(offline(nodepool("gpu"), live)) == ["0"]
    live["spec"]["limits"]["cpu"] = "0"
    assert caps(offline(nodepool("gpu"), live)) == []


def test_a_wrong_cluster_name_evicts_nothing(world, offline):
    world.ec2.buy(G5, A, 2)
    name = name_of(offline(original()))
    fill(world, name, 2, cluster="production")
    result = offline(original(), [node_claim(c, nodepool=name) for c in "ab"])
    assert (caps(result), "right name" in result.err) == (["8"], True)


def test_the_same_input_in_any_order_gives_the_same_bytes_and_text_stays_text(world, cli):
    for zone in (A, B):
        world.ec2.buy(G5, zone, 1)
    texts = {"a": "1e3", "b": "y", "c": "null", "d": "0123"}
    given = [original("a", labels=texts), original("b"), overlay("mine", price="1", weight=10_000), catalog()]
    first, second = (
        cli(*RENDER, world.exports(), "--overlays", *order).out for order in (given, given[::-1])
    )
    assert first == second
    assert all(f"{key}: '{value}'" in first for key, value in texts.items())
    ours = [item["spec"] for item in yaml.safe_load_all(first) if item["kind"] == "NodeOverlay"]
    assert [(o["weight"], o["price"], len(o["requirements"])) for o in ours] == [(9_999, "0.00000004", 1)] * 4


def test_a_limit_that_no_node_fits_under_is_pointed_out(world, offline):
    world.ec2.buy(G5, A, 1)
    assert "limit on memory is below one node" in offline(original(limits={"memory": "8Gi"})).err
    assert "below one node" not in offline(original(limits={"memory": "16Gi"})).err
