from collections import Counter

import pytest
from boto3.dynamodb.types import TypeDeserializer
from botocore.exceptions import ClientError

from harness.memory_aws.dynamodb import MemoryTable
from tests.simulation import history
from tests.simulation.weather import FIRST_WITH_SHARING, FIRST_WITH_SPARSE_PAGES, THEMES
from zonal_ri.sandbox.server import TABLE

# The least number of times that the histories must reach each situation. It is about a third of what they do.
SITUATIONS = {
    "claims granted": 500,
    "claims refused": 500,
    "EC2 reads failed": 250,
    "pages of several zones": 20,
    "terminations seen": 80,
    "instances that ended before any recount": 60,
    "backdated modifications": 80,
    "twin purchases": 40,
    "odd RIs": 40,
    "pools deleted": 8,
    "deleted pools that returned": 5,
    "damaged claims": 100,
    "damaged pools": 15,
    "damaged evidence": 10,
    "damaged headers": 10,
    "stray items": 10,
    "pools repaired": 50,
    "reads that reported damage": 200,
    "writes beside later fields": 900,
    "sweeps completed with a wrong clock": 8,
    "claims granted to a wrong clock": 40,
    "claims re-dated after a wrong clock": 10,
    "gangs granted": 40,
    "gangs refused": 25,
    "slots of gangs settled": 55,
    "claims given to a second holder": 90,
    "launches by a second holder": 5,
    "releases under another holder": 90,
    "shared claims that every holder released": 3,
    "writes throttled": 180,
    "pauses after throttling": 100,
}


def test_320_histories_reach_every_fault_and_keep_every_promise():
    seeds = [
        *range(200),
        *range(FIRST_WITH_SHARING, FIRST_WITH_SHARING + 60),
        *range(FIRST_WITH_SPARSE_PAGES, FIRST_WITH_SPARSE_PAGES + 60),
    ]
    tally = sum(map(history.run, seeds), Counter())
    assert {name: tally[name] for name, least in SITUATIONS.items() if tally[name] < least} == {}


def test_the_fast_table_answers_as_moto_does(world, monkeypatch):
    fast, edit, outcomes = MemoryTable.call, MemoryTable.edit, Counter()

    def outcome(call):
        try:
            response = call()
        except ClientError as error:
            response = error.response
        items = [response.get("Item") or response.get("Attributes") or {}, *response.get("Items", [])]
        return response.get("Error", {}).get("Code"), [
            TypeDeserializer().deserialize({"M": i}) for i in items
        ]

    def both(table, action, request):
        expected = outcome(lambda: getattr(world.dynamodb, action)(**request | {"TableName": TABLE}))
        outcomes[expected[0]] += 1
        assert outcome(lambda: fast(table.copy(), action, request)) == expected, request
        return fast(table, action, request)

    def edit_both(table, key, item):
        if item:
            world.dynamodb.put_item(TableName=TABLE, Item=item)
        else:
            world.dynamodb.delete_item(TableName=TABLE, Key={"pk": {"S": key[0]}, "sk": {"S": key[1]}})
        edit(table, key, item)

    monkeypatch.setattr(MemoryTable, "call", both)
    monkeypatch.setattr(MemoryTable, "edit", edit_both)
    retirement, claims, items, clocks = map(THEMES.index, ["retirement", "claims", "items", "clocks"])
    for seed in (retirement, FIRST_WITH_SHARING + claims, items, clocks):
        world.sandbox.reset(world.clock)
        history.run(seed)
    assert outcomes[None] > 100
    assert outcomes["ConditionalCheckFailedException"] > 10


@pytest.mark.parametrize("seed", [6_252, 20_044, 20_052, 57_815])
def test_a_repair_that_races_with_another_writer_keeps_every_promise(seed):
    assert history.run(seed)["damaged pools"]


def test_a_retired_pool_may_be_collected_while_it_is_being_repaired():
    assert history.run(53_826)["pools deleted"]


def test_a_pool_that_is_bought_again_may_be_collected_while_it_is_being_repaired():
    assert history.run(1_036_586)["deleted pools that returned"]


def test_a_damaged_pool_that_is_collected_forgets_its_instances_like_any_other():
    assert history.run(1_057_327)["damaged pools"]


def test_a_repair_keeps_a_field_that_a_later_release_has_added_since_it_read_the_item():
    assert history.run(1_076_444)["writes beside later fields"]


def test_a_retry_does_not_bring_back_a_claim_that_another_caller_has_launched_with():
    assert history.run(3_004_835)["launches by a second holder"]


def test_a_slow_sweep_does_not_take_a_deleted_header_to_mean_that_it_is_the_latest():
    assert history.run(1_090_900)["damaged headers"]


@pytest.mark.parametrize("seed", [72_607, 89_266, 97_257])
def test_sweeps_that_begin_in_one_millisecond_may_disagree_about_a_retirement(seed):
    assert history.run(seed)["sweeps completed"]


def test_lost_evidence_waits_longer_after_a_fast_clock():
    assert history.run(83_863)["damaged evidence"]


def test_a_gang_names_damage_that_came_between_its_read_and_its_write():
    assert history.run(75_636)["damaged pools"]


@pytest.mark.parametrize("seed", [58_279, 75_868])
def test_evidence_whose_version_was_lowered_lets_no_slow_writer_in(seed):
    assert history.run(seed)["damaged evidence"]


def test_a_second_fast_sweep_may_act_on_a_date_that_has_since_been_repaired():
    assert history.run(21_925)["sweeps completed with a wrong clock"]


def test_a_release_spares_a_shared_claim_that_a_resent_request_has_put_back():
    assert history.run(36_382)["releases under another holder"]


def test_a_later_sweep_may_miss_a_pool_that_slower_ones_are_creating():
    assert history.run(39_282)["deleted pools that returned"]


def test_a_claim_names_damage_that_has_gone_by_the_time_that_it_looks():
    assert history.run(1_008_996)["damaged pools"]
