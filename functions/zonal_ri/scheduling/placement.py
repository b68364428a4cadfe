"""A launch for each NodeClaim of a batch: free RI slots first, then what Karpenter would launch."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from zonal_ri.accounting.claims import DEFAULT_TTL, check_ttl
from zonal_ri.accounting.commitments import NOT_GIVEN, Commitments
from zonal_ri.accounting.offerings import Offering
from zonal_ri.catalog.catalog import Catalog
from zonal_ri.errors import InputError, ZonalRiError
from zonal_ri.kube.manifests import Manifests
from zonal_ri.launches.fences import NO_FENCES, Fences
from zonal_ri.ledger.client import Ledger
from zonal_ri.ledger.supply import read_supply
from zonal_ri.scheduling.batch import Batch
from zonal_ri.scheduling.plan import Plan


def place(
    manifests: Manifests,
    catalog: Catalog,
    pools: Ledger | Iterable[Offering] = (),
    *,
    claim: bool = False,
    ttl: timedelta = DEFAULT_TTL,
    allow_accelerated: bool = False,
    only_pools: str | Sequence[str] | None = None,
    min_fill: float = 0.0,
    commitments: Commitments | None = None,
) -> Plan:
    """The cheapest plan for the NodeClaims that have not launched. A ledger's failure is only a warning.

    With `claim`, each placement in a pool carries a claim: launch with its tags, or release it.
    `only_pools` and `min_fill` are the command's --pools and --min-fill.
    Without `commitments`, from `read_commitments`, all but the pools' slots is at list price.
    """
    fences = Fences(only_pools, min_fill)
    with placing(
        manifests,
        catalog,
        pools,
        claim=claim,
        ttl=ttl,
        allow_accelerated=allow_accelerated,
        commitments=commitments or NOT_GIVEN,
        fences=fences,
    ) as plan:
        return plan


@contextmanager
def placing(
    manifests: Manifests,
    catalog: Catalog,
    pools: Ledger | Iterable[Offering],
    *,
    claim: bool,
    ttl: timedelta,
    allow_accelerated: bool,
    commitments: Commitments = NOT_GIVEN,
    fences: Fences = NO_FENCES,
) -> Iterator[Plan]:
    """`place`, as a block. If it fails or is interrupted, the claims that it took are released."""
    check_ttl(ttl)
    if claim and not isinstance(pools, Ledger):
        raise InputError("claims need a ledger, and these pools do not come from one")
    supply = read_supply(pools, commitments)
    batch = Batch(manifests, catalog, supply, allow_accelerated=allow_accelerated, fences=fences)
    decision = batch.decide()
    if not (claim and isinstance(pools, Ledger)):
        yield batch.plan(decision)
        return
    try:
        batch.take_claims(decision, pools, ttl)
        yield batch.plan(decision)
    except BaseException as error:
        try:
            decision.slots.release_claims(pools)
        except ZonalRiError as failure:
            error.add_note(f"some claims were not released, and will expire: {failure}")
        raise
