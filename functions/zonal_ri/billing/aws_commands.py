"""The AWS CLI commands that would follow our advice. Their words come from a bill, so each is quoted."""

from collections import Counter
from shlex import join

from zonal_ri.accounting.pools import PoolKey, region_of
from zonal_ri.billing.offers import Holding, Offer

_SECONDS_A_YEAR = 365 * 86_400


def to_buy(key: PoolKey, count: int, offer: Offer) -> str:
    """A purchase cannot be cancelled, and a repeated one buys twice.

    So it is a dry run until it is edited.
    """
    is_at_hand = offer.id and offer.key == key
    purchase = _ec2(
        key,
        "purchase-reserved-instances-offering",
        *("--reserved-instances-offering-id", str(offer.id) if is_at_hand else "OFFERING_ID"),
        *("--instance-count", str(count), "--dry-run"),
    )
    if is_at_hand:
        return purchase
    seconds = str(offer.years * _SECONDS_A_YEAR)
    search = _ec2(
        key,
        "describe-reserved-instances-offerings",
        *("--availability-zone", key.zone, "--instance-type", key.instance_type),
        *("--product-description", key.platform, "--instance-tenancy", key.tenancy),
        *("--offering-class", offer.offering_class or "standard"),
        *("--offering-type", offer.payment or "No Upfront"),
        *("--min-duration", seconds, "--max-duration", seconds, "--no-include-marketplace"),
    )
    return f"{search} && {purchase}"


def to_move(holding: Holding, moves: Counter[str]) -> str:
    """`moves` is by zone. The targets must add up to the whole RI, so what stays is one of them."""
    key = holding.key
    targets = moves + Counter({key.zone: holding.count - moves.total()})
    return _ec2(
        key,
        "modify-reserved-instances",
        *("--reserved-instances-ids", holding.id or "RI_ID", "--target-configurations"),
        *(
            f"AvailabilityZone={zone},InstanceCount={count},InstanceType={key.instance_type},"
            "Scope=Availability Zone"
            for zone, count in targets.items()
        ),
    )


def _ec2(key: PoolKey, *words: str) -> str:
    return join(["aws", "ec2", *words, "--region", region_of(key.zone)])
