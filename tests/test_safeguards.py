"""The simulation can fail: it catches the removal of each safeguard."""

import pytest

from tests.simulation import history
from tests.simulation.safeguards import SAFEGUARDS, without


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_removing_a_safeguard_breaks_a_promise(safeguard):
    # These are among the seeds that pass in test_simulation.py, so the removal is the cause.
    with without(safeguard), pytest.raises(AssertionError, match="seed"):
        list(map(history.run, range(400)))
