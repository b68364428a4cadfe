"""The pools, marks and other commitments that a plan starts from."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from zonal_ri.accounting.commitments import NOT_GIVEN, Commitments
from zonal_ri.accounting.offerings import UNREAD, Offering, Snapshot
from zonal_ri.errors import ZonalRiError
from zonal_ri.ledger.client import Ledger


@dataclass(frozen=True)
class Supply:
    snapshot: Snapshot
    unavailable: frozenset[tuple[str, str, str]] = frozenset()
    warnings: tuple[str, ...] = ()
    reached: bool = True
    commitments: Commitments = NOT_GIVEN

    @property
    def damage_warnings(self) -> list[str]:
        return [
            f"the ledger reports damage to {damage.id}: {damage.reason}" for damage in self.snapshot.damage
        ]


def require_supply(source: Ledger | Iterable[Offering], commitments: Commitments = NOT_GIVEN) -> Supply:
    """For an eviction, which may not go on without the ledger. Raises if any read fails."""
    if isinstance(source, Ledger):
        return _supply(source.snapshot(), source.unavailable(), commitments)
    return _supply(Snapshot(offerings=tuple(source)), frozenset(), commitments)


def read_supply(source: Ledger | Iterable[Offering], commitments: Commitments = NOT_GIVEN) -> Supply:
    """For a launch, which may. A ledger that fails offers nothing, and stops nothing."""
    if not isinstance(source, Ledger):
        return require_supply(source, commitments)
    try:
        snapshot = source.snapshot()
    except ZonalRiError as error:
        failure = f"the ledger was not read, so no RI is used: {error}"
        return Supply(UNREAD, warnings=(failure,), reached=False, commitments=commitments)
    try:
        return _supply(snapshot, source.unavailable(), commitments)
    except ZonalRiError as error:
        supply = _supply(snapshot, frozenset(), commitments)
        failure = f"the ledger was not read, so out-of-capacity marks are ignored: {error}"
        return replace(supply, warnings=(failure, *supply.warnings))


def _supply(
    snapshot: Snapshot, unavailable: frozenset[tuple[str, str, str]], commitments: Commitments
) -> Supply:
    warnings = []
    if stale := sum(pool.stale for pool in snapshot.offerings):
        warnings.append(f"{stale} of {len(snapshot.offerings)} pools are stale, so their RIs are not used")
    elif not snapshot.complete:
        warnings.append("the ledger is stale: no sweep has finished lately, so pools may be missing")
    return Supply(snapshot, unavailable, tuple(warnings), commitments=commitments)
