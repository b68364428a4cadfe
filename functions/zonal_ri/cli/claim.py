from typing import Annotated

import typer

from zonal_ri.accounting.claims import Claim
from zonal_ri.accounting.times import iso
from zonal_ri.cli.options import Format, Output, Region, TableName, Ttl, read_duration
from zonal_ri.cli.output import note, print_json, print_table, say
from zonal_ri.cli.sources import Sources

NO_SLOT = 3

PoolId = Annotated[str, typer.Argument(metavar="POOL_ID", help="As `zonal-ri offerings` shows it.")]
ClaimId = Annotated[str, typer.Argument(metavar="CLAIM_ID", help="Your name for this one launch.")]


def claim(
    pool_id: PoolId,
    claim_id: ClaimId,
    ttl: Ttl = "5m",
    table: TableName = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    """Hold a free slot for one launch. Exits with 3 if there is none."""
    granted = Sources(table=table, region=region).ledger.claim(pool_id, claim_id, read_duration("--ttl", ttl))
    if granted is None:
        note(f"no slot in {pool_id}: it is sold out, stale or not in the ledger")
        raise typer.Exit(NO_SLOT)
    if output is Format.JSON:
        print_json(granted)
        return
    tags = ", ".join(f"{key}={value}" for key, value in granted.tags.items())
    row = (pool_id, claim_id, granted.token, granted.expires_at and iso(granted.expires_at), tags)
    print_table(["Pool", "Claim", "Token", "Expires", "Launch with this tag"], [row])


def release(
    pool_id: PoolId,
    claim_id: ClaimId,
    token: Annotated[str, typer.Argument(metavar="TOKEN", help="As `claim` printed it.")],
    table: TableName = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    """Give back a claim whose launch failed. Safe to repeat."""
    Sources(table=table, region=region).ledger.release(Claim(pool_id, claim_id, token))
    if output is Format.JSON:
        print_json({"pool_id": pool_id, "claim_id": claim_id, "token": token})
    else:
        say(f"No claim with token {token} is open in {pool_id} under {claim_id}.")
