"""What to tell a user about a price or a rate that is missing."""

from collections.abc import Sequence

from zonal_ri.accounting.organization import Product
from zonal_ri.accounting.platforms import billing_code

_MOST_NAMED = 3


def why_unpriced(products: Sequence[Product]) -> str:
    first = products[0]
    filters = f"regionCode {first.location}"
    if code := billing_code(first.platform):
        filters += f" and operation {code}"
    return (
        f"no On-Demand price is known for {_some_of(products)}: "
        f"add the output of aws pricing get-products for {filters}"
    )


def why_unrated(plan_id: str, products: Sequence[Product]) -> str:
    return (
        f"plan {plan_id} has no rate for {_some_of(products)}: check that every page of "
        f"aws savingsplans describe-savings-plan-rates for {products[0].location} was read"
    )


def _some_of(products: Sequence[Product]) -> str:
    listed = ", ".join(map(str, products[:_MOST_NAMED]))
    more = len(products) - _MOST_NAMED
    return f"{listed} and {more:,} more" if more > 0 else listed
