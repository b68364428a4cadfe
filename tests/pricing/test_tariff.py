"""The arrays that the search prices with, against `Bill`, on seeded random fleets."""

import random
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from harness.market import pool
from harness.objects import PRICES, catalog
from harness.world import A, B
from zonal_ri.inputs.documents import exports
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.pricing.money import MICROS, to_micros
from zonal_ri.pricing.tariff import NOT_FOR_SALE, Tariff
from zonal_ri.scheduling import Catalog
from zonal_ri.solver import Program

TYPES = ["m6a.large", "c5a.xlarge", "m6a.xlarge"]
PLACES = list(product(TYPES, (A, B)))
HOSTS = [
    BilledAs(zone, instance_type, "Linux/UNIX", "default", capacity_type)
    for (instance_type, zone), capacity_type in product(PLACES, ("on-demand", "spot"))
]
NUMBERS = range(len(HOSTS))


@pytest.fixture(scope="module")
def prices():
    spot = [(instance_type, zone, PRICES[instance_type] / 2) for instance_type, zone in PLACES]
    return Catalog.from_exports(exports.of(catalog({name: PRICES[name] for name in TYPES}, spot)))


def instances(hosts):
    return [HOSTS[host] for host in hosts]


def random_cases(prices, count):
    """A generator of random numbers, a fleet, its bill and its tariff."""
    for rng in map(random.Random, range(count)):
        fleet = rng.choices(NUMBERS, k=rng.randint(0, 20))
        running = Counter(instances(fleet))
        pools = []
        for instance_type, zone in rng.sample(PLACES, rng.randint(0, 4)):
            used = running[BilledAs(zone, instance_type, "Linux/UNIX", "default")] + rng.randint(0, 1)
            offering = pool(instance_type, zone, rng.randint(1, 4), used)
            pools.append(replace(offering, claimed=rng.randint(0, 1), stale=rng.random() < 0.2))
        bill = Bill.of(prices, pools, instances(fleet))
        yield rng, fleet, bill, Tariff.of(bill, HOSTS, [True] * len(HOSTS))


def random_change(rng, fleet):
    return rng.sample(fleet, rng.randint(0, len(fleet))), rng.choices(NUMBERS, k=rng.randint(0, 6))


def test_a_fleet_and_any_change_to_it_cost_what_the_bill_says(prices):
    for rng, fleet, bill, tariff in random_cases(prices, 200):
        remove, launch = random_change(rng, fleet)
        tally = tariff.tally(fleet)
        changed = bill.after(instances(launch), instances(remove))
        assert tally.total == to_micros(bill.total)
        assert tariff.after(tally, remove, launch).total == to_micros(changed.total)
        assert tariff.tally(remove).total <= tally.total


def test_one_more_of_each_host_costs_what_the_bill_says(prices):
    for _, fleet, bill, tariff in random_cases(prices, 200):
        expected = [to_micros(bill.cost_of(launch=[host])) for host in HOSTS]
        assert tariff.price_of_one_more(tariff.tally(fleet), np.array(NUMBERS)).tolist() == expected


def test_the_money_buys_no_more_than_the_most_affordable(prices):
    for rng, fleet, bill, tariff in random_cases(prices, 200):
        host = rng.choice(NUMBERS)
        money = rng.randrange(MICROS)
        most = tariff.most_affordable(tariff.tally(fleet), host, money, most=10**6)
        assert to_micros(bill.cost_of(launch=[HOSTS[host]] * most)) <= money
        assert to_micros(bill.cost_of(launch=[HOSTS[host]] * (most + 1))) > money


@pytest.mark.parametrize("unit", [1, MICROS])
def test_a_program_that_is_forced_to_make_a_change_costs_what_the_bill_says(prices, unit):
    for rng, fleet, bill, tariff in random_cases(prices, 60):
        remove, launch = random_change(rng, fleet)
        program = Program()
        linear = tariff.add_to(program, tariff.tally(fleet), unit)
        for hosts, change in ((remove, -1), (launch, 1)):
            for host in hosts:
                forced = program.row(lowest=1, highest=1)
                program.column(linear.cost(host, change), linear.entries(host, change) | {forced: 1})
        total = linear.constant + program.solve(relaxed=True).cost * unit
        assert round(total) == to_micros(bill.after(instances(launch), instances(remove)).total)


def test_a_host_that_is_not_for_sale_can_be_launched_only_into_a_free_slot(prices):
    tariff = Tariff.of(Bill.of(prices, [pool(TYPES[0], A, 1)]), HOSTS[:1], for_sale=[False])
    empty, full, over = (tariff.tally([0] * count) for count in range(3))
    assert tariff.price_of_one_more(empty, np.array([0])) == 0
    assert tariff.price_of_one_more(full, np.array([0])) == NOT_FOR_SALE
    assert tariff.most_affordable(empty, 0, money=100 * MICROS, most=5) == 1
    assert tariff.can_launch(full, [0])
    assert not tariff.can_launch(over, [0, 0])
