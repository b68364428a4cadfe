"""A price or a plan's rate that is missing spoils only what it can affect."""

import json

import pytest

from harness import objects
from harness.clusters import node, pod
from harness.objects import ON_DEMAND, node_claim, node_class, nodepool, types
from harness.organizations import REGION
from tests.exported import (
    ANN,
    BOB,
    A,
    account,
    instance,
    odcr,
    odcrs,
    plan,
    plans,
    rate,
    rates,
    ri,
    running,
    write_folders,
)
from tests.karpenter.company import M5, M5_RATES, Company, paid_nodes
from tests.reported import CASES
from zonal_ri.accounting.organization import Product
from zonal_ri.sandbox.catalog import product

PRICES = {"m5.large": 0.096, "m5.xlarge": 0.192, "m5.8xlarge": 1.536, "c5.xlarge": 0.17, "c5.2xlarge": 0.34}
RHEL, UBUNTU_PRO = "RunInstances:0010", "RunInstances:0g00"
RHEL_M5 = Product(REGION, "m5.xlarge", "Red Hat Enterprise Linux", "default")
REPORT = CASES.parent / "reports/ubuntu-pro-under-a-plan"


@pytest.fixture
def folders(tmp_path):
    def given(*documents, prices=PRICES, **accounts):
        loose = [objects.catalog(prices, zones=[A]), *documents]
        return write_folders(tmp_path / "exports", loose=loose, **accounts)

    return given


def rhel():
    return instance("m5.xlarge", UsageOperation=RHEL)


def m5_plan(commitment, *more, types=("m5.large", "m5.xlarge", "m5.8xlarge")):
    """It takes half off."""
    record = plan(commitment, id="m5", savingsPlanType="EC2Instance", ec2InstanceFamily="m5", region=REGION)
    return [plans(record), rates(*(rate(PRICES[name] / 2, name) for name in types), *more, id="m5")]


def rhel_rate():
    return rate("0.15", "m5.xlarge", operation=RHEL)


def cluster(*launchable, **nodes):
    """Each node has one small pod that shuns the others. Returns the objects and the instances."""
    manifests = [nodepool("default", ON_DEMAND, types(*launchable)), node_class(zones=[A])]
    ports = [{"containerPort": 80, "hostPort": 80}]
    for name, instance_type in nodes.items():
        alone = pod(name, name, "1")
        alone["spec"]["containers"][0]["ports"] = ports
        manifests += [node(name, instance_type, providerID=f"aws:///{A}/i-{name}"), alone]
    return manifests, [instance(each, InstanceId=f"i-{name}") for name, each in nodes.items()]


def moves(result):
    removed = sorted(name for move in result["moves"] for name in move["remove"])
    return removed, sorted(new["instance_type"] for move in result["moves"] for new in move["launch"])


# Billing codes


@pytest.mark.skipif(not REPORT.is_dir(), reason="the reported cases are not in ../shared/cases")
def test_the_reported_ubuntu_pro_fleet_fills_its_plan(cli):
    bill = cli.json("bill", "-f", REPORT, "--at", "2027-01-01")
    assert (bill["on_demand_hourly_cost"], bill["commitments"][0]["used"]) == (0.199, 1)


@pytest.mark.parametrize("code", [UBUNTU_PRO, "RunInstances:0014", "RunInstances:9z99"])
def test_any_billing_code_has_its_own_price_and_rate_and_takes_no_linux_ri(cli, folders, code):
    fleet = [instance("m5.xlarge", UsageOperation=code, InstanceId=f"i-{n}") for n in range(3)]
    price = {"PriceList": [json.dumps(product("m5.xlarge", 0.25, operation=code))]}
    own = [*account(ANN, fleet, ri(1, id="ri")), *m5_plan("0.3", rate("0.15", "m5.xlarge", operation=code))]
    given = folders(price, ann=own)
    bill = cli.json("bill", *given)
    assert bill["on_demand_hourly_cost"] == 0.25
    assert {each["id"]: each["used"] for each in bill["commitments"]} == {"m5": 1, "ri": 0}
    assert "1 are left to pay" in cli("explain", "i-0", *given).out


def test_an_empty_ubuntu_pro_reservation_is_priced(cli, folders):
    price = {"PriceList": [json.dumps(product("m5.large", 0.1, operation=UBUNTU_PRO))]}
    own = [*account(ANN), odcrs(odcr(2, 2, "m5.large", InstancePlatform="Ubuntu Pro"))]
    assert cli.json("bill", *folders(price, ann=own))["on_demand_hourly_cost"] == 0.2


def test_a_node_that_ec2_bills_as_another_platform_is_left_alone_until_its_class_says_so(cli, folders):
    manifests, (listed,) = cluster("m5.large", a="m5.xlarge")
    prices = [product(name, PRICES[name] + 0.01, operation=UBUNTU_PRO) for name in ("m5.large", "m5.xlarge")]
    own = account(ANN, [listed | {"UsageOperation": UBUNTU_PRO}], ri(1, "c5.xlarge"))
    given = folders({"PriceList": list(map(json.dumps, prices))}, ann=own)
    result = cli.json("consolidate", *given, manifests)
    assert (result["moves"], "Ubuntu Pro" in result["left_alone"][0]["reason"]) == ([], True)
    manifests[1]["metadata"]["annotations"] = {"zonal-ri/platform": "Ubuntu Pro"}
    result = cli.json("consolidate", *given, manifests)
    assert (result["hourly_cost_before"], result["hourly_cost_after"]) == (0.202, 0.106)


# The bill


def test_one_unpriced_instance_leaves_a_floor_and_a_remedy(cli, folders):
    given = folders(ann=account(ANN, [*running(99, "m5.8xlarge"), rhel()]))
    bill = cli.json("bill", *given)
    assert (bill["on_demand_hourly_cost"], bill["on_demand_hourly_cost_at_least"]) == (None, 152.064)
    shown = " ".join(cli("bill", *given).out.split())
    assert "On-Demand: at least $152.0640" in shown
    assert f"get-products for regionCode {REGION} and operation {RHEL}" in shown


def test_another_accounts_unpriced_instance_matters_only_if_it_competes_for_a_plan(cli, tmp_path):
    def cost(name, *plan_of_bob):
        accounts = {"ann": account(ANN, running(2)), "bob": account(BOB, [rhel()])}
        third = [*account("333333333333"), *plan_of_bob]
        given = write_folders(tmp_path / name, loose=objects.catalog(PRICES), third=third, **accounts)
        return cli.json("bill", *given, "--account", ANN)["on_demand_hourly_cost"]

    compute = [plans(plan("0.048", owner="333333333333")), rates(rate("0.048", "m5.large"), rhel_rate())]
    assert (cost("apart"), cost("competing", *compute)) == (0.192, None)


def test_a_running_type_with_no_rate_is_named(cli, folders):
    fleet = [instance("m5.8xlarge", InstanceId="i-1")]
    given = folders(ann=[*account(ANN, fleet), plans(plan()), rates(rate("0.05", "m5.large"))])
    result = cli("bill", *given, "-o", "json")
    assert "plan compute has no rate for m5.8xlarge" in result.json["warnings"][0]
    for command in (["bill"], ["explain", "compute"], ["explain", "i-1"]):
        assert "no rate for m5.8xlarge" in " ".join(cli(*command, *given).out.split())


def test_no_rate_is_missed_for_what_the_plan_would_not_cover_anyway(cli, folders):
    fleet = [instance("c5.xlarge"), instance("m5.8xlarge"), instance("m5.xlarge", InstanceLifecycle="spot")]
    own = [*account(ANN, fleet, ri(1, "m5.8xlarge")), *m5_plan("1", types=["m5.large"])]
    given = folders(ann=own, bob=account(BOB, running(1, "m5.xlarge")))
    assert cli.json("bill", *given, "--no-sharing", BOB)["warnings"] == []
    assert "m5.xlarge" in cli.json("bill", *given)["warnings"][0]


# Plans


def test_moves_go_on_beside_a_family_in_which_an_unpriced_instance_competes(cli, folders):
    manifests, fleet = cluster("m5.large", "c5.xlarge", m="m5.xlarge", c="c5.2xlarge")
    own = [*account(ANN, [*fleet, rhel()]), *m5_plan("0.1", rhel_rate())]
    result = cli.json("consolidate", *folders(*manifests, ann=own))
    assert (moves(result), result["hourly_saving"]) == ((["c"], ["c5.xlarge"]), 0.17)
    assert result["hourly_cost_before"] is None
    (left,) = result["left_alone"]
    assert (left["name"], "Red Hat" in left["reason"]) == ("m", True)


@pytest.mark.parametrize(("commitment", "launch"), [("0.198", "m5.large"), ("0.19", "c5.xlarge")])
def test_a_move_may_fill_a_plan_but_not_push_an_unpriced_instance_off_it(cli, folders, commitment, launch):
    manifests, fleet = cluster("m5.large", "c5.xlarge", c="c5.2xlarge")
    own = [*account(ANN, [*fleet, rhel()]), *m5_plan(commitment, rhel_rate())]
    assert moves(cli.json("consolidate", *folders(*manifests, ann=own))) == (["c"], [launch])


def test_a_launch_has_a_cost_until_it_pushes_an_unpriced_instance_off_a_plan(cli, folders):
    claims = [node_claim(name, ON_DEMAND, types("m5.large")) for name in "ab"]
    claims.append(node_claim("c", ON_DEMAND, types("c5.xlarge")))
    result = cli.json("place", *folders(*claims, ann=[*account(ANN, [rhel()]), *m5_plan("0.2", rhel_rate())]))
    assert [each["hourly_cost"] for each in result["placements"]] == [0, None, 0.17]
    assert (result["hourly_cost"], "Red Hat" in str(result["warnings"])) == (None, True)


def test_an_unpriced_instance_may_take_any_part_of_a_compute_plan(cli, folders):
    manifests, fleet = cluster("m5.large", c="c5.2xlarge")
    compute = [plans(plan("0.1")), rates(rate("0.05", "m5.large"), rate("0.2", "c5.2xlarge"), rhel_rate())]
    given = folders(*manifests, ann=[*account(ANN, [*fleet, rhel()]), *compute])
    result = cli.json("consolidate", *given, "--compute-plans-elsewhere", "0")
    assert (result["hourly_saving"], result["hourly_saving_if_compute_plans_are_full"]) == (0.17, 0.244)


@pytest.mark.parametrize("lent", [True, False])
def test_a_slot_that_an_unpriced_instance_borrows_is_not_filled(cli, folders, lent):
    manifests, fleet = cluster("m5.large", c="c5.2xlarge")
    accounts = {"ann": account(ANN, fleet, ri(1, zone=A)), "bob": account(BOB, running(int(lent)))}
    claim = node_claim("web", ON_DEMAND, types("m5.large"))
    given = (*folders(*manifests, prices=PRICES | {"m5.large": None}, **accounts), "--account", ANN)
    assert bool(cli.json("consolidate", *given)["moves"]) is not lent
    assert cli.json("place", *given, claim)["placements"][0]["hourly_cost"] == (None if lent else 0)


@pytest.mark.parametrize("kind", ["m5", "compute"])
def test_a_node_whose_rate_is_missing_is_not_moved_off_its_plan(cli, folders, kind):
    manifests, fleet = cluster("c5.xlarge", m="m5.xlarge", c="c5.2xlarge")
    compute = [plans(plan("0.01")), rates(rate("0.1", "c5.xlarge"), rate("0.2", "c5.2xlarge"))]
    held = m5_plan("1", types=["m5.large"]) if kind == "m5" else compute
    result = cli.json("consolidate", *folders(*manifests, ann=[*account(ANN, fleet), *held]))
    assert moves(result) == (["c"], ["c5.xlarge"])
    assert "no rate for m5.xlarge" in result["left_alone"][0]["reason"]


@pytest.mark.parametrize(("commitment", "caps"), [(0.27, {M5: "4"}), (0.1, {})])
def test_sync_offers_and_refills_only_what_an_unpriced_instance_leaves(commitment, caps):
    def owns(builder):
        builder.run(1, RHEL_M5, account="B").plan(commitment, M5_RATES | {RHEL_M5: 0.15}, "m5")

    company = Company(paid_nodes("c6a.xlarge"), owns)
    company.sync()
    assert company.caps() == caps
    for _ in range(8):
        company.refill()
        company.cluster.run(15)
    running_types = [each.instance_type for each in company.cluster.cloud.instances.values()]
    assert running_types == ["m5.xlarge" if caps else "c6a.xlarge"]
