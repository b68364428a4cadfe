"""The sandbox on the real clock: what it sells, its ledger, and its bill."""

import json
import time
from collections import Counter
from datetime import UTC, datetime
from functools import cache
from threading import RLock

from harness.world import DATA, World
from zonal_ri import Ledger
from zonal_ri.sandbox import network
from zonal_ri.sandbox.catalog import Stock
from zonal_ri.sandbox.pipeline import Pipeline
from zonal_ri.sandbox.server import TABLE

CLUSTER = "prod"
ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")
# The families of the recorded clusters. The whole catalog would slow every start of Karpenter and of sync.
FAMILIES = {
    *("c5", "c5a", "c6a", "c6i", "c7a", "c7i"),
    *("m5", "m5a", "m6a", "m6i", "m7a", "m7i"),
    *("r4", "r5", "r5a", "r6a", "r6i", "r7a", "r7i"),
    *("g4dn", "g5", "g6", "p5"),
}
SECONDS_BETWEEN_RETRIES = 2
SECONDS_BETWEEN_SWEEPS = 30


@cache
def stock():
    prices = {}
    for text in json.loads((DATA / "catalog/on-demand-prices.json").read_text())["PriceList"]:
        row = json.loads(text)
        name = row["product"]["attributes"]["instanceType"]
        if name.partition(".")[0] in FAMILIES and "metal" not in name:
            (term,) = row["terms"]["OnDemand"].values()
            (rate,) = term["priceDimensions"].values()
            prices[name] = float(rate["pricePerUnit"]["USD"])
    return Stock(prices, ZONES)


def save_catalog(path):
    exports = [
        {"InstanceTypes": stock().instance_types()},
        {"InstanceTypeOfferings": stock().offerings()},
        {"PriceList": stock().price_list()},
        {"SpotPriceHistory": stock().spot_prices()},
    ]
    path.write_text(json.dumps(exports))
    return path


class RealClock:
    def __call__(self):
        return datetime.now(UTC)

    def advance(self, seconds):
        assert not seconds, "a live cluster keeps real time"


class LiveWorld(World):
    def __init__(self, sandbox):
        self.clock = RealClock()
        sandbox.reset(self.clock)
        self.sandbox = sandbox
        self.ec2 = sandbox.ec2
        self.api = sandbox.api
        self.api.stock = stock()
        self.dynamodb = sandbox.client("dynamodb")
        self.pipeline = Pipeline(sandbox)
        self.ledger = Ledger(TABLE, client=self.dynamodb, clock=self.clock)
        # While this is false, no event is delivered and no sweep runs, so the ledger falls behind.
        self.reconciling = True
        self._handlers = RLock()
        self._delivered = time.monotonic()
        self.sweep()

    def sweep(self, after=0):
        with self._handlers:
            self._swept = time.monotonic()
            return super().sweep(after)

    def deliver(self):
        with self._handlers:
            self._delivered = time.monotonic()
            super().deliver()

    def keep_ledger_current(self):
        if not self.reconciling:
            return
        if self.pipeline.undelivered or time.monotonic() - self._delivered > SECONDS_BETWEEN_RETRIES:
            self.deliver()
        if time.monotonic() - self._swept > SECONDS_BETWEEN_SWEEPS:
            self.sweep()

    def running(self):
        instances = self.ec2.instances.at(self.clock())
        return [instance for instance in instances if instance["State"]["Name"] in ("pending", "running")]

    def bill(self):
        """Counted here, and not by `zonal_ri.pricing`, so that the two can disagree."""
        unreserved = Counter(
            (instance["InstanceType"], instance["Placement"]["AvailabilityZone"])
            for instance in self.running()
            if instance.get("InstanceLifecycle") != "spot"
        )
        for ri in self.ec2.ris.at(self.clock()):
            assert "AvailabilityZone" in ri, "this bill knows only zonal RIs"
            if ri["State"] == "active" and ri["Start"] <= self.clock() < ri["End"]:
                unreserved -= Counter({(ri["InstanceType"], ri["AvailabilityZone"]): ri["InstanceCount"]})
        return round(sum(stock().on_demand[name] * count for (name, _), count in unreserved.items()), 6)


class Cloud:
    """EC2, as the stand-in for Karpenter calls it."""

    def __init__(self, world, cluster=CLUSTER):
        self._world = world
        self._tags = {"eks:eks-cluster-name": cluster, f"kubernetes.io/cluster/{cluster}": "owned"}

    def launch(self, instance_type, zone, capacity_type, tags):
        if (instance_type, zone) in self._world.api.launcher.sold_out:
            return None
        return self._world.ec2.launch(
            instance_type,
            zone,
            tags=self._tags | tags,
            InstanceLifecycle="spot" if capacity_type == "spot" else None,
            # The real controller replaces a node whose instance differs from its node class in these.
            ImageId=network.IMAGE,
            SubnetId=network.subnet_in(zone),
            SecurityGroups=[{"GroupId": network.SECURITY_GROUP}],
        )

    def terminate(self, instance_id):
        if self._world.ec2.instances[instance_id]["State"]["Name"] != "terminated":
            self._world.ec2.terminate(instance_id)
