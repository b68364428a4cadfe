"""A sweep of an EC2 that cuts its pages before it filters them."""

import pytest

from harness.world import G5, A, B
from zonal_ri import ZonalRiError
from zonal_ri.sandbox.ec2_api import refusal

ZONES = (A, B, "us-east-1c")
PAGES = 30


@pytest.fixture
def sparse(world):
    """Each zone has a pool, with one instance that no event has announced."""
    world.ec2.on_event = lambda event: None
    for zone in ZONES:
        world.ec2.buy(G5, zone, 2)
    for _ in range(PAGES - len(ZONES)):
        world.ec2.launch("m5.large", A)
    for zone in ZONES:
        world.ec2.launch(G5, zone)
    world.api.cuts_pages_first, world.api.page_size = True, 1
    return world


def used(world):
    return {pool.zone: pool.used for pool in world.ledger.offerings()}


def test_it_takes_about_one_pass_over_the_fleet(sparse):
    calls = []
    sparse.api.before = lambda action, request: calls.append(action)
    sparse.sweep()
    assert used(sparse) == dict.fromkeys(ZONES, 1)
    assert calls.count("describe_instances") == PAGES + 5


@pytest.mark.parametrize("down", ZONES)
def test_a_zones_outage_fails_only_its_own_pools(sparse, down):
    def fail(action, request):
        if action == "describe_instances" and down in str(request):
            raise refusal("Unavailable")

    sparse.api.before = fail
    with pytest.raises(ZonalRiError, match="1 pool"):
        sparse.sweep()
    assert used(sparse) == {zone: 1 for zone in ZONES if zone != down}
