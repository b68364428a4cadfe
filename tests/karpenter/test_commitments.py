"""`sync`, refill and `--apply` under regional RIs, Savings Plans and a second account."""

from collections import Counter
from dataclasses import replace

import pytest

from harness.clusters import node, pod
from harness.objects import ON_DEMAND, OPT_IN, nodepool, types
from harness.standin.memory import PRICES
from harness.standin.scenes import budget, cluster_with, general, gpu
from harness.world import G5, A, B
from tests.karpenter.applying import apply, disruption
from tests.karpenter.company import M5, M5_RATES, Company, paid_nodes
from tests.karpenter.refilling import events, fleet
from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.explain import Omission
from zonal_ri.karpenter.protection import is_protected
from zonal_ri.kube.labels import INSTANCE_TYPE, NODEPOOL

EVERY_RATE = {name: price * 0.75 for name, price in PRICES.items()}


@pytest.mark.parametrize(
    ("owns", "caps"),
    [
        (lambda b: b.ri(4, "m5.large"), {M5: "8"}),
        (lambda b: b.ri(4, "m5.large", account="B").run(1, "m5.xlarge", account="C"), {M5: "4"}),
        (lambda b: b.ri(1, "m5.large").plan(0.2, M5_RATES, "m5"), {M5: "8"}),  # $0.03 a vCPU
        (lambda b: b.ri(1, "m5.large").run(2, "m5.large"), {}),
        (lambda b: b.plan(5, EVERY_RATE), {}),
        (lambda b: b.ri(2, G5), {}),  # the NodePool allows no GPU
    ],
)
def test_a_cap_is_the_vcpus_that_would_cost_nothing(owns, caps):
    company = Company(cluster_with(general()), owns)
    company.sync()
    assert company.caps() == caps


def test_an_ri_that_does_not_flex_has_a_cap_of_its_own_and_a_plan_is_capped_at_its_dearest_vcpu():
    rates = {G5: 0.6, "g5.2xlarge": 0.8}
    company = Company(cluster_with(gpu()), lambda b: b.ri(2, G5).plan(1.6, rates, "g5"))
    company.sync()
    # As g5.2xlarge, the plan buys 16 vCPUs. As g5.xlarge it buys only 10.
    assert company.caps() == {
        "any-zone/g5.xlarge/linux-unix/default": "8",
        "any-zone/g5/linux-unix/default": "10",
    }


def test_launches_fill_slots_first_then_the_regional_ri_and_then_what_is_cheapest():
    original = nodepool("default", ON_DEMAND, types("c6a.xlarge", "m5.xlarge", "m6a.xlarge"), metadata=OPT_IN)
    cluster = cluster_with(original, startup_seconds=10)
    cluster.reserve("m6a.xlarge", A, 1)
    company = Company(cluster, lambda b: b.ri(2, "m5.large"))
    launched = []
    for name in "abc":
        cluster.deploy(name, 1, 3, "2Gi")
        cluster.run(45, company.sync)
        launched += (fleet(cluster) - Counter(launched)).elements()
    assert (launched, company.bill()) == (["m6a.xlarge", "m5.xlarge", "c6a.xlarge"], 0.153)


def test_refill_fills_a_regional_ri_and_no_more_and_the_nodes_stay_there():
    cluster = paid_nodes(*["c6a.xlarge"] * 3)
    company = Company(cluster, lambda b: b.ri(4, "m5.large", account="B"))
    assert company.bill() == pytest.approx(3 * 0.153)
    cluster.run(1200, company.refill)
    assert (fleet(cluster), len(cluster.evictions)) == ({"m5.xlarge": 2, "c6a.xlarge": 1}, 2)
    assert company.bill() == 0.153
    assert f"filling 4 vCPUs of {M5}" in cluster.api.list("Event")[0]["message"]


def test_once_others_use_the_ri_its_nodes_may_be_consolidated_and_when_it_ends_the_nodepool_goes():
    cluster = paid_nodes("c6a.xlarge")
    company = Company(cluster, lambda b: b.ri(2, "m5.large"))
    cluster.run(120, company.refill)
    assert (fleet(cluster), is_protected(company.generated()[0])) == ({"m5.xlarge": 1}, True)
    company.owns = lambda b: b.ri(2, "m5.large").run(2, "m5.large", account="B")
    cluster.run(400, company.refill)
    assert (fleet(cluster), company.caps()) == ({"c6a.xlarge": 1}, {M5: "0"})
    company.owns = lambda b: b
    cluster.run(420, company.refill)
    assert (company.caps(), len(cluster.evictions)) == ({}, 2)


@pytest.mark.parametrize(
    ("owns", "fields", "moves"),
    [
        (lambda b: b, {}, 1),
        (lambda b: b.ri(2, "c6a.large"), {}, 0),  # it would only leave the regional RI idle
        (lambda b: b.run(1, "m5.xlarge", account="B"), {}, 0),  # the slot is lent
        (lambda b: b.run(1, "m5.xlarge", account="B"), {"not_sharing": frozenset("B")}, 1),
        (lambda b: b.plan(1, EVERY_RATE), {}, 0),  # the plan may have nothing else to cover
        (lambda b: b.plan(1, EVERY_RATE), {"compute_plans_elsewhere": 1}, 1),
        (lambda b: b.plan(1, EVERY_RATE).run(9, "r6a.xlarge", account="B"), {}, 1),
        (lambda b: b, {"unread": [Omission("account B", "access was denied")]}, 0),
    ],
)
def test_refill_moves_into_a_slot_only_for_a_saving_on_the_whole_bill(owns, fields, moves):
    cluster = paid_nodes("c6a.xlarge")
    cluster.reserve("m5.xlarge", A, 1)
    company = Company(cluster, owns, **fields)
    cluster.run(90, company.refill)
    assert len(cluster.evictions) == moves


def test_a_lent_slot_is_left_out_of_the_cap():
    cluster = cluster_with(general())
    cluster.reserve("m5.xlarge", A, 3)
    company = Company(
        cluster, lambda b: b.run(3, "m5.xlarge", account="B").ri(1, "m5.xlarge", A, account="C")
    )
    company.sync()
    assert company.caps() == {f"{A}/m5.xlarge/linux-unix/default": "4"}


def test_of_two_nodes_that_share_a_regional_ri_only_one_is_moved_off_it():
    only_c6a_and_m5 = nodepool(
        "default", ON_DEMAND, types("c6a.xlarge", "m5.xlarge"), metadata=OPT_IN, disruption=budget("100%")
    )
    cluster = paid_nodes("c6a.xlarge", "c6a.xlarge", original=only_c6a_and_m5)
    cluster.reserve("m5.xlarge", A, 2)
    company = Company(cluster, lambda b: b.ri(1, "c6a.xlarge"))
    cluster.run(240, company.refill)
    assert (len(cluster.evictions), company.bill()) == (1, 0)


def test_while_the_commitments_cannot_be_read_no_move_starts_and_later_the_caps_are_held():
    cluster = cluster_with(general(disruption=budget("100%")), startup_seconds=10, tick=20)
    company = Company(cluster, lambda b: b.ri(4, "m5.large"))
    company.refill()
    company.outage = "throttled"
    cluster.run(320, company.refill)
    cluster.apply(node("paid", "c6a.xlarge", B), pod("web", "paid", "3", "2Gi"))
    cluster.reserve("m6a.xlarge", A, 1)
    cluster.run(200, company.refill)
    assert (events(cluster), company.caps()[M5], company.latest().failure) == ([], "8", "throttled")
    cluster.run(700, company.refill)
    assert (events(cluster), company.caps()[M5]) == ([], "0")
    company.outage = None
    cluster.run(200, company.refill)
    assert (company.bill(), company.caps()[M5]) == (0, "8")


def test_a_read_that_never_ends_counts_as_a_failure():
    cluster = cluster_with(general())
    company = Company(cluster, lambda b: b)
    company.latest.refresh()
    assert company.latest() is company.latest()
    assert company.latest().failure is None
    cluster.clock.advance(600)
    assert "too old" in company.latest().failure


def test_apply_fills_a_regional_ri_in_the_nodepool_that_protects_it():
    cluster = paid_nodes("c6a.xlarge", "c6a.xlarge", original=general(disruption=disruption("1")))
    company = Company(cluster, lambda b: b.ri(2, "m5.large"))
    company.sync()
    exported = company.commitments()
    outcome = apply(cluster, sync=company.sync, commitments=lambda: exported)
    assert (outcome.stopped, outcome.hourly_saving_planned, outcome.hourly_saving_reached) == (
        None,
        0.153,
        0.153,
    )
    (moved,) = (each for each in cluster.nodes() if each.labels[INSTANCE_TYPE] == "m5.xlarge")
    assert (moved.labels[NODEPOOL], company.bill()) == (company.generated()[0]["metadata"]["name"], 0.153)


def test_apply_leaves_a_node_that_is_in_a_capacity_reservation():
    cluster = paid_nodes("c6a.xlarge", original=general(disruption=disruption()))
    cluster.reserve("m5.xlarge", A, 1)
    company = Company(cluster, lambda b: b.reserve(1, 0, "c6a.xlarge", B))
    assert apply(cluster, commitments=company.commitments).moves_made == 0
    outside_it = replace(company.organization(), capacity_reservations=())
    assert apply(cluster, commitments=lambda: Commitments(outside_it, "A")).moves_made == 1
