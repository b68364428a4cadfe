"""The ledger across releases: the last one's real code, and fields that a later one might add."""

from collections import Counter
from datetime import timedelta

import pytest

from harness.world import G5, POOL, A
from tests.damage import EVIDENCE, HEADER, HOUR, OTHER, PUBLIC, Account, packed
from tests.ledger.last_release import AVAILABLE, released
from zonal_ri.accounting.users import Work
from zonal_ri.handlers import sweep
from zonal_ri.ledger.history import read_days

MARK = ("unavailable", f"{G5}/{A}/spot")


def test_the_releases_claims_gangs_and_history_are_taken_over(world):
    account = Account(world)
    account.ec2.buy(G5, A, 8)
    account.ec2.launch(G5, A)
    with released(account) as old:
        for _ in range(3):
            old("sweep.handle({}, runtime)")
            account.clock.advance(60)
        old(f"ledger.claim({POOL!r}, 'lapses', count=2).token")
        gang = old(f"ledger.claim({POOL!r}, 'gang', timedelta(hours=1), count=3).tags")
        single = old(f"ledger.claim({POOL!r}, 'single').token")
        event = world.event(account.ec2.launch(G5, A, tags=gang), "running")
        old(f"instance_change.handle({event}, runtime)")
        old("sweep.handle({}, runtime)")
    assert counts(account) == (2, 5, 1)
    assert slot_minutes(account) == (3, 21, 0)

    assert (account.sweep(after=60).logged, account.damage(), counts(account)) == ([], (), (2, 5, 1))
    assert slot_minutes(account) == (3 + 2, 21 + 6, 0)

    # Each claim can still end in each of its ways.
    account.notify(account.ec2.launch(G5, A, tags=gang), "running")
    assert counts(account) == (3, 4, 1)
    assert account.ledger.claim(POOL, "gang", count=3).tags == gang
    account.ledger.release(next(each for each in account.ledger.snapshot().claims if each.token == single))
    assert counts(account) == (3, 3, 2)
    account.sweep(after=241)
    assert counts(account) == (3, 1, 4)


def slot_minutes(account):
    """Used, idle and unknown, over the whole history."""
    recorded = read_days(account.runtime.reconciler.store.table, account.now() - HOUR, account.now())
    totals = recorded.totals.values()
    return tuple(sum(getattr(each, name) for each in totals) / 60_000 for name in ("used", "idle", "unknown"))


def test_owners_survive_a_rollback_and_are_given_none_of_its_time(world):
    account = Account(world)
    account.ec2.buy(G5, A, 2)
    account.ec2.launch(G5, A, tags={"karpenter.sh/nodepool": "zonal-ri-gpu", "eks:eks-cluster-name": "prod"})
    account.ledger.publish_costs_elsewhere("prod", {(POOL, "zonal-ri-gpu"): Work("gpu", 1, 0.6)})
    with released(account) as old:
        for release in "old", "new", "new", "new", "old", "old", "new", "new":
            account.clock.advance(60)
            if release == "new":
                assert account.sweep().logged == []
            else:
                assert old("sweep.handle({}, runtime)")["available"] == 1
        history = "__import__('zonal_ri.ledger.history').ledger.history"
        read = f"{history}.read_days(runtime.reconciler.store.table, 0, {account.now()})"
        assert old(f"[len({read}.damage), len(ledger.snapshot().damage)]") == [0, 0]
    recorded = read_days(account.runtime.reconciler.store.table, 0, account.now())
    minutes = Counter()
    for totals in recorded.totals.values():
        minutes.update({user.name: use.total / 60_000 for user, use in totals.all_users.items()})
    assert slot_minutes(account) == (7, 7, 0)
    # A minute has an owner if new sweeps began and ended it. Across midnight, the first is enough.
    assert minutes["gpu"] + minutes[None] == pytest.approx(7)
    assert minutes["gpu"] == 3 or len(recorded.days) == 2


def counts(account):
    pool = account.pool()
    return pool.used, pool.claimed, pool.available


def test_an_upgrade_old_schedulers_and_a_rollback(world):
    account = Account(world)
    account.ec2.buy(G5, A, 4)
    account.ec2.buy(G5, OTHER.split("/")[0], 1)
    account.ec2.launch(G5, A, tags={"karpenter.sh/nodepool": "gpu"})
    ended = account.ec2.buy("g6.xlarge", A, 1)
    with released(account) as old:
        old("sweep.handle({}, runtime)")
        account.ec2.ris.change(ended, State="retired")
        account.clock.advance(1)
        old("sweep.handle({}, runtime)")
        tags = old(f"ledger.claim({POOL!r}, 'before').tags")
        old(f"ledger.mark_unavailable({G5!r}, {A!r}, 'spot')")

        # The upgrade finds nothing to repair, and changes no count.
        before = account.read(PUBLIC), account.read(EVIDENCE)
        assert (account.sweep(after=1).logged, account.damage()) == ([], ())
        assert account.read(EVIDENCE) == before[1]
        renewed = {name: account.read(PUBLIC)[name] for name in ("observed_at", "valid_until", "expiring")}
        assert account.read(PUBLIC) == before[0] | renewed
        assert len(account.ledger.snapshot().retired) == 1
        assert account.ledger.unavailable() == {(G5, A, "spot")}
        account.notify(account.ec2.launch(G5, A, tags=tags), "running")
        assert (account.pool().used, account.pool().claimed) == (2, 0)

        # Old and new schedulers share the last two slots of a ledger that has been repaired.
        account.edit(PUBLIC, used="none", claims={"odd": {"token": "t", "expires_at": account.now() * 1000}})
        account.edit(HEADER, swept_at="yesterday")
        account.edit(EVIDENCE, entries=b"junk")
        assert len(account.sweep(after=1).logged) == 4
        sweep.handle({}, account.runtime, "123456789012")
        assert old(AVAILABLE) == {POOL: 2, OTHER: 1}
        new = account.ledger.claim(POOL, "new")
        assert old(f"[bool(ledger.claim({POOL!r}, name)) for name in 'ab']") == [True, False]
        assert old(f"ledger.claim({POOL!r}, 'new').token") == new.token
        assert account.ledger.claim(POOL, "one too many") is None

        # After a rollback, the old handlers carry on from the new ones' evidence.
        event = world.event(account.ec2.launch(G5, A, tags=new.tags), "running")
        assert old(f"instance_change.handle({event}, runtime)")["recounted"] == [POOL]
        account.clock.advance(1)
        assert old("sweep.handle({}, runtime)") == {"pools": 2, "available": 1, "superseded": False}
    assert (account.pool().used, account.pool().claimed) == (3, 1)
    assert account.sweep(after=1).logged == []


def test_how_many_slots_expire_is_unknown_once_a_rolled_back_release_has_seen_other_ris(world):
    account = Account(world)
    first = account.ec2.buy(G5, A, 1, term=timedelta(days=2))
    account.ec2.buy(G5, A, 9, term=timedelta(days=30))
    account.sweep()
    with released(account) as old:

        def expiring_after_its_sweep():
            account.clock.advance(1)
            old("sweep.handle({}, runtime)")
            return account.pool().expiring

        assert expiring_after_its_sweep() == 1
        account.ec2.buy(G5, A, 1, term=timedelta(days=2, hours=1))
        assert expiring_after_its_sweep() is None
        account.ec2.ris.change(first, State="retired")
        assert expiring_after_its_sweep() is None
    assert (account.sweep(after=1).logged, account.pool().expiring) == ([], 1)


def test_what_a_later_release_adds_is_ignored_and_kept():
    account = Account().with_two_pools()
    account.ec2.buy(G5, A, 2)
    account.sweep(after=1)
    claim = account.ledger.claim(POOL, "job")
    account.ledger.mark_unavailable(G5, A, "spot")
    later = {"later": {"any": ["thing"]}}
    for key in (HEADER, PUBLIC, EVIDENCE, MARK):
        account.edit(key, **later)
    item = account.read(PUBLIC)
    account.edit(PUBLIC, usage=[item["usage"][0] | later], claims={"job": item["claims"]["job"] | later})
    row = account.rows()[account.instance]
    account.edit(EVIDENCE, entries=packed({account.instance: [*row, 7, later]}))

    assert account.ledger.claim(POOL, "job") == claim
    account.ledger.release(account.ledger.claim(POOL, "other"))
    account.clock.advance(1)
    account.ledger.mark_unavailable(G5, A, "spot")
    account.notify(account.instance, "running")
    account.notify(account.ec2.launch(G5, A, tags={"karpenter.sh/nodepool": "gpu"}), "running")
    account.ec2.launch(G5, A, tags={"karpenter.sh/nodepool": "gpu"})
    assert (account.sweep(after=100).logged, account.damage()) == ([], ())
    account.edit(PUBLIC, used=0)
    account.edit(HEADER, read_at=None)
    account.sweep(after=1).said("rewritten")

    assert (account.pool().used, account.pool().claimed) == (3, 1)
    assert account.ledger.unavailable() == {(G5, A, "spot")}
    item = account.read(PUBLIC)
    for kept in (*map(account.read, (HEADER, EVIDENCE, MARK)), item, item["usage"][0], item["claims"]["job"]):
        assert kept["later"] == later["later"]
    assert account.rows()[account.instance][len(row) :] == [7, later]
    assert account.rows()[account.instance][: len(row)] != row
