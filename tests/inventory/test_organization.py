"""What is in force, of the commitments in each account's documents."""

import pytest

from tests.exported import (
    ANN,
    BOB,
    CAT,
    NOW,
    A,
    B,
    listing,
    odcr,
    odcrs,
    plan,
    plans,
    rate,
    rates,
    ri,
    ris,
    running,
    zones,
)
from zonal_ri.accounting.organization import Product
from zonal_ri.errors import InputError
from zonal_ri.inventory.organization import AccountDocuments, assemble

R5 = Product("us-east-1", "r5.4xlarge", "Linux/UNIX", "default")


def documents(account, *pages, region="us-east-1"):
    by_name = {}
    for page in pages:
        for name, value in page.items():
            if isinstance(value, list):
                by_name.setdefault(name, []).append(("export.json", page))
    return AccountDocuments(account, region, by_name)


def read(*pages, live=False):
    return assemble([documents(ANN, *pages)], NOW, live=live)


def reasons(omissions):
    return {omission.name: omission.reason for omission in omissions}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"state": "queued"}, "it is queued"),
        ({"start": "2026-07-01T12:30:01Z"}, "does not start until"),
        ({"end": "2026-07-01T12:30:00Z"}, "it ended at"),
        ({"savingsPlanType": "SageMaker"}, "SageMaker plan"),
        ({"savingsPlanType": "Database", "currency": "CNY"}, "Database plan"),
        ({"savingsPlanType": "EC2Instance", "region": "eu-west-1"}, "only eu-west-1"),
    ],
)
def test_a_plan_that_is_not_in_force_needs_no_rates(fields, reason):
    organization = read(plans(plan(**fields)))

    assert not organization.plans
    assert reason in reasons(organization.not_in_force)["compute"]


def test_rates_join_on_the_billing_code_and_the_usage_type():
    page = rates(
        rate(0.7),
        rate("0.9", region="eu-west-1", usageType="EU-BoxUsage:r5.4xlarge"),
        rate("1.5", usageType="DedicatedUsage:r5.4xlarge", operation="RunInstances:0002"),
        rate("0.1", operation="RunInstances:0800"),
        rate("0.2", operation="RunInstances:00g0"),
        rate("0.3", usageType="UnusedBox:r5.4xlarge"),
        rate("0.4", usageType="HostBoxUsage:r5.4xlarge"),
        rate("0.5", productType="Fargate"),
    )

    (found,) = read(plans(plan(1.4, start=NOW.isoformat())), page).plans

    assert (found.account, found.commitment) == (ANN, 1.4)
    assert found.rates == {
        R5: 0.7,
        R5._replace(location="eu-west-1"): 0.9,
        R5._replace(platform="Windows", tenancy="dedicated"): 1.5,
    }


def test_a_plan_is_its_arns_account_and_counts_once():
    exported = plans(plan(owner=BOB)), rates()

    organization = assemble([documents(ANN, *exported), documents(BOB, *exported)], NOW)

    assert [each.account for each in organization.plans] == [BOB]


@pytest.mark.parametrize(
    ("pages", "cause"),
    [
        ([rates()], "rates of plan compute, which is not listed"),
        ([plans(plan())], "no EC2 rates for us-east-1"),
        ([plans(plan()), rates(rate(region="eu-west-1"))], "no EC2 rates for us-east-1"),
        ([plans(plan()), rates(nextToken="more")], "cut short"),
        ([plans(plan(currency="CNY")), rates()], "its currency is CNY"),
        ([plans(plan()), rates(rate(currency="CNY"))], "its currency is CNY"),
        ([plans(plan()), rates(rate("0,70"))], "'0,70' is not an amount"),
        ([plans(plan()), rates(rate("NaN"))], "'NaN' is not an amount"),
        ([plans(plan()), rates(rate(properties=[]))], "it has no region"),
        ([plans(plan()), rates(rate(operation=None))], "not a rate"),
        ([plans(plan()), rates(rate("0.7"), rate("0.8"))], "two rates for"),
        ([plans(plan("-1")), rates()], "commitment"),
        ([plans(plan(end=None)), rates()], "no start or no end"),
        ([plans(plan(), plan("2")), rates()], "disagree about plan compute"),
        ([plans(plan(owner=BOB)), rates()], f"{BOB}, has no instance listing"),
        ([odcrs(odcr(1, 2))], "more than TotalInstanceCount"),
        ([odcrs(odcr(2, 1)), odcrs(odcr(2, 2))], "two exports disagree"),
    ],
)
def test_a_fault_is_an_error_in_a_file_and_makes_a_live_bill_unknown(pages, cause):
    with pytest.raises(InputError, match=cause):
        read(*pages)
    assert any(cause in omission.reason for omission in read(*pages, live=True).unread)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"State": "cancelled"}, "it is cancelled"),
        ({"ReservationType": "capacity-block"}, "Capacity Block"),
        ({"EndDate": "2026-06-01T00:00:00Z"}, "it ended at"),
        ({"OwnerId": CAT}, f"account {CAT} pays"),
    ],
)
def test_a_capacity_reservation_that_is_not_in_force(fields, reason):
    organization = read(odcrs(odcr(2, 1, **fields)))

    assert not organization.capacity_reservations
    assert reason in reasons(organization.not_in_force)["cr-1"]


def test_a_shared_capacity_reservation_counts_once_in_its_payers_zone():
    record = odcr(3, 2, id="cr-1 ", State="cancelling", InstancePlatform="RHEL with HA")
    owners_view = odcrs(record | {"UnusedReservationBillingOwnerId": BOB})
    accounts = [documents(BOB, odcrs(record), zones(b="use1-az2")), documents(ANN, owners_view)]

    (found,) = assemble(accounts, NOW).capacity_reservations

    assert (found.id, found.account, found.total, found.empty) == ("cr-1", BOB, 3, 2)
    assert found.key == (B, "m4.large", "Red Hat Enterprise Linux with HA", "default")


def test_one_accounts_zone_names_do_not_resolve_anothers_zone_ids():
    by_id = ri(1, id="ri", Scope="Availability Zone", AvailabilityZoneId="use1-az2")

    alone = assemble([documents(ANN, ris(by_id), zones(b="use1-az2"))], NOW)
    apart = assemble([documents(ANN, ris(by_id)), documents(BOB, zones(b="use1-az2"))], NOW)

    assert alone.accounts[0].ris[0].zone == B
    assert "has no name here" in reasons(apart.unread)["ri"]


def modification(status, *targets):
    change = {
        "ReservedInstancesModificationId": "rimod-1",
        "Status": status,
        "ReservedInstancesIds": [{"ReservedInstancesId": "source"}],
        "ModificationResults": [{"ReservedInstancesId": target} for target in targets],
        "UpdateDate": NOW.isoformat(),
    }
    return [change]


SOURCE = ri(2, id="source")
RETIRED = SOURCE | {"State": "retired", "End": NOW.isoformat()}
TARGET = ri(1, "m5.xlarge", id="target", Start="2026-07-01T12:00:00Z")


@pytest.mark.parametrize(
    ("records", "changes", "counted"),
    [
        ([SOURCE], modification("processing"), "source"),
        ([SOURCE, TARGET], modification("processing"), "source"),
        ([SOURCE, TARGET], modification("processing", "target"), "source"),
        ([SOURCE], modification("fulfilled", "target"), "source"),
        ([SOURCE, TARGET], modification("fulfilled", "target", "unlisted"), "source"),
        ([SOURCE], modification("failed"), "source"),
        ([SOURCE, TARGET], modification("fulfilled", "target"), "target"),
        ([SOURCE, TARGET], [], "target"),
        ([RETIRED, TARGET], modification("processing"), "target"),
    ],
)
def test_either_a_source_or_its_target_gives_the_discount(records, changes, counted):
    organization = read(ris(*records), {"ReservedInstancesModifications": changes})

    assert [each.id for each in organization.accounts[0].ris] == [counted]
    assert len(organization.not_in_force) == len(records) - 1
    assert not organization.unread


def test_a_source_that_has_gone_before_its_target_shows_is_unread():
    organization = read(ris(RETIRED), {"ReservedInstancesModifications": modification("fulfilled", "target")})

    assert "not listed yet" in reasons(organization.unread)["source"]


def test_an_account_that_nothing_names_owns_what_it_lists():
    pages = listing(None, running(1, zone=A)), plans(plan()), rates(), odcrs(odcr(1, 1))

    organization = assemble([documents(None, *pages, region=None)], NOW)

    assert [(each.id, each.region) for each in organization.accounts] == [("", "us-east-1")]
    assert organization.plans[0].account == organization.capacity_reservations[0].account == ""
