"""The catalog's listings that apply to one account and Region."""

from collections.abc import Collection, Sequence

from zonal_ri.errors import InputError
from zonal_ri.inputs.documents.exports import Exports
from zonal_ri.inputs.documents.regions import regions_in, regions_of
from zonal_ri.inventory.listings import Documents, Listings
from zonal_ri.inventory.validation import Document

KINDS = ("AvailabilityZones", "InstanceTypes", "InstanceTypeOfferings", "SpotPriceHistory", "PriceList")
_BY_ZONE_NAME = ("InstanceTypeOfferings", "SpotPriceHistory")


def require_region(listings: Listings, regions: Collection[str], whose: str) -> None:
    """Refuses a kind of listing that is about none of these Regions, since its prices would mislead."""
    for kind in KINDS:
        named = regions_in(listings, [kind]) if regions else set()
        if named and named.isdisjoint(regions):
            raise InputError(
                f"{listings.first_file(kind)}: this catalog is for {min(named)}, but {whose} in "
                f"{' and '.join(sorted(regions))}: export it again with --region {min(regions)}"
            )


def for_account(own: Documents, loose: Documents, others: Sequence[Documents], region: str | None) -> Exports:
    """Each listing from the account's own folder and from folders of no account, or else from a sibling's."""
    found = Exports()
    for kind in KINDS:
        if kind == "AvailabilityZones":
            choices = [[own], [loose]]  # each account has its own names for the zones
        else:
            choices = [[own, loose], *([other] for other in others)]
        for choice in choices:
            listed = [each for documents in choice for each in documents.get(kind, ())]
            wanted = [each for each in listed if _is_about(region, kind, each[1])]
            if wanted:
                found.documents[kind] = wanted
                if kind in _BY_ZONE_NAME and not any(part is own for part in choice):
                    found.warnings.append(f"{wanted[0][0]} is another account's, whose zone names may differ")
                break
    return found


def _is_about(region: str | None, kind: str, document: Document) -> bool:
    """A document that names no Region is about any."""
    named = regions_of(kind, document) if region else set()
    return not named or region in named
