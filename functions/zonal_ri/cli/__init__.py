"""The `zonal-ri` command. This module imports little, so that it is soon ready for Ctrl-C."""

import gc
import sys

from zonal_ri.cli.ending import ending_cleanly, nothing_to_undo
from zonal_ri.collector import collector_paused


def main(arguments: list[str] | None = None) -> None:
    words = sys.argv[1:] if arguments is None else arguments
    with ending_cleanly(), collector_paused():
        if words[:1] == ["--version"]:  # Typer imports pydantic to read any option that is given
            from importlib.metadata import version

            print(version("zonal-ri"))
            sys.exit(0)
        with nothing_to_undo():
            from zonal_ri.cli.commands import app
        try:
            app(arguments, prog_name="zonal-ri")
        finally:
            if arguments is None:
                gc.freeze()  # the process is about to end, so its garbage is not worth a search
