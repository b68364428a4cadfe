"""Seeded Organizations around a small cluster in account A, and their bills computed afresh."""

from collections import Counter
from dataclasses import dataclass, replace

from harness.market import pool
from harness.objects import PRICES
from harness.organizations import Builder
from harness.world import A, B
from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.organization import Account, Organization
from zonal_ri.pricing.statement import Statement

HOME = "A"
TYPES = ["m6a.large", "c5a.xlarge", "m6a.xlarge", "m6a.2xlarge"]
# Only other instances are of these. The first is dear for its size, so it matters who gets a discount.
OTHER_PRICES = {"m6a.4xlarge": 0.9, "c5a.large": 0.077, "r5.large": 0.126}
ALL_PRICES = {name: PRICES[name] for name in TYPES} | OTHER_PRICES


@dataclass(frozen=True)
class Market:
    """Everything but the fleet, which is a list of (instance type, zone)."""

    around: Organization

    @classmethod
    def random(cls, rng):
        builder = Builder(ALL_PRICES)
        names = list(ALL_PRICES)

        def account():
            return rng.choice("AABC")

        def rates(covered):
            return {name: round(ALL_PRICES[name] * rng.uniform(0.55, 0.85), 4) for name in covered}

        for _ in range(rng.randint(0, 4)):
            builder.run(rng.randint(1, 2), rng.choice(names), rng.choice([A, B]), account())
        for _ in range(rng.randint(0, 2)):
            builder.ri(rng.randint(1, 2), rng.choice(TYPES), A, account())
        for _ in range(rng.randint(0, 2)):
            builder.ri(rng.randint(1, 2), rng.choice(TYPES), None, account())
        if rng.random() < 0.5:
            family = rng.choice(["m6a", "c5a"])
            in_family = [name for name in names if name.startswith(family)]
            builder.plan(round(rng.uniform(0.05, 0.3), 3), rates(in_family), family, account())
        for _ in range(rng.choice([0, 1, 1, 2])):
            builder.plan(round(rng.uniform(0.03, 0.25), 3), rates(names), None, account())
        if rng.random() < 0.15:
            builder.reserve(1, 1, "m6a.4xlarge", account=account())
        return cls(
            builder.build(
                not_sharing=frozenset(rng.sample("ABC", rng.random() < 0.15)),
                compute_plans_elsewhere=rng.choice([None, None, 0, 0.05]),
            )
        )

    def organization(self, fleet):
        builder = Builder({})
        for instance_type, zone in fleet:
            builder.run(1, instance_type, zone)
        nodes = [replace(each, id=f"node-{each.id}") for each in builder.instances[HOME, "us-east-1"]]
        accounts = {account.id: account for account in self.around.accounts}
        home = accounts.get(HOME, Account(id=HOME, region="us-east-1"))
        accounts[HOME] = replace(home, instances=[*home.instances, *nodes])
        return replace(self.around, accounts=list(accounts.values()))

    def commitments(self, fleet=()):
        return Commitments(self.organization(fleet), HOME)

    def pools(self, fleet=()):
        """As the ledger of account A would show them."""
        (home,) = (each for each in self.organization(fleet).accounts if each.id == HOME)
        running = Counter((each.instance_type, each.zone) for each in home.instances)
        reserved = Counter()
        for ri in home.ris:
            reserved[ri.instance_type, ri.zone] += ri.count * ri.zonal
        return [pool(*where, slots, running[where]) for where, slots in (+reserved).items()]

    def bills(self, fleet):
        """What `zonal-ri bill` states, and then what it would be if the Compute plans may be full."""
        statement = Statement.of(self.organization(fleet))
        if_full = statement.if_compute_plans_are_full
        return [statement.on_demand_hourly_cost, *([] if if_full is None else [if_full])]

    def excesses(self, fleet, other):
        return [ours - theirs for ours, theirs in zip(self.bills(fleet), self.bills(other), strict=True)]
