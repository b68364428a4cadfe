"""The catalog and pools that the scheduling benchmarks and tests share."""

import random
from datetime import UTC, datetime, timedelta
from functools import cache

from harness.world import DATA
from zonal_ri.accounting.offerings import offer
from zonal_ri.accounting.pools import Pool, PoolKey
from zonal_ri.inputs.documents import exports
from zonal_ri.scheduling import Catalog

NOW = datetime(2026, 7, 1, tzinfo=UTC)


class MissingError(Exception):
    """What a benchmark needs is not here."""


@cache
def catalog():
    """Real types, zones and On-Demand prices. Spot is a seeded 30% to 70% of those."""
    if not (DATA / "catalog").is_dir():
        raise MissingError("it needs the catalog in ../shared/data; see docs/testing.md")
    found, rng = exports.load([str(DATA / "catalog")]), random.Random(0)
    listed = Catalog.from_exports(found)
    rows = [
        {"InstanceType": name, "AvailabilityZone": zone, "SpotPrice": round(price * rng.uniform(0.3, 0.7), 4)}
        for name, zone in sorted(listed.offered)
        if (price := listed.on_demand.get((name, "Linux/UNIX", "default")))
    ]
    found.add("seeded", {"SpotPriceHistory": rows})
    return Catalog.from_exports(found)


def pool(instance_type, zone, reserved, used=0):
    facts = Pool(PoolKey(zone, instance_type, "Linux/UNIX", "default"), reserved=reserved)
    return offer(
        facts, used=used, claimed=0, usage=(), observed_at=NOW, valid_until=NOW + timedelta(1), now=NOW
    )
