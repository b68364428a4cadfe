"""What a plan may evict, and what it must then say."""

import pytest

from harness.clusters import mounts, node, pod, pod_rule, volume
from harness.objects import catalog
from harness.world import A, B
from tests.consolidation.evictions import (
    HARMLESS,
    LOSES_WORK,
    NEVER_EVICTED,
    SAFE_TO_EVICT,
    becoming,
    sharing_a_volume,
)
from tests.consolidation.scenes import C5A, M6A, default, mergeable
from zonal_ri.kube.labels import ZONE


@pytest.fixture
def plan(cli):
    return lambda *given: cli.json("consolidate", catalog(), *given)


def merging(change):
    """Two nodes that one could replace. The pod on node B is changed."""
    *others, on_b = mergeable()
    return [*others, becoming(on_b, change), default()]


def risks(plan):
    (move,) = plan["moves"]
    return [risk["kind"] for risk in move["risks"]]


@pytest.mark.parametrize("name", LOSES_WORK)
def test_a_plan_that_a_person_reads_names_the_work_that_it_would_restart(plan, name):
    change, risk = LOSES_WORK[name]
    assert risks(plan(merging(change))) == [risk]


@pytest.mark.parametrize("name", NEVER_EVICTED)
def test_no_plan_evicts_a_pod_that_asks_to_stay_or_would_not_come_back(plan, name):
    change, reason = NEVER_EVICTED[name]
    result = plan(merging(change))
    (pinned,) = result["pinned"]
    assert (result["moves"], reason in pinned["reason"]) == ([], True)


@pytest.mark.parametrize("name", HARMLESS)
def test_a_pod_that_would_simply_run_again_is_moved(plan, name):
    assert risks(plan(merging(HARMLESS[name]))) == []


def test_a_daemon_that_is_not_safe_to_evict_holds_no_node(plan):
    daemon = pod("agent", "B", app="agent", owner="DaemonSet", annotations={SAFE_TO_EVICT: "false"})
    assert risks(plan(merging({}), [daemon])) == []


@pytest.mark.parametrize(("with_volumes", "moves"), [("", 1), ("a", 0), ("ab", 1)])
def test_pods_that_must_share_a_zone_stay_if_one_could_lead_the_other_from_its_volume(
    plan, with_volumes, moves
):
    together = {"affinity": pod_rule("podAffinity", ZONE)}
    objects = [node("A", C5A), default()]
    for name in "ab":
        claims = mounts(name) if name in with_volumes else {}
        objects += [pod(name, "A", **together, **claims), *volume(name, {ZONE: A})]
    for zone in (A, B):
        objects += [node(zone, C5A, zone, nodepool=None), pod(zone, zone, app="other")]
    assert len(plan(objects)["moves"]) == moves


@pytest.mark.parametrize(("mode", "moves"), [("ReadWriteOnce", 0), ("ReadWriteMany", 1)])
def test_pods_that_share_a_volume_stay_if_only_one_node_can_mount_it(plan, mode, moves):
    assert len(plan(sharing_a_volume(mode), default())["moves"]) == moves


@pytest.mark.parametrize(("price", "moves"), [(0.15, 1), (0.16, 0)])
def test_under_balanced_a_move_must_save_enough_for_what_it_disrupts(cli, price, moves):
    """The move disrupts the whole NodePool, so it must save half of the 0.308 that the NodePool costs."""
    prices = catalog({C5A: 0.154, M6A: price})
    pair = [each for each in mergeable() if each["metadata"]["name"] not in ("X", "x")]
    balanced = default(policy={"consolidationPolicy": "Balanced"})
    assert len(cli.json("consolidate", prices, pair, default())["moves"]) == 1
    assert len(cli.json("consolidate", prices, pair, balanced)["moves"]) == moves
