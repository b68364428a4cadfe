import random
from dataclasses import replace

import pytest

from harness.market import pool
from harness.objects import PRICES, catalog
from harness.world import G5, A, B
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.inputs.documents import exports
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.pricing.price_arrays import list_prices

LINUX = "Linux/UNIX"
GPU_A = BilledAs(A, G5, LINUX, "default")
GPU_B = GPU_A._replace(zone=B)
GPU_SPOT = GPU_A._replace(capacity_type="spot")
UNPRICED = GPU_A._replace(instance_type="c4.large")
LIST = 1.006


@pytest.fixture(scope="module")
def prices():
    return Catalog.from_exports(exports.of(catalog(PRICES | {"c4.large": None}, spot=[(G5, A, 0.4)])))


def test_a_launch_is_free_until_the_slots_run_out(prices):
    bill = Bill.of(prices, [pool(G5, A, reserved=3, used=1)])
    assert [bill.cost_of([GPU_A] * count) for count in (1, 2, 3)] == [0, 0, LIST]


def test_a_zonal_ri_covers_neither_another_zone_nor_spot(prices):
    bill = Bill.of(prices, [pool(G5, A, reserved=3)])
    assert (bill.cost_of([GPU_B]), bill.pool_filled_by(GPU_B)) == (LIST, None)
    assert (bill.cost_of([GPU_SPOT]), bill.pool_filled_by(GPU_SPOT)) == (0.4, None)


def test_removing_an_instance_saves_only_while_the_pool_is_overfull(prices):
    bill = Bill.of(prices, [pool(G5, A, reserved=2, used=3)], [GPU_A] * 3)
    assert bill.total == LIST
    assert bill.cost_of(remove=[GPU_A]) == bill.cost_of(remove=[GPU_A] * 3) == -LIST


def test_instances_outside_the_fleet_take_their_slots_first(prices):
    assert Bill.of(prices, [pool(G5, A, reserved=2, used=3)], [GPU_A]).total == LIST


@pytest.mark.parametrize("doubt", [{"stale": True}, {"claimed": 2}, {"reserved": 0, "withheld": 3}])
def test_a_doubtful_slot_covers_a_running_instance_but_no_new_one(prices, doubt):
    bill = Bill.of(prices, [replace(pool(G5, A, reserved=3, used=1), **doubt)], [GPU_A])
    assert (bill.total, bill.cost_of([GPU_A])) == (0, LIST)


def test_an_unknown_price_spoils_only_the_sums_that_need_it(prices):
    bill = Bill.of(prices, fleet=[UNPRICED, GPU_A])
    assert (bill.total, bill.priced_total, bill.unpriced) == (None, LIST, [UNPRICED])
    assert (bill.cost_of(remove=[GPU_A]), bill.cost_of(remove=[UNPRICED])) == (-LIST, None)


def test_a_scheduler_can_use_only_the_slots_that_it_holds(prices):
    bill = Bill.of(prices, [pool(G5, A, reserved=5, used=1)], [GPU_A]).holding_slots_for([GPU_A])
    assert (bill.total, bill.cost_of([GPU_A]), bill.cost_of([GPU_A] * 2)) == (0, 0, LIST)


@pytest.mark.parametrize("seed", range(20))
def test_each_charge_in_turn_is_the_difference_of_two_bills(prices, seed):
    rng = random.Random(seed)
    instances = [GPU_A, GPU_B, GPU_SPOT, UNPRICED]
    pools = [pool(name, A, rng.randint(0, 6), rng.randint(0, 3)) for name in (G5, "c4.large")]
    bill = Bill.of(prices, pools, rng.choices(instances, k=3))
    launches = rng.choices(instances, k=20)
    for launch, charge in zip(launches, bill.charges_in_turn(launches), strict=True):
        assert charge == (bill.cost_of([launch]), bill.pool_filled_by(launch))
        bill = bill.after([launch])


def test_the_price_array_has_nan_for_an_unknown_price(prices):
    array = list_prices(prices, ["on-demand", "spot"], [A, B], [G5], LINUX, "default")
    assert array.ravel().tolist() == pytest.approx([LIST, LIST, 0.4, float("nan")], nan_ok=True)


def test_spot_on_dedicated_hardware_has_no_known_price(prices):
    assert Bill.of(prices).cost_of([GPU_SPOT._replace(tenancy="dedicated")]) is None
