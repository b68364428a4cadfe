from typing import Annotated

import typer

from zonal_ri.cli.ledger import open_ledger
from zonal_ri.cli.options import Format, Output, Region, TableName
from zonal_ri.cli.output import print_json, say


def mark_unavailable(
    instance_type: Annotated[str, typer.Argument(metavar="TYPE")],
    zone: Annotated[str, typer.Argument(metavar="ZONE")],
    capacity_type: Annotated[str, typer.Argument(metavar="CAPACITY_TYPE", help="on-demand or spot.")],
    table: TableName = None,
    region: Region = None,
    output: Output = Format.TABLE,
) -> None:
    open_ledger(table, region).mark_unavailable(instance_type, zone, capacity_type)
    if output is Format.JSON:
        print_json({"instance_type": instance_type, "zone": zone, "capacity_type": capacity_type})
    else:
        say(f"{capacity_type} {instance_type} in {zone} is hidden for 3 minutes; free RI slots are not.")
