"""The pools of one account or of many. Each account is counted alone, and none is merged with another."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from zonal_ri.accounting.census import Census
from zonal_ri.accounting.explain import Omission
from zonal_ri.accounting.holdings import Holding, Totals
from zonal_ri.accounting.instances import Instance
from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.pools import PoolKey, region_of
from zonal_ri.accounting.reserved import judge, pools_of
from zonal_ri.errors import InputError
from zonal_ri.inputs.options import CommitmentOptions
from zonal_ri.inventory.ec2 import Ec2
from zonal_ri.inventory.listings import Listings
from zonal_ri.inventory.organization import Reading
from zonal_ri.pricing.statement import Statement
from zonal_ri.settings import read_settings

# Chooses which instances to read from live EC2, given the pools.
Listing = Callable[[Ec2, Collection[PoolKey]], dict[str, Instance]]
Warn = Callable[[list[str]], None]

_MOST_INSTANCE_WARNINGS = 10


@dataclass(frozen=True, kw_only=True)
class Counts:
    censuses: Sequence[tuple[str | None, Census]]  # each with its account, once for each Region
    statement: Statement | None = None  # of the Zonal RIs alone. None if only one account was read

    @property
    def unread(self) -> Sequence[Omission]:
        return self.statement.unread if self.statement else ()

    @cached_property
    def holdings(self) -> list[Holding]:
        return [
            Holding(pool=pool, account=account, lent=self._lent(account, key, pool))
            for account, census in self.censuses
            for key, pool in zip(census.pools, census.snapshot().offerings, strict=True)
        ]

    @cached_property
    def totals(self) -> Totals:
        totals = Totals.of(self.holdings)
        if not self.unread:
            return totals
        return replace(totals, idle_hourly_cost=None, why_unknown=f"{self.unread[0].name} was not read")

    def _lent(self, account: str | None, key: PoolKey, pool: Offering) -> int | None:
        if self.statement is None or account is None:
            return 0
        lent = min(pool.available, self.statement.lent(account, key))
        may_be_more = lent < pool.available and self.statement.organization.unread_for(account)
        return None if may_be_more else lent


def pool_types(ec2: Ec2, keys: Collection[PoolKey]) -> dict[str, Instance]:
    """Every instance of a type for which there is a pool."""
    return ec2.listing({key.instance_type for key in keys})


def count_accounts(reading: Reading, options: CommitmentOptions, warn: Warn) -> Counts:
    censuses = [
        (account.id, take_census(account, reading.now, warn, live=reading.live))
        for account in reading.accounts
        if options.account in (None, account.id)
    ]
    statement = Statement.of(options.organization_in(reading.with_ris_alone()))
    return Counts(censuses=censuses, statement=statement.of_account(options.account))


def take_census(
    source: Ec2 | Listings, now: datetime, warn: Warn, listing: Listing = pool_types, *, live: bool = False
) -> Census:
    """Of one account. `live` says that the listings are AWS's own answers, which lack nothing."""
    settings = read_settings(os.environ)
    ris = source.reserved_instances()
    modifications = source.modifications()
    zone_ids = source.zone_ids()
    verdicts = judge(ris, modifications, zone_ids, now=now, until=now, lag=settings.lag)
    keys = {verdict.key for verdict in verdicts if verdict.key}
    if isinstance(source, Ec2):
        instances = list(listing(source, keys).values())
    elif keys and not (live or source.has("Reservations")):
        raise InputError(
            f"{source.first_file('ReservedInstances')}: RIs but no instance listing, so every slot "
            "would look free: add the output of aws ec2 describe-instances --include-managed-resources"
        )
    else:
        instances = source.instances()
    pools = pools_of(verdicts, zone_ids)
    census = Census(verdicts=verdicts, pools=pools, instances=instances, now=now, max_age=settings.max_age)
    warn(_census_warnings(census))
    return census


def _census_warnings(census: Census) -> list[str]:
    """Signs that the count may show slots as free that are not."""
    warnings = [
        f"{instance.id} is in no pool: {instance.why_no_slot()}"
        for instance in census.unknown_platforms()[:_MOST_INSTANCE_WARNINGS]
    ]
    if census.instances:
        instance_regions = {region_of(instance.zone) for instance in census.instances}
        pool_regions = {region_of(key.zone) for key in census.pools}
        for region in sorted(pool_regions - instance_regions):
            warnings.append(f"no listed instance is in {region}: is the listing from another Region?")
    return warnings
