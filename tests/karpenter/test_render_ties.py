"""Where no weight is free above the original, a generated NodePool wins by its name."""

from copy import deepcopy

import pytest

from harness.objects import ON_DEMAND, OPT_IN, TAINT, capacity, need, nodepool
from tests.reported import Case, free_slots, needs_cases

pytestmark = needs_cases

POOL = free_slots("c5.xlarge", 2)


def cluster(name, weight, **others):
    """The original, and NodePools that are not opted in, by name and weight."""
    case = Case("weight-100")
    original = case.one("NodePool")
    for other_name, other_weight in others.items():
        other = deepcopy(original)
        other["metadata"] = {"name": other_name}
        other["spec"]["weight"] = other_weight
        case.append(other)
    original["metadata"]["name"] = name
    original["spec"]["weight"] = weight
    return case


def in_karpenters_order(case, generated):
    nodepools = [*case.all("NodePool"), generated]
    nodepools.sort(key=lambda each: (each["spec"].get("weight") or 0, each["metadata"]["name"]), reverse=True)
    return ["ours" if each is generated else each["metadata"]["name"] for each in nodepools]


@pytest.mark.parametrize("name", ["steady", "zonal", "zonal-ri", "zonal-ri-a", "a" * 63])
@pytest.mark.parametrize(("weight", "heavier"), [(100, {}), (10, {"next": 11}), (None, {"next": 1})])
def test_it_is_tried_just_before_the_original(name, weight, heavier):
    case = cluster(name, weight, **heavier)
    (generated,), _ = case.render(POOL)
    assert generated["spec"]["limits"]["cpu"] == "8"
    assert generated["spec"].get("weight") == weight  # the CRD refuses a weight of 0
    assert in_karpenters_order(case, generated) == [*heavier, "ours", name]


@pytest.mark.parametrize("name", ["zone-a", "zz", "zonal-rj", "zonal-ri-zz"])
def test_one_that_would_lose_the_tie_is_not_generated(name):
    nodepools, notes = cluster(name, 100).render(POOL)
    assert (nodepools, "leave a weight free above it" in notes) == ([], True)
    case = cluster(name, 99)
    (generated,), _ = case.render(POOL)
    assert in_karpenters_order(case, generated) == ["ours", name]


def test_its_name_and_template_outlast_a_change_of_weight():
    (tied,), _ = cluster("steady", 100).render(POOL)
    (heavier,), _ = cluster("steady", 50).render(POOL)
    assert tied["metadata"] == heavier["metadata"]
    assert tied["spec"]["template"] == heavier["spec"]["template"]


def test_the_notes_say_which_equals_are_overtaken_and_which_are_not():
    case = cluster("steady", 100, web=100, zz=100)
    (generated,), notes = case.render(POOL)
    assert in_karpenters_order(case, generated) == ["zz", "ours", "web", "steady"]
    assert notes.splitlines()[-2:] == [
        "NodePool web has the weight of steady, whose RIs are now tried first",
        "NodePool zz is tried before the RIs of steady: no weight is free above",
    ]


def behind_spot(**spot):
    """An On-Demand original of weight 10, behind a Spot NodePool of weight 80."""
    spot = {"weight": 80, "metadata": OPT_IN} | spot
    case = Case("weight-100")
    case.drop("NodePool")
    case.append(nodepool("cheap", capacity("spot"), *spot.pop("requirements", ()), **spot))
    case.append(nodepool("fallback", ON_DEMAND, metadata=OPT_IN, weight=10))
    return case


def test_a_free_slot_is_tried_before_a_spot_twin():
    case = behind_spot()
    case.append(nodepool("first", weight=90, taints=[TAINT]))
    (generated,), notes = case.render(POOL)
    assert in_karpenters_order(case, generated) == ["first", "ours", "cheap", "fallback"]
    assert "is tried before" not in notes


@pytest.mark.parametrize(
    "difference",
    [
        {"metadata": {}},
        {"weight": 100},
        {"labels": {"team": "web"}},
        {"node_class": "other"},
        {"requirements": [need("kubernetes.io/arch", "In", "arm64")]},
    ],
)
def test_any_other_heavier_nodepool_stays_first_and_is_named(difference):
    case = behind_spot(**difference)
    (generated,), notes = case.render(POOL)
    assert in_karpenters_order(case, generated) == ["cheap", "ours", "fallback"]
    assert f"NodePool cheap is tried before the RIs of fallback, so {POOL.pool_id} stays idle" in notes
