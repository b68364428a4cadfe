from typing import Annotated

import typer

from zonal_ri.accounting.commitments import Commitments
from zonal_ri.accounting.explain import Omission
from zonal_ri.accounting.not_seen import in_words
from zonal_ri.accounting.organization import UNNAMED, Organization
from zonal_ri.accounting.pools import ON_DEMAND
from zonal_ri.cli.claim import printed_fields
from zonal_ri.cli.commitment_options import with_commitments
from zonal_ri.cli.globs import warn_of_idle_globs
from zonal_ri.cli.inputs import open_inputs
from zonal_ri.cli.options import (
    AllowAccelerated,
    At,
    Files,
    Format,
    MinFill,
    Output,
    Pools,
    Region,
    TableName,
    Ttl,
    read_duration,
)
from zonal_ri.cli.output import differs, fields_of, hourly, per_hour_and_month, print_json, say, warn
from zonal_ri.cli.streams import flush_results
from zonal_ri.cli.tables import print_table
from zonal_ri.errors import AwsError, InputError
from zonal_ri.inputs.interface import Inputs
from zonal_ri.inputs.options import NO_OPTIONS, CommitmentOptions
from zonal_ri.launches.fences import Fences
from zonal_ri.scheduling import placement
from zonal_ri.scheduling.plan import Placement, Plan


@with_commitments
def place(
    files: Files = None,
    claim: Annotated[bool, typer.Option("--claim", help="Take a claim for each slot that is used.")] = False,
    ttl: Ttl = "5m",
    allow_accelerated: AllowAccelerated = False,
    only_pools: Pools = None,
    min_fill: MinFill = 0,
    commitments: CommitmentOptions = NO_OPTIONS,
    table: TableName = None,
    at: At = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    if not files:
        raise InputError("no NodeClaims: pass them with -f, as from kubectl get nodeclaims -o json")
    inputs = open_inputs(files, table=table, at=at, region=region, commitments=commitments)
    manifests = inputs.manifests
    lease = read_duration("--ttl", ttl)
    if claim and not inputs.table:
        raise InputError("--claim needs the ledger: pass --table, and no file that holds RIs")
    if not manifests.node_claims:
        warn(["the files hold no NodeClaim"])
    fences = Fences(only_pools, min_fill)
    priced_by = _commitments(inputs)
    catalog = inputs.catalog()
    pools = inputs.pools()
    warn_of_idle_globs(only_pools, pools)
    with placement.placing(
        manifests,
        catalog,
        pools,
        claim=claim,
        ttl=lease,
        allow_accelerated=allow_accelerated,
        commitments=priced_by,
        fences=fences,
    ) as plan:
        warn(plan.warnings)
        if output is Format.JSON:
            placements = [_with_its_claim(placed) for placed in plan.placements]
            print_json(fields_of(plan) | {"placements": placements})
        else:
            print_plan(plan)
        flush_results()  # inside the block, because nobody can use or release a claim that they never saw
    warn(in_words(plan.not_seen))


def _commitments(inputs: Inputs) -> Commitments:
    """A launch may go on when AWS cannot be read. It is then placed by the Zonal RIs, at an unknown cost."""
    try:
        return inputs.commitments
    except AwsError as error:
        unread = Omission("the Organization", str(error))
        return Commitments(Organization(accounts=(), unread=[unread]), UNNAMED)


def _with_its_claim(placed: Placement) -> dict[str, object]:
    """The claim's fields also stand beside the pool id, as `claim` prints them."""
    claim = printed_fields(placed.claim) if placed.claim else None
    return fields_of(placed) | {"claim": claim} | (claim or {})


def print_plan(plan: Plan) -> None:
    if plan.placements:
        _print_placements(plan.placements)
        say()
    if plan.unplaced:
        print_table(["Not placed", "Why"], ((omitted.name, omitted.reason) for omitted in plan.unplaced))
        say()
    if plan.held_back:
        print_table(["Slot held back in", "Why"], ((pool.name, pool.reason) for pool in plan.held_back))
        say()
    filled = sum(1 for placed in plan.placements if placed.pool_id)
    summary = f"{filled} of {len(plan.placements)} launches fill an RI."
    if plan.skipped:
        summary += f" {len(plan.skipped)} that have launched or are being deleted are skipped."
    say(summary)
    say(f"Cost: {_dollars(plan.hourly_cost)}.")
    if differs(dearest := plan.hourly_cost_if_compute_plans_are_full, plan.hourly_cost):
        say(f"If other usage takes all of the Compute plans: {_dollars(dearest)}.")
    say(f"Saved against ignoring the RIs: {_dollars(plan.hourly_saving)}.")


def _print_placements(placements: tuple[Placement, ...]) -> None:
    headers = ["NodeClaim", "Type", "Zone", "Capacity", ">$/h"]
    show_tokens = any(placed.claim for placed in placements)
    if show_tokens:
        headers.append("Claim token")
    rows = []
    for placed in placements:
        row: list[object] = [
            placed.name,
            placed.instance_type,
            placed.zone,
            _capacity(placed),
            hourly(placed.hourly_cost),
        ]
        if show_tokens:
            row.append(placed.claim.token if placed.claim else None)
        rows.append(row)
    print_table(headers, rows)


def _capacity(placed: Placement) -> str:
    if placed.pool_id:
        return "lent RI slot" if placed.ec2_charges_for_it else "free RI slot"
    if placed.capacity_reservation_id:
        return f"reserved, {placed.capacity_reservation_id}"
    if placed.capacity_type == ON_DEMAND and placed.hourly_cost == 0:
        return "on-demand, covered"
    return placed.capacity_type


def _dollars(per_hour: float | None) -> str:
    return "unknown" if per_hour is None else per_hour_and_month(per_hour)
