from dataclasses import replace
from typing import Annotated

import typer

from zonal_ri.accounting.not_seen import in_words
from zonal_ri.cli.apply import apply_plan, check_apply_options
from zonal_ri.cli.commitment_options import with_commitments
from zonal_ri.cli.globs import warn_of_idle_globs
from zonal_ri.cli.inputs import open_cluster, open_inputs
from zonal_ri.cli.options import (
    AllowAccelerated,
    At,
    Context,
    Files,
    Format,
    Kubeconfig,
    MinFill,
    Output,
    Pools,
    Region,
    TableName,
    read_duration,
)
from zonal_ri.cli.output import print_json, say_wrapped, warn
from zonal_ri.cli.plan_table import print_plan, search_progress
from zonal_ri.consolidation import Cluster, Settings, planner
from zonal_ri.errors import InputError
from zonal_ri.inputs.documents.home import node_instance_ids
from zonal_ri.inputs.options import NO_OPTIONS, CommitmentOptions
from zonal_ri.kube.cluster import KINDS
from zonal_ri.ledger.supply import require_supply


@with_commitments
def consolidate(
    files: Files = None,
    time_limit: Annotated[str, typer.Option(metavar="DURATION", help="How long to search.")] = "10s",
    min_saving: Annotated[
        float, typer.Option(metavar="USD", help="The least that a move saves an hour.")
    ] = 0,
    max_nodes: Annotated[int, typer.Option(min=0, help="The most nodes that a move removes; 0 for any.")] = 8,
    max_vcpus: Annotated[int | None, typer.Option(min=1, help="The largest node to launch.")] = None,
    allow_spot: Annotated[
        bool, typer.Option("--allow-spot", help="Let pods leave On-Demand for Spot.")
    ] = False,
    allow_accelerated: AllowAccelerated = False,
    only_pools: Pools = None,
    min_fill: MinFill = 0,
    apply: Annotated[
        bool, typer.Option("--apply", help="Show the plan, ask, and then carry it out. This evicts pods.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="With --apply, do not ask.")] = False,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="With --apply, the longest wait for any one node or pod.")
    ] = "15m",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    commitments: CommitmentOptions = NO_OPTIONS,
    table: TableName = None,
    at: At = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    settings = Settings(
        time_limit=read_duration("--time-limit", time_limit).total_seconds(),
        min_saving=min_saving,
        max_nodes=max_nodes or None,
        max_vcpus=max_vcpus,
        allow_spot=allow_spot,
        allow_accelerated=allow_accelerated,
        pools=only_pools,
        min_fill=min_fill,
        unattended=yes,
    )
    commitments = replace(commitments, own_by_default=True)
    inputs = open_inputs(files, table=table, at=at, region=region, commitments=commitments)
    if apply:
        patience = read_duration("--timeout", timeout)
        check_apply_options(inputs, at=at, yes=yes, timeout=patience, output=output)
        apply_plan(open_cluster(kubeconfig, context), inputs, settings, patience, yes=yes, output=output)
        return
    if yes:
        raise InputError("--yes answers the question that --apply asks, and no --apply was given")

    found = inputs.exports
    from_files = found.has("Node")
    if not from_files:
        if any(map(found.has, KINDS)):
            raise InputError(
                "the files hold Kubernetes objects but no nodes: export nodes too, or none to read live"
            )
        live = open_cluster(kubeconfig, context).export(*KINDS, "NodeClaim")
        found = replace(found, documents=found.documents | live.documents)
        inputs = inputs.for_cluster(node_instance_ids(live))
    priced_by = inputs.commitments
    cluster = Cluster.exported(found) if from_files else Cluster.of(found)
    catalog = inputs.catalog()
    supply = require_supply(inputs.pools(), priced_by)
    warn_of_idle_globs(only_pools, supply.snapshot.offerings)
    plan = planner.make_plan(cluster, catalog, supply, settings, inputs.now, progress=search_progress())
    warn(plan.warnings)
    warn(in_words(plan.not_seen))
    if output is Format.JSON:
        print_json(plan)
    else:
        print_plan(plan)
        if plan.moves:
            say_wrapped(
                "The plan shows that a fit exists. kube-scheduler may choose another: it will not follow "
                "the plan unaided, so a drain by hand can leave pods Pending. --apply steers each pod."
            )
