import re
from enum import StrEnum
from typing import Annotated

import typer
import yaml

from zonal_ri.accounting.offerings import UNREAD
from zonal_ri.cli.commitment_options import with_commitments
from zonal_ri.cli.inputs import open_inputs
from zonal_ri.cli.options import (
    At,
    Cluster,
    Files,
    Overlays,
    Region,
    TableName,
    Verbose,
)
from zonal_ri.cli.output import print_json, warn
from zonal_ri.errors import InputError, UnavailableError
from zonal_ri.inputs.options import NO_OPTIONS, CommitmentOptions
from zonal_ri.karpenter.commitments import KnownCommitments
from zonal_ri.karpenter.notes import summarized
from zonal_ri.karpenter.render import Renderer
from zonal_ri.karpenter.survey import Facts, Surveyor
from zonal_ri.kube.objects import Objects


class ManifestFormat(StrEnum):
    YAML = "yaml"
    JSON = "json"


@with_commitments
def render(
    cluster: Cluster,
    files: Files = None,
    overlays: Overlays = False,
    verbose: Verbose = False,
    commitments: CommitmentOptions = NO_OPTIONS,
    table: TableName = None,
    at: At = None,
    region: Region = None,
    output: Annotated[ManifestFormat, typer.Option("--output", "-o")] = ManifestFormat.YAML,
) -> None:
    inputs = open_inputs(files, table=table, at=at, region=region, commitments=commitments)
    objects = Objects.from_exports(inputs.exports)
    if not (objects.originals or objects.generated):
        raise InputError(
            "no NodePool was given: pass -f, with the output of "
            "kubectl get nodepools,nodeclaims,ec2nodeclasses,daemonsets -A -o json"
        )
    priced_by = inputs.commitments
    catalog = inputs.catalog(prices=priced_by.reach_beyond_the_pools)
    known = KnownCommitments.as_far_as_known(priced_by, catalog, cluster, inputs.clock())
    if known.failure:
        warn([known.failure])
    outage = []
    try:
        snapshot = inputs.snapshot()
    except UnavailableError as error:
        # With no instance tags to go by, only the cluster can say which NodePools a prune must spare.
        if not _is_live_cluster(objects):
            raise UnavailableError(
                f"{error}; to hold the caps without the ledger, give the cluster's NodePools and NodeClaims"
            ) from error
        snapshot = UNREAD
        outage.append(f"the ledger was not read: {error}")
    facts = Facts(
        cluster=cluster,
        objects=objects,
        snapshot=snapshot,
        catalog=catalog,
        now=inputs.clock(),
        known=known,
        every_node_claim=bool(outage),
    )
    manifests, notes = Renderer(Surveyor().survey(facts), overlays=overlays).everything()
    warn(outage + (notes if verbose else summarized(notes)))
    if not inputs.exports.has("DaemonSet"):
        warn(["no DaemonSet was given, so none was checked for selecting a NodePool by name"])
    if output is ManifestFormat.JSON:
        print_json({"apiVersion": "v1", "kind": "List", "items": manifests}, sort_keys=True)
    else:
        print(yaml.dump_all(manifests, Dumper=_Dumper, explicit_start=True), end="")


def _is_live_cluster(objects: Objects) -> bool:
    from_the_server = any(nodepool.metadata.uid for nodepool in objects.generated)
    return from_the_server and bool(objects.node_claims)


class _Dumper(yaml.SafeDumper):
    """Also quotes strings such as 1e3 and y, which PyYAML reads as text and Kubernetes does not."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^([-+]?[0-9._]+([eE][-+]?[0-9]+)?|0o[0-7]+|[yYnN])$"),
    list("-+.0123456789yYnN"),
)
