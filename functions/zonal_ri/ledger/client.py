"""The scheduler's view of the ledger."""

from datetime import UTC, datetime
from typing import Any

from zonal_ri import aws
from zonal_ri.accounting.offerings import Offering, Snapshot
from zonal_ri.accounting.times import Clock, to_millis
from zonal_ri.errors import NeverSweptError
from zonal_ri.ledger import items
from zonal_ri.ledger.table import Table


class Ledger:
    """One account and Region's free slots. Safe to share between threads.

    The default client gives up within seconds. Pass a boto3 DynamoDB `client` for other timeouts,
    credentials or another Region.
    """

    def __init__(self, table: str, *, client: Any = None, clock: Clock | None = None) -> None:
        self._table = Table(table, client or aws.client("dynamodb", aws.IMPATIENT))
        self._clock = clock or (lambda: datetime.now(UTC))

    def offerings(self) -> list[Offering]:
        """Every pool, the full and the stale included."""
        return list(self.snapshot().offerings)

    def snapshot(self) -> Snapshot:
        """The offerings, with what it takes to tell "no RI" from "no news"."""
        header, pools = items.read_public(self._table)
        now = self._clock()
        live = [item.offering(now) for item in pools.values() if not item.pool.retired]
        if not header.swept_at and not live:
            raise NeverSweptError(
                f"table {self._table.name} has never been swept: wait a minute, or check the sweep's logs"
            )
        return Snapshot(
            offerings=tuple(live),
            retired=tuple(item.offering(now) for item in pools.values() if item.pool.retired),
            complete=to_millis(now) < header.valid_until,
        )
