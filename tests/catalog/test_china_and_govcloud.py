"""Counting works in every partition. A price that is not in USD, or cannot be read, is unknown."""

import json
from datetime import UTC, datetime

import boto3
import pytest
from moto.sqs.models import sqs_backends

from harness.clusters import node, pod
from harness.objects import ON_DEMAND, catalog, gpu_claim, node_class, nodepool, original
from harness.world import G5
from zonal_ri import Ledger
from zonal_ri.handlers import instance_change, sweep
from zonal_ri.sandbox import catalog as sandbox_catalog
from zonal_ri.sandbox.ec2 import ACCOUNT, ZONE_IDS
from zonal_ri.sandbox.server import TABLE
from zonal_ri.scheduling import Catalog

CHINA, GOVCLOUD = "cn-north-1", "us-gov-west-1"
PARTITIONS = {CHINA: "aws-cn", GOVCLOUD: "aws-us-gov"}
ZONES = {CHINA: {"cn-north-1a": "cnn1-az1"}, GOVCLOUD: {"us-gov-west-1a": "usgw1-az1"}}


@pytest.fixture
def move_to(world, monkeypatch):
    """Puts the sandbox's account in another Region, and returns its zone."""

    def move(region):
        ((zone, zone_id),) = ZONES[region].items()
        monkeypatch.setenv("AWS_DEFAULT_REGION", region)
        ZONE_IDS.clear()
        ZONE_IDS[zone] = zone_id
        return zone

    zones = dict(ZONE_IDS)
    yield move
    ZONE_IDS.clear()
    ZONE_IDS.update(zones)


def client(service):
    return boto3.Session().client(service)


def actions_of(world):
    actions = []
    world.api.before = lambda action, params: actions.append(action)
    return actions


def price_list(region, **price):
    row = sandbox_catalog.product(G5, 0, regionCode=region)
    row["terms"]["OnDemand"]["term"]["priceDimensions"]["rate"]["pricePerUnit"] = price
    return {"PriceList": [json.dumps(row)]}


@pytest.mark.parametrize("region", [CHINA, GOVCLOUD])
def test_the_handlers_and_claims_work(world, move_to, monkeypatch, region):
    zone = move_to(region)
    table = world.dynamodb.describe_table(TableName=TABLE)["Table"]
    schema = {key: table[key] for key in ("KeySchema", "AttributeDefinitions")}
    client("dynamodb").create_table(TableName=region, BillingMode="PAY_PER_REQUEST", **schema)
    monkeypatch.setenv("ZONAL_RI_TABLE", region)
    world.ec2.buy(G5, zone, 2)
    sweep.handler({}, None)

    ledger = Ledger(region)
    claim = ledger.claim(f"{zone}/{G5}/linux-unix/default", "job")
    instance_change.handler(world.event(world.ec2.launch(G5, zone, tags=claim.tags), "running"), None)
    (pool,) = ledger.offerings()
    assert (pool.zone_id, pool.used, pool.claimed, pool.available) == (ZONES[region][zone], 1, 0, 1)
    ledger.mark_unavailable(G5, zone, "spot")
    assert ledger.unavailable() == {(G5, zone, "spot")}

    # An event that EC2 has not caught up with is hastened, on the queue that its ARN names.
    sqs = client("sqs")
    queue = sqs.create_queue(QueueName="events")["QueueUrl"]
    sqs.send_message(QueueUrl=queue, MessageBody=json.dumps(world.event(f"i-{'f' * 17}", "pending")))
    (message,) = sqs.receive_message(QueueUrl=queue, VisibilityTimeout=180)["Messages"]
    record = {
        "messageId": message["MessageId"],
        "receiptHandle": message["ReceiptHandle"],
        "body": message["Body"],
        "eventSourceARN": f"arn:{PARTITIONS[region]}:sqs:{region}:{ACCOUNT}:events",
    }
    instance_change.handler({"Records": [record]}, None)
    (waiting,) = sqs_backends[ACCOUNT][region].get_queue("events")._messages
    assert waiting.visible_at / 1000 - datetime.now(UTC).timestamp() < 30


@pytest.mark.parametrize(
    ("region", "currency", "cost"), [(CHINA, "CNY", None), (CHINA, None, None), (GOVCLOUD, "USD", 1.0)]
)
def test_report_counts_and_gives_a_cost_only_in_dollars(world, move_to, cli, region, currency, cost):
    zone = move_to(region)
    world.ec2.buy(G5, zone, 3, hourly=0.5, CurrencyCode=currency)
    world.ec2.launch(G5, zone)
    (pool,) = cli.json("report")["pools"]
    assert (pool["zone"], pool["available"], pool["idle_hourly_cost"]) == (zone, 2, cost)


def test_chinas_prices_are_not_read_and_the_warning_names_it(world, move_to, cli):
    zone = move_to(CHINA)
    actions = actions_of(world)
    result = cli("place", gpu_claim("job", G5), "-o", "json")
    (placed,) = result.json["placements"]
    assert (placed["zone"], placed["hourly_cost"]) == (zone, None)
    assert result.err.count("cn-north-1 is in China, where prices are in CNY") == 1
    assert not {"get_products", "describe_spot_price_history"} & set(actions)


@pytest.mark.parametrize("price", [{"CNY": "9.5"}, {"CNY": "9.5", "USD": "9.5"}])
@pytest.mark.parametrize("zone", ["cn-north-1a", "cn-north-1-pkx-1a"])
def test_chinas_prices_in_files_are_never_taken_for_dollars(cli, zone, price):
    listings = catalog({G5: None}, spot=[(G5, zone, 3.2)], zones=[zone])
    loaded = Catalog.from_files(cli.save([*listings, price_list(CHINA, **price)]))
    assert (G5 in loaded.types, loaded.on_demand, loaded.spot) == (True, {}, {})
    assert "cn-north-1 is in China" in loaded.warnings[0]


def test_govcloud_has_spot_prices_and_never_asks_the_price_list_api(world, move_to):
    zone = move_to(GOVCLOUD)
    actions = actions_of(world)
    loaded = Catalog.from_aws()
    assert loaded.spot[G5, zone, "Linux/UNIX"] == pytest.approx(0.4024)
    assert (loaded.on_demand, "get_products" in actions) == ({}, False)
    (warning,) = loaded.warnings
    assert "us-gov-west-1 is in GovCloud" in warning


def test_govcloud_takes_a_price_list_exported_elsewhere(move_to, cli):
    move_to(GOVCLOUD)
    on_demand_only = gpu_claim("job", G5)
    on_demand_only["spec"]["requirements"].append(ON_DEMAND)
    result = cli("place", on_demand_only, price_list(GOVCLOUD, USD="1.27"), "-o", "json")
    assert result.json["hourly_cost"] == 1.27
    assert "GovCloud" not in result.err


def test_nodepools_are_capped_in_china_with_no_prices(world, cli):
    zone = "cn-north-1a"
    world.ec2.buy(G5, zone, 3, CurrencyCode="CNY")
    cluster = [original(), node_class(zones=[zone])]
    listings = catalog({G5: None}, spot=[(G5, zone, 3.2)], zones=[zone])
    rendered = cli.json("karpenter", "render", "--cluster=prod", world.exports(), listings, cluster)
    assert [int(nodepool["spec"]["limits"]["cpu"]) for nodepool in rendered["items"]] == [12]


def test_place_fills_a_slot_in_china(world, cli):
    zone = "cn-north-1a"
    world.ec2.buy(G5, zone, 1, CurrencyCode="CNY")
    listings = catalog({G5: None}, spot=[(G5, zone, 3.2)], zones=[zone])
    plan = cli.json("place", world.exports(), listings, [gpu_claim("first", G5), gpu_claim("second", G5)])
    assert [placed["hourly_cost"] for placed in plan["placements"]] == [0, None]


@pytest.mark.parametrize(("zone", "moves"), [("cn-north-1a", 0), ("us-gov-west-1a", 1)])
def test_consolidate_moves_nothing_on_the_strength_of_a_price_in_cny(cli, zone, moves):
    spot = [("m6a.2xlarge", zone, 0.8), ("m6a.large", zone, 0.2)]
    listings = catalog({"m6a.2xlarge": None, "m6a.large": None}, spot=spot, zones=[zone])
    nodes = [node(name, "m6a.2xlarge", zone, "spot") for name in "AB"]
    pods = [pod("a", "A", "100m", "100Mi"), pod("b", "B", "100m", "100Mi")]
    cluster = [nodepool("default", disruption={"budgets": [{"nodes": "100%"}]}), node_class(zones=[zone])]
    assert len(cli.json("consolidate", listings, [*cluster, *nodes, *pods])["moves"]) == moves
