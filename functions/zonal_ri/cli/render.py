import re
from enum import StrEnum
from typing import Annotated

import typer
import yaml

from zonal_ri.accounting.offerings import UNREAD
from zonal_ri.cli.options import (
    At,
    Cluster,
    Files,
    Overlays,
    Region,
    TableName,
)
from zonal_ri.cli.output import print_json, warn
from zonal_ri.cli.sources import Sources
from zonal_ri.errors import InputError, UnavailableError
from zonal_ri.karpenter.generated import is_ours
from zonal_ri.karpenter.render import Inputs, Renderer
from zonal_ri.scheduling.manifests import Manifests
from zonal_ri.scheduling.pods import DaemonSet
from zonal_ri.scheduling.schema import read


class ManifestFormat(StrEnum):
    YAML = "yaml"
    JSON = "json"


def render(
    cluster: Cluster,
    files: Files = None,
    overlays: Overlays = False,
    table: TableName = None,
    at: At = None,
    region: Region = None,
    output: Annotated[ManifestFormat, typer.Option("--output", "-o")] = ManifestFormat.YAML,
) -> None:
    """Print a capped NodePool for each opted-in NodePool and each pool that it can use."""
    sources = Sources(files, table=table, at=at, region=region)
    if not sources.manifests.nodepools:
        raise InputError(
            "no NodePool was given: pass -f, with the output of "
            "kubectl get nodepools,nodeclaims,ec2nodeclasses,daemonsets -A -o json"
        )
    try:
        snapshot, outage = sources.snapshot(), []
    except UnavailableError as error:
        # With no instance tags to go by, only the cluster can say which NodePools a prune must spare.
        if not _is_live_cluster(sources.manifests):
            raise UnavailableError(
                f"{error}; to hold the caps without the ledger, give the cluster's NodePools and NodeClaims"
            ) from error
        snapshot, outage = UNREAD, [f"the ledger was not read: {error}"]
    inputs = Inputs(
        cluster=cluster,
        manifests=sources.manifests,
        daemonsets=read(sources.exports, "DaemonSet", DaemonSet),
        snapshot=snapshot,
        catalog=sources.catalog(prices=False),
        overlays=overlays,
        every_node_claim=bool(outage),
    )
    objects, notes = Renderer(inputs).everything()
    warn(
        outage
        + notes
        + ["no DaemonSet was given, so none was checked for selecting a NodePool by name"]
        * (not inputs.daemonsets)
    )
    if output is ManifestFormat.JSON:
        print_json({"apiVersion": "v1", "kind": "List", "items": objects}, sort_keys=True)
    else:
        print(yaml.dump_all(objects, Dumper=_Dumper, explicit_start=True), end="")


def _is_live_cluster(manifests: Manifests) -> bool:
    generated = any(is_ours(pool) and pool.metadata.uid for pool in manifests.nodepools.values())
    return generated and bool(manifests.node_claims)


class _Dumper(yaml.SafeDumper):
    """Also quotes strings such as 1e3 and y, which PyYAML reads as text and Kubernetes does not."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^([-+]?[0-9._]+([eE][-+]?[0-9]+)?|0o[0-7]+|[yYnN])$"),
    list("-+.0123456789yYnN"),
)
