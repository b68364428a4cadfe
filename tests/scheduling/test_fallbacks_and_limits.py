"""The choice between Spot and On-Demand, and what a NodePool's limits do to the choice of a slot."""

from dataclasses import replace

import pytest

from harness import objects
from harness.clusters import node
from harness.objects import ON_DEMAND, capacity, node_claim, nodepool
from harness.world import A
from tests.reported import free_slots
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.inputs.documents import exports
from zonal_ri.scheduling import Manifests, place

PRICES = {"m5.large": 0.096, "m5.xlarge": 0.192, "m5.4xlarge": 0.768}


def placed(manifests, *pools, spot=()):
    catalog = Catalog.from_exports(exports.of(objects.catalog(PRICES, spot)))
    return place(Manifests.parse(manifests), catalog, pools)


@pytest.mark.parametrize(
    ("allowed", "spot_price", "launch"),
    [
        (("spot", "on-demand"), 0.12, ("m5.large", "on-demand")),
        (("spot", "on-demand"), 0.096, ("m5.xlarge", "spot")),
        (("spot",), 0.12, ("m5.xlarge", "spot")),
    ],
)
def test_spot_is_not_chosen_where_on_demand_is_cheaper(allowed, spot_price, launch):
    plan = placed([node_claim("one", capacity(*allowed))], spot=[("m5.xlarge", A, spot_price)])
    assert ([(each.instance_type, each.capacity_type) for each in plan.placements], plan.warnings) == (
        [launch],
        (),
    )


@pytest.mark.parametrize(("limit", "in_large_slots"), [(1, 0), (21, 0), (22, 1), (35, 1), (36, 2), (1000, 2)])
def test_a_large_slot_never_takes_a_nodepool_over_its_limit(limit, in_large_slots):
    """The node and the three fallbacks have 8 vCPUs, and each large slot adds 14."""
    running = node("running", "m5.large", nodepool="main")
    running["status"]["capacity"] = {"cpu": "2"}
    claims = [node_claim(name, nodepool="main") for name in "abc"]
    manifests = [nodepool("main", ON_DEMAND, limits={"cpu": limit}), running, *claims]
    plan = placed(manifests, free_slots("m5.4xlarge", 2), free_slots("m5.large"))
    filled = [each.instance_type for each in plan.placements if each.pool_id]
    assert (len(plan.placements), sorted(filled)) == (3, ["m5.4xlarge"] * in_large_slots + ["m5.large"])
    assert ["limits" in each.reason for each in plan.held_back] == [True] * (in_large_slots < 2)


@pytest.mark.parametrize(
    "lacking", [{"zone_ids": {}, "offered": None}, {"types": {}}], ids=["zones", "types"]
)
def test_a_catalog_with_no_offering_places_nothing_and_says_so(lacking):
    catalog = replace(Catalog.from_exports(exports.of(objects.catalog(PRICES))), **lacking)
    (unplaced,) = place(Manifests.parse([node_claim("c", ON_DEMAND)]), catalog).unplaced
    assert "the catalog has no offering" in unplaced.reason
