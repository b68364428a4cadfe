from difflib import get_close_matches
from typing import Annotated, Any

import typer

from zonal_ri.cli.inputs import open_inputs
from zonal_ri.cli.options import Files, Format, Output, Region
from zonal_ri.cli.output import print_json, say, warn
from zonal_ri.cli.tables import print_table
from zonal_ri.errors import InputError
from zonal_ri.kube import labels
from zonal_ri.kube.manifests import Manifests
from zonal_ri.kube.nodepools import NodeClassRef
from zonal_ri.kube.quantities import CPU, MEMORY, PODS, spell
from zonal_ri.kube.requirements import Requirements
from zonal_ri.launches.describe import TypeDescription, describe, usable_types
from zonal_ri.launches.grid import Grid
from zonal_ri.launches.instance_types import ACCELERATORS
from zonal_ri.launches.model import LaunchModel


def instance_types(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Default: every type.")
    ] = None,
    files: Files = None,
    node_class: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which, if the files hold several.")
    ] = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    inputs = open_inputs(files, region=region)
    ref = _choose_node_class(inputs.manifests, node_class)
    launches = LaunchModel(inputs.catalog(prices=False), inputs.manifests)
    grid = launches.grid(ref, Requirements(), {})
    warn(launches.warnings)
    usable = usable_types(grid)
    for name in names or ():
        if name not in usable:
            raise InputError(_why_unusable(name, grid, usable))
        if grid.node_class.amis and not grid.bootable[..., grid.axes.type_index[name]].any():
            warn([f"node class {grid.node_class.name} has no AMI that boots {name}"])
    described = {name: _as_kubernetes_writes_it(describe(grid, name)) for name in names or usable}
    if output is Format.JSON:
        print_json(described)
    elif names:
        _print_details(described)
    else:
        _print_summary(described)


def _choose_node_class(manifests: Manifests, wanted: str | None) -> NodeClassRef | None:
    given = [NodeClassRef(kind=kind, name=name) for kind, name in manifests.node_classes]
    matching = [ref for ref in given if wanted is None or ref.name == wanted]
    if len(matching) > 1 or (wanted and not matching):
        listed = ", ".join(ref.name for ref in given) or "none"
        raise InputError(f"--node-class must name one of the node classes in the files: {listed}")
    return matching[0] if matching else None


def _why_unusable(name: str, grid: Grid, usable: list[str]) -> str:
    if name in grid.axes.catalog.types:
        return f"{name} cannot run {'Windows' if grid.is_windows else 'Linux'} under Karpenter"
    if close := get_close_matches(name, usable, 1):
        return f"the catalog has no instance type {name}; did you mean {close[0]}?"
    return f"the catalog has no instance type {name}"


def _as_kubernetes_writes_it(description: TypeDescription) -> dict[str, Any]:
    allocatable = {resource: spell(resource, amount) for resource, amount in description.allocatable.items()}
    return {"labels": description.labels, "allocatable": allocatable}


def _print_details(described: dict[str, Any]) -> None:
    for name, facts in described.items():
        rows = [
            (key, ", ".join(value) if isinstance(value, list) else value)
            for key, value in facts["labels"].items()
        ]
        print_table([f"Label of {name}", "Value"], rows)
        say()
        print_table([f"Allocatable on {name}", "Amount"], facts["allocatable"].items())
        say()


def _print_summary(described: dict[str, Any]) -> None:
    rows = [_summary_row(name, facts["labels"], facts["allocatable"]) for name, facts in described.items()]
    print_table(["Type", "Arch", ">CPU", ">Memory", ">Pods", ">Zones", "Devices"], rows)


def _summary_row(name: str, node_labels: dict[str, Any], allocatable: dict[str, str]) -> list[object]:
    devices = [f"{count} {resource}" for resource, count in allocatable.items() if resource in ACCELERATORS]
    return [
        name,
        node_labels[labels.ARCH],
        allocatable.get(CPU),
        allocatable.get(MEMORY),
        allocatable.get(PODS),
        len(node_labels[labels.ZONE]),
        ", ".join(devices),
    ]
