"""Reads a stretch of the ledger's history, for `history`, `audit` and `renewals`."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple, Self

from zonal_ri import aws
from zonal_ri.accounting.history import DAY, KEPT_DAYS, Totals, counted_until, midnight_before
from zonal_ri.accounting.offerings import Snapshot
from zonal_ri.accounting.times import to_millis
from zonal_ri.cli.ledger import open_ledger
from zonal_ri.ledger import clock
from zonal_ri.ledger.history import Detail, Recorded, read_days
from zonal_ri.ledger.table import Table


class Stretch(NamedTuple):
    recorded: Recorded
    start: int
    end: int
    totals: Mapping[tuple[date, str], Totals]
    warnings: list[str]


@dataclass(frozen=True)
class LedgerHistory:
    snapshot: Snapshot
    now: int  # by DynamoDB's clock
    _table: Table

    @classmethod
    def open(cls, table: str | None, region: str | None) -> Self:
        """Raises if no sweep has run."""
        snapshot = open_ledger(table, region).snapshot()
        client = aws.client("dynamodb", aws.PATIENT, region=region)
        now = to_millis(clock.system_time() + snapshot.clock_correction)
        return cls(snapshot, now, Table(str(table), client))

    @property
    def oldest(self) -> int:
        """DynamoDB may be deleting older days, in any order."""
        return midnight_before(self.now) - KEPT_DAYS * DAY

    def between(self, since: int, until: int, detail: Detail) -> Stretch:
        """The whole UTC days that those times touch."""
        start = max(midnight_before(since), self.oldest)
        before = midnight_before(until - 1) + DAY
        recorded = read_days(self._table, start, self.now, before, detail=detail)
        latest = recorded.days[-1] if recorded.days else None
        end = max(start, min(before, counted_until(latest, self.now)))
        warnings = [f"{damage.id}: {damage.reason}" for damage in recorded.damage]
        if latest and not self.snapshot.complete and end == self.now:
            warnings.append("no sweep has counted every pool lately, so some recent time is unknown")
        return Stretch(recorded, start, end, recorded.totals, warnings)
