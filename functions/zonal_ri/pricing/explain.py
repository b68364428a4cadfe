"""What a commitment pays for, and what pays for an instance."""

from collections import defaultdict

from zonal_ri.accounting.explain import Detail, Explanation
from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.organization import UNNAMED, CapacityReservation, Product
from zonal_ri.accounting.pools import is_local
from zonal_ri.pricing.discounts import Cover, Discount, Item
from zonal_ri.pricing.plans import ComputePlan
from zonal_ri.pricing.regional import RegionalRi
from zonal_ri.pricing.remedies import why_unrated
from zonal_ri.pricing.statement import Statement, Use
from zonal_ri.pricing.usage import item_of
from zonal_ri.pricing.zonal import ZonalRi


def explain(statement: Statement, subject: str) -> Explanation | None:
    """None if no commitment or instance has that id."""
    organization = statement.organization
    for discount in statement.order.discounts:
        if discount.id == subject:
            return _explain_discount(statement, discount)
    for reservation in organization.capacity_reservations:
        if reservation.id == subject:
            return _explain_reservation(statement, reservation)
    for omission in organization.not_in_force:
        if omission.name == subject:
            return Explanation(subject, "commitment", f"Not counted: {omission.reason}.")
    for account in organization.accounts:
        for instance in account.instances:
            if instance.id == subject:
                return _explain_instance(statement, account.id, instance)
    return None


def _explain_discount(statement: Statement, discount: Discount) -> Explanation:
    summary = f"It covers {_what_it_matches(discount)}. {_how_used(statement.use_of(discount))}"
    if discount.account in statement.organization.not_sharing:
        summary += " Its account does not share it."
    if isinstance(discount, ComputePlan) and statement.organization.compute_plans_elsewhere is None:
        summary += " Fargate, Lambda and Regions that were not read may use the rest."
    like = statement.like(discount)
    if others := [each.id for each in like if each is not discount]:
        summary += f" It shares its use evenly with {', '.join(others)}, which match the same instances."
    if line := statement.missing_rates.get(discount.id):
        summary += f" But {line}."
    amounts: dict[tuple[str, Item], float] = defaultdict(float)
    for cover in statement.coverage.covers:
        if cover.discount in like:
            amounts[cover.account, cover.item] += cover.amount
    covers = "together they cover" if others else "it covers"
    details = [
        Detail(account or "this account", "account", f"{covers} {_amount(item, amount)}")
        for (account, item), amount in amounts.items()
    ]
    return Explanation(discount.id, discount.kind, summary, tuple(details))


def _what_it_matches(discount: Discount) -> str:
    if isinstance(discount, ZonalRi):
        return f"{discount.item.product}, in the zone named {discount.item.zone}"
    if isinstance(discount, RegionalRi) and discount.sizes is None:
        return f"only {discount.product}, in any Availability Zone"
    if discount.scope is None:
        return "any instance in any Region"
    region, family = discount.scope
    platform = "with Linux/UNIX on shared hardware" if isinstance(discount, RegionalRi) else "on any platform"
    return f"any size of {family} in {region}, {platform}"


def _how_used(use: Use) -> str:
    if use.used is None:
        return f"Its use is unknown: {use.why_unknown}."
    if use.used == 1:
        return "It is fully used."
    if use.idle_hourly_cost is None:
        return f"It is {use.used:.0%} used, and what the rest costs is unknown: {use.why_unknown}."
    return f"It is {use.used:.0%} used, and the rest costs ${use.idle_hourly_cost:.4f} an hour."


def _explain_reservation(statement: Statement, reservation: CapacityReservation) -> Explanation:
    use = statement.use_of_reservation(reservation)
    slot = Item(Product.of(reservation.key), empty=True)
    summary = f"It holds {reservation.total} of {slot.product}, in {reservation.key.zone}. {_how_used(use)}"
    details = _covering(statement, reservation.account, [slot]) if reservation.empty else ()
    return Explanation(reservation.id, use.kind, summary, details)


def _explain_instance(statement: Statement, account: str, instance: Instance) -> Explanation:
    if (key := instance.charged_as) is None:
        return Explanation(instance.id, "instance", f"No commitment covers it: {instance.why_no_slot()}.")
    in_zone = item_of(key)
    in_any_zone = Item(in_zone.product)
    alike_in_zone = statement.demand[in_zone][account]
    zonal = _covers_of(statement, account, [in_zone])
    if sum(cover.amount for cover in zonal) >= alike_in_zone:
        summary = "Zonal RIs cover it."
        return Explanation(instance.id, "instance", summary, _covering(statement, account, [in_zone]))

    details = _covering(statement, account, [in_zone, in_any_zone])
    uncovered = statement.coverage.uncovered.get(in_any_zone, {}).get(account, 0)
    if not details:
        summary = "No commitment covers it, so it is charged On-Demand."
    elif not uncovered:
        summary = "Commitments cover all of it."
    else:
        owner = "" if account == UNNAMED else f" in account {account}"
        summary = (
            f"A discount belongs to no one instance. Of those like it{owner}, "
            f"{_number(uncovered)} are left to pay On-Demand."
        )
    if uncovered and is_local(key.zone):
        summary += " No regional RI covers a Local Zone or a Wavelength Zone."
    if uncovered and (plans := statement.plans_with_no_rate_for(in_zone.product, account)):
        summary += f" But {why_unrated(plans[0].id, [in_zone.product])}."
    if unread := statement.organization.unread_for(account):
        summary += f" That may be wrong, since {unread[0].name} was not read."
    return Explanation(instance.id, "instance", summary, details)


def _covers_of(statement: Statement, account: str, items: list[Item]) -> list[Cover]:
    return [cover for cover in statement.coverage.covers if cover.account == account and cover.item in items]


def _covering(statement: Statement, account: str, items: list[Item]) -> tuple[Detail, ...]:
    details = []
    for cover in _covers_of(statement, account, items):
        lender = "" if cover.discount.account == account else f", from account {cover.discount.account}"
        amount = _amount(cover.item, cover.amount)
        details.append(Detail(cover.discount.id, cover.discount.kind, f"it covers {amount}{lender}"))
    return tuple(details)


def _amount(item: Item, amount: float) -> str:
    what = "empty Capacity Reservation slots for " if item.empty else ""
    return f"{_number(amount)} {what}{item.product.instance_type} in {item.zone or item.product.location}"


def _number(amount: float) -> str:
    return f"{round(amount, 3):,g}"
