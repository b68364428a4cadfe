"""The ledger at its stated limits, on a table that enforces DynamoDB's own."""

import random

import pytest

from harness.memory_aws.direct import Deployment
from harness.world import G5, POOL, A
from zonal_ri import LedgerFormatError
from zonal_ri.handlers import sweep


def launch(account, instances):
    rng = random.Random(instances)
    for _ in range(instances):
        account.clock.advance(rng.random() / 100)
        tags = {"zonal-ri:claim": rng.randbytes(12).hex(), "karpenter.sh/nodepool": f"p{rng.randrange(200)}"}
        account.ec2.launch(G5, A, InstanceId=f"i-0{rng.randbytes(8).hex()}", tags=tags)


def test_a_thousand_pools():
    account = Deployment()
    for n in range(1000):
        account.ec2.buy(f"m{n}.large", A, 2)
        account.ec2.launch(f"m{n}.large", A)
    sweep.handle({}, account.runtime)
    assert [pool.available for pool in account.ledger.offerings()] == [1] * 1000


def test_5000_instances_count_and_far_more_withdraw_the_pool():
    account = Deployment()
    account.ec2.buy(G5, A, 30_000)
    launch(account, 5000)
    sweep.handle({}, account.runtime)
    assert account.ledger.offerings()[0].used == 5000
    launch(account, 12_000)
    with pytest.raises(LedgerFormatError, match="too many instances"):
        sweep.handle({}, account.runtime)
    assert account.ledger.claim(POOL, "job") is None


def test_a_thousand_claims_are_granted_and_settled_and_no_more():
    account = Deployment()
    account.ec2.buy(G5, A, 2000)
    sweep.handle({}, account.runtime)
    claims, costs = [], []
    for n in range(1001):
        before = account.table.write_units
        claims.append(account.ledger.claim(POOL, f"{n:063}"))
        costs.append(account.table.write_units - before)
    # The write units that docs/claims.md states.
    assert [costs[open_claims - 1] for open_claims in (1, 10, 100, 1000)] == [1, 2, 15, 139]
    assert [bool(claim) for claim in claims] == [True] * 1000 + [False]
    for claim in claims[:1000]:
        account.ec2.launch(G5, A, tags=claim.tags)
    sweep.handle({}, account.runtime)
    (pool,) = account.ledger.offerings()
    assert (pool.used, pool.claimed) == (1000, 0)
