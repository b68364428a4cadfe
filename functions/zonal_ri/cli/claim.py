from contextlib import suppress
from dataclasses import asdict, replace
from typing import Annotated

import typer

from zonal_ri.accounting.claims import Claim
from zonal_ri.accounting.pools import POOL_ID
from zonal_ri.accounting.times import iso
from zonal_ri.cli.ledger import open_ledger
from zonal_ri.cli.options import Format, Output, Region, TableName, Ttl, read_duration
from zonal_ri.cli.output import print_json, say, warn
from zonal_ri.cli.streams import flush_results, note
from zonal_ri.cli.suggestions import complete_pool_id, nearest_pool, pool_ids_in
from zonal_ri.errors import InputError, UnavailableError, ZonalRiError
from zonal_ri.ledger.client import Ledger

NO_SLOT = 3

PoolId = Annotated[
    str,
    typer.Argument(
        metavar="POOL_ID", help="As `zonal-ri offerings` shows it.", autocompletion=complete_pool_id
    ),
]
ClaimId = Annotated[str, typer.Argument(metavar="CLAIM_ID", help="Your name for this one launch.")]
Holder = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="This attempt's name, among those that share the claim id."),
]


def claim(
    pool_id: PoolId,
    claim_id: ClaimId,
    count: Annotated[int, typer.Option(metavar="N", help="How many slots: all of them, or none.")] = 1,
    ttl: Ttl = "5m",
    holder: Holder = None,
    table: TableName = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    """Exits with 3 if there are too few."""
    ledger = open_ledger(table, region)
    lease = read_duration("--ttl", ttl)
    _require_pool_id(ledger, pool_id)
    granted = None
    try:
        granted = ledger.claim(pool_id, claim_id, lease, count=count, holder=holder)
        if granted is not None:
            _print_claim(granted, output)
            flush_results()
    except UnavailableError:
        # If it was granted all the same, the user's next attempt would share the claim with this one.
        with suppress(ZonalRiError):
            ledger.abandon(pool_id, claim_id)
        raise
    except (OSError, KeyboardInterrupt) as error:
        # The user never saw the claim's token, so they can neither use the slot nor release it.
        try:
            ledger.abandon(pool_id, claim_id)
            if granted and not holder:  # a named holder may be launching on an earlier answer
                ledger.release(granted)
        except ZonalRiError as failure:
            error.add_note(f"claim {claim_id} was not released, and will expire: {failure}")
        raise
    if granted is None:
        note(f"no slot in {pool_id}: {_why_refused(ledger, pool_id, count)}")
        raise typer.Exit(NO_SLOT)


def _require_pool_id(ledger: Ledger, pool_id: str) -> None:
    if not POOL_ID.fullmatch(pool_id) and (pool_ids := pool_ids_in(ledger)):
        raise InputError(f"{pool_id!r:.100} is not a pool id{nearest_pool(pool_id, pool_ids)}")


def _why_refused(ledger: Ledger, pool_id: str, count: int) -> str:
    try:
        pools = {pool.pool_id: pool for pool in ledger.offerings()}
    except ZonalRiError:
        return "it is sold out, stale or not in the ledger"
    if pool_id not in pools:
        return f"the ledger has no such pool{nearest_pool(pool_id, pools)}"
    pool = pools[pool_id]
    if pool.stale:
        return "its count is stale"
    if 0 < pool.available < count:
        return f"{count} are wanted, and it has {pool.available} free"
    return f"it is sold out, with {pool.used} used and {pool.claimed} claimed of {pool.reserved}"


def printed_fields(granted: Claim) -> dict[str, object]:
    """Without the holder, so that every caller with this claim id is shown the same."""
    return {name: value for name, value in asdict(granted).items() if name != "holder"}


def _print_claim(granted: Claim, output: Format) -> None:
    if output is Format.JSON:
        print_json(printed_fields(granted))
        return
    tags = ", ".join(f"{key}={value}" for key, value in granted.tags.items())
    expires = iso(granted.expires_at) if granted.expires_at else None
    say(f"Pool:     {granted.pool_id}")
    say(f"Claim:    {granted.claim_id}")
    say(f"Slots:    {granted.count}")
    say(f"Token:    {granted.token}")
    say(f"Expires:  {expires}")
    say(f"Tag with: {tags}")


def release(
    pool_id: PoolId,
    claim_id: ClaimId,
    token: Annotated[str, typer.Argument(metavar="TOKEN", help="As `claim` printed it.")],
    holder: Holder = None,
    table: TableName = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    """Safe to repeat."""
    ledger = open_ledger(table, region)
    _require_pool_id(ledger, pool_id)
    released = Claim(pool_id, claim_id, token, holder=holder)
    ledger.release(released)
    if (pool_ids := pool_ids_in(ledger)) and pool_id not in pool_ids:
        warn([f"the ledger has no pool {pool_id}{nearest_pool(pool_id, pool_ids)}"])
    still_open = _is_open(ledger, released)
    if output is Format.JSON:
        print_json({"pool_id": pool_id, "claim_id": claim_id, "token": token, "still_open": still_open})
    elif still_open is None:
        say(f"Your hold on {claim_id} is given up. The ledger did not say whether another caller has one.")
    elif still_open:
        say(f"Claim {claim_id} stays open in {pool_id}, because another caller may be launching with it.")
    else:
        say(f"No claim with token {token} is open in {pool_id} under {claim_id}.")


def _is_open(ledger: Ledger, released: Claim) -> bool | None:
    """None if the ledger cannot be read."""
    try:
        claims = ledger.snapshot().claims
    except ZonalRiError:
        return None
    return any(replace(claim, expires_at=None) == released for claim in claims)
