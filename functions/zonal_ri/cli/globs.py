"""Checks what --pools was given."""

from collections.abc import Sequence

from zonal_ri.accounting.offerings import Offering
from zonal_ri.cli.output import warn
from zonal_ri.cli.suggestions import nearest_pool, pool_ids_in
from zonal_ri.launches.fences import globs_in, matches
from zonal_ri.ledger.client import Ledger


def warn_of_idle_globs(globs: Sequence[str] | None, pools: Ledger | Sequence[Offering]) -> None:
    if not globs:
        return
    pool_ids = pool_ids_in(pools) if isinstance(pools, Ledger) else [pool.pool_id for pool in pools]
    for glob in globs_in(globs):
        if pool_ids and not any(matches(pool_id, glob) for pool_id in pool_ids):
            warn([f"--pools {glob} matches no whole pool id{nearest_pool(glob, pool_ids)}"])
