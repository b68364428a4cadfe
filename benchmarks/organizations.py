"""Seeded Organizations with every kind of commitment, around a fleet in account A."""

from dataclasses import replace

from benchmarks.clusters import ZONES
from harness.market import catalog
from harness.organizations import LINUX, Builder
from zonal_ri.accounting.organization import Organization
from zonal_ri.pricing.bill import Bill
from zonal_ri.pricing.instances import BilledAs
from zonal_ri.pricing.statement import Statement

HOME = "A"
FAMILIES = [f"{category}{generation}" for category in "cmr" for generation in ("5", "6i", "6a", "6g", "7i")]
TYPES = [f"{family}.{size}" for family in FAMILIES for size in ("large", "xlarge", "2xlarge", "4xlarge")]


def list_prices():
    on_shared_linux = catalog().on_demand.items()
    return {name: price for (name, *kind), price in on_shared_linux if kind == [LINUX, "default"]}


def with_siblings(rng, *, instances, accounts, ris, plans):
    """RIs cover about a third of the instances, and plans about another third. Half of the RIs are zonal."""
    prices = list_prices()
    builder = Builder(prices)
    owners = [f"sibling-{number}" for number in range(accounts)]
    for _ in range(instances):
        builder.run(1, rng.choice(TYPES), rng.choice(ZONES), rng.choice(owners))
    for _ in range(ris):
        count = rng.randint(1, max(1, 2 * instances // 3 // ris))
        builder.ri(count, rng.choice(TYPES), rng.choice([None, rng.choice(ZONES)]), rng.choice(owners))
    each_plan = instances * sum(prices[name] for name in TYPES) / len(TYPES) / 4 / plans
    for number in range(plans):
        family = rng.choice(FAMILIES) if number % 2 else None
        add_plan(rng, builder, each_plan * (0.3 if family else 1.7), family, rng.choice(owners))
    for number in range(accounts // 5):
        builder.reserve(10, 3, rng.choice(TYPES), rng.choice(ZONES), rng.choice(owners), f"cr-{number}")
    return builder


def add_plan(rng, builder, commitment, family, owner):
    """A family's types share one discount, which is deeper under an EC2 Instance plan."""
    prices = list_prices()
    families = [family] if family else sorted({name.partition(".")[0] for name in prices})
    shares = {each: rng.uniform(0.58, 0.66) if family else rng.uniform(0.7, 0.8) for each in families}
    rates = {
        name: price * shares[each] for name, price in prices.items() if (each := _family(name)) in shares
    }
    builder.plan(round(commitment, 2), rates, family, owner)


def running(around: Organization, fleet):
    """The Organization when account A runs this fleet, which is a list of nodes or launches."""
    builder = Builder({})
    for each in fleet:
        if each.capacity_type == "on-demand":
            builder.run(1, each.instance_type, each.zone)
    nodes = [replace(each, id=f"node-{each.id}") for each in builder.instances[HOME, "us-east-1"]]
    accounts = [replace(each, instances=nodes) if each.id == HOME else each for each in around.accounts]
    return replace(around, accounts=accounts)


def bill(around, fleet):
    """With the fleet's Spot instances, which no commitment covers."""
    spot = [
        BilledAs(each.zone, each.instance_type, LINUX, "default", "spot")
        for each in fleet
        if each.capacity_type == "spot"
    ]
    return Statement.of(running(around, fleet)).on_demand_hourly_cost + Bill.of(catalog(), (), spot).total


def _family(instance_type):
    return instance_type.partition(".")[0]
