"""A Local Zone or a Wavelength Zone has prices of its own, takes Savings Plans, and takes no regional RI."""

import json

import pytest

from harness import objects
from harness.clusters import node, pod
from harness.objects import ON_DEMAND, OPT_IN, need, node_claim, node_class, nodepool, types
from tests.exported import ANN, A, account, instance, plan, plans, rate, rates, ri, running, write_folders
from tests.reported import CASES
from zonal_ri.karpenter import generated
from zonal_ri.kube.labels import ZONE
from zonal_ri.kube.manifests import Manifests
from zonal_ri.sandbox import savings_plans
from zonal_ri.sandbox.catalog import Stock, product

BOSTON = "us-east-1-bos-1a"
PRICES = {"m5.large": 0.096, "c5.2xlarge": 0.34}
REPORT = CASES.parent / "reports/regional-ri-in-a-local-zone"


@pytest.fixture
def folders(tmp_path):
    def given(*documents, **accounts):
        loose = [objects.catalog(PRICES, zones=[A, BOSTON]), *documents]
        return write_folders(tmp_path / "exports", loose=loose, **accounts)

    return given


def local_prices(location="us-east-1-bos-1"):
    rows = [product(name, dollars * 1.25, regionCode=location) for name, dollars in PRICES.items()]
    return {"PriceList": list(map(json.dumps, rows))}


def cost_and_use(bill):
    return bill["on_demand_hourly_cost"], [each["used"] for each in bill["commitments"]]


@pytest.mark.skipif(not REPORT.is_dir(), reason="the reported cases are not in ../shared/cases")
def test_the_reported_ri_is_idle_and_the_regions_price_is_not_borrowed(cli):
    bill = cli.json("bill", "-f", REPORT, objects.catalog({"m5.xlarge": 0.192}), "--at", "2027-01-01")
    assert cost_and_use(bill) == (None, [0])
    assert "regionCode us-east-1-bos-1 " in bill["why_unknown"][0]


@pytest.mark.parametrize(
    ("zone", "location"), [(BOSTON, "us-east-1-bos-1"), ("us-east-1-wl1-nyc-wlz-1", "us-east-1-wl1-nyc1")]
)
def test_a_regional_ri_covers_only_the_availability_zones(cli, folders, zone, location):
    fleet = [instance(zone=zone, InstanceId="i-local"), instance(zone=A)]
    given = folders(local_prices(location), ann=account(ANN, fleet, ri(2)))
    assert cost_and_use(cli.json("bill", *given)) == (0.12, [0.5])
    assert "No regional RI covers a Local Zone" in " ".join(cli("explain", "i-local", *given).out.split())


@pytest.mark.parametrize(
    "fields", [{}, {"savingsPlanType": "EC2Instance", "ec2InstanceFamily": "m5", "region": "us-east-1"}]
)
def test_a_plan_covers_it_at_its_own_rate(cli, folders, fields):
    page = rates(rate("0.06", "m5.large"), rate("0.08", "m5.large", region="us-east-1-bos-1"))
    own = [*account(ANN, running(2, zone=BOSTON)), plans(plan("0.08", **fields)), page]
    assert cost_and_use(cli.json("bill", *folders(local_prices(), ann=own))) == (0.12, [1])


def test_its_prices_and_rates_are_read_live(world, cli, monkeypatch):
    def price_list(_, filters):
        return local_prices()["PriceList"] if "us-east-1-bos-1" in str(filters) else []

    monkeypatch.setattr(Stock, "price_list", price_list)
    held = world.sandbox.organization.home.savings_plans
    held.rates[held.buy(0.08)].append(savings_plans.rate("m5.large", 0.08, region="us-east-1-bos-1"))
    for _ in range(2):
        world.ec2.launch("m5.large", BOSTON)
    assert cost_and_use(cli.json("bill")) == (0.12, [1])


def test_a_launch_there_costs_its_own_price_or_an_unknown_one(cli, folders):
    given = folders(ann=account(ANN, [], ri(4)))
    there = node_claim("there", ON_DEMAND, types("m5.large"), need(ZONE, "In", BOSTON))
    anywhere = node_claim("anywhere", ON_DEMAND, types("m5.large"))
    for prices, cost in (([], None), ([local_prices()], 0.12)):
        placed = cli.json("place", *given, there, anywhere, *prices)["placements"]
        assert {each["zone"]: each["hourly_cost"] for each in placed} == {BOSTON: cost, A: 0}


def test_a_move_there_saves_by_its_own_prices_and_by_no_ri(cli, folders):
    manifests = [
        nodepool("default", ON_DEMAND),
        node_class(zones=[BOSTON]),
        node("a", "c5.2xlarge", BOSTON, providerID=f"aws:///{BOSTON}/i-a"),
        pod("a", "a"),
    ]
    given = folders(*manifests, ann=account(ANN, [instance("c5.2xlarge", BOSTON, InstanceId="i-a")], ri(4)))
    assert cli.json("consolidate", *given)["moves"] == []
    assert cli.json("consolidate", *given, local_prices())["hourly_saving"] == 0.305


@pytest.mark.parametrize(
    ("zones", "kept_out_of"), [([A], [[]]), ([A, BOSTON], [[need(ZONE, "NotIn", BOSTON)]]), ([BOSTON], [])]
)
def test_the_nodepool_for_a_regional_ri_launches_in_none(cli, folders, zones, kept_out_of):
    original = nodepool("general", ON_DEMAND, metadata=OPT_IN)
    given = folders(original, node_class(zones=zones), ann=account(ANN, [], ri(4)))
    nodepools = cli.json("karpenter", "render", "--cluster", "prod", *given)["items"]

    def on_zones(spec):
        return [each for each in spec["template"]["spec"]["requirements"] if each["key"] == ZONE]

    assert [on_zones(each["spec"]) for each in nodepools] == kept_out_of
    for each, expected in zip(nodepools, kept_out_of, strict=True):
        parsed = Manifests.parse([each, original]).nodepools
        held = generated.following(parsed[each["metadata"]["name"]], parsed["general"])
        assert on_zones(held["spec"]) == expected
