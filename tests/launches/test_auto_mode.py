"""EKS Auto Mode's fee, which is due whatever pays for the instance."""

import json
from dataclasses import replace

import pytest

from harness.clusters import node, pod
from harness.objects import ON_DEMAND, class_ref, node_claim, types
from harness.standin.scenes import cluster_with, general
from harness.world import DATA, START, A, B
from tests.exported import instance, listing, ris
from tests.karpenter import applying
from tests.karpenter.refilling import Refilling, fleet
from tests.launches.reports import REPORTS, Report, catalog, needs_reports
from tests.reported import free_slots
from zonal_ri.catalog import download
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.consolidation import Cluster, consolidate
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.kube.labels import COMPUTE_TYPE
from zonal_ri.pricing.auto_mode import fee_for
from zonal_ri.sandbox.catalog import Stock, product
from zonal_ri.scheduling import Manifests, place

pytestmark = needs_reports

C5A, M6A, M5_24 = 0.154, 0.1728, 4.608
LARGE = free_slots("m5.24xlarge")
SMALL = free_slots("m6a.xlarge")


def fee_row(instance_type, dollars):
    usage = f"USE1-EKS-Auto:{instance_type}-management-hours"
    attributes = {"regionCode": "us-east-1", "operation": "EKSAutoUsage", "usagetype": usage}
    return product(instance_type, dollars) | {"product": {"attributes": attributes}}


def caps(nodepools):
    return {
        each["metadata"]["annotations"]["zonal-ri/pool"]: each["spec"]["limits"]["cpu"] for each in nodepools
    }


def test_a_slot_whose_fee_is_above_the_alternative_is_left_idle():
    plan = Report("auto-mode-fee").plan([LARGE])
    assert [new.instance_type for move in plan.moves for new in move.launch] == ["m6a.xlarge"]
    assert (plan.hourly_cost_before, plan.hourly_cost_after) == pytest.approx((2 * C5A * 1.12, M6A * 1.12))
    assert any("12%" in warning for warning in plan.warnings)


def test_a_slot_that_pays_is_filled_and_costs_its_fee():
    plan = Report("auto-mode-fee").plan([LARGE, SMALL])
    ((launch,),) = (move.launch for move in plan.moves)
    assert (launch.pool_id, launch.hourly_cost) == (SMALL.pool_id, pytest.approx(M6A * 0.12))
    assert plan.hourly_saving == pytest.approx(2 * C5A * 1.12 - M6A * 0.12)


def test_pods_leave_a_slot_whose_fee_is_above_the_alternative():
    case = Report("auto-mode-fee")
    case.one("Node", "node-0")["metadata"]["labels"]["node.kubernetes.io/instance-type"] = "m5.24xlarge"
    plan = case.plan([replace(LARGE, used=1, available=0)])
    assert (plan.hourly_cost_before, plan.hourly_cost_after) == pytest.approx(
        (M5_24 * 0.12 + C5A * 1.12, M6A * 1.12)
    )


def test_a_slot_whose_fee_is_unknown_is_left_idle():
    prices = {key: price for key, price in catalog().on_demand.items() if key[0] != "m5.24xlarge"}
    plan = consolidate(Cluster.parse(Report("auto-mode-fee")), replace(catalog(), on_demand=prices), [LARGE])
    assert [new.instance_type for move in plan.moves for new in move.launch] == ["m6a.xlarge"]


@pytest.mark.parametrize("other_commitments", [False, True])
def test_the_price_list_outranks_the_usual_share(cli, other_commitments):
    folder = REPORTS / "auto-mode-fee"
    account = json.loads((folder / "account.json").read_text())
    if other_commitments:
        (zonal,) = account["ReservedInstances"]
        regional = {key: value for key, value in zonal.items() if not key.startswith("AvailabilityZone")}
        regional |= {"ReservedInstancesId": "regional", "Scope": "Region", "InstanceType": "r5.large"}
        account["ReservedInstances"].append(regional)
    fees = {"PriceList": [json.dumps(fee_row("m5.24xlarge", 0.1))]}
    given = (account, "-f", folder / "cluster.yaml", "-f", DATA / "catalog", "--at", "2027-01-01T00:00:00Z")
    assert cli.json("consolidate", *given)["hourly_cost_after"] == pytest.approx(M6A * 1.12)
    assert cli.json("consolidate", *given, fees)["hourly_cost_after"] == 0.1
    claim = node_claim("one", nodepool="main", requests={"cpu": 3})
    for listed, cost in (([], C5A * 1.12), ([fees], 0.1)):
        assert cli.json("place", *given, *listed, claim)["hourly_cost"] == pytest.approx(cost)


def test_the_live_catalog_has_the_listed_fees(world):
    class WithFees(Stock):
        def price_list(self, filters=()):
            asks_for_fees = any(each["Value"] == "EKSAutoUsage" for each in filters)
            return [json.dumps(fee_row("g5.xlarge", 0.078))] if asks_for_fees else super().price_list(filters)

    world.api.stock = WithFees()
    for _ in ("downloaded", "cached"):
        loaded = Catalog.from_exports(download.complete(Exports(), None, START, lambda line: None))
        assert (fee_for(loaded, "g5.xlarge"), fee_for(loaded, "g4dn.xlarge")) == (0.078, 0.06312)


def test_place_gives_a_large_slot_only_to_work_that_would_cost_more_elsewhere():
    case = Report("auto-mode-fee")
    small = node_claim("small", nodepool="main")
    large = node_claim("large", nodepool="main", requests={"cpu": 50})
    plan = place(Manifests.parse([*case, small]), catalog(), [LARGE])
    assert (plan.hourly_cost, "fee" in plan.held_back[0].reason) == (pytest.approx(C5A * 1.12), True)
    plan = place(Manifests.parse([*case, small, large]), catalog(), [LARGE, SMALL])
    assert [each.hourly_cost for each in plan.placements] == pytest.approx([M6A * 0.12, M5_24 * 0.12])


def test_a_slot_goes_to_the_nodeclaim_that_saves_most_after_the_fee():
    managed = node_claim("managed", types("m6a.xlarge", "c5a.xlarge"), nodepool="main")
    plain = node_claim("plain", ON_DEMAND, types("m6a.xlarge", "c5a.xlarge"))
    plan = place(Manifests.parse([*Report("auto-mode-fee"), managed, plain]), catalog(), [SMALL])
    assert [each.pool_id for each in plan.placements] == [None, SMALL.pool_id]


def test_only_the_slots_that_pay_for_any_pod_are_offered_to_karpenter():
    case = Report("auto-mode-fee")
    nodepools, notes = case.render(LARGE, SMALL)
    assert (caps(nodepools), "zonal-ri/allow-high-fees" in notes) == ({SMALL.pool_id: "4"}, True)
    case.allow_types("m5.4xlarge", "m5.24xlarge")
    assert caps(case.render(LARGE)[0]) == {LARGE.pool_id: "96"}


def test_a_nodepool_for_a_dear_slot_is_opened_on_request_and_otherwise_keeps_its_nodes():
    case = Report("auto-mode-fee")
    case.one("NodePool")["metadata"]["annotations"] = {"zonal-ri/allow-high-fees": "true"}
    three = free_slots("m5.24xlarge", 3)
    (opened,), _ = case.render(three)
    assert caps([opened]) == {LARGE.pool_id: "288"}
    del case.one("NodePool")["metadata"]["annotations"]
    case += [opened, node_claim("running", nodepool=opened["metadata"]["name"])]
    (held,), _ = case.render(three)
    assert (caps([held]), held["spec"]["disruption"]) == ({LARGE.pool_id: "96"}, opened["spec"]["disruption"])


@pytest.mark.parametrize(("slot", "saving"), [("m5.24xlarge", 0), ("m5.xlarge", 0.153 * 1.12 - 0.192 * 0.12)])
def test_refill_counts_the_fee(slot, saving):
    original = general()
    original["metadata"] = original["metadata"] | {"annotations": {"zonal-ri/allow-high-fees": "true"}}
    original["spec"]["template"]["spec"]["nodeClassRef"] = class_ref(kind="NodeClass")
    paid = node("paid", "c6a.xlarge", B)
    paid["metadata"]["labels"][COMPUTE_TYPE] = "auto"
    cluster = cluster_with(original, paid, pod("web", "paid", "3", "1Gi"), startup_seconds=10)
    cluster.reserve(slot, A, 1)
    refill = Refilling(cluster)
    refill()
    assert refill.loop.outlook.hourly_saving == pytest.approx(saving)
    cluster.run(90, refill)
    assert fleet(cluster) == {slot if saving else "c6a.xlarge": 1}


def test_apply_fills_the_slot_that_pays_and_states_the_saving_after_fees():
    original = general(disruption=applying.disruption())
    original["spec"]["template"]["spec"]["nodeClassRef"] = class_ref(kind="NodeClass")
    cluster = applying.idle_slot(pool=original)
    cluster.reserve("m5.24xlarge", A, 1)
    outcome = applying.apply(cluster)
    cluster.run(60)
    assert fleet(cluster) == {"m5.xlarge": 1}
    assert outcome.hourly_saving_reached == pytest.approx(0.153 * 1.12 - 0.192 * 0.12)


def test_the_bill_shows_the_fee_apart(cli):
    tagged = {"Tags": [{"Key": "eks:kubernetes-node-pool-name", "Value": "main"}]}
    instances = [
        instance("m5.large"),
        instance("m5.large", **tagged),
        instance("m5.large", InstanceLifecycle="spot", **tagged),
        instance("m5.large", State={"Name": "stopped"}, **tagged),
    ]
    given = (listing(None, instances), ris(), {"PriceList": [product("m5.large", 0.096)]})
    for listed, fee in (([], 0.01152), ([{"PriceList": [fee_row("m5.large", 0.01)]}], 0.01)):
        bill = cli.json("bill", *given, *listed)
        assert (bill["on_demand_hourly_cost"], bill["auto_mode_hourly_fee"]) == (0.192, 2 * fee)
    assert "Auto Mode: $0.023" in cli("bill", *given).out
