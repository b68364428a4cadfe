"""`allot`, with no Kubernetes: what any scheduler would be told."""

import random
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.reported import NOW, free_slots
from zonal_ri.accounting.offerings import Snapshot, Usage
from zonal_ri.capacity.shares import Bound, allot
from zonal_ri.capacity.takers import Launch, Taker
from zonal_ri.pricing.spare import Spare

POOL = free_slots("g5.xlarge", 4)
HOUR = timedelta(hours=1)


def taker(name="zonal-ri-a", **fields):
    return Taker(name=name, pool_id=POOL.pool_id, **fields)


def capacity_of(takers, pool=POOL, limits=None, lent=0):
    return allot(
        takers,
        limits or {},
        cluster="prod",
        snapshot=Snapshot(offerings=(pool,)),
        spare=Spare(borrowers={POOL.pool_id: lent}),
        now=NOW,
        cost_elsewhere=lambda _: 0.5,
    )


@pytest.mark.parametrize(
    ("fields", "changes", "slots", "bound"),
    [
        ({}, {}, 4, Bound.POOL),
        ({}, {"used": 1, "claimed": 2}, 1, Bound.POOL),
        ({"running": 1}, {"stale": True, "used": 1}, 1, Bound.DOUBT),
        ({}, {"withheld": 1}, 0, Bound.DOUBT),
        ({"notice": HOUR}, {"next_expiry": NOW + HOUR / 2, "expiring": 3}, 1, Bound.ENDING),
        ({"notice": HOUR}, {"next_expiry": NOW + HOUR / 2}, 0, Bound.ENDING),  # any of them may be ending
        ({"notice": HOUR}, {"next_expiry": NOW + HOUR}, 4, Bound.POOL),
        ({"paused": True, "running": 1}, {}, 1, Bound.PAUSED),
        ({"retired": True}, {}, 0, Bound.RETIRED),
        ({"group": "g", "slot_size": {"gpu": 2}}, {}, 2, Bound.LIMIT),
    ],
)
def test_a_share_says_why_it_is_no_larger(fields, changes, slots, bound):
    share = capacity_of([taker(**fields)], replace(POOL, **changes), {"g": {"gpu": 5}}).shares["zonal-ri-a"]
    assert (share.slots, share.bound) == (slots, bound)


def test_a_rivals_launch_takes_its_slot_before_the_ledger_shows_it_and_only_once_after():
    takers = [taker(), taker("zonal-ri-b", launches=(Launch(id="n", began_at=NOW),))]
    counted = replace(POOL, used=1, usage=(Usage("prod", "zonal-ri-b", 1),))
    for pool, uncounted in ((POOL, ["n"]), (counted, [])):
        capacity = capacity_of(takers, pool)
        assert (capacity.shares["zonal-ri-a"].slots, list(capacity.verdicts.uncounted)) == (3, uncounted)


def test_a_node_that_is_being_replaced_leaves_no_spare_room_under_a_limit():
    replacing = taker(
        group="g", slot_size={"gpu": 1}, being_replaced=1, launches=(Launch(id="n", began_at=NOW),)
    )
    assert capacity_of([replacing], limits={"g": {"gpu": 0}}).shares["zonal-ri-a"].slots == 1


def test_no_launch_is_called_off_on_a_stale_count():
    racing = [taker(launches=(Launch(id="n", began_at=NOW),))]
    assert list(capacity_of(racing, replace(POOL, used=4)).verdicts.lost) == ["n"]
    assert not capacity_of(racing, replace(POOL, used=4, stale=True)).verdicts.lost


@pytest.mark.parametrize("seed", range(4))
def test_the_launches_that_are_kept_fill_the_pool_and_no_more(seed):
    rng = random.Random(seed)
    for _ in range(200):
        takers = [
            taker(
                f"zonal-ri-{name}",
                running=rng.randint(0, 2),
                launches=tuple(Launch(id=f"{name}{n}", began_at=NOW) for n in range(rng.randint(0, 3))),
            )
            for name in "abc"
        ]
        usage = tuple(Usage("prod", each.name, rng.randint(each.running, each.nodes)) for each in takers)
        outsiders, claimed, lent = (rng.randint(0, 1) for _ in range(3))
        used = outsiders + sum(each.instances for each in usage)
        capacity = capacity_of(
            takers, replace(POOL, reserved=7, used=used, claimed=claimed, usage=usage), lent=lent
        )

        room = max(0, 7 - outsiders - claimed - lent - sum(each.running for each in takers))
        launches = sum(len(each.launches) for each in takers)
        assert launches - len(capacity.verdicts.lost) == min(launches, room)
        for each in map(capacity.verdicts.carried_out, takers):
            assert capacity.shares[each.name].slots - each.nodes <= max(0, room - launches)
