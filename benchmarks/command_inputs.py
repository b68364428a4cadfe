"""What the commands are timed on. The seeds are used nowhere else."""

import json
import random
from datetime import UTC, datetime

from benchmarks import clusters, fleet, placement
from harness.market import NOW
from zonal_ri.accounting.history import DAY, KEPT_DAYS, Day, Reading, Survey, midnight_before
from zonal_ri.accounting.times import iso, to_millis
from zonal_ri.accounting.users import Use, User
from zonal_ri.ledger.history import DayItem, save_day
from zonal_ri.ledger.table import Table
from zonal_ri.sandbox.catalog import every_instance_type
from zonal_ri.sandbox.ec2 import Ec2Model
from zonal_ri.sandbox.ec2_api import Ec2Api
from zonal_ri.sandbox.server import TABLE

SEED = 21


def save(path, document):
    """As the AWS CLI and kubectl print it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, default=iso, indent=4, ensure_ascii=False), encoding="utf-8")
    return path


def account(folder, instances):
    """One instance has an emoji in a tag, so a Python string of the whole file is four times as large."""
    ec2 = Ec2Model(lambda: datetime.now(UTC))
    fleet.build(ec2, instances, in_each_pool=min(20, instances // len(fleet.POOLS)))
    ec2.launch(*fleet.POOLS[0], tags={"Name": "🚀"})
    return _save_account(folder, ec2)


def _save_account(folder, ec2):
    """Returns the path of the instances."""
    save(folder / "ris.json", Ec2Api(ec2).call("describe_reserved_instances", {}))
    everything = list(ec2.instances.at(ec2.clock()))
    listing = {"Reservations": [{"OwnerId": ec2.account, "Instances": [each]} for each in everything]}
    return save(folder / "instances.json", listing)


def node_claims(folder, count):
    rng = random.Random(SEED)
    _save_pools(folder, placement.pools_for(rng, count))
    save(folder / "claims.json", {"kind": "List", "items": [placement.claim(rng, n) for n in range(count)]})
    return folder


def cluster(folder, nodes):
    objects, pools = clusters.build("gpu", nodes, SEED, "100%")
    _save_pools(folder, pools)
    save(folder / "cluster.json", {"kind": "List", "items": objects})
    return folder


def _save_pools(folder, pools):
    ec2 = Ec2Model(lambda: NOW)
    for pool in pools:
        ec2.buy(pool.instance_type, pool.zone, pool.reserved)
        for _ in range(pool.used):
            ec2.launch(pool.instance_type, pool.zone)
    _save_account(folder, ec2)


def buy_pools(ec2, count):
    """Returns their ids."""
    names = sorted(every_instance_type())
    pools = [
        (names[number // len(fleet.ZONES)], fleet.ZONES[number % len(fleet.ZONES)]) for number in range(count)
    ]
    for name, zone in pools:
        ec2.buy(name, zone, 8)
    return [f"{zone}/{name}/linux-unix/default" for name, zone in pools]


def write_history(sandbox, pool_ids):
    """Thirteen months, in which each pool has one owner."""
    rng = random.Random(SEED)
    table = Table(TABLE, sandbox.client("dynamodb"))
    today = midnight_before(to_millis(datetime.now(UTC)))
    for midnight in range(today - KEPT_DAYS * DAY, today, DAY):
        readings = {}
        for number, pool_id in enumerate(pool_ids):
            used = rng.randint(1, 8)
            users = {User("auto-scaling-group", None, f"team-{number % 40}"): Use(own_choice=used)}
            readings[pool_id] = Reading(used, 8 - used, 0, 0.5, users=users, running=used)
        first, last = midnight + 30_000, midnight + DAY - 30_000
        day = Day.starting_with(Survey(first, last, readings)).extended_to(
            Survey(last, last + 300_000, readings)
        )
        save_day(table, DayItem(day, {}), {})
