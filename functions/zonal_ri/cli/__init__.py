"""The `zonal-ri` command. This module imports little, so that it is soon ready for Ctrl-C."""

import sys

from zonal_ri.cli.ending import ending_cleanly, nothing_to_undo


def main(arguments: list[str] | None = None) -> None:
    words = sys.argv[1:] if arguments is None else arguments
    with ending_cleanly():
        if words[:1] == ["--version"]:  # Typer imports pydantic to read any option that is given
            from importlib.metadata import version

            print(version("zonal-ri"))
            sys.exit(0)
        with nothing_to_undo():
            from zonal_ri.cli.commands import app
        app(arguments, prog_name="zonal-ri")
