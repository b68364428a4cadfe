"""Looking instances up by id: the cost must not grow with the fleet, and a bad id must spoil only itself."""

import pytest

from harness.world import G5, A, B
from tests.handlers.batches import batch
from zonal_ri import ZonalRiError
from zonal_ri.sandbox.ec2_api import refusal


@pytest.fixture
def calls(world):
    """EC2's calls from now on, in an account with 5 slots whose EC2 cuts pages before it filters."""
    world.reserve(5)
    made = []
    world.api.cuts_pages_first = True
    world.api.before = lambda action, params: made.append(params)
    return made


def unknown_ids(count):
    return [f"i-0f{number:015x}" for number in range(count)]


def started(world, ids):
    return [world.event(instance_id, "running") for instance_id in ids]


def test_one_event_in_a_fleet_of_20000_takes_one_call(world, calls):
    world.ec2.on_event = lambda event: None
    for _ in range(20_000):
        world.ec2.launch("t3.medium", B)
    world.notify(world.ec2.launch(G5, A), "running")
    assert (world.pool().used, len(calls)) == (1, 1)


@pytest.mark.parametrize("count", [1, 99])
def test_unknown_ids_cost_one_more_call_and_only_they_wait(world, calls, count):
    events = started(world, [*unknown_ids(count), world.ec2.launch(G5, A)])
    assert batch(world, *events) == list(range(count))
    assert (world.pool().used, len(calls)) == (1, 2)


def test_a_batch_of_only_unknown_ids_does_not_describe_the_fleet(world, calls):
    world.ec2.launch(G5, A)
    assert batch(world, *started(world, unknown_ids(3))) == [0, 1, 2]
    assert (len(calls), world.api.records_served) == (1, 0)


def test_a_malformed_id_spoils_only_its_own_event(world, calls):
    ids = ["i-typo", "i-0", *unknown_ids(2), world.ec2.launch(G5, A)]
    assert batch(world, *started(world, ids)) == [0, 1, 2, 3]
    assert world.pool().used == 1


def test_an_unknown_id_is_found_even_if_the_error_does_not_name_it(world):
    world.reserve(5)
    (unknown,) = unknown_ids(1)

    def refuse(action, params):
        if unknown in params.get("InstanceIds", ()):
            raise refusal("InvalidInstanceID.NotFound", "No such instance")

    world.api.before = refuse
    assert batch(world, *started(world, [unknown, *(world.ec2.launch(G5, A) for _ in range(4))])) == [0]
    assert world.pool().used == 4


def test_an_event_counts_a_managed_instance(world, calls):
    world.notify(world.ec2.launch(G5, A, Operator={"Managed": True}), "running")
    assert world.pool().used == 1


def test_a_sweep_sees_a_termination_beside_a_holder_that_has_vanished(world):
    vanished, terminated = world.ec2.launch(G5, A), world.ec2.launch(G5, A)
    world.reserve(2)
    world.ec2.instances[vanished] = None
    world.ec2.terminate(terminated)
    world.sweep(after=10)
    assert world.pool().used == 1


def test_a_failed_look_up_is_not_taken_for_an_unknown_id(world):
    instance = world.ec2.launch(G5, A)
    world.reserve(1)
    world.ec2.instances[instance] = None
    world.refuse("InternalError", lambda action, params: "InstanceIds" in params)
    with pytest.raises(ZonalRiError, match="InternalError"):
        world.sweep(after=200)
    assert world.pool().used == 1


def test_a_listing_reads_on_through_pages_that_the_filter_emptied(world, calls):
    for zone in (A, B, B, B, B, A):
        world.ec2.launch(G5, zone)
    world.api.page_size = 2
    world.sweep()
    assert world.pool().used == 2
    assert sum("Filters" in params for params in calls) == 3
