"""`bill`, `report` and `explain` on folders of exports."""

import pytest

from tests.exported import (
    ANN,
    AT,
    BOB,
    CAT,
    A,
    B,
    account,
    caller,
    instance,
    listing,
    odcr,
    odcrs,
    plan,
    plans,
    price_list,
    rate,
    rates,
    ri,
    ris,
    running,
    write_folders,
    zones,
)

POOL = f"{A}/m5.large/linux-unix/default"
WEST = "us-west-2a"


@pytest.fixture
def folders(tmp_path):
    def write(**documents):
        return write_folders(tmp_path / "exports", **{"catalog": [price_list()]} | documents)

    return write


@pytest.fixture
def lending(folders):
    """Ann has 5 slots and fills 3. Bob runs 6 in the zone of that name."""
    return folders(ann=account(ANN, running(3), ri(5, zone=A, id="ri-ann")), bob=account(BOB, running(6)))


def uses(bill):
    return [(each["id"], each["used"], each["idle_hourly_cost"]) for each in bill["commitments"]]


def test_a_sibling_takes_the_discount_of_idle_slots_unless_it_does_not_share(cli, lending):
    bill = cli.json("bill", *lending)
    assert (bill["on_demand_hourly_cost"], uses(bill)) == (0.384, [("ri-ann", 1, 0)])
    bill = cli.json("bill", *lending, "--no-sharing", "2222-2222-2222")
    assert (bill["on_demand_hourly_cost"], uses(bill)) == (0.576, [("ri-ann", 0.6, 0.1)])


def test_the_worst_commitment_comes_first(cli, folders):
    own = account(ANN, running(1, "r5.4xlarge") + running(15, "m4.large"), ri(2, id="ri-idle"))
    given = folders(ann=[*own, plans(plan("1.40")), rates(), odcrs(odcr(20, 5))])
    bill = cli.json("bill", *given)
    assert uses(bill) == [("compute", 0.5, 0.7), ("cr-1", 0.75, 0.5), ("ri-idle", 0, 0.1)]
    assert (bill["on_demand_hourly_cost"], bill["idle_hourly_cost"]) == (2, 1.3)
    assert bill["on_demand_hourly_cost_if_compute_plans_are_full"] == 3
    shown = cli("bill", *given).out
    assert "On-Demand: $2.0000 an hour ($1,460 a month)" in shown
    assert "If they take all of them, On-Demand is $3.0000" in shown


def test_unseen_usage_takes_its_part_of_a_compute_plan(cli, folders):
    given = folders(ann=[*account(ANN, running(2, "r5.4xlarge")), plans(plan("1.40")), rates()])
    bill = cli.json("bill", *given, "--compute-plans-elsewhere", "0.7")
    assert (bill["on_demand_hourly_cost"], uses(bill)) == (1, [("compute", 1, 0)])
    assert bill["on_demand_hourly_cost_if_compute_plans_are_full"] is None


def test_a_regional_ri_stays_in_its_folders_region(cli, folders):
    given = folders(
        east=[*account(ANN, [], ri(1, id="ri-east")), zones(a="use1-az2")],
        west=account(ANN, running(1, zone=WEST)),
        prices=[price_list(WEST, {"m5.large": 0.112})],
    )
    bill = cli.json("bill", *given)
    assert (bill["on_demand_hourly_cost"], uses(bill)) == (0.112, [("ri-east", 0, 0.05)])


def test_the_same_export_twice_counts_once(cli, folders, tmp_path):
    own = [*account(ANN, running(3, "r5.4xlarge"), ri(1, "r5.4xlarge")), plans(plan("0.70")), rates()]
    sibling = account(BOB, running(1))
    twice = cli.json("bill", *folders(ann=own * 2, copy=own, bob=sibling))
    once = cli.json("bill", *write_folders(tmp_path / "once", ann=own, bob=sibling, catalog=[price_list()]))
    assert twice == once
    assert once["on_demand_hourly_cost"] == 1.096


@pytest.mark.parametrize(
    ("documents", "causes"),
    [
        ({"ann": [*account(ANN), rates()]}, ["rates of plan compute", "not listed"]),
        ({"ann": [*account(ANN), plans(plan())]}, ["no EC2 rates", "--savings-plan-id compute"]),
        ({"ann": [*account(ANN), plans(plan(state="Active")), rates()]}, ["state", "'active'"]),
        ({"ann": [*account(ANN), odcrs(odcr(2, 1, State="ACTIVE"))]}, ["State", "'active'"]),
        ({"ann": [*account(ANN), odcrs(odcr(2, 1, Tenancy="Default"))]}, ["Tenancy", "'default'"]),
        ({"ann": [*account(ANN), plans(plan(currency="CNY")), rates()]}, ["CNY"]),
        ({"ann": [*account(ANN), plans(plan()), rates(rate(currency="EUR"))]}, ["EUR"]),
        ({"ann": [*account(ANN), plans(plan()), rates(nextToken="more")]}, ["cut short"]),
        ({"ann": [*account(ANN), plans(plan(), nextToken="more"), rates()]}, ["nextToken"]),
        ({"ann": [*account(ANN), plans(plan()), plans(plan("9")), rates()]}, ["disagree about plan"]),
        ({"ann": [*account(ANN), plans(plan(owner=BOB)), rates()]}, [BOB, "would look idle"]),
        ({"ann": account(ANN), "bob": account(BOB), "stray": [ris(ri(1))]}, ["have no owner"]),
        ({"ann": account(ANN, running(1)), "other": [ris(ri(1)), listing(None)]}, ["have no owner"]),
        ({"both": [*account(ANN, [], ri(1)), caller(BOB)]}, ["have no owner", "a folder of its own"]),
        ({"ann": account(ANN, [], ri(1, id="x")), "bob": account(BOB, [], ri(1, id="x"))}, ["is in both"]),
        ({"ann": account(ANN, running(1) + running(1, zone=WEST))}, ["mixes Regions"]),
        ({"ann": [caller(ANN), ris(ri(1))]}, ["no instance listing"]),
        ({"ann": account(ANN, running(1)), "catalog": [price_list(WEST)]}, ["catalog is for us-west-2"]),
    ],
)
def test_bad_input_names_its_cause(cli, folders, documents, causes):
    cli("bill", *folders(**documents)).refused(*causes)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--no-sharing", CAT], "hold no such account"),
        (["--account", "research"], "--account"),
        (["--compute-plans-elsewhere", "-1"], "0 or more"),
        (["--compute-plans-elsewhere", "nan"], "0 or more"),
        (["--organization"], "leave one of them out"),
    ],
)
def test_a_bad_flag_names_its_cause(cli, lending, flags, cause):
    cli("bill", *lending, *flags).refused(cause)


def test_an_account_with_no_listing_makes_the_bill_unknown(cli, folders):
    given = folders(ann=account(ANN, running(1), ri(2, zone=A, id="ri-ann")), bob=[caller(BOB)])
    bill = cli.json("bill", *given)
    assert (bill["on_demand_hourly_cost"], uses(bill)) == (None, [("ri-ann", None, None)])
    assert f"account {BOB} was not read" in cli("bill", *given).out

    report = cli.json("report", *given)
    assert (report["pools"][0]["lent"], report["totals"]["idle_hourly_cost"]) == (None, None)
    assert BOB in report["totals"]["why_unknown"]


def test_a_missing_price_makes_the_bill_unknown(cli, folders):
    bill = cli.json("bill", *folders(ann=account(ANN, running(1, "x9.large"))))
    assert bill["on_demand_hourly_cost"] is None
    assert "x9.large" in bill["why_unknown"][0]


def test_one_accounts_bill_is_its_own_beside_the_organizations(cli, folders):
    given = folders(
        ann=account(ANN, running(1, "c4.large"), ri(2, id="ri-ann")),
        bob=account(BOB, running(5), ri(1, "c5.xlarge", id="ri-bob")),
    )
    bill = cli.json("bill", *given, "--account", ANN)
    assert (bill["account"], bill["on_demand_hourly_cost"], uses(bill)) == (ANN, 0.1, [("ri-ann", 1, 0)])
    assert bill["organization_on_demand_hourly_cost"] == 0.388
    assert cli.json("bill", *given, "--account", BOB)["on_demand_hourly_cost"] == 0.288
    assert cli.json("bill", *given)["on_demand_hourly_cost"] == 0.388
    shown = cli("bill", *given, "--account", ANN).out
    assert f"Account {ANN}" in shown
    assert "On-Demand: $0.1000" in shown
    assert "The whole Organization pays $0.3880" in shown


@pytest.mark.parametrize("zone", [A, None])
def test_like_ris_are_shown_alike(cli, folders, zone):
    like = [ri(8, zone=zone, id="ri-1"), ri(8, zone=zone, id="ri-2", End="2026-08-01T00:00:00Z")]
    given = folders(ann=account(ANN, running(10), *like, ri(1, zone=B, id="ri-unlike")))
    assert uses(cli.json("bill", *given)) == [
        ("ri-1", 0.625, 0.15),
        ("ri-2", 0.625, 0.15),
        ("ri-unlike", 0, 0.05),
    ]
    for subject in ("ri-1", "ri-2"):
        assert "fully used" not in cli("explain", subject, *given).out


def test_like_plans_are_shown_alike_but_another_accounts_is_not(cli, folders):
    own = [plans(plan("0.7", id="a"), plan("2.1", id="b")), rates(id="a"), rates(id="b")]
    theirs = [plans(plan("0.7", id="c", owner=BOB)), rates(id="c")]
    given = folders(ann=[*account(ANN, running(1, "r5.4xlarge")), *own], bob=[*account(BOB), *theirs])
    assert {id: used for id, used, _ in uses(cli.json("bill", *given))} == {"a": 0.25, "b": 0.25, "c": 0}
    assert "shares its use evenly with b" in cli("explain", "a", *given).out


def test_report_says_how_many_slots_expire(cli, folders):
    ends = ("2026-08-01T03:00:00Z", "2026-08-01T09:00:00Z", "2027-01-01T00:00:00Z")
    reserved = [ri(slots, zone=A, End=end) for slots, end in zip((5, 3, 8), ends, strict=True)]
    given = folders(ann=account(ANN, running(10), *reserved, ri(2, zone=B)))
    assert [pool["expiring"] for pool in cli.json("report", *given)["pools"]] == [8, 2]
    shown = cli("report", *given).out
    assert ("8 on 2026-08-01" in shown, "on 2027-01-01" in shown) == (True, False)


def test_report_shows_what_is_lent(cli, lending):
    (pool,) = cli.json("report", *lending)["pools"]
    assert (pool["account"], pool["used"], pool["available"], pool["lent"]) == (ANN, 3, 2, 2)
    assert cli.json("report", *lending, "--no-sharing", ANN)["totals"]["lent"] == 0
    assert "Lent: 2." in cli("report", *lending).out


def test_report_never_merges_two_accounts_pools(cli, folders):
    given = folders(ann=account(ANN, [], ri(4, zone=A)), bob=account(BOB, running(3), ri(2, zone=A)))
    report = cli.json("report", *given)
    pools = [(each["account"], each["reserved"], each["used"], each["lent"]) for each in report["pools"]]
    assert pools == [(ANN, 4, 0, 1), (BOB, 2, 3, 0)]
    assert report["totals"] == {
        "reserved": 6,
        "used": 2,
        "available": 4,
        "lent": 1,
        "idle_hourly_cost": 0.2,
        "priced_idle_hourly_cost": 0.2,
        "why_unknown": None,
    }
    assert [each["account"] for each in cli.json("report", *given, "--account", BOB)["pools"]] == [BOB]
    cli("explain", POOL, *given).refused("choose one with --account")


def test_report_needs_no_rates_and_no_prices(cli, tmp_path):
    own = [*account(ANN, [], ri(1, zone=A)), plans(plan())]
    given = write_folders(tmp_path / "exports", ann=own, bob=account(BOB, running(1)))
    assert cli.json("report", *given)["totals"]["lent"] == 1


def test_report_says_why_a_cost_is_unknown(cli):
    report = cli.json("report", listing(ANN), ris(ri(1, zone=A, CurrencyCode="EUR"), ri(1, zone=B)), *AT)
    assert (report["totals"]["idle_hourly_cost"], report["totals"]["priced_idle_hourly_cost"]) == (None, 0.05)
    assert POOL in report["totals"]["why_unknown"]
    assert [bool(pool["why_unknown"]) for pool in report["pools"]] == [True, False]


@pytest.mark.parametrize(
    ("subject", "words"),
    [
        ("compute", "50% used"),
        ("cr-1", "holds 2 of m4.large"),
        ("ri-regional", "any size of c5"),
        ("ri-zonal", f"{BOB} account it covers 1 m5.large"),
        ("i-planned", "compute compute-plan"),
        ("i-borrower", f"from account {ANN}"),
        ("old", "Not counted"),
        (POOL, "take the discount of 1 of its idle slots"),
    ],
)
def test_explain_takes_any_commitment_and_says_what_covers_an_instance(cli, folders, subject, words):
    reserved = [ri(1, zone=A, id="ri-zonal"), ri(1, "c5.xlarge", id="ri-regional")]
    own = account(ANN, [instance("r5.4xlarge", InstanceId="i-planned")], *reserved)
    given = folders(
        ann=[*own, plans(plan(), plan(id="old", state="retired")), rates(), odcrs(odcr(2, 1))],
        bob=account(BOB, [instance(InstanceId="i-borrower")]),
    )
    assert words in " ".join(cli("explain", subject, *given).out.split())
    cli("explain", "nothing", *given).refused("nothing", "zonal-ri bill")


@pytest.mark.parametrize("command", ["report", "bill"])
def test_tables_fit_80_columns_and_keep_ids_whole(cli, folders, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("zonal_ri.cli.tables.is_a_terminal", lambda: True)
    ri_id = "0f5f6a1e-3c1d-4a8e-9b2f-7d6c5e4b3a21"
    big = ri(1000, "p5en.48xlarge", A, id=ri_id, ProductDescription="Red Hat Enterprise Linux")
    own = account(ANN, [], big, ri(1, zone=A), ri(1, id=ri_id.upper()))
    shown = cli(command, *folders(ann=own, bob=account(BOB, running(1)))).out
    assert max(map(len, shown.splitlines())) <= 80
    assert ri_id in shown or f"{A}/p5en.48xlarge/red-hat-enterprise-linux/default" in shown
