"""How many of a pool's slots end with its first RI."""

from datetime import timedelta

import pytest

from harness.world import G5, A
from tests.damage import GONE, PUBLIC, Account


def account_with(slots_by_hours_left):
    account = Account()
    for hours, slots in slots_by_hours_left.items():
        account.ec2.buy(G5, A, slots, term=timedelta(hours=hours))
    account.sweep()
    return account


def test_slots_that_end_within_a_day_of_the_first_expire_with_it():
    assert account_with({10: 1, 34: 2, 34.01: 97}).pool().expiring == 3


def test_once_the_first_ri_has_ended_the_next_ones_are_counted():
    account = account_with({10: 1, 100: 99})
    assert account.sweep(after=10 * 3600).logged == []
    assert account.pool().expiring == 99


@pytest.mark.parametrize(
    "damage",
    [
        *(GONE, None, "junk", 1, [], {}),
        *({"slots": slots} for slots in (0, -1, 101, "1", True, None)),
        *({"next_expiry": 7}, {"reserved": 99}),
    ],
)
def test_a_damaged_number_is_unknown_and_spoils_nothing_else(damage):
    account = account_with({10: 1, 100: 99})
    stored = account.read(PUBLIC)["expiring"]
    account.edit(PUBLIC, expiring=stored | damage if damage and isinstance(damage, dict) else damage)
    assert (account.pool().expiring, account.pool().available) == (None, 100)
    account.sweep(after=1)
    assert account.pool().expiring == 1
