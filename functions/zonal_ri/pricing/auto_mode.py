"""EKS Auto Mode's fee for each instance that it manages, which is due whatever pays for the instance."""

from zonal_ri.accounting.organization import Organization, Product
from zonal_ri.accounting.platforms import LINUX
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.catalog.prices import AUTO_MODE_FEE

USUAL_SHARE = 0.12  # of the type's On-Demand price
ESTIMATED_FEES = (
    f"Auto Mode's fee is taken to be {USUAL_SHARE:.0%} of the On-Demand price: for AWS's own figures, "
    "add the output of aws pricing get-products --service-code AmazonEKS"
)


def fee_for(catalog: Catalog, instance_type: str) -> float | None:
    """USD an hour. None if neither it nor the type's price is known."""
    listed = catalog.on_demand.get((instance_type, AUTO_MODE_FEE, "default"))
    return _listed_or_usual(listed, catalog.on_demand.get((instance_type, LINUX, "default")))


def fees_of(organization: Organization, account: str | None) -> float | None:
    """USD an hour, for one account's instances or for all. None if any is unknown."""
    total = 0.0
    for owner in organization.accounts:
        for instance in owner.instances if account in (None, owner.id) else ():
            if not (instance.auto_mode and instance.billed):
                continue
            linux = Product(owner.region, instance.instance_type, LINUX, "default")
            listed = organization.prices.get(linux._replace(platform=AUTO_MODE_FEE))
            fee = _listed_or_usual(listed, organization.prices.get(linux))
            if fee is None:
                return None
            total += fee
    return round(total, 8)


def _listed_or_usual(listed: float | None, linux_price: float | None) -> float | None:
    if listed is None and linux_price is not None:
        return round(linux_price * USUAL_SHARE, 6)
    return listed


def fees_are_listed(catalog: Catalog) -> bool:
    return any(platform == AUTO_MODE_FEE for _, platform, _ in catalog.on_demand)
