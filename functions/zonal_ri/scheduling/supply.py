"""The pools and marks that a plan starts from."""

from collections.abc import Iterable
from dataclasses import dataclass

from zonal_ri.accounting.offerings import UNREAD, Offering, Snapshot
from zonal_ri.errors import ZonalRiError
from zonal_ri.ledger.client import Ledger


@dataclass(frozen=True)
class Supply:
    snapshot: Snapshot
    unavailable: frozenset[tuple[str, str, str]] = frozenset()
    warnings: tuple[str, ...] = ()
    reached: bool = True


def read_supply(source: Ledger | Iterable[Offering]) -> Supply:
    """A ledger that fails offers nothing, and stops nothing."""
    snapshot, unavailable, warnings = (
        UNREAD,
        frozenset[tuple[str, str, str]](),
        [],
    )
    unread = snapshot
    if not isinstance(source, Ledger):
        snapshot = Snapshot(offerings=tuple(source))
    else:
        try:
            snapshot = source.snapshot()
            unavailable = source.unavailable()
        except ZonalRiError as error:
            lost = "out-of-capacity marks are ignored" if snapshot.offerings else "no RI is used"
            warnings.append(f"the ledger was not read, so {lost}: {error}")
    if stale := sum(pool.stale for pool in snapshot.offerings):
        warnings.append(f"{stale} of {len(snapshot.offerings)} pools are stale, so their RIs are not used")
    elif not snapshot.complete and not warnings:
        warnings.append("the ledger is stale: no sweep has finished lately, so pools may be missing")
    return Supply(snapshot, unavailable, tuple(warnings), reached=snapshot is not unread)
