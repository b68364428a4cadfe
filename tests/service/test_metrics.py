import json
import re
from datetime import timedelta
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from harness.objects import PRICES, catalog, need, node_class, nodepool, overlay, types
from harness.world import G5, POOL, ROOT, A, B
from zonal_ri.handlers import sweep
from zonal_ri.kube.labels import NODEPOOL
from zonal_ri.ledger.supply import read_supply
from zonal_ri.sandbox.server import TABLE
from zonal_ri.scheduling import Catalog, Manifests
from zonal_ri.service.controller import Controller, Options
from zonal_ri.service.health import Health
from zonal_ri.service.metrics import Collector

ONCE = ("metrics", "--once", "--table", TABLE)


def series(result, name):
    """By the values of instance_type, zone, capacity_type and nodepool, or by pool id."""
    assert result.status == 0, result.err
    (family,) = (f for f in text_string_to_metric_families(result.out) if f.name == f"zonal_ri_{name}")
    order = ("instance_type", "zone", "capacity_type", "nodepool")
    found = {
        s.labels.get("pool_id") or tuple(filter(None, map(s.labels.get, order))): s.value
        for s in family.samples
    }
    assert len(found) == len(family.samples)
    return found


def test_pools_and_marks(world, cli):
    world.ec2.launch(G5, A)
    world.ec2.buy(G5, A, 1, ProductDescription="Windows")
    world.reserve(3)
    world.ledger.claim(POOL, "c")
    world.ledger.mark_unavailable(G5, A, "on-demand")
    result = cli(*ONCE, catalog(zones=[A]))
    assert [series(result, f"pool_{n}")[POOL] for n in ("reserved", "used", "claimed", "available")] == [
        3,
        1,
        1,
        1,
    ]
    assert series(result, "pool_next_expiry_timestamp_seconds")[POOL] == world.pool().next_expiry.timestamp()
    assert series(result, "offering_available") == {
        (G5, A, "on-demand"): 0,
        (G5, A, "spot"): 1,
        (G5, A, "zonal-ri"): 1,
    }
    assert series(result, "offering_price_estimate") == {(G5, A, "on-demand"): 1.006, (G5, A, "zonal-ri"): 0}


def test_each_pool_has_its_dollars_or_the_reason_that_they_are_unknown(world, cli):
    world.ec2.buy(G5, A, 3)
    world.ec2.buy(G5, B, 1)
    world.ec2.buy("c4.large", A, 2, OfferingType="All Upfront")
    world.ec2.buy("x9.large", A, 1)
    world.ec2.modify(world.ec2.buy("c4.large", B, 1))
    for place in [(G5, A), (G5, B), (G5, B), ("c4.large", A), ("x9.large", A)]:
        world.ec2.launch(*place)
    world.sweep()
    samples = cli.json(*ONCE, catalog())["samples"]

    def of(name, *labels):
        return {
            tuple(sample["labels"][label] for label in ("instance_type", "zone", *labels)): sample["value"]
            for sample in samples
            if sample["name"] == f"zonal_ri_pool_{name}"
        }

    assert of("idle_hourly_cost") == {(G5, A): 1, (G5, B): 0, ("x9.large", A): 0}
    assert of("avoided_hourly_cost") == {(G5, A): 1.006, (G5, B): 1.006, ("c4.large", A): 0.1}
    assert of("cost_unknown", "cost", "reason").keys() == {
        ("c4.large", A, "idle", "no_ri_price"),
        ("x9.large", A, "avoided", "no_list_price"),
        ("c4.large", B, "idle", "being_modified"),
        ("c4.large", B, "avoided", "being_modified"),
    }


def test_only_the_pool_series_name_the_account_and_the_region(world, cli, monkeypatch):
    world.ec2.buy(G5, A, 1)
    monkeypatch.setattr(sweep, "current", lambda context: world.pipeline.runtime)
    sweep.handler(
        {}, SimpleNamespace(invoked_function_arn="arn:aws:lambda:us-east-1:210987654321:function:f")
    )
    places = {
        (sample["name"].startswith("zonal_ri_pool_"), *map(sample["labels"].get, ("account", "region")))
        for sample in cli.json(*ONCE, catalog())["samples"]
    }
    assert places == {(True, "210987654321", "us-east-1"), (False, None, None)}


def test_availability_ignores_subnets(world, cli):
    world.sweep()
    given = [
        nodepool("p", node_class="a"),
        nodepool("q", node_class="b"),
        node_class("a", [A]),
        node_class("b", [B]),
    ]
    first, second = (cli(*ONCE, "--all-types", catalog(), order) for order in (given, given[::-1]))
    assert first.out == second.out == cli(*ONCE, "--all-types", catalog()).out
    assert [series(first, "offering_available")["c4.large", zone, "on-demand"] for zone in (A, B)] == [1, 1]
    assert len(series(first, "offering_available")) == len(PRICES) * 4


def test_a_scoped_overlay_shows_only_under_its_nodepool(world, cli):
    world.sweep()
    given = [
        nodepool("p", types("c4.large", G5)),
        nodepool("q"),
        overlay("scoped", need(NODEPOOL, "In", "p"), priceAdjustment="-47%"),
        overlay("shared", types(G5), price="2", weight=5),
    ]
    first, second = (cli(*ONCE, "--all-types", catalog(zones=[A]), order) for order in (given, given[::-1]))
    assert first.out == second.out
    prices = series(first, "offering_price_estimate")
    assert (prices["c4.large", A, "on-demand"], prices[G5, A, "on-demand"]) == (0.1, 2)
    assert series(first, "nodepool_offering_price_estimate") == {("c4.large", A, "on-demand", "p"): 0.053}


def test_an_outage_keeps_the_series_and_offers_nothing(world, cli):
    world.reserve(2)
    loaded = Catalog.from_files(cli.save(catalog()))
    sources = (lambda: read_supply(world.ledger), lambda: loaded, lambda: Manifests.parse([]))
    collector = Collector(*sources, world.clock, all_types=False)

    def scrape():
        found = {family.name: family.samples for family in collector.collect()}
        return [
            found[f"zonal_ri_{n}"][0].value
            for n in ("ledger_fresh", "pool_reserved", "pool_available", "pool_age_seconds")
        ]

    assert scrape() == [1, 2, 2, 0]
    world.dynamodb.delete_table(TableName=TABLE)
    world.clock.advance(30)
    assert scrape() == [0, 2, 0, 30]
    found = {family.name: family.samples for family in collector.collect()}
    assert found["zonal_ri_pool_idle_hourly_cost"] == found["zonal_ri_pool_avoided_hourly_cost"] == []
    assert {sample.labels["reason"] for sample in found["zonal_ri_pool_cost_unknown"]} == {"stale"}
    cli(*ONCE, catalog()).refused("does not exist")


def test_the_dashboard_and_alerts_use_metrics_that_exist(world, cli):
    world.reserve(1)
    served = {family.name for family in text_string_to_metric_families(cli(*ONCE, catalog()).out)}
    panels = json.loads((ROOT / "infra/helm/zonal-ri/files/dashboard.json").read_text())["panels"]
    text = (ROOT / "infra/helm/zonal-ri/files/alerts.yaml").read_text() + json.dumps(panels)
    options = Options(cluster="prod", overlays=False, wait=timedelta(0), dry_run=True)
    served |= {family.name for family in Controller(None, None, None, world.clock, options).collect()}
    used = set(re.findall(r"zonal_ri_\w+", text))
    assert used
    assert used <= served


def test_a_name_cannot_drive_the_terminal(world, cli):
    world.reserve(1)
    name = "p\x1b[2J"
    result = cli(*ONCE, catalog(), nodepool(name), overlay("o", need(NODEPOOL, "In", name), price="1"))
    assert "\x1b" not in result.out + result.err
    assert {key[3] for key in series(result, "nodepool_offering_price_estimate")} == {"p\\x1b[2J"}


def test_a_loop_that_stops_making_progress_is_not_alive():
    now = [0]
    health = Health(lambda: now[0])
    now[0] = 1000
    assert health.alive  # a server with no loop
    health.progress()
    now[0] += 119
    assert health.alive
    now[0] += 2
    assert not health.alive
