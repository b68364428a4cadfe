"""Builders of an Organization, with defaults: Linux on shared hardware in us-east-1, and account A."""

from collections import defaultdict
from datetime import UTC, datetime
from itertools import count

from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.organization import Account, CapacityReservation, Organization, Product, SavingsPlan
from zonal_ri.accounting.pools import PoolKey, region_of
from zonal_ri.accounting.reserved import ReservedInstance

REGION = "us-east-1"
ZONE_A, ZONE_B = "us-east-1a", "us-east-1b"
LINUX = "Linux/UNIX"
START, END = datetime(2026, 1, 1, tzinfo=UTC), datetime(2029, 1, 1, tzinfo=UTC)


def product(name):
    return name if isinstance(name, Product) else Product(REGION, name, LINUX, "default")


class Builder:
    def __init__(self, prices):
        self.prices = {product(name): price for name, price in prices.items() if price}
        self.instances = defaultdict(list)  # by account and Region
        self.ris = defaultdict(list)
        self.plans = []
        self.reservations = []
        self._numbers = count(1)

    def run(self, how_many, name, zone=ZONE_A, account="A", **fields):
        _, instance_type, platform, tenancy = product(name)
        defaults = {
            "zone": zone,
            "instance_type": instance_type,
            "tenancy": tenancy,
            "platform": platform,
            "billed_as": "RunInstances",
            "state": "running",
            "hibernating": False,
            "launched_at": START,
            **dict.fromkeys(["lifecycle", "token", "cluster", "nodepool", "capacity_reservation"]),
        }
        for _ in range(how_many):
            instance = Instance(id=f"i-{next(self._numbers)}", **(defaults | fields))
            self.instances[account, region_of(zone)].append(instance)
        return self

    def ri(self, how_many, name, zone=None, account="A", slot_cost=0.1, id=None, end=None):
        region, instance_type, platform, tenancy = product(name)
        ri = ReservedInstance(
            id=id or f"ri-{next(self._numbers):06}",
            zonal=zone is not None,
            zone=zone,
            zone_id=None,
            instance_type=instance_type,
            platform=platform,
            tenancy=tenancy,
            count=how_many,
            state="active",
            start=START,
            end=end or END,
            slot_cost=slot_cost,
        )
        self.ris[account, region].append(ri)
        return self

    def plan(self, commitment, rates, family=None, account="A", id=None):
        plan = SavingsPlan(
            id=id or f"plan-{next(self._numbers):06}",
            account=account,
            commitment=commitment,
            rates={product(name): rate for name, rate in rates.items()},
            region=REGION if family else None,
            family=family,
        )
        self.plans.append(plan)
        return self

    def reserve(self, total, empty, name, zone=ZONE_A, account="A", id="cr-1"):
        key = PoolKey(zone, *product(name)[1:])
        self.reservations.append(
            CapacityReservation(id=id, account=account, key=key, total=total, empty=empty)
        )
        return self

    def build(self, **fields):
        accounts = [
            Account(id=id, region=region, instances=self.instances[id, region], ris=self.ris[id, region])
            for id, region in sorted({*self.instances, *self.ris})
        ]
        return Organization(
            accounts=accounts,
            plans=self.plans,
            capacity_reservations=self.reservations,
            prices=self.prices,
            **fields,
        )
