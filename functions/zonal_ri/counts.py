"""The pools of one account or of many. Each account is counted alone, and none is merged with another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from zonal_ri.accounting.census import Census
from zonal_ri.accounting.explain import Omission
from zonal_ri.accounting.holdings import Holding, Totals
from zonal_ri.accounting.offerings import Offering
from zonal_ri.accounting.pools import PoolKey
from zonal_ri.pricing.statement import Statement
from zonal_ri.sources import Sources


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


def count_accounts(sources: Sources) -> Counts:
    organizations = sources.organizations
    if not organizations.reads_accounts:
        census = sources.census()
        return Counts(censuses=[(sources.own_account(), census)])
    reading = organizations.read()
    censuses = [
        (account.id, sources.census_of(account, reading.now, live=reading.live))
        for account in reading.accounts
        if organizations.options.account in (None, account.id)
    ]
    statement = Statement.of(organizations.with_ris_alone(reading))
    return Counts(censuses=censuses, statement=statement.of_account(organizations.options.account))
