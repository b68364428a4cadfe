"""The budget that keeps RI nodes, and objects that cannot be read."""

import pytest

from harness.clusters import pod
from harness.objects import (
    OPT_IN,
    TAINT,
    catalog,
    daemonset,
    need,
    node_claim,
    node_class,
    original,
    overlay,
    owned_by,
)
from harness.world import G5, A
from tests.consolidation.scenes import requiring
from tests.karpenter.rendering import RENDER, by_affinity, caps, fill, name_of
from zonal_ri.kube.labels import NODEPOOL
from zonal_ri.sandbox.server import TABLE

KEEP = {"nodes": "0", "reasons": ["Underutilized"]}
DEFAULT = {"nodes": "10%"}
DRAINING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


@pytest.fixture
def render(world, cli):
    return lambda *given: cli(*RENDER, catalog(), world.exports(), *given, "-o", "json")


def budgets(result):
    (nodepool,) = result.json["items"]
    return nodepool["spec"]["disruption"]["budgets"]


def with_budgets(*given):
    return original(disruption={"consolidateAfter": "1m", "budgets": list(given)})


def caps_by_original(result):
    items = result.json["items"]
    return {i["metadata"]["annotations"]["zonal-ri/original"]: i["spec"]["limits"]["cpu"] for i in items}


@pytest.mark.parametrize(
    ("shunned", "fields", "left_out"),
    [
        ("gpu", {"tolerations": [TAINT]}, True),
        ("other", {"tolerations": [TAINT]}, False),
        ("gpu", {}, False),
        ("gpu", {"tolerations": [TAINT], "nodeSelector": {"team": "web"}}, False),
    ],
)
def test_an_original_is_left_out_if_only_its_name_keeps_a_pod_off_it(
    world, render, shunned, fields, left_out
):
    world.ec2.buy(G5, A, 1)
    result = render(
        original(), node_class(), pod("web", "n", **requiring(need(NODEPOOL, "NotIn", shunned)), **fields)
    )
    assert (not result.json["items"], "pod default/web shuns it" in result.err) == (left_out, left_out)


def test_ri_nodes_are_kept_beside_the_originals_budgets_or_karpenters_default(world, render):
    world.ec2.buy(G5, A, 2)
    nights = {"nodes": "0", "schedule": "0 22 * * *", "duration": "8h"}
    assert budgets(render(original())) == [DEFAULT, KEEP]
    assert budgets(render(with_budgets())) == [DEFAULT, KEEP]
    assert budgets(render(with_budgets({"nodes": "3"}, nights))) == [{"nodes": "3"}, nights, KEEP]


def test_the_budget_is_lifted_while_there_are_more_instances_than_the_cap(world, render):
    world.ec2.buy(G5, A, 2)
    name = name_of(render(original()))
    fill(world, name, 2)
    assert budgets(render(original())) == [DEFAULT, KEEP]
    outsider = world.ec2.launch(G5, A)
    assert budgets(render(original())) == [DEFAULT]

    staying, draining = (node_claim(claim, nodepool=name) for claim in "ab")
    draining["metadata"] |= DRAINING
    assert budgets(render(original(), staying, draining)) == [DEFAULT, KEEP]
    world.ec2.terminate(outsider)
    assert budgets(render(original())) == [DEFAULT, KEEP]


def test_the_budget_stays_during_a_hold_even_over_the_cap(world, cli, render):
    world.clock.advance(-600)
    world.ec2.buy(G5, A, 1)
    open_pool = render(original())
    fill(world, name_of(open_pool), 2)
    world.sweep()
    held = cli(*RENDER, catalog(), original(), open_pool.json, "--table", TABLE, "-o", "json")
    assert (caps(held), budgets(held)) == (["4"], [DEFAULT, KEEP])


@pytest.mark.parametrize("theirs", [[{"nodes": "2"}], [{"nodes": "2"}, KEEP]])
def test_retiring_lifts_our_budget_and_never_the_users(world, render, theirs):
    world.ec2.buy(G5, A, 1)
    before = render(with_budgets(*theirs))
    assert budgets(before) == [{"nodes": "2"}, KEEP]
    fill(world, name_of(before), 1)
    retired = render(before.json)  # the original is gone
    assert (caps(retired), budgets(retired)) == (["0"], theirs)
    assert render(retired.json).json == retired.json


def test_a_full_list_of_budgets_stays_valid_and_is_pointed_out(world, render):
    world.ec2.buy(G5, A, 1)
    result = render(with_budgets(*[{"nodes": str(n)} for n in range(1, 51)]))
    assert (len(budgets(result)), "no room for another budget" in result.err) == (50, True)


OLD_KUBELET = "compatibility.karpenter.sh/v1beta1-kubelet-conversion"
BAD_TERM = need("example.com/cuda", "Lt", "11.8")


@pytest.mark.parametrize(
    ("spoiled", "held"),
    [
        ([by_affinity(BAD_TERM)], False),
        ([overlay("odd", price="free")], False),
        ([node_claim("odd", BAD_TERM)], False),
        ([node_class("unused", annotations={"zonal-ri/platform": "Lunix"})], False),
        ([daemonset(nodeSelector={NODEPOOL: "a"}, hostNetwork="perhaps")], True),
        ([overlay("odd", need(NODEPOOL, "In", "a"), price="free")], True),
        ([node_class("of-a", annotations={"zonal-ri/platform": "Lunix"})], True),
        ([original("a", BAD_TERM)], True),
        ([original("a", weight="heavy")], True),
        ([original("a", metadata=OPT_IN | {"annotations": {OLD_KUBELET: "x"}})], True),
        ([original("a", metadata=OPT_IN | {"annotations": {"zonal-ri/allow-accelerated": "ture"}})], True),
    ],
)
def test_an_unreadable_object_affects_only_what_it_concerns(world, render, spoiled, held):
    world.ec2.buy(G5, A, 2)
    sound = {"a": original("a", node_class="of-a"), "b": original("b")}
    before = render(*sound.values())
    fill(world, name_of(before), 1)
    world.ec2.buy(G5, A, 2)
    if spoiled[0]["kind"] == "NodePool":
        del sound["a"]

    after = render(*sound.values(), before.json, spoiled)
    assert caps_by_original(after) == {"a": "4" if held else "16", "b": "12"}
    assert f"{spoiled[0]['kind']} {spoiled[0]['metadata']['name']}" in after.err
    templates = [[item["spec"]["template"] for item in result.json["items"]] for result in (before, after)]
    assert templates[0] == templates[1]


def test_render_fails_rather_than_drop_an_unreadable_originals_nodepool(world, render):
    world.ec2.buy(G5, A, 2)
    fill(world, name_of(render(original())), 1)
    render(original("gpu", BAD_TERM)).refused("cannot be rebuilt", "11.8", status=1)


def test_an_unreadable_nodeclaim_still_counts_as_a_node(world, render):
    ri = world.ec2.buy(G5, A, 3)
    name = name_of(render(original()))
    world.ec2.launch(G5, A, tags=owned_by(name))
    world.ec2.modify(ri)
    claims = [node_claim("sound", nodepool=name), node_claim("odd", BAD_TERM, nodepool=name)]
    assert caps(render(original(), claims)) == ["8"]


def test_render_restores_a_lost_label_and_says_so(world, render):
    world.ec2.buy(G5, A, 2)
    before = render(original())
    (nodepool,) = render(original()).json["items"]
    del nodepool["metadata"]["labels"]
    after = render(original(), nodepool)
    assert (after.json, "has lost its label" in after.err) == (before.json, True)
