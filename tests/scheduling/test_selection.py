import numpy as np
import pytest

from zonal_ri.scheduling.selection import Pairs, select
from zonal_ri.solver import Program


@pytest.mark.parametrize("seed", range(10))
def test_adding_pairs_as_they_are_needed_reaches_the_optimum_of_all_pairs(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4, 200).tolist()
    room = rng.integers(0, 30, 12).tolist()
    launches = [{int(row): rng.uniform(0.5, 2) for row in rng.choice(12, 2)} for _ in range(30)]
    group, launch = np.nonzero(rng.random((len(sizes), len(launches))) < 0.3)
    pairs = Pairs(group, launch, gain=rng.uniform(-1, 5, len(group)))

    whole, growing = Program(), Program()
    for most in room:
        whole.row(highest=most)
        growing.row(highest=most)
    group_rows = [whole.row(highest=size) for size in sizes]
    for in_group, to_launch, gain in zip(*pairs, strict=True):
        whole.column(-gain, launches[to_launch] | {group_rows[in_group]: 1})

    amounts = select(growing, sizes, launches, pairs)
    assert amounts @ pairs.gain == pytest.approx(-whole.solve(relaxed=True).cost)
    assert (np.bincount(group, amounts, len(sizes)) <= np.add(sizes, 1e-6)).all()
