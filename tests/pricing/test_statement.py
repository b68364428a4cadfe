"""The whole bill. The numbered cases are the examples in AWS's guides, with three of our own (8, 15, 16)."""

import pytest

from harness.organizations import LINUX, REGION, ZONE_A, ZONE_B, Builder
from zonal_ri.accounting.explain import Omission
from zonal_ri.accounting.organization import Product
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.pricing.explain import explain
from zonal_ri.pricing.regional import Sizes
from zonal_ri.pricing.statement import Statement

WINDOWS_M5 = Product(REGION, "m5.24xlarge", "Windows", "dedicated")
PRICES = {
    **{"m3.large": 0.133, "m3.xlarge": 0.266, "m4.large": 0.1, "m4.xlarge": 0.2, "m4.2xlarge": 0.4},
    **{"c4.xlarge": 0.199, "c4.2xlarge": 0.398, "t2.large": 0.0928, "i3.4xlarge": 1.248, "m5.large": 0.096},
    **{"c5.large": 0.085, "c5.xlarge": 0.17, "c5.4xlarge": 0.68, "c6a.8xlarge": 1.224},
    **{"g5.xlarge": 1.006, "g5.2xlarge": 1.212, "r5.4xlarge": 1, WINDOWS_M5: 10},
    # Fargate and Lambda stand in as instance types, since a plan treats all usage alike.
    **{"fargate.vcpu": 0.04, "fargate.gb": 0.004, "lambda.duration": 22.5, "lambda.requests": 0.2},
}
COMPUTE_RATES = {
    **{"r5.4xlarge": 0.7, "fargate.vcpu": 0.03, "fargate.gb": 0.003, WINDOWS_M5: 8.2},
    **{"lambda.duration": 19.125, "lambda.requests": 0.2},
}


def org():
    return Builder(PRICES)


def the_hour():
    usage = {"r5.4xlarge": 4, "fargate.vcpu": 400, "fargate.gb": 1600, WINDOWS_M5: 1}
    builder = org().run(1, "lambda.duration").run(1, "lambda.requests")
    for name, count in usage.items():
        builder.run(count, name)
    return builder


def case_1():
    running = org().run(4, "m3.large").run(2, "m4.xlarge", ZONE_B).run(1, "c4.xlarge", "us-east-1c")
    return running.ri(4, "m3.large", ZONE_A).ri(4, "m4.large").ri(1, "c4.large")


def case_3():
    running = org().run(2, "m4.xlarge").run(1, "m4.2xlarge").run(2, "c4.xlarge").run(1, "c4.2xlarge")
    return running.run(2, "m4.xlarge", account="B").ri(4, "m4.xlarge").ri(2, "c4.xlarge")


def case_4():
    running = org().run(1, "m4.xlarge").run(1, "m4.xlarge", ZONE_B, account="B")
    return running.ri(1, "m4.xlarge").ri(1, "m4.xlarge", ZONE_A, account="C")


def case_7():
    return org().run(3, "m5.large").run(6, "m5.large", account="B").ri(5, "m5.large", ZONE_A, id="ri")


CASES = {
    1: (case_1().build(), 0.0995, [1, 1, 1]),
    2: (org().run(2, "m3.xlarge").run(2, "m3.large").ri(1, "m3.2xlarge").build(), 0.266, [1]),
    3: (case_3().build(), 0.798, [1, 1]),
    4: (case_4().build(), 0, [1, 1]),
    5: (org().run(1, "t2.large").ri(1, "t2.medium").build(), 0.0464, [1]),
    6: (org().run(4, "i3.4xlarge").ri(1, "i3.metal").build(), 0, [1]),
    7: (case_7().build(), 0.384, [1]),
    8: (case_7().build(not_sharing=frozenset("B")), 0.576, [3 / 5]),
    9: (org().run(15, "m4.large").reserve(20, 5, "m4.large").build(), 2, [3 / 4]),
    10: (the_hour().plan(50, COMPUTE_RATES).build(), 0, [0.9425]),
    11: (the_hour().plan(2, COMPUTE_RATES).build(), 55.10 + 8 / 7, [1]),
    12: (the_hour().plan(19.6, COMPUTE_RATES).build(), 32.7, [1]),
    13: (the_hour().ri(2, "r5.4xlarge").plan(18.2, COMPUTE_RATES).build(), 32.7, [1, 1]),
    14: (the_hour().plan(3, {"r5.4xlarge": 0.6}, "r5").plan(16.8, COMPUTE_RATES).build(), 32.7, [0.8, 1]),
    15: (org().run(2, "c5.4xlarge").ri(8, "c5.xlarge").build(), 0, [1]),
    16: (org().run(1, "c6a.8xlarge").ri(8, "c5.xlarge").build(), 1.224, [0]),
}


def cost(builder, **fields):
    return Statement.of(builder.build(**fields)).on_demand_hourly_cost


@pytest.mark.parametrize("number", CASES)
def test_worked_case(number):
    organization, on_demand, used = CASES[number]
    statement = Statement.of(organization)
    assert statement.on_demand_hourly_cost == pytest.approx(on_demand)
    assert [use.used for use in statement.commitments] == pytest.approx(used)


def test_an_owner_takes_its_plan_from_a_sibling_that_would_save_more():
    def fleet():
        rates = {"c5.xlarge": 0.17 * 0.8, "r5.4xlarge": 0.6}
        return org().run(5, "r5.4xlarge", account="B").plan(1, rates)

    assert cost(fleet().run(1, "c5.xlarge")) - cost(fleet()) == pytest.approx(0.227, abs=0.001)


def test_a_siblings_instance_plan_goes_before_ones_own_compute_plan():
    fleet = org().run(1, "r5.4xlarge").plan(0.7, COMPUTE_RATES, id="own")
    statement = Statement.of(fleet.plan(0.6, {"r5.4xlarge": 0.6}, "r5", account="B", id="lent").build())
    assert {use.id: use.used for use in statement.commitments} == {"own": 0, "lent": 1}


@pytest.mark.parametrize(
    ("bought", "running", "flexes"),
    [
        ("c5.xlarge", "c5.large", True),
        ("g5.2xlarge", "g5.xlarge", False),
        ("c5d.xlarge", "c5.large", False),
        (Product(REGION, "c5.xlarge", "Windows", "default"), "c5.large", False),
        (Product(REGION, "c5.xlarge", LINUX, "dedicated"), "c5.large", False),
        (Product("us-west-2", "c5.xlarge", LINUX, "default"), "c5.large", False),
    ],
)
def test_which_regional_ris_flex(bought, running, flexes):
    assert cost(org().run(1, running).ri(1, bought)) == (0 if flexes else PRICES[running])


def test_an_ri_that_does_not_flex_covers_its_own_type_in_any_zone():
    assert cost(org().run(1, "g5.xlarge").run(1, "g5.xlarge", ZONE_B).ri(2, "g5.xlarge")) == 0


@pytest.mark.parametrize(
    ("name", "units"),
    [
        ("t3.nano", 0.25),
        ("c7i.48xlarge", 384),
        ("c7i.metal-24xl", 192),
        ("c5n.metal", 144),
        ("c7g.metal", 128),
    ],
)
def test_the_units_of_a_size(name, units):
    assert Sizes(["c7g.large", "c7g.16xlarge", "c5n.large"]).units(name) == units


def test_empty_reservation_slots_are_covered_last_and_never_by_a_zonal_ri():
    def reserved():
        return org().reserve(2, 2, "c5.xlarge")

    assert cost(reserved().ri(2, "c5.xlarge", ZONE_A)) == 0.34
    assert cost(reserved().ri(2, "c5.xlarge")) == 0
    statement = Statement.of(reserved().ri(1, "c5.4xlarge").run(1, "c5.4xlarge", account="B").build())
    assert [cover.account for cover in statement.coverage.covers] == ["B"]


def test_an_account_that_does_not_share_keeps_its_own_discounts():
    statement = Statement.of(case_7().build(not_sharing=frozenset("A")))
    assert statement.on_demand_hourly_cost == 0.576
    assert statement.lent("A", PoolKey(ZONE_A, "m5.large", LINUX, "default")) == 0


def test_a_slot_is_lent_when_a_sibling_runs_the_same_in_a_zone_of_that_name():
    assert Statement.of(case_7().build()).lent("A", PoolKey(ZONE_A, "m5.large", LINUX, "default")) == 2


def test_a_compute_plan_gives_a_range_unless_its_use_elsewhere_is_known():
    fleet = org().run(4, "r5.4xlarge").plan(2.8, COMPUTE_RATES)
    unsure = Statement.of(fleet.build())
    assert (unsure.on_demand_hourly_cost, unsure.if_compute_plans_are_full) == (0, 4)
    known = Statement.of(fleet.build(compute_plans_elsewhere=0.7))
    assert (known.on_demand_hourly_cost, known.if_compute_plans_are_full) == (1, None)
    assert cost(fleet, compute_plans_elsewhere=99) == 4


@pytest.mark.parametrize("fields", [{"lifecycle": "spot"}, {"state": "stopped"}, {"tenancy": "host"}])
def test_what_is_not_charged_on_demand_uses_no_commitment(fields):
    statement = Statement.of(org().run(1, "c5.xlarge", **fields).ri(1, "c5.xlarge").build())
    assert (statement.on_demand_hourly_cost, statement.commitments[0].used) == (0, 0)


def test_an_unread_account_makes_the_bill_and_every_idle_cost_unknown():
    statement = Statement.of(org().ri(1, "c5.xlarge").build(unread=[Omission("B", "access denied")]))
    assert statement.on_demand_hourly_cost is None
    assert statement.why_unknown == ("B was not read: access denied",)
    assert (statement.commitments[0].used, statement.commitments[0].idle_hourly_cost) == (None, None)


def test_an_unknown_price_matters_only_if_it_is_charged():
    assert cost(org().run(1, "x9.large").ri(1, "x9.large")) == 0
    (reason,) = Statement.of(org().run(1, "x9.large").build()).why_unknown
    assert reason.startswith("no On-Demand price is known for x9.large (Linux/UNIX) in us-east-1: add ")


def test_a_billing_code_with_no_price_makes_the_bill_unknown():
    statement = Statement.of(org().run(1, "c5.large", platform=None, billed_as="RunInstances:0g00").build())
    (reason,) = statement.why_unknown
    assert "c5.large (Ubuntu Pro)" in reason
    assert reason.endswith("regionCode us-east-1 and operation RunInstances:0g00")


def test_the_worst_commitment_comes_first():
    fleet = (
        org()
        .ri(1, "c5.large", id="small")
        .plan(5, {}, id="plan")
        .ri(1, "m5.large", slot_cost=None, id="lost")
    )
    uses = Statement.of(fleet.build()).commitments
    assert [(use.id, use.idle_hourly_cost) for use in uses] == [("lost", None), ("plan", 5), ("small", 0.1)]


def test_explain_names_what_a_commitment_covers_and_what_covers_an_instance():
    statement = Statement.of(case_7().build())
    ri = explain(statement, "ri")
    assert ri.summary.endswith("It is fully used.")
    assert [(detail.id, detail.reason) for detail in ri.details] == [
        ("A", "it covers 3 m5.large in us-east-1a"),
        ("B", "it covers 2 m5.large in us-east-1a"),
    ]
    assert explain(statement, "i-1").summary == "Zonal RIs cover it."
    siblings = explain(statement, "i-4")
    assert siblings.summary.endswith("Of those like it in account B, 4 are left to pay On-Demand.")
    assert siblings.details[0].reason == "it covers 2 m5.large in us-east-1a, from account A"
    assert explain(statement, "nothing") is None
