"""Each account's pools, with the slots that it lends, and their totals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from zonal_ri.accounting.offerings import Offering

_NO_RI_PRICE = "EC2's record of an idle RI does not say what was paid for it in USD"


@dataclass(frozen=True, kw_only=True)
class Holding:
    pool: Offering
    account: str | None
    # The idle slots whose discount another account's instances take. None if an account was not read.
    lent: int | None = 0

    @property
    def idle_hourly_cost(self) -> float | None:
        """A full pool idles nothing, whatever it cost."""
        return self.pool.idle_hourly_cost if self.pool.available else 0

    @property
    def why_unknown(self) -> str | None:
        return _NO_RI_PRICE if self.idle_hourly_cost is None else None


@dataclass(frozen=True, kw_only=True)
class Totals:
    reserved: int
    used: int  # instances beyond a pool's slots are left out
    available: int
    lent: int | None
    idle_hourly_cost: float | None
    priced_idle_hourly_cost: float  # of the pools whose cost is known
    why_unknown: str | None

    @classmethod
    def of(cls, holdings: Sequence[Holding]) -> Self:
        pools = [holding.pool for holding in holdings]
        lent = [holding.lent for holding in holdings if holding.lent is not None]
        priced = round(sum(holding.idle_hourly_cost or 0 for holding in holdings), 6)
        unpriced = [holding.pool.pool_id for holding in holdings if holding.why_unknown]
        return cls(
            reserved=sum(pool.reserved for pool in pools),
            used=sum(min(pool.used, pool.reserved) for pool in pools),
            available=sum(pool.available for pool in pools),
            lent=sum(lent) if len(lent) == len(holdings) else None,
            idle_hourly_cost=None if unpriced else priced,
            priced_idle_hourly_cost=priced,
            why_unknown=f"in {unpriced[0]}, {_NO_RI_PRICE}" if unpriced else None,
        )
