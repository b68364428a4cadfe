"""Help with typing a pool id."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches

from zonal_ri.errors import ZonalRiError
from zonal_ri.ledger.client import Ledger

_LONGEST_COMPARED = 300


def nearest_pool(typed: str, pool_ids: Iterable[str]) -> str:
    """The end of a message. It is empty if there is no pool."""
    nearest = get_close_matches(typed[:_LONGEST_COMPARED].lower(), pool_ids, n=1, cutoff=0)
    return f"; the nearest is {nearest[0]}" if nearest else ""


def pool_ids_in(ledger: Ledger) -> list[str] | None:
    """None if they cannot be read. Advice must not hide the result that it is about."""
    with suppress(ZonalRiError):
        return [pool.pool_id for pool in ledger.offerings()]
    return None


def complete_pool_id(incomplete: str) -> Iterator[str]:
    with suppress(ZonalRiError):
        if table := os.environ.get("ZONAL_RI_TABLE"):
            yield from (
                pool_id for pool_id in pool_ids_in(Ledger(table)) or () if pool_id.startswith(incomplete)
            )
