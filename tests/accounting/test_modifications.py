"""A modification's source and targets must never both count, however late EC2 lists the modification."""

from datetime import timedelta

import pytest

from harness.world import G5, A, B

DAY = 86_400


@pytest.fixture
def world(world):
    """At the top of an hour."""
    now = world.clock()
    world.clock.advance(3600 - now.minute * 60 - now.second)
    return world


def reserved(world):
    world.sweep()
    return {pool.zone: pool.reserved for pool in world.ledger.offerings()}


@pytest.mark.parametrize("seconds_past_the_hour", [0, 1800, 3599])
def test_backdated_targets_withhold_their_source(world, seconds_past_the_hour):
    source = world.ec2.buy(G5, A, 10)
    world.clock.advance(DAY + seconds_past_the_hour)
    world.ec2.make_targets(source, {A: 6, B: 4})
    assert reserved(world) == {A: 6, B: 4}
    world.clock.advance(119)
    assert reserved(world) == {A: 6, B: 4}
    assert world.pool().withheld == 10


def test_a_source_is_withheld_in_the_hour_of_its_purchase(world):
    world.clock.advance(600)
    source = world.ec2.buy(G5, A, 10)
    world.clock.advance(600)
    world.ec2.make_targets(source, {A: 6, B: 4})
    assert reserved(world) == {A: 6, B: 4}


@pytest.mark.parametrize("first_is_listed", [True, False])
def test_a_target_that_is_modified_again_in_the_same_hour(world, first_is_listed):
    source = world.ec2.buy(G5, A, 10)
    world.clock.advance(DAY + 600)
    first = world.ec2.modify(source)
    (target,) = world.ec2.make_targets(source, {A: 10})
    if first_is_listed:
        world.ec2.fulfil(first, [target])
    else:
        world.ec2.ris.change(source, State="retired")
    world.clock.advance(30)
    world.ec2.make_targets(target, {A: 6, B: 4})
    assert reserved(world) == ({A: 6, B: 4} if first_is_listed else {A: 0, B: 0})


@pytest.mark.parametrize("field", ["InstanceCount", "Duration", "State"])
def test_an_odd_target_still_gives_its_source_away(world, field):
    source = world.ec2.buy(G5, A, 10)
    world.clock.advance(DAY + 600)
    (target,) = world.ec2.make_targets(source, {B: 10})
    world.ec2.ris.change(target, **{field: None})
    assert reserved(world)[A] == 0


def test_an_exchange_which_no_modification_explains_counts_once_ec2_is_still(world):
    source = world.ec2.buy(G5, A, 10)
    world.clock.advance(DAY + 600)
    world.ec2.make_targets(source, {A: 6, B: 4})
    world.ec2.ris.change(source, State="retired", End=world.clock())
    world.clock.advance(120)
    assert reserved(world) == {A: 6, B: 4}


@pytest.mark.parametrize("fields", [{}, {"Duration": None}], ids=str)
def test_two_purchases_in_one_second_both_count(world, fields):
    start = world.clock()
    end = start + timedelta(days=365, seconds=-1)
    for milliseconds in (0, 900):
        world.ec2.buy(G5, A, 2, Start=start + timedelta(milliseconds=milliseconds), End=end, **fields)
    world.sweep(after=1)
    assert (world.pool().available, world.pool().withheld) == (4, 0)
