import pytest

from tests.histories.safeguards import SAFEGUARDS, verdict_without
from tests.histories.verdict import verdict_on


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_a_history_has_a_fault_without_the_safeguard_and_none_with_it(safeguard):
    seed, *_ = SAFEGUARDS[safeguard]
    assert verdict_on(seed).faults == []
    assert verdict_without(safeguard, seed).faults
