"""A damaged item spoils only itself, the next sweep repairs it, and everyone is told."""

from decimal import Decimal

import pytest

from harness.memory_aws.direct import BEGINNING
from harness.world import G5, POOL, A
from tests.damage import EVIDENCE, GONE, HEADER, HOUR, OTHER, PUBLIC, Account, packed
from zonal_ri import LedgerFormatError
from zonal_ri.accounting.times import to_millis

NOW = to_millis(BEGINNING)
SOON = NOW + 300_000
HEALTHY = {POOL: 1, OTHER: 1}
MARK = ("unavailable", f"{G5}/{A}/spot")


@pytest.fixture
def account():
    return Account().with_two_pools()


def assert_healthy(account):
    assert account.available() == HEALTHY
    assert account.ledger.snapshot().complete
    assert account.sweep(after=1).logged == []
    assert [bool(account.ledger.claim(POOL, name)) for name in "ab"] == [True, False]


def assert_a_sweep_removes(account, claim):
    account.edit(PUBLIC, claims={"odd": claim})
    assert account.available() == {POOL: 0, OTHER: 1}
    assert [(d.id, d.pool_id) for d in account.damage()] == [("odd", POOL)]
    assert account.ledger.snapshot().claims == ()
    # Neither a scheduler nor an event frees the slot, because neither could tell anyone.
    assert account.ledger.claim(POOL, "job") is None
    assert account.ledger.claim(POOL, "odd") is None
    account.notify(account.instance, "running")
    assert account.available()[POOL] == 0

    account.sweep(after=1).said("odd", POOL, "removed", "a launch may be under way")
    assert account.read(PUBLIC)["claims"] == {}
    assert ["removed" in d.reason for d in account.damage()] == [True]
    assert_healthy(account)


@pytest.mark.parametrize(
    "expires_at",
    [
        SOON * 1000,
        NOW + 87_600 * HOUR,
        NOW + 25 * HOUR,
        10**100,
        SOON // 1000,
        0,
        -SOON,
        str(SOON),
        None,
        True,
    ],
)
def test_a_sweep_removes_a_claim_with_an_impossible_expiry(account, expires_at):
    assert_a_sweep_removes(account, {"token": "t", "expires_at": expires_at})


@pytest.mark.parametrize(
    "claim",
    [
        *({"token": token, "expires_at": SOON} for token in (7, None, "", ["t"], b"t")),
        *({"expires_at": SOON}, {"token": "t"}, {}),
        *("t", 7, None, [], True),
    ],
)
def test_a_sweep_removes_a_claim_of_the_wrong_shape(account, claim):
    assert_a_sweep_removes(account, claim)


def test_a_fractional_expiry_is_an_ordinary_claim(account):
    account.edit(PUBLIC, claims={"python": {"token": "t", "expires_at": NOW + Decimal("1000.5")}})
    assert account.sweep(after=1).logged == []
    assert (account.available()[POOL], account.damage()) == (0, ())
    account.clock.advance(0.001)
    assert account.ledger.claim(POOL, "job")


def test_many_malformed_claims_go_and_a_good_one_stays(account):
    good = account.ledger.claim(POOL, "good")
    account.edit(PUBLIC, claims=account.read(PUBLIC)["claims"] | {f"odd.{n}": n for n in range(100)})
    assert len(account.sweep(after=1).logged) == 100
    assert account.ledger.snapshot().claims == (good,)
    assert len(account.damage()) == 20


def test_a_claim_that_is_put_right_during_the_sweep_stays(account):
    account.edit(PUBLIC, claims={"job": 7})
    account.api.before = lambda *_: account.edit(PUBLIC, claims={"job": {"token": "t", "expires_at": SOON}})
    assert account.sweep(after=1).logged == []
    assert account.pool().claimed == 1


@pytest.mark.parametrize("claims", [GONE, None, [], "", 7])
def test_claims_that_are_not_a_map_close_the_pool_until_a_sweep(account, claims):
    account.edit(PUBLIC, claims=claims)
    assert account.available() == {OTHER: 1}
    with pytest.raises(LedgerFormatError, match="claims"):
        account.ledger.claim(POOL, "job")
    account.sweep(after=1).said("claims", "a launch may be under way")
    assert_healthy(account)


ATTRIBUTES = [
    *("format", "pool_id", "zone", "instance_type", "platform", "tenancy", "zone_id", "reserved", "withheld"),
    *("used", "free", "usage", "observed_at", "valid_until", "next_expiry", "slot_cost", "version"),
    "retired_at",
]
JUNK = [GONE, "junk", True, {}, [7], Decimal("-1.5"), -(10**40)]


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_any_attribute_can_be_junk(name):
    for junk in JUNK:
        account = Account().with_two_pools()
        account.sweep(after=100)
        before = account.read(PUBLIC)
        account.edit(PUBLIC, **{name: junk})
        snapshot = account.ledger.snapshot()
        if POOL not in account.available():
            assert (snapshot.retired, [d.pool_id for d in snapshot.damage]) == ((), [POOL])
            with pytest.raises(LedgerFormatError):
                account.ledger.claim(POOL, "job")
        assert account.available()[OTHER] == 1
        account.sweep().said(POOL, "rewritten")
        assert account.read(PUBLIC) == before


@pytest.mark.parametrize(
    "edit",
    [
        {"used": 0},
        {"used": 0, "free": 2},
        {"used": 2, "free": 0},
        {"free": 9},
        {"reserved": 9},
        {"reserved": 9, "free": 8},
        {"reserved": 0, "free": -1},
        {"withheld": 3},
        {"platform": "LINUX unix"},
        {"usage": []},
        {"version": NOW + 1},
        {"version": NOW + 87_600 * HOUR},
        {"valid_until": NOW + HOUR},
        {"valid_until": NOW + 87_600 * HOUR},
        {"observed_at": NOW + HOUR},
        {"retired_at": NOW},
    ],
    ids=str,
)
def test_a_plausible_edit_is_undone_and_claims_stay(account, edit):
    account.sweep(after=100)
    claim = account.ledger.claim(POOL, "job")
    before = account.read(PUBLIC)
    account.edit(PUBLIC, **edit)
    assert account.ledger.snapshot().retired == ()
    account.sweep().said(POOL, "rewritten")
    # Either item's version may be the edited one, so both get a new one.
    renumbered = {"version": account.now()} if "version" in edit else {}
    assert account.read(PUBLIC) == before | renumbered
    account.ledger.release(claim)
    assert_healthy(account)


@pytest.mark.parametrize("edit", [{"used": 0}, {"free": 9}, {"valid_until": NOW + 48 * HOUR}], ids=str)
def test_an_item_that_contradicts_itself_grants_nothing(account, edit):
    account.edit(PUBLIC, **edit)
    assert (account.pool().stale, account.pool().available) == (True, 0)
    assert account.ledger.claim(POOL, "job") is None
    assert account.read(PUBLIC)["claims"] == {}


def test_an_edited_version_does_not_let_an_event_free_a_claimed_slot(account):
    claim = account.ledger.claim(POOL, "job")
    account.edit(PUBLIC, version=NOW + HOUR)
    account.notify(account.ec2.launch(G5, A, tags=claim.tags), "running")
    assert (account.pool().used, account.pool().claimed) == (2, 0)


def test_events_do_not_starve_a_repair(account):
    account.edit(PUBLIC, observed_at=NOW + HOUR)

    def launch(action, params):
        account.api.before = lambda *_: None
        account.notify(account.ec2.launch(G5, A), "running")

    account.api.before = launch
    account.sweep(after=1).said(POOL, "future")
    assert (account.pool().used, account.pool().stale) == (2, False)


@pytest.mark.parametrize("name", ["format", "swept_at", "valid_until", "read_at", "same_since", "digest"])
def test_a_damaged_header_is_rewritten(name):
    for junk in (GONE, None, Decimal("-1.5"), Decimal(NOW + 48 * HOUR) + Decimal(name == "format") / 2):
        account = Account().with_two_pools()
        account.edit(HEADER, **{name: junk})
        assert account.available() == HEALTHY
        assert not account.ledger.snapshot().complete
        assert [d.id for d in account.damage()] == ["ledger/header"]
        account.sweep(after=1).said("ledger/header", "rewritten")
        assert_healthy(account)


@pytest.mark.parametrize("key", [HEADER, PUBLIC, EVIDENCE])
def test_a_deleted_item_is_made_again(account, key):
    account.delete(key)
    account.sweep(after=1).said("/".join(key), "missing")
    assert_healthy(account)


@pytest.mark.parametrize(
    "edit",
    [
        *({"entries": junk} for junk in (GONE, b"junk", "junk", 7, packed([]), packed({"i-1": 7}))),
        {"entries": packed({"i-1": [True, True, False, "yesterday"]})},
        *({"version": junk} for junk in (GONE, "junk", -1, 10**37)),
        {"format": GONE},
    ],
)
def test_damaged_evidence_is_rebuilt(account, edit):
    account.edit(EVIDENCE, **edit)
    with pytest.raises(LedgerFormatError, match="evidence"):
        account.notify(account.instance, "running")
    account.sweep(after=1).said(f"evidence/pool#{POOL}", "rebuilt")
    assert_healthy(account)


def test_lost_evidence_does_not_free_a_slot_that_ec2_is_slow_to_show(account):
    account.delete(EVIDENCE)
    account.ec2.instances[account.instance] = None
    account.sweep(after=60).said(POOL, "until EC2 has caught up")
    assert account.available() == {POOL: 0, OTHER: 1}
    account.sweep(after=60).said(POOL, "rebuilt")
    assert account.available() == {POOL: 2, OTHER: 1}


def lose_all_but_the_evidence(account):
    account.ec2.ris.change(account.ri, State="retired")
    account.sweep(after=1)
    account.delete(PUBLIC)


@pytest.mark.parametrize("edit", [{"version": None}, {"version": GONE}, {"entries": 7}, {"format": GONE}])
def test_damaged_evidence_of_a_pool_that_has_gone_is_deleted(account, edit):
    lose_all_but_the_evidence(account)
    account.edit(EVIDENCE, **edit)
    account.sweep(after=1).said(f"evidence/pool#{POOL}", "deleted")
    assert account.notify(account.instance, "running")["recounted"] == []
    assert account.sweep(after=1).logged == []


def test_a_later_formats_evidence_of_a_pool_that_has_gone_is_reported_and_kept(account):
    lose_all_but_the_evidence(account)
    account.edit(EVIDENCE, format=2)
    account.sweep(after=1).said(f"evidence/pool#{POOL}", "left out")
    assert account.read(EVIDENCE)["format"] == 2


def test_a_damaged_pool_whose_ris_have_ended_is_retired(account):
    account.ec2.ris.change(account.ri, State="retired")
    account.edit(PUBLIC, zone=GONE)
    account.sweep(after=1).said(POOL, "rewritten")
    assert [(pool.pool_id, pool.used) for pool in account.ledger.snapshot().retired] == [(POOL, 1)]


@pytest.mark.parametrize(
    ("key", "pool_id", "complete"),
    [
        (("ledger", "note to self"), None, True),
        (("ledger", "pool#junk"), None, False),
        (("ledger", f"pool#{POOL.replace('g5', 'g6')}"), POOL.replace("g5", "g6"), True),
        (("evidence", "junk"), None, True),
    ],
)
def test_a_stray_item_is_left_out_and_left_alone(account, key, pool_id, complete):
    account.edit(key, hello="world")
    stray = account.read(key)
    for _ in range(2):
        swept = account.sweep(after=60)
        swept.said("/".join(key), "left out")
        assert not swept.summary["superseded"]
    assert (account.available(), account.read(key)) == (HEALTHY, stray)
    assert [(d.id, d.pool_id) for d in account.damage()] == [("/".join(key), pool_id)]
    assert account.ledger.snapshot().complete == complete
    account.delete(key)
    assert (account.sweep(after=60).metrics, account.damage()) == ([], ())


def test_a_copy_of_a_pool_under_another_key_is_not_a_second_pool(account):
    copy = {name: value for name, value in account.read(PUBLIC).items() if name not in ("pk", "sk")}
    account.edit(("ledger", "pool#copy"), **copy | {"reserved": 9, "free": 8})
    account.sweep(after=1).said("pool#copy", "disagree")
    assert account.available() == HEALTHY
    assert [d.pool_id for d in account.damage()] == [POOL]


def test_other_partitions_and_later_kinds_of_item_are_ignored(account):
    account.edit(("notes", "pool#junk"), hello="world")
    account.edit(("ledger", "history#2026-07"), format=1)
    assert (account.sweep(after=1).logged, account.damage()) == ([], ())


@pytest.mark.parametrize("key", [HEADER, PUBLIC, EVIDENCE])
def test_an_item_of_a_later_format_is_never_rewritten(account, key):
    account.edit(key, format=2)
    later = account.read(key)
    account.sweep(after=300).said("/".join(key), "format 2")
    assert account.read(key) == later
    assert account.available().get(POOL, 0) == (key == HEADER)
    assert account.available()[OTHER] == 1
    assert [d.id for d in account.damage()] == ["/".join(key)]
    assert account.ledger.snapshot().retired == ()


@pytest.mark.parametrize("expires_at", [GONE, "soon", SOON * 1000, None])
def test_a_damaged_mark_is_left_out_until_it_is_made_again(account, expires_at):
    account.ledger.mark_unavailable(G5, A, "spot")
    account.ledger.mark_unavailable(G5, A, "on-demand")
    account.edit(MARK, expires_at=expires_at)
    account.edit(("unavailable", "junk"))
    assert account.ledger.unavailable() == {(G5, A, "on-demand")}
    account.sweep(event={}).said("/".join(MARK), "expires_at")
    account.ledger.mark_unavailable(G5, A, "spot")
    assert len(account.ledger.unavailable()) == 2
    assert [d.id for d in account.ledger.damaged_marks()] == ["unavailable/junk"]


def test_odd_records_from_ec2_are_reported_too(account):
    odd = account.ec2.buy(G5, A, 3, End=None)
    account.sweep(after=1).said(odd, POOL, "End")
    assert [(d.id, d.pool_id) for d in account.damage()] == [(odd, POOL)]
    account.ec2.instances.change(account.instance, LaunchTime=None)
    account.sweep(after=1).said(account.instance, "LaunchTime")
    assert account.available() == HEALTHY


@pytest.mark.parametrize("by", ["event", "sweep"])
def test_a_claim_ends_with_an_instance_that_was_never_counted(account, by):
    claim = account.ledger.claim(POOL, "job")
    instance = account.ec2.launch(G5, A, tags=claim.tags)
    account.ec2.terminate(instance)
    if by == "event":
        account.notify(instance, "pending")
    else:
        account.sweep(after=1)
    assert account.available() == HEALTHY


def test_a_claim_ends_with_its_instance_even_if_the_pools_item_is_unreadable(account):
    claim = account.ledger.claim(POOL, "job")
    account.ec2.terminate(account.ec2.launch(G5, A, tags=claim.tags))
    account.edit(PUBLIC, usage="oops")
    account.sweep(after=1)
    assert account.available() == HEALTHY


def test_a_repair_goes_on_when_a_slower_sweep_renews_the_damaged_item(account):
    account.edit(PUBLIC, tenancy="oops")
    account.backend.api.before = lambda action, params: account.edit(PUBLIC, observed_at=NOW + 1000)
    account.sweep(after=60)
    assert account.available() == HEALTHY


def test_a_release_finds_nothing_to_do_when_claims_is_not_a_map(account):
    claim = account.ledger.claim(POOL, "job")
    account.edit(PUBLIC, claims="oops")
    account.ledger.release(claim)
    assert account.read(PUBLIC)["claims"] == "oops"


def test_a_slow_sweep_does_not_take_a_later_sweeps_facts_for_damage(account):
    account.ec2.ris.change(account.ri, InstanceCount=1)
    account.sweep(after=30)
    account.ec2.ris.change(account.ri, InstanceCount=5)  # as an earlier read showed it
    account.delete(HEADER)
    account.sweep(ahead=-20)
    assert account.pool().reserved == 1


def test_a_tagged_instance_that_has_yet_to_start_keeps_its_claim(account):
    claim = account.ledger.claim(POOL, "job")
    instance = account.ec2.launch(G5, A, tags=claim.tags)
    account.ec2.stop(instance)
    account.clock.advance(1)
    account.notify(instance, "stopped")
    account.sweep()
    assert account.pool().claimed == 1


def test_a_repair_is_shown_for_an_hour_and_counted_once(account):
    account.edit(PUBLIC, used=0)
    (metric,) = account.sweep(after=1).metrics
    (definition,) = metric["_aws"]["CloudWatchMetrics"]
    assert (definition["Namespace"], definition["Dimensions"]) == ("ZonalRI", [["ledger", "service"]])
    assert (account.sweep(after=3599).metrics, len(account.damage())) == ([], 1)
    account.sweep(after=1)
    assert (account.damage(), account.read(HEADER)["notes"]) == ((), [])


def test_a_quiet_sweep_and_an_event_make_no_call_to_look_for_damage(account):
    def calls():
        made = [action for service, action in account.backend.calls if service == "dynamodb"]
        account.backend.calls.clear()
        return made

    account.sweep(after=100)
    calls()
    account.sweep(after=60)
    history = ["query", "update_item"]
    assert calls() == ["query", "query", "update_item", "update_item", *history]
    account.notify(account.ec2.launch(G5, A, tags={"karpenter.sh/nodepool": "gpu"}), "running")
    assert calls() == ["get_item", "update_item", "update_item"]


def test_every_kind_of_repair_on_the_sandbox_shows_in_offerings_and_explain(world, cli, monkeypatch):
    account = Account(world).with_two_pools()
    monkeypatch.setenv("ZONAL_RI_TABLE", account.table)
    other = ("ledger", f"pool#{OTHER}")
    account.edit(PUBLIC, used=0, claims={"odd\x1b": {"token": None, "expires_at": account.now() * 1000}})
    account.edit(other, claims=[], reserved="1")
    account.edit(EVIDENCE, entries=b"junk")
    account.edit(HEADER, swept_at="yesterday")
    account.edit(MARK, expires_at="soon")

    shown = cli("offerings")
    assert (shown.status, POOL in shown.out, OTHER in shown.out) == (0, True, False)
    assert f"warning: odd\\x1b in {POOL}: a malformed claim" in shown.err
    assert "claims is []" in cli("explain", OTHER).out
    cli("claim", OTHER, "job").refused("claims", status=1)

    assert len(account.sweep().logged) == 5
    listed = cli.json("offerings")
    assert {pool["pool_id"]: pool["available"] for pool in listed["pools"]} == HEALTHY
    repaired = {"/".join(key) for key in (HEADER, PUBLIC, other, EVIDENCE, MARK)}
    assert {damage["id"] for damage in listed["damage"]} == {"odd\x1b", *repaired}
    details = cli.json("explain", POOL)["details"]
    assert [detail["about"] for detail in details[:4]] == ["ledger", "damage", "damage", "damage"]
    assert "rewritten" in cli("explain", "ledger/header").out
